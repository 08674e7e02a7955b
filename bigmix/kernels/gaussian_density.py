"""Gaussian log-densities of a tile. The mean is always subtracted first."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.memory import Floats, scratch
from bigmix.kernels.simd import WIDE, Lanes, fill_wide, fma, load_wide, maximum, store


@step
def _log_density(distance: Lanes, constant: float) -> Lanes:
    # Only an overflow makes a NaN here, and then the density is below every float.
    return maximum(fma(distance, -0.5, constant), -np.inf)


@step
def _solve_one(tile: Floats, column: int, means: Floats, factors: Floats, k: int, f: int, i: int, y: Floats) -> Lanes:
    row = load_wide(tile, i, column) - means[k, i]
    for j in range(i):
        row = fma(load_wide(y, j, 0), factors[f, i, j], row)
    store(y, i, 0, row)
    return row * factors[f, i, i]


@kernel
def triangular_log_density(tile: Floats, means: Floats, factors: Floats, constants: Floats, out: Floats) -> None:
    """Full or tied covariances, by forward substitution with factors from `pack_factors`.

    Four rows are solved together, so that each solved row is loaded once for the four. The odd
    rows go first, where they are shortest.
    """
    n_features = tile.shape[0]
    odd = n_features % 4
    y = scratch(n_features, WIDE)
    for column in range(0, tile.shape[1], WIDE):
        for k in range(len(means)):
            f = k if len(factors) > 1 else 0
            distance = fill_wide(0.0)
            for i in range(odd):
                z = _solve_one(tile, column, means, factors, k, f, i, y)
                distance = fma(z, z, distance)
            for i in range(odd, n_features, 4):
                a = load_wide(tile, i, column) - means[k, i]
                b = load_wide(tile, i + 1, column) - means[k, i + 1]
                c = load_wide(tile, i + 2, column) - means[k, i + 2]
                d = load_wide(tile, i + 3, column) - means[k, i + 3]
                u = np.uint64(i)
                u1, u2, u3 = u + np.uint64(1), u + np.uint64(2), u + np.uint64(3)
                for j in range(u):
                    solved = load_wide(y, j, 0)
                    a = fma(solved, factors[f, u, j], a)
                    b = fma(solved, factors[f, u1, j], b)
                    c = fma(solved, factors[f, u2, j], c)
                    d = fma(solved, factors[f, u3, j], d)
                b = fma(a, factors[f, u1, u], b)
                c = fma(b, factors[f, u2, u1], fma(a, factors[f, u2, u], c))
                d = fma(b, factors[f, u3, u1], fma(a, factors[f, u3, u], d))
                d = fma(c, factors[f, u3, u2], d)
                store(y, i, 0, a)
                store(y, i + 1, 0, b)
                store(y, i + 2, 0, c)
                store(y, i + 3, 0, d)
                a, b = a * factors[f, u, u], b * factors[f, u1, u1]
                c, d = c * factors[f, u2, u2], d * factors[f, u3, u3]
                distance = fma(d, d, fma(c, c, fma(b, b, fma(a, a, distance))))
            store(out, k, column, _log_density(distance, constants[k]))


def pack_factors(cholesky: Floats) -> Floats:
    """Factors L as the kernel reads them: -L_ij / L_jj below the diagonal, and 1 / L_jj on it.

    The kernel then solves with a unit diagonal, and no row waits for a scaling of the one before.
    """
    diagonal = np.diagonal(cholesky, axis1=1, axis2=2)
    packed = -cholesky / diagonal[:, None, :]
    index = np.arange(cholesky.shape[1])
    packed[:, index, index] = 1 / diagonal
    return packed


@kernel
def diagonal_log_density(tile: Floats, means: Floats, inverse_widths: Floats, constants: Floats, out: Floats) -> None:
    """Diagonal or spherical covariances; two components at a time share each load."""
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
