"""The arrays on which the compiled loop works.

A *point* is a model's parameters as one vector, as `to_vector` gives them. A *stack* holds S points of one form, with
their K components each laid out as one emission of S * K components, so that one call of a density kernel serves all.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import step
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import MAX_LANES

GAUSSIAN = 0
POISSON = 1

# The kinds of prior: none, the weak one, `Prior(strength)` and `Prior(strength, model)`.
NO_PRIOR = 0
WEAK_PRIOR = 1
POOLED_PRIOR = 2
MODEL_PRIOR = 3


class PointLayout(NamedTuple):
    """The form of a model, and where its parameters lie in a point."""

    family: int
    n_components: int
    n_features: int
    is_chain: bool
    is_tied: bool
    """Whether Gaussians share one covariance."""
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


class Reference(NamedTuple):
    """The model of a prior that has one."""

    probabilities: Floats
    """(latent,)"""
    shares: Floats
    """(K,): each class's share in the long run."""
    means: Floats
    """(K, D)"""
    covariances: Floats
    """(K, entries), for Gaussians."""


class StepRules(NamedTuple):
    """What an M-step heeds beside the data's sums."""

    rounding_floors: Floats
    """For each feature, the variance of its rounding, or zero. A Gaussian's variance is raised to it."""
    prior: int
    unit: float
    """The weight of one observation."""
    strength: float
    """The weight of the observations that a `Prior` imagines."""
    one_imagined: float
    """The weight of one imagined observation or sequence. It is less than one if the whole prior is."""
    reference: Reference


class Anchors(NamedTuple):
    """What the priors of S models imagine, given the sums of an E-step."""

    outcomes: Floats
    """(S, latent): the counts of classes, or of first states and moves."""
    variances: Floats
    """(S, D): those of the data."""
    rows: Floats
    """(S * K, D): the weight of the imagined rows. A Gaussian's, for all features, is in the first column."""
    targets: Floats
    """(S * K, entries): a Gaussian's covariance of those rows, or a Poisson's sums of them."""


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
    scatters: Floats
    """(S * K, entries): the same about the rows' own mean, in the order of the layout's `entries`."""
    anchors: Anchors
    harmonic_means: Floats
    """(S * K, entries): the covariances that the light part of the weak prior imagines."""
    next_points: Floats
    """(S, size): the result of the M-step. A step that only the general loop can take leaves a NaN in its row."""
    scales: Floats
    """(S, size): the size of a large step along each axis."""
    square: Floats
    """(D, D): scratch for a factorisation."""
    system: Floats
    """(D, padded 2 D): scratch for a linear system of whole matrices."""


@step
def new_anchors(layout: PointLayout, n_models: int) -> Anchors:
    n_rows = n_models * layout.n_components
    return Anchors(
        outcomes=scratch(n_models, layout.n_latent),
        variances=scratch(n_models, layout.n_features),
        rows=scratch(n_rows, layout.n_features),
        targets=scratch(n_rows, layout.entries.shape[1]),
    )


@bare_step
def _copy_rows(source: Floats, first: int, target: Floats, place: int, n_rows: int) -> None:
    for row in range(n_rows):
        for i in range(source.shape[1]):
            store(target, place * n_rows + row, i, at(source, first * n_rows + row, i))


@bare_step
def copy_anchor(layout: PointLayout, source: Anchors, number: int, target: Anchors, place: int) -> None:
    _copy_rows(source.outcomes, number, target.outcomes, place, 1)
    _copy_rows(source.variances, number, target.variances, place, 1)
    _copy_rows(source.rows, number, target.rows, place, layout.n_components)
    _copy_rows(source.targets, number, target.targets, place, layout.n_components)


@step
def new_stack(layout: PointLayout, n_models: int, size: int) -> Stack:
    """Allocate a stack for `n_models` points of this size."""
    d = layout.n_features
    n_rows = n_models * layout.n_components
    n_factors = d
    n_products = d
    n_equations = 0
    if layout.factor_order.size:
        n_equations = d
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
        scatters=scratch(n_rows, layout.entries.shape[1]),
        anchors=new_anchors(layout, n_models),
        harmonic_means=scratch(n_rows, layout.entries.shape[1]),
        next_points=scratch(n_models, size),
        scales=scratch(n_models, size),
        square=scratch(d, d),
        system=scratch(n_equations, (2 * d + MAX_LANES - 1) // MAX_LANES * MAX_LANES),
    )
