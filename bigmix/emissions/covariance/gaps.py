"""A Gaussian on tiles with missing features: marginal densities, and conditional moments."""

import threading
import weakref

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.emissions.covariance.patterns import Filled, Patterns
from bigmix.kernels.gaussian import missing, regressions
from bigmix.kernels.gaussian.density import triangular_log_density
from bigmix.kernels.gaussian.moments import full_moments
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES

Parameters = tuple[Floats, Floats, Floats]
"""The means, packed factors and constants of the dense log-densities."""

# The tile that this thread filled last, and for which Gaussians: its sums usually follow its densities at once.
_latest = threading.local()


class Independent:
    """Diagonal covariances, where the observed features say nothing more about the others."""

    def __init__(self, dense: Parameters, centres: Floats, stack: Floats) -> None:
        self._means, self._centres, self._widths = dense[0], centres, np.sqrt(stack)

    def log_density(self, tile: Tile, out: Floats) -> None:
        missing.diagonal_log_density_with_gaps(tile.values, self._means, self._widths, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        sums = statistics["counts"], statistics["first"], statistics["second"]
        missing.diagonal_moments_with_gaps(tile.values, weights, self._means, self._centres, self._widths, *sums)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return self._means.T @ weights


class Correlated:
    """Whole covariances. With few patterns, gaps are filled for the dense kernels; with many, rows are factored."""

    def __init__(self, dense: Parameters, centres: Floats, stack: Floats) -> None:
        self._dense, self._centres, (means, _, constants) = dense, centres, dense
        symmetric = np.where(np.tri(means.shape[1], dtype=bool), stack, stack.swapaxes(1, 2))
        self._tables = [missing.in_lanes(values, len(means)) for values in (means, centres, symmetric)]
        is_narrow = means.shape[1] <= regressions.MOST_FEATURES
        self._patterns = Patterns(means, self._tables[2], constants) if is_narrow else None

    def _filled(self, tile: Tile) -> Filled | None:
        if self._patterns is None:
            return None
        key = weakref.ref(self), tile.derived.setdefault("identity", object())
        if getattr(_latest, "key", None) != key:
            _latest.key, _latest.filled = key, self._patterns.filled(tile.values)
        return _latest.filled

    def log_density(self, tile: Tile, out: Floats) -> None:
        if (filled := self._filled(tile)) is not None:
            triangular_log_density(filled.values, *self._dense, out, filled.fillings)
            regressions.add_terms(filled.found, len(tile.values), filled.table, out)
            return
        if len(tile.incomplete) < tile.values.shape[1]:
            triangular_log_density(tile.values, *self._dense, out)
        missing.with_gaps(missing.DENSITY, tile.values, tile.incomplete, *self._tables, out, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        (k, d), sums = self._centres.shape, (statistics["counts"], statistics["first"], statistics["second"])
        if (filled := self._filled(tile)) is not None:
            full_moments(filled.values, weights, self._centres, *sums, filled.fillings)
            lacking = np.zeros((d * d, k))
            regressions.add_covariances(filled.found, d, filled.table, weights, lacking)
            statistics["second"][:, :d, :d] += lacking.T.reshape(k, d, d)
            return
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
