"""A number for each observation, and a random one from that. Neither depends on chunks or the order of dimensions."""

import math

import numpy as np

from bigmix.blocks.source import Source
from bigmix.kernels.memory import Array, Floats


def strides_of(source: Source, in_time: bool) -> tuple[int, ...]:
    """Of the dimensions sorted by name, with time last."""
    ranks = [(in_time and i == len(source.shape) - 1, dim) for i, dim in enumerate(source.places.dims)]
    return tuple(math.prod(n for other, n in zip(ranks, source.shape, strict=True) if other > rank) for rank in ranks)


def salt_of(*seed: int) -> int:
    return int(np.random.default_rng(seed).integers(2**61))


def uniforms(positions: Array, salt: int) -> Floats:
    """A number in (0, 1] for each position, by SplitMix64."""
    numbers = (np.asarray(positions, np.int64) + salt).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((numbers ^ (numbers >> np.uint64(31))) >> np.uint64(11)).astype(np.int64) + 1) / 2.0**53
