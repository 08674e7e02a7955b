"""Where to cut the data. The plan depends on the chunks and the model, never on the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import dask
import dask.array as da
from dask.utils import parse_bytes

from bigmix.blocks.source import Source

Edges = tuple[int, ...]
"""The cuts along one dimension, from 0 to its size."""
Grid = tuple[Edges, ...]

# Chunks of several variables or features that are larger together than this many blocks are read
# more than once, a part each time.
_BLOCKS_PER_READ = 4


def block_bytes() -> int:
    """What one task may hold in inputs and outputs."""
    return parse_bytes(dask.config.get("bigmix.block-size", "48MB"))


@dataclass(frozen=True)
class Plan:
    slabs: Grid
    blocks: Grid
    """The slabs, cut further where their outputs would be too large."""


def sizes(edges: Edges) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(edges))


def largest_cell(grid: Sequence[Edges]) -> int:
    return math.prod(max(1, *sizes(edges)) for edges in grid)


def edges_of(chunks: Sequence[int]) -> Edges:
    """Empty chunks vanish; an empty dimension keeps one empty piece."""
    edges = tuple(sorted({0, *accumulate(chunks)}))
    return edges if len(edges) > 1 else (0, 0)


def _room(grid: Sequence[Edges], axis: int, rows: int) -> int:
    """How long a cell may be along `axis`, if it is to hold at most `rows`."""
    return max(1, rows // largest_cell([edges for i, edges in enumerate(grid) if i != axis]))


def merged(grid: Grid, rows: int, axes: Sequence[int]) -> Grid:
    """Join neighbouring cells up to `rows`, along each of `axes` in turn."""
    result = list(grid)
    for axis in axes:
        edges = result[axis]
        n_cells = len(edges) - 1
        most = max(1, _room(result, axis, rows) // max(1, *sizes(edges)))
        even = math.ceil(n_cells / math.ceil(n_cells / most))
        result[axis] = (*edges[:-1:even], edges[-1])
    return tuple(result)


def split(grid: Grid, rows: int, axes: Sequence[int]) -> Grid:
    """Cut cells down to `rows`, along each of `axes` in turn."""
    result = list(grid)
    for axis in axes:
        edges = result[axis]
        size = max(sizes(edges))
        least = math.ceil(size / _room(result, axis, rows))
        if least > 1:
            # Equal pieces make regular result chunks, which are written without a rechunk.
            pieces = next((n for n in range(least, 2 * least) if size % n == 0), least)
            step = math.ceil(size / (pieces if len(edges) > 2 else least))
            result[axis] = (*(cut for a, b in pairwise(edges) for cut in range(a, b, step)), edges[-1])
    return tuple(result)


def read_grid(source: Source, rows: int, merge_axes: Sequence[int], split_axes: Sequence[int]) -> Grid:
    """Slabs of about `rows`: groups of small chunks, or single large ones."""
    lazy = [array for array in source.arrays if isinstance(array, da.Array)]
    if not lazy:
        return split(tuple((0, size) for size in source.shape), rows, split_axes)
    coarsest = tuple(
        min((edges_of(array.chunks[axis]) for array in lazy), key=len) for axis in range(len(source.shape))
    )
    largest_chunk = max(math.prod(array.chunksize) * array.dtype.itemsize for array in lazy)
    most_rows = max(_BLOCKS_PER_READ * block_bytes(), largest_chunk) // source.bytes_per_row
    return merged(split(coarsest, max(rows, most_rows), split_axes), rows, merge_axes)


def rows_per_block(source: Source, extra_bytes_per_row: int) -> int:
    return max(1, block_bytes() // (source.bytes_per_row + extra_bytes_per_row))


def plan_rows(source: Source, extra_bytes_per_row: int) -> Plan:
    """The plan for independent observations, each costing its own bytes and these."""
    rows, axes = rows_per_block(source, extra_bytes_per_row), range(len(source.shape))
    slabs = read_grid(source, rows, axes[::-1], axes)
    return Plan(slabs, split(slabs, rows, axes))
