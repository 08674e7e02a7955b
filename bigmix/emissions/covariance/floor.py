"""The least variance that a fit gives a component, and the components that rest on it."""

import numpy as np

from bigmix.emissions.base import Finding
from bigmix.errors import DegenerateFitError
from bigmix.kernels.memory import Array, Floats
from bigmix.parameters import NO_COUNT

# The floor on a standard deviation, as a share of the data's. It is far below any real cluster's
# width, so it acts only on a component that has collapsed.
_WIDTH_FLOOR = 1e-12
_RESOLUTION = 4 * np.finfo(np.float64).eps
# The heaviest tails of real data end within this many deviations of the component that holds them.
_OUTLYING = 25
_LEAST_MAGNITUDE = 1e-150
_MOST_MAGNITUDE = 1e150

OVERFLOW = "The data's magnitude is too large: its squares overflow. Rescale the data, or mask its fill value."
_UNDERFLOW = f"The data's magnitude is below {_LEAST_MAGNITUDE:g}: its squares underflow. Rescale the data."
_COLLAPSED = "has collapsed: its observations do not vary in every direction, so its covariance is at its floor"
_ONLY_OUTLIERS = "holds only outliers. If they are a fill value, set them to NaN"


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
    is_constant = spread <= _RESOLUTION * np.abs(grand_mean)
    magnitude = np.where(grand_mean == 0, 1.0, np.abs(grand_mean))
    scale = np.where(is_constant, magnitude, spread)
    floor = np.maximum(_WIDTH_FLOOR * scale, _RESOLUTION * np.abs(grand_mean)[None]) ** 2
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


def findings_of(means: Floats, variances: Floats, counts: Floats, is_collapsed: Array) -> list[Finding]:
    """Report the collapsed components, and those that hold only outliers.

    A collapsed or tiny component that is far from all the others is the right place for outliers.
    """
    is_used = counts >= NO_COUNT
    is_tiny = counts < min(means.shape[1] + 1.5, 0.05 * counts.sum())
    is_sound = is_used & ~is_collapsed & ~is_tiny
    findings = [Finding("collapsed", k, _COLLAPSED) for k in np.flatnonzero(is_used & is_collapsed).tolist()]

    for k in np.flatnonzero(is_used & ~is_sound).tolist():
        widths = np.sqrt(np.broadcast_to(variances, means.shape)[is_sound])
        is_far = (np.abs(means[is_sound] - means[k]) > _OUTLYING * widths).any(axis=1)
        if is_sound.any() and is_far.all():
            findings.append(Finding("outlying", k, _ONLY_OUTLIERS))
    return findings
