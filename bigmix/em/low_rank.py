"""Probabilistic PCA of very many features with gaps, by EM with no covariance matrix.

A gap that counted as its feature's mean would make a factor of the pattern of gaps. So the factors join a few at a
time, the strongest first, and each is found in what the earlier ones leave of the observed values.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Floats

_MOST_FACTORS = 32
_MOST_ROUNDS = 16
_STEPS_PER_ROUND = 2
_POWER_STEPS = 3
# A factor joins with the strongest that is left if it has this share of its variance.
_LEAST_SHARE = 0.6
# The noise has at least this share of the data's variance.
_LEAST_NOISE = 1e-9
_FEATURES_AT_ONCE = 2048


class _Scores(NamedTuple):
    """The posterior of each row's factors."""

    means: Floats
    covariances: Floats


class LowRankModel(NamedTuple):
    """The model x = mean + scales * (loadings @ z + noise), where z is standard normal."""

    mean: Floats
    scales: Floats
    loadings: Floats
    noise: float
    """The variance of the noise."""

    def filled(self, values: Floats) -> Floats:
        """Put each gap of `values` (rows, features) at its conditional mean. A row with no value stays as it is."""
        is_missing = np.isnan(values)
        rows = np.flatnonzero(is_missing.any(axis=1) & ~is_missing.all(axis=1))
        offsets = np.nan_to_num((values[rows] - self.mean) / self.scales, copy=False)
        scores = _e_step(offsets, 1.0 - is_missing[rows], self.loadings, self.noise)
        estimates = self.mean + self.scales * (scores.means @ self.loadings.T)

        filled = values.copy()
        filled[rows] = np.where(is_missing[rows], estimates, values[rows])
        return filled


def _spans(n_features: int) -> list[slice]:
    return [slice(first, first + _FEATURES_AT_ONCE) for first in range(0, n_features, _FEATURES_AT_ONCE)]


def _e_step(offsets: Floats, observed: Floats, loadings: Floats, noise: float) -> _Scores:
    """`offsets` are zero in the gaps, and `observed` is one elsewhere."""
    n_features, n_factors = loadings.shape
    grams = np.zeros((len(offsets), n_factors, n_factors))
    for span in _spans(n_features):
        grams += np.tensordot(observed[:, span], loadings[span, :, None] * loadings[span, None, :], 1)
    inverses = np.linalg.inv(grams + noise * np.eye(n_factors))
    return _Scores(np.einsum("nij,nj->ni", inverses, offsets @ loadings), noise * inverses)


def _m_step(values: Floats, value_weights: Floats, scores: _Scores, ridges: Floats) -> Floats:
    """Regress each feature on the factors, in the rows that have it. The intercept is the first coefficient."""
    design = np.column_stack([np.ones(len(values)), scores.means])
    moments = design[:, :, None] * design[:, None, :]
    moments[:, 1:, 1:] += scores.covariances

    coefficients = np.empty((values.shape[1], design.shape[1]))
    for span in _spans(values.shape[1]):
        matrices = np.tensordot(value_weights[:, span].T, moments, 1) + np.diag(ridges)
        targets = (value_weights[:, span] * values[:, span]).T @ design
        coefficients[span] = np.linalg.solve(matrices, targets[..., None])[..., 0]
    return coefficients


def _strongest_factors(residuals: Floats, most: int, least_variance: float) -> tuple[Floats, Floats]:
    """Find the leading directions of weighted residuals. Give their variances, and their orthonormal scores."""
    sketch = residuals @ np.random.default_rng(0).normal(size=(residuals.shape[1], most + 5))
    for _ in range(_POWER_STEPS):
        sketch = residuals @ (residuals.T @ np.linalg.qr(sketch).Q)
    basis = np.linalg.qr(sketch).Q
    projected = basis.T @ residuals
    ascending, rotation = np.linalg.eigh(projected @ projected.T / len(residuals))

    variances = ascending[::-1][:most]
    is_strong = variances > max(_LEAST_SHARE * variances[0], least_variance)
    return variances[is_strong], (basis @ rotation[:, ::-1][:, :most])[:, is_strong]


def fit_low_rank(values: Floats, weights: Floats, mean: Floats, scales: Floats) -> LowRankModel:
    """Fit the model to `values` (rows, features), with the factors that stand out from the noise."""
    n_rows, n_features = values.shape
    observed = 1.0 - np.isnan(values)
    standardised = np.nan_to_num((values - mean) / scales, copy=False)
    weights = weights / weights.mean()
    value_weights = observed * weights[:, None]

    def mean_square(offsets: Floats) -> float:
        return float(weights @ np.vecdot(offsets, offsets) / value_weights.sum())

    variance = mean_square(standardised) or 1.0
    noise = variance
    residuals = standardised
    coefficients = np.zeros((n_features, 1))
    scores = _Scores(np.empty((n_rows, 0)), np.empty((n_rows, 0, 0)))
    # The mean squares of the coefficients. As priors, they restrain those of a feature that is seldom observed.
    sizes = np.array([variance])

    for _ in range(_MOST_ROUNDS):
        n_left = min(_MOST_FACTORS, n_rows // 2) - scores.means.shape[1]
        if n_left < 1:
            break
        # Pure noise has directions up to this variance, by the law of Marchenko and Pastur.
        of_noise = noise * observed.mean() * (1 + np.sqrt(n_features / n_rows)) ** 2
        variances, directions = _strongest_factors(residuals * np.sqrt(weights)[:, None], n_left, 1.1 * of_noise)
        if not len(variances):
            break

        means = np.column_stack([scores.means, directions * np.sqrt(n_rows / weights)[:, None]])
        scores = _Scores(means, np.zeros((n_rows, means.shape[1], means.shape[1])))
        sizes = np.append(sizes, variances / n_features / observed.mean() ** 2)
        for _ in range(_STEPS_PER_ROUND):
            coefficients = _m_step(standardised, value_weights, scores, noise / sizes)
            offsets = (standardised - coefficients[:, 0]) * observed
            scores = _e_step(offsets, observed, coefficients[:, 1:], noise)
            residuals = offsets - (scores.means @ coefficients[:, 1:].T) * observed
            noise = max(mean_square(residuals), _LEAST_NOISE * variance)
    return LowRankModel(mean + scales * coefficients[:, 0], scales, coefficients[:, 1:], noise)
