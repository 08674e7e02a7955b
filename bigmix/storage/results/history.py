"""A stored result as an append sees it, and what is kept in it for the next one.

Each private group has the result's length in its name, so the commit that changes the length also chooses the group.
"""

import json
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.inference.outputs import FILTER_STATE
from bigmix.labelled.containers import SEQUENCE_DIM
from bigmix.labelled.time.ends import Ends, as_ids
from bigmix.storage.location import Location
from bigmix.storage.results.format import Extensible, Outline, Root
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.private import PrivateState

_ENDS, _COORDINATES = "ends", "coordinates"


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """How the model or the layout of a stored result differs, given the attributes of both."""
    if old.get("bigmix_model_hash") != new["bigmix_model_hash"]:
        return "another model"
    was, now = json.loads(old.get("bigmix_layout", "{}")), json.loads(new["bigmix_layout"])
    changes = [f"{key}={was.get(key)!r:.200}, not {now[key]!r:.200}" for key in now if was.get(key) != now[key]]
    return f"another layout ({'; '.join(changes)})" if changes else None


def private_groups(
    length: int, messages: xr.Variable | None, ends: Ends | None, notes: Mapping[str, Any], coords: xr.Dataset | None
) -> dict[str, xr.Dataset]:
    """`messages` are an array's; those of a table's sequences are part of `ends`."""
    groups = {} if messages is None else {PRIVATE: xr.Dataset({f"{FILTER_STATE}_{length}": messages})}
    if ends is not None or notes:
        arrays = {} if ends is None else {"id": ends.ids.to_numpy(), "time": ends.times, FILTER_STATE: ends.messages}
        variables = {n: ((SEQUENCE_DIM, "filter_entry")[: a.ndim], a) for n, a in arrays.items() if a is not None}
        groups[f"{PRIVATE}/{_ENDS}_{length}"] = xr.Dataset(variables, attrs=notes)
    return groups | ({} if coords is None else {f"{PRIVATE}/{_COORDINATES}_{length}": coords})


def remove_other_lengths(location: Location, length: int) -> None:
    private = PrivateState(location)
    for name in private.names():
        match = re.fullmatch(rf"({FILTER_STATE}|{_ENDS}|{_COORDINATES})_(\d+)", name)
        if match and int(match[2]) != length:
            private.remove(name)


@dataclass(frozen=True)
class History:
    location: Location
    format: Extensible
    root: Root
    dim: Hashable

    @cached_property
    def outline(self) -> Outline:
        return self.format.outline(self.root)

    @property
    def length(self) -> int:
        return self.outline.sizes[self.dim]

    def refusal(self, cause: str) -> BigmixError:
        return BigmixError(f"Cannot append to {self.location}{cause}")

    @property
    def _private(self) -> PrivateState:
        return PrivateState(self.location)

    def _stored_name(self, kind: str) -> str | None:
        name = f"{kind}_{self.length}"
        return name if self._private.has(name) else None

    @cached_property
    def results(self) -> xr.Dataset:
        return self.format.open(self.location)

    @cached_property
    def coords(self) -> xr.Dataset:
        """A table of a grid no longer shows the grid, so its coordinates are kept beside it."""
        if name := self._stored_name(_COORDINATES):
            return self._private.group(name)
        if self.format.is_table and len(self.outline.sizes) > 1:
            raise self.refusal(", which an append did not begin. Use overwrite to start again.")
        coords = self.results.drop_vars(self.outline.variables, errors="ignore")
        if self.format.is_table:
            return xr.Dataset(
                coords={
                    name: (self.dim, each.data, each.attrs) for name, each in coords.variables.items() if each.ndim == 1
                }
            )
        return coords.set_coords(list(coords.data_vars))

    @cached_property
    def _ends(self) -> xr.Dataset:
        name = self._stored_name(_ENDS)
        return self._private.group(name).load() if name else xr.Dataset()

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._ends.attrs

    @property
    def has_notes(self) -> bool:
        return bool(self._ends.attrs or self._ends.variables)

    @cached_property
    def ends(self) -> Ends | None:
        if "id" not in self._ends:
            return None
        ids, times, messages = (self._ends[n].values if n in self._ends else None for n in ("id", "time", FILTER_STATE))
        return Ends(as_ids(ids), times, messages)

    def messages(self) -> xr.Variable | None:
        """Each of an array's sequences' forward message after the stored steps."""
        name = self._stored_name(FILTER_STATE)
        return self._private.array(name) if name else None
