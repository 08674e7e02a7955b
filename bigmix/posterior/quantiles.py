"""Quantiles of each feature, under a mixture of an emission's classes."""

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import conditioned, family_of
from bigmix.emissions.side_columns import Extras
from bigmix.kernels.memory import Floats, Integers

_VALUES_AT_ONCE = 2**18


def _as_floats(ranks: Integers) -> Floats:
    """Floats in their order, with zero at zero."""
    return np.copysign(np.abs(ranks).view(np.float64), ranks)


def _bisected(emission: Emission, weights: Floats, levels: Floats, extras: Extras) -> Floats:
    """Between neighbouring floats, so a jump of the distribution function is found exactly."""
    bounds = np.array([[family_of(emission, i)[0].traits.most_value] for i in range(emission.n_features)])
    high = np.broadcast_to(bounds.view(np.int64), (len(bounds), len(levels)))
    low = -high
    distributions = conditioned(emission, extras, np.arange(len(levels)))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        tails = distributions.distribution(_as_floats(middle))
        below, above = (np.einsum("kn,kdn->dn", weights, each) for each in tails)
        is_past = np.where(levels < 0.5, below >= levels, above <= 1 - levels)
        low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    short, past = _as_floats(low), _as_floats(high)
    return np.where(np.isnan(below), np.nan, np.where(short == np.floor(short), short, past))


def quantiles_of(emission: Emission, levels: Floats, probabilities: Floats, extras: Extras) -> Floats:
    """From (..., classes) to (..., levels, features): the least value with that much probability up to it."""
    k, d = emission.n_components, emission.n_features
    weights = probabilities.reshape(-1, k).repeat(len(levels), axis=0).T
    each, result = np.resize(levels, weights.shape[1]), np.full((weights.shape[1], d), np.nan)
    known = np.flatnonzero(~np.isnan(weights[0]))
    for some in np.array_split(known, len(known) * k * d // _VALUES_AT_ONCE + 1) if len(known) else ():
        own = {name: column[:, some // len(levels)] for name, column in extras.items()}
        result[some] = _bisected(emission, weights[:, some], each[some], own).T
    return result.reshape(*probabilities.shape[:-1], len(levels), d)
