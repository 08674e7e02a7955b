"""Values that a keyword gives for the observations, such as weights, lined up with them."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.containers import lazy_if_stored
from bigmix.data.tabular.dask_frames import is_partitionwise
from bigmix.errors import BigmixError, listing
from bigmix.posterior.categories import joined, vocabulary_of
from bigmix.schema import Label


def as_labelled(
    values: Any, dataset: xr.Dataset, dims: Sequence[Hashable], name: str = "sample_weight"
) -> xr.DataArray:
    """A bare array lines up with the last of `dims`, as NumPy would have it."""
    if isinstance(values, str):
        if values not in dataset.variables:
            raise BigmixError(f"{name}={values!r} is not in the data, which has {listing(list(dataset.variables))}.")
        return dataset[values]
    if isinstance(values, xr.DataArray):
        return values
    if hasattr(values, "npartitions") and hasattr(values, "to_frame") and not is_partitionwise(values):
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


def vocabulary_in(values: Any) -> tuple[Label, ...]:
    """It reads them, if they are lazy."""
    if not isinstance(values, da.Array):
        return vocabulary_of(values)
    parts = dask.compute(*map(dask.delayed(vocabulary_of), values.to_delayed().ravel()))
    return joined(label for part in parts for label in part)


def aligned_with(
    values: xr.DataArray, sizes: dict[Any, int], indexes: Any, note: str, name: str = "sample_weight"
) -> xr.Variable:
    if values.dtype.kind not in "biuf":
        raise BigmixError(f"{name} must hold numbers, not {values.dtype} values.")
    for dim in values.dims:
        if dim not in sizes:
            raise BigmixError(f"{name} has the dimension {dim!r}, but may have only {listing(list(sizes))}.{note}")
        if dim in values.indexes and dim in indexes and not values.indexes[dim].equals(indexes[dim]):
            found = values.indexes[dim].get_indexer(indexes[dim]) if values.indexes[dim].is_unique else [-1]
            if -1 in found:
                raise BigmixError(f"{name} and the data have different coordinates along {dim!r}.")
            values = values.isel({dim: found})
        if values.sizes[dim] != sizes[dim]:
            raise BigmixError(f"{name} has {values.sizes[dim]} values along {dim!r}, but the data has {sizes[dim]}.")
    return lazy_if_stored(values.variable)


def in_chunks_of(values: xr.Variable, chunks: Mapping[Any, Sequence[int]]) -> da.Array:
    """Broadcast over those dimensions, without copies."""
    own = tuple(cut if dim in values.dims else -1 for dim, cut in chunks.items())
    data = da.asarray(values.set_dims(list(chunks)).data).rechunk(own)
    return da.broadcast_to(data, tuple(map(sum, chunks.values())), tuple(chunks.values()))


def spread_over(values: xr.Variable, dims: Sequence[Hashable], source: Source) -> Any:
    """On every observation, without copies."""
    if (like := source.first_lazy) is None:
        return np.broadcast_to(np.asarray(values.set_dims(list(dims)).data), source.shape)
    return in_chunks_of(values, dict(zip(dims, like.chunks, strict=False)))
