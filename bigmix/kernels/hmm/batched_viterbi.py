"""The Viterbi recursion, with one segment in each lane."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.batches import GAINED, OBSERVED_STEPS, PEAKS, Batches, peak_of, read_lanes, write_lanes
from bigmix.kernels.hmm.transitions import PackedTransitions
from bigmix.kernels.hmm.viterbi import TIE
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, maximum, where


@step
def _arrivals(scores: Floats, logs: Floats, i: int, j: int) -> Four:
    score = load(scores, i, 0)
    return score + at(logs, i, j), score + at(logs, i, j + 1), score + at(logs, i, j + 2), score + at(logs, i, j + 3)


@step
def _best_of_four(scores: Floats, logs: Floats, j: int, best: Floats, choices: Floats, wants_choices: bool) -> None:
    """For states j to j + 3: the score of the best path into each, and the state that it comes from."""
    a = b = c = d = fill(-np.inf)
    for i in range(len(scores)):
        e, f, g, h = _arrivals(scores, logs, i, j)
        a, b, c, d = maximum(e, a), maximum(f, b), maximum(g, c), maximum(h, d)
    for n, each in enumerate((a, b, c, d)):
        store(best, j + n, 0, each)
    if wants_choices:
        a, b, c, d = a - TIE, b - TIE, c - TIE, d - TIE
        p = q = r = s = fill(0.0)
        for i in range(len(scores) - 1, -1, -1):
            (e, f, g, h), state = _arrivals(scores, logs, i, j), fill(i)
            p, q, r, s = where(e < a, p, state), where(f < b, q, state), where(g < c, r, state), where(h < d, s, state)
        for n, each in enumerate((p, q, r, s)):
            store(choices, j + n, 0, each)


@step
def _best_state(scores: Floats, top: Lanes) -> Lanes:
    state = fill(0.0)
    for i in range(len(scores) - 1, -1, -1):
        state = where(load(scores, i, 0) < top, state, fill(i))
    return state


@kernel
def batched_viterbi(
    transitions: PackedTransitions,
    log_densities: Floats,
    seen: Floats,
    rows: Integers,
    batches: Batches,
    messages: Floats,
    n_copies: int,
    pointers: Array,
) -> None:
    """`batched_forward` with max for sum, on the last `n_copies`. It fills `pointers`, unless that is empty."""
    (edges, members, lengths), n_states, wants_pointers = batches, transitions.n_states, len(pointers) > 0
    state, sums, scores = scratch(1, n_states * LANES), scratch(3, LANES), scratch(n_states, LANES)
    best, choices = scratch(n_states + 4, LANES), scratch(n_states + 4, LANES)
    for b in range(len(members)):
        for copy in range(messages.shape[1] - n_copies, messages.shape[1]):
            read_lanes(messages, members, b, copy, state)
            gained, peaks, count = fill(0.0), fill(0.0), fill(0.0)
            for t in range(edges[b + 1] - edges[b]):
                column = (edges[b] + t) * LANES
                is_seen, is_live, top = load(seen, 0, column) > 0.0, load(lengths, b, 0) > t, fill(-np.inf)
                peak = peak_of(log_densities, column, is_seen)
                for k in range(n_states):
                    score = load(state, 0, k * LANES) + where(is_seen, load(log_densities, k, column) - peak, 0.0)
                    store(scores, k, 0, score)
                    top = maximum(score, top)
                for j in range(0, n_states, 4):
                    _best_of_four(scores, transitions.logs, j, best, choices, wants_pointers)
                shift = where(is_seen, top, 0.0)
                gained, peaks, count = gained + shift, peaks + peak, count + load(seen, 0, column)
                shift = where(shift > -np.inf, shift, 0.0)
                for k in range(n_states):
                    store(state, 0, k * LANES, where(is_live, load(best, k, 0) - shift, load(state, 0, k * LANES)))
                if wants_pointers:
                    store(choices, n_states, 0, where(is_seen, _best_state(scores, top), -1.0))
                    for lane in range(LANES):
                        if at(lengths, b, lane) > t:
                            row = np.uint64(rows[np.uint64(column + lane)])
                            for k in range(np.uint64(n_states + 1)):
                                pointers[row, k] = np.int32(choices[k, np.uint64(lane)])
            store(sums, GAINED, 0, gained)
            store(sums, PEAKS, 0, peaks)
            store(sums, OBSERVED_STEPS, 0, count)
            write_lanes(state, sums, batches, b, copy, messages)
