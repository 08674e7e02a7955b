"""Passes over variables with too many features for a covariance matrix, or for a tile."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.positions import strides_of, uniforms
from bigmix.em.low_rank import LowRankModel
from bigmix.emissions.base.side_columns import without_evidence
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.rows import Rows

_VALUES_AT_ONCE = 2**22


class WeightedRows(NamedTuple):
    """Some rows of one variable."""

    values: Floats
    """(rows, features)"""
    weights: Floats
    positions: Integers

    def take(self, rows: Array) -> "WeightedRows":
        return WeightedRows._make(field[rows] for field in self)


def rows_with_weights(block: Block, features: range) -> Iterator[WeightedRows]:
    """Yield copies of a variable's rows, a few at a time, with their positions in the block.

    Rows with no weight are left out.
    """
    values = block.variable(features).reshape(-1, len(features))
    rows = Rows([values], without_evidence(block.extras))
    weights = np.ones(len(values)) if rows.weights is None else rows.weights
    n_at_once = max(1, _VALUES_AT_ONCE // len(features))

    for start in range(0, len(values), n_at_once):
        picked = start + np.flatnonzero(weights[start : start + n_at_once] != 0)
        batch = values[picked].astype(np.float64, copy=False)
        are_weights_valid = (weights[picked] > 0) & (weights[picked] < np.inf)
        if np.isinf(batch).any() or not are_weights_valid.all():
            tile, _ = rows.tile(picked)  # It refuses a bad value or weight, unless its row is no observation.
            picked = tile.rows
            batch = values[picked].astype(np.float64, copy=False)
        yield WeightedRows(batch, weights[picked], picked)


def _sum(*parts: Array) -> Array:
    return sum(parts[1:], parts[0])


def _observed_in_array(values: Array, block: Block) -> Array:
    n_features = values.shape[-1]
    if values.dtype.kind != "f":
        return np.ones(n_features, bool)
    is_gap = np.isnan(values).reshape(-1, n_features)
    weights = Rows([values[..., :1]], block.extras).weights
    if weights is not None:
        is_gap = is_gap[weights != 0]
    return ~np.all(is_gap, axis=0)


def _observed_in_block(block: Block) -> Array:
    return np.concatenate([_observed_in_array(values, block) for values in block.arrays])


def observed_features(blocks: Blocks) -> Array:
    """Tell for each feature whether it has any value."""
    return blocks.map_reduce("wide", _observed_in_block, _sum, fan_in=2)


def _first_drawn(size: int, parts: Sequence[WeightedRows]) -> WeightedRows:
    joined = WeightedRows._make(map(np.concatenate, zip(*parts, strict=True)))
    return joined.take(uniforms(joined.positions, 0).argsort()[:size])


def _drawn_from_block(
    block: Block, variables: Sequence[range], size: int, strides: Sequence[int]
) -> list[WeightedRows]:
    draws = []
    for features in variables:
        drawn = WeightedRows(np.empty((0, len(features))), np.empty(0), np.empty(0, np.int64))
        for batch in rows_with_weights(block, features):
            offsets = np.unravel_index(batch.positions, block.shape or (1,))
            positions = np.zeros_like(batch.positions)
            for offset, first, stride in zip(offsets, block.corner, strides, strict=False):
                positions += (offset + first) * stride
            has_value = np.asarray(~np.isnan(batch.values).all(axis=1))
            drawn = _first_drawn(size, [drawn, batch._replace(positions=positions).take(has_value)])
        draws.append(drawn)
    return draws


def _merge_draws(size: int, *draws: Sequence[WeightedRows]) -> list[WeightedRows]:
    return [_first_drawn(size, parts) for parts in zip(*draws, strict=True)]


def gather_rows(blocks: Blocks, variables: Sequence[range], size: int) -> list[WeightedRows]:
    """Draw up to `size` rows that have a value of each variable, in a random order that no chunking changes."""
    strides = strides_of(blocks.source, in_time=False)
    of_block = partial(_drawn_from_block, variables=variables, size=size, strides=strides)
    return blocks.map_reduce("wide", of_block, partial(_merge_draws, size), fan_in=2)


def _block_scatter_times(
    block: Block, features: range, mean: Floats, vectors: Floats, filler: LowRankModel | None
) -> Floats:
    result = np.zeros(vectors.shape)
    for batch in rows_with_weights(block, features):
        offsets = batch.values if filler is None else filler.filled(batch.values)
        offsets -= mean
        offsets[np.isnan(offsets[:, 0])] = 0.0  # These rows have no value at all.
        result += (vectors @ offsets.T * batch.weights) @ offsets
    return result


def scatter_times(
    blocks: Blocks, features: range, mean: Floats, vectors: Floats, filler: LowRankModel | None
) -> Floats:
    """Multiply each row of `vectors` by the scatter matrix of one variable. If it has gaps, it needs a `filler`."""
    of_block = partial(_block_scatter_times, features=features, mean=mean, vectors=vectors, filler=filler)
    return blocks.map_reduce("wide", of_block, _sum, fan_in=2)
