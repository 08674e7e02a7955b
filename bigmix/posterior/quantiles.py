"""Quantiles of each feature, under a mixture of an emission's classes."""

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import conditioned, family_of
from bigmix.emissions.base.side_columns import Extras
from bigmix.kernels.memory import Floats, Integers

_VALUES_AT_ONCE = 2**18


def quantiles_of(emission: Emission, levels: Floats, probabilities: Floats, extras: Extras) -> Floats:
    """The least value of each feature that has each level's probability up to it.

    The classes' `probabilities` are (..., classes), and the result is (..., levels, features).
    """
    n_classes = emission.n_components
    n_features = emission.n_features
    # A case is one row at one level.
    weights = probabilities.reshape(-1, n_classes).repeat(len(levels), axis=0).T
    n_cases = weights.shape[1]
    case_levels = np.resize(levels, n_cases)

    result = np.full((n_cases, n_features), np.nan)
    known = np.flatnonzero(~np.isnan(weights[0]))
    if len(known):
        n_parts = len(known) * n_classes * n_features // _VALUES_AT_ONCE + 1
        for cases in np.array_split(known, n_parts):
            case_extras = {column: values[:, cases // len(levels)] for column, values in extras.items()}
            result[cases] = _bisected(emission, weights[:, cases], case_levels[cases], case_extras).T
    return result.reshape(*probabilities.shape[:-1], len(levels), n_features)


def _bisected(emission: Emission, weights: Floats, levels: Floats, extras: Extras) -> Floats:
    """The quantiles (features, cases). Bisection ends between neighbouring floats, so a jump is found exactly."""
    bounds = np.array([[family_of(emission, i)[0].traits.most_value] for i in range(emission.n_features)])
    high = np.broadcast_to(bounds.view(np.int64), (len(bounds), len(levels)))
    low = -high
    distributions = conditioned(emission, extras, np.arange(len(levels)))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)  # Their sum could overflow.
        lower_tails, upper_tails = distributions.distribution(_floats_at(middle))
        below = np.einsum("kn,kdn->dn", weights, lower_tails)
        above = np.einsum("kn,kdn->dn", weights, upper_tails)

        # The nearer tail is the one that keeps its precision.
        is_past = np.where(levels < 0.5, below >= levels, above <= 1 - levels)
        low = np.where(is_past, low, middle)
        high = np.where(is_past, middle, high)

    last_short = _floats_at(low)
    first_past = _floats_at(high)
    # At a count itself, the tails give it only half of its probability, so the level may be passed just beyond it.
    quantiles = np.where(last_short == np.floor(last_short), last_short, first_past)
    return np.where(np.isnan(below), np.nan, quantiles)


def _floats_at(ranks: Integers) -> Floats:
    """The floats with these ranks among all floats, where zero has the rank zero."""
    return np.copysign(np.abs(ranks).view(np.float64), ranks)
