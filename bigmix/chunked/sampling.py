"""A bounded, seeded sample from all blocks.

Every window of consecutive positions gets a random key, and the smallest keys win. So the sample is
uniform however the data is sorted, and the same for any chunks and any order of dimensions. For a
mixture a window is one observation; for an HMM it is a stretch of steps.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigmix.chunked.blocks import Block, Blocks, unique_name
from bigmix.chunked.graphs import add_tree, compute
from bigmix.chunked.source import Source
from bigmix.emissions.contract import Emission, Vocabulary
from bigmix.fitting.sample import Sample
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.categories import joined, vocabulary_of

_STRETCH = 500
# A longer gap between two sampled steps is shortened to this; by then a chain has moved on.
_LONGEST_GAP = 50


@dataclass(frozen=True)
class _Design:
    strides: tuple[int, ...]
    window: int
    salt: int
    size: int
    is_categorical: tuple[bool, ...]


@dataclass(frozen=True)
class _Draw:
    positions: Integers
    values: Floats
    vocabularies: Sequence[Vocabulary]
    n_observed: int


def _scrambled(numbers: Array) -> Array:
    """SplitMix64: a one-to-one map whose outputs look independent."""
    numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _winners(design: _Design, positions: Integers) -> Integers:
    if len(positions) <= design.size:
        return np.arange(len(positions))
    keys = _scrambled((positions // design.window + design.salt).view(np.uint64))
    return np.flatnonzero(keys <= np.partition(keys, design.size - 1)[design.size - 1])


def _draw_from_block(block: Block, design: _Design) -> _Draw:
    columns = (column for part in block.parts for column in part.T)
    vocabularies = [vocabulary_of(c) if flag else None for c, flag in zip(columns, design.is_categorical, strict=True)]
    rows = block.rows(vocabularies)
    observed = np.concatenate([np.empty(0, np.int64), *(tile.rows for tile in rows.tiles())])
    positions = np.zeros((), np.int64)
    for start, length, stride in zip(block.origin, block.shape, design.strides, strict=True):
        positions = positions[..., None] + np.arange(start, start + length) * stride
    positions = positions.reshape(-1)[observed]
    chosen = _winners(design, positions)
    values = rows.tile(observed[chosen])[0].values[:, : len(chosen)].T.copy()
    return _Draw(positions[chosen], values, vocabularies, len(observed))


def _recoded(draw: _Draw, vocabularies: Sequence[Vocabulary]) -> Floats:
    values = draw.values.copy()
    for column, old, new in zip(values.T, draw.vocabularies, vocabularies, strict=True):
        if old and new and old != new:
            positions = {label: i for i, label in enumerate(new)}
            column[:] = np.array([*map(positions.get, old), np.nan])[np.nan_to_num(column, nan=-1).astype(np.intp)]
    return values


def _merge(design: _Design, *draws: _Draw) -> _Draw:
    vocabularies = [
        None if each[0] is None else joined(label for vocabulary in each for label in vocabulary)
        for each in zip(*(draw.vocabularies for draw in draws), strict=True)
    ]
    positions = np.concatenate([draw.positions for draw in draws])
    values = np.concatenate([_recoded(draw, vocabularies) for draw in draws])
    chosen = _winners(design, positions)
    return _Draw(positions[chosen], values[chosen], vocabularies, sum(draw.n_observed for draw in draws))


def _strides(source: Source, in_time: bool) -> tuple[int, ...]:
    """Of the dimensions sorted by name, with time last."""
    ranks = [(in_time and i == len(source.shape) - 1, dim) for i, dim in enumerate(source.places.dims)]
    return tuple(math.prod(n for other, n in zip(ranks, source.shape, strict=True) if other > rank) for rank in ranks)


def _as_stretches(source: Source, positions: Integers, values: Floats, is_whole: bool) -> tuple[Floats, Integers]:
    """The steps with their gaps put back, and the edges of the stretches."""
    edges = source.sequence_edges
    sequences = positions // source.shape[-1] if edges is None else np.searchsorted(edges, positions, side="right")
    is_new = (np.diff(sequences) > 0) | ((np.diff(positions // _STRETCH) > 1) & (not is_whole))
    steps = np.cumsum([0, *np.where(is_new, 1, np.minimum(np.diff(positions), _LONGEST_GAP))])
    filled = np.full((steps[-1] + 1, values.shape[1]), np.nan)
    filled[steps] = values
    return filled, np.array([0, *steps[1:][is_new], len(filled)])


def draw_sample(blocks: Blocks, size: int, seed: int, families: Sequence[type[Emission]], in_time: bool) -> Sample:
    """`families` has the family of each feature."""
    salt = int(np.random.default_rng(seed).integers(2**61))
    is_categorical = tuple(family.takes_categories for family in families)
    design = _Design(_strides(blocks.source, in_time), _STRETCH if in_time else 1, salt, size, is_categorical)
    graph, name = blocks.new_graph(), unique_name("sample")
    draws = [blocks.add_task(graph, name, index, _draw_from_block, design) for index in blocks.regions]
    draw = compute(graph, add_tree(graph, draws, partial(_merge, design)))
    order, is_whole = np.argsort(draw.positions), len(draw.positions) == draw.n_observed
    values, edges = draw.values[order], None
    if in_time and len(order):
        values, edges = _as_stretches(blocks.source, draw.positions[order], values, is_whole)
    return Sample(values, draw.vocabularies, is_whole, edges)
