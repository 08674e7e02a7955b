"""Where time runs in labelled data, and the way to and from rows in time order."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.chunked.source import Source
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Integers
from bigmix.labelled.containers import lazy_if_stored
from bigmix.labelled.sequences import find_sequences, time_order
from bigmix.schema import Layout

DEFAULT_TIME = "time"


@dataclass(frozen=True)
class Timeline:
    dims: tuple[Hashable, ...]
    """The source's dimensions; the chain runs along the last."""
    sequence_ids: Array | None = None
    order: Integers | None = None
    """The input's row for each of the source's."""

    def restored(self, values: da.Array) -> da.Array:
        """A result of each step, on the input's rows."""
        if self.order is None:
            return values
        return values.rechunk({0: -1}).map_blocks(np.take, np.argsort(self.order), axis=0, meta=values)


def choose_axes(dataset: xr.Dataset, given: Layout, remembered: Layout, is_chain: bool) -> Layout:
    """The `time` and `sequence` that apply to this data."""
    offered = [*dataset.variables, *dataset.dims]
    for keyword, name in (("time", given.time), ("sequence", given.sequence)):
        if name is not None and name not in offered:
            raise BigmixError(
                f"{keyword}={name!r} is not in the data, which has {listing(list(dict.fromkeys(offered)))}."
            )
    time = next((t for t in (given.time, remembered.time, DEFAULT_TIME if is_chain else None) if t in offered), None)
    sequence = given.sequence or (remembered.sequence if remembered.sequence in offered else None)
    if not is_chain:
        return Layout(time=time, sequence=sequence)
    if time in dataset.dims and sequence is not None and sequence != time and time not in dataset[sequence].dims:
        sequence = None  # It names the sequences of an array, which needs no help.
    is_table = time not in dataset.dims
    for keyword, name, chosen in (("time", remembered.time, time), ("sequence", remembered.sequence, sequence)):
        if is_table and name not in (None, DEFAULT_TIME) and chosen is None:
            raise BigmixError(
                f"The model was fitted with {keyword}={name!r}, which the data lacks. Name it with {keyword}."
            )
    return Layout(time=time, sequence=sequence)


def time_last(dims: Sequence[Hashable], layout: Layout) -> tuple[Hashable, ...]:
    if layout.time in dims and layout.sequence is None:
        return (*(dim for dim in dims if dim != layout.time), layout.time)
    if len(dims) != 1:
        need = "sequence is for a long table, which has one" if layout.sequence else "Name the one of time with time"
        raise BigmixError(f"The observations have the dimensions {listing(dims)}. {need}.")
    return tuple(dims)


def _column(coords: xr.Dataset, name: str | None, dim: Hashable, in_memory: bool) -> Any:
    if name is None or (name == dim and name not in coords.variables):
        return None
    if name not in coords.variables or coords[name].dims != (dim,):
        raise BigmixError(f"{name!r} must have one value for each row, along {dim!r}.")
    values = lazy_if_stored(coords[name].variable).data
    return values if isinstance(values, da.Array) and not in_memory else np.asarray(values)


def in_time_order(
    source: Source, coords: xr.Dataset, dims: Sequence[Hashable], layout: Layout
) -> tuple[Source, Timeline]:
    """A long table's rows are checked and cut into sequences and, if they are in memory, sorted."""
    if layout.sequence is None and layout.time in (None, dims[-1]):
        return source, Timeline(tuple(dims))
    in_memory = not any(isinstance(array, da.Array) for array in source.arrays)
    ids, times = (_column(coords, name, dims[0], in_memory) for name in (layout.sequence, layout.time))
    order = time_order(layout, ids, times) if in_memory and times is not None else None
    places = source.places
    if order is not None:
        ids, times = None if ids is None else ids[order], times[order]
        labels = {dim: places.labels[dim][order] if dim in places.labels else order for dim in places.dims}
        places = replace(places, labels=labels, is_rearranged=True)
        source = replace(source, arrays=tuple(array[order] for array in source.arrays), places=places)
    edges, names = find_sequences(layout, source.n_rows, ids, times)
    if layout.sequence is None:
        return source, Timeline(tuple(dims), order=order)
    places = replace(places, sequences=(layout.sequence, edges, names))
    return replace(source, places=places, sequence_edges=edges), Timeline(tuple(dims), names, order)
