"""The arrays on which the compiled loop works.

A *point* is a model's parameters as one vector, as `to_vector` gives them. A *stack* holds S points of one form, with
their K components each laid out as one emission of S * K components, so that one call of a density kernel serves all.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.memory import Floats, Integers, scratch

GAUSSIAN = 0
POISSON = 1


class PointLayout(NamedTuple):
    """The form of a model, and where its parameters lie in a point."""

    family: int
    n_components: int
    n_features: int
    is_chain: bool
    n_latent: int
    """The number of probabilities with which a point begins. The means, or the roots of the rates, follow them."""
    covariance_places: Integers
    """(components, D * D or D): the place in a point of each entry of each covariance. Shared entries share a place."""
    factor_order: Integers
    """The order in which the E-step reads the entries of a Cholesky factor. It is empty for diagonal covariances."""
    entries: Integers
    """(3, entries): each entry's two features, and its column among the second moments. The variances come first."""
    entry_places: Integers
    """(components, entries): `covariance_places`, in the order of `entries`."""
    least_variances: Floats
    """For each feature. The general loop would raise a smaller variance to its floor."""
    reg_covar: float


class Stack(NamedTuple):
    """Room for one EM step of S models.

    An E-step reads `probabilities` to `constants`, and adds to `log_likelihoods` to `second`.
    """

    points: Floats
    """(S, size)"""
    probabilities: Floats
    """(S, latent): the weights, or the start and the transitions. A chain's E-step leaves its expected counts here."""
    log_weights: Floats
    """(S, K); zero for a chain."""
    means: Floats
    """(S * K, D)"""
    factors: Floats
    """(S * K, entries): the packed factors of the covariances, or the logs of the rates."""
    constants: Floats
    """(S * K,): the term of each log-density that does not depend on the observation."""
    log_likelihoods: Floats
    """(S,)"""
    counts: Floats
    """(S * K,)"""
    first: Floats
    """(S * K, D): a Gaussian's sums about its mean, or a Poisson's about zero."""
    second: Floats
    """(S * K, entries): a Gaussian's sums of products, about its mean."""
    next_points: Floats
    """(S, size): the result of the M-step. A step that only the general loop can take leaves a NaN in its row."""
    scales: Floats
    """(S, size): the size of a large step along each axis."""
    square: Floats
    """(D, D): scratch for a factorisation."""


@step
def new_stack(layout: PointLayout, n_models: int, size: int) -> Stack:
    """Allocate a stack for `n_models` points of this size."""
    d = layout.n_features
    n_rows = n_models * layout.n_components
    n_factors = d
    n_products = d
    if layout.factor_order.size:
        n_factors = layout.factor_order.size
        n_products = ((d + 3) // 4 * 4) ** 2  # The moments of whole matrices are summed in blocks of four by four.
    return Stack(
        points=scratch(n_models, size),
        probabilities=scratch(n_models, layout.n_latent),
        log_weights=scratch(n_models, layout.n_components),
        means=scratch(n_rows, d),
        factors=scratch(n_rows, n_factors),
        constants=np.zeros(n_rows),
        log_likelihoods=np.zeros(n_models),
        counts=np.zeros(n_rows),
        first=scratch(n_rows, d),
        second=scratch(n_rows, n_products),
        next_points=scratch(n_models, size),
        scales=scratch(n_models, size),
        square=scratch(d, d),
    )
