"""A Student t's degrees of freedom: the constant of the density, and their M-step from the family's statistics."""

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.emissions.support.pulls import Pull
from bigmix.emissions.support.special import log1p_deficit, stirling_error, stirling_slope
from bigmix.kernels.memory import Floats
from bigmix.parameters import NO_COUNT, ratio

MOST_DEGREES = 1e8
"""The most that a fit gives."""
FINITE_DEGREES = 1e100
"""What stands for infinity in arithmetic."""
_LEAST_DEGREES = 0.2


def log_constant(degrees: Floats, n_features: Floats) -> Floats:
    """Give the log of the density's peak over that of the Gaussian with the same scale."""
    a = degrees / 2
    b = n_features / 2
    return (b - 0.5) * np.log1p(b / a) - a * log1p_deficit(b / a) + stirling_error(a + b) - stirling_error(a)


def _constant_slope(inverse_degrees: Floats, n_features: Floats) -> Floats:
    """Give the derivative of `log_constant` in the inverse of the degrees."""
    a = 0.5 / inverse_degrees
    b = n_features / 2
    return 2 * a**2 * (log1p_deficit(b / a) - b / (2 * a * (a + b)) - stirling_slope(a + b) + stirling_slope(a))


def row_counts_in(statistics: Statistics) -> Floats:
    """Give each component's summed responsibilities, without the precisions."""
    return statistics["degrees"][:, 0]


def _penalty_derivatives(degrees: Floats, statistics: Statistics) -> tuple[Floats, Floats]:
    """Give the slope of a pull on log(1 + 2/n) in 1/n, and a curvature for Newton's step that is negative."""
    pull = Pull.among(statistics, degrees.shape)
    stretch = 2 / (1 + 2 / degrees)
    return pull.slopes(np.log1p(2 / degrees)) * stretch, -pull.precisions * stretch**2


def degrees_derivatives(nu: Floats, statistics: Statistics) -> tuple[Floats, Floats]:
    """Give the objective's first and second derivatives in the inverse of the degrees `nu`, which are finite."""
    counts, squares, linear, sized_squares, cubes = statistics["degrees"].T[:5]
    complete_counts = counts - statistics["sizes"].sum(axis=1)
    counts_by_size = np.column_stack([statistics["sizes"], complete_counts])

    # The constant's second derivative is taken by a difference.
    step = 1e-4 * (1 / nu + 0.01)
    inverses = np.array([1 / nu, 1 / nu + step])[..., None]
    sizes = np.arange(counts_by_size.shape[1], dtype=float)
    here, near = (counts_by_size * _constant_slope(inverses, sizes)).sum(axis=2)

    slope = here + nu**2 / 2 * (cubes + squares / 2) - nu / 2 * linear
    curvature = (near - here) / step + nu**2 * (sized_squares / 2 - nu * cubes)
    slope_of_prior, curvature_of_prior = _penalty_derivatives(nu, statistics)
    return slope + slope_of_prior, curvature + curvature_of_prior


def new_degrees(present: Floats, statistics: Statistics, boldness: float) -> Floats:
    """Take a Newton step with the precisions integrated out. EM's own step would crawl towards the Gaussian."""
    if not boldness:
        return present

    finite = np.minimum(present, FINITE_DEGREES)
    slope, curvature = degrees_derivatives(finite, statistics)
    inverse = 1 / finite
    step = np.where(curvature < 0, ratio(slope, -curvature), np.sign(slope) * (inverse + 0.05))
    moved = inverse + boldness * step.clip(-(inverse + 0.05) / 2, inverse + 0.1)
    degrees = 1 / moved.clip(1 / MOST_DEGREES, np.maximum(1 / _LEAST_DEGREES, inverse))
    return np.where(row_counts_in(statistics) < NO_COUNT, present, degrees)
