"""The least variance that a fit gives a component, and the components that rest on it.

There are two floors. That of a feature's rounding is an ordinary place to rest, for a class at one exact value. Far
below it is the floor that keeps the arithmetic finite, and a component that reaches that one has collapsed.
"""

from collections.abc import Sequence

import numpy as np

from bigmix.emissions.base import Finding
from bigmix.errors import DegenerateFitError
from bigmix.kernels.exact import NEAR_FLOOR
from bigmix.kernels.memory import Array, Floats
from bigmix.parameters import NO_COUNT

# The floor on a standard deviation, as a share of the data's. It is far below any real cluster's
# width, so it acts only on a component that has collapsed.
_WIDTH_FLOOR = 1e-12
_RESOLUTION = 4 * np.finfo(np.float64).eps
_LEAST_MAGNITUDE = 1e-150
_MOST_MAGNITUDE = 1e150

OVERFLOW = "The data's magnitude is too large: its squares overflow. Rescale the data, or mask its fill value."
_UNDERFLOW = f"The data's magnitude is below {_LEAST_MAGNITUDE:g}: its squares underflow. Rescale the data."
_COLLAPSED = "has collapsed: its observations do not vary in every direction, so its width is at its floor"


def require_squares(largest: Floats) -> None:
    """Refuse data whose squares a float cannot hold. `largest` is the largest absolute value of each feature."""
    if (largest > _MOST_MAGNITUDE).any():
        raise DegenerateFitError(OVERFLOW)
    if ((largest > 0) & (largest < _LEAST_MAGNITUDE)).any():
        raise DegenerateFitError(_UNDERFLOW)


def _weighted_medians(values: Floats, weights: Floats) -> Floats:
    """Give the weighted median of each column. Unlike `np.quantile`, it takes a column with no weight."""
    order = values.argsort(axis=0)
    sums = np.take_along_axis(np.broadcast_to(weights, values.shape), order, 0).cumsum(axis=0)
    middle = (sums >= sums[-1] / 2).argmax(axis=0)
    return np.take_along_axis(values, order, 0)[middle, np.arange(values.shape[1])]


def least_variances(means: Floats, variances: Floats, shares: Floats, is_tied: bool) -> Floats:
    """Give the floor (components or 1, features), from each component's mean, variance and share of the data."""
    grand_mean = shares @ means
    spread = np.sqrt(np.abs(shares @ (variances + (means - grand_mean) ** 2)))
    resolution = _RESOLUTION * np.abs(grand_mean)
    is_constant = spread <= resolution
    scale = spread
    if is_constant.any():
        magnitude = np.where(grand_mean == 0, 1.0, np.abs(grand_mean))
        scale = np.where(is_constant, magnitude, spread)
    floor = np.maximum(_WIDTH_FLOOR * scale, resolution)[None] ** 2
    if (variances > floor).all():  # The usual case.
        return floor

    # One wild value would set the spread, so the scale is held to the distance of a typical component.
    # A component that repeats one value, as a fill value's does, has next to no say, whatever its share.
    votes = shares[:, None] * np.where(variances > (_RESOLUTION * means) ** 2, 1.0, 1e-30)
    median = _weighted_medians(means, votes)
    distances = np.sqrt(np.abs(variances) + (means - median) ** 2)
    is_apart = distances > np.maximum(_RESOLUTION * np.abs(means), 1e-100 * spread)
    votes = votes * is_apart
    typical_distance = np.where(votes.any(axis=0) & ~is_constant, _weighted_medians(distances, votes), np.inf)

    locations = median[None] if is_tied else means
    widths = np.maximum(_WIDTH_FLOOR * np.minimum(scale, 100 * typical_distance), _RESOLUTION * np.abs(locations))
    return np.maximum(widths**2, 1e-307)


def rounding_variances(rounding: Sequence[float], n_features: int) -> Floats:
    """Give the variance of each feature's rounding error, which is zero where no rounding is known."""
    if not rounding:
        return np.zeros(n_features)
    return np.square(rounding) / 12


def exact_findings(variances: Floats, counts: Floats, floors: Floats) -> list[Finding]:
    """Report the components whose `variances` (components, features) rest on the `floors` of their rounding."""
    is_exact = variances <= NEAR_FLOOR * floors
    if not is_exact.any():
        return []

    findings = []
    for k in np.flatnonzero(is_exact.any(axis=1) & (counts >= NO_COUNT)).tolist():
        features = np.flatnonzero(is_exact[k])
        # The density at the mean, times the step, stands for a probability, and yet may exceed one.
        log_peaks = np.log(12 * floors[features] / (2 * np.pi * variances[k, features])) / 2
        share = float(counts[k] / counts.sum())
        findings.append(Finding("exact", k, "", tuple(features.tolist()), share, float(log_peaks.sum())))
    return findings


def collapse_findings(is_flat: Array) -> list[Finding]:
    """Report the components that do not vary in some features. `is_flat` is (components, features)."""
    collapsed = np.flatnonzero(is_flat.any(axis=1)).tolist()
    return [Finding("collapsed", k, _COLLAPSED, tuple(np.flatnonzero(is_flat[k]).tolist())) for k in collapsed]


def findings_of(
    means: Floats, variances: Floats, counts: Floats, is_flat: Array, floors: Floats | None
) -> list[Finding]:
    """Report the components that rest on the `floors` of their rounding, and those that have collapsed."""
    exact = [] if floors is None else exact_findings(np.broadcast_to(variances, means.shape), counts, floors)
    if not is_flat.any():
        return exact
    return exact + collapse_findings(is_flat & (counts >= NO_COUNT)[:, None])
