"""Gaussians whose means move with covariates. `slopes` has a row for each component and feature, padded to fours.

The first two kernels do all of the work for a few features with no gaps, on residuals that never leave the nearest
cache. The others give the ordinary kernels what they lack.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.effects import STRIP, fill_products
from bigmix.kernels.loads import add_to, at, load, load_wide, store
from bigmix.kernels.memory import Floats, scratch
from bigmix.kernels.products import add_block_products, add_row_products
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, fma, four_totals, maximum, total

MOST_FEATURES = 8


@step
def _subtract(values: Floats, start: int, width: int, design: Floats, slopes: Floats, first: int, out: Floats) -> None:
    """out[:, :width] = values - slopes @ covariates, from column `start` and the row `first` of slopes."""
    last = len(design) - 1
    for i in range(len(values)):
        for p in range(0, last, 4):
            a, b = -at(slopes, first + i, p), -at(slopes, first + i, p + 1)
            c, d = -at(slopes, first + i, p + 2), -at(slopes, first + i, p + 3)
            q, r, s = min(p + 2, last), min(p + 3, last), min(p + 4, last)
            for to in range(0, width, WIDE):
                x = load_wide(out, i, to) if p else load_wide(values, i, start + to)
                x = fma(load_wide(design, q, start + to), b, fma(load_wide(design, p + 1, start + to), a, x))
                store(out, i, to, fma(load_wide(design, s, start + to), d, fma(load_wide(design, r, start + to), c, x)))


@kernel
def sloped_log_density(
    tile: Floats, design: Floats, slopes: Floats, means: Floats, roots: Floats, constants: Floats, out: Floats
) -> None:
    """Compute the log-densities of the residuals.

    `roots` has a row for each component and feature: that of a Cholesky factor, or else only its diagonal.
    """
    d = len(tile)
    residuals = scratch(d, STRIP)
    is_full = roots.shape[1] > 1
    for start in range(0, tile.shape[1], STRIP):
        width = min(STRIP, tile.shape[1] - start)
        for k in range(len(means)):
            _subtract(tile, start, width, design, slopes, k * d, residuals)
            for i in range(d):
                mean, inverse = at(means, k, i), 1.0 / at(roots, k * d + i, i * is_full)
                for c in range(0, width, WIDE):
                    x = load_wide(residuals, i, c) - mean
                    for j in range(i * is_full):
                        x = fma(load_wide(residuals, j, c), -at(roots, k * d + i, j), x)
                    store(residuals, i, c, x * inverse)
            for c in range(0, width, WIDE):
                distance = fill_wide(0.0)
                for i in range(d):
                    distance = fma(load_wide(residuals, i, c), load_wide(residuals, i, c), distance)
                store(out, k, start + c, maximum(fma(distance, -0.5, constants[k]), -np.inf))


@kernel
def sloped_moments(
    tile: Floats,
    design: Floats,
    slopes: Floats,
    means: Floats,
    weights: Floats,
    first: Floats,
    second: Floats,
    cross: Floats,
    of_design: Floats,
    products: Floats,
    weighting: Floats,
) -> None:
    """Add the residuals' moments, their products with the covariates, and the sums of `add_weighted_products`.

    `second` has a row for each component or, for whole matrices, a block of rows.
    """
    n_components, d = means.shape
    is_full = len(second) > len(means)
    residuals = scratch(MOST_FEATURES, STRIP)
    weighted = scratch(1, STRIP)
    for start in range(0, tile.shape[1], STRIP):
        width = fill_products(design, start, products)
        for k in range(n_components):
            for c in range(0, width, WIDE):
                store(weighting, k % 4, c, load_wide(weights, k, start + c))
            for j in range(0, len(products) if k % 4 == 3 else 0, 4):
                add_block_products(weighting, 0, products, j, width, of_design, k - 3)
            for j in range(0, len(products) if k >= n_components // 4 * 4 else 0, 4):
                add_row_products(weighting, k % 4, products, j, width, of_design, k)
            _subtract(tile, start, width, design, slopes, k * d, residuals)
            for i in range(d):
                linear, square, mean = fill_wide(0.0), fill_wide(0.0), at(means, k, i)
                for c in range(0, width, WIDE):
                    x = load_wide(residuals, i, c) - mean
                    share = x * load_wide(weighting, k % 4, c)
                    store(residuals, i, c, x)
                    store(weighted, 0, c, share)
                    linear, square = linear + share, fma(share, x, square)
                add_to(first, k, i, total(linear))
                for p in range(0, cross.shape[1], 4):
                    add_row_products(weighted, 0, products[1:], p, width, cross, k * d + i)
                for j in range(0, i + 1 if is_full else 0, 4):
                    add_row_products(weighted, 0, residuals, j, width, second, k * second.shape[1] + i)
                if not is_full:
                    add_to(second, k, i, total(square))


@kernel
def subtract_effects(values: Floats, design: Floats, slopes: Floats, k: int, out: Floats) -> None:
    """Give the values less component k's effects."""
    _subtract(values, 0, values.shape[1], design, slopes, k * len(values), out)


@kernel
def add_cross_products(values: Floats, means: Floats, design: Floats, weights: Floats, sums: Floats) -> None:
    """sums += (weights * (values - means.T)) @ covariates.T, for one component. `sums` has its columns in fours."""
    last = len(design) - 1
    for i in range(len(values)):
        for p in range(1, last + 1, 4):
            a = b = c = d = fill(0.0)
            q, r, s, mean = min(p + 1, last), min(p + 2, last), min(p + 3, last), at(means, 0, i)
            for column in range(0, values.shape[1], LANES):
                x = (load(values, i, column) - mean) * load(weights, 0, column)
                a, b = fma(x, load(design, p, column), a), fma(x, load(design, q, column), b)
                c, d = fma(x, load(design, r, column), c), fma(x, load(design, s, column), d)
            add_to(sums, i, p - 1, four_totals((a, b, c, d)))
