"""Least squares and Newton steps from sums of products, for many small problems at once."""

from functools import cache

import numpy as np

from bigmix.emissions.support.effects import Effects
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.parameters import ratio

# In a matrix with a unit diagonal, a smaller eigenvalue is rounding.
_SINGULAR = 1e-12
# How far one step may move a linear predictor, as a root mean square: this much, and half of what the slopes do.
_REACH = 2.0


@cache
def _places(size: int) -> Integers:
    """Give the place of each entry of a symmetric matrix in its packed upper triangle."""
    places = np.zeros((size, size), np.int64)
    places[np.triu_indices(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(places, places.T)


def unpacked(products: Floats, n_covariates: int) -> Floats:
    """Turn sums of a design's products, along the last axis, into symmetric matrices."""
    return products[..., _places(n_covariates + 1)]


def inverse_roots(matrices: Floats, diagonals: Floats | None = None) -> Floats:
    """Find R such that R @ R.T is each matrix's inverse, but zero in the directions in which it is singular.

    Those are judged against `diagonals`, which are by default the matrix's.
    """
    if diagonals is None:
        diagonals = matrices.diagonal(0, -2, -1)
    scales = np.sqrt(ratio(np.ones(1), diagonals))[..., None]
    spectrum, vectors = np.linalg.eigh(matrices * scales * scales.mT)
    return vectors * scales / np.sqrt(np.where(spectrum > _SINGULAR, spectrum, np.inf))[..., None, :]


def newton_step(gradient: Floats, information: Floats, moments: Floats, slopes: Floats, is_free: Array) -> Floats:
    """Take a damped Newton step for J linear predictors, each with an intercept and P slopes. Q is P + 1.

    `gradient` is (..., J, Q), `information` (..., J, Q, J, Q), and `moments` (..., Q, Q) are the design's. A predictor
    is damped in proportion to its gradient, which bounds its step, and leaves Newton's own near the maximum.
    """
    *lead, j, q = gradient.shape
    moments = ratio(moments, moments[..., :1, :1])
    gradient = gradient * is_free

    steepness = np.hypot.reduce(gradient @ inverse_roots(moments), axis=-1)
    sizes = np.sqrt(np.abs(np.vecdot(slopes @ moments[..., 1:, 1:], slopes)))
    damping = np.einsum("...j,jl,...ab->...jalb", steepness / (_REACH + sizes / 2), np.eye(j), moments)

    mask = np.broadcast_to(is_free, gradient.shape).reshape(*lead, j * q, 1)
    damped = (information + damping).reshape(*lead, j * q, j * q)
    roots = inverse_roots(damped * mask * mask.mT) * mask
    return (roots @ (roots.mT @ gradient.reshape(mask.shape))).reshape(gradient.shape)


def tempered(step: Floats, effects: Effects) -> Floats:
    """Shorten a long step of an indicator's slope, which moves its few rows far more than its deviation says."""
    is_indicator = np.isclose(effects.deviations**2, effects.centre * (1 - effects.centre), rtol=1e-6, atol=0)
    return np.where(np.append(False, is_indicator), np.copysign(np.log1p(np.abs(step)), step), step)
