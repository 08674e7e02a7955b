"""Baum-Welch for the search among many small HMMs, with a model's states in the lanes.

Nothing is impossible here, so no step needs logs. The exact recursions finish every fit.
"""

import math

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.simd import LANES, fill, fma, total

_LEAST_DENSITY = 1e-100
# Rescaling only below this keeps a division out of most steps.
_LEAST_MASS = 1e-30


@kernel
def forward_backward(
    densities: Floats,
    rows: Integers,
    spans: Integers,
    weights: Floats,
    chain: Floats,
    emitted: Floats,
    alpha: Floats,
    scales: Floats,
    work: Floats,
) -> float:
    """Replace `densities` (K, columns), of the steps in `rows`, by weighted posteriors; give the log-likelihood.

    Parameters
    ----------
    spans : (sequences, 2); each sequence's first step, and one past its last that is observed
    weights : (steps,); each sequence's weight is read at its first step
    chain : (K + 1, K); the start and then the transitions, which are replaced by their expected counts
    emitted : (steps, padded K); scratch that starts as ones
    alpha, scales : (steps, padded K) and (steps, 1); scratch
    work : (3 K + 3, padded K); scratch that starts as zeros
    """
    k = chain.shape[1]
    size = alpha.shape[1]
    # The rows of `work` hold the chain, and from these on: its transpose, the counts of moves, and two messages.
    backward = k + 1
    counts = 2 * k + 1
    beta = 3 * k + 1
    onward = 3 * k + 2

    for i in range(k):
        for column in range(rows.size):
            density = at(densities, i, column)
            store(emitted, rows[column], i, _LEAST_DENSITY if density < _LEAST_DENSITY else density)
        store(work, 0, i, at(chain, 0, i))
        store(chain, 0, i, 0.0)
        for j in range(k):
            store(work, 1 + i, j, at(chain, 1 + i, j))
            store(work, backward + j, i, at(chain, 1 + i, j))
            store(work, counts + i, j, 0.0)

    log_likelihood = 0.0
    for sequence in range(spans.shape[0]):
        first = at(spans, sequence, 0)
        end = at(spans, sequence, 1)

        # Forward.
        for t in range(first, end):
            masses = fill(0.0)
            for lane in range(0, size, LANES):
                predicted = load(work, 0, lane) if t == first else load(work, 1, lane) * at(alpha, t - 1, 0)
                for i in range(1, k if t > first else 0):
                    predicted = fma(load(work, 1 + i, lane), at(alpha, t - 1, i), predicted)
                predicted *= load(emitted, t, lane)
                store(alpha, t, lane, predicted)
                masses += predicted
            mass = total(masses)
            store(scales, t, 0, 1.0)
            if mass < _LEAST_MASS or t == end - 1:
                log_likelihood += weights[first] * math.log(mass)
                store(scales, t, 0, 1 / mass)
                for lane in range(0, size, LANES):
                    store(alpha, t, lane, load(alpha, t, lane) / mass)

        # Backward, turning each alpha into the posterior.
        for lane in range(0, size, LANES):
            store(work, beta, lane, fill(weights[first]))
        for t in range(end - 1, first - 1, -1):
            for lane in range(0, size, LANES):
                store(work, onward, lane, load(work, beta, lane) * (load(emitted, t, lane) * at(scales, t, 0)))
                store(alpha, t, lane, load(alpha, t, lane) * load(work, beta, lane))
            for lane in range(0, size if t > first else 0, LANES):
                before = load(alpha, t - 1, lane)
                summed = fill(0.0)
                for j in range(k):
                    summed = fma(load(work, backward + j, lane), at(work, onward, j), summed)
                    store(work, counts + j, lane, fma(before, at(work, onward, j), load(work, counts + j, lane)))
                store(work, beta, lane, summed)
        for i in range(k):
            add_to(chain, 0, i, at(alpha, first, i))

    for i in range(k):
        for column in range(rows.size):
            store(densities, i, column, at(alpha, rows[column], i))
        for j in range(k):
            store(chain, 1 + i, j, at(work, 1 + i, j) * at(work, counts + j, i))
    return log_likelihood
