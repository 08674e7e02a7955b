"""Some rows of an array that may be lazy."""

import dask
import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from bigmix.kernels.memory import Array, Integers


def values_at(values: ArrayLike | da.Array, rows: Integers) -> Array:
    """Read some `rows`, which must rise. Dask's own indexing is slow for as many as a table has sequences."""
    if not isinstance(values, da.Array):
        return np.asarray(values)[rows]

    whole_rows = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
    edges = np.cumsum([0, *values.chunks[0]])
    cuts = np.searchsorted(rows, edges)
    parts = []
    for i, chunk in enumerate(whole_rows.to_delayed().ravel()):
        in_chunk = rows[cuts[i] : cuts[i + 1]]
        if len(in_chunk):
            parts.append(chunk[in_chunk - edges[i]])

    no_rows = np.empty((0, *values.shape[1:]), values.dtype)
    return np.concatenate([no_rows, *dask.compute(*parts)])
