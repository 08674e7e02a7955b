"""A Gaussian on tiles with missing features: marginal densities, and conditional moments."""

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.kernels.gaussian import missing
from bigmix.kernels.gaussian.moments import full_moments
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES


class Independent:
    """Diagonal covariances, where the observed features say nothing more about the others."""

    def __init__(self, means: Floats, centres: Floats, stack: Floats) -> None:
        self._means, self._centres, self._widths = means, centres, np.sqrt(stack)

    def correct_log_density(self, tile: Tile, out: Floats) -> None:
        missing.diagonal_log_density_with_gaps(tile.values, self._means, self._widths, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        sums = statistics["counts"], statistics["first"], statistics["second"]
        missing.diagonal_moments_with_gaps(tile.values, weights, self._means, self._centres, self._widths, *sums)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return self._means.T @ weights


class Correlated:
    """Whole covariances. Complete columns still go through the fast kernels."""

    def __init__(self, means: Floats, centres: Floats, stack: Floats) -> None:
        self._centres = centres
        symmetric = np.where(np.tri(means.shape[1], dtype=bool), stack, stack.swapaxes(1, 2))
        self._tables = [missing.in_lanes(values, len(means)) for values in (means, centres, symmetric)]

    def correct_log_density(self, tile: Tile, out: Floats) -> None:
        missing.with_gaps(missing.DENSITY, tile.values, tile.incomplete, *self._tables, out, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        (k, d), sums = self._centres.shape, (statistics["counts"], statistics["first"], statistics["second"])
        if len(tile.incomplete) < tile.values.shape[1]:
            is_complete = np.ones(tile.values.shape[1])
            is_complete[tile.incomplete] = 0.0
            full_moments(np.where(is_complete, tile.values, 0.0), weights * is_complete, self._centres, *sums)
        table = np.zeros((-(-k // LANES) * (1 + d + d * d), LANES))
        missing.with_gaps(missing.MOMENTS, tile.values, tile.incomplete, *self._tables, weights, table)
        moments = table.reshape(-1, 1 + d + d * d, LANES).swapaxes(1, 2).reshape(-1, 1 + d + d * d)[:k]
        statistics["counts"] += moments[:, 0]
        statistics["first"] += moments[:, 1 : 1 + d]
        statistics["second"][:, :d, :d] += moments[:, 1 + d :].reshape(k, d, d)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        out = np.zeros(tile.values.shape)
        missing.with_gaps(missing.MEANS, tile.values, tile.incomplete, *self._tables, weights, out)
        return out
