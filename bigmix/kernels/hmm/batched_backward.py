"""The backward recursion of a constant chain, with one segment in each lane as in `batched_forward`."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.backward import LEAST_NORMAL
from bigmix.kernels.hmm.batched_forward import four_products, normalise_logs
from bigmix.kernels.hmm.batches import Batches, BatchTables
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.messages import OBSERVED, STATUS, UNOBSERVED
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, fma, fma_four, where

# The rows of `state`: the posterior of each lane's last live step, and the two that are being worked on.
_AT_LAST, _POSTERIOR, _SPARE = range(3)
# The rows of `lanes`.
_LAST, _WEIGHT = range(2)
_STEPS_IN_CACHE = 16


@step
def _posterior_of(state: Floats, k: int, is_last: Lanes) -> Lanes:
    return where(is_last, load(state, _AT_LAST, k * LANES), load(state, _POSTERIOR, k * LANES))


@step
def _scaled_step(moves: DenseMoves, row: int, is_last: Lanes, state: Floats, filtered: Floats, moved: Floats) -> None:
    """Hand a step's posterior back to `row`. In `moved` it leaves the posterior's ratio to its prediction."""
    n_states = moves.n_states
    for j in range(n_states):
        store(moved, row, j * LANES, _posterior_of(state, j, is_last) * (1.0 / load(moved, row, j * LANES)))
    for i in range(0, n_states, 4):
        a, b, c, d = four_products(moved, row, n_states, moves.backward, i)
        store(state, _POSTERIOR, i * LANES, a * load(filtered, row, i * LANES))
        store(state, _POSTERIOR, (i + 1) * LANES, b * load(filtered, row, (i + 1) * LANES))
        store(state, _POSTERIOR, (i + 2) * LANES, c * load(filtered, row, (i + 2) * LANES))
        store(state, _POSTERIOR, (i + 3) * LANES, d * load(filtered, row, (i + 3) * LANES))


@step
def _add_counts(sums: Four, matrix: Floats, i: int, j: int, counts: Floats) -> None:
    for n, products in enumerate(sums):
        store(counts, i, (j + n) * LANES, fma(products, at(matrix, i, j + n), load(counts, i, (j + n) * LANES)))


@step
def _count_scaled_transitions(
    moves: DenseMoves, start: int, stop: int, filtered: Floats, ratios: Floats, counts: Floats
) -> None:
    zero = fill(0.0)
    for i in range(0, moves.n_states, 2):
        for j in range(0, moves.n_states, 4):
            a = b = (zero, zero, zero, zero)
            for row in range(start, stop):
                four = (
                    load(ratios, row, j * LANES),
                    load(ratios, row, (j + 1) * LANES),
                    load(ratios, row, (j + 2) * LANES),
                    load(ratios, row, (j + 3) * LANES),
                )
                a = fma_four(load(filtered, row, i * LANES), four, a)
                b = fma_four(load(filtered, row, (i + 1) * LANES), four, b)
            _add_counts(a, moves.forward, i, j, counts)
            _add_counts(b, moves.forward, i + 1, j, counts)


@step
def _log_step(
    moves: DenseMoves,
    row: int,
    is_last: Lanes,
    state: Floats,
    filtered: Floats,
    moved: Floats,
    terms: Floats,
    counts: Floats,
) -> None:
    """Hand a step's posterior back to a row of logs, and count the transitions."""
    n_states = moves.n_states
    logs = moves.logs
    senders = moves.senders
    for j in range(n_states):
        store(state, _SPARE, j * LANES, _posterior_of(state, j, is_last))
        store(state, _POSTERIOR, j * LANES, fill(0.0))
    for j in range(n_states):
        level = load(moved, row, j * LANES)
        level = where(level > -np.inf, level, 0.0)
        arrived = fill(0.0)
        for i in range(senders[j, 0], senders[j, 1]):
            if at(logs, i, j) > -np.inf:
                sent = exp((load(filtered, row, i * LANES) + at(logs, i, j)) - level)
                store(terms, i, 0, sent)
                arrived += sent
        # The terms sum to one only as far as their logs have digits after the point.
        ratio = load(state, _SPARE, j * LANES) / where(arrived > 0.0, arrived, 1.0)
        for i in range(senders[j, 0], senders[j, 1]):
            if at(logs, i, j) > -np.inf:
                expected = load(terms, i, 0) * ratio
                store(state, _POSTERIOR, i * LANES, load(state, _POSTERIOR, i * LANES) + expected)
                store(counts, i, j * LANES, load(counts, i, j * LANES) + expected)


@step
def _last_live_step(status: float, observed: Floats, lane: int, start: int, length: int) -> int:
    """A lane's last step that has a posterior, or -1 if none has."""
    t = start + length - 1
    while status == UNOBSERVED and t >= start and not at(observed, 0, t * LANES + lane):
        t -= 1
    return t if t >= start else -1


@step
def _block_move(is_predicted: Lanes, is_log: bool, n_states: int, row: int, filtered: Floats, moved: Floats) -> None:
    """In the lanes whose first step makes no move, let nothing pass back to the row before it, or be counted."""
    nothing = -np.inf if is_log else 0.0
    for k in range(n_states):
        store(filtered, row, k * LANES, where(is_predicted, nothing, load(filtered, row, k * LANES)))
        store(moved, row, k * LANES, where(is_predicted, 1.0, load(moved, row, k * LANES)))


@kernel
def batched_backward(
    moves: DenseMoves,
    observed: Floats,
    batches: Batches,
    weights: Floats,
    messages: Floats,
    tables: BatchTables,
    posterior: Floats,
    counts: Floats,
) -> None:
    """Carry each segment's backward message back. The forward tables are used up.

    `posterior` is a tile, and gets that of each observed step times its segment's weight. Each lane's expected
    transitions are added to `counts`.
    """
    edges, members, lengths = batches
    filtered, moved, is_log, predicted_lanes = tables
    n_states = moves.n_states
    state = scratch(3, filtered.shape[1])
    lanes = scratch(2, LANES)
    terms = scratch(n_states, LANES)
    for b in range(len(members)):
        start = edges[b]
        stop = edges[b + 1]
        offset = b + 1
        is_predicted = load(predicted_lanes, b, 0) > 0.0
        _block_move(is_predicted, is_log[b], n_states, start - 1 + offset, filtered, moved)

        for lane in range(LANES):
            segment = members[b, lane]
            status = messages[segment, STATUS]
            last = _last_live_step(status, observed, lane, start, int(lengths[b, lane]))
            lanes[_LAST, lane] = last
            lanes[_WEIGHT, lane] = weights[segment]
            for k in range(n_states):
                log_weight = 0.0 if status == UNOBSERVED else messages[segment, k]
                if status != OBSERVED:  # The message is beta, which lacks alpha.
                    alpha = at(filtered, max(last, start) + offset, k * LANES + lane)
                    log_weight += alpha if is_log[b] else np.log(alpha)
                state[_AT_LAST, k * LANES + lane] = log_weight
        normalise_logs(state, n_states)
        for k in range(n_states):
            store(state, _AT_LAST, k * LANES, exp(load(state, _AT_LAST, k * LANES)) * load(lanes, _WEIGHT, 0))
            store(state, _POSTERIOR, k * LANES, fill(0.0))

        for end in range(stop, start, -_STEPS_IN_CACHE):
            first = max(start, end - _STEPS_IN_CACHE)
            for t in range(end - 1, first - 1, -1):
                is_last = load(lanes, _LAST, 0) == t
                for k in range(n_states):
                    store(posterior, k, t * LANES, _posterior_of(state, k, is_last) * load(observed, 0, t * LANES))
                if t == start:  # Where no move is made, this is the posterior that leaves.
                    for k in range(n_states):
                        store(state, _AT_LAST, k * LANES, _posterior_of(state, k, is_last))
                if is_log[b]:
                    _log_step(moves, t - 1 + offset, is_last, state, filtered, moved, terms, counts)
                else:
                    _scaled_step(moves, t - 1 + offset, is_last, state, filtered, moved)
            if not is_log[b]:
                _count_scaled_transitions(moves, first - 1 + offset, end - 1 + offset, filtered, moved, counts)

        for k in range(n_states):
            leaving = _posterior_of(state, k, is_predicted) / load(lanes, _WEIGHT, 0)
            store(state, _AT_LAST, k * LANES, log(where(leaving > LEAST_NORMAL, leaving, 0.0)))
        normalise_logs(state, n_states)
        for lane in range(LANES):
            if lanes[_LAST, lane] >= 0:
                for k in range(n_states):
                    messages[members[b, lane], k] = state[_AT_LAST, k * LANES + lane]
                messages[members[b, lane], STATUS] = OBSERVED
    posterior[:, edges[-1] * LANES :] = 0.0
