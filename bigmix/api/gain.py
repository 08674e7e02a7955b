"""What an input has gained over a stored result."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.chunked.batches import batches_of
from bigmix.chunked.picking import values_at
from bigmix.kernels.memory import Integers
from bigmix.labelled.observations import Observations
from bigmix.labelled.results import name_in
from bigmix.labelled.time.ends import Ends, Keys, as_ids, is_ordered, late_step
from bigmix.labelled.time.overlap import are_old, new_rows
from bigmix.labelled.time.timeline import DEFAULT_TIME, column_along, index_of_times, times_along, zone_in
from bigmix.schema import INDEX, Layout
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.history import History

_TAIL_ROWS, _TAIL_VALUES = 1024, 2**16


def _are_equal(old: Any, new: Any) -> bool:
    """Missing text is stored as empty. The last entries come first, since they differ if any do."""
    for part in (slice(-1, None), slice(None)):
        for _, pair in batches_of([old[part], new[part]]) if len(old) else ():
            a, b = (np.where(pd.isna(v), "", v.astype(object)) if v.dtype.kind in "OTU" else v for v in pair)
            if (a.dtype.kind in "mM") != (b.dtype.kind in "mM") or not ((a == b) | (pd.isna(a) & pd.isna(b))).all():
                return False
    return True


@dataclass(frozen=True)
class Gain:
    whole: Observations
    """All of the input, in its own order."""
    dim: Hashable
    history: History | None
    is_chain: bool
    """Whether an HMM's chain runs along `dim`."""

    @cached_property
    def coords(self) -> xr.Dataset:
        return with_plain_coordinates(self.whole.coords)

    @property
    def length(self) -> int:
        source = self.whole.source
        return source.shape[source.places.dims.index(str(self.dim))]

    def _is_shared(self, name: Hashable | None) -> bool:
        """Whether both the input and the store have such a coordinate along `dim`."""
        stored = None if self.history is None else self.history.outline.coordinates
        is_along = name in self.coords.variables and self.coords.variables[name].dims == (self.dim,)
        return is_along and (stored is None or name_in(stored, name) in stored)

    @cached_property
    def layout(self) -> Layout:
        """With the `sequence` and the `time` that tell the rows apart, if any do."""
        given = self.whole.schema.layout
        times = [given.time] if given.time else [DEFAULT_TIME, index_of_times(self.whole.coords)]
        times = [name for name in times if self._is_shared(name) and is_ordered(self.coords.variables[name].data)]
        time, sequence = next(iter(times), None), given.sequence
        index = [
            key for key, name in self.whole.coords.encoding.get(INDEX, {}).items() if name is not None and key != time
        ]
        if sequence is None and time is not None and not self.is_chain and len(index) == 1:
            sequence = str(index[0])
        return replace(given, time=time, sequence=sequence if self._is_shared(sequence) else None)

    @property
    def has_zone(self) -> bool:
        return zone_in(self.coords, self.layout.time) is not None

    def keys_in(self, coords: xr.Dataset, dim: Hashable) -> Keys:
        time, sequence = (name_in(coords.variables, name) for name in (self.layout.time, self.layout.sequence))
        ids = column_along(coords, sequence, dim, False)
        times = times_along(coords, replace(self.layout, time=time), dim, False)
        return Keys(coords.sizes.get(dim, 0), ids, times)

    def stored_keys(self) -> Keys:
        assert self.history is not None
        return self.keys_in(self.history.coords, self.history.dim)

    @cached_property
    def ends(self) -> Ends:
        assert self.history is not None
        return self.history.ends or Ends.of_keys(self.stored_keys())

    @property
    def _has_labels(self) -> bool:
        """The numbers that pandas gives its rows begin again in each table."""
        is_named = self.whole.coords.encoding.get(INDEX, {}).get(self.dim, "") is not None
        return self._is_shared(self.dim) and is_named and self.coords.variables[self.dim].to_index().is_unique

    @property
    def is_certain(self) -> bool:
        """Whether coordinates alone show that a row is a stored one."""
        if self.layout.time is None:
            return self._has_labels and len(self.whole.dims) > 1
        is_axis = self.layout.time == self.dim and INDEX not in self.whole.coords.encoding
        return (
            self.layout.sequence is not None or is_axis or (self.is_chain and self.whole.schema.layout.time is not None)
        )

    def checksums(self, positions: Integers) -> list[int]:
        """Of the observations there. Single precision passes over what saving as text may change."""
        source = self.whole.source
        axis = source.places.dims.index(str(self.dim))
        parts = dask.compute(*(np.moveaxis(array, axis, 0)[positions] for array in source.arrays))
        with np.errstate(over="ignore"):
            plain = [np.nan_to_num(p.astype(np.float32), nan=-0.125) if p.dtype.kind in "biuf" else p for p in parts]
        as_bytes = [[row.tobytes() if p.dtype.kind == "f" else str(row.tolist()).encode() for row in p] for p in plain]
        return [zlib.crc32(b"".join(row)) for row in zip(*as_bytes, strict=True)]

    def _latest(self, rows: Integers | slice, count: int) -> Integers:
        """The last few of some rows: in time, if they have one."""
        if self.layout.time is None:
            return np.array((range(self.length)[rows] if isinstance(rows, slice) else rows)[-count:], int)
        rows = np.arange(self.length)[rows]
        return rows[values_at(self.keys_in(self.coords, self.dim).times, rows).argsort(kind="stable")[-count:]]

    def notes(self) -> dict[str, Any]:
        """What the next append needs beside the coordinates. The `tail` has checksums of the last observations."""
        source, tail = self.whole.source, []
        if not self.is_certain and source.n_rows:
            count = (
                _TAIL_ROWS
                if len(self.whole.dims) == 1
                else min(2 + _TAIL_VALUES * self.length // source.n_rows, _TAIL_ROWS)
            )
            earlier = self.history.notes.get("tail", []) if self.history else []
            tail = [*earlier, *self.checksums(self._latest(self.rows, count))][-count:]
        return {key: value for key, value in {"tail": tail, "has_zone": self.has_zone}.items() if value}

    def _end_with_tail(self, rows: Integers | slice) -> bool:
        """Whether the latest of some old rows are the store's last, by their values."""
        if self.history is None or self.is_certain or not (tail := self.history.notes.get("tail")):
            return True
        found = self.checksums(self._latest(rows, len(tail)))
        return found == tail[len(tail) - len(found) :]

    def _begins_with(self, history: History) -> bool:
        """Whether the input is the stored rows, in their order, and perhaps more."""
        keys = [name for name in (self.layout.sequence, self.layout.time) if name and self.layout.time]
        if self.length < history.length:
            return False
        for name in keys or [str(name) for name in self.coords.variables if self._is_shared(name)]:
            old = history.coords.variables[name_in(history.coords.variables, name)]
            if not _are_equal(old.data, self.coords.variables[name].data[: history.length]):
                return False
        return self._end_with_tail(slice(history.length))

    def _by_time(self, history: History) -> Integers | slice | None:
        keys, layout = self.keys_in(self.coords, self.dim), self.layout
        if history.has_notes and history.notes.get("has_zone", False) != self.has_zone:
            raise history.refusal(f": {layout.time!r} has a time zone in only one of it and the input. Convert it.")
        _, ids, times = next(
            replace(keys, ids=None if keys.ids is None else keys.ids[:1], times=keys.times[:1]).batches()
        )
        if (pd.isna(times) | are_old(layout, self.ends, ids, times)[1]).all() and self._begins_with(history):
            if not self.is_chain and (self.whole.schema.layout.time or layout.sequence):
                self._require_in_time(history)
            return slice(history.length, None)
        rows = new_rows(layout, self.ends, keys, self.stored_keys)
        return rows if self.is_certain or self._end_with_tail(np.delete(np.arange(self.length), rows)) else None

    def _require_in_time(self, history: History) -> None:
        """Of the rows after the stored ones. A chain's are checked as it goes on."""
        assert self.ends.times is not None
        later = self.keys_in(self.coords.isel({self.dim: slice(history.length, None)}), self.dim)
        for _, ids, times in later.batches():
            places, old = are_old(self.layout, self.ends, ids, times)
            for i in np.flatnonzero(old & (times < self.ends.times[places]))[:1]:
                raise late_step(self.layout, ids[i], times[i], self.ends.times[places[i]])

    def _by_label(self, history: History) -> Integers | slice | None:
        if self._begins_with(history):
            return slice(history.length, None)
        if not self._is_shared(self.dim):
            return None
        old, new = as_ids(history.coords.variables[name_in(history.coords, self.dim)]), as_ids(self.coords[self.dim])
        rows = np.flatnonzero(~new.isin(old))
        if self.is_certain or len(rows) == len(new):
            return rows
        if self._has_labels:  # Those that come again must still have their values.
            tail = np.array(history.notes.get("tail", []), int)
            places = new.get_indexer(old[len(old) - len(tail) :])
            return rows if self.checksums(places[places >= 0]) == tail[places >= 0].tolist() else None
        n_old = len(new) - len(rows)
        return rows if new[:n_old].equals(old[-n_old:]) and self._end_with_tail(slice(n_old)) else None

    @cached_property
    def rows(self) -> Integers | slice:
        """The positions along `dim` that are new."""
        if self.history is None or not self.history.length or not self.length:
            return slice(0, None)
        rows = (self._by_label if self.layout.time is None else self._by_time)(self.history)
        if rows is None:
            raise self.history.refusal(
                f": some of the input has the place, label or time of stored entries along {self.dim!r}, but not their "
                "values, so nothing tells which are new. Give the whole history, or name each row's time and sequence "
                "from the first append on. If old values were corrected, use overwrite."
            )
        is_run = not isinstance(rows, slice) and len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows  # type: ignore[index]

    @property
    def n_new(self) -> int:
        return len(range(self.length)[self.rows] if isinstance(self.rows, slice) else self.rows)

    def order_across(self) -> dict[Hashable, Integers]:
        """Along each other dimension that needs it, the order that puts the input's labels as the store has them."""
        if self.history is None:
            return {}
        history, source, order = self.history, self.whole.source, dict[Hashable, Integers]()
        sizes = {dim: n for dim, n in zip(source.places.dims, source.shape, strict=True) if dim != self.dim}
        for dim, size in sizes.items():
            if (stored := history.outline.sizes.get(name_in(history.outline.sizes, dim), 0)) != size:
                raise history.refusal(f": it has {stored:,} along {dim!r}, and the input has {size:,}.")
        coords = self.coords.drop_dims([self.dim], errors="ignore")
        for name in sorted(coords.variables if history.length else (), key=lambda name: name not in sizes):
            new, old = coords.variables[name], history.coords.variables.get(name_in(history.coords.variables, name))
            if old is None and name in sizes:
                raise history.refusal(f": the coordinate {name!r} is in only one of it and the input.")
            if old is not None and history.format.is_table and old.ndim > new.ndim:
                old = old[0]  # A table repeats a scalar in each row.
            if old is None or old.ndim != new.ndim:
                continue
            if name in sizes and (labels := as_ids(new)).is_unique:
                places = labels.get_indexer(as_ids(old))
                order |= {name: places} if (places >= 0).all() and (np.diff(places) < 0).any() else {}
            new = new.isel(order, missing_dims="ignore").transpose(*old.dims if {*old.dims} == {*new.dims} else ())
            if not _are_equal(np.ravel(old.data), np.ravel(new.data)):
                raise history.refusal(
                    f": values of the coordinate {name!r} have changed. Drop it, or use overwrite to start again."
                )
        return order
