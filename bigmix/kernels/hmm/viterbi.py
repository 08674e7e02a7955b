"""The most probable path. A tie goes to the lowest state.

A step's *scores* are the log-probabilities of the best path into each of its states, up to a constant. Its K + 1
*back-pointers* are the best state of the step before, given each state of this one; and then its own best state if the
path ends here, or -1 if it is not observed. A backward message here is certain of one state.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.messages import GIVEN_ENTRY, IMPOSSIBLE, IS_PREDICTED, OBSERVED, STATUS, read_message
from bigmix.kernels.hmm.moves import Moves, best_arrivals, best_of_four
from bigmix.kernels.hmm.steps import Likelihoods, Steps, add_observed, after_last_observed, live_stop, piece_at
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.simd import LANES, fill, lane_bits, largest, maximum

TIE = 1e-13
"""Paths that make the same moves in another order are equal but for this much rounding."""


@kernel
def viterbi_recursion(
    moves: Moves, likelihoods: Likelihoods, steps: Steps, trim: bool, messages: Floats, scores: Floats
) -> None:
    """As `forward_recursion`, with the maximum for the sum. It fills the table of `scores`.

    Only observed steps move their best score into the total, so the path ends at the last of them.
    """
    log_likelihoods, peaks = likelihoods
    columns, missing, pieces = steps
    width = scores.shape[1]
    for piece in range(len(pieces)):
        start, stop, message, offset = piece_at(pieces, piece)
        if trim:
            stop = after_last_observed(columns, missing, start, stop)
        if stop == start:
            continue
        add_observed(columns, missing, peaks, start, stop, messages[message])
        read_message(messages, message, moves.n_states, scores, start - 1 + offset)
        first_move = start + 1 if messages[message, IS_PREDICTED] else start

        # A step's shift is taken out of the next step's scores, so that the next move need not wait for it.
        shift = 0.0
        gained = 0.0
        if width == LANES:
            arrivals = load(scores, start - 1 + offset, 0)
            for t in range(start, stop):
                column = columns[np.uint64(t)]
                if t >= first_move:
                    arrivals = best_of_four(moves, t, scores, t - 1 + offset, 0)
                    if moves.n_states > 4:
                        arrivals = maximum(best_of_four(moves, t, scores, t - 1 + offset, 4), arrivals)
                arrivals = (arrivals - shift) + load(log_likelihoods, column, 0)
                store(scores, t + offset, 0, arrivals)
                shift = largest(arrivals) if column != missing else 0.0
                gained += shift
        else:
            for t in range(start, stop):
                column = columns[np.uint64(t)]
                row = t + offset
                peak = fill(-np.inf)
                for j in range(0, width, LANES):
                    best = best_arrivals(moves, t, scores, row - 1, j) if t >= first_move else load(scores, row - 1, j)
                    best = (best - shift) + load(log_likelihoods, column, j)
                    store(scores, row, j, best)
                    peak = maximum(best, peak)
                shift = largest(peak) if column != missing else 0.0
                gained += shift

        # After a step that no path reaches, the scores are NaN.
        is_possible = gained > -np.inf
        for k in range(moves.n_states):
            messages[message, k] = at(scores, stop - 1 + offset, k) - shift if is_possible else -np.inf
        messages[message, IS_PREDICTED] = 0.0
        messages[message, GIVEN_ENTRY] += gained if is_possible else -np.inf


@step
def _best_sender(moves: Moves, t: int, scores: Floats, row: int, state: int) -> int:
    """The best state of the step before step t, whose scores are in `row`, given the `state` of step t."""
    best = -np.inf
    choice = 0
    for k in range(moves.n_states):
        score = at(scores, row, k) + moves.log_move(t, k, state)
        if score > best + TIE:
            best = score
            choice = k
    return choice


@step
def _clearly_stays(moves: Moves, t: int, scores: Floats, row: int, state: int) -> bool:
    """Whether `_best_sender` is `state` itself, with no other near it. One vector must hold every state."""
    staying = at(scores, row, state) + (moves.log_move(t, state, state) - 2 * TIE)
    return lane_bits(load(scores, row, 0) + moves.logs_into(t, state) > staying) == 1 << state


@step
def _hand_back(state: int, messages: Floats, message: int) -> None:
    for k in range(messages.shape[1]):
        messages[message, k] = 0.0 if k == state else -np.inf
    messages[message, STATUS] = OBSERVED


@kernel
def backtrack(moves: Moves, steps: Steps, messages: Floats, scores: Floats, labels: Array) -> None:
    """Fill in the labels of the steps that have one, from their `scores`, and carry the backward messages back."""
    columns, missing, pieces = steps
    n_states = moves.n_states
    for piece in range(len(pieces)):
        start, stop, message, offset = piece_at(pieces, piece)
        t = live_stop(messages[message, STATUS], columns, missing, start, stop) - 1
        if t < start:
            continue
        if messages[message, STATUS] == OBSERVED:
            state = int(np.argmax(messages[message, :n_states]))
        else:
            state = int(np.argmax(scores[t + offset, :n_states]))
        while t >= start:
            if n_states <= LANES:
                # While the path stays, no step waits for the choice at the one before.
                while t > start and _clearly_stays(moves, t, scores, t - 1 + offset, state):
                    labels[np.uint64(t)] = state
                    t -= 1
            labels[np.uint64(t)] = state
            state = _best_sender(moves, t, scores, t - 1 + offset, state)
            t -= 1
        _hand_back(state, messages, message)


@kernel
def find_pointers(moves: Moves, steps: Steps, scores: Floats, rows: Integers, pointers: Array) -> None:
    """Write the back-pointers of each step t to row `rows[t]` of `pointers`."""
    columns, missing, pieces = steps
    n_states = moves.n_states
    for piece in range(len(pieces)):
        start, stop, _, offset = piece_at(pieces, piece)
        for t in range(start, stop):
            for state in range(n_states):
                pointers[rows[t], state] = _best_sender(moves, t, scores, t - 1 + offset, state)
            if columns[t] != missing:
                pointers[rows[t], n_states] = np.argmax(scores[t + offset, :n_states])


@kernel
def follow_pointers(pointers: Array, edges: Integers, messages: Floats, labels: Array) -> None:
    """As `backtrack`, along back-pointers, for the segments between `edges`."""
    n_states = pointers.shape[1] - 1
    for message in range(len(messages)):
        start = edges[message]
        last = edges[message + 1] - 1
        status = messages[message, STATUS]
        while status != OBSERVED and last >= start and pointers[last, n_states] < 0:
            last -= 1
        if last < start or status == IMPOSSIBLE:
            continue
        state = int(np.argmax(messages[message, :n_states])) if status == OBSERVED else int(pointers[last, n_states])
        for t in range(last, start - 1, -1):
            labels[np.uint64(t)] = state
            state = pointers[np.uint64(t), np.uint64(state)]
        _hand_back(state, messages, message)
