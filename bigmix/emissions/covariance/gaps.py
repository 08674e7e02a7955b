"""A Gaussian on tiles with missing features: marginal densities, and conditional moments."""

import threading
import weakref

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.emissions.covariance.patterns import Filled, Patterns
from bigmix.kernels.gaussian import missing, regressions
from bigmix.kernels.gaussian.density import triangular_log_density
from bigmix.kernels.gaussian.moments import full_moments
from bigmix.kernels.memory import Floats, padded
from bigmix.kernels.simd import LANES

Parameters = tuple[Floats, Floats, Floats]
"""The means, packed factors and constants, in the order in which the dense kernels take them."""

# The tile that this thread filled last, and for which Gaussians: its sums usually follow its densities at once.
_latest = threading.local()


def sums_in(statistics: Statistics) -> tuple[Floats, Floats, Floats]:
    """Give a Gaussian's sums in the order in which the kernels take them."""
    return statistics["counts"], statistics["first"], statistics["second"]


class Independent:
    """Diagonal covariances, where the observed features say nothing more about the others."""

    def __init__(self, dense: Parameters, centres: Floats, stack: Floats) -> None:
        self._means, _, _ = dense
        self._centres = centres
        self._widths = np.sqrt(stack)

    def log_density(self, tile: Tile, out: Floats) -> None:
        missing.diagonal_log_density_with_gaps(tile.values, self._means, self._widths, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        sums = sums_in(statistics)
        missing.diagonal_moments_with_gaps(tile.values, weights, self._means, self._centres, self._widths, *sums)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return self._means.T @ weights


class Correlated:
    """Whole covariances. With few patterns, gaps are filled for the dense kernels; with many, rows are factored."""

    def __init__(self, dense: Parameters, centres: Floats, stack: Floats) -> None:
        means, _, constants = dense
        n_components, n_features = means.shape
        self._dense = dense
        self._centres = centres

        symmetric = np.where(np.tri(n_features, dtype=bool), stack, stack.mT)
        covariances = missing.in_lanes(symmetric, n_components)
        self._in_lanes = (missing.in_lanes(means, n_components), missing.in_lanes(centres, n_components), covariances)
        self._patterns = Patterns(means, covariances, constants) if n_features <= regressions.MOST_FEATURES else None

    def _filled(self, tile: Tile) -> Filled | None:
        if self._patterns is None:
            return None
        key = (weakref.ref(self), tile.identity)
        if getattr(_latest, "key", None) != key:
            _latest.filled = self._patterns.filled(tile.values)
            _latest.key = key
        return _latest.filled

    def log_density(self, tile: Tile, out: Floats) -> None:
        filled = self._filled(tile)
        if filled is not None:
            triangular_log_density(filled.values, *self._dense, out, filled.fillings)
            regressions.add_terms(filled.gaps, len(tile.values), filled.table, out)
            return

        if len(tile.incomplete) < tile.values.shape[1]:
            triangular_log_density(tile.values, *self._dense, out)
        missing.with_gaps(missing.DENSITY, tile.values, tile.incomplete, *self._in_lanes, out, out)

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        filled = self._filled(tile)
        if filled is not None:
            self._add_filled(filled, weights, statistics)
            return

        if len(tile.incomplete) < tile.values.shape[1]:
            self._add_complete(tile, weights, statistics)
        self._add_incomplete(tile, weights, statistics)

    def _add_filled(self, filled: Filled, weights: Floats, statistics: Statistics) -> None:
        """Add the moments of the filled values, and then the conditional covariances of the fillings."""
        k, d = self._centres.shape
        full_moments(filled.values, weights, self._centres, *sums_in(statistics), filled.fillings)
        conditional = np.zeros((d * d, k))
        regressions.add_covariances(filled.gaps, d, filled.table, weights, conditional)
        statistics["second"][:, :d, :d] += conditional.T.reshape(k, d, d)

    def _add_complete(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        is_complete = np.ones(tile.values.shape[1])
        is_complete[tile.incomplete] = 0.0
        values = np.where(is_complete, tile.values, 0.0)
        full_moments(values, weights * is_complete, self._centres, *sums_in(statistics))

    def _add_incomplete(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        # The kernel sums a count, D first moments and D x D second ones, with a component in each lane.
        k, d = self._centres.shape
        n_sums = 1 + d + d * d
        n_vectors = padded(k, LANES) // LANES
        in_lanes = np.zeros((n_vectors * n_sums, LANES))
        missing.with_gaps(missing.MOMENTS, tile.values, tile.incomplete, *self._in_lanes, weights, in_lanes)

        sums = in_lanes.reshape(n_vectors, n_sums, LANES).mT.reshape(-1, n_sums)[:k]
        statistics["counts"] += sums[:, 0]
        statistics["first"] += sums[:, 1 : 1 + d]
        statistics["second"][:, :d, :d] += sums[:, 1 + d :].reshape(k, d, d)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        out = np.zeros(tile.values.shape)
        missing.with_gaps(missing.MEANS, tile.values, tile.incomplete, *self._in_lanes, weights, out)
        return out
