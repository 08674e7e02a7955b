"""Passes over variables with too many features for a covariance matrix, or for a tile."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.emissions.base.side_columns import without_evidence
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.rows import Rows

_VALUES_AT_ONCE = 2**22


def rows_with_weights(block: Block, features: range) -> Iterator[tuple[Floats, Floats]]:
    """Yield copies of a variable's values (rows, features) and their weights, a few rows at a time.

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
        yield batch, weights[picked]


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


def _block_scatter_times(block: Block, features: range, mean: Floats, vectors: Floats) -> Floats:
    result = np.zeros(vectors.shape)
    for values, weights in rows_with_weights(block, features):
        values -= mean
        values[np.isnan(values)] = 0.0
        result += (vectors @ values.T * weights) @ values
    return result


def scatter_times(blocks: Blocks, features: range, mean: Floats, vectors: Floats) -> Floats:
    """Multiply each row of `vectors` by the scatter matrix of one variable, whose gaps count as the mean."""
    of_block = partial(_block_scatter_times, features=features, mean=mean, vectors=vectors)
    return blocks.map_reduce("wide", of_block, _sum, fan_in=2)
