"""Paths drawn from a Markov chain."""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.memory import Array, Floats, Integers


@kernel
def walk(thresholds: Floats, uniforms: Floats, states: Integers, labels: Array) -> None:
    """Fill `labels` (sequences, steps), going on from `states`, which is left at each sequence's last.

    Row i of `thresholds` holds the cumulative probabilities of the state after state i.
    """
    for sequence in range(len(states)):
        for t in range(uniforms.shape[1]):
            states[sequence] = np.searchsorted(thresholds[states[sequence]], uniforms[sequence, t], side="right")
            labels[sequence, t] = states[sequence]


@kernel
def stepwise_walk(matrices: Floats, uniforms: Floats, states: Integers, labels: Array) -> None:
    """As `walk`, with a matrix for each step: (states, next states, sequences, steps)."""
    for sequence in range(len(states)):
        for t in range(uniforms.shape[1]):
            left = uniforms[sequence, t]
            for j in range(len(matrices)):
                probability = matrices[states[sequence], j, sequence, t]
                if probability > 0 and left >= 0:
                    labels[sequence, t] = j
                    left -= probability
            states[sequence] = labels[sequence, t]
