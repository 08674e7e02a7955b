"""The leading eigenvectors of a covariance that is known only by its products, each of which costs a pass."""

from collections.abc import Callable

import numpy as np

from bigmix import limits
from bigmix.kernels.memory import Floats

_OVERSAMPLING, _MOST_PASSES = 10, 12
# Of a residual, relative to its eigenvalue.
_TOLERANCE = 1e-5


def _beyond(vectors: Floats, basis: Floats) -> Floats:
    """Orthonormal rows at right angles to `basis`. Twice is enough, even if they nearly lie within it."""
    for _ in range(2):
        vectors = np.linalg.qr((vectors - vectors @ basis.T @ basis).T)[0].T
    return vectors


def leading_eigenvectors(
    times: Callable[[Floats], Floats], size: int, n_wanted: Callable[[Floats], int]
) -> tuple[Floats, Floats, int]:
    """Eigenvalues, their vectors as rows, and the number of passes, by block Lanczos from a random start.

    `n_wanted` tells from the leading eigenvalues how many are needed, which may be more than it was given.
    """
    rng, values, n_passes, n_since = np.random.default_rng(0), np.empty(0), 0, 0
    basis = images = residuals = np.empty((0, size))
    while True:
        n = min(n_wanted(values), size)
        limits.AXIS_ENTRIES.require(n * size)
        errors = np.linalg.norm(residuals[:n], axis=1)
        is_exact = len(errors) == n and (errors <= _TOLERANCE * values[:n] + 1e-13 * values[0]).all()
        if is_exact or len(basis) == size or (n_since >= _MOST_PASSES and len(values) >= n):
            return np.maximum(values, 0.0), basis, n_passes
        width, n_since = min(n + _OVERSAMPLING, size - len(basis)), n_since + 1 if len(residuals) >= n else 1
        block = _beyond(np.vstack([residuals[:width], rng.normal(size=(max(width - len(residuals), 0), size))]), basis)
        basis, images, n_passes = np.vstack([basis, block]), np.vstack([images, times(block)]), n_passes + 1
        values, turns = (each[..., ::-1][..., : 2 * (n + _OVERSAMPLING)] for each in np.linalg.eigh(basis @ images.T))
        basis, images = turns.T @ basis, turns.T @ images
        residuals = images[:width] - values[:width, None] * basis[:width]
