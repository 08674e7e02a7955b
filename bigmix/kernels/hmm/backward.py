"""The backward recursion, on posteriors.

Each step hands its posterior back along the moves into it, in proportion to what each state sent forward:

    gamma[t - 1, i] = sum over j of alpha[t - 1, i] * A[i, j] * gamma[t, j] / predicted[t, j]

The terms of that sum are the expected transitions. Nothing here can grow, so nothing that underflows can matter later,
and no emission is needed again.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.forward import LOG, NO_MOVE, SCALED, ForwardTables, filtered_weights
from bigmix.kernels.hmm.messages import OBSERVED, STATUS, UNOBSERVED, read_message
from bigmix.kernels.hmm.moves import Moves, best_arrivals
from bigmix.kernels.hmm.steps import Steps, copy_row, fill_rows, live_stop, piece_at
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, fill, lane_bits, largest, maximum, total, where

LEAST_NORMAL = 1e-300
"""A smaller weight is taken as zero, since the vector log cannot take a subnormal number."""

# The rows of `state`.
_POSTERIOR, _SPARE = range(2)


@step
def _scaled_step(moves: Moves, t: int, row: int, state: Floats, first: Floats, second: Floats) -> None:
    """Hand the posterior of step t back to `row`. In `second` it leaves the posterior's ratio to its prediction."""
    for j in range(0, first.shape[1], LANES):
        store(second, row, j, load(state, _POSTERIOR, j) / load(second, row, j))
    moves.carry_back(t, second, row, state, _SPARE)
    for j in range(0, first.shape[1], LANES):
        store(state, _POSTERIOR, j, load(state, _SPARE, j) * load(first, row, j))


@step
def _short_scaled_steps(
    moves: Moves,
    t: int,
    start: int,
    offset: int,
    kinds: Array,
    state: Floats,
    first: Floats,
    second: Floats,
    posterior: Floats,
) -> int:
    """Take scaled steps back from step t, where one vector holds every state. Return the step that comes next."""
    smoothed = load(state, _POSTERIOR, 0)
    while t >= start and kinds[np.uint64(t - 1 + offset)] == SCALED:
        row = t - 1 + offset
        store(posterior, t, 0, smoothed)
        store(second, row, 0, smoothed * (1.0 / load(second, row, 0)))
        smoothed = moves.carry_back_short(t, second, row) * load(first, row, 0)
        t -= 1
    store(state, _POSTERIOR, 0, smoothed)
    return t


@step
def _log_step(
    moves: Moves,
    t: int,
    row: int,
    state: Floats,
    first: Floats,
    second: Floats,
    terms: Floats,
    senders: Integers,
    counts: Floats,
) -> None:
    """Hand the posterior of step t back to a row of scales and mantissas, and count the transitions."""
    fill_rows(state, _SPARE, _SPARE + 1, 0.0)
    for j in range(0, first.shape[1], LANES):
        if not lane_bits(load(state, _POSTERIOR, j) > 0.0):
            continue
        best = best_arrivals(moves, t, first, row, j)
        level = where(best > -np.inf, best, 0.0)
        band = np.uint64(j) // np.uint64(LANES)
        arrived = fill(0.0)
        n_terms = 0
        for i in range(at(moves.bands, band, 0), at(moves.bands, band, 1)):
            term = (moves.logs_from(t, i, j) + at(first, row, i)) - level
            if lane_bits(term > moves.cutoff):
                sent = exp(term) * at(second, row, i)
                store(terms, n_terms, 0, sent)
                senders[np.uint64(n_terms)] = i
                arrived += sent
                n_terms += 1
        ratio = load(state, _POSTERIOR, j) / where(arrived > 0.0, arrived, 1.0)
        for n in range(n_terms):
            expected = load(terms, n, 0) * ratio
            sender = senders[np.uint64(n)]
            moves.add_counts(t, sender, j, expected, counts)
            add_to(state, _SPARE, sender, total(expected))
    copy_row(state, _SPARE, state, _POSTERIOR)


@step
def _drop(first: Floats, second: Floats, start: int, stop: int) -> None:
    """Keep some rows out of the count of scaled transitions."""
    fill_rows(first, start, stop, 0.0)
    fill_rows(second, start, stop, 0.0)


@step
def _write_message(state: Floats, n_states: int, messages: Floats, message: int) -> None:
    """Turn the weighted posterior in `state` into a backward message."""
    masses = fill(0.0)
    for j in range(0, state.shape[1], LANES):
        masses += load(state, _POSTERIOR, j)
    for j in range(0, state.shape[1], LANES):
        normalised = load(state, _POSTERIOR, j) / total(masses)
        store(state, _POSTERIOR, j, log(where(normalised > LEAST_NORMAL, normalised, 0.0)))
    for k in range(n_states):
        messages[message, k] = state[_POSTERIOR, k]
    messages[message, STATUS] = OBSERVED


@kernel
def backward_recursion(
    moves: Moves,
    steps: Steps,
    weights: Floats,
    messages: Floats,
    tables: ForwardTables,
    posterior: Floats,
    counts: Floats,
    learn: bool,
) -> None:
    """Carry each piece's backward message back, and fill `posterior` (steps, padded states) times the piece's weight.

    To `learn`, the expected transitions are added to `counts`. The forward tables are used up.
    """
    columns, missing, pieces = steps
    first, second, kinds = tables
    width = first.shape[1]
    state = scratch(2, width)
    terms = scratch(width, LANES)
    senders = np.empty(width, np.int64)
    has_scaled_steps = False
    for piece in range(len(pieces)):
        start, stop, message, offset = piece_at(pieces, piece)
        t = live_stop(messages[message, STATUS], columns, missing, start, stop) - 1
        fill_rows(posterior, t + 1, stop, np.nan)
        if t >= start and messages[message, STATUS] == UNOBSERVED:
            normaliser = filtered_weights(first, second, kinds[t + offset], t + offset, state, _POSTERIOR)
            for j in range(0, width, LANES):
                store(state, _POSTERIOR, j, load(state, _POSTERIOR, j) * (weights[message] / normaliser))
        elif t >= start:
            read_message(messages, message, moves.n_states, state, _POSTERIOR)
            for j in range(0, width, LANES):
                store(state, _POSTERIOR, j, exp(load(state, _POSTERIOR, j)) * weights[message])
        _drop(first, second, t + offset, stop + offset)
        if t < start:
            continue

        while t >= start:
            row = t - 1 + offset
            kind = kinds[np.uint64(row)]
            has_scaled_steps |= kind == SCALED
            if kind == SCALED and width == LANES:
                t = _short_scaled_steps(moves, t, start, offset, kinds, state, first, second, posterior)
                continue
            copy_row(state, _POSTERIOR, posterior, t)
            if kind == SCALED:
                _scaled_step(moves, t, row, state, first, second)
            else:
                if kind == LOG:
                    _log_step(moves, t, row, state, first, second, terms, senders, counts)
                _drop(first, second, row, row + 1)
            t -= 1
        _write_message(state, moves.n_states, messages, message)
    if learn and has_scaled_steps:
        moves.add_scaled_counts(pieces, first, second, counts)


@step
def _log_total(rows: Floats, row: int) -> tuple[float, float]:
    """The log-sum-exp of a row, as its peak and the rest."""
    peaks = fill(-np.inf)
    for j in range(0, rows.shape[1], LANES):
        peaks = maximum(load(rows, row, j), peaks)
    peak = largest(peaks)
    if peak == -np.inf:
        return peak, 0.0
    masses = fill(0.0)
    for j in range(0, rows.shape[1], LANES):
        masses += exp(load(rows, row, j) - peak)
    return peak, np.log(total(masses))


@step
def _step_in_logs(moves: Moves, t: int, state: Floats, terms: Floats) -> None:
    """Turn the filtered log-weights in the spare row into log-posteriors, given that of step t."""
    for j in range(0, state.shape[1], LANES):
        best = best_arrivals(moves, t, state, _SPARE, j)
        level = where(best > -np.inf, best, 0.0)
        arrived = fill(0.0)
        for i in range(moves.n_states):
            store(terms, i, j, (moves.logs_from(t, i, j) + at(state, _SPARE, i)) - level)
            arrived += exp(load(terms, i, j))
        ratio = load(state, _POSTERIOR, j) - where(best > -np.inf, log(arrived), 0.0)
        for i in range(moves.n_states):
            store(terms, i, j, load(terms, i, j) + ratio)
    for i in range(moves.n_states):
        peak, rest = _log_total(terms, i)
        state[_SPARE, i] = peak + rest


@kernel
def backward_in_logs(
    moves: Moves, steps: Steps, messages: Floats, tables: ForwardTables, log_posterior: Floats
) -> None:
    """As `backward_recursion` after log steps alone. It keeps the logs of posteriors that are too small for a float."""
    columns, missing, pieces = steps
    first, second, kinds = tables
    width = first.shape[1]
    state = scratch(2, width)
    terms = scratch(width, width)
    for piece in range(len(pieces)):
        start, stop, message, offset = piece_at(pieces, piece)
        live = live_stop(messages[message, STATUS], columns, missing, start, stop)
        fill_rows(log_posterior, live, stop, np.nan)
        if live == start:
            continue
        # The last turn is for the step before the piece, whose posterior is the message that leaves.
        for t in range(live - 1, start - 2, -1):
            if kinds[t + offset] == NO_MOVE:
                break
            for j in range(0, width, LANES):
                store(state, _SPARE, j, load(first, t + offset, j) + log(load(second, t + offset, j)))
            if t < live - 1:
                _step_in_logs(moves, t + 1, state, terms)
            elif messages[message, STATUS] == OBSERVED:
                read_message(messages, message, moves.n_states, state, _SPARE)
            peak, rest = _log_total(state, _SPARE)
            for j in range(0, width, LANES):
                store(state, _POSTERIOR, j, (load(state, _SPARE, j) - peak) - rest)
            if t >= start:
                copy_row(state, _POSTERIOR, log_posterior, t)
        for k in range(moves.n_states):
            messages[message, k] = state[_POSTERIOR, k]
        messages[message, STATUS] = OBSERVED
