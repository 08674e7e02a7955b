"""The way to and from rows in time order, cut into sequences."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import Places, SequenceIds, Source
from bigmix.data.time.axes import as_counted, column_along, index_of_times, times_along, zone_in, zone_to_show
from bigmix.data.time.folding import Folding
from bigmix.data.time.forgetting import GapRule
from bigmix.data.time.gap_cycles import with_cycles_in_gaps
from bigmix.data.time.index_check import require_index_in_step
from bigmix.data.time.keys import can_order_steps
from bigmix.data.time.ordering import OrderedRows, chunks_in_time, in_sequences, taken
from bigmix.data.time.sequences import Steps, find_sequences
from bigmix.data.time.spacing import Spacing, require_grid
from bigmix.data.time.step import UNKNOWN, Step
from bigmix.data.time.survey import KeyReading
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.models import HMM, Model
from bigmix.schema import FAULT, Layout


class Stepping(NamedTuple):
    """How a call counts its rows as steps, beside what its layout says."""

    takes_step_from_times: bool
    """Whether the times give the step if the layout has none. Otherwise each row is then one step."""
    gap_rule: GapRule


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
    steps: Steps | None = None
    """Where the rows lie among the steps, if there are gaps."""
    step: Step | None = None
    """The step that gaps are counted in."""
    spacing: Spacing | None = None
    """The spacing of the times, if it is they that give the step."""
    interval: Step | None = None
    """The time between steps. Without a `step`, it is that of the rows if they are evenly spaced."""
    times: Column | None = None
    """The times of the rows, in time order."""
    folding: Folding | None = None
    """Where an array has sequences within its time, the source has one more dimension than `dims`."""
    is_in_memory: bool = True

    @property
    def n_input_rows(self) -> int:
        return int(self.input_edges[-1])

    @property
    def recorded_step(self) -> str | None:
        """The step as a result or a filter records it. None means that each row is one step."""
        if self.step is not None:
            return str(self.step)
        return None if self.spacing is None else UNKNOWN

    def with_skipped_paths(self, log_probabilities: Column) -> Column:
        """Add to each sequence's best path the steps that were left out of its long gaps."""
        if self.steps is None or not self.steps.n_skipped.any():
            return log_probabilities
        rate = self.steps.missing.shortening.path_rate
        if rate is None:
            raise BigmixError(
                "path_log_probability is not known across so long a gap with this model. Leave that output out, or "
                "begin a new sequence after the gap."
            )
        n_skipped = self.steps.n_skipped if self.sequence_ids is not None else self.steps.n_skipped[0]
        return log_probabilities + rate * n_skipped

    def require_gaps_forgotten(self, fitted: Model) -> None:
        """Check what a fit assumed when it shortened the long gaps."""
        if self.steps is not None and isinstance(fitted, HMM):
            self.steps.missing.shortening.require_forgotten(fitted.transition, self.steps.n_shortened)

    def sorted(self, column: Column) -> Column:
        """Put one more column of the input in time order."""
        if isinstance(self.order, Sorted):
            return self.order.alike(column)
        return column if self.order is None else np.asarray(column)[self.order]

    def restored(self, values: Column) -> Column:
        """Put a result of each step back on the input's rows."""
        axis = len(self.dims) - 1
        if self.folding is not None:
            values = self.folding.unfolded(values, axis)
        if self.steps is not None:
            values = self.steps.missing.picked(values, axis)
        if self.order is None:
            return values
        if isinstance(self.order, Sorted):
            return self.order.restored(values)
        places = np.argsort(self.order)
        if isinstance(values, da.Array) and self.is_in_memory:  # One task is much quicker than Dask's shuffle.
            return values.rechunk({axis: -1}).map_blocks(np.take, places, axis=axis, meta=values)
        return taken(values, places, axis)


def _with_columns(source: Source, columns: Sequence[Column]) -> Source:
    n_arrays = len(source.arrays)
    extras = dict(zip(source.extras, columns[n_arrays:], strict=True))
    return replace(source, arrays=tuple(columns[:n_arrays]), extras=extras)


def _places_in_order(places: Places, rows: OrderedRows, is_folded: bool) -> Places:
    """Reorder the coordinates that messages name a row by, or drop them where they no longer line up."""
    steps = rows.sequences.steps
    dim = places.dims[-1]
    coords = {other: values for other, values in places.coords.items() if other != dim}
    if is_folded or isinstance(rows.order, Sorted) or (steps is not None and not steps.missing.can_label):
        return replace(places, coords=coords, is_rearranged=True)
    if rows.order is None and steps is None:
        return places

    labels = places.coords[dim] if dim in places.coords else np.arange(rows.sequences.edges[-1])
    if rows.order is not None:
        labels = labels[rows.order]
    if steps is not None:
        labels = steps.missing.labels(labels)
    return replace(places, coords=coords | {dim: labels}, is_rearranged=True)


def _columns_with_missing_steps(
    source: Source, rows: OrderedRows, layout: Layout, ids: Column | None, times: Column | None
) -> Sequence[Column]:
    """Put the missing steps into the ordered columns. `ids` and `times` are the input's."""
    columns = rows.columns
    steps = rows.sequences.steps
    if steps is not None:
        columns = [steps.missing.spread(column, len(source.shape) - 1) for column in columns]
    if not isinstance(rows.order, Sorted):
        return columns

    # A sort's tasks have new names each time, so the input must identify the work.
    pairs = zip(columns, source.columns, strict=True)
    return [with_origin(new, Origin({"sorted": layout.step}, (old, ids, times))) for new, old in pairs]


def _folded(source: Source, folding: Folding, name: str, ids: Array) -> Source:
    """Give an array's sequences a dimension of their own, before that of time."""
    *other_dims, time_dim = source.places.dims
    places = replace(source.places, dims=(*other_dims, name, time_dim), coords={**source.places.coords, name: ids})
    n_padded = source.n_padded + folding.n_padded * math.prod(source.shape[:-1])
    columns = [folding.folded(column) for column in source.columns]
    return replace(_with_columns(source, columns), places=places, n_padded=n_padded)


def _cannot_order(times: Column | None, is_by_rows: bool) -> bool:
    """Tell whether an array's chain runs as it is stored, because its coordinate is no time that could order it."""
    if times is None or not can_order_steps(times):
        return True
    if not is_by_rows:
        return False
    index = pd.Index(np.asarray(times))
    return index.hasnans or not index.is_unique


def _with_step_of_times(
    rows: OrderedRows, coords: xr.Dataset, layout: Layout, rule: GapRule
) -> tuple[OrderedRows, Layout]:
    """Take the step from rows that have been measured, and count them in it if they are not evenly spaced."""
    assert rows.times is not None
    spacing = rows.sequences.spacing
    step = spacing.step(rows.times)
    if step is None:
        return rows, layout
    layout = replace(layout, step=str(step))
    if spacing.is_even:
        return rows, layout

    spacing.require_no_dates_as_numbers(layout.time)
    times = as_counted(rows.times, coords, layout)
    reading = KeyReading(layout, zone_to_show(coords, layout))
    sequences = find_sequences(reading, len(times), rows.ids, times, chunks_in_time(rows.columns), rule)
    if sequences.steps is not None:
        require_grid(layout.time, step, sequences.steps.tally)
    return rows._replace(sequences=replace(sequences, spacing=spacing), times=times), layout


def _cut_into_sequences(source: Source, rows: OrderedRows, name: str, folding: Folding | None) -> Source:
    sequences = rows.sequences
    if folding is not None:
        return _folded(source, folding, name, sequences.ids)
    edges = _step_edges(rows)
    places = replace(source.places, sequences=SequenceIds(name, edges, sequences.ids))
    return replace(source, places=places, sequence_edges=edges)


def _step_edges(rows: OrderedRows) -> Integers:
    sequences = rows.sequences
    return sequences.edges if sequences.steps is None else sequences.steps.edges


def in_time_order(
    source: Source, coords: xr.Dataset, dims: Sequence[Hashable], layout: Layout, is_frame: bool, stepping: Stepping
) -> tuple[Source, Timeline]:
    """Sort the rows of a table or of an array, put in the missing steps, and cut them into sequences."""
    is_time_named = layout.time is not None
    if not is_time_named:
        layout = replace(layout, time=index_of_times(coords, layout.sequence))
    in_memory = source.first_lazy is None
    ids = column_along(coords, layout.sequence, dims[-1], in_memory)
    times = times_along(coords, layout, dims[-1], in_memory)
    if layout.time is None and stepping.takes_step_from_times:
        require_index_in_step(coords, dims[-1], ids, is_frame)

    is_array = layout.sequence is None and layout.time in (None, dims[-1]) and not is_frame
    is_by_rows = layout.step is None and not stepping.takes_step_from_times
    has_no_keys = ids is None and times is None
    if has_no_keys or (is_array and layout.step is None and _cannot_order(times, is_by_rows)):
        return source, Timeline(tuple(dims), np.array([0, source.shape[-1]]), times=times)

    if times is not None and FAULT in coords.variables[layout.time].attrs:
        raise BigmixError(coords[layout.time].attrs[FAULT])
    reading = KeyReading(
        layout,
        zone_to_show(coords, layout),
        may_repeat=is_by_rows and not is_time_named,
        may_offer_rows=not is_by_rows and (is_array or not is_time_named),
    )
    rows = in_sequences(source, reading, ids, times, stepping.gap_rule, is_table=not is_array and len(dims) == 1)
    gives_step = times is not None and layout.step is None and not is_by_rows
    if gives_step:
        rows, layout = _with_step_of_times(rows, coords, layout, stepping.gap_rule)
    sequences = rows.sequences

    is_folded = layout.sequence is not None and len(dims) > 1
    places = _places_in_order(source.places, rows, is_folded)
    columns = _columns_with_missing_steps(source, rows, layout, ids, times)
    source = replace(_with_columns(source, columns), places=places)
    if sequences.steps is not None and rows.times is not None:
        zone = zone_in(coords, layout.time)
        source = with_cycles_in_gaps(source, layout, zone, rows.times, sequences.steps.missing)
        source = replace(source, n_padded=-int(sequences.steps.n_skipped.sum()) * math.prod(source.shape[:-1]))

    folding = Folding(_step_edges(rows)) if is_folded else None
    if layout.sequence is not None:
        source = _cut_into_sequences(source, rows, layout.sequence, folding)

    step = None if layout.step is None else Step.of(layout.step)
    interval = step
    if step is None and times is not None and sequences.spacing.is_even:
        interval = sequences.spacing.step(times)
    return source, Timeline(
        dims=tuple(dims),
        input_edges=sequences.edges if source.shape[-1] or not is_array else np.zeros(2, np.int64),
        sequence_ids=None if layout.sequence is None else sequences.ids,
        order=rows.order,
        steps=sequences.steps,
        step=step,
        spacing=sequences.spacing if gives_step else None,
        interval=interval,
        times=rows.times,
        folding=folding,
        is_in_memory=in_memory,
    )
