"""Regrouping a table, whose groups go by an id and may differ in size. If their rows are mixed, it is sorted first."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigmix.blocks.batches import Column, batches_of
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.picking import values_at
from bigmix.blocks.plan import Plan, rows_per_block
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import Source
from bigmix.emissions.base import Vocabulary
from bigmix.groups.regrouping.parts import (
    Capacity,
    GroupPart,
    LargeGroup,
    Members,
    Regrouped,
    block_readers,
    sequence_edges_within,
    with_columns,
)
from bigmix.kernels.memory import Integers

# A chunk of the source that two blocks share is read by both.
_REACH = 2


class _Census(NamedTuple):
    counts: Integers
    """The number of rows in each group."""
    order: Integers | None
    """The groups as they follow each other in the table, or None if their rows are mixed."""


def regrouped_table(
    source: Source, row_numbers: Column, n_groups: int, vocabularies: Sequence[Vocabulary], capacity: Capacity
) -> Regrouped:
    """Cut a source of one dimension. `row_numbers` holds the number of each row's group."""
    counts, order = _census(row_numbers, n_groups)
    if order is None:
        source = _sorted_by(row_numbers, source)
        order = np.arange(n_groups)
    edges = np.append(0, counts[order].cumsum())
    cuts = _cuts(edges, capacity)
    blocks = _blocks_between(edges[cuts], source, capacity)

    parts = []
    large = []
    for (first, stop), reader in zip(pairwise(cuts), block_readers(blocks, vocabularies), strict=True):
        first_row = edges[first]
        members = Members(
            numbers=order[first:stop],
            edges=edges[first : stop + 1] - first_row,
            sequence_edges=sequence_edges_within(source.sequence_edges, first_row, edges[stop]),
        )
        if members.edges[-1] > capacity.n_rows:
            large.append(LargeGroup(int(order[first]), partial(_one_group, source, first_row, members)))
        else:
            parts.append(GroupPart(members, reader))
    return Regrouped(blocks.new_graph(), parts, large)


def _census(row_numbers: Column, n_groups: int) -> _Census:
    """Count each group's rows, in one pass. The groups lie together if there are no more runs than groups."""
    counts = np.zeros(n_groups, np.int64)
    runs: list[Integers] = []
    n_runs = 0
    previous = -1
    for _, (batch,) in batches_of([row_numbers]):
        numbers = batch.astype(np.int64)
        counts += np.bincount(numbers, minlength=n_groups)
        # In a mixed table every row may begin a run, and those must not all be kept.
        if n_runs <= n_groups:
            begins_run = np.diff(numbers, prepend=previous) != 0
            runs.append(numbers[begins_run])
            n_runs += len(runs[-1])
        previous = numbers[-1]
    return _Census(counts, np.concatenate(runs) if n_runs == n_groups else None)


def _sorted_by(row_numbers: Column, source: Source) -> Source:
    """Sort the rows by their groups. The sort is stable, so sequences stay whole and in time order."""
    if source.first_lazy is None:
        order = np.asarray(row_numbers).argsort(kind="stable")
        columns = [np.asarray(column)[order] for column in source.columns]
    else:
        columns = Sorted.of(row_numbers, None, source.columns, by_value=True).columns

    sequence_edges = source.sequence_edges
    if sequence_edges is not None:
        sequence_numbers = values_at(row_numbers, sequence_edges[:-1])
        lengths = np.diff(sequence_edges)[sequence_numbers.argsort(kind="stable")]
        sequence_edges = np.append(0, lengths.cumsum())
    return _rearranged(source, columns, sequence_edges)


def _rearranged(source: Source, columns: Sequence[Column], sequence_edges: Integers | None) -> Source:
    """Make a source of other rows, and forget the input's labels, which no longer say where those are."""
    places = replace(source.places, coords={}, sequences=None, is_rearranged=True)
    return replace(with_columns(source, columns), places=places, sequence_edges=sequence_edges)


def _cuts(edges: Integers, capacity: Capacity) -> list[int]:
    """Give the first group of each block, and then the number of groups. A large group is a block by itself."""
    n_groups = len(edges) - 1
    cuts = [0]
    while cuts[-1] < n_groups:
        first = cuts[-1]
        stop_by_rows = int(edges.searchsorted(edges[first] + capacity.n_rows, "right")) - 1
        stop = min(stop_by_rows, first + capacity.n_groups)
        cuts.append(max(stop, first + 1))
    return cuts


def _blocks_between(block_edges: Integers, source: Source, capacity: Capacity) -> Blocks:
    """Plan the reads. Blocks that begin within one stretch of rows share a read, unless one is a large group."""
    chunk_rows = 0 if source.first_lazy is None else source.first_lazy.chunksize[0]
    first_rows = block_edges[:-1]
    stretches = first_rows // max(rows_per_block(source, 0), chunk_rows)
    is_large = np.diff(block_edges) > capacity.n_rows
    begins_slab = np.append(True, (np.diff(stretches) > 0) | is_large[1:] | is_large[:-1])
    slab_edges = (*first_rows[begins_slab].tolist(), int(block_edges[-1]))
    return Blocks(source, Plan((slab_edges,), (tuple(block_edges.tolist()),)), _REACH)


def _one_group(source: Source, first_row: int, members: Members) -> Source:
    rows = slice(first_row, first_row + members.edges[-1])
    return _rearranged(source, [column[rows] for column in source.columns], members.sequence_edges)
