"""Probabilistic PCA by EM, which gives the moments of values with gaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base.log_densities import patterns_of
from bigmix.kernels.memory import Floats

_FEWEST_STEPS, _MOST_STEPS, _TOLERANCE = 25, 400, 1e-5
# The values that all steps together may visit.
_BUDGET = 1e7
_FEWEST_FOR_RANGE = 20
_VALUES_AT_ONCE = 2_000_000


class Factors(NamedTuple):
    """x = mean + scales * (loadings @ z + noise), where z is standard normal."""

    mean: Floats
    scales: Floats
    loadings: Floats
    noise: float
    """Its variance."""
    low: Floats
    high: Floats
    """No gap is filled beyond these, so that a few odd profiles are not extrapolated into an axis."""

    def completed(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Rows with each gap at its conditional mean, and the weighted sum of their conditional covariances."""
        (d, q), standard = self.loadings.shape, (values - self.mean) / self.scales
        spread, count = np.zeros((d, d)), max(1, _VALUES_AT_ONCE // (d * q))
        gappy = np.flatnonzero(np.isnan(standard).any(axis=1))
        for rows in (gappy[i : i + count] for i in range(0, len(gappy), count)):
            are_seen, which = patterns_of(is_seen := ~np.isnan(standard[rows]))
            inverses = np.linalg.inv((self.loadings.T * are_seen[:, None]) @ self.loadings + self.noise * np.eye(q))
            scores = np.einsum("nij,nj->ni", inverses[which], np.nan_to_num(standard[rows]) @ self.loadings)
            standard[rows] = np.where(is_seen, standard[rows], scores @ self.loadings.T)
            masses, unseen = np.bincount(which, weights[rows]), self.loadings.T * ~are_seen[:, None]
            weighted = (masses[:, None, None] * inverses) @ unseen
            spread += self.noise * (unseen.reshape(-1, d).T @ weighted.reshape(-1, d) + np.diag(masses @ ~are_seen))
        filled = np.where(np.isnan(values), np.clip(standard * self.scales + self.mean, self.low, self.high), values)
        return filled, spread * np.outer(self.scales, self.scales)


def fit_factors(
    values: Floats, weights: Floats, mean: Floats, scales: Floats, n_axes: Callable[[Floats], int]
) -> Factors:
    """`n_axes` tells from the eigenvalues how many will be kept. There are more factors, so that those are free."""
    shares, is_seen, d = weights * ~np.isnan(values).all(axis=1), ~np.isnan(values), len(mean)
    shares = shares / shares.sum()
    is_known = is_seen.sum(axis=0) >= _FEWEST_FOR_RANGE
    low, high = (np.where(is_known, f.reduce(values), no) for f, no in ((np.fmin, -np.inf), (np.fmax, np.inf)))
    low, high = low - (high - low) / 4, high + (high - low) / 4
    # The first guesses come with doubt, or the factors would learn them, and keep them.
    filled, before = np.where(is_seen, values, mean), np.zeros((d, d))
    spread = np.diag((shares @ (filled - mean) ** 2) * (shares @ ~is_seen))
    for _ in range(int(np.clip(_BUDGET / (values.size + d**3 / 50), _FEWEST_STEPS, _MOST_STEPS))):
        mean = shares @ filled
        covariance = (((filled - mean).T * shares) @ (filled - mean) + spread) / np.outer(scales, scales)
        spectrum, vectors = (each[..., ::-1] for each in np.linalg.eigh(covariance))
        n_notable = np.count_nonzero(spectrum[:15] > 1e-3 * spectrum.sum())
        q = min(2 * max(n_axes(spectrum), int(n_notable)) + 5, d - 1)
        noise = max(spectrum[q:].mean(), 1e-9 * spectrum[0], 1e-300)
        factors = Factors(mean, scales, vectors[:, :q] * np.sqrt(np.maximum(spectrum[:q] - noise, 0)), noise, low, high)
        if np.abs(covariance - before).max() <= _TOLERANCE * covariance.max():
            break
        (filled, spread), before = factors.completed(values, shares), covariance
    return factors
