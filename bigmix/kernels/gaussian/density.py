"""Gaussian log-densities of a tile. The mean is always subtracted first."""

from functools import cache

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.gaussian.gaps import STRIP, Fillings, fill_gaps
from bigmix.kernels.loads import at, load_wide, store
from bigmix.kernels.memory import Floats, Integers, lent
from bigmix.kernels.simd import WIDE, Lanes, fill_wide, fma, maximum


@step
def _log_density(distance: Lanes, constant: float) -> Lanes:
    # Only an overflow makes a NaN here, and then the density is below every float.
    return maximum(fma(distance, -0.5, constant), -np.inf)


def triangular_log_density(
    tile: Floats, means: Floats, factors: Floats, constants: Floats, out: Floats, fillings: Fillings | None = None
) -> None:
    """Compute log-densities for full or tied covariances, by forward substitution with factors from `pack_factors`."""
    solved = lent("solved", 1, len(tile) * WIDE)
    _triangular_log_density(tile, means, factors, constants, out, solved, fillings)


@kernel
def _triangular_log_density(
    tile: Floats, means: Floats, factors: Floats, constants: Floats, out: Floats, y: Floats, fillings: Fillings | None
) -> None:
    """Solve four rows together, so that each solved row is loaded once for the four.

    The odd rows go first, where they are shortest.
    """
    n_features, width = tile.shape
    odd = n_features % 4
    for first in range(0, width, STRIP):
        for k in range(len(means)):
            f = k if len(factors) > 1 else 0
            if fillings is not None:
                fill_gaps(tile, fillings, k, first // STRIP, first // STRIP + 1)
            for column in range(first, first + STRIP if first + STRIP < width else width, WIDE):
                distance, p = fill_wide(0.0), 0
                for i in range(odd):
                    a = load_wide(tile, i, column) - at(means, k, i)
                    for j in range(i):
                        a = fma(load_wide(y, 0, j * WIDE), at(factors, f, p + j), a)
                    store(y, 0, i * WIDE, a)
                    a *= at(factors, f, p + i)
                    distance, p = fma(a, a, distance), p + i + 1
                for i in range(odd, n_features, 4):
                    a = load_wide(tile, i, column) - at(means, k, i)
                    b = load_wide(tile, i + 1, column) - at(means, k, i + 1)
                    c = load_wide(tile, i + 2, column) - at(means, k, i + 2)
                    d = load_wide(tile, i + 3, column) - at(means, k, i + 3)
                    for j in range(i):
                        solved = load_wide(y, 0, j * WIDE)
                        a = fma(solved, at(factors, f, p), a)
                        b = fma(solved, at(factors, f, p + 1), b)
                        c = fma(solved, at(factors, f, p + 2), c)
                        d = fma(solved, at(factors, f, p + 3), d)
                        p += 4
                    b = fma(a, at(factors, f, p + 1), b)
                    c = fma(b, at(factors, f, p + 4), fma(a, at(factors, f, p + 3), c))
                    d = fma(b, at(factors, f, p + 7), fma(a, at(factors, f, p + 6), d))
                    d = fma(c, at(factors, f, p + 8), d)
                    if i + 4 < n_features:
                        store(y, 0, i * WIDE, a)
                        store(y, 0, (i + 1) * WIDE, b)
                        store(y, 0, (i + 2) * WIDE, c)
                        store(y, 0, (i + 3) * WIDE, d)
                    a, b = a * at(factors, f, p), b * at(factors, f, p + 2)
                    c, d = c * at(factors, f, p + 5), d * at(factors, f, p + 9)
                    distance, p = fma(d, d, fma(c, c, fma(b, b, fma(a, a, distance)))), p + 10
                store(out, k, column, _log_density(distance, constants[k]))


@cache
def reading_order(n_features: int) -> Integers:
    """List the flat positions of a lower triangle, in the order that the kernel reads them."""
    positions = np.arange(n_features**2).reshape(n_features, n_features)
    odd = n_features % 4
    order = [positions[np.tril_indices(odd)]]
    for i in range(odd, n_features, 4):
        left_of_block = positions[i : i + 4, :i].T.ravel()
        diagonal_block = positions[i:, i:][np.tril_indices(4)]
        order += [left_of_block, diagonal_block]
    return np.concatenate(order)


def pack_factors(cholesky: Floats) -> Floats:
    """Pack each factor L as one stream: -L_ij / L_jj below the diagonal, and 1 / L_jj on it.

    The kernel then solves with a unit diagonal, and no row waits for a scaling of the one before.
    """
    diagonal = np.diagonal(cholesky, axis1=1, axis2=2)
    scaled = -cholesky / diagonal[:, None, :]
    index = np.arange(cholesky.shape[1])
    scaled[:, index, index] = 1 / diagonal
    return scaled.reshape(len(scaled), -1).take(reading_order(len(index)), axis=1)


@kernel
def diagonal_log_density(tile: Floats, means: Floats, inverse_widths: Floats, constants: Floats, out: Floats) -> None:
    """Compute log-densities for diagonal or spherical covariances. Two components at a time share each load."""
    last = len(means) - 1
    for column in range(0, tile.shape[1], WIDE):
        for k in range(0, last + 1, 2):
            other = min(k + 1, last)
            first, second = fill_wide(0.0), fill_wide(0.0)
            for i in range(tile.shape[0]):
                x = load_wide(tile, i, column)
                a = (x - means[k, i]) * inverse_widths[k, i]
                b = (x - means[other, i]) * inverse_widths[other, i]
                first, second = fma(a, a, first), fma(b, b, second)
            store(out, k, column, _log_density(first, constants[k]))
            store(out, other, column, _log_density(second, constants[other]))
