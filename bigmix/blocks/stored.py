"""Reading many small chunks of a store in one call. Through Dask and xarray, each costs about a millisecond."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np

from bigmix.kernels.memory import Array

_SMALL_CHUNK_BYTES = 2**20


def plain(values: Any) -> Array:
    """An ordinary array, with NaN or None for masked entries."""
    if not np.ma.is_masked(values):
        return np.asarray(values)
    if values.dtype.kind not in "biuf":
        return np.where(values.mask, np.array(None), values.data)
    return values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)


@dataclass(frozen=True)
class Stored:
    """An array of observations that only rearranges what xarray or Zarr opened."""

    opened: Any
    axes: Sequence[int]
    """The axis there of each dimension of the observations, and then of the features if they have one."""
    features: Sequence[int] | None
    """Their order there, if it is another."""

    @classmethod
    def behind(cls, array: Any, axes: Sequence[int], features: Sequence[int] | None) -> Self | None:
        """None unless `array` is small chunks of one opened array, with nothing done to them."""
        if not isinstance(array, da.Array) or math.prod(array.chunksize) * array.dtype.itemsize > _SMALL_CHUNK_BYTES:
            return None
        layers, key = array.__dask_graph__().layers, f"original-{array.name}"
        opened = layers[key][key] if len(layers) == 2 and key in layers else None
        is_whole = features is None or len(features) == array.shape[axes[-1]]
        return (
            cls(opened, axes, features)
            if is_whole and type(opened).__module__.startswith(("xarray.", "zarr."))
            else None
        )

    def read(self, region: Sequence[slice]) -> Array:
        spans = dict(zip(self.axes, region, strict=False))
        values = self.opened[tuple(spans.get(axis, slice(None)) for axis in range(len(self.axes)))]
        values = plain(np.asanyarray(values)).transpose(self.axes)
        if len(self.axes) == len(region):
            return values[..., None]
        return values if self.features is None else values[..., self.features]
