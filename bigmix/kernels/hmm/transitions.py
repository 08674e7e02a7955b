"""A transition matrix as the kernels read it, one step's product with it, and draws from it."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import EXP_CUTOFF
from bigmix.kernels.loads import at, load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers, Workspace, padded
from bigmix.kernels.simd import LANES, WIDE, Lanes, fill, fill_wide, fma, maximum

LARGEST_MANTISSA = 1e6
# Even times the largest mantissa, a term this far below the largest of its sum is under rounding.
_NEGLIGIBLE = -55.0
# With fewer states, the test for a negligible term costs more than the term.
_STATES_WORTH_SKIPPING = 9


class PackedTransitions(NamedTuple):
    n_states: int
    forward: Floats
    """Spare columns are ones, so that spare lanes pass the guard against underflow."""
    backward: Floats
    """The transpose."""
    logs: Floats
    logs_backward: Floats
    bands: Integers
    """For each vector of states, the range of states that can move into it."""
    senders: Integers
    """The same for each state."""
    cutoff: float
    """Terms of a log-sum-exp that are this far below its peak are left out."""
    is_scaled: bool


def _ranges(feeds: Array) -> Integers:
    """For each column, the range of the rows that are set."""
    return np.column_stack([feeds.argmax(axis=0), (len(feeds) - feeds[::-1].argmax(axis=0)) * feeds.any(axis=0)])


def pack_transitions(transition: Floats, is_scaled: bool) -> PackedTransitions:
    k, width = len(transition), padded(len(transition), LANES)
    forward, backward, logs, logs_backward = Workspace().get("moves", 4, width, width)
    forward[:] = 0.0
    forward[:k, :k] = transition / transition.sum(axis=1, keepdims=True)
    backward[:] = forward.T
    with np.errstate(divide="ignore"):
        np.log(forward, out=logs)
    logs_backward[:] = logs.T
    bands, senders = _ranges((forward > 0).reshape(width, -1, LANES).any(axis=2)), _ranges(forward > 0)
    forward[:k, k:] = 1.0
    cutoff = _NEGLIGIBLE if is_scaled and k >= _STATES_WORTH_SKIPPING else EXP_CUTOFF
    return PackedTransitions(k, forward, backward, logs, logs_backward, bands, senders, cutoff, is_scaled)


@step
def multiply(rows: Floats, row: int, matrix: Floats, out: Floats, out_row: int) -> None:
    """out[out_row] = rows[row] @ matrix, with four sums under way to hide their latency."""
    width = matrix.shape[1]
    whole = width - width % WIDE
    for j in range(0, whole, WIDE):
        a = b = c = d = fill_wide(0.0)
        for i in range(0, width, 4):
            a = fma(load_wide(matrix, i, j), at(rows, row, i), a)
            b = fma(load_wide(matrix, i + 1, j), at(rows, row, i + 1), b)
            c = fma(load_wide(matrix, i + 2, j), at(rows, row, i + 2), c)
            d = fma(load_wide(matrix, i + 3, j), at(rows, row, i + 3), d)
        store(out, out_row, j, (a + b) + (c + d))
    for j in range(whole, width, LANES):
        e = f = g = h = fill(0.0)
        for i in range(0, width, 4):
            e = fma(load(matrix, i, j), at(rows, row, i), e)
            f = fma(load(matrix, i + 1, j), at(rows, row, i + 1), f)
            g = fma(load(matrix, i + 2, j), at(rows, row, i + 2), g)
            h = fma(load(matrix, i + 3, j), at(rows, row, i + 3), h)
        store(out, out_row, j, (e + f) + (g + h))


@step
def multiply_short(rows: Floats, row: int, matrix: Floats) -> Lanes:
    """`multiply` where one vector holds every state."""
    a, b = load(matrix, 0, 0) * at(rows, row, 0), load(matrix, 1, 0) * at(rows, row, 1)
    for i in range(2, LANES, 2):
        a = fma(load(matrix, i, 0), at(rows, row, i), a)
        b = fma(load(matrix, i + 1, 0), at(rows, row, i + 1), b)
    return a + b


@step
def best_arrivals(rows: Floats, row: int, logs: Floats, bands: Integers, j: int) -> Lanes:
    """max over i of rows[row, i] + logs[i, j:], for one vector of states."""
    band = np.uint64(j) // np.uint64(LANES)
    a = b = c = d = fill(-np.inf)
    for i in range(bands[band, 0] & -4, bands[band, 1], 4):
        a = maximum(load(logs, i, j) + at(rows, row, i), a)
        b = maximum(load(logs, i + 1, j) + at(rows, row, i + 1), b)
        c = maximum(load(logs, i + 2, j) + at(rows, row, i + 2), c)
        d = maximum(load(logs, i + 3, j) + at(rows, row, i + 3), d)
    return maximum(maximum(a, b), maximum(c, d))


@kernel
def walk(thresholds: Floats, uniforms: Floats, states: Integers, labels: Array) -> None:
    """Draw paths (sequences, steps). Row `states[s]` of `thresholds` sums the next step's probabilities."""
    for s in range(len(states)):
        for t in range(uniforms.shape[1]):
            labels[s, t] = states[s] = np.searchsorted(thresholds[states[s]], uniforms[s, t], side="right")
