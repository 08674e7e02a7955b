"""A bounded, seeded sample from all blocks, in one pass.

Every window of consecutive positions gets a random key, and the smallest keys win. So the sample is
fair however the data is sorted, and the same for any chunks and any order of dimensions. For a
mixture a window is one observation, and its key is divided by its weight; for an HMM it is a stretch
of steps. The most extreme values of each feature are kept too, which is where rare, distant clusters lie.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigmix.chunked.blocks import Block, Blocks, unique_name
from bigmix.chunked.graphs import add_constant, add_tree, compute
from bigmix.chunked.source import Source
from bigmix.emissions.contract import Vocabulary
from bigmix.emissions.projected import Projection
from bigmix.fitting.sample import STRETCH, Pool
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.categories import joined, vocabulary_of

_EXTREMES_IN_ALL, _MOST_EXTREMES = 2048, 128


@dataclass(frozen=True)
class _Design:
    strides: tuple[int, ...]
    in_time: bool
    salt: int
    size: int
    is_categorical: Sequence[bool]
    projection: Projection | None

    def keys(self, positions: Integers, weights: Floats) -> Floats:
        return uniforms(positions // STRETCH, self.salt) if self.in_time else uniforms(positions, self.salt) / weights


@dataclass(frozen=True)
class _Draw:
    positions: Integers
    weights: Floats
    values: Floats
    vocabularies: Sequence[Vocabulary]
    n_observed: int


def salt_of(*seed: int) -> int:
    return int(np.random.default_rng(seed).integers(2**61))


def uniforms(positions: Array, salt: int) -> Floats:
    """A number in (0, 1] for each position, by SplitMix64."""
    numbers = (np.asarray(positions, np.int64) + salt).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((numbers ^ (numbers >> np.uint64(31))) >> np.uint64(11)).astype(np.int64) + 1) / 2.0**53


def _extremes(values: Floats, vocabularies: Sequence[Vocabulary], is_final: bool) -> Array:
    """Which rows lie strictly beyond the n-th value of a feature. Until the end, the n-th is kept too."""
    is_extreme, n = np.zeros(len(values), bool), int(np.clip(_EXTREMES_IN_ALL // values.shape[1], 2, _MOST_EXTREMES))
    for column in (column for column, vocabulary in zip(values.T, vocabularies, strict=True) if vocabulary is None):
        for signed in (column, -column):
            bound = np.partition(signed, n)[n] if len(signed) > n else np.nan
            is_extreme |= ~np.isnan(signed) if np.isnan(bound) else signed < bound
            if not is_final:
                is_extreme[np.flatnonzero(signed == bound)[: n + 1]] = True
    return is_extreme


def _thinned(design: _Design, draw: _Draw) -> _Draw:
    if len(draw.positions) <= design.size:
        return draw
    keys = design.keys(draw.positions, draw.weights)
    # Twice the extremes' number more, since those among the winners do not count as drawn.
    count = min(design.size + 2 * _EXTREMES_IN_ALL, len(keys)) - 1
    kept = (keys <= np.partition(keys, count)[count]) | _extremes(draw.values, draw.vocabularies, False)
    return _Draw(draw.positions[kept], draw.weights[kept], draw.values[kept], draw.vocabularies, draw.n_observed)


def _draw_from_block(block: Block, design: _Design) -> _Draw:
    columns = (column for part in block.parts for column in part.T)
    vocabularies: Any = [
        vocabulary_of(c) if flag else None for c, flag in zip(columns, design.is_categorical, strict=True)
    ]
    rows, project = block.rows(vocabularies), design.projection.apply if design.projection else lambda tile: tile
    vocabularies = design.projection.reduced(vocabularies) if design.projection else vocabularies
    draw = _Draw(np.empty(0, np.int64), np.empty(0), np.empty((0, len(vocabularies))), vocabularies, 0)
    pending: list[_Draw] = []
    for tile in map(project, rows.tiles()):
        count, offsets = len(tile.rows), np.unravel_index(tile.rows, block.shape or (1,))
        positions = sum(
            ((o + start) * stride for o, start, stride in zip(offsets, block.origin, design.strides, strict=False)),
            0 * tile.rows,
        )
        weights = rows.weights_of(tile)[0, :count].copy()
        pending.append(_Draw(positions, weights, tile.values[:, :count].T.copy(), vocabularies, count))
        # Thinned as it goes, since a whole block's keys would take several times its memory.
        if len(pending) * count > 2 * design.size:
            draw, pending = _merge(design, draw, *pending), []
    return _merge(design, draw, *pending)


def recoded(values: Floats, olds: Sequence[Vocabulary], news: Sequence[Vocabulary]) -> Floats:
    """Positions in other vocabularies; NaN for a category that they lack."""
    values = values.copy()
    for column, old, new in zip(values.T, olds, news, strict=True):
        if old and new and tuple(old) != tuple(new):
            positions = {label: i for i, label in enumerate(new)}
            table = np.array([*(positions.get(label, np.nan) for label in old), np.nan])
            column[:] = table[np.fmin(column, len(old)).astype(np.intp)]
    return values


def _merge(design: _Design, *draws: _Draw) -> _Draw:
    vocabularies = [
        each[0]
        if all(vocabulary is each[0] for vocabulary in each)
        else joined(label for vocabulary in each for label in vocabulary)
        for each in zip(*(draw.vocabularies for draw in draws), strict=True)
    ]
    positions, weights = (np.concatenate([getattr(draw, name) for draw in draws]) for name in ("positions", "weights"))
    values = np.concatenate([recoded(draw.values, draw.vocabularies, vocabularies) for draw in draws])
    return _thinned(design, _Draw(positions, weights, values, vocabularies, sum(draw.n_observed for draw in draws)))


def strides_of(source: Source, in_time: bool) -> tuple[int, ...]:
    """Of the dimensions sorted by name, with time last."""
    ranks = [(in_time and i == len(source.shape) - 1, dim) for i, dim in enumerate(source.places.dims)]
    return tuple(math.prod(n for other, n in zip(ranks, source.shape, strict=True) if other > rank) for rank in ranks)


def draw_pool(
    blocks: Blocks, size: int, seed: int, is_categorical: Sequence[bool], in_time: bool, projection: Projection | None
) -> Pool:
    source = blocks.source
    design = _Design(strides_of(source, in_time), in_time, salt_of(seed), size, is_categorical, projection)
    graph, name = blocks.new_graph(), unique_name("sample")
    shared = add_constant(graph, "design", design)
    draws = [blocks.add_task(graph, name, index, _draw_from_block, shared) for index in blocks.regions]
    draw = compute(graph, add_tree(graph, draws, _merge, shared, fan_in=3))
    order = np.argsort(draw.positions)
    positions, weights, values = draw.positions[order], draw.weights[order], draw.values[order]
    keys = np.where(_extremes(values, draw.vocabularies, True), 0.0, design.keys(positions, weights))
    sequences, edges = None, source.sequence_edges
    if in_time:
        sequences = (
            positions // max(source.shape[-1], 1) if edges is None else np.searchsorted(edges, positions, "right")
        )
    return Pool(values, weights, keys, positions, sequences, draw.vocabularies, len(keys) == draw.n_observed)
