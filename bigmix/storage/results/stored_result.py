"""A stored result as an append sees it, and what is kept in it for the next one.

Each private group has the result's length in its name, so the commit that changes the length also chooses the group.
"""

import json
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from bigmix.blocks.picking import values_at
from bigmix.data.checksums import Checksums, checksums_between, joined_checksums, no_checksums
from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.time.ends import Ends
from bigmix.data.time.ids import as_ids, stored_ids
from bigmix.data.time.state import SequenceState, StateById, StateOfCells
from bigmix.data.time.step import UNKNOWN
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.quantities import FILTER_ENTRY, FILTER_STATE
from bigmix.storage.location import Location
from bigmix.storage.results.format import Extensible, Outline, Root
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.private import PrivateState

_ENDS = "ends"
_COORDINATES = "coordinates"
_CHECKSUMS = "checksums"
_RUN_NAME = re.compile(rf"{_CHECKSUMS}_(?P<start>\d+)_(?P<stop>\d+)")
_NAME_WITH_LENGTH = re.compile(rf"({FILTER_STATE}|{_ENDS}|{_COORDINATES}|{_CHECKSUMS}_\d+)_\d+")
_LONGEST_RUN = 2**20
"""A run of checksums is read whole, so it has at most so many entries."""
_SHORT_RUN = 2**16
"""A run of fewer entries is written again with the next batch, so that small batches leave no files behind."""


def difference(old: Mapping[str, Any], new: Mapping[str, Any], *, but: str | None = None) -> str | None:
    """Say how the model or the layout of a stored result differs from a new one's, from the attributes of both.

    One key of the layout may be left out, which `but` names.
    """
    if old.get("bigmix_model_hash") != new["bigmix_model_hash"]:
        return "another model"

    old_layout = json.loads(old.get("bigmix_layout", "{}"))
    new_layout = json.loads(new["bigmix_layout"])
    changes = [
        f"{key}={old_layout.get(key)!r:.200}, not {value!r:.200}"
        for key, value in new_layout.items()
        if old_layout.get(key) != value and key != but
    ]
    return f"another layout ({'; '.join(changes)})" if changes else None


def first_step_of(root: Root) -> str | None:
    """Give the step with which a result was begun. None means that each row is one step."""
    step: str | None = json.loads(root["attributes"].get("bigmix_layout", "{}")).get("step")
    return step


@dataclass(frozen=True)
class ChecksumRun:
    """Entries along the growing dimension whose checksums are stored together."""

    start: int
    stop: int

    @property
    def name(self) -> str:
        return f"{_CHECKSUMS}_{self.start}_{self.stop}"


def _runs_up_to(names: Iterable[str], length: int) -> list[ChecksumRun]:
    """Find the runs that lead without a gap to the end of the result. A killed append may have left others."""
    # For each stop, the start of the longest run that ends there.
    earliest_starts: dict[int, int] = {}
    for name in names:
        match = _RUN_NAME.fullmatch(name)
        if match:
            start = int(match["start"])
            stop = int(match["stop"])
            earliest_starts[stop] = min(start, earliest_starts.get(stop, stop))

    runs = []
    stop = length
    while stop in earliest_starts:
        start = earliest_starts.pop(stop)
        runs.append(ChecksumRun(start, stop))
        stop = start
    return runs[::-1]


@dataclass(frozen=True)
class Handover:
    """What one append keeps for the next."""

    length: int
    """The length of the result, once the batch is in it."""
    checksums: Checksums
    """The checksums of the last entries, up to that length."""
    notes: Mapping[str, Any]
    """Small facts in JSON, such as whether the times have a zone."""
    state: SequenceState | None
    """The state after the batch, if an HMM grows along its time."""
    ends: Ends | None
    """Where a table's rows have got to, unless `state` records that."""
    coords: xr.Dataset | None
    """All the result's coordinates, if it is a table that could not give them back."""

    def _ends_group(self) -> xr.Dataset:
        group = xr.Dataset(attrs=self.notes)
        ends = self.state.ends if isinstance(self.state, StateById) else self.ends
        if ends is None:
            return group
        group["id"] = stored_ids(SEQUENCE_DIM, ends.ids)
        if ends.times is not None:
            group["time"] = SEQUENCE_DIM, ends.times
        if isinstance(self.state, StateById):
            group[FILTER_STATE] = (SEQUENCE_DIM, FILTER_ENTRY), self.state.filters
        return group

    def _checksum_arrays(self) -> dict[str, xr.Variable]:
        arrays = {}
        first = self.length - len(self.checksums)
        for start in range(first, self.length, _LONGEST_RUN):
            run = ChecksumRun(start, min(start + _LONGEST_RUN, self.length))
            checksums = checksums_between(self.checksums, run.start - first, run.stop - first)
            arrays[run.name] = xr.Variable((f"entry_from_{start}", "checksum_part"), checksums)
        return arrays

    def groups(self) -> dict[str, xr.Dataset]:
        """Give the groups to store, by their paths, as `Content.private` takes them."""
        arrays = {}
        if isinstance(self.state, StateOfCells):
            arrays[f"{FILTER_STATE}_{self.length}"] = self.state.filters
        arrays |= self._checksum_arrays()

        groups = {PRIVATE: xr.Dataset(arrays)} if arrays else {}
        ends = self._ends_group()
        if ends.variables or ends.attrs:
            groups[f"{PRIVATE}/{_ENDS}_{self.length}"] = ends
        if self.coords is not None:
            groups[f"{PRIVATE}/{_COORDINATES}_{self.length}"] = self.coords
        return groups


def remove_other_lengths(location: Location, length: int) -> None:
    """Remove the handovers for any length but this one: those of earlier commits, and of appends that were killed."""
    private = PrivateState(location)
    names = private.names()
    in_use = {f"{kind}_{length}" for kind in (FILTER_STATE, _ENDS, _COORDINATES)}
    in_use |= {run.name for run in _runs_up_to(names, length)}
    for name in names:
        if name not in in_use and _NAME_WITH_LENGTH.fullmatch(name):
            private.remove(name)


@dataclass(frozen=True)
class StoredResult:
    """A committed result that grows along `dim`. Its groups are read when they are first needed."""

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

    def refusal(self, reason: str) -> BigmixError:
        """Word the refusal of an append whose input does not suit this result."""
        return BigmixError(f"Cannot append to {self.location}: {reason}")

    def unsuitable(self, clause: str) -> BigmixError:
        """Word the refusal of an append because of how this result was made. `clause` follows "which"."""
        return BigmixError(f"Cannot append to {self.location}, which {clause}")

    @property
    def _private(self) -> PrivateState:
        return PrivateState(self.location)

    def _has(self, kind: str) -> bool:
        return self._private.has(f"{kind}_{self.length}")

    def _group(self, kind: str) -> xr.Dataset:
        return self._private.group(f"{kind}_{self.length}")

    @cached_property
    def dataset(self) -> xr.Dataset:
        return self.format.open(self.location)

    @cached_property
    def coords(self) -> xr.Dataset:
        """The stored coordinates. They come from the handover if it has them, and otherwise from the result itself."""
        if self._has(_COORDINATES):
            return self._group(_COORDINATES)
        if self.format.is_table and len(self.outline.sizes) > 1:
            raise self.unsuitable("an append did not begin. Use overwrite to start again.")

        coords = self.dataset.drop_vars(self.outline.variables, errors="ignore")
        if not self.format.is_table:
            return coords.set_coords(list(coords.data_vars))
        columns = {name: variable for name, variable in coords.variables.items() if variable.ndim == 1}
        return xr.Dataset(coords={name: (self.dim, column.data, column.attrs) for name, column in columns.items()})

    @cached_property
    def _ends_and_notes(self) -> xr.Dataset:
        """The group whose variables are the sequences' ends, and whose attributes are the notes. It may be empty."""
        return self._group(_ENDS).load() if self._has(_ENDS) else xr.Dataset()

    @property
    def notes(self) -> Mapping[str, Any]:
        return self._ends_and_notes.attrs

    @property
    def step(self) -> str | None:
        """The step of the stored rows. If the first of them left it unknown, a later append may have noted it."""
        step = first_step_of(self.root)
        return (self.notes.get("step", UNKNOWN) or None) if step == UNKNOWN else step

    @property
    def has_notes(self) -> bool:
        """Whether the last append stored the group that holds the notes. Only then does a missing note mean False."""
        return bool(self._ends_and_notes.attrs or self._ends_and_notes.variables)

    @cached_property
    def ends(self) -> Ends | None:
        """Where each sequence has got to, if the last append kept that."""
        group = self._ends_and_notes
        if "id" not in group:
            return None
        times = group["time"].values if "time" in group else None
        return Ends(as_ids(group["id"]), times)

    def state_by_id(self) -> StateById | None:
        """The state of a table's sequences after the stored steps, if an append left it."""
        group = self._ends_and_notes
        if self.ends is None or FILTER_STATE not in group:
            return None
        return StateById(self.ends, group[FILTER_STATE].values)

    def filters_of_cells(self) -> xr.Variable | None:
        """The filters of an array's sequences after the stored steps, if an append left them."""
        if not self._has(FILTER_STATE):
            return None
        return self._private.array(f"{FILTER_STATE}_{self.length}")

    @cached_property
    def _runs(self) -> list[ChecksumRun]:
        return _runs_up_to(self._private.names(), self.length)

    @property
    def n_without_checksums(self) -> int:
        """The number of first entries that a plain `score` or an earlier bigmix stored, with no checksums."""
        return self._runs[0].start if self._runs else self.length

    def checksums_at(self, positions: Integers) -> Array:
        """Read the checksums of some entries, in any order. All of them must have one."""
        order = np.argsort(positions, kind="stable")
        rising = positions[order]
        checksums = no_checksums(len(positions))
        for run in self._runs:
            first, last = np.searchsorted(rising, [run.start, run.stop])
            if first < last:
                stored = self._private.array(run.name).data
                checksums[order[first:last]] = values_at(stored, rising[first:last] - run.start)
        return checksums

    def checksums_to_store(self, of_batch: Checksums) -> Checksums:
        """Give the checksums that a batch hands over. A short last run is put before them, and so is stored again."""
        if not self._runs or self.length - self._runs[-1].start >= _SHORT_RUN:
            return of_batch
        return joined_checksums(self._private.array(self._runs[-1].name).values, of_batch)
