"""Values that a call gives for the observations, such as weights, lined up with them."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.blocks.source import Source
from bigmix.data.containers import lazy_if_stored
from bigmix.data.tabular.dask_frames import is_partitionwise
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.categories import joined, vocabulary_of
from bigmix.schema import Label

Indexes = Mapping[Hashable, pd.Index]


def as_labelled(
    values: ArrayLike, dataset: xr.Dataset, dims: Sequence[Hashable], name: str = "sample_weight"
) -> xr.DataArray:
    """Turn the keyword `name` into a DataArray. A bare array lines up with the last of `dims`, as in NumPy."""
    if isinstance(values, str):
        if values not in dataset.variables:
            raise BigmixError(f"{name}={values!r} is not in the data, which has {listing(list(dataset.variables))}.")
        return dataset[values]
    if isinstance(values, xr.DataArray):
        return values

    is_dask_series = hasattr(values, "npartitions") and hasattr(values, "to_frame")
    if is_dask_series and not is_partitionwise(values):
        raise BigmixError(
            f"{name} is a Dask Series whose rows may come in another order than the data's, as after a merge. "
            "Make it a column of the data, and give that column's name."
        )

    bare = values if isinstance(values, da.Array) else np.asarray(values)
    if bare.ndim > len(dims):
        raise BigmixError(
            f"{name} has shape {bare.shape}, but its dimensions may be only: {listing(dims)}. "
            "It holds a value for each observation; an HMM's weights are for each sequence."
        )
    array = xr.DataArray(bare, dims=dims[len(dims) - bare.ndim :])
    if isinstance(values, pd.Series) and not isinstance(values.index, pd.MultiIndex):
        return array.assign_coords({array.dims[0]: values.index.rename(array.dims[0])})
    return array.squeeze()


def vocabulary_in(values: Array | da.Array) -> tuple[Label, ...]:
    """List the distinct values. If they are lazy, this reads them."""
    if not isinstance(values, da.Array):
        return vocabulary_of(np.asarray(values))
    parts = dask.compute(*map(dask.delayed(vocabulary_of), values.to_delayed().ravel()))
    return joined(label for part in parts for label in part)


def mapped_to_numbers(array: xr.DataArray, convert: Callable[[Array], Floats]) -> xr.DataArray:
    """Turn each value into a number, lazily if the array is lazy."""
    numbers = array.data.map_blocks(convert, dtype=float) if array.chunks else convert(np.asarray(array.data))
    return xr.DataArray(numbers, array.coords, array.dims)


def _in_order_of(values: xr.DataArray, dim: Hashable, index: pd.Index, name: str) -> xr.DataArray:
    if values.indexes[dim].equals(index):
        return values
    labels = values.indexes[dim]
    positions = labels.get_indexer(index) if labels.is_unique else None
    if positions is None or -1 in positions:
        raise BigmixError(f"{name} and the data have different coordinates along {dim!r}.")
    return values.isel({dim: positions})


def aligned_with(
    values: xr.DataArray,
    sizes: Mapping[Hashable, int],
    indexes: Indexes,
    *,
    name: str = "sample_weight",
    advice: str = "",
) -> xr.Variable:
    """Put numbers in the order of the data's `indexes`. They may lie along any of the dimensions in `sizes`.

    `name` is what messages call them, and `advice` ends the message about another dimension.
    """
    if values.dtype.kind not in "biuf":
        raise BigmixError(f"{name} must hold numbers, not {values.dtype} values.")
    for dim in values.dims:
        if dim not in sizes:
            raise BigmixError(f"{name} has the dimension {dim!r}, but may have only {listing(list(sizes))}.{advice}")
        if dim in values.indexes and dim in indexes:
            values = _in_order_of(values, dim, indexes[dim], name)
        if values.sizes[dim] != sizes[dim]:
            raise BigmixError(f"{name} has {values.sizes[dim]} values along {dim!r}, but the data has {sizes[dim]}.")
    return lazy_if_stored(values.variable)


def in_chunks_of(values: xr.Variable, chunks: Mapping[Hashable, Sequence[int]]) -> da.Array:
    """Broadcast over the dimensions of `chunks`, without copies."""
    narrow_chunks = tuple(lengths if dim in values.dims else -1 for dim, lengths in chunks.items())
    narrow = da.asarray(values.set_dims(list(chunks)).data).rechunk(narrow_chunks)
    return da.broadcast_to(narrow, tuple(map(sum, chunks.values())), tuple(chunks.values()))


def spread_over(values: xr.Variable, dims: Sequence[Hashable], source: Source) -> Array | da.Array:
    """Broadcast over every observation of a source, whose dimensions are `dims`, without copies."""
    like = source.first_lazy
    if like is None:
        return np.broadcast_to(np.asarray(values.set_dims(list(dims)).data), source.shape)
    return in_chunks_of(values, dict(zip(dims, like.chunks, strict=False)))
