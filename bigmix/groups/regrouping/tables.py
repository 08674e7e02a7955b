"""Blocks that hold whole groups, in bounded memory whatever the chunks.

A table whose groups are mixed is sorted. An array whose chunks cut its groups is rechunked by Dask on a cluster, and
otherwise shuffled through scratch files, since Dask's threads would hold all of it at once.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from bigmix.blocks.batches import Column, batches_of
from bigmix.blocks.blocks import Block, Blocks, cells
from bigmix.blocks.graphs import Graph, Index, active_client, add_call, add_constant, unique_name
from bigmix.blocks.picking import values_at
from bigmix.blocks.plan import Grid, Plan, plan_rows, read_grid, rows_per_block, sizes, split
from bigmix.blocks.reading import Region
from bigmix.blocks.scratch import Arrays
from bigmix.blocks.shuffle import add_shuffle
from bigmix.blocks.sorting import Sorted
from bigmix.blocks.source import Source
from bigmix.emissions.base import Vocabulary
from bigmix.groups.index import GROUP
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.categories import encoded

# The source's chunks that two blocks share are read by both.
_REACH = 2


class Members(NamedTuple):
    """The groups of one block, whose rows follow each other."""

    groups: Integers
    edges: Integers
    sequence_edges: Integers | None


class Part(NamedTuple):
    """The work of one task."""

    members: Members
    add_task: Callable[..., TaskRef]
    """Given a graph, a key's name, a function and its further arguments. The function gets the flat columns first."""


class LargeGroup(NamedTuple):
    """One that no task could hold."""

    number: int
    source: Callable[[], Source]


@dataclass(frozen=True)
class Regrouped:
    graph: Graph = field(default_factory=dict)
    """What the parts' tasks need."""
    parts: Sequence[Part] = ()
    large: Sequence[LargeGroup] = ()


class Capacity(NamedTuple):
    """The most that one block holds."""

    n_rows: int
    n_groups: int


def _numeric_columns(block: Block, vocabularies: Sequence[Vocabulary]) -> list[Array]:
    """The features as numbers, and then the side columns; each with the block's shape."""
    features = [array.reshape(*block.shape, -1) for array in encoded(block.arrays, vocabularies)]
    return [*features, *block.extras.values()]


def _on_flat(columns: Sequence[Array], function: Callable[..., object], *arguments: object) -> object:
    return function([column.reshape(-1, column.shape[-1]) for column in columns], *arguments)


def _on_block(block: Block, vocabularies: Sequence[Vocabulary], *call: Callable[..., object]) -> object:
    return _on_flat(_numeric_columns(block, vocabularies), *call)


def _add_on_block(
    blocks: Blocks, index: Index, vocabularies: Sequence[Vocabulary], graph: Graph, name: str, *call: object
) -> TaskRef:
    return blocks.add_task(graph, name, index, _on_block, tuple(vocabularies), *call)


def _with_columns(source: Source, columns: Sequence[Column]) -> Source:
    n_arrays = len(source.arrays)
    extras = dict(zip(source.extras, columns[n_arrays:], strict=True))
    return replace(source, arrays=tuple(columns[:n_arrays]), extras=extras, stored={})


def _shared(region: Region, other: Region) -> Region | None:
    """The part of `region` that lies in `other`, counted from the start of `region`."""
    spans = [
        slice(max(span.start, bounds.start) - span.start, min(span.stop, bounds.stop) - span.start)
        for span, bounds in zip(region, other, strict=True)
    ]
    return tuple(spans) if all(span.start < span.stop for span in spans) else None


def _send(block: Block, region: Region, vocabularies: Sequence[Vocabulary], targets: Sequence[Region]) -> list[Arrays]:
    columns = _numeric_columns(block, vocabularies)
    parts = (_shared(region, target) for target in targets)
    return [{} if part is None else {str(i): column[part] for i, column in enumerate(columns)} for part in parts]


def _on_pieces(pieces: Sequence[Arrays], senders: Sequence[Region], region: Region, *call: Callable) -> object:
    shape = [span.stop - span.start for span in region]
    like = next(piece for piece in pieces if piece)
    columns = {name: np.empty((*shape, column.shape[-1]), column.dtype) for name, column in like.items()}
    for piece, sender in zip(pieces, senders, strict=True):
        for name, values in piece.items():
            columns[name][_shared(region, sender)] = values
    return _on_flat(list(columns.values()), *call)


def _add_on_pieces(
    pieces: TaskRef, senders: TaskRef, region: Region, graph: Graph, name: str, *call: object
) -> TaskRef:
    return add_call(graph, (name, *(span.start for span in region)), _on_pieces, pieces, senders, region, *call)


class _TaskAdders(NamedTuple):
    graph: Graph
    adders: Sequence[Callable[..., TaskRef]]
    """For each block, its `Part.add_task`."""


def _shuffled(source: Source, grid: Grid, vocabularies: Sequence[Vocabulary]) -> _TaskAdders:
    blocks = Blocks(source, plan_rows(source, source.bytes_per_row))
    graph = blocks.new_graph()
    regions = [region for _, region in cells(grid)]
    targets = add_constant(graph, "regions", regions)
    name = unique_name("regroup-split")
    senders = [
        blocks.add_task(graph, name, index, _send, region, tuple(vocabularies), targets)
        for index, region in blocks.regions.items()
    ]

    receivers = add_shuffle(graph, "regroup", senders, len(regions))
    origins = add_constant(graph, "regions", list(blocks.regions.values()))
    pairs = zip(receivers, regions, strict=True)
    return _TaskAdders(graph, [partial(_add_on_pieces, pieces, origins, region) for pieces, region in pairs])


def _read_directly(blocks: Blocks, vocabularies: Sequence[Vocabulary]) -> _TaskAdders:
    adders = [partial(_add_on_block, blocks, index, vocabularies) for index in blocks.regions]
    return _TaskAdders(blocks.new_graph(), adders)


def _rechunked(source: Source, grid: Grid) -> Source:
    chunks = (*map(sizes, grid), -1)
    # Only a peer-to-peer rechunk is sure not to hold the whole array.
    columns = [
        column.rechunk(chunks, method="p2p") if isinstance(column, da.Array) else column for column in source.columns
    ]
    return _with_columns(source, columns)


def _one_group(source: Source, index: Index) -> Source:
    places = replace(source.places, dims=source.places.dims[len(index) :])
    return replace(_with_columns(source, [column[index] for column in source.columns]), places=places, n_padded=0)


def regrouped_array(
    source: Source, n_dims: int, vocabularies: Sequence[Vocabulary], in_time: bool, capacity: Capacity
) -> Regrouped:
    """Its first `n_dims` dimensions are the groups'."""
    shape = source.shape[:n_dims]
    numbers = np.arange(math.prod(shape)).reshape(shape)
    rows_per_group = math.prod(source.shape[n_dims:])
    if rows_per_group > capacity.n_rows:
        large = [LargeGroup(int(numbers[index]), partial(_one_group, source, index)) for index in np.ndindex(shape)]
        return Regrouped(large=large)

    group_axes = range(n_dims)
    all_axes = range(len(source.shape))
    n_rows = min(capacity.n_groups, capacity.n_rows // rows_per_group) * rows_per_group
    slabs = read_grid(source, max(rows_per_block(source, 0), rows_per_group), all_axes[::-1], group_axes)
    are_groups_whole = all(len(edges) == 2 for edges in slabs[n_dims:])
    grid = split(slabs if are_groups_whole else tuple((0, size) for size in source.shape), n_rows, group_axes)

    if are_groups_whole:
        graph, adders = _read_directly(Blocks(source, Plan(slabs, grid)), vocabularies)
    elif active_client() is not None:
        graph, adders = _read_directly(Blocks(_rechunked(source, grid), Plan(grid, grid)), vocabularies)
    else:
        graph, adders = _shuffled(source, grid, vocabularies)

    parts = []
    for (_, region), add_task in zip(cells(grid), adders, strict=True):
        groups = numbers[region[:n_dims]].ravel()
        edges = np.arange(len(groups) + 1) * rows_per_group
        sequence_edges = np.arange(0, edges[-1] + 1, source.shape[-1]) if in_time else None
        parts.append(Part(Members(groups, edges, sequence_edges), add_task))
    return Regrouped(graph, parts)


class _Census(NamedTuple):
    counts: Integers
    """Of each group's rows."""
    order: Integers | None
    """The groups as they follow each other, or None if their rows are mixed."""


def _census(numbers: Column, n_groups: int) -> _Census:
    counts = np.zeros(n_groups, np.int64)
    runs: list[Integers] = []
    last = -1
    for _, (batch,) in batches_of([numbers]):
        batch = batch.astype(np.int64)
        counts += np.bincount(batch, minlength=n_groups)
        if sum(map(len, runs)) <= n_groups:
            runs.append(batch[np.diff(batch, prepend=last) != 0])
        last = batch[-1]
    is_together = sum(map(len, runs)) == n_groups
    return _Census(counts, np.concatenate(runs) if is_together else None)


def _sorted_by_group(source: Source) -> Source:
    numbers = source.extras[GROUP][:, 0]
    if source.first_lazy is None:
        order = np.asarray(numbers).argsort(kind="stable")
        columns = [np.asarray(column)[order] for column in source.columns]
    else:
        columns = Sorted.of(numbers, None, source.columns, by_value=True).columns

    sequence_edges = source.sequence_edges
    if sequence_edges is not None:
        owners = values_at(numbers, sequence_edges[:-1])
        lengths = np.diff(sequence_edges)[owners.argsort(kind="stable")]
        sequence_edges = np.append(0, lengths.cumsum())
    return replace(_with_columns(source, columns), sequence_edges=sequence_edges, places=_unplaced(source).places)


def _unplaced(source: Source) -> Source:
    """Its rows are no longer where the input's labels say."""
    return replace(source, places=replace(source.places, labels={}, sequences=None, is_rearranged=True))


def _block_cuts(edges: Integers, capacity: Capacity) -> list[int]:
    """The first group of each block, and the number of groups. `edges` are the groups' first rows."""
    cuts = [0]
    while cuts[-1] < len(edges) - 1:
        first = cuts[-1]
        fitting = int(edges.searchsorted(edges[first] + capacity.n_rows, "right")) - 1
        cuts.append(max(first + 1, min(fitting, first + capacity.n_groups)))
    return cuts


def _table_blocks(source: Source, rows: Integers, capacity: Capacity) -> Blocks:
    """Blocks that begin within the same stretch of rows share a read, unless one of them is a large group."""
    chunk_rows = 0 if source.first_lazy is None else source.first_lazy.chunksize[0]
    stretches = rows[:-1] // max(rows_per_block(source, 0), chunk_rows)
    is_large = np.diff(rows) > capacity.n_rows
    begins_slab = np.append(True, (np.diff(stretches) > 0) | is_large[1:] | is_large[:-1])
    slab_edges = (*rows[:-1][begins_slab].tolist(), int(rows[-1]))
    return Blocks(source, Plan((slab_edges,), (tuple(rows.tolist()),)), _REACH)


def _some_rows(source: Source, start: int, members: Members) -> Source:
    columns = [column[start : start + members.edges[-1]] for column in source.columns]
    return replace(_unplaced(_with_columns(source, columns)), sequence_edges=members.sequence_edges)


def regrouped_table(source: Source, n_groups: int, vocabularies: Sequence[Vocabulary], capacity: Capacity) -> Regrouped:
    """It has the side column of the groups' numbers."""
    counts, groups = _census(source.extras[GROUP][:, 0], n_groups)
    if groups is None:
        source = _sorted_by_group(source)
        groups = np.arange(n_groups)
    edges = np.append(0, counts[groups].cumsum())
    cuts = _block_cuts(edges, capacity)
    graph, adders = _read_directly(_table_blocks(source, edges[cuts], capacity), vocabularies)

    parts = []
    large = []
    for (first, stop), add_task in zip(pairwise(cuts), adders, strict=True):
        sequence_edges = None
        if source.sequence_edges is not None:
            start, end = source.sequence_edges.searchsorted(edges[[first, stop]])
            sequence_edges = source.sequence_edges[start : end + 1] - edges[first]
        members = Members(groups[first:stop], edges[first : stop + 1] - edges[first], sequence_edges)
        if members.edges[-1] > capacity.n_rows:
            large.append(LargeGroup(int(groups[first]), partial(_some_rows, source, edges[first], members)))
        else:
            parts.append(Part(members, add_task))
    return Regrouped(graph, parts, large)


def with_groups_first(source: Source, dims: Sequence[str]) -> Source:
    """The other dimensions keep their order."""
    group_axes = [source.places.dims.index(dim) for dim in dims]
    order = [*group_axes, *(axis for axis in range(len(source.shape)) if axis not in group_axes)]
    if order == sorted(order):
        return source

    columns = [column.transpose(*order, len(order)) for column in source.columns]
    stored = {}
    for old, new in zip(source.columns, columns, strict=True):
        if isinstance(old, da.Array) and isinstance(new, da.Array) and old.name in source.stored:
            axes = source.stored[old.name].axes
            stored[new.name] = replace(source.stored[old.name], axes=[*(axes[i] for i in order), *axes[len(order) :]])
    places = replace(source.places, dims=tuple(source.places.dims[i] for i in order))
    return replace(_with_columns(source, columns), places=places, stored=stored)
