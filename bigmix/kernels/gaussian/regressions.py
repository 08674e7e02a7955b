"""For each pattern of gaps, the regression of its missing features on the others.

A table has a column for each component. Each of a pattern's M missing features has D + 1 + M rows of it: the slopes,
with the intercept in its own place; a term of the log-density; and its conditional covariances with the missing
features up to itself. `gaps` is the list that `find_gaps` makes.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.gaussian.missing import LOG_TWO_PI, eliminate
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Lanes, fill, fma, n_bits

MOST_FEATURES = 16
UNKNOWN = -(2**40)
"""The start of a pattern that is not in the table."""


@step
def _regress(
    features: Integers, n_observed: int, means: Floats, factor: Floats, term: Lanes, table: Floats, first: int, k: int
) -> None:
    """Fill a pattern's rows for the components from k on, by back substitution in the `factor` of `eliminate`."""
    d = features.size
    for i in range(n_observed, d):
        intercept = load(means, features[i], k)
        for j in range(d - 1, -1, -1):
            slope = fill(0.0)
            if j < n_observed:
                slope -= load(factor, i * d + j, 0)
                for m in range(j + 1, n_observed):
                    slope = fma(load(table, first + features[m], k), load(factor, m * d + j, 0), slope)
            elif j <= i:
                store(table, first + d + 1 + j - n_observed, k, load(factor, i * d + j, 0))
            store(table, first + features[j], k, slope)
            intercept -= slope * load(means, features[j], k)
        store(table, first + features[i], k, intercept)
        store(table, first + d, k, term if i == n_observed else fill(0.0))
        first += 2 * d + 1 - n_observed


@kernel
def enter_patterns(
    gaps: Integers, starts: Integers, means: Floats, covariances: Floats, constants: Floats, table: Floats
) -> bool:
    """Add the new patterns to the table, and point their gaps at them. Return False if the table is full.

    `starts[0]` counts the rows in use.
    `means` (D, K) and the dense `constants` (1, K) are padded as the table is, and `covariances` are `in_lanes`.
    """
    d = means.shape[0]
    factor = scratch(d * d, LANES)
    row = scratch(d, LANES)
    features = np.empty(d, np.int64)
    for gap in range(gaps.shape[0]):
        if at(gaps, gap, 3) >= 0:
            continue
        key = at(gaps, gap, 2)
        n_observed, size = d - n_bits(key), n_bits(key) * (d + 1 + n_bits(key))
        if starts[key] == UNKNOWN:
            if starts[0] + size > table.shape[0]:
                return False
            starts[key], starts[0] = starts[0], starts[0] + size
            for i in range(d):
                n_before = n_bits(key & ((1 << i) - 1))
                features[n_observed + n_before if (key >> i) & 1 else i - n_before] = i
            for k in range(0, table.shape[1], LANES):
                log_determinant = eliminate(covariances, k // LANES * d * d, features, n_observed, factor, row)
                term = (log_determinant + n_observed * LOG_TWO_PI) * -0.5 - load(constants, 0, k)
                _regress(features, n_observed, means, factor, term, table, starts[key], k)
        store(gaps, gap, 3, at(gaps, gap, 3) - UNKNOWN + starts[key])
    return True


@kernel
def conditional_means(gaps: Integers, filled: Floats, table: Floats, lanes: Floats, out: Floats) -> None:
    """Fill `out` (K, gaps) with each gap's mean given the observed features. `lanes` is room for a row of the table."""
    d = filled.shape[0]
    for gap in range(gaps.shape[0]):
        feature, column, first = at(gaps, gap, 0), at(gaps, gap, 1), at(gaps, gap, 3)
        for k in range(0, table.shape[1], LANES):
            even, odd = load(table, first + feature, k), load(table, first, k) * (at(filled, 0, column) * (d & 1))
            for j in range(d & 1, d, 2):
                even = fma(at(filled, j, column), load(table, first + j, k), even)
                odd = fma(at(filled, j + 1, column), load(table, first + j + 1, k), odd)
            store(lanes, 0, k, even + odd)
        for k in range(out.shape[0]):
            store(out, k, gap, at(lanes, 0, k))


@kernel
def add_terms(gaps: Integers, d: int, table: Floats, out: Floats) -> None:
    """Turn the log-densities of filled observations into those of their observed features."""
    for gap in range(gaps.shape[0]):
        column, row = at(gaps, gap, 1), at(gaps, gap, 3) + d
        for k in range(out.shape[0]):
            add_to(out, k, column, at(table, row, k))


@kernel
def add_covariances(gaps: Integers, d: int, table: Floats, weights: Floats, sums: Floats) -> None:
    """Add what the second moments of filled observations lack to the lower triangle of `sums` (D * D, K)."""
    for gap in range(gaps.shape[0]):
        feature, column, row = at(gaps, gap, 0), at(gaps, gap, 1), at(gaps, gap, 3) + d
        others = at(gaps, gap, 2) & ((2 << feature) - 1)
        while others:
            entry, row = feature * d + n_bits((others & -others) - 1), row + 1
            others &= others - 1
            for k in range(weights.shape[0]):
                add_to(sums, entry, k, at(weights, k, column) * at(table, row, k))
