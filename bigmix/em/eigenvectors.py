"""The leading eigenvectors of a covariance that is known only by its products, each of which costs a pass.

SciPy's solvers must be told beforehand how many vectors to find. Here the eigenvalues decide that as they come in, and
the block grows with no pass lost.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bigmix import limits
from bigmix.kernels.memory import Floats

_OVERSAMPLING = 10
_MOST_PASSES = 12
# Of a residual, relative to its eigenvalue.
_TOLERANCE = 1e-5


class Eigenvectors(NamedTuple):
    values: Floats
    """The eigenvalues, from the greatest down. There may be more than were wanted."""
    vectors: Floats
    """One in each row."""
    n_passes: int


def _orthogonal_to(basis: Floats, vectors: Floats) -> Floats:
    """Make the rows orthonormal, and at right angles to `basis`. Twice is enough, even if they nearly lie within it."""
    for _ in range(2):
        remainders = vectors - vectors @ basis.T @ basis
        vectors = np.linalg.qr(remainders.T).Q.T
    return vectors


def _are_exact(values: Floats, residuals: Floats, n_wanted: int) -> bool:
    if len(residuals) < n_wanted:
        return False
    errors = np.linalg.norm(residuals[:n_wanted], axis=1)
    return bool((errors <= _TOLERANCE * values[:n_wanted] + 1e-13 * values[0]).all())


def leading_eigenvectors(
    times: Callable[[Floats], Floats], size: int, n_wanted: Callable[[Floats], int], most_passes: int = _MOST_PASSES
) -> Eigenvectors:
    """Run block Lanczos from a random start. `times` multiplies rows by the covariance.

    `n_wanted` tells from the leading eigenvalues how many are needed, which may be more than it was given.
    """
    rng = np.random.default_rng(0)
    values = np.empty(0)
    basis = np.empty((0, size))
    products = np.empty((0, size))
    residuals = np.empty((0, size))
    n_passes = 0
    n_passes_at_width = 0
    while True:
        n = min(n_wanted(values), size)
        limits.AXIS_ENTRIES.require(n * size)
        is_out_of_passes = n_passes_at_width >= most_passes and len(values) >= n
        if _are_exact(values, residuals, n) or len(basis) == size or is_out_of_passes:
            return Eigenvectors(np.maximum(values, 0.0), basis, n_passes)
        if len(residuals) < n:
            n_passes_at_width = 0

        width = min(n + _OVERSAMPLING, size - len(basis))
        random_rows = rng.normal(size=(max(width - len(residuals), 0), size))
        block = _orthogonal_to(basis, np.vstack([residuals[:width], random_rows]))
        basis = np.vstack([basis, block])
        products = np.vstack([products, times(block)])
        n_passes += 1
        n_passes_at_width += 1

        # Rayleigh-Ritz: the best vectors within the basis replace it.
        n_kept = 2 * (n + _OVERSAMPLING)
        ritz = np.linalg.eigh(basis @ products.T)
        values = ritz.eigenvalues[::-1][:n_kept]
        rotation = ritz.eigenvectors[:, ::-1][:, :n_kept].T
        basis = rotation @ basis
        products = rotation @ products
        residuals = products[:width] - values[:width, None] * basis[:width]
