"""Features that are seen only in part, as principal components are through a profile with gaps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base.statistics import Statistics
from bigmix.kernels.memory import Floats, Integers

UNSEEN = 1 / (2 * np.pi)
"""The variance of the noise in a direction that is not seen.

The value there is zero, at which a normal density of this variance is one, so it adds nothing to a log-density.
"""


class _Whitened(NamedTuple):
    """The measured values under one Gaussian."""

    covariance: Floats
    """The Gaussian's covariance of z, as a whole matrix."""
    roots: Floats
    """The Cholesky factor of the values' covariance, in each pattern."""
    residuals: Floats
    """(columns, features)"""


class MeasuredPosterior(NamedTuple):
    """The distribution of z under one Gaussian, given the measured values."""

    means: Floats
    """(columns, features)"""
    covariances: Floats
    """(patterns, features, features)"""


@dataclass(frozen=True)
class Measurement:
    """In some columns of a tile, the features z are known through values = matrix @ z + independent noise.

    The methods take Gaussians on z, whose covariances are whole or diagonal, and may be one for all.
    """

    columns: Integers
    patterns: Integers
    """Each column's place in `matrices` and `noise`."""
    matrices: Floats
    """(patterns, features, features)"""
    noise: Floats
    """The variances, (patterns, features)."""
    values: Floats
    """(columns, features)"""

    def of(self, span: slice) -> "Measurement | None":
        """Give the measurement of some features, or None if they are only seen mixed with others."""
        block = self.matrices[:, span, span]
        if np.count_nonzero(block) < np.count_nonzero(self.matrices[:, span]):
            return None
        return replace(self, matrices=block, noise=self.noise[:, span], values=self.values[:, span])

    @property
    def n_directions(self) -> Integers:
        """The number of directions in which each column is seen."""
        return self.matrices.any(axis=2).sum(axis=1)[self.patterns]

    def _whitened(self, means: Floats, covariances: Floats) -> Iterator[_Whitened]:
        identity = np.eye(means.shape[1])
        for k, mean in enumerate(means):
            covariance = covariances[k % len(covariances)]
            if covariance.ndim == 1:
                covariance = np.diag(covariance)
            roots = np.linalg.cholesky(self.matrices @ covariance @ self.matrices.mT + self.noise[:, None] * identity)

            # Forward substitution, in all columns at once.
            residuals = self.values - (self.matrices @ mean)[self.patterns]
            for i in range(len(mean)):
                row = roots[self.patterns, i]
                residuals[:, i] = (residuals[:, i] - np.vecdot(row[:, :i], residuals[:, :i])) / row[:, i]
            yield _Whitened(covariance, roots, residuals)

    def log_densities(self, means: Floats, covariances: Floats) -> list[Floats]:
        """Give each Gaussian's log-density of the measured values."""
        log_densities = []
        for _, roots, residuals in self._whitened(means, covariances):
            constants = -np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(axis=1)
            log_densities.append(constants[self.patterns] - np.einsum("ni,ni->n", residuals, residuals) / 2)
        return log_densities

    def log_peaks(self, n_components: int, covariances: Floats) -> list[Floats]:
        """Give the highest log-density that each Gaussian gives any measured values."""
        at_mean = replace(self, values=np.zeros(self.values.shape))
        return at_mean.log_densities(np.zeros((n_components, self.values.shape[1])), covariances)

    def posteriors(self, means: Floats, covariances: Floats) -> Iterator[MeasuredPosterior]:
        """Condition each Gaussian on the measured values."""
        for mean, (covariance, roots, residuals) in zip(means, self._whitened(means, covariances), strict=True):
            gains = np.linalg.solve(roots, self.matrices @ covariance)
            shifts = np.einsum("ni,nij->nj", residuals, gains[self.patterns])
            yield MeasuredPosterior(mean + shifts, covariance - gains.mT @ gains)

    def estimates(self, means: Floats, covariances: Floats, weights: Floats) -> Floats:
        """Give the posterior mean of z (features, columns), from the responsibilities of the whole tile."""
        estimates = np.zeros(self.values.T.shape)
        for k, posterior in enumerate(self.posteriors(means, covariances)):
            estimates += weights[k, self.columns] * posterior.means.T
        return estimates

    def accumulate(
        self, means: Floats, covariances: Floats, centres: Floats, weights: Floats, statistics: Statistics
    ) -> None:
        """Add the expected moments about `centres` to a Gaussian's statistics."""
        d = means.shape[1]
        for k, posterior in enumerate(self.posteriors(means, covariances)):
            responsibilities = weights[k, self.columns]
            offsets = posterior.means - centres[k]
            within = np.tensordot(np.bincount(self.patterns, responsibilities), posterior.covariances, 1)
            second = (offsets.T * responsibilities) @ offsets + within

            statistics["counts"][k] += responsibilities.sum()
            statistics["first"][k] += responsibilities @ offsets
            if covariances.ndim == 2:
                statistics["second"][k] += second.diagonal()
            else:
                statistics["second"][k, :d, :d] += second
