"""What regressions and logits need of a tile.

A *design* has a row of ones, and then a row for each covariate, less its centre. Its *products* are those of each pair
of its rows, in the order of `np.triu_indices`; so they begin with the design itself.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.loads import add_to, at, load, load_wide, store
from bigmix.kernels.memory import Floats, Integers, lent, padded
from bigmix.kernels.products import add_block_products, add_row_products, row_total
from bigmix.kernels.simd import LANES, WIDE, Lanes, fill, fill_wide, fma, four_totals, maximum, minimum, where

_STRIP = 9 * 32


def n_products(n_covariates: int) -> int:
    """Rounded up to a multiple of four."""
    return padded((n_covariates + 1) * (n_covariates + 2) // 2, 4)


def strips(n_covariates: int, n_rows: int = 4) -> tuple[Floats, Floats]:
    """Scratch for the products, and for the rows that weight them."""
    return lent("products", n_products(n_covariates), _STRIP), lent("weighting", n_rows, _STRIP)


@step
def _effect(design: Floats, slopes: Floats, row: int, column: int) -> Lanes:
    effect = fill_wide(0.0)
    for p in range(slopes.shape[1]):
        effect = fma(load_wide(design, p + 1, column), at(slopes, row, p), effect)
    return effect


@step
def _fill_products(design: Floats, start: int, products: Floats) -> int:
    """Gives the strip's width."""
    n, width = 0, min(_STRIP, design.shape[1] - start)
    for a in range(len(design)):
        for b in range(a, len(design)):
            for c in range(0, width, WIDE):
                store(products, n, c, load_wide(design, a, start + c) * load_wide(design, b, start + c))
            n += 1
    products[n:] = 0.0
    return width


@kernel
def add_weighted_products(design: Floats, weights: Floats, sums: Floats, products: Floats, own: Floats) -> None:
    """sums += weights @ products.T, where `sums` has its rows in fours."""
    for start in range(0, design.shape[1], _STRIP):
        width = _fill_products(design, start, products)
        for k in range(0, len(weights), 4):
            for i in range(4):
                for c in range(0, width, WIDE):
                    store(own, i, c, load_wide(weights, min(k + i, len(weights) - 1), start + c))
            for j in range(0, len(products), 4):
                add_block_products(own, 0, products, j, width, sums, k)


@kernel
def subtract_effects(values: Floats, design: Floats, slopes: Floats, out: Floats) -> None:
    """out = values - slopes @ covariates"""
    for column in range(0, values.shape[1], WIDE):
        for i in range(len(values)):
            store(out, i, column, load_wide(values, i, column) - _effect(design, slopes, i, column))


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


@step
def _rate(rate: float, effect: Lanes) -> Lanes:
    """Finite, so that a weight of zero cancels it."""
    return minimum(exp(minimum(effect, 700.0)) * rate, 1e200)


@kernel
def poisson_regression_log_density(
    tile: Floats, design: Floats, rates: Floats, slopes: Floats, log_peaks: Floats, out: Floats
) -> None:
    """As `poisson_log_density`. `slopes` has a row for each component and feature."""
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
    own: Floats,
) -> None:
    """For each component and feature: the design, weighted by the counts; and its products, by the rates."""
    for start in range(0, design.shape[1], _STRIP):
        width = _fill_products(design, start, products)
        for row in range(len(slopes)):
            k, i = divmod(row, len(tile))
            for c in range(0, width, WIDE):
                x, weight = load_wide(tile, i, start + c), load_wide(weights, k, start + c)
                rate = _rate(at(rates, k, i), _effect(design, slopes, row, start + c))
                store(own, 0, c, (where(x == x, x * weight, 0.0), where(x == x, rate * weight, 0.0)))
            for j in range(0, observed.shape[1], 4):
                add_row_products(own, 0, products, j, width, observed, row)
            for j in range(0, len(products), 4):
                add_row_products(own, 1, products, j, width, expected, row)


@kernel
def logit_probabilities(design: Floats, intercepts: Floats, slopes: Floats, out: Floats, logs: Floats) -> None:
    """Of each logit and outcome, as rows. `intercepts` is (logits, outcomes)."""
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
    own: Floats,
) -> None:
    """From the weight of each outcome of each logit, as rows. Each logit has rows of the last two sums in fours.

    `gradient` gets the design, weighted by each outcome's excess over its expectation. `pairs` gets the products,
    weighted by the logit's total n, and then by n p[j] p[l] for each j < l.
    """
    n_logits, k = counts.shape
    n_excesses, n_pairs = len(gradient) // n_logits, len(pairs) // n_logits
    own[:] = 0.0
    for start in range(0, design.shape[1], _STRIP):
        width = _fill_products(design, start, products)
        for i in range(n_logits):
            for c in range(0, width, WIDE):
                n, row = fill_wide(0.0), n_excesses
                for j in range(k):
                    n += load_wide(outcomes, i * k + j, start + c)
                store(own, row, c, n)
                for j in range(k):
                    expected = n * load_wide(probabilities, i * k + j, start + c)
                    store(own, j, c, load_wide(outcomes, i * k + j, start + c) - expected)
                    for other in range(j + 1, k):
                        row += 1
                        store(own, row, c, expected * load_wide(probabilities, i * k + other, start + c))
            for row in range(0, n_excesses, 4):
                for j in range(0, gradient.shape[1], 4):
                    add_block_products(own, row, products, j, width, gradient, i * n_excesses + row)
            for row in range(0, n_pairs, 4):
                for j in range(0, len(products), 4):
                    add_block_products(own, n_excesses + row, products, j, width, pairs, i * n_pairs + row)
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
