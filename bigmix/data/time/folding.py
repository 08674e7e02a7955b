"""Sequences within an array's time axis, such as winters, as a dimension of their own."""

from dataclasses import dataclass

import dask.array as da
import numpy as np

from bigmix import limits
from bigmix.blocks.batches import Column
from bigmix.blocks.plan import block_bytes, merged, sizes
from bigmix.data.time.gaps import all_missing
from bigmix.kernels.memory import Array, Integers


def _are_steps(lengths: Array, longest: int) -> Array:
    """Tell for each (sequence, step) whether it is a step of the data, and no padding."""
    return np.arange(longest) < lengths.reshape(-1, 1)


def _folded(values: Array, lengths: Array, longest: int) -> Array:
    result = all_missing((*values.shape[:-2], lengths.size, longest, values.shape[-1]), values.dtype)
    result[..., _are_steps(lengths, longest), :] = values
    return result


def _unfolded(values: Array, lengths: Array, axis: int) -> Array:
    earlier_axes = (slice(None),) * axis
    are_steps = _are_steps(lengths, values.shape[axis + 1])
    index: tuple[slice | Array, ...] = (*earlier_axes, are_steps)
    return values[index]


def _rechunked(values: da.Array, axis: int, chunks: dict[int, int | tuple[int, ...]]) -> da.Array:
    """Take those `chunks` in time, and narrow the axes before `axis` if a chunk would be larger than a block."""
    rechunked = values.rechunk(chunks)
    if rechunked.nbytes <= block_bytes() * rechunked.npartitions:
        return rechunked
    return values.rechunk(dict.fromkeys(range(axis), "auto") | chunks, block_size_limit=block_bytes())


@dataclass(frozen=True)
class Folding:
    """Reshapes (..., time) to (..., sequence, step). Missing steps pad each sequence, and change no likelihood."""

    edges: Integers
    """The first step of each sequence, followed by the total number of steps."""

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

    def folded(self, values: Column) -> Column:
        """Go from (..., time, features) to (..., sequence, step, features)."""
        if not isinstance(values, da.Array) or not values.size:
            return _folded(np.asarray(values), self._lengths, self._longest)

        # Each chunk takes whole sequences, as many as fit into a chunk of the input.
        axis = values.ndim - 2
        single_sequences = tuple(range(len(self.edges)))
        (groups,) = merged((single_sequences,), values.chunksize[axis] // self._longest, [0])
        values = _rechunked(values, axis, {axis: sizes(self.edges[list(groups)].tolist())})
        lengths = da.from_array(self._lengths, (sizes(groups),))

        axes = list(range(values.ndim))
        step_axis = -1
        result_axes = [*axes[:-1], step_axis, axes[-1]]
        meta = _folded(np.empty((0,) * values.ndim, values.dtype), np.empty(0), 0)
        return da.blockwise(
            _folded,
            result_axes,
            *(values, axes),
            *(lengths, [axis]),
            *(self._longest, None),
            new_axes={step_axis: self._longest},
            adjust_chunks={axis: sizes(groups)},
            align_arrays=False,
            meta=meta,
        )

    def unfolded(self, values: Column, axis: int) -> Column:
        """Join the sequences along `axis` with their steps, which follow it, and drop the padding."""
        if not isinstance(values, da.Array):
            return _unfolded(values, self._lengths, axis)

        step_axis = axis + 1
        values = _rechunked(values, axis, {step_axis: -1})
        lengths = da.from_array(self._lengths, (values.chunks[axis],))
        groups = np.cumsum([0, *values.chunks[axis]])
        steps_per_chunk = sizes(self.edges[groups].tolist())

        axes = list(range(values.ndim))
        result_axes = [i for i in axes if i != step_axis]
        return da.blockwise(
            _unfolded,
            result_axes,
            *(values, axes),
            *(lengths, [axis]),
            *(axis, None),
            concatenate=True,
            adjust_chunks={axis: steps_per_chunk},
            align_arrays=False,
            meta=np.empty((0,) * len(result_axes), values.dtype),
        )
