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
"""The cuts along every dimension."""

# A slab spans the chunks of all variables and features. If those together are larger than this many blocks, they are
# cut into several slabs, and each chunk is then read more than once.
_BLOCKS_PER_READ = 4


def block_bytes() -> int:
    """Look up what one task may hold in inputs and outputs."""
    return parse_bytes(dask.config.get("bigmix.block-size", "48MB"))


@dataclass(frozen=True)
class Plan:
    slabs: Grid
    """What is read at once."""
    blocks: Grid
    """The slabs, cut further where their outputs would be too large."""


def sizes(edges: Edges) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(edges))


def largest_cell(grid: Sequence[Edges]) -> int:
    """Count the observations in the largest cell."""
    return math.prod(max(1, *sizes(edges)) for edges in grid)


def edges_of(chunks: Sequence[int]) -> Edges:
    """Turn the lengths of chunks into cuts. Empty chunks vanish; an empty dimension keeps one empty piece."""
    edges = tuple(sorted({0, *accumulate(chunks)}))
    return edges if len(edges) > 1 else (0, 0)


def _longest_allowed(grid: Sequence[Edges], axis: int, rows: int) -> int:
    """Find how long a cell may be along `axis`, if it is to hold at most `rows`."""
    other_axes = [edges for i, edges in enumerate(grid) if i != axis]
    return max(1, rows // largest_cell(other_axes))


def merged(grid: Grid, rows: int, axes: Sequence[int]) -> Grid:
    """Join neighbouring cells up to `rows`, along each of `axes` in turn."""
    result = list(grid)
    for axis in axes:
        edges = result[axis]
        n_cells = len(edges) - 1
        longest = max(1, *sizes(edges))
        most_per_group = max(1, _longest_allowed(result, axis, rows) // longest)

        # The groups are as even as their number allows.
        n_groups = math.ceil(n_cells / most_per_group)
        per_group = math.ceil(n_cells / n_groups)
        result[axis] = (*edges[:-1:per_group], edges[-1])
    return tuple(result)


def _even_count(length: int, fewest: int) -> int:
    """Find a number of pieces that divides `length`, from `fewest` to below twice that. Failing that, give `fewest`."""
    divisors = (count for count in range(fewest, 2 * fewest) if length % count == 0)
    return next(divisors, fewest)


def split(grid: Grid, rows: int, axes: Sequence[int]) -> Grid:
    """Cut cells down to `rows`, along each of `axes` in turn."""
    result = list(grid)
    for axis in axes:
        edges = result[axis]
        longest = max(sizes(edges))
        n_pieces = math.ceil(longest / _longest_allowed(result, axis, rows))
        if n_pieces <= 1:
            continue
        if len(edges) > 2:
            # Equal pieces make regular result chunks, which are written without a rechunk.
            n_pieces = _even_count(longest, n_pieces)

        step = math.ceil(longest / n_pieces)
        cuts = [cut for start, stop in pairwise(edges) for cut in range(start, stop, step)]
        result[axis] = (*cuts, edges[-1])
    return tuple(result)


def _coarsest_edges(arrays: Sequence[da.Array], axis: int) -> Edges:
    return min((edges_of(array.chunks[axis]) for array in arrays), key=len)


def read_grid(source: Source, rows: int, merge_axes: Sequence[int], split_axes: Sequence[int]) -> Grid:
    """Cut a source into slabs of about `rows`: groups of small chunks, or single large ones."""
    lazy = [array for array in source.arrays if isinstance(array, da.Array)]
    if not lazy:
        whole = tuple((0, size) for size in source.shape)
        return split(whole, rows, split_axes)

    chunks = tuple(_coarsest_edges(lazy, axis) for axis in range(len(source.shape)))
    largest_chunk_bytes = max(math.prod(array.chunksize) * array.dtype.itemsize for array in lazy)
    most_rows = max(_BLOCKS_PER_READ * block_bytes(), largest_chunk_bytes) // source.bytes_per_row
    readable = split(chunks, max(rows, most_rows), split_axes)
    return merged(readable, rows, merge_axes)


def rows_per_block(source: Source, extra_bytes_per_row: int) -> int:
    return max(1, block_bytes() // (source.bytes_per_row + extra_bytes_per_row))


def plan_rows(source: Source, extra_bytes_per_row: int) -> Plan:
    """Plan for independent observations, each of which costs its own bytes and the extra ones."""
    rows = rows_per_block(source, extra_bytes_per_row)
    axes = range(len(source.shape))
    slabs = read_grid(source, rows, axes[::-1], axes)
    return Plan(slabs, split(slabs, rows, axes))
