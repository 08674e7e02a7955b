"""The arrays that xarray or Zarr opened, behind a lazy variable."""

from collections.abc import Callable
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from xarray.core import indexing  # What xarray's guide to backends builds on.

from bigmix.blocks.reading import Region
from bigmix.blocks.stored import is_opened_array
from bigmix.kernels.memory import Array


def opened_behind(array: da.Array) -> list[Array]:
    """Find the arrays of xarray or Zarr that a lazy array is computed from."""
    layers = array.__dask_graph__().layers
    roots = [layer.get(key) for key, layer in layers.items() if key.startswith("original-")]
    return [root for root in roots if is_opened_array(root)]


def is_as_opened(array: da.Array) -> bool:
    """Tell whether nothing has been done to an array since it was opened."""
    layers = array.__dask_graph__().layers
    return len(layers) == 2 and f"original-{array.name}" in layers and bool(opened_behind(array))


@dataclass(frozen=True)
class FilteredArray(xr.backends.BackendArray):
    """An opened array whose values pass through a function as they are read."""

    opened: Array
    function: Callable[[Array, Region], Array]
    shape: tuple[int, ...]
    dtype: np.dtype
    settles_absent_chunks: bool
    """Whether the function gives absent chunks a meaning, so that they need not be refused."""

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[slice | int, ...]) -> Array:
        region = tuple(part if isinstance(part, slice) else slice(part, part + 1) for part in key)
        values = self.function(np.asarray(self.opened[region]), region)
        return values[tuple(slice(None) if isinstance(part, slice) else 0 for part in key)]


def filtered(
    array: da.Array, function: Callable[[Array, Region], Array], dtype: np.dtype, settles_absent_chunks: bool
) -> da.Array:
    """Pass an array that is as opened through a function.

    The result counts as opened too, so many of its chunks can still be read in one call.
    """
    (opened,) = opened_behind(array)
    reader = FilteredArray(opened, function, array.shape, dtype, settles_absent_chunks)
    variable = xr.Variable([f"dim_{axis}" for axis in range(array.ndim)], indexing.LazilyIndexedArray(reader))
    name = f"bigmix-marks-{tokenize(array.name, function, settles_absent_chunks)}"
    return variable.chunk(dict(zip(variable.dims, array.chunks, strict=True)), name=name).data
