"""The backward recursion, on posteriors.

Each step hands the next step's posterior back along the transitions, in proportion to what each
state sent forward. Nothing here can grow, so nothing that underflows can matter later, and no
emission is needed again.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.forward import filtered_weights
from bigmix.kernels.hmm.steps import OBSERVED, STATUS, UNOBSERVED, fill_rows, live_stop, read_message
from bigmix.kernels.hmm.transitions import PackedTransitions, best_arrivals, multiply, multiply_short
from bigmix.kernels.loads import at, load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, fma, lane_bits, largest, maximum, total, where

_NEXT, _SPARE = 0, 1


@step
def _scaled_step(matrix: Floats, t: int, state: Floats, first: Floats, second: Floats, posterior: Floats) -> None:
    """Leaves in `second` the ratio of the next posterior to its prediction."""
    for j in range(0, matrix.shape[1], LANES):
        store(second, t, j, load(state, _NEXT, j) / load(second, t, j))
    multiply(second, t, matrix, state, _SPARE)
    for j in range(0, matrix.shape[1], LANES):
        smoothed = load(state, _SPARE, j) * load(first, t, j)
        store(state, _NEXT, j, smoothed)
        store(posterior, t, j, smoothed)


@step
def _short_scaled_steps(
    matrix: Floats, t: int, start: int, is_log: Array, state: Floats, first: Floats, second: Floats, posterior: Floats
) -> int:
    smoothed = load(state, _NEXT, 0)
    while t >= start and not is_log[np.uint64(t)]:
        store(second, t, 0, smoothed * (1.0 / load(second, t, 0)))
        smoothed = multiply_short(second, t, matrix) * load(first, t, 0)
        store(posterior, t, 0, smoothed)
        t -= 1
    store(state, _NEXT, 0, smoothed)
    return t


@step
def _log_step(
    logs: Floats,
    bands: Integers,
    cutoff: float,
    t: int,
    state: Floats,
    first: Floats,
    second: Floats,
    terms: Floats,
    senders: Integers,
    counts: Floats,
) -> None:
    width = logs.shape[1]
    fill_rows(state, _SPARE, _SPARE + 1, 0.0)
    for j in range(0, width, LANES):
        if not lane_bits(load(state, _NEXT, j) > 0.0):
            continue
        best, arrived, n = best_arrivals(first, t, logs, bands, j), fill(0.0), 0
        level, band = where(best > -np.inf, best, 0.0), np.uint64(j) // np.uint64(LANES)
        for i in range(bands[band, 0], bands[band, 1]):
            term = (load(logs, i, j) + at(first, t, i)) - level
            if lane_bits(term > cutoff):
                sent = exp(term) * at(second, t, i)
                store(terms, n, 0, sent)
                senders[np.uint64(n)] = i
                arrived, n = arrived + sent, n + 1
        ratio = load(state, _NEXT, j) / where(arrived > 0.0, arrived, 1.0)
        for m in range(n):
            moved, sender = load(terms, m, 0) * ratio, np.uint64(senders[m])
            store(counts, sender, j, load(counts, sender, j) + moved)
            state[_SPARE, sender] += total(moved)
    for j in range(0, width, LANES):
        store(state, _NEXT, j, load(state, _SPARE, j))


@step
def _count_scaled_transitions(matrix: Floats, first: Floats, second: Floats, n: int, counts: Floats) -> None:
    """counts += matrix * (first.T @ second), over a few steps at a time to stay in cache."""
    width = matrix.shape[1]
    whole = width - width % WIDE
    for start in range(0, n, 48):
        stop = min(start + 48, n)
        for i in range(0, width, 4):
            for j in range(0, whole, WIDE):
                a = b = c = d = fill_wide(0.0)
                for t in range(start, stop):
                    ratios = load_wide(second, t, j)
                    a, b = fma(ratios, at(first, t, i), a), fma(ratios, at(first, t, i + 1), b)
                    c, d = fma(ratios, at(first, t, i + 2), c), fma(ratios, at(first, t, i + 3), d)
                for row, sums in ((i, a), (i + 1, b), (i + 2, c), (i + 3, d)):
                    store(counts, row, j, fma(sums, load_wide(matrix, row, j), load_wide(counts, row, j)))
            for j in range(whole, width, LANES):
                e = f = g = h = fill(0.0)
                for t in range(start, stop):
                    few = load(second, t, j)
                    e, f = fma(few, at(first, t, i), e), fma(few, at(first, t, i + 1), f)
                    g, h = fma(few, at(first, t, i + 2), g), fma(few, at(first, t, i + 3), h)
                for row, part in ((i, e), (i + 1, f), (i + 2, g), (i + 3, h)):
                    store(counts, row, j, fma(part, load(matrix, row, j), load(counts, row, j)))


@step
def _drop(first: Floats, second: Floats, start: int, stop: int) -> None:
    """Keep steps out of the count of scaled transitions."""
    fill_rows(first, start, stop, 0.0)
    fill_rows(second, start, stop, 0.0)


@kernel
def backward_recursion(
    transitions: PackedTransitions,
    columns: Integers,
    missing: int,
    pieces: Integers,
    weights: Floats,
    messages: Floats,
    first: Floats,
    second: Floats,
    is_log: Array,
    posterior: Floats,
    counts: Floats,
    learn: bool,
) -> None:
    """Carry each piece's backward message back, and fill `posterior`, times the piece's weight.

    To `learn`, the expected transitions are added to `counts`. The forward rows are used up.
    """
    n_states, forward, backward = transitions.n_states, transitions.forward, transitions.backward
    logs, bands, cutoff = transitions.logs, transitions.bands, transitions.cutoff
    width = logs.shape[1]
    state, terms, senders, any_scaled = scratch(2, width), scratch(width, LANES), np.empty(width, np.int64), False
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        t = live_stop(messages[row, STATUS], columns, missing, start, stop) - 1
        fill_rows(posterior, t + 1, stop, np.nan)
        _drop(first, second, t + 1, stop)
        if t < start:
            continue
        if messages[row, STATUS] == UNOBSERVED:
            share = weights[row] / filtered_weights(first, second, is_log[t], t, state, _NEXT)
            for k in range(width):
                posterior[t, k] = state[_NEXT, k] = state[_NEXT, k] * share
            _drop(first, second, t, t + 1)
            t -= 1
        else:
            read_message(messages, row, n_states, state, _NEXT)
            for j in range(0, width, LANES):
                store(state, _NEXT, j, exp(load(state, _NEXT, j)) * weights[row])
        while t >= start:
            if is_log[t]:
                _log_step(logs, bands, cutoff, t, state, first, second, terms, senders, counts)
                for j in range(0, width, LANES):
                    store(posterior, t, j, load(state, _NEXT, j))
                _drop(first, second, t, t + 1)
                t -= 1
            elif width == LANES:
                t, any_scaled = _short_scaled_steps(backward, t, start, is_log, state, first, second, posterior), True
            else:
                _scaled_step(backward, t, state, first, second, posterior)
                t, any_scaled = t - 1, True
        masses = fill(0.0)
        for j in range(0, width, LANES):
            masses += load(state, _NEXT, j)
        for j in range(0, width, LANES):
            share_of_each = load(state, _NEXT, j) / total(masses)
            store(state, _NEXT, j, log(where(share_of_each > 1e-300, share_of_each, 0.0)))
        for k in range(n_states):
            messages[row, k] = state[_NEXT, k]
        messages[row, STATUS] = OBSERVED
    if learn and any_scaled:
        _count_scaled_transitions(forward, first, second, len(columns), counts)


@step
def _log_total(rows: Floats, row: int) -> tuple[float, float]:
    """The log-sum-exp of a row, as its peak and the rest."""
    peaks, masses = fill(-np.inf), fill(0.0)
    for j in range(0, rows.shape[1], LANES):
        peaks = maximum(load(rows, row, j), peaks)
    peak = largest(peaks)
    if peak == -np.inf:
        return peak, 0.0
    for j in range(0, rows.shape[1], LANES):
        masses += exp(load(rows, row, j) - peak)
    return peak, np.log(total(masses))


@kernel
def backward_in_logs(
    transitions: PackedTransitions,
    columns: Integers,
    missing: int,
    pieces: Integers,
    messages: Floats,
    first: Floats,
    second: Floats,
    log_posterior: Floats,
) -> None:
    """`backward_recursion` after log steps alone, keeping the logs of posteriors that are too small for a float."""
    n_states, logs, bands = transitions.n_states, transitions.logs, transitions.bands
    width = logs.shape[1]
    state, terms = scratch(2, width), scratch(width, width)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        live = live_stop(messages[row, STATUS], columns, missing, start, stop)
        fill_rows(log_posterior, live, stop, np.nan)
        read_message(messages, row, n_states, state, _NEXT)
        for t in range(live - 1, start - 1, -1):
            for j in range(0, width, LANES):
                store(state, _SPARE, j, load(first, t, j) + log(load(second, t, j)))
            if messages[row, STATUS] == OBSERVED:
                for j in range(0, width, LANES):
                    best, arrived = best_arrivals(state, _SPARE, logs, bands, j), fill(0.0)
                    for i in range(n_states):
                        store(terms, i, j, (load(logs, i, j) + state[_SPARE, i]) - where(best > -np.inf, best, 0.0))
                        arrived += exp(load(terms, i, j))
                    ratio = load(state, _NEXT, j) - where(best > -np.inf, log(arrived), 0.0)
                    for i in range(n_states):
                        store(terms, i, j, load(terms, i, j) + ratio)
                for i in range(n_states):
                    peak, rest = _log_total(terms, i)
                    state[_SPARE, i] = peak + rest
            peak, rest = _log_total(state, _SPARE)
            for k in range(width):
                log_posterior[t, k] = state[_NEXT, k] = (state[_SPARE, k] - peak) - rest
            messages[row, STATUS] = OBSERVED
        for k in range(n_states):
            messages[row, k] = state[_NEXT, k]
