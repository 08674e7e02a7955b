"""Comparing a grid's scores with those stored in a table, whose rows are in the order of the chunks that made them.

No position finds a cell there. So each side adds up an entry's scores, with a random factor for each cell.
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
from bigmix.storage.results.stored_result import History

_TOLERANCE = 1e-5
"""Of the sum, as a share of the root of its terms' squares."""


def can_compare(history: History) -> bool:
    """The table must hold the log-densities, and labels that tell the entries apart."""
    dims = history.outline.sizes
    if SUMMARISED not in history.outline.variables or history.dim not in history.coords:
        return False
    has_columns = all(dim in history.results.variables for dim in dims)
    return has_columns and all(as_ids(history.coords[dim]).is_unique for dim in dims if dim in history.coords)


def _finite(scores: Floats) -> Floats:
    return np.nan_to_num(scores.astype(float), nan=7.0, posinf=11.0, neginf=13.0)


def _factors(cells: Integers) -> Floats:
    return 0.5 + uniforms(cells, 0)


def _places(history: History, dim: str, labels: Array) -> Integers:
    """A dimension with no coordinate has its positions in the table."""
    if dim not in history.coords:
        return labels
    codes, distinct = pd.factorize(labels)
    return places_among(as_ids(history.coords[dim]), as_ids(distinct))[codes]


def _stored_sums(history: History, others: list[str]) -> Floats:
    """NaN for an entry whose cells are not all found."""
    dims = [str(history.dim), *others]
    shape = [history.outline.sizes[dim] for dim in others]
    sums = np.zeros(history.length)
    counts = np.zeros(history.length, int)
    for _, (scores, *labels) in batches_of([history.results[name].data for name in (SUMMARISED, *dims)]):
        places = np.array([_places(history, dim, column) for dim, column in zip(dims, labels, strict=True)])
        are_found = (places >= 0).all(axis=0)
        entries, *cells = places[:, are_found]
        terms = _finite(scores[are_found]) * _factors(np.ravel_multi_index(cells, shape))
        sums += np.bincount(entries, terms, history.length)
        counts += np.bincount(entries, minlength=history.length)
    return np.where(counts == np.prod(shape), sums, np.nan)


def have_moved(scores: xr.Variable, history: History, positions: Integers | slice) -> Array:
    """For each entry along the first dimension of the log-densities `scores`, which is stored at that position."""
    others = [str(dim) for dim in scores.dims[1:]]
    axes = tuple(range(1, scores.ndim))
    factors = _factors(np.arange(np.prod(scores.shape[1:]))).reshape(scores.shape[1:])
    finite = da.map_blocks(_finite, scores.data, dtype=float)
    sums, squares = dask.compute((finite * factors).sum(axes), (1 + finite**2).sum(axes))
    return np.abs(sums - _stored_sums(history, others)[positions]) > _TOLERANCE * np.sqrt(squares)
