"""The most probable path. A tie goes to the lowest state.

A step's K + 1 *back-pointers* are its best state given each next state, and then its best state if the
path ends there, or -1 if the step is not observed.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.steps import (
    GIVEN_ENTRY,
    IMPOSSIBLE,
    OBSERVED,
    STATUS,
    add_observed,
    after_last_observed,
    live_stop,
    read_message,
)
from bigmix.kernels.hmm.transitions import PackedTransitions, best_arrivals
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Lanes, fill, lane_bits, largest, maximum

# Paths that make the same moves in another order are equal but for rounding.
TIE = 1e-13


@step
def _best_of_four(scores: Floats, t: int, logs: Floats, i: int) -> Lanes:
    a, b = load(logs, i, 0) + at(scores, t, i), load(logs, i + 1, 0) + at(scores, t, i + 1)
    c, d = load(logs, i + 2, 0) + at(scores, t, i + 2), load(logs, i + 3, 0) + at(scores, t, i + 3)
    return maximum(maximum(a, b), maximum(c, d))


@kernel
def viterbi_recursion(
    transitions: PackedTransitions,
    log_likelihoods: Floats,
    peaks: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    trim: bool,
    messages: Floats,
    scores: Floats,
) -> None:
    """`forward` with max for sum. `scores` gets the best path into each state, up to a constant.

    Only observed steps move the best score into the total, so the path ends at the last of them.
    """
    n_states, logs, bands = transitions.n_states, transitions.logs, transitions.bands
    width = logs.shape[1]
    state = scratch(1, width)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        if trim:
            stop = after_last_observed(columns, missing, start, stop)
        add_observed(columns, missing, peaks, start, stop, messages[row])
        read_message(messages, row, n_states, state, 0)
        own = 0.0
        if width == LANES:
            arrivals = load(state, 0, 0)
            for t in range(start, stop):
                column = columns[np.uint64(t)]
                arrivals += load(log_likelihoods, column, 0)
                store(scores, t, 0, arrivals)
                shift = largest(arrivals) if column != missing else 0.0
                arrivals = _best_of_four(scores, t, logs, 0)
                if n_states > 4:
                    arrivals = maximum(_best_of_four(scores, t, logs, 4), arrivals)
                arrivals, own = arrivals - shift, own + shift
            store(state, 0, 0, arrivals)
        else:
            for t in range(start, stop):
                column, peak = columns[np.uint64(t)], fill(-np.inf)
                for j in range(0, width, LANES):
                    store(scores, t, j, load(state, 0, j) + load(log_likelihoods, column, j))
                    peak = maximum(load(scores, t, j), peak)
                shift = largest(peak) if column != missing else 0.0
                for j in range(0, width, LANES):
                    store(state, 0, j, best_arrivals(scores, t, logs, bands, j) - shift)
                own += shift
        # After a step that no path reaches, scores are NaN.
        is_possible = own > -np.inf
        for k in range(n_states):
            messages[row, k] = state[0, k] if is_possible else -np.inf
        messages[row, GIVEN_ENTRY] += own if is_possible else -np.inf


@step
def _best_sender(scores: Floats, t: int, into: Floats, state: int, n_states: int) -> int:
    best, choice = -np.inf, 0
    for k in range(n_states):
        score = at(scores, t, k) + at(into, state, k)
        if score > best + TIE:
            best, choice = score, k
    return choice


@step
def hand_back(state: int, messages: Floats, row: int) -> None:
    for k in range(messages.shape[1]):
        messages[row, k] = 0.0 if k == state else -np.inf
    messages[row, STATUS] = OBSERVED


@kernel
def backtrack(
    transitions: PackedTransitions,
    columns: Integers,
    missing: int,
    pieces: Integers,
    messages: Floats,
    scores: Floats,
    labels: Array,
) -> None:
    """Fill the labels of live steps, choosing as it goes. A backward message here is certain of one state."""
    n_states, into = transitions.n_states, transitions.logs_backward
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        live = live_stop(messages[row, STATUS], columns, missing, start, stop)
        if live == start:
            continue
        if messages[row, STATUS] == OBSERVED:
            state = int(np.argmax(messages[row, :n_states]))
        else:
            live -= 1
            state = labels[live] = int(np.argmax(scores[live, :n_states]))
        t = live - 1
        while t >= start:
            if n_states <= LANES:
                # While the path clearly stays, no step waits for the choice at the one before.
                moves_in, stay, alone = load(into, state, 0), at(into, state, state) - 2 * TIE, 1 << state
                while t > start and lane_bits(load(scores, t, 0) + moves_in > at(scores, t, state) + stay) == alone:
                    labels[np.uint64(t)] = state
                    t -= 1
            labels[np.uint64(t)] = state = _best_sender(scores, t, into, state, n_states)
            t -= 1
        hand_back(state, messages, row)


@kernel
def find_pointers(
    transitions: PackedTransitions, scores: Floats, rows: Integers, kept: Integers, pointers: Array
) -> None:
    """The back-pointers of `rows`, of which those at `kept` are observed."""
    n_states = transitions.n_states
    for t in range(len(rows)):
        for state in range(n_states):
            pointers[rows[t], state] = _best_sender(scores, t, transitions.logs_backward, state, n_states)
    for t in kept:
        pointers[rows[t], n_states] = np.argmax(scores[t, :n_states])


@kernel
def follow_pointers(pointers: Array, edges: Integers, messages: Floats, labels: Array) -> None:
    """`backtrack` along back-pointers, for the segments between `edges`."""
    n_states = pointers.shape[1] - 1
    for row in range(len(messages)):
        start, t, state = edges[row], edges[row + 1] - 1, n_states
        if messages[row, STATUS] == OBSERVED:
            state = int(np.argmax(messages[row, :n_states]))
        while state == n_states and t >= start and pointers[t, n_states] < 0:
            t -= 1
        if t >= start and messages[row, STATUS] != IMPOSSIBLE:
            for each in range(t, start - 1, -1):
                labels[np.uint64(each)] = state = pointers[np.uint64(each), np.uint64(state)]
            hand_back(state, messages, row)
