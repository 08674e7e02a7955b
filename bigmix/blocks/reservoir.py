"""A bounded, seeded sample from all blocks, in one pass.

Every window of consecutive positions gets a random key, and those with the smallest are selected. So the
sample is fair however the data is sorted, and the same for any chunks and any order of dimensions. For a
mixture a window is one observation, and its key is divided by its weight; for an HMM it is many steps.
The most extreme values of each feature are kept too, which is where rare, distant clusters lie. Known labels
count as one more feature for this, so that the sample holds them if they are few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import add_constant, add_tree, compute, unique_name
from bigmix.blocks.positions import salt_of, strides_of, uniforms
from bigmix.em.subsample import WHOLE_ROWS, WINDOW, Reservoir
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import SideColumn, evidence_in
from bigmix.emissions.support.preprocessing import NO_PREPROCESSING, Preprocessing
from bigmix.kernels.memory import Floats, Integers
from bigmix.posterior.categories import joined, recoded

_EXTREMES_IN_ALL, _MOST_EXTREMES = 2048, 128
# Blocks hand on only the rows that could be selected if one in this many is observed. Sparser data is read again.
_SPARSEST = 40


@dataclass(frozen=True)
class _Design:
    strides: tuple[int, ...]
    in_time: bool
    salt: int
    n_selected: int
    highest_key: float
    is_categorical: Sequence[bool]
    preprocessing: Preprocessing
    needs_extremes: bool

    @np.errstate(over="ignore")  # The first M-step refuses such weights.
    def keys(self, positions: Integers, weights: Floats) -> Floats:
        return uniforms(positions // WINDOW, self.salt) if self.in_time else uniforms(positions, self.salt) / weights

    def positions(self, block: Block, rows: Integers) -> Integers:
        offsets = np.unravel_index(rows, block.shape or (1,))
        steps = zip(offsets, block.origin, self.strides, strict=False)
        return sum(((offset + start) * stride for offset, start, stride in steps), np.zeros_like(rows))


class _Picks(NamedTuple):
    positions: Integers
    weights: Floats
    keys: Floats
    values: Floats
    extras: Floats
    """The side columns, side by side."""

    @classmethod
    def joined(cls, *each: "_Picks") -> Self:
        return cls._make(map(np.concatenate, zip(*each, strict=True)))

    def take(self, which: Any) -> "_Picks":
        return _Picks._make(each[which] for each in self)


@dataclass(frozen=True)
class _Draw:
    selected: _Picks
    extremes: _Picks
    vocabularies: Sequence[Vocabulary]
    n_observed: int

    def recoded(self, vocabularies: Sequence[Vocabulary]) -> "_Draw":
        selected, extremes = (
            each._replace(values=recoded(each.values, self.vocabularies, vocabularies))
            for each in (self.selected, self.extremes)
        )
        return _Draw(selected, extremes, vocabularies, self.n_observed)


def _selected(each: Sequence[_Picks], count: int) -> _Picks:
    keys = np.concatenate([picks.keys for picks in each])
    if len(keys) <= count:
        return _Picks.joined(*each)
    highest = np.partition(keys, count - 1)[count - 1]
    return _Picks.joined(*(picks.take(picks.keys <= highest) for picks in each))


def _n_extremes(n_features: int) -> int:
    return min(max(_EXTREMES_IN_ALL // n_features, 2), _MOST_EXTREMES)


def _bounds(values: Floats, vocabularies: Sequence[Vocabulary]) -> tuple[Floats, Floats]:
    """Of each feature: a value below the first bound or above the second is extreme. Categories never are."""
    n, signed, nth = _n_extremes(values.shape[1]), values.T.copy(), np.full((2, values.shape[1]), np.nan)
    for side in nth if len(values) > n else ():
        signed.partition(n)
        side[:] = signed[:, n]
        np.negative(signed, out=signed)
    is_real = np.array([vocabulary is None for vocabulary in vocabularies])
    low, high = np.where(is_real, np.where(np.isnan(nth), np.inf, nth), -np.inf)
    return low, -high


def _are_extreme(values: Floats, low: Floats, high: Floats) -> Any:
    return ((values < low) | (values > high)).any(axis=1)


def _extremes(each: Sequence[_Picks], vocabularies: Sequence[Vocabulary]) -> tuple[_Picks, Floats, Floats]:
    """The rows beyond the bounds, with enough of those on them to find the bounds again; and the bounds."""
    picks = _Picks.joined(*each)
    low, high = _bounds(picks.values, vocabularies)
    is_kept = _are_extreme(picks.values, low, high)
    for bound in low, high:
        features, rows = (picks.values == bound).T.nonzero()
        is_kept[rows[np.arange(len(rows)) - features.searchsorted(features) <= _n_extremes(len(low))]] = True
    return picks.take(is_kept), low, high


def _extra_widths(extras: Mapping[SideColumn, Any]) -> dict[SideColumn, int]:
    return {name: column.shape[-1] for name, column in extras.items() if name.consumer != "neither"}


def _n_evidence(extras: Mapping[SideColumn, Any]) -> int:
    return sum(values.shape[-1] for values in evidence_in(extras))


def _draw_from_block(block: Block, design: _Design) -> _Draw:
    vocabularies: Any = block.vocabularies(design.is_categorical)
    rows = block.rows(vocabularies)
    vocabularies = [*design.preprocessing.reduced(vocabularies), *[None] * _n_evidence(block.extras)]
    widths = len(vocabularies), sum(_extra_widths(block.extras).values())
    nothing = _Picks(np.empty(0, np.int64), np.empty(0), np.empty(0), *(np.empty((0, width)) for width in widths))
    selected, extremes, n_observed = [nothing], [nothing], 0
    highest_key, (low, high) = design.highest_key, _bounds(nothing.values, vocabularies)
    for tile in map(design.preprocessing.apply, rows.tiles()):
        count, positions = len(tile.rows), design.positions(block, tile.rows)
        weights = rows.weights_of(tile)[0, :count]
        evidence = evidence_in(tile.extras)
        values = (np.vstack([tile.values, *evidence]) if evidence else tile.values)[:, :count]
        extras = np.vstack([tile.values[:0], *tile.extras.values()])[:, :count]
        picks = _Picks(positions, weights, design.keys(positions, weights), values.T, extras.T)
        selected.append(picks.take(np.flatnonzero(picks.keys <= highest_key)))
        if design.needs_extremes:
            extremes.append(picks.take(np.flatnonzero(_are_extreme(picks.values, low, high))))
        n_observed += count
        # Thinning raises the bars, so that ever fewer rows are copied.
        if sum(len(each.keys) for each in selected) > 2 * design.n_selected:
            selected = [_selected(selected, design.n_selected)]
            highest_key = selected[0].keys.max()
        if sum(len(each.keys) for each in extremes[1:]) > 2 * len(extremes[0].keys):
            kept, low, high = _extremes(extremes, vocabularies)
            extremes = [kept]
    return _Draw(_selected(selected, design.n_selected), _extremes(extremes, vocabularies)[0], vocabularies, n_observed)


def _merge(design: _Design, *draws: _Draw) -> _Draw:
    vocabularies = [
        None if each[0] is None else joined(label for vocabulary in each for label in vocabulary)
        for each in zip(*(draw.vocabularies for draw in draws), strict=True)
    ]
    alike = [draw.recoded(vocabularies) for draw in draws]
    return _Draw(
        _selected([draw.selected for draw in alike], design.n_selected),
        _extremes([draw.extremes for draw in alike], vocabularies)[0],
        vocabularies,
        sum(draw.n_observed for draw in draws),
    )


def _draw(blocks: Blocks, design: _Design) -> _Draw:
    graph, name = blocks.new_graph(), unique_name("sample")
    shared = add_constant(graph, "design", design)
    draws = [blocks.add_task(graph, name, index, _draw_from_block, shared) for index in blocks.regions]
    return compute(graph, add_tree(graph, draws, _merge, shared, fan_in=3))


def draw_reservoir(
    blocks: Blocks,
    size: int,
    seed: int,
    is_categorical: Sequence[bool],
    in_time: bool,
    preprocessing: Preprocessing = NO_PREPROCESSING,
) -> Reservoir:
    # Twice the extremes' number more, since those among those selected do not count as drawn.
    source, n_selected = blocks.source, size + 2 * _EXTREMES_IN_ALL
    share = _SPARSEST * n_selected / max(source.n_rows, 1)
    highest_key = share if share < 1 and (in_time or source.weights is None) else np.inf
    strides, is_large = strides_of(source, in_time), source.n_rows > WHOLE_ROWS
    design = _Design(strides, in_time, salt_of(seed), n_selected, highest_key, is_categorical, preprocessing, is_large)
    draw, n_passes = _draw(blocks, design), 1
    if len(draw.selected.keys) < min(n_selected, draw.n_observed):
        draw, n_passes = _draw(blocks, replace(design, highest_key=np.inf)), 2
    low, high = _bounds(draw.extremes.values, draw.vocabularies)
    picks = _Picks.joined(draw.selected, draw.extremes)
    positions, weights, keys, values, extras = picks.take(np.unique(picks.positions, return_index=True)[1])
    keys[_are_extreme(values, low, high)] = 0.0
    sequences, edges = None, source.sequence_edges
    if in_time:
        sequences = (
            positions // max(source.shape[-1], 1) if edges is None else np.searchsorted(edges, positions, "right")
        )
    is_whole = len(draw.selected.keys) == draw.n_observed
    widths = _extra_widths(source.extras)
    named = dict(zip(widths, np.hsplit(extras, np.cumsum([*widths.values()], dtype=int)), strict=False))
    features = slice(values.shape[1] - _n_evidence(source.extras))
    return Reservoir(
        values[:, features], weights, keys, positions, sequences, draw.vocabularies[features], is_whole, n_passes, named
    )
