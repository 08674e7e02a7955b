"""Regrouping an array, whose groups are the cells of some of its dimensions and so all have the same size.

If its chunks hold whole groups, they are read as they are. If they cut the groups, a cluster rechunks the array, and
threads shuffle it through scratch files.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np

from bigmix.blocks.blocks import Blocks, cells
from bigmix.blocks.graphs import Index, active_client
from bigmix.blocks.plan import Grid, Plan, plan_rows, read_grid, rows_per_block, sizes, split
from bigmix.blocks.source import Source
from bigmix.emissions.base import Vocabulary
from bigmix.groups.regrouping.parts import (
    Capacity,
    GroupPart,
    LargeGroup,
    Members,
    Regrouped,
    block_readers,
    with_columns,
)
from bigmix.groups.regrouping.shuffling import shuffled_readers


def regrouped_array(
    source: Source, n_dims: int, vocabularies: Sequence[Vocabulary], in_time: bool, capacity: Capacity
) -> Regrouped:
    """Cut a source whose first `n_dims` dimensions are the groups'. With `in_time`, its last one is an HMM's time."""
    shape = source.shape[:n_dims]
    numbers = np.arange(math.prod(shape)).reshape(shape)
    rows_per_group = math.prod(source.shape[n_dims:])
    if rows_per_group > capacity.n_rows:
        large = [LargeGroup(int(numbers[index]), partial(_one_group, source, index)) for index in np.ndindex(shape)]
        return Regrouped(large=large)

    group_axes = range(n_dims)
    last_axis_first = range(len(source.shape))[::-1]
    slabs = read_grid(source, max(rows_per_block(source, 0), rows_per_group), last_axis_first, group_axes)
    is_any_group_cut = any(len(edges) > 2 for edges in slabs[n_dims:])
    whole_array = tuple((0, size) for size in source.shape)
    rows_per_part = min(capacity.n_groups, capacity.n_rows // rows_per_group) * rows_per_group
    grid = split(whole_array if is_any_group_cut else slabs, rows_per_part, group_axes)

    if is_any_group_cut and active_client() is None:
        blocks = Blocks(source, plan_rows(source, source.bytes_per_row))
        graph = blocks.new_graph()
        readers = shuffled_readers(graph, blocks, grid, vocabularies)
    else:
        if is_any_group_cut:
            blocks = Blocks(_rechunked(source, grid), Plan(grid, grid))
        else:
            blocks = Blocks(source, Plan(slabs, grid))
        graph = blocks.new_graph()
        readers = block_readers(blocks, vocabularies)

    parts = []
    for (_, region), reader in zip(cells(grid), readers, strict=True):
        in_part = numbers[region[:n_dims]].ravel()
        edges = np.arange(len(in_part) + 1) * rows_per_group
        sequence_edges = np.arange(0, edges[-1] + 1, source.shape[-1]) if in_time else None
        parts.append(GroupPart(Members(in_part, edges, sequence_edges), reader))
    return Regrouped(graph, parts)


def with_dims_first(source: Source, dims: Sequence[str]) -> Source:
    """Transpose a source so that `dims` come first. The other dimensions keep their order."""
    first_axes = [source.places.dims.index(dim) for dim in dims]
    other_axes = [axis for axis in range(len(source.shape)) if axis not in first_axes]
    order = first_axes + other_axes
    if order == sorted(order):
        return source

    feature_axis = len(order)
    columns = [column.transpose(*order, feature_axis) for column in source.columns]

    # A store that can be read directly still can, if its reader is told the new order.
    stored = {}
    for old, new in zip(source.columns, columns, strict=True):
        if isinstance(old, da.Array) and isinstance(new, da.Array) and old.name in source.stored:
            reader = source.stored[old.name]
            axes = [reader.axes[axis] for axis in order]
            stored[new.name] = replace(reader, axes=[*axes, *reader.axes[feature_axis:]])

    places = replace(source.places, dims=tuple(source.places.dims[axis] for axis in order))
    return replace(with_columns(source, columns), places=places, stored=stored)


def _rechunked(source: Source, grid: Grid) -> Source:
    chunks = (*map(sizes, grid), -1)
    # Only a peer-to-peer rechunk is sure not to hold the whole array.
    columns = [
        column.rechunk(chunks, method="p2p") if isinstance(column, da.Array) else column for column in source.columns
    ]
    return with_columns(source, columns)


def _one_group(source: Source, index: Index) -> Source:
    places = replace(source.places, dims=source.places.dims[len(index) :])
    columns = [column[index] for column in source.columns]
    return replace(with_columns(source, columns), places=places, n_padded=0)
