"""Comparing a grid's scores with those stored in a table, whose rows are in the order of the chunks that made them.

A cell cannot be looked up there by position. So both sides reduce each entry along the growing dimension to one number:
the sum of its cells' scores, each times a fixed random factor. The factors keep changes from cancelling out.
"""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import batches_of
from bigmix.blocks.positions import uniforms
from bigmix.data.time.ids import as_ids, places_among
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.storage.results.plan import SUMMARISED
from bigmix.storage.results.stored_result import StoredResult

_TOLERANCE = 1e-5
"""The tolerance of a sum, as a share of the root of its terms' squares."""


def can_compare(result: StoredResult) -> bool:
    """Whether the table holds the log-densities, and labels that tell the entries apart."""
    dims = result.outline.sizes
    if SUMMARISED not in result.outline.variables or result.dim not in result.coords:
        return False
    has_columns = all(dim in result.dataset.variables for dim in dims)
    return has_columns and all(as_ids(result.coords[dim]).is_unique for dim in dims if dim in result.coords)


def _finite(scores: Floats) -> Floats:
    """Replace NaN and the infinities by arbitrary numbers, so that the other terms still count in a sum."""
    return np.nan_to_num(scores.astype(float), nan=7.0, posinf=11.0, neginf=13.0)


def _factors(cells: Integers) -> Floats:
    return 0.5 + uniforms(cells, 0)


def _places(result: StoredResult, dim: str, labels: Array) -> Integers:
    """Turn a table's column of labels into positions along `dim`. If `dim` has no coordinate, it holds positions."""
    if dim not in result.coords:
        return labels
    codes, distinct = pd.factorize(labels)
    return places_among(as_ids(result.coords[dim]), as_ids(distinct))[codes]


def _stored_sums(result: StoredResult, cell_dims: list[str]) -> Floats:
    """The weighted sum of each stored entry's scores, or NaN for one whose cells are not all found."""
    dims = [str(result.dim), *cell_dims]
    shape = [result.outline.sizes[dim] for dim in cell_dims]
    sums = np.zeros(result.length)
    counts = np.zeros(result.length, int)
    for _, (scores, *labels) in batches_of([result.dataset[name].data for name in (SUMMARISED, *dims)]):
        places = np.array([_places(result, dim, column) for dim, column in zip(dims, labels, strict=True)])
        are_found = (places >= 0).all(axis=0)
        entries, *cells = places[:, are_found]
        terms = _finite(scores[are_found]) * _factors(np.ravel_multi_index(cells, shape))
        sums += np.bincount(entries, terms, result.length)
        counts += np.bincount(entries, minlength=result.length)
    return np.where(counts == np.prod(shape), sums, np.nan)


def have_moved(scores: xr.Variable, result: StoredResult, positions: Integers | slice) -> Array:
    """Whether each entry along the first axis of the log-densities `scores` differs from that at its position."""
    cell_dims = [str(dim) for dim in scores.dims[1:]]
    axes = tuple(range(1, scores.ndim))
    factors = _factors(np.arange(np.prod(scores.shape[1:]))).reshape(scores.shape[1:])
    finite = da.map_blocks(_finite, scores.data, dtype=float)
    sums, squares = dask.compute((finite * factors).sum(axes), (1 + finite**2).sum(axes))
    return np.abs(sums - _stored_sums(result, cell_dims)[positions]) > _TOLERANCE * np.sqrt(squares)
