"""Features that are seen only in part, as principal components are through a profile with gaps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigmix.kernels.memory import Floats, Integers

UNSEEN = 1 / (2 * np.pi)
"""The noise of a direction that is not seen. Its value is zero, where this density is one."""


@dataclass(frozen=True)
class Measurement:
    """In some columns of a tile, the features z are known through values = matrix @ z + independent noise.

    The methods are those of Gaussians on z, whose covariances are whole or diagonal, and may be one for all.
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
        """Of some features, unless they are only seen mixed with others."""
        own = self.matrices[:, span, span]
        if np.count_nonzero(own) < np.count_nonzero(self.matrices[:, span]):
            return None
        return replace(self, matrices=own, noise=self.noise[:, span], values=self.values[:, span])

    def _each(self, means: Floats, covariances: Floats) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Each Gaussian's covariance, the Cholesky factors of its marginals, and the whitened residuals."""
        identity = np.eye(means.shape[1])
        for k, mean in enumerate(means):
            covariance = covariances[k % len(covariances)] * (identity if covariances.ndim == 2 else 1.0)
            roots = np.linalg.cholesky(self.matrices @ covariance @ self.matrices.mT + self.noise[:, None] * identity)
            residuals = self.values - (self.matrices @ mean)[self.patterns]
            for i in range(len(mean)):
                row = roots[self.patterns, i]
                residuals[:, i] = (residuals[:, i] - np.vecdot(row[:, :i], residuals[:, :i])) / row[:, i]
            yield covariance, roots, residuals

    def log_densities(self, means: Floats, covariances: Floats) -> list[Floats]:
        return [
            -np.log(np.sqrt(2 * np.pi) * roots.diagonal(0, 1, 2)).sum(axis=1)[self.patterns]
            - np.einsum("ni,ni->n", residuals, residuals) / 2
            for _, roots, residuals in self._each(means, covariances)
        ]

    def exponents(self, means: Floats, covariances: Floats) -> tuple[list[Floats], Integers]:
        """Half of each squared distance, negated; and the number of directions that each column is seen in."""
        halves = [-np.vecdot(residuals, residuals) / 2 for _, _, residuals in self._each(means, covariances)]
        return halves, self.matrices.any(axis=2).sum(axis=1)[self.patterns]

    def posteriors(self, means: Floats, covariances: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Under each Gaussian, the mean of z in each column, and its covariance in each pattern."""
        for mean, (covariance, roots, residuals) in zip(means, self._each(means, covariances), strict=True):
            gains = np.linalg.solve(roots, self.matrices @ covariance)
            yield mean + np.einsum("ni,nij->nj", residuals, gains[self.patterns]), covariance - gains.mT @ gains

    def accumulate(self, means: Floats, covariances: Floats, centres: Floats, weights: Floats, sums: Any) -> None:
        """Add the expected moments about `centres` to a Gaussian's statistics."""
        for k, (expected, spreads) in enumerate(self.posteriors(means, covariances)):
            shares, offsets, d = weights[k, self.columns], expected - centres[k], means.shape[1]
            second = (offsets.T * shares) @ offsets + np.tensordot(np.bincount(self.patterns, shares), spreads, 1)
            sums["counts"][k] += shares.sum()
            sums["first"][k] += shares @ offsets
            if covariances.ndim == 2:
                sums["second"][k] += second.diagonal()
            else:
                sums["second"][k, :d, :d] += second
