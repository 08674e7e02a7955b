"""The Gaussian components of a stack. A point holds their means, and then their covariances.

Where the general loop would report a collapse or need a new centre, a NaN takes the place of a number.
"""

import math

from bigmix.kernels.bare import bare_step
from bigmix.kernels.em.covariance_prior import add_imagined_rows
from bigmix.kernels.em.stack import NO_PRIOR, PointLayout, Stack, StepRules
from bigmix.kernels.loads import add_to, at, store
from bigmix.kernels.memory import Floats

_LOG_TWO_PI = math.log(2 * math.pi)
# A feature whose variance, given the others, is a smaller share of its whole variance is collinear with them.
_LEAST_UNEXPLAINED = 1e-8
# A variance has lost its digits below these shares of the squared mean, and of the squared move of the mean.
_RESOLUTION_OF_MEAN = 1e-28
_RESOLUTION_OF_SHIFT = 1e-10


@bare_step
def _inverse_width(unexplained: float, variance: float, reg_covar: float) -> float:
    """One over a feature's deviation given the earlier features, or NaN if it hardly varies."""
    if unexplained > 2 * reg_covar + _LEAST_UNEXPLAINED * variance:
        return 1 / math.sqrt(unexplained)
    return math.nan


@bare_step
def _unpack_diagonal(layout: PointLayout, stack: Stack, model: int, k: int) -> None:
    row = model * layout.n_components + k
    for i in range(layout.n_features):
        variance = at(stack.points, model, at(layout.covariance_places, k, i))
        inverse = _inverse_width(variance, variance, layout.reg_covar)
        store(stack.factors, row, i, inverse)
        stack.constants[row] += math.log(inverse)


@bare_step
def _unpack_matrix(layout: PointLayout, stack: Stack, model: int, k: int) -> None:
    """Factor a covariance as L D L'. The square holds -L below the diagonal, L D above it, and 1 / sqrt(D) on it."""
    d = layout.n_features
    row = model * layout.n_components + k
    square = stack.square
    for i in range(d):
        variance = at(stack.points, model, at(layout.covariance_places, k, i * d + i))
        unexplained = variance
        for j in range(i):
            value = at(stack.points, model, at(layout.covariance_places, k, i * d + j))
            for m in range(j):
                value += at(square, i, m) * at(square, m, j)
            store(square, j, i, value)
            store(square, i, j, -value * at(square, j, j) * at(square, j, j))
            unexplained += value * at(square, i, j)
        inverse = _inverse_width(unexplained, variance, layout.reg_covar)
        store(square, i, i, inverse)
        stack.constants[row] += math.log(inverse)
    for p in range(layout.factor_order.size):
        store(stack.factors, row, p, at(square, 0, layout.factor_order[p]))


@bare_step
def unpack_gaussians(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """Fill the means, the factors and the constants from the points."""
    d = layout.n_features
    for model in range(n_models):
        for k in range(layout.n_components):
            row = model * layout.n_components + k
            for i in range(d):
                store(stack.means, row, i, at(stack.points, model, layout.n_latent + k * d + i))
            stack.constants[row] = -0.5 * d * _LOG_TWO_PI
            if layout.factor_order.size:
                _unpack_matrix(layout, stack, model, k)
            else:
                _unpack_diagonal(layout, stack, model, k)


@bare_step
def centre_moments(layout: PointLayout, stack: Stack, model: int) -> None:
    """Turn `first` into the shifts of the means, and fill the scatters."""
    for k in range(layout.n_components):
        row = model * layout.n_components + k
        count = stack.counts[row]
        for i in range(layout.n_features):
            store(stack.first, row, i, at(stack.first, row, i) / count if count > 0 else 0.0)
        for entry in range(layout.entries.shape[1]):
            left_shift = at(stack.first, row, at(layout.entries, 0, entry))
            right_shift = at(stack.first, row, at(layout.entries, 1, entry))
            products = at(stack.second, row, at(layout.entries, 2, entry))
            store(stack.scatters, row, entry, products - left_shift * right_shift * count)


@bare_step
def _pool_covariances(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> None:
    """Put the covariances in the next point, averaging the entries that share a place.

    The scales hold each place's count meanwhile, and are left at zero.
    """
    start = layout.n_latent + layout.n_components * layout.n_features
    for place in range(start, stack.points.shape[1]):
        store(stack.next_points, model, place, 0.0)
        store(stack.scales, model, place, 0.0)
    for k in range(layout.n_components):
        row = model * layout.n_components + k
        count = stack.counts[row]
        if rules.prior != NO_PRIOR:
            count += add_imagined_rows(layout, rules, stack, model, k)
        for entry in range(layout.entries.shape[1]):
            place = at(layout.entry_places, k, entry)
            add_to(stack.next_points, model, place, at(stack.scatters, row, entry))
            add_to(stack.scales, model, place, count)
    for place in range(start, stack.points.shape[1]):
        store(stack.next_points, model, place, at(stack.next_points, model, place) / at(stack.scales, model, place))
        store(stack.scales, model, place, 0.0)


@bare_step
def _finish_component(layout: PointLayout, stack: Stack, model: int, k: int) -> None:
    """Put a component's mean in the next point, check its variances, and give both their scales."""
    row = model * layout.n_components + k
    start = layout.n_latent + k * layout.n_features
    for i in range(layout.n_features):
        shift = at(stack.first, row, i)
        mean = at(stack.means, row, i) + shift
        if math.isnan(stack.constants[row]):
            mean = math.nan
        place = at(layout.entry_places, k, i)
        variance = at(stack.next_points, model, place)
        if at(stack.scales, model, place) == 0:  # A shared variance is raised only once.
            variance += layout.reg_covar
        least = layout.least_variances[i] + _RESOLUTION_OF_MEAN * mean * mean + _RESOLUTION_OF_SHIFT * shift * shift
        is_sound = variance - layout.reg_covar > least
        store(stack.next_points, model, place, variance if is_sound else math.nan)
        store(stack.next_points, model, start + i, mean)
        width = math.sqrt(variance)
        store(stack.scales, model, start + i, width)
        store(stack.scales, model, place, 2 * (width * width))
    for entry in range(layout.n_features, layout.entries.shape[1]):
        left_width = at(stack.scales, model, start + at(layout.entries, 0, entry))
        right_width = at(stack.scales, model, start + at(layout.entries, 1, entry))
        store(stack.scales, model, at(layout.entry_places, k, entry), 2 * (left_width * right_width))


@bare_step
def raise_to_floors(layout: PointLayout, rules: StepRules, points: Floats, row: int) -> None:
    """Raise each variance of one point to that of its feature's rounding."""
    for i in range(layout.n_features):
        floor = rules.rounding_floors[i]
        for k in range(layout.n_components if floor > 0 else 0):
            place = at(layout.entry_places, k, i)
            if at(points, row, place) < floor:
                store(points, row, place, floor)


@bare_step
def estimate_gaussians(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> None:
    """The M-step of one model, from its shifts and scatters to its next point."""
    _pool_covariances(layout, rules, stack, model)
    raise_to_floors(layout, rules, stack.next_points, model)
    for k in range(layout.n_components):
        _finish_component(layout, stack, model, k)
