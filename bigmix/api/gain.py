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

from bigmix.chunked.sorting import batches_of
from bigmix.kernels.memory import Integers
from bigmix.labelled.observations import Observations
from bigmix.labelled.results import name_in
from bigmix.labelled.time.ends import Ends, Keys, as_ids, is_ordered, late_step
from bigmix.labelled.time.overlap import are_old, new_rows
from bigmix.labelled.time.timeline import DEFAULT_TIME, column_along, index_of_times, times_along
from bigmix.schema import INDEX, Layout
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.history import History

_TAIL_ROWS, _TAIL_STEPS = 16, 2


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
        sequence = given.sequence if self._is_shared(given.sequence) else None
        return replace(given, time=next(iter(times), None), sequence=sequence)

    def keys_in(self, coords: xr.Dataset, dim: Hashable) -> Keys:
        time, sequence = (name_in(coords.variables, name) for name in (self.layout.time, self.layout.sequence))
        ids, times = (
            column_along(coords, sequence, dim, False),
            times_along(coords, replace(self.layout, time=time), dim, False),
        )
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
        return self._is_shared(self.dim) and self.whole.coords.encoding.get(INDEX, {}).get(self.dim, "") is not None

    @property
    def is_certain(self) -> bool:
        """Whether coordinates alone show that a row is a stored one."""
        if self.layout.time is None:
            return self._has_labels and self.coords.variables[self.dim].to_index().is_unique
        is_axis = self.layout.time == self.dim and INDEX not in self.whole.coords.encoding
        return self.is_chain or self.layout.sequence is not None or is_axis

    def checksums(self, positions: Integers) -> list[int]:
        """Of the observations there. Single precision passes over what saving as text may change."""
        source = self.whole.source
        axis = source.places.dims.index(str(self.dim))
        parts = dask.compute(*(np.moveaxis(array, axis, 0)[positions] for array in source.arrays))
        with np.errstate(over="ignore"):
            plain = [np.nan_to_num(p.astype(np.float32), nan=-0.125) if p.dtype.kind in "biuf" else p for p in parts]
        as_bytes = [[row.tobytes() if p.dtype.kind == "f" else str(row.tolist()).encode() for row in p] for p in plain]
        return [zlib.crc32(b"".join(row)) for row in zip(*as_bytes, strict=True)]

    def tail(self) -> list[int]:
        """What the next append needs to recognise the last of the new rows."""
        rows, count = self.rows, _TAIL_ROWS if len(self.whole.dims) == 1 else _TAIL_STEPS
        positions = range(self.length)[rows][-count:] if isinstance(rows, slice) else rows[-count:]
        return [] if self.is_certain else self.checksums(np.array(positions, int))

    def _follows_tail(self, stop: int) -> bool:
        """Whether the rows before `stop` are the store's last. A few may have been corrected since."""
        tail = [] if self.history is None or self.is_certain or not stop else self.history.tail[-stop:]
        return not tail or bool(np.equal(tail, self.checksums(np.arange(stop - len(tail), stop))).mean() >= 0.5)

    def _begins_with(self, history: History) -> bool:
        """Whether the input is the stored rows, in their order, and perhaps more."""
        keys = [name for name in (self.layout.sequence, self.layout.time) if name and self.layout.time]
        if self.length < history.length:
            return False
        for name in keys or [str(name) for name in self.coords.variables if self._is_shared(name)]:
            old = history.coords.variables[name_in(history.coords.variables, name)]
            if not _are_equal(old.data, self.coords.variables[name].data[: history.length]):
                return False
        return self._follows_tail(history.length)

    def _by_time(self, history: History) -> Integers | slice | None:
        keys, layout = self.keys_in(self.coords, self.dim), self.layout
        _, ids, times = next(
            replace(keys, ids=None if keys.ids is None else keys.ids[:1], times=keys.times[:1]).batches()
        )
        if (pd.isna(times) | are_old(layout, self.ends, ids, times)[1]).all() and self._begins_with(history):
            if not self.is_chain and (self.whole.schema.layout.time or layout.sequence):
                self._require_in_time(history)
            return slice(history.length, None)
        rows = new_rows(layout, self.ends, keys, self.stored_keys)
        if len(rows) == self.length or self.is_certain or not self._has_repeated_times():
            return rows
        n_old = self.length - len(rows)
        return rows if rows[:1].sum() in (0, n_old) and self._follows_tail(n_old) else None

    def _require_in_time(self, history: History) -> None:
        """Of the rows after the stored ones. A chain's are checked as it goes on."""
        assert self.ends.times is not None
        for _, ids, times in self.keys_in(
            self.coords.isel({self.dim: slice(history.length, None)}), self.dim
        ).batches():
            places, old = are_old(self.layout, self.ends, ids, times)
            for i in np.flatnonzero(old & (times < self.ends.times[places]))[:1]:
                raise late_step(self.layout, ids[i], times[i], self.ends.times[places[i]])

    def _has_repeated_times(self) -> bool:
        return any(pd.Series(times).duplicated().any() for _, _, times in self.stored_keys().batches())

    def _by_label(self, history: History) -> Integers | slice | None:
        if self._begins_with(history):
            return slice(history.length, None)
        if not self._is_shared(self.dim):
            return None
        old, new = as_ids(history.coords.variables[name_in(history.coords, self.dim)]), as_ids(self.coords[self.dim])
        rows = np.flatnonzero(~new.isin(old))
        if self.is_certain or len(rows) == len(new):
            return rows
        n_old = len(new) - len(rows)
        return rows if new[:n_old].equals(old[-n_old:]) and self._follows_tail(n_old) else None

    @cached_property
    def rows(self) -> Integers | slice:
        """The positions along `dim` that are new."""
        if self.history is None or not self.history.length or not self.length:
            return slice(0, None)
        rows = (self._by_label if self.layout.time is None else self._by_time)(self.history)
        if rows is None:
            raise self.history.refusal(
                f": the input does not begin with its {self.history.length:,} entries along {self.dim!r}, and nothing "
                "tells which are new. Give the whole history, or name each row's time and sequence from the first "
                "append on. If old values were corrected, use overwrite."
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
        for name in sorted(coords.variables if sizes else (), key=lambda name: name not in sizes):
            new, old = coords.variables[name], history.coords.variables.get(name_in(history.coords.variables, name))
            if old is None and name in sizes:
                raise history.refusal(f": the coordinate {name!r} is in only one of it and the input.")
            if old is None or not new.ndim or old.ndim != new.ndim:
                continue
            if name in sizes and (labels := as_ids(new)).is_unique:
                places = labels.get_indexer(as_ids(old))
                order |= {name: places} if (places >= 0).all() and (np.diff(places) < 0).any() else {}
            new = new.isel(order, missing_dims="ignore").transpose(*old.dims if {*old.dims} == {*new.dims} else ())
            if not _are_equal(np.ravel(old.data), np.ravel(new.data)):
                raise history.refusal(
                    f": values of the coordinate {name!r} have changed. Use overwrite to start again."
                )
        return order
