"""The Viterbi recursion of a constant chain, with one segment in each lane."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.batches import GAINED, OBSERVED_STEPS, PEAKS, Batches, Columns, peak_of, read_lanes, write_lanes
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.viterbi import TIE
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, maximum, where


@step
def _arrivals(scores: Floats, logs: Floats, i: int, j: int) -> Four:
    score = load(scores, 0, i * LANES)
    return score + at(logs, i, j), score + at(logs, i, j + 1), score + at(logs, i, j + 2), score + at(logs, i, j + 3)


@step
def _best_of_four(
    scores: Floats, n_states: int, logs: Floats, j: int, best: Floats, choices: Floats, wants_choices: bool
) -> None:
    """For states j to j + 3, find the score of the best path into each, and the state that it comes from."""
    a = b = c = d = fill(-np.inf)
    for i in range(n_states):
        e, f, g, h = _arrivals(scores, logs, i, j)
        a, b, c, d = maximum(e, a), maximum(f, b), maximum(g, c), maximum(h, d)
    store(best, j, 0, (a, b, c, d))
    if wants_choices:
        a, b, c, d = a - TIE, b - TIE, c - TIE, d - TIE
        p = q = r = s = fill(0.0)
        for i in range(n_states - 1, -1, -1):
            e, f, g, h = _arrivals(scores, logs, i, j)
            state = fill(i)
            p, q, r, s = where(e < a, p, state), where(f < b, q, state), where(g < c, r, state), where(h < d, s, state)
        store(choices, j, 0, (p, q, r, s))


@step
def _best_state(scores: Floats, n_states: int, top: Lanes) -> Lanes:
    state = fill(0.0)
    for i in range(n_states - 1, -1, -1):
        state = where(load(scores, 0, i * LANES) < top, state, fill(i))
    return state


@kernel
def batched_viterbi(
    moves: DenseMoves, columns: Columns, batches: Batches, messages: Floats, n_copies: int, pointers: Array
) -> None:
    """As `batched_forward` with the maximum for the sum, on the last `n_copies` of each segment's messages.

    Unless it is empty, `pointers` gets the back-pointers of each row.
    """
    log_densities, observed, rows = columns
    edges, members, lengths = batches
    n_states = moves.n_states
    wants_pointers = len(pointers) > 0
    scores = scratch(1, (n_states + 1) * LANES)
    sums = scratch(3, LANES)
    best = scratch(n_states + 4, LANES)
    choices = scratch(n_states + 4, LANES)
    for b in range(len(members)):
        for copy in range(messages.shape[1] - n_copies, messages.shape[1]):
            is_predicted = read_lanes(messages, members, b, copy, scores) > 0.0
            gained = peaks = count = shift = fill(0.0)
            for t in range(edges[b + 1] - edges[b]):
                column = (edges[b] + t) * LANES
                is_observed = load(observed, 0, column) > 0.0
                is_live = load(lengths, b, 0) > t
                peak = peak_of(log_densities, column, is_observed)
                for j in range(0, n_states, 4):
                    _best_of_four(scores, n_states, moves.logs, j, best, choices, wants_pointers)
                if t == 0:
                    for k in range(n_states):
                        store(best, k, 0, where(is_predicted, load(scores, 0, k * LANES), load(best, k, 0)))

                top = fill(-np.inf)
                for k in range(n_states):
                    log_likelihood = where(is_observed, load(log_densities, k, column) - peak, 0.0)
                    score = (load(best, k, 0) - shift) + log_likelihood
                    store(scores, 0, k * LANES, where(is_live, score, load(scores, 0, k * LANES)))
                    top = maximum(score, top)
                gain = where(is_observed, top, 0.0)
                gained += gain
                peaks += peak
                count += load(observed, 0, column)
                shift = where(is_live, where(gain > -np.inf, gain, 0.0), shift)

                if wants_pointers:
                    store(choices, n_states, 0, where(is_observed, _best_state(scores, n_states, top), -1.0))
                    for lane in range(LANES):
                        if at(lengths, b, lane) > t:
                            row = np.uint64(rows[np.uint64(column + lane)])
                            for k in range(np.uint64(n_states + 1)):
                                pointers[row, k] = np.int32(choices[k, np.uint64(lane)])
            for k in range(n_states):
                store(scores, 0, k * LANES, load(scores, 0, k * LANES) - shift)
            store(sums, GAINED, 0, gained)
            store(sums, PEAKS, 0, peaks)
            store(sums, OBSERVED_STEPS, 0, count)
            write_lanes(scores, sums, batches, b, copy, messages)
