"""A bounded, seeded sample from all blocks, in one pass.

Every window of consecutive positions gets a random key, and those with the smallest are selected. So the
sample is fair however the data is sorted, and the same for any chunks and any order of dimensions. For a
mixture a window is one observation, and its key is divided by its weight; for an HMM it is many steps.
The most extreme values of each feature are kept too, which is where rare, distant clusters lie. Known labels
count as one more feature for this, so that the sample holds them if they are few.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.positions import salt_of, strides_of, uniforms
from bigmix.blocks.source import Source
from bigmix.em.subsample import WHOLE_ROWS, WINDOW, Reservoir
from bigmix.emissions.base import Tile, Vocabulary
from bigmix.emissions.base.side_columns import SideColumn, evidence_in
from bigmix.emissions.support.preprocessing import NO_PREPROCESSING, Preprocessing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.categories import joined, recoded

# How many extremes are kept at each end: of all features together, and at most of one.
_EXTREMES_IN_ALL = 2048
_MOST_EXTREMES = 128
# The first pass assumes that at least one row in this many is observed, and drops the rows whose keys are then too
# high to be selected. Sparser data takes a second pass, which drops none.
_SPARSEST = 40


@dataclass(frozen=True)
class _Design:
    """How every block is sampled."""

    strides: tuple[int, ...]
    in_time: bool
    salt: int
    n_selected: int
    highest_key: float
    """Rows with a higher key are dropped at once."""
    is_categorical: Sequence[bool]
    preprocessing: Preprocessing
    needs_extremes: bool

    @np.errstate(over="ignore")  # The first M-step refuses such weights.
    def keys(self, positions: Integers, weights: Floats) -> Floats:
        if self.in_time:
            return uniforms(positions // WINDOW, self.salt)
        return uniforms(positions, self.salt) / weights

    def positions(self, block: Block, rows: Integers) -> Integers:
        """Number some rows of a block among all observations."""
        offsets = np.unravel_index(rows, block.shape or (1,))
        positions = np.zeros_like(rows)
        for offset, first, stride in zip(offsets, block.corner, self.strides, strict=False):
            positions = positions + (offset + first) * stride
        return positions


class _Picks(NamedTuple):
    """Some rows, which lie along the first axis of every field."""

    positions: Integers
    weights: Floats
    keys: Floats
    values: Floats
    """The features, and then any known labels."""
    extras: Floats
    """The side columns, side by side."""

    @classmethod
    def empty(cls, n_values: int, n_extras: int) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty((0, n_values)), np.empty((0, n_extras)))

    @classmethod
    def of_tile(cls, tile: Tile, weights: Floats, block: Block, design: _Design) -> Self:
        """Take all rows of a tile, without its padding."""
        n_rows = len(tile.rows)
        positions = design.positions(block, tile.rows)
        weights = weights[0, :n_rows]
        evidence = evidence_in(tile.extras)
        values = np.vstack([tile.values, *evidence]) if evidence else tile.values
        no_values = tile.values[:0]  # This gives the shape if there are no side columns.
        extras = np.vstack([no_values, *tile.extras.values()])
        return cls(positions, weights, design.keys(positions, weights), values[:, :n_rows].T, extras[:, :n_rows].T)

    @classmethod
    def joined(cls, parts: Sequence["_Picks"]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "_Picks":
        return _Picks._make(field[rows] for field in self)

    def recoded(self, old: Sequence[Vocabulary], new: Sequence[Vocabulary]) -> "_Picks":
        return self._replace(values=recoded(self.values, old, new))


def _count(parts: Sequence[_Picks]) -> int:
    return sum(len(picks.keys) for picks in parts)


def _with_least_keys(parts: Sequence[_Picks], count: int) -> _Picks:
    """Keep `count` rows, and any more that share the last one's key."""
    keys = np.concatenate([picks.keys for picks in parts])
    if len(keys) <= count:
        return _Picks.joined(parts)
    highest = np.partition(keys, count - 1)[count - 1]
    return _Picks.joined([picks.take(picks.keys <= highest) for picks in parts])


def _n_extremes(n_features: int) -> int:
    return min(max(_EXTREMES_IN_ALL // n_features, 2), _MOST_EXTREMES)


class _Bounds(NamedTuple):
    """For each feature, the values beyond which a row is extreme."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, values: Floats, vocabularies: Sequence[Vocabulary]) -> Self:
        """Set each feature's bounds so that a few of its values lie beyond each.

        If a feature has only that few values, all of them are extreme. A categorical feature has no extremes.
        """
        n_features = values.shape[1]
        rank = _n_extremes(n_features)
        low = np.full(n_features, np.nan)
        high = np.full(n_features, np.nan)
        if len(values) > rank:
            # NaN sorts last, so the largest values are found as the smallest of their negatives.
            by_feature = values.T.copy()
            by_feature.partition(rank)
            low[:] = by_feature[:, rank]
            np.negative(by_feature, out=by_feature)
            by_feature.partition(rank)
            high[:] = -by_feature[:, rank]
        low[np.isnan(low)] = np.inf
        high[np.isnan(high)] = -np.inf

        is_categorical = np.array([vocabulary is not None for vocabulary in vocabularies])
        low[is_categorical] = -np.inf
        high[is_categorical] = np.inf
        return cls(low, high)

    def are_exceeded(self, values: Floats) -> Array:
        """Tell for each row whether it is extreme."""
        return np.any((values < self.low) | (values > self.high), axis=1)


def _extremes(parts: Sequence[_Picks], vocabularies: Sequence[Vocabulary]) -> tuple[_Picks, _Bounds]:
    """Keep the rows beyond the bounds, and enough of those on them to find the same bounds again."""
    picks = _Picks.joined(parts)
    bounds = _Bounds.of(picks.values, vocabularies)
    is_kept = bounds.are_exceeded(picks.values)
    for bound in bounds:
        features, rows = (picks.values == bound).T.nonzero()
        rank_in_feature = np.arange(len(rows)) - features.searchsorted(features)
        is_kept[rows[rank_in_feature <= _n_extremes(len(bound))]] = True
    return picks.take(is_kept), bounds


@dataclass(frozen=True)
class _Draw:
    """The sample of some blocks."""

    selected: _Picks
    extremes: _Picks
    vocabularies: Sequence[Vocabulary]
    n_observed: int


def _extra_widths(extras: Mapping[SideColumn, Array]) -> dict[SideColumn, int]:
    return {column: values.shape[-1] for column, values in extras.items() if column.consumer != "neither"}


def _n_evidence(extras: Mapping[SideColumn, Array]) -> int:
    return sum(values.shape[-1] for values in evidence_in(extras))


def _draw_from_block(block: Block, design: _Design) -> _Draw:
    feature_vocabularies = block.vocabularies(design.is_categorical)
    rows = block.rows(feature_vocabularies)
    label_vocabularies = [None] * _n_evidence(block.extras)  # Known labels are sampled as numbers.
    vocabularies = [*design.preprocessing.reduced(feature_vocabularies), *label_vocabularies]

    nothing = _Picks.empty(len(vocabularies), sum(_extra_widths(block.extras).values()))
    selected = [nothing]
    extremes = [nothing]
    highest_key = design.highest_key
    bounds = _Bounds.of(nothing.values, vocabularies)
    n_observed = 0

    for tile in map(design.preprocessing.apply, rows.tiles()):
        picks = _Picks.of_tile(tile, rows.weights_of(tile), block, design)
        n_observed += len(tile.rows)
        selected.append(picks.take(np.flatnonzero(picks.keys <= highest_key)))
        if design.needs_extremes:
            extremes.append(picks.take(np.flatnonzero(bounds.are_exceeded(picks.values))))

        # Thinning lowers the highest key and widens the bounds, so that ever fewer rows are copied.
        if _count(selected) > 2 * design.n_selected:
            selected = [_with_least_keys(selected, design.n_selected)]
            highest_key = selected[0].keys.max()
        n_extremes_since_thinning = _count(extremes[1:])
        if n_extremes_since_thinning > 2 * len(extremes[0].keys):
            thinned, bounds = _extremes(extremes, vocabularies)
            extremes = [thinned]

    thinned, _ = _extremes(extremes, vocabularies)
    return _Draw(_with_least_keys(selected, design.n_selected), thinned, vocabularies, n_observed)


def _joined_vocabulary(vocabularies: Sequence[Vocabulary]) -> Vocabulary:
    if vocabularies[0] is None:
        return None
    return joined(label for vocabulary in vocabularies for label in vocabulary or ())


def _merge(n_selected: int, *draws: _Draw) -> _Draw:
    by_feature = zip(*(draw.vocabularies for draw in draws), strict=True)
    vocabularies = [_joined_vocabulary(of_feature) for of_feature in by_feature]
    selected = [draw.selected.recoded(draw.vocabularies, vocabularies) for draw in draws]
    extremes = [draw.extremes.recoded(draw.vocabularies, vocabularies) for draw in draws]

    thinned, _ = _extremes(extremes, vocabularies)
    n_observed = sum(draw.n_observed for draw in draws)
    return _Draw(_with_least_keys(selected, n_selected), thinned, vocabularies, n_observed)


def _draw(blocks: Blocks, design: _Design) -> _Draw:
    merge = partial(_merge, design.n_selected)
    return blocks.map_reduce("sample", partial(_draw_from_block, design=design), merge, fan_in=3)


def _highest_likely_key(source: Source, n_selected: int, in_time: bool) -> float:
    """Bound the keys that will be selected. Keys that are divided by weights have no known bound."""
    are_uniform = in_time or source.weights is None
    share = _SPARSEST * n_selected / max(source.n_rows, 1)
    return share if are_uniform and share < 1 else np.inf


def _sequences_at(source: Source, positions: Integers) -> Integers:
    if source.sequence_edges is None:
        return positions // max(source.shape[-1], 1)
    return np.searchsorted(source.sequence_edges, positions, "right")


def _as_reservoir(draw: _Draw, source: Source, in_time: bool, n_passes: int) -> Reservoir:
    """Join the selected rows and the extreme ones, each once. An extreme row gets the least key there is."""
    with_repeats = _Picks.joined([draw.selected, draw.extremes])
    _, distinct = np.unique(with_repeats.positions, return_index=True)
    picks = with_repeats.take(distinct)
    bounds = _Bounds.of(draw.extremes.values, draw.vocabularies)
    picks.keys[bounds.are_exceeded(picks.values)] = 0.0

    extras = {}
    start = 0
    for column, width in _extra_widths(source.extras).items():
        extras[column] = picks.extras[:, start : start + width]
        start += width

    n_features = picks.values.shape[1] - _n_evidence(source.extras)
    return Reservoir(
        values=picks.values[:, :n_features],
        weights=picks.weights,
        keys=picks.keys,
        positions=picks.positions,
        sequences=_sequences_at(source, picks.positions) if in_time else None,
        vocabularies=draw.vocabularies[:n_features],
        is_whole=len(draw.selected.keys) == draw.n_observed,
        n_passes=n_passes,
        extras=extras,
    )


def draw_reservoir(
    blocks: Blocks,
    size: int,
    seed: int,
    is_categorical: Sequence[bool],
    in_time: bool,
    preprocessing: Preprocessing = NO_PREPROCESSING,
) -> Reservoir:
    """Draw at least `size` observations, or all if there are fewer. Very sparse data takes a second pass."""
    source = blocks.source
    n_selected = size + 2 * _EXTREMES_IN_ALL  # The extremes among those selected do not count as drawn.
    design = _Design(
        strides=strides_of(source, in_time),
        in_time=in_time,
        salt=salt_of(seed),
        n_selected=n_selected,
        highest_key=_highest_likely_key(source, n_selected, in_time),
        is_categorical=is_categorical,
        preprocessing=preprocessing,
        needs_extremes=source.n_rows > WHOLE_ROWS,
    )

    draw = _draw(blocks, design)
    if len(draw.selected.keys) >= min(n_selected, draw.n_observed):
        return _as_reservoir(draw, source, in_time, n_passes=1)
    draw = _draw(blocks, replace(design, highest_key=np.inf))
    return _as_reservoir(draw, source, in_time, n_passes=2)
