"""What regressions and logits need of a tile.

A *design* has a row of ones, and then a row for each covariate, less its centre. Its *products* are those of each pair
of its rows, in the order of `np.triu_indices`; so they begin with the design itself.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.loads import add_to, at, load_wide, store
from bigmix.kernels.memory import Floats, Integers, lent, padded
from bigmix.kernels.products import add_block_products, add_row_products, row_total
from bigmix.kernels.simd import WIDE, Lanes, fill_wide, fma, maximum, minimum, total, where

STRIP = 5 * 32
"""The columns that a kernel keeps in the nearest cache."""


def n_products(n_covariates: int) -> int:
    """Count the rows of the products, in fours, with room to read the covariates in fours too."""
    n_pairs = (n_covariates + 1) * (n_covariates + 2) // 2
    return padded(max(n_pairs, 5), 4)


def strips(n_covariates: int, n_rows: int = 4) -> tuple[Floats, Floats]:
    """Borrow scratch for a strip of the products, and for the rows that weight them."""
    return lent("products", n_products(n_covariates), STRIP), lent("weighting", n_rows, STRIP)


@step
def _effect(design: Floats, slopes: Floats, row: int, column: int) -> Lanes:
    effect = fill_wide(0.0)
    for p in range(slopes.shape[1]):
        effect = fma(load_wide(design, p + 1, column), at(slopes, row, p), effect)
    return effect


@step
def fill_products(design: Floats, start: int, products: Floats) -> int:
    """Compute the products of the strip that begins at column `start`, and return its width."""
    n = 0
    width = min(STRIP, design.shape[1] - start)
    for a in range(len(design)):
        for b in range(a, len(design)):
            for c in range(0, width, WIDE):
                store(products, n, c, load_wide(design, a, start + c) * load_wide(design, b, start + c))
            n += 1
    products[n:] = 0.0
    return width


@kernel
def centre_rows(values: Floats, centre: Floats, design: Floats, first: int) -> bool:
    """Centre the covariates from `first` on, into their rows of the design. Return whether all are finite."""
    probe = fill_wide(0.0)
    for i in range(len(values)):
        for column in range(0, values.shape[1], WIDE):
            offset = load_wide(values, i, column) - centre[first + i]
            store(design, 1 + first + i, column, offset)
            probe = fma(offset, 0.0, probe)
    return total(probe) == 0.0


@kernel
def add_weighted_products(design: Floats, weights: Floats, sums: Floats, products: Floats, weighting: Floats) -> None:
    """sums += weights @ products.T, where `sums` has its rows in fours."""
    for start in range(0, design.shape[1], STRIP):
        width = fill_products(design, start, products)
        for k in range(0, len(weights), 4):
            for i in range(4):
                for c in range(0, width, WIDE):
                    store(weighting, i, c, load_wide(weights, min(k + i, len(weights) - 1), start + c))
            for j in range(0, len(products), 4):
                add_block_products(weighting, 0, products, j, width, sums, k)


@step
def _rate(rate: float, effect: Lanes) -> Lanes:
    """Multiply a rate by exp(effect). The result is finite, so that a weight of zero cancels it."""
    return minimum(exp(minimum(effect, 700.0)) * rate, 1e200)


@kernel
def poisson_regression_log_density(
    tile: Floats, design: Floats, rates: Floats, slopes: Floats, log_peaks: Floats, out: Floats
) -> None:
    """Do as `poisson_log_density`, for rates with effects. `slopes` has a row for each component and feature."""
    log_rates = np.log(rates)
    for column in range(0, tile.shape[1], WIDE):
        for k in range(len(rates)):
            value = load_wide(log_peaks, 0, column)
            for i in range(len(tile)):
                x, effect = load_wide(tile, i, column), _effect(design, slopes, k * len(tile) + i, column)
                rate = _rate(at(rates, k, i), effect)
                is_tiny = rate < 1e-200
                ratio = maximum(x, 1.0) / where(is_tiny, 1.0, rate)
                rest = where(
                    is_tiny, (effect + (at(log_rates, k, i) + 1.0)) * x * -1.0, fma(ratio, 0.0 - rate, x) - (x - rate)
                )
                value -= where(x > 0.0, fma(x, log(ratio), rest), where(x == 0.0, rate, 0.0))
            store(out, k, column, maximum(value, -np.inf))


@kernel
def add_poisson_sums(
    tile: Floats,
    design: Floats,
    rates: Floats,
    slopes: Floats,
    weights: Floats,
    observed: Floats,
    expected: Floats,
    products: Floats,
    weighting: Floats,
) -> None:
    """Add to `observed` the design weighted by the counts, and to `expected` its products weighted by the rates.

    Both have a row for each component and feature.
    """
    for start in range(0, design.shape[1], STRIP):
        width = fill_products(design, start, products)
        for row in range(len(slopes)):
            k, i = divmod(row, len(tile))
            for c in range(0, width, WIDE):
                x, weight = load_wide(tile, i, start + c), load_wide(weights, k, start + c)
                rate = _rate(at(rates, k, i), _effect(design, slopes, row, start + c))
                store(weighting, 0, c, (where(x == x, x * weight, 0.0), where(x == x, rate * weight, 0.0)))
            for j in range(0, observed.shape[1], 4):
                add_row_products(weighting, 0, products, j, width, observed, row)
            for j in range(0, len(products), 4):
                add_row_products(weighting, 1, products, j, width, expected, row)


@kernel
def logit_probabilities(design: Floats, intercepts: Floats, slopes: Floats, out: Floats, logs: Floats) -> None:
    """Give the probabilities and their logs, with a row for each logit and outcome.

    `intercepts` is (logits, outcomes).
    """
    n_logits, k = intercepts.shape
    for column in range(0, design.shape[1], WIDE):
        for i in range(n_logits):
            peak, mass = fill_wide(-np.inf), fill_wide(0.0)
            for j in range(k):
                logit = _effect(design, slopes, i * k + j, column) + at(intercepts, i, j)
                store(logs, i * k + j, column, logit)
                peak = maximum(logit, peak)
            for row in range(i * k, (i + 1) * k):
                share = exp(load_wide(logs, row, column) - peak)
                store(out, row, column, share)
                mass += share
            scale, log_mass = 1.0 / mass, log(mass)
            for row in range(i * k, (i + 1) * k):
                store(out, row, column, load_wide(out, row, column) * scale)
                store(logs, row, column, (load_wide(logs, row, column) - peak) - log_mass)


@kernel
def add_logit_sums(
    design: Floats,
    probabilities: Floats,
    outcomes: Floats,
    counts: Floats,
    gradient: Floats,
    pairs: Floats,
    products: Floats,
    weighting: Floats,
) -> None:
    """Add the sums of a Newton step. `outcomes` has a row of weights for each logit and outcome.

    `gradient` gets the design, weighted by each outcome's excess over its expectation. `pairs` gets the products,
    weighted by the logit's total n, and then by n p[j] p[l] for each j < l. In both, a logit has its rows in fours.
    """
    n_logits, k = counts.shape
    n_excesses = len(gradient) // n_logits
    n_pairs = len(pairs) // n_logits
    weighting[:] = 0.0
    for start in range(0, design.shape[1], STRIP):
        width = fill_products(design, start, products)
        for i in range(n_logits):
            for c in range(0, width, WIDE):
                n, row = fill_wide(0.0), n_excesses
                for j in range(k):
                    n += load_wide(outcomes, i * k + j, start + c)
                store(weighting, row, c, n)
                for j in range(k):
                    expected = n * load_wide(probabilities, i * k + j, start + c)
                    store(weighting, j, c, load_wide(outcomes, i * k + j, start + c) - expected)
                    for other in range(j + 1, k):
                        row += 1
                        store(weighting, row, c, expected * load_wide(probabilities, i * k + other, start + c))
            for row in range(0, n_excesses, 4):
                for j in range(0, gradient.shape[1], 4):
                    add_block_products(weighting, row, products, j, width, gradient, i * n_excesses + row)
            for row in range(0, n_pairs, 4):
                for j in range(0, len(products), 4):
                    add_block_products(weighting, n_excesses + row, products, j, width, pairs, i * n_pairs + row)
    for row in range(len(outcomes)):
        add_to(counts, row // k, row % k, row_total(outcomes, row, outcomes.shape[1]))


@kernel
def autoregress(values: Floats, labels: Integers, slopes: Floats, centre: Floats, lags: Floats) -> None:
    """Add the effects of their lags to `values` (sequences, steps, features). `lags` are carried on in place."""
    d = values.shape[2]
    for s in range(len(values)):
        for t in range(values.shape[1]):
            for i in range(d):
                for p in range(len(centre)):
                    if slopes[labels[s, t], i, p]:
                        values[s, t, i] += slopes[labels[s, t], i, p] * (lags[s, p] - centre[p])
            for p in range(len(centre) - 1, -1, -1):
                lags[s, p] = lags[s, p - d] if p >= d else values[s, t, p]
