"""Numbering the observations, and drawing a random number from each one's position.

Neither depends on the chunks, or on the order of the dimensions.
"""

import numpy as np

from bigmix.blocks.source import Source
from bigmix.kernels.memory import Array, Floats


def strides_of(source: Source, in_time: bool) -> tuple[int, ...]:
    """Give each dimension's stride, as if they were sorted by name. If `in_time`, the last is time and stays last."""
    dims = source.places.dims
    n_sorted = max(len(dims) - 1, 0) if in_time else len(dims)
    by_name = sorted(range(n_sorted), key=lambda axis: dims[axis])
    order = [*by_name, *range(n_sorted, len(dims))]

    strides = [0] * len(dims)
    stride = 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= source.shape[axis]
    return tuple(strides)


def salt_of(*seed: int) -> int:
    return int(np.random.default_rng(seed).integers(2**61))


def scrambled(numbers: Array) -> Array:
    """Hash uint64 numbers by the last steps of SplitMix64. Stored checksums depend on this, so it never changes."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def uniforms(positions: Array, salt: int) -> Floats:
    """Draw a number in (0, 1] for each position, by SplitMix64."""
    states = (np.asarray(positions, np.int64) + salt).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    top_bits = (scrambled(states) >> np.uint64(11)).astype(np.int64)
    return (top_bits + 1) / 2.0**53
