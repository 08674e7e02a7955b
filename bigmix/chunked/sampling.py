"""A bounded, seeded sample from all blocks.

Every observation gets a random key from its position, and the smallest keys win. So the sample is
uniform however the data is sorted, and the same for any chunks and any order of dimensions.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bigmix.chunked.blocks import Block, Blocks, unique_name
from bigmix.chunked.graphs import add_tree, compute
from bigmix.fitting.starts import Sample
from bigmix.kernels.memory import Array, Floats


@dataclass(frozen=True)
class _Draw:
    keys: Array
    values: Floats


def _scrambled(numbers: Array) -> Array:
    """The finaliser of SplitMix64: a one-to-one map whose outputs look independent."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _smallest(keys: Array, size: int) -> Array:
    chosen = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    return chosen[np.argsort(keys[chosen])]


def _draw_from_block(block: Block, strides: tuple[int, ...], salt: int, size: int) -> _Draw:
    rows = block.rows()
    observed = np.concatenate([np.empty(0, np.int64), *(tile.rows for tile in rows.tiles())])
    positions = np.zeros((), np.uint64) + np.uint64(salt)
    for start, length, stride in zip(block.origin, block.shape, strides, strict=True):
        positions = positions[..., None] + np.arange(start, start + length, dtype=np.uint64) * np.uint64(stride)
    keys = _scrambled(positions.reshape(-1)[observed] * np.uint64(0x9E3779B97F4A7C15))
    chosen = _smallest(keys, size)
    return _Draw(keys[chosen], rows.tile(observed[chosen])[0].values[:, : len(chosen)].T.copy())


def _merge(size: int, *draws: _Draw) -> _Draw:
    keys = np.concatenate([draw.keys for draw in draws])
    chosen = _smallest(keys, size)
    return _Draw(keys[chosen], np.concatenate([draw.values for draw in draws])[chosen])


def draw_sample(blocks: Blocks, size: int, seed: int) -> Sample:
    dims, shape = blocks.source.places.dims, blocks.source.shape
    strides = tuple(int(np.prod([n for other, n in zip(dims, shape, strict=True) if other > dim])) for dim in dims)
    salt = int(np.random.default_rng(seed).integers(2**62))
    graph, name = blocks.new_graph(), unique_name("sample")
    draws = [blocks.add_task(graph, name, i, _draw_from_block, strides, salt, size) for i in blocks.regions]
    values = compute(graph, add_tree(graph, draws, partial(_merge, size))).values
    return Sample(values, [None] * values.shape[1])
