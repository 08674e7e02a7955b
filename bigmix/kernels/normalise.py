"""From a tile of component log-densities to responsibilities."""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.loads import load_wide, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import WIDE, fill_wide, maximum, where


@kernel
def normalise(tile: Floats, log_weights: Floats, row_weights: Floats, log_density: Floats) -> None:
    """Replace log f_k(x) by responsibility times row weight, and give log f(x).

    `row_weights` has shape (1, columns), and `log_density` a row for each of the mixtures that lie one below the other
    in the tile. A column of zero likelihood gets -inf, and NaN responsibilities.
    """
    size = log_weights.size // log_density.shape[0]
    for mixture in range(log_density.shape[0]):
        first, end = mixture * size, (mixture + 1) * size
        for column in range(0, tile.shape[1], WIDE):
            peak = fill_wide(-np.inf)
            for k in range(first, end):
                peak = maximum(load_wide(tile, k, column) + log_weights[np.uint64(k)], peak)
            mass = fill_wide(0.0)
            for k in range(first, end):
                share = exp((load_wide(tile, k, column) + log_weights[np.uint64(k)]) - peak)
                store(tile, k, column, share)
                mass += share
            store(log_density, mixture, column, peak + log(mass))
            scale = load_wide(row_weights, 0, column) / mass
            for k in range(first, end):
                store(tile, k, column, load_wide(tile, k, column) * scale)


@kernel
def most_probable(tile: Floats, log_weights: Floats, labels: Floats) -> None:
    """Label each column with its first best component, or with -1 where every one is impossible."""
    for column in range(0, tile.shape[1], WIDE):
        peak, label = fill_wide(-np.inf), fill_wide(-1.0)
        for k in range(len(log_weights)):
            joint = load_wide(tile, k, column) + log_weights[k]
            label = where(joint > peak, k, label)
            peak = maximum(joint, peak)
        store(labels, 0, column, label)
