"""Where time runs in labelled data, and the way to and from rows in time order."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.chunked.source import Source
from bigmix.errors import BigmixError, BigmixWarning, listing
from bigmix.kernels.memory import Array, Integers
from bigmix.labelled.containers import lazy_if_stored
from bigmix.labelled.time.gaps import MissingSteps
from bigmix.labelled.time.sequences import find_sequences, time_order, warn_if_uneven
from bigmix.labelled.time.step import Spacing, intervals
from bigmix.schema import FAULT, Layout

DEFAULT_TIME = "time"
SEQUENCE_DIM = "sequence"


@dataclass(frozen=True)
class Timeline:
    dims: tuple[Hashable, ...]
    """The source's dimensions; the chain runs along the last."""
    input_edges: Integers
    """Where sequences begin and end along it, before any missing steps are put in."""
    sequence_ids: Array | None = None
    order: Integers | None = None
    """The input's rows in time order, if they were not."""
    missing_steps: MissingSteps | None = None

    @property
    def n_input_rows(self) -> int:
        return int(self.input_edges[-1])

    def restored(self, values: da.Array) -> da.Array:
        """A result of each step, on the input's rows."""
        if self.missing_steps is not None:
            values = self.missing_steps.picked(values, len(self.dims) - 1)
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
    weight = given.sample_weight or (remembered.sample_weight if remembered.sample_weight in offered else None)
    if not is_chain:
        return Layout(time=time, sequence=sequence, sample_weight=weight)
    if time in dataset.dims and sequence is not None and sequence != time and time not in dataset[sequence].dims:
        sequence = None  # It names the sequences of an array, which needs no help.
    is_table = time not in dataset.dims
    for keyword, name, chosen in (("time", remembered.time, time), ("sequence", remembered.sequence, sequence)):
        if is_table and name not in (None, DEFAULT_TIME) and chosen is None:
            raise BigmixError(
                f"The model was fitted with {keyword}={name!r}, which the data lacks. "
                f"Add it, or name it with {keyword}."
            )
    if given.step is not None and time not in dataset.variables:
        raise BigmixError("step needs the time of each step, but the data has none. Name it with time.")
    step = (given.step or remembered.step) if time in dataset.variables else None
    return Layout(time=time, sequence=sequence, step=step, sample_weight=weight)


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
    if isinstance(coords[name].dtype, pd.PeriodDtype):
        return pd.PeriodIndex(coords[name].data).to_timestamp().to_numpy()
    if isinstance(coords[name].dtype, pd.DatetimeTZDtype):
        return pd.DatetimeIndex(coords[name].data).tz_convert(None).to_numpy()
    values = lazy_if_stored(coords[name].variable).data
    return values if isinstance(values, da.Array) and not in_memory else np.asarray(values)


def _check_array_times(layout: Layout, times: Any) -> None:
    """An array's chain runs along its dimension as it is stored, whatever the coordinate says."""
    if times is None or len(times) < 2 or not (times.dtype.kind in "iufmM" or hasattr(times[0], "month")):
        return
    spans = intervals(times, layout.time)
    if (spans > 0).all():
        warn_if_uneven(layout, Spacing.of(times, spans), times)
    else:
        text = (
            f"{layout.time!r} is not increasing, and the chain runs in the stored order. Sort it if that is not meant."
        )
        warnings.warn(text, BigmixWarning, stacklevel=5)


def in_time_order(
    source: Source, coords: xr.Dataset, dims: Sequence[Hashable], layout: Layout, is_frame: bool
) -> tuple[Source, Timeline]:
    """A long table's rows are checked and cut into sequences and, if they are in memory, sorted."""
    like = source.first_lazy
    ids, times = (_column(coords, name, dims[-1], like is None) for name in (layout.sequence, layout.time))
    is_array = layout.sequence is None and layout.time in (None, dims[-1]) and not is_frame
    if (is_array and layout.step is None) or (ids is None and times is None):
        _check_array_times(layout, times)
        return source, Timeline(tuple(dims), np.array([0, source.shape[-1]]))
    if times is not None and FAULT in coords[layout.time].attrs:
        raise BigmixError(coords[layout.time].attrs[FAULT])
    order = time_order(layout, ids, times) if like is None and times is not None and not is_array else None
    places, columns, axis = source.places, source.columns, len(dims) - 1
    if order is not None:
        ids, times, columns = (
            None if ids is None else ids[order],
            times[order],
            tuple(array[order] for array in columns),
        )
        labels = {dim: places.labels[dim][order] if dim in places.labels else order for dim in places.dims}
        places = replace(places, labels=labels, is_rearranged=True)
    found = find_sequences(layout, source.shape[-1], ids, times, None if like is None else like.chunks[axis])
    warn_if_uneven(layout, found.spacing, times)
    if found.missing_steps is not None:
        columns = tuple(found.missing_steps.spread(array, axis) for array in columns)
        places = replace(places, labels={d: v for d, v in places.labels.items() if d != dims[-1]}, is_rearranged=True)
    edges = None
    if layout.sequence is not None:
        edges = found.edges if found.step_edges is None else found.step_edges
        places = replace(places, sequences=(layout.sequence, edges, found.ids))
    timeline = Timeline(tuple(dims), found.edges, None if edges is None else found.ids, order, found.missing_steps)
    arrays, extras = columns[: len(source.arrays)], dict(zip(source.extras, columns[len(source.arrays) :], strict=True))
    return replace(source, arrays=arrays, extras=extras, places=places, sequence_edges=edges), timeline
