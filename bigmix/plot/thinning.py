"""Cutting data down to what a picture can show, before anything is computed."""

import math
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np

from bigmix.blocks.source import Source
from bigmix.kernels.memory import Array, Floats

SAMPLE_SIZE = 4000
_MOST_CHUNKS = 32


def stride(length: int, most: int) -> int:
    """Give the smallest step that leaves at most `most` of `length` items."""
    return max(1, math.ceil(length / most))


def thinning_slice(length: int, most: int) -> slice:
    """Select at most `most` of `length` items, evenly."""
    return slice(None, None, stride(length, most))


def _some_rows(columns: Sequence[Array], size: int, seed: int) -> Floats:
    """Draw rows evenly and keep the complete ones, so that a chunk that is mostly land gives few."""
    n_rows = columns[0].size
    drawn = np.random.default_rng(seed).choice(n_rows, min(n_rows, size), replace=False)
    rows = np.unravel_index(drawn, columns[0].shape)
    values = np.column_stack([np.asarray(column[rows], np.float64) for column in columns])
    return values[np.isfinite(values).all(axis=1)]


def _columns_of(source: Source, features: Sequence[int]) -> list[Array | da.Array]:
    """Give the values of each feature, on the grid of observations."""
    places = [(array, i) for array in source.arrays for i in range(array.shape[-1])]
    columns = []
    for feature in features:
        array, i = places[feature]
        is_one_observation = array.ndim == 1
        columns.append(array[i : i + 1] if is_one_observation else array[..., i])
    return columns


def _rows_of_some_chunks(columns: Sequence[Array | da.Array], template: da.Array) -> Floats:
    """Draw chunks of `template`, and from each a number of rows in proportion to its size."""
    n_chunks = template.npartitions
    drawn = np.random.default_rng(0).choice(n_chunks, min(n_chunks, _MOST_CHUNKS), replace=False)
    cells = list(zip(*np.unravel_index(drawn, template.numblocks), strict=True))
    sizes = [math.prod(lengths[i] for lengths, i in zip(template.chunks, cell, strict=True)) for cell in cells]
    total_size = max(sum(sizes), 1)

    # The graphs stay unfused, so that the features of one chunk share its read.
    grids = [da.asarray(column).rechunk(template.chunks).to_delayed(optimize_graph=False) for column in columns]
    tasks = []
    for seed, (cell, size) in enumerate(zip(cells, sizes, strict=True)):
        chunks = [grid[cell] for grid in grids]
        tasks.append(dask.delayed(_some_rows)(chunks, SAMPLE_SIZE * size // total_size, seed))
    return np.concatenate(dask.compute(*tasks))


def sample_of(source: Source, features: Sequence[int]) -> Floats:
    """Draw at most SAMPLE_SIZE observations of some numeric features, from a bounded number of chunks."""
    if not source.n_rows:
        return np.empty((0, len(features)))
    columns = _columns_of(source, features)
    lazy_columns = [column for column in columns if isinstance(column, da.Array)]
    if lazy_columns:
        return _rows_of_some_chunks(columns, lazy_columns[0])
    return _some_rows(columns, SAMPLE_SIZE, 0)
