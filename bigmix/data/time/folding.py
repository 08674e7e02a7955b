"""Sequences within an array's time axis, such as winters, as a dimension of their own."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np

from bigmix import limits
from bigmix.blocks.plan import block_bytes, merged, sizes
from bigmix.kernels.memory import Array, Integers


def _are_steps(lengths: Array, longest: int) -> Array:
    return np.arange(longest) < lengths.reshape(-1, 1)


def _folded(values: Array, lengths: Array, longest: int) -> Array:
    dtype = np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else object
    result = np.full((*values.shape[:-2], lengths.size, longest, values.shape[-1]), np.nan, dtype)
    result[..., _are_steps(lengths, longest), :] = values
    return result


def _unfolded(values: Array, lengths: Array, axis: int) -> Array:
    return values[(slice(None),) * axis + (_are_steps(lengths, values.shape[axis + 1]),)]


@dataclass(frozen=True)
class Folding:
    """From (..., time) to (..., sequence, step). Missing steps pad each sequence to the longest, and change nothing."""

    edges: Integers

    def __post_init__(self) -> None:
        limits.PADDED_STEPS.require(self.n_padded)

    @property
    def _lengths(self) -> Integers:
        return np.diff(self.edges)

    @property
    def _longest(self) -> int:
        return int(self._lengths.max(initial=1))

    @property
    def n_padded(self) -> int:
        return int(len(self._lengths) * self._longest - self.edges[-1])

    def _with_whole_sequences(self, values: da.Array, axis: int, chunks: dict[int, Any]) -> da.Array:
        """Longer chunks in time are narrower along the dimensions before it."""
        if values.rechunk(chunks).nbytes <= block_bytes() * values.rechunk(chunks).npartitions:
            return values.rechunk(chunks)
        return values.rechunk(dict.fromkeys(range(axis), "auto") | chunks, block_size_limit=block_bytes())

    def folded(self, values: Any) -> Any:
        """Of (..., time, features)."""
        if not isinstance(values, da.Array) or not values.size:
            return _folded(np.asarray(values), self._lengths, self._longest)
        axis, n = values.ndim - 2, len(self._lengths)
        (groups,) = merged((tuple(range(n + 1)),), values.chunksize[axis] // self._longest, [0])
        values = self._with_whole_sequences(values, axis, {axis: sizes(self.edges[list(groups)].tolist())})
        lengths, index = da.from_array(self._lengths, (sizes(groups),)), list(range(values.ndim))
        meta = _folded(np.empty((0,) * values.ndim, values.dtype), np.empty(0), 0)
        return da.blockwise(
            _folded, [*index[:-1], -1, index[-1]], values, index, lengths, [axis], self._longest, None,
            new_axes={-1: self._longest}, adjust_chunks={axis: sizes(groups)}, align_arrays=False, meta=meta,
        )  # fmt: skip

    def unfolded(self, values: Any, axis: int) -> Any:
        """`axis` is that of the sequences."""
        if not isinstance(values, da.Array):
            return _unfolded(values, self._lengths, axis)
        values, index = self._with_whole_sequences(values, axis, {axis + 1: -1}), list(range(values.ndim))
        lengths = da.from_array(self._lengths, (values.chunks[axis],))
        rows = tuple(int(self.edges[b] - self.edges[a]) for a, b in pairwise(np.cumsum([0, *values.chunks[axis]])))
        return da.blockwise(
            _unfolded, [i for i in index if i != axis + 1], values, index, lengths, [axis], axis, None,
            concatenate=True, adjust_chunks={axis: rows}, align_arrays=False,
            meta=np.empty((0,) * (values.ndim - 1), values.dtype),
        )  # fmt: skip
