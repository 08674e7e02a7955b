"""What an emission says of a few features, in their original units."""

from typing import NamedTuple

import numpy as np

from bigmix.emissions import Emission, Gaussian, GaussianMixture, Poisson, Product, Projected
from bigmix.emissions.covariance import covariance_type_named
from bigmix.emissions.projected import Projection
from bigmix.kernels.memory import Floats

_DRAWS = 2000


class Parts(NamedTuple):
    """The M parts of each of K components, seen along N directions. Most families have one part."""

    weights: Floats
    """(K, M)"""
    means: Floats
    """(K, M, N), along the first directions."""
    covariances: Floats
    """(K, M, N), between each first direction and its second."""


def _projection(emission: Projected) -> Projection:
    """Without its offsets, so that it is linear."""
    arguments = {name: getattr(emission, name) for name in Projection.argument_names}
    return Projection(**{**arguments, "offsets": np.zeros(emission.n_features)})


def _of_gaussian(means: Floats, covariances: Floats, kind: str, first: Floats, second: Floats) -> Floats:
    stack = covariance_type_named(kind).stacked(covariances, means.shape[1])
    products = [((first @ each if each.ndim == 2 else first * each) * second).sum(axis=1) for each in stack]
    return np.broadcast_to(products, (len(means), len(first)))


def draws(emission: Emission, component: int) -> Floats:
    """For a family of a user's own, of which nothing else is known."""
    return emission.draw(np.full(_DRAWS, component), np.random.default_rng(0))


def parts(emission: Emission, first: Floats, second: Floats) -> Parts:
    """`first` and `second` are (N, features): each row weighs the features."""
    if isinstance(emission, GaussianMixture):
        states = zip(emission.means, emission.covariances, strict=True)
        found = np.array([_of_gaussian(*state, emission.covariance_type, first, second) for state in states])
        return Parts(emission.weights, emission.means @ first.T, found)
    if isinstance(emission, Projected):
        projection = _projection(emission)
        back = projection.invert(np.eye(projection.n_reduced)).T
        inner = parts(emission.reduced, first @ back, second @ back)
        return inner._replace(means=inner.means + first @ vars(emission)["offsets"])
    if isinstance(emission, Product):
        edges = np.cumsum([part.n_features for part in emission.parts.values()])[:-1]
        members = zip(emission.parts.values(), np.hsplit(first, edges), np.hsplit(second, edges), strict=True)
        used = [(part, a, b) for part, a, b in members if a.any() or b.any()]
        if len(used) == 1:
            return parts(*used[0])
        found = np.sum([covariances(*member) for member in used], axis=0)
    elif isinstance(emission, Gaussian):
        found = _of_gaussian(emission.means, emission.covariances, emission.covariance_type, first, second)
    elif isinstance(emission, Poisson):
        found = emission.rates @ (first * second).T
    else:
        deviations = (draws(emission, k) - mean for k, mean in enumerate(emission.expected_values))
        found = np.array([((each @ first.T) * (each @ second.T)).mean(axis=0) for each in deviations])
    return Parts(np.ones((len(found), 1)), (emission.expected_values @ first.T)[:, None], found[:, None])


def covariances(emission: Emission, first: Floats, second: Floats) -> Floats:
    """Of each whole component, (K, N): within its parts, plus between them."""
    own, other = parts(emission, first, second), parts(emission, second, first)
    shifts = [each.means - (each.weights[..., None] * each.means).sum(axis=1, keepdims=True) for each in (own, other)]
    return (own.weights[..., None] * (own.covariances + shifts[0] * shifts[1])).sum(axis=1)


def directions(emission: Emission, columns: list[int]) -> Floats:
    return (np.array(columns)[:, None] == np.arange(emission.n_features)).astype(np.float64)


def family_of(emission: Emission, column: int) -> tuple[Emission, int]:
    """The innermost emission behind a feature, and the feature's (or its first axis's) position there."""
    if isinstance(emission, Product):
        for part in emission.parts.values():
            if column < part.n_features:
                return family_of(part, column)
            column -= part.n_features
    if isinstance(emission, Projected):
        origins = _projection(emission).reduced(range(emission.n_features))
        return family_of(emission.reduced, origins.index(max(i for i in origins if i <= column)))
    return emission, column
