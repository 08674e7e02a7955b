"""Some rows of an array that may be lazy."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from bigmix.kernels.memory import Array, Integers


def values_at(values: Any, rows: Integers) -> Array:
    """`rows` rise. Dask's own indexing is slow for as many as a table has sequences."""
    if not isinstance(values, da.Array):
        return np.asarray(values)[rows]
    edges = np.cumsum([0, *values.chunks[0]])
    cuts = np.searchsorted(rows, edges)
    blocks = values.rechunk(dict.fromkeys(range(1, values.ndim), -1)).to_delayed().ravel()
    parts = [b[rows[cuts[i] : cuts[i + 1]] - edges[i]] for i, b in enumerate(blocks) if cuts[i] < cuts[i + 1]]
    return np.concatenate([np.empty((0, *values.shape[1:]), values.dtype), *dask.compute(*parts)])
