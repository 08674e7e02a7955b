"""Putting missing steps into the gaps of time, and taking them out of results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from bigmix import limits
from bigmix.kernels.memory import Array, Integers


def _spread(values: Array, advances: Integers, axis: int) -> Array:
    places = np.cumsum(advances.reshape(-1)) - 1
    dtype = np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else object
    result = np.full((*values.shape[:axis], int(advances.sum()), *values.shape[axis + 1 :]), np.nan, dtype)
    result[(slice(None),) * axis + (places,)] = values
    return result


def _picked(values: Array, advances: Integers, axis: int) -> Array:
    return values.take(np.cumsum(advances.reshape(-1)) - 1, axis)


@dataclass(frozen=True)
class MissingSteps:
    advances: Any
    """For each row, the steps since the one before: one, unless there is a gap. It may be lazy."""
    row_chunks: Sequence[int]
    step_chunks: Sequence[int]

    def __post_init__(self) -> None:
        limits.MISSING_STEPS.require(max(self.step_chunks))

    def _apply(self, function: Any, values: Any, axis: int, before: Sequence[int], after: Sequence[int]) -> Any:
        if not isinstance(values, da.Array):
            return function(values, np.asarray(self.advances), axis)
        along = (None,) * axis + (slice(None),) + (None,) * (values.ndim - axis - 1)
        advances = da.asarray(self.advances).rechunk((tuple(self.row_chunks),))[along]
        values = values.rechunk({axis: tuple(before)})
        meta = function(np.empty((0,) * values.ndim, values.dtype), np.empty(0, np.int64), axis)
        chunks = (*values.chunks[:axis], tuple(after), *values.chunks[axis + 1 :])
        return da.map_blocks(function, values, advances, axis, chunks=chunks, meta=meta)

    def spread(self, values: Any, axis: int) -> Any:
        return self._apply(_spread, values, axis, self.row_chunks, self.step_chunks)

    def picked(self, values: Any, axis: int) -> Any:
        return self._apply(_picked, values, axis, self.step_chunks, self.row_chunks)
