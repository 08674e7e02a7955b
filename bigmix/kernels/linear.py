"""Exponential families: a log-density is linear in a few terms of each value, whose sums are the statistics.

The terms of a tile are rows, in a multiple of four. All are zero for a missing value.
"""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.elementary import log, sine_and_cosine
from bigmix.kernels.loads import at, load, load_wide, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.products import add_block_products, add_row_products
from bigmix.kernels.simd import LANES, WIDE, fill_wide, fma, where

IMPOSSIBLE = -1e300
"""Stands for a coefficient of -inf, whose product with a zero would be NaN."""


@kernel
def linear_forms(terms: Floats, coefficients: Floats, out: Floats) -> None:
    """out = coefficients @ terms; two components at a time share each load."""
    last = len(coefficients) - 1
    for column in range(0, terms.shape[1], WIDE):
        for k in range(0, last + 1, 2):
            other = min(k + 1, last)
            first, second = fill_wide(0.0), fill_wide(0.0)
            for i in range(coefficients.shape[1]):
                x = load_wide(terms, i, column)
                first, second = fma(x, at(coefficients, k, i), first), fma(x, at(coefficients, other, i), second)
            store(out, k, column, where(first > IMPOSSIBLE / 2, first, -np.inf))
            store(out, other, column, where(second > IMPOSSIBLE / 2, second, -np.inf))


@kernel
def add_term_sums(terms: Floats, weights: Floats, sums: Floats) -> None:
    """sums += weights @ terms.T"""
    n_blocked = len(weights) // 4 * 4
    n = terms.shape[1]
    for j in range(0, len(terms), 4):
        for k in range(0, n_blocked, 4):
            add_block_products(weights, k, terms, j, n, sums, k)
        for k in range(n_blocked, len(weights)):
            add_row_products(weights, k, terms, j, n, sums, k)


@kernel
def bernoulli_terms(tile: Floats, terms: Floats) -> None:
    """Fill two blocks of rows: whether each value is one, and whether it is zero."""
    for i in range(len(tile)):
        for column in range(0, tile.shape[1], LANES):
            x = load(tile, i, column)
            store(terms, i, column, where(x == 1.0, 1.0, 0.0))
            store(terms, len(tile) + i, column, where(x == 0.0, 1.0, 0.0))


@kernel
def gamma_terms(tile: Floats, terms: Floats) -> None:
    """Fill four blocks of rows: whether each value is positive, the value, its log, and whether it is zero."""
    d = len(tile)
    for i in range(d):
        for column in range(0, tile.shape[1], WIDE):
            x = load_wide(tile, i, column)
            is_tiny = x < 1e-300  # `log` takes no subnormal number.
            logs = log(where(is_tiny, x * 2.0**100, x)) - where(is_tiny, 100 * np.log(2.0), 0.0)
            store(terms, i, column, where(x > 0.0, 1.0, 0.0))
            store(terms, d + i, column, where(x > 0.0, x, 0.0))
            store(terms, 2 * d + i, column, where(x > 0.0, logs, 0.0))
            store(terms, 3 * d + i, column, where(x == 0.0, 1.0, 0.0))


@kernel
def von_mises_terms(tile: Floats, terms: Floats) -> None:
    """Fill three blocks of rows: whether each value is there, its cosine, and its sine."""
    d = len(tile)
    for i in range(d):
        for column in range(0, tile.shape[1], WIDE):
            x = load_wide(tile, i, column)
            sine, cosine = sine_and_cosine(x)
            store(terms, i, column, where(x == x, 1.0, 0.0))
            store(terms, d + i, column, where(x == x, cosine, 0.0))
            store(terms, 2 * d + i, column, where(x == x, sine, 0.0))
