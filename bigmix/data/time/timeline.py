"""The way to and from rows in time order, cut into sequences."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.batches import Column, batches_of
from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import Places, SequenceIds, Source
from bigmix.data.pandas_types import Zone
from bigmix.data.time.axes import column_along, index_of_times, times_along, zone_to_show
from bigmix.data.time.folding import Folding
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.sequences import (
    Sequences,
    UnsortedError,
    find_sequences,
    require_present,
    time_order,
)
from bigmix.data.time.step import Spacing, Step, intervals
from bigmix.errors import BigmixError, warn
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import FAULT, Layout


@dataclass(frozen=True)
class Timeline:
    """How an HMM's rows were put in time order, so that its results can be put back."""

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
    times: Column | None = None
    """The times of the rows, in time order."""
    folding: Folding | None = None
    """Where an array has sequences within its time, the source has one more dimension than `dims`."""

    @property
    def n_input_rows(self) -> int:
        return int(self.input_edges[-1])

    def sorted(self, column: Column) -> Column:
        """Put one more column of the input in time order."""
        if isinstance(self.order, Sorted):
            return self.order.alike(column)
        return column if self.order is None else np.asarray(column)[self.order]

    def restored(self, values: Column) -> Column:
        """Put a result of each step back on the input's rows."""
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


def _array_spacing(layout: Layout, times: Column | None) -> Spacing:
    """Measure an array's times. Its chain runs along the dimension as it is stored, whatever the coordinate says."""
    if times is None or len(times) < 2 or not (times.dtype.kind in "iufmM" or hasattr(times[0], "month")):
        return Spacing()
    spans = intervals(times, layout.time)
    if (spans > 0).all():
        return Spacing.of(times, spans)
    warn(f"{layout.time!r} is not increasing, and the chain runs in the stored order. Sort it if that is not meant.")
    return Spacing()


def require_keys(layout: Layout, ids: Column | None, times: Column | None) -> None:
    """Refuse a row that lacks its id or its time, by which it would be sorted."""
    for start, (some_ids, some_times) in batches_of([ids, times]):
        require_present(layout.sequence, some_ids, start)
        require_present(layout.time, some_times, start)


class _OrderedRows(NamedTuple):
    """A source's rows, by sequence and by time."""

    sequences: Sequences
    order: Integers | Sorted | None
    """How they were sorted, if they had to be."""
    times: Column | None
    columns: Sequence[Column]


def _in_sequences(
    source: Source,
    layout: Layout,
    ids: Column | None,
    times: Column | None,
    *,
    may_sort: bool,
    may_repeat: bool,
    zone: Zone | None,
) -> _OrderedRows:
    """Find the sequences. Rows in memory are sorted first; lazy ones only once they prove to need it."""
    lazy = source.first_lazy
    n_rows = source.shape[-1]
    if lazy is None and may_sort and times is not None:
        order = time_order(layout, ids, times)
        if order is not None:
            sorted_ids = None if ids is None else ids[order]
            sorted_times = times[order]
            sequences = find_sequences(layout, n_rows, sorted_ids, sorted_times, zone=zone)
            return _OrderedRows(sequences, order, sorted_times, [column[order] for column in source.columns])

    try:
        chunks = None if lazy is None else lazy.chunks[-2]
        sequences = find_sequences(layout, n_rows, ids, times, chunks, may_repeat, zone)
        return _OrderedRows(sequences, None, times, source.columns)
    except UnsortedError:
        if not may_sort or times is None or times.dtype.kind not in "iufmM":
            raise

    require_keys(layout, ids, times)
    rows = Sorted.of(ids, times, source.columns)
    ids_in_order = None if ids is None else rows.ids
    sequences = find_sequences(layout, n_rows, ids_in_order, rows.times, rows.times.chunks[0], zone=zone)
    return _OrderedRows(sequences, rows, rows.times, rows.columns)


def _with_columns(source: Source, columns: Sequence[Column]) -> Source:
    n_arrays = len(source.arrays)
    extras = dict(zip(source.extras, columns[n_arrays:], strict=True))
    return replace(source, arrays=tuple(columns[:n_arrays]), extras=extras)


def _places_in_order(places: Places, rows: _OrderedRows, is_folded: bool) -> Places:
    """Reorder the coordinates that messages name a row by, or drop them where they no longer line up."""
    if is_folded or rows.sequences.missing_steps is not None or isinstance(rows.order, Sorted):
        coords = {dim: values for dim, values in places.coords.items() if dim != places.dims[-1]}
    elif rows.order is not None:
        coords = {dim: places.coords[dim][rows.order] if dim in places.coords else rows.order for dim in places.dims}
    else:
        return places
    return replace(places, coords=coords, is_rearranged=True)


def _columns_with_missing_steps(
    source: Source, rows: _OrderedRows, layout: Layout, ids: Column | None, times: Column | None
) -> Sequence[Column]:
    """Put the missing steps into the ordered columns. `ids` and `times` are the input's."""
    columns = rows.columns
    missing_steps = rows.sequences.missing_steps
    if missing_steps is not None:
        columns = [missing_steps.spread(column, len(source.shape) - 1) for column in columns]
    if not isinstance(rows.order, Sorted):
        return columns

    # A sort's tasks have new names each time, so the input must identify the work.
    pairs = zip(columns, source.columns, strict=True)
    return [with_origin(new, Origin({"sorted": layout.step}, (old, ids, times))) for new, old in pairs]


def _folded(source: Source, folding: Folding, name: str, ids: Array) -> Source:
    """Give an array's sequences a dimension of their own, before that of time."""
    *other_dims, time_dim = source.places.dims
    places = replace(source.places, dims=(*other_dims, name, time_dim), coords={**source.places.coords, name: ids})
    n_padded = folding.n_padded * math.prod(source.shape[:-1])
    columns = [folding.folded(column) for column in source.columns]
    return replace(_with_columns(source, columns), places=places, n_padded=n_padded)


def _interval(layout: Layout, spacing: Spacing, times: Column | None, is_time_named: bool) -> Step | None:
    """Take the layout's step, or else the even spacing of the times. Warn if times that the user named have none."""
    if layout.step is not None:
        return Step.of(layout.step)
    if is_time_named and times is not None and not spacing.is_even:
        unit = "" if times.dtype.kind in "iuf" else " s"
        warn(
            f"{layout.time!r} is unevenly spaced: its intervals run from {spacing.plain.least:g}{unit} to "
            f"{spacing.plain.most:g}{unit}, and each counts as one step. Give step to turn gaps into missing steps."
        )
    return spacing.as_step(times)


def in_time_order(
    source: Source, coords: xr.Dataset, dims: Sequence[Hashable], layout: Layout, is_frame: bool
) -> tuple[Source, Timeline]:
    """Sort the rows of a long table, or check those of an array, and cut them into sequences."""
    is_time_named = layout.time is not None
    if not is_time_named:
        layout = replace(layout, time=index_of_times(coords))
    in_memory = source.first_lazy is None
    ids = column_along(coords, layout.sequence, dims[-1], in_memory)
    times = times_along(coords, layout, dims[-1], in_memory)

    is_array = layout.sequence is None and layout.time in (None, dims[-1]) and not is_frame
    has_no_keys = ids is None and times is None
    stays_as_stored = has_no_keys or (is_array and layout.step is None)
    if stays_as_stored:
        interval = _interval(layout, _array_spacing(layout, times), times, is_time_named)
        return source, Timeline(tuple(dims), np.array([0, source.shape[-1]]), interval=interval, times=times)

    if times is not None and FAULT in coords.variables[layout.time].attrs:
        raise BigmixError(coords[layout.time].attrs[FAULT])
    may_sort = not is_array and len(dims) == 1
    may_repeat = not is_time_named and layout.step is None
    zone = zone_to_show(coords, layout)
    rows = _in_sequences(source, layout, ids, times, may_sort=may_sort, may_repeat=may_repeat, zone=zone)
    sequences = rows.sequences

    places = _places_in_order(source.places, rows, is_folded=ids is not None and len(dims) > 1)
    columns = _columns_with_missing_steps(source, rows, layout, ids, times)
    source = replace(_with_columns(source, columns), places=places)

    edges = sequences.edges if sequences.step_edges is None else sequences.step_edges
    folding = None
    if layout.sequence is not None and len(dims) > 1:
        folding = Folding(edges)
        source = _folded(source, folding, layout.sequence, sequences.ids)
    elif layout.sequence is not None:
        places = replace(places, sequences=SequenceIds(layout.sequence, edges, sequences.ids))
        source = replace(source, places=places, sequence_edges=edges)

    return source, Timeline(
        dims=tuple(dims),
        input_edges=sequences.edges,
        sequence_ids=None if layout.sequence is None else sequences.ids,
        order=rows.order,
        missing_steps=sequences.missing_steps,
        interval=_interval(layout, sequences.spacing, times, is_time_named),
        times=rows.times,
        folding=folding,
    )


def warn_of_another_interval(fitted: str | None, actual: Step | None) -> None:
    if fitted is not None and actual is not None and actual.differs_from(Step.of(fitted)):
        warn(
            f"The model was fitted at a time step of {Step.of(fitted).in_words()}, but the data's is "
            f"{actual.in_words()}, so its transitions do not suit. Resample the data, give step, or fit again."
        )
