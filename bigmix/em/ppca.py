"""Probabilistic PCA by EM, which gives the moments of values with gaps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base.log_densities import patterns_of
from bigmix.kernels.memory import Floats

_FEWEST_STEPS = 25
_MOST_STEPS = 400
_TOLERANCE = 1e-5
# The values that all steps together may visit.
_BUDGET = 1e7
_FEWEST_FOR_RANGE = 20
_VALUES_AT_ONCE = 2_000_000


class FactorModel(NamedTuple):
    """The model x = mean + scales * (loadings @ z + noise), where z is standard normal."""

    mean: Floats
    scales: Floats
    loadings: Floats
    noise: float
    """The variance of the noise."""
    low: Floats
    high: Floats
    """No gap is filled beyond these, so that a few odd profiles are not extrapolated into an axis."""

    def _conditioned(self, standardised: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Fill the gaps of standardised rows, and sum their weighted conditional covariances."""
        n_features, n_factors = self.loadings.shape
        is_observed = ~np.isnan(standardised)
        patterns, pattern_of_row = patterns_of(is_observed)
        observed_loadings = self.loadings.T * patterns[:, None]
        inverses = np.linalg.inv(observed_loadings @ self.loadings + self.noise * np.eye(n_factors))
        scores = np.einsum("nij,nj->ni", inverses[pattern_of_row], np.nan_to_num(standardised) @ self.loadings)
        filled = np.where(is_observed, standardised, scores @ self.loadings.T)

        masses = np.bincount(pattern_of_row, weights)
        missing_loadings = self.loadings.T * ~patterns[:, None]
        weighted = (masses[:, None, None] * inverses) @ missing_loadings
        from_factors = missing_loadings.reshape(-1, n_features).T @ weighted.reshape(-1, n_features)
        return filled, self.noise * (from_factors + np.diag(masses @ ~patterns))

    def completed(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Give the rows with each gap at its conditional mean, and the weighted sum of the conditional covariances."""
        standardised = (values - self.mean) / self.scales
        covariance = np.zeros((len(self.mean), len(self.mean)))
        rows_with_gaps = np.flatnonzero(np.isnan(standardised).any(axis=1))
        n_at_once = max(1, _VALUES_AT_ONCE // self.loadings.size)
        for first in range(0, len(rows_with_gaps), n_at_once):
            rows = rows_with_gaps[first : first + n_at_once]
            standardised[rows], covariance_of_rows = self._conditioned(standardised[rows], weights[rows])
            covariance += covariance_of_rows
        estimates = np.clip(standardised * self.scales + self.mean, self.low, self.high)
        return np.where(np.isnan(values), estimates, values), covariance * np.outer(self.scales, self.scales)


def _plausible_range(values: Floats) -> tuple[Floats, Floats]:
    """Give each feature's range, widened by a quarter at both ends. A feature with few values has no bounds."""
    is_known = (~np.isnan(values)).sum(axis=0) >= _FEWEST_FOR_RANGE
    low = np.where(is_known, np.fmin.reduce(values), -np.inf)
    high = np.where(is_known, np.fmax.reduce(values), np.inf)
    margin = (high - low) / 4
    return low - margin, high + margin


def _loadings_and_noise(covariance: Floats, n_axes: Callable[[Floats], int]) -> tuple[Floats, float]:
    """Take the M-step, which has a closed form.

    It fits more factors than there are axes to keep, so that the model does not constrain those axes.
    """
    decomposition = np.linalg.eigh(covariance)
    spectrum = decomposition.eigenvalues[::-1]
    vectors = decomposition.eigenvectors[:, ::-1]
    n_notable = int(np.count_nonzero(spectrum[:15] > 1e-3 * spectrum.sum()))
    n_factors = min(2 * max(n_axes(spectrum), n_notable) + 5, len(spectrum) - 1)
    noise = max(spectrum[n_factors:].mean(), 1e-9 * spectrum[0], 1e-300)
    return vectors[:, :n_factors] * np.sqrt(np.maximum(spectrum[:n_factors] - noise, 0)), noise


def fit_factors(
    values: Floats, weights: Floats, mean: Floats, scales: Floats, n_axes: Callable[[Floats], int]
) -> FactorModel:
    """Fit the model to `values` (rows, features). `n_axes` tells from the eigenvalues how many axes will be kept."""
    is_missing = np.isnan(values)
    observed_weights = weights * ~is_missing.all(axis=1)
    shares = observed_weights / observed_weights.sum()
    low, high = _plausible_range(values)
    cost_of_step = values.size + len(mean) ** 3 / 50
    n_steps = int(np.clip(_BUDGET / cost_of_step, _FEWEST_STEPS, _MOST_STEPS))

    # Each gap starts at the mean, with its feature's variance. Without that, the factors would fit the fillings.
    filled = np.where(is_missing, mean, values)
    gap_covariance = np.diag((shares @ (filled - mean) ** 2) * (shares @ is_missing))
    earlier_covariance = np.zeros_like(gap_covariance)
    for _ in range(n_steps):
        mean = shares @ filled
        offsets = filled - mean
        covariance = ((offsets.T * shares) @ offsets + gap_covariance) / np.outer(scales, scales)
        loadings, noise = _loadings_and_noise(covariance, n_axes)
        factors = FactorModel(mean, scales, loadings, noise, low, high)
        if np.abs(covariance - earlier_covariance).max() <= _TOLERANCE * covariance.max():
            break
        filled, gap_covariance = factors.completed(values, shares)
        earlier_covariance = covariance
    return factors
