"""What the sums of a pass tell of multinomial logits. A `shape` is that of their slopes, (logits, outcomes, slopes)."""

from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.emissions.support.newton import inverse_roots, unpacked
from bigmix.kernels.effects import n_products
from bigmix.kernels.memory import Array, Floats, padded
from bigmix.parameters import ratio

# A logit separates where some direction keeps less than this share of the information that it has with no slopes.
_SEPARATED = 1e-3


class Derivatives(NamedTuple):
    """What a Newton step needs. Q counts the intercept and the slopes."""

    gradient: Floats
    """(logits, outcomes, Q)"""
    information: Floats
    """(logits, outcomes, Q, outcomes, Q)"""
    moments: Floats
    """(logits, Q, Q): the weighted sums of the design's outer products."""


def unpacked_gradient(totals: Statistics, shape: tuple[int, ...]) -> Floats:
    """Unpack the gradient, (logits, outcomes, 1 + slopes)."""
    n_logits, n_outcomes, n_slopes = shape
    return totals["gradient"].reshape(n_logits, padded(n_outcomes, 4), -1)[:, :n_outcomes, : n_slopes + 1].copy()


def derivatives_of(totals: Statistics, probabilities: Floats, shape: tuple[int, ...]) -> Derivatives:
    """Unpack the derivatives, given the `probabilities` at the centre."""
    n_logits, n_outcomes, n_slopes = shape
    gradient = unpacked_gradient(totals, shape)
    products = unpacked(totals["pairs"].reshape(n_logits, -1, n_products(n_slopes)), n_slopes)
    moments = products[:, 0]
    first, second = np.triu_indices(n_outcomes, 1)
    pairs = np.zeros((n_logits, n_outcomes, n_outcomes, n_slopes + 1, n_slopes + 1))
    pairs[:, first, second] = products[:, 1 : 1 + len(first)]

    # A prior's outcomes are at the centre, so they tell only of the intercepts.
    added = totals.get("outcomes_at_centre", np.zeros(probabilities.shape))
    n_added = added.sum(axis=1, keepdims=True)
    pairs[:, first, second, 0, 0] += n_added * probabilities[:, first] * probabilities[:, second]
    gradient[..., 0] += added - n_added * probabilities
    moments[:, 0, 0] += n_added[:, 0]

    # Off the diagonal, the information is minus the pairs' sums. Each of its rows sums to zero.
    information = -(pairs + pairs.swapaxes(1, 2))
    diagonal = np.arange(n_outcomes)
    information[:, diagonal, diagonal] = -information.sum(axis=2)
    return Derivatives(gradient, information.swapaxes(2, 3), moments)


def separated_outcomes(counts: Floats, derivatives: Derivatives) -> Array:
    """Mark the outcomes that the covariates predict perfectly, so that their information vanishes."""
    totals = counts.sum(axis=1, keepdims=True)
    without_slopes = counts * ratio(totals - counts, totals)

    # In units of the design's spread. A direction in which it has none must not pass for the weakest.
    moments = derivatives.moments
    roots = inverse_roots(ratio(moments, moments[:, :1, :1]))[:, None]
    is_unused = ~roots.any(axis=-2, keepdims=True)
    filler = np.eye(moments.shape[1]) * is_unused * totals[..., None, None]
    of_each_outcome = np.einsum("ijajb->ijab", derivatives.information)
    weakest = np.linalg.eigvalsh(roots.mT @ of_each_outcome @ roots + filler)[..., 0]

    threshold = np.minimum(_SEPARATED * without_slopes, 1 + 1e-5 * totals)
    return (weakest < threshold) & (without_slopes > 0.1)
