"""Where time runs in labelled data, and the way to and from rows in time order."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column, batches_of
from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import SequenceIds, Source
from bigmix.data.containers import lazy_if_stored
from bigmix.data.pandas_types import DEFAULT_TIME, as_times, zone_of
from bigmix.data.time.folding import Folding
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.sequences import (
    Sequences,
    UnsortedError,
    find_sequences,
    require_present,
    time_order,
    warn_if_uneven,
)
from bigmix.data.time.step import Spacing, Step, intervals
from bigmix.errors import BigmixError, listing, warn
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import FAULT, KEPT, NUMBERS, Layout


@dataclass(frozen=True)
class Timeline:
    dims: tuple[Hashable, ...]
    """The source's dimensions; the chain runs along the last."""
    input_edges: Integers
    """Where sequences begin and end along it, before any missing steps are put in."""
    sequence_ids: Array | None = None
    order: Integers | Sorted | None = None
    """The input's rows in time order, if they were not."""
    missing_steps: MissingSteps | None = None
    interval: Step | None = None
    """The time between steps, if it is given or even."""
    times: Any = None
    """Of the rows in time order. It may be lazy."""
    folding: Folding | None = None
    """Where an array has sequences within its time, the source has one more dimension than `dims`."""

    @property
    def n_input_rows(self) -> int:
        return int(self.input_edges[-1])

    def sorted(self, column: Any) -> Any:
        if isinstance(self.order, Sorted):
            return self.order.alike(column)
        return column if self.order is None else np.asarray(column)[self.order]

    def restored(self, values: Any) -> Any:
        """A result of each step, on the input's rows."""
        if self.folding is not None:
            values = self.folding.unfolded(values, len(self.dims) - 1)
        if self.missing_steps is not None:
            values = self.missing_steps.picked(values, len(self.dims) - 1)
        if self.order is None:
            return values
        if isinstance(self.order, Sorted):
            return self.order.restored(values)
        if not isinstance(values, da.Array):
            return values[np.argsort(self.order)]
        return values.rechunk({0: -1}).map_blocks(np.take, np.argsort(self.order), axis=0, meta=values)


def holds_times(variable: xr.Variable) -> bool:
    if variable.chunks or (isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O"):
        return variable.dtype.kind in "mM"
    variable = variable if variable.ndim == 1 else xr.Variable("row", variable.values.flat[:1])
    if not isinstance(variable, xr.IndexVariable) and variable.size and isinstance(variable.data[0], str):
        return False
    first = variable[:1].to_index()
    return len(first) > 0 and (as_times(first) is not None or hasattr(first[0], "calendar"))


def index_of_times(dataset: xr.Dataset) -> str | None:
    """The one coordinate that holds times, as a table's index may. It orders the rows where no `time` does."""
    given = (name for name in dataset.coords if name not in dataset.encoding.get(KEPT, ()))
    names = [name for name in given if (each := dataset.variables[name]).ndim == 1 and holds_times(each)]
    return str(names[0]) if len(names) == 1 else None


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
    has_times = time in dataset.variables or (time is None and index_of_times(dataset) is not None)
    if given.step is not None and not has_times:
        raise BigmixError("step needs the time of each step, but the data has none. Name it with time.")
    step = (given.step or remembered.step) if has_times else None
    return Layout(time=time, sequence=sequence, step=step, sample_weight=weight)


def time_last(dims: Sequence[Hashable], layout: Layout, coords: xr.Dataset) -> tuple[Hashable, ...]:
    """The chain runs along `time`, or along the one dimension of `sequence`."""
    along = coords.variables[layout.sequence].dims if layout.sequence in coords.variables else dims
    along = (layout.time,) if layout.time in dims else along
    if len(along) != 1:
        need = "sequence must lie along one of them" if layout.sequence else "Name the one of time with time"
        raise BigmixError(f"The observations have the dimensions {listing(dims)}. {need}.")
    return (*(dim for dim in dims if dim not in along), *along)


def column_along(coords: xr.Dataset, name: str | None, dim: Hashable, in_memory: bool) -> Any:
    if name is None or (name == dim and name not in coords.variables):
        return None
    if name not in coords.variables or coords.variables[name].dims != (dim,):
        raise BigmixError(f"{name!r} must have one value for each row, along {dim!r}.")
    variable = coords.variables[name]
    if not variable.chunks and isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "mMUT":
        return variable.values
    if not variable.chunks and holds_times(variable) and (times := as_times(variable.to_index())) is not None:
        return times
    values = lazy_if_stored(variable).data
    return values if isinstance(values, da.Array) and not in_memory else np.asarray(values)


def zone_in(coords: xr.Dataset, name: Hashable | None) -> Any:
    variable = coords.variables.get(name)
    return None if variable is None else getattr(variable.dtype, "tz", None) or zone_of(variable)


def on_the_wall(times: Array, zone: Any) -> Array:
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def times_along(coords: xr.Dataset, layout: Layout, dim: Hashable, in_memory: bool) -> Any:
    """As numbers, NumPy's times or calendar dates. Business days are those of the times' own zone."""
    times = column_along(coords, layout.time, dim, in_memory)
    if times is not None and times.dtype == object and NUMBERS in coords.variables[layout.time].attrs:
        return times.astype(float)  # Decimals. Two that a float would merge are then refused as duplicates.
    if times is None or layout.step is None or Step.of(layout.step).unit != "business day":
        return times
    if (zone := zone_in(coords, layout.time)) is None:
        return times
    return times.map_blocks(on_the_wall, zone, meta=times) if isinstance(times, da.Array) else on_the_wall(times, zone)


def _array_spacing(layout: Layout, times: Any) -> Spacing:
    """An array's chain runs along its dimension as it is stored, whatever the coordinate says."""
    if times is None or len(times) < 2 or not (times.dtype.kind in "iufmM" or hasattr(times[0], "month")):
        return Spacing()
    spans = intervals(times, layout.time)
    if (spans > 0).all():
        return Spacing.of(times, spans)
    warn(f"{layout.time!r} is not increasing, and the chain runs in the stored order. Sort it if that is not meant.")
    return Spacing()


def require_keys(layout: Layout, ids: Column | None, times: Column | None) -> None:
    """Every row needs its id and its time, to be sorted by them."""
    for start, (some_ids, some_times) in batches_of([ids, times]):
        require_present(layout.sequence, some_ids, start)
        require_present(layout.time, some_times, start)


def _in_sequences(
    source: Source, layout: Layout, ids: Any, times: Any, may_sort: bool, may_repeat: bool
) -> tuple[Sequences, Any, Any, Sequence[Any]]:
    """With the order that sorts the rows, if they need it; and then the times and the source's columns."""
    like = source.first_lazy
    n_rows = source.shape[-1]
    columns = source.columns
    if like is None and may_sort and (order := time_order(layout, ids, times)) is not None:
        ids, times, *rest = (None if each is None else each[order] for each in (ids, times, *columns))
        return find_sequences(layout, n_rows, ids, times), order, times, rest
    try:
        chunks = None if like is None else like.chunks[-2]
        return find_sequences(layout, n_rows, ids, times, chunks, may_repeat), None, times, columns
    except UnsortedError:
        if not may_sort or times.dtype.kind not in "iufmM":
            raise
    require_keys(layout, ids, times)
    rows = Sorted.of(ids, times, columns)
    sequences = find_sequences(layout, n_rows, None if ids is None else rows.ids, rows.times, rows.times.chunks[0])
    return sequences, rows, rows.times, rows.columns


def in_time_order(
    source: Source, coords: xr.Dataset, dims: Sequence[Hashable], layout: Layout, is_frame: bool
) -> tuple[Source, Timeline]:
    """The rows of a long table are sorted; those of a table or an array are checked, and cut into sequences."""
    in_memory = source.first_lazy is None
    is_named = layout.time is not None
    layout = layout if is_named else replace(layout, time=index_of_times(coords))
    ids = column_along(coords, layout.sequence, dims[-1], in_memory)
    times = times_along(coords, layout, dims[-1], in_memory)

    def interval(spacing: Spacing) -> Step | None:
        if is_named:
            warn_if_uneven(layout, spacing, times)
        return spacing.as_step(times) if layout.step is None else Step.of(layout.step)

    is_array = layout.sequence is None and layout.time in (None, dims[-1]) and not is_frame
    if (is_array and layout.step is None) or (ids is None and times is None):
        whole = np.array([0, source.shape[-1]])
        return source, Timeline(tuple(dims), whole, interval=interval(_array_spacing(layout, times)), times=times)
    if times is not None and FAULT in coords.variables[layout.time].attrs:
        raise BigmixError(coords[layout.time].attrs[FAULT])
    may_sort = times is not None and not is_array and len(dims) == 1
    may_repeat = not is_named and layout.step is None
    found, order, ordered_times, columns = _in_sequences(source, layout, ids, times, may_sort, may_repeat)
    places = source.places
    is_moved = found.missing_steps is not None or isinstance(order, Sorted)
    if is_moved or (ids is not None and len(dims) > 1):
        places = replace(places, coords={d: v for d, v in places.coords.items() if d != dims[-1]}, is_rearranged=True)
    elif order is not None:
        labels = {dim: places.coords[dim][order] if dim in places.coords else order for dim in places.dims}
        places = replace(places, coords=labels, is_rearranged=True)
    if found.missing_steps is not None:
        columns = [found.missing_steps.spread(array, len(dims) - 1) for array in columns]
    if isinstance(order, Sorted):  # Its tasks have new names each time, so the input must identify the work.
        pairs = zip(columns, source.columns, strict=True)
        columns = [with_origin(new, Origin({"sorted": layout.step}, (old, ids, times))) for new, old in pairs]
    edges = found.edges if found.step_edges is None else found.step_edges
    folding = None
    n_padded = 0
    if layout.sequence is not None and len(dims) > 1:
        folding = Folding(edges)
        labels = {**places.coords, layout.sequence: found.ids}
        columns = [folding.folded(each) for each in columns]
        n_padded = folding.n_padded * math.prod(source.shape[:-1])
        places = replace(places, dims=(*places.dims[:-1], layout.sequence, places.dims[-1]), coords=labels)
    elif layout.sequence is not None:
        places = replace(places, sequences=SequenceIds(layout.sequence, edges, found.ids))
        source = replace(source, sequence_edges=edges)
    names = None if layout.sequence is None else found.ids
    n = len(source.arrays)
    extras = dict(zip(source.extras, columns[n:], strict=True))
    source = replace(source, arrays=tuple(columns[:n]), extras=extras, places=places, n_padded=n_padded)
    step = interval(found.spacing)
    return source, Timeline(tuple(dims), found.edges, names, order, found.missing_steps, step, ordered_times, folding)


def warn_of_another_interval(fitted: str | None, found: Step | None) -> None:
    if fitted is not None and found is not None and found.differs_from(Step.of(fitted)):
        warn(
            f"The model was fitted at a time step of {Step.of(fitted).in_words()}, but the data's is "
            f"{found.in_words()}, so its transitions do not suit. Resample the data, give step, or fit again."
        )
