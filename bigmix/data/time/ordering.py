"""Putting a source's rows in order, by sequence and by time."""

from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from bigmix.blocks.batches import Column, batches_of
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import Source
from bigmix.data.time.forgetting import GapRule
from bigmix.data.time.sequences import Sequences, find_sequences, time_order
from bigmix.data.time.survey import KeyReading, UnsortedError, require_present
from bigmix.kernels.memory import Integers
from bigmix.schema import Layout


class OrderedRows(NamedTuple):
    """A source's rows, by sequence and by time."""

    sequences: Sequences
    order: Integers | Sorted | None
    """How they were sorted, if they had to be."""
    ids: Column | None
    times: Column | None
    columns: Sequence[Column]


def require_keys(layout: Layout, ids: Column | None, times: Column | None) -> None:
    """Refuse a row that lacks its id or its time, by which it would be sorted."""
    for start, (some_ids, some_times) in batches_of([ids, times]):
        require_present(layout.sequence, some_ids, start)
        require_present(layout.time, some_times, start)


def taken(values: Column, order: Integers, axis: int) -> Column:
    """Put values in another order along one axis."""
    if not isinstance(values, da.Array):
        return values.take(order, axis)
    is_reversal = (np.diff(order) == -1).all()
    return values[(*[slice(None)] * axis, slice(None, None, -1) if is_reversal else order)]


def chunks_in_time(columns: Sequence[Column]) -> Sequence[int] | None:
    """Give the chunks along time of the first lazy one among a source's columns."""
    return next((column.chunks[-2] for column in columns if isinstance(column, da.Array)), None)


def _sorted_in_memory(
    source: Source, reading: KeyReading, ids: Column | None, times: Column, rule: GapRule
) -> OrderedRows:
    """Sort by keys that fit in memory. The observations themselves may be lazy."""
    ids = None if ids is None else np.asarray(ids)
    times = np.asarray(times)
    columns: Sequence[Column] = source.columns
    order = time_order(reading.layout, ids, times)
    if order is not None:
        reading = reading._replace(may_repeat=False)
        ids = None if ids is None else ids[order]
        times = times[order]
        columns = [taken(column, order, len(source.shape) - 1) for column in columns]
    sequences = find_sequences(reading, source.shape[-1], ids, times, chunks_in_time(columns), rule)
    return OrderedRows(sequences, order, ids, times, columns)


def in_sequences(
    source: Source, reading: KeyReading, ids: Column | None, times: Column | None, rule: GapRule, *, is_table: bool
) -> OrderedRows:
    """Find the sequences. A lazy table is sorted only once it proves to need it."""
    is_lazy_table = is_table and source.first_lazy is not None
    if times is not None and not is_lazy_table:
        return _sorted_in_memory(source, reading, ids, times, rule)

    n_rows = source.shape[-1]
    try:
        sequences = find_sequences(reading, n_rows, ids, times, chunks_in_time(source.arrays), rule)
        return OrderedRows(sequences, None, ids, times, source.columns)
    except UnsortedError:
        if times is None or times.dtype.kind not in "iufmM":
            raise

    require_keys(reading.layout, ids, times)
    rows = Sorted.of(ids, times, source.columns)
    ids = None if ids is None else rows.ids
    sequences = find_sequences(reading._replace(may_repeat=False), n_rows, ids, rows.times, rows.times.chunks[0], rule)
    return OrderedRows(sequences, rows, ids, rows.times, rows.columns)
