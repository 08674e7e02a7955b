"""The backward recursion, with one segment in each lane as in `batched_forward`."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.batched_forward import four_products, normalise_logs
from bigmix.kernels.hmm.batches import Batches
from bigmix.kernels.hmm.steps import OBSERVED, STATUS, UNOBSERVED
from bigmix.kernels.hmm.transitions import PackedTransitions
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, fma, fma_four, where

# Rows of `state`: the posterior that follows each lane's last live step, and the two being worked on.
_GIVEN, _NEXT, _SPARE = 0, 1, 2
# Rows of `lanes`.
_LAST, _MOVES_ON, _WEIGHT = 0, 1, 2
_STEPS_IN_CACHE = 16


@step
def _next_posterior(state: Floats, j: int, is_last: Lanes) -> Lanes:
    return where(is_last, load(state, _GIVEN, j * LANES), load(state, _NEXT, j * LANES))


@step
def _scaled_step(
    transitions: PackedTransitions, t: int, lanes: Floats, state: Floats, filtered: Floats, moved: Floats
) -> None:
    """Leaves in `moved` the ratio of the next posterior to its prediction, or zero if no move is counted."""
    n_states, is_last = transitions.n_states, load(lanes, _LAST, 0) == t
    counted = where(is_last, load(lanes, _MOVES_ON, 0), 1.0)
    for j in range(n_states):
        ratio = _next_posterior(state, j, is_last) * (1.0 / load(moved, t, j * LANES))
        store(state, _SPARE, j * LANES, ratio)
        store(moved, t, j * LANES, ratio * counted)
    for i in range(0, n_states, 4):
        a, b, c, d = four_products(state, _SPARE, n_states, transitions.backward, i)
        store(state, _NEXT, i * LANES, a * load(filtered, t, i * LANES))
        store(state, _NEXT, (i + 1) * LANES, b * load(filtered, t, (i + 1) * LANES))
        store(state, _NEXT, (i + 2) * LANES, c * load(filtered, t, (i + 2) * LANES))
        store(state, _NEXT, (i + 3) * LANES, d * load(filtered, t, (i + 3) * LANES))


@step
def _add_counts(sums: Four, matrix: Floats, i: int, j: int, counts: Floats) -> None:
    for n, each in enumerate(sums):
        store(counts, i, (j + n) * LANES, fma(each, at(matrix, i, j + n), load(counts, i, (j + n) * LANES)))


@step
def _count_scaled_transitions(
    transitions: PackedTransitions, start: int, stop: int, filtered: Floats, ratios: Floats, counts: Floats
) -> None:
    zero = fill(0.0)
    for i in range(0, transitions.n_states, 2):
        for j in range(0, transitions.n_states, 4):
            a = b = (zero, zero, zero, zero)
            for t in range(start, stop):
                four = (
                    load(ratios, t, j * LANES),
                    load(ratios, t, (j + 1) * LANES),
                    load(ratios, t, (j + 2) * LANES),
                    load(ratios, t, (j + 3) * LANES),
                )
                a = fma_four(load(filtered, t, i * LANES), four, a)
                b = fma_four(load(filtered, t, (i + 1) * LANES), four, b)
            _add_counts(a, transitions.forward, i, j, counts)
            _add_counts(b, transitions.forward, i + 1, j, counts)


@step
def _log_step(
    transitions: PackedTransitions,
    t: int,
    lanes: Floats,
    state: Floats,
    filtered: Floats,
    moved: Floats,
    sent: Floats,
    counts: Floats,
) -> None:
    n_states = transitions.n_states
    logs = transitions.logs
    senders = transitions.senders
    is_last = load(lanes, _LAST, 0) == t
    counted = where(is_last, load(lanes, _MOVES_ON, 0), 1.0)
    for j in range(n_states):
        store(state, _SPARE, j * LANES, _next_posterior(state, j, is_last))
        store(state, _NEXT, j * LANES, fill(0.0))
    for j in range(n_states):
        level, arrived = load(moved, t, j * LANES), fill(0.0)
        level = where(level > -np.inf, level, 0.0)
        for i in range(senders[j, 0], senders[j, 1]):
            if at(logs, i, j) > -np.inf:
                share = exp((load(filtered, t, i * LANES) + at(logs, i, j)) - level)
                store(sent, i, 0, share)
                arrived += share
        # The shares sum to one only as far as their logs have digits after the point.
        ratio = load(state, _SPARE, j * LANES) / where(arrived > 0.0, arrived, 1.0)
        for i in range(senders[j, 0], senders[j, 1]):
            if at(logs, i, j) > -np.inf:
                flow = load(sent, i, 0) * ratio
                store(state, _NEXT, i * LANES, load(state, _NEXT, i * LANES) + flow)
                store(counts, i, j * LANES, fma(flow, counted, load(counts, i, j * LANES)))


@step
def _last_live_step(status: float, seen: Floats, lane: int, start: int, length: int) -> int:
    """-1 if there is none."""
    t = start + length - 1
    while status == UNOBSERVED and t >= start and not at(seen, 0, t * LANES + lane):
        t -= 1
    return t if t >= start else -1


@kernel
def batched_backward(
    transitions: PackedTransitions,
    seen: Floats,
    batches: Batches,
    weights: Floats,
    messages: Floats,
    filtered: Floats,
    moved: Floats,
    is_log: Array,
    posterior: Floats,
    counts: Floats,
) -> None:
    """Carry each segment's backward message back. The forward tables are used up.

    `posterior` is a tile, and gets that of each observed step times its segment's weight. Each lane's
    expected transitions are added to `counts`.
    """
    (edges, members, lengths), n_states = batches, transitions.n_states
    state, lanes, sent = scratch(3, filtered.shape[1]), scratch(3, LANES), scratch(n_states, LANES)
    for b in range(len(members)):
        start, stop = edges[b], edges[b + 1]
        for lane in range(LANES):
            row = members[b, lane]
            last = _last_live_step(messages[row, STATUS], seen, lane, start, int(lengths[b, lane]))
            lanes[_LAST, lane], lanes[_WEIGHT, lane] = last, weights[row]
            status = messages[row, STATUS]
            lanes[_MOVES_ON, lane] = status != UNOBSERVED
            for k in range(n_states):
                given = 0.0 if status == UNOBSERVED else messages[row, k]
                if status != OBSERVED:  # It lacks the prediction, which with nothing more to see is all there is.
                    weight = at(moved, max(last, start), k * LANES + lane)
                    given += weight if is_log[b] else np.log(weight)
                state[_GIVEN, k * LANES + lane] = given
        normalise_logs(state, n_states)
        for k in range(n_states):
            store(state, _GIVEN, k * LANES, exp(load(state, _GIVEN, k * LANES)) * load(lanes, _WEIGHT, 0))
            store(state, _NEXT, k * LANES, fill(0.0))
        for end in range(stop, start, -_STEPS_IN_CACHE):
            first = max(start, end - _STEPS_IN_CACHE)
            for t in range(end - 1, first - 1, -1):
                if is_log[b]:
                    _log_step(transitions, t, lanes, state, filtered, moved, sent, counts)
                else:
                    _scaled_step(transitions, t, lanes, state, filtered, moved)
                for k in range(n_states):
                    store(posterior, k, t * LANES, load(state, _NEXT, k * LANES) * load(seen, 0, t * LANES))
            if not is_log[b]:
                _count_scaled_transitions(transitions, first, end, filtered, moved, counts)
        for k in range(n_states):
            share = load(state, _NEXT, k * LANES) / load(lanes, _WEIGHT, 0)
            store(state, _GIVEN, k * LANES, log(where(share > 1e-300, share, 0.0)))
        normalise_logs(state, n_states)
        for lane in range(LANES):
            if lanes[_LAST, lane] >= 0:
                for k in range(n_states):
                    messages[members[b, lane], k] = state[_GIVEN, k * LANES + lane]
                messages[members[b, lane], STATUS] = OBSERVED
    posterior[:, edges[-1] * LANES :] = 0.0
