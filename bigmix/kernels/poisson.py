"""Poisson log-densities and sums of a tile. A NaN is a feature that is missing."""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.elementary import log
from bigmix.kernels.loads import load_wide, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.products import row_total
from bigmix.kernels.simd import WIDE, fill_wide, fma, maximum, total, where


@kernel
def poisson_log_density(tile: Floats, rates: Floats, log_peaks: Floats, out: Floats) -> None:
    """Subtract from `log_peaks` (1, columns) the deviance x log(x / rate) - x + rate of each feature.

    The textbook x log(rate) - rate - log(x!) cancels a digit for each digit of x.
    """
    for column in range(0, tile.shape[1], WIDE):
        for k in range(len(rates)):
            value = load_wide(log_peaks, 0, column)
            for i in range(tile.shape[0]):
                x, rate = load_wide(tile, i, column), rates[k, i]
                if rate < 1e-200:
                    deviance = x * (log(maximum(x, 1.0)) - np.log(rate) - 1.0)
                else:
                    ratio = maximum(x, 1.0) / rate
                    # The second term restores what rounding the ratio lost.
                    deviance = x * log(ratio) + (fma(ratio, -rate, x) - (x - rate))
                value -= where(x > 0.0, deviance, where(x == 0.0, rate, 0.0))
            store(out, k, column, maximum(value, -np.inf))


@kernel
def weighted_sums(tile: Floats, weights: Floats, expected: Floats, counts: Floats, sums: Floats) -> None:
    """Add to counts (K,) and sums (K, D), with `expected` (K, D) in the place of missing values."""
    for k in range(len(counts)):
        counts[k] += row_total(weights, k, tile.shape[1])
        for i in range(tile.shape[0]):
            partial = fill_wide(0.0)
            for column in range(0, tile.shape[1], WIDE):
                x = load_wide(tile, i, column)
                partial = fma(where(x == x, x, expected[k, i]), load_wide(weights, k, column), partial)
            sums[k, i] += total(partial)
