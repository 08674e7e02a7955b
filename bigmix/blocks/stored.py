"""Reading many small chunks of a store in one call. Through Dask and xarray, each costs about a millisecond."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike

from bigmix.kernels.memory import Array

_SMALL_CHUNK_BYTES = 2**20


def plain(values: ArrayLike) -> Array:
    """Make an ordinary array, with NaN or None for masked entries."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    masked: np.ma.MaskedArray = np.ma.asarray(values)
    if masked.dtype.kind not in "biuf":
        return np.where(masked.mask, np.array(None), masked.data)
    return np.ma.filled(masked.astype(np.result_type(masked.dtype, np.float32)), np.nan)


def is_opened_array(value: object) -> bool:
    """Tell whether a value in a graph is an array that xarray or Zarr opened."""
    return type(value).__module__.startswith(("xarray.", "zarr."))


@dataclass(frozen=True)
class Stored:
    """An array of observations that only rearranges what xarray or Zarr opened."""

    opened: Array
    """The array of xarray or Zarr, which is indexed like one of NumPy."""
    axes: Sequence[int]
    """For each dimension of the observations, its axis in `opened`. The features' axis comes last, if there is one."""
    features: Sequence[int] | None
    """The position of each feature along that axis, or None if they are stored in the order wanted."""

    @classmethod
    def behind(cls, array: Array | da.Array, axes: Sequence[int], features: Sequence[int] | None) -> Self | None:
        """Find the opened array, if `array` is small chunks of one, with nothing done to them."""
        if not isinstance(array, da.Array) or math.prod(array.chunksize) * array.dtype.itemsize > _SMALL_CHUNK_BYTES:
            return None
        if features is not None and len(features) != array.shape[axes[-1]]:
            return None

        layers = array.__dask_graph__().layers
        key = f"original-{array.name}"
        if len(layers) != 2 or key not in layers:
            return None
        opened = layers[key][key]
        return cls(opened, axes, features) if is_opened_array(opened) else None

    def read(self, region: Sequence[slice]) -> Array:
        """Read a region of the observations, with all features in a last axis."""
        spans = dict(zip(self.axes, region, strict=False))
        stored_region = tuple(spans.get(axis, slice(None)) for axis in range(len(self.axes)))
        values = plain(np.asanyarray(self.opened[stored_region])).transpose(self.axes)

        has_feature_axis = len(self.axes) != len(region)
        if not has_feature_axis:
            return values[..., None]
        return values if self.features is None else values[..., self.features]
