"""The recursions where each step has a transition matrix of its own.

Column t of `moves` is the matrix of the move into step t, row after row, and `logs` holds its logs. That move is not
known before its step is, so here a message is of the state *before* the next step. A sequence's first step has the
identity for its matrix.

As in `forward`, a step is scaled if all that it predicts is large, and is otherwise done on the log scale. It leaves
its `entering` and its `filtered` weights for the smoother; after a log step, their logs.
"""

from collections.abc import Sized

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.forward import SAFE_WEIGHT
from bigmix.kernels.hmm.steps import (
    GIVEN_ENTRY,
    OBSERVED,
    STATUS,
    add_observed,
    after_last_observed,
    fill_rows,
    live_stop,
)
from bigmix.kernels.hmm.viterbi import TIE, hand_back
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES

_WEIGHTS, _LOGS, _PREDICTED, _SPARE = 0, 1, 2, 3
_NORMALISERS, _SHIFTS = 0, 1


def states_of(count: int) -> Sized:
    """A tuple's length is known to the compiler, which then unrolls the loops over a few states."""
    return tuple(range(count)) if count <= 4 else np.arange(count)


@step
def _log_total(state: Floats, row: int, k: int) -> tuple[float, float]:
    """The log-sum-exp of a row, as its peak and the rest. Both are finite unless all are -inf."""
    peak, mass = -np.inf, 0.0
    for i in range(k):
        peak = max(at(state, row, i), peak)
    for i in range(k if peak > -np.inf else 0):
        mass += np.exp(at(state, row, i) - peak)
    return (peak, np.log(mass)) if mass else (-np.inf, 0.0)


@step
def _arrivals(before: Floats, row: int, logs: Floats, t: int, j: int, k: int, state: Floats) -> tuple[float, float]:
    """Leaves the log-weight that each state sends to state j in the spare row, and gives their `_log_total`."""
    for i in range(k):
        store(state, _SPARE, i, at(before, row, i) + at(logs, i * k + j, t))
    return _log_total(state, _SPARE, k)


@step
def _exact_logs(log_likelihoods: Floats, column: int, normaliser: float, k: int, state: Floats) -> None:
    """After a scaled step, whose filtered weights may have underflowed."""
    for j in range(k):
        store(state, _LOGS, j, np.log(at(state, _PREDICTED, j) / normaliser) + at(log_likelihoods, column, j))


@step
def _scaled_step(moves: Floats, t: int, k: int, state: Floats, entering: Floats, filtered: Floats) -> float:
    """Gives the normaliser, or zero if the step is not safe. `filtered` holds the likelihoods."""
    least, normaliser = 1.0, 0.0
    for j in range(k):
        predicted = 0.0
        for i in range(k):
            predicted += at(state, _WEIGHTS, i) * at(moves, i * k + j, t)
        store(state, _SPARE, j, predicted)
        least, normaliser = min(predicted, least), normaliser + predicted * at(filtered, t, j)
    if not (least > SAFE_WEIGHT and normaliser > 0.0):
        return 0.0
    inverse = 1.0 / normaliser
    for j in range(k):
        weight = at(state, _SPARE, j) * at(filtered, t, j) * inverse
        store(entering, t, j, at(state, _WEIGHTS, j))
        store(state, _PREDICTED, j, at(state, _SPARE, j))
        store(state, _WEIGHTS, j, weight)
        store(filtered, t, j, weight)
    return normaliser


@step
def _log_step(
    logs: Floats,
    log_likelihoods: Floats,
    column: int,
    t: int,
    k: int,
    state: Floats,
    entering: Floats,
    filtered: Floats,
) -> float:
    """Gives the log of the normaliser."""
    for j in range(k):
        peak, rest = _arrivals(state, _LOGS, logs, t, j, k, state)
        store(filtered, t, j, (peak + rest) + at(log_likelihoods, column, j))
    peak, rest = _log_total(filtered, t, k)
    for j in range(k):
        store(entering, t, j, at(state, _LOGS, j))
        store(filtered, t, j, (at(filtered, t, j) - peak) - rest)
        store(state, _LOGS, j, at(filtered, t, j))
        store(state, _WEIGHTS, j, np.exp(at(filtered, t, j)))
    return peak + rest


@kernel
def varying_forward(
    states: Sized,
    moves: Floats,
    logs: Floats,
    is_scaled: bool,
    log_likelihoods: Floats,
    peaks: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    trim: bool,
    messages: Floats,
    filtered: Floats,
    entering: Floats,
    is_log: Array,
    log_density: Floats,
) -> None:
    """As `forward_recursion`."""
    k = len(states)
    state, sums = scratch(4, k), scratch(2, len(columns) + LANES)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        stop = after_last_observed(columns, missing, start, stop) if trim else stop
        add_observed(columns, missing, peaks, start, stop, messages[row])
        for t in range(start, stop if is_scaled else start):
            for j in range(0, k, LANES):
                store(filtered, t, j, exp(load(log_likelihoods, columns[np.uint64(t)], j)))
        for j in range(k):
            state[_LOGS, j], state[_WEIGHTS, j] = messages[row, j], np.exp(messages[row, j])
        t, has_logs, is_possible = start, True, messages[row, GIVEN_ENTRY] > -np.inf
        while t < stop and is_possible:
            normaliser, shift = _scaled_step(moves, t, k, state, entering, filtered) if is_scaled else 0.0, 0.0
            if not normaliser:
                if not has_logs:
                    _exact_logs(log_likelihoods, columns[t - 1], at(sums, _NORMALISERS, t - 1), k, state)
                shift = _log_step(logs, log_likelihoods, columns[t], t, k, state, entering, filtered)
            has_logs = is_log[np.uint64(t)] = not normaliser
            store(sums, _NORMALISERS, t, (1.0 if has_logs else normaliser, shift))
            is_possible = shift > -np.inf
            t += is_possible
        if not has_logs:
            _exact_logs(log_likelihoods, columns[t - 1], at(sums, _NORMALISERS, t - 1), k, state)
        for done in range(start, t, LANES):
            store(sums, _SHIFTS, done, load(sums, _SHIFTS, done) + log(load(sums, _NORMALISERS, done)))
        own = 0.0
        for done in range(np.uint64(start), np.uint64(t)):
            own += sums[_SHIFTS, done]
            log_density[done] = sums[_SHIFTS, done] + peaks[0, np.uint64(columns[done])]
        for j in range(k):
            messages[row, j] = state[_LOGS, j] if is_possible else -np.inf
        messages[row, GIVEN_ENTRY] += own if is_possible else -np.inf
        for after in range(t, stop):
            log_density[after], is_log[after] = -np.inf, False
        fill_rows(filtered, t, stop, np.nan)
        fill_rows(entering, t, stop, np.nan)


@step
def _scaled_step_back(
    moves: Floats, t: int, k: int, entering: Floats, posterior: Floats, state: Floats, flows: Floats
) -> None:
    for j in range(k):
        predicted = 0.0
        for i in range(k):
            predicted += at(entering, t, i) * at(moves, i * k + j, t)
        store(state, _SPARE, j, at(posterior, t, j) * (1.0 / predicted))
    for i in range(k):
        sent = 0.0
        for j in range(k):
            flow = (at(entering, t, i) * at(moves, i * k + j, t)) * at(state, _SPARE, j)
            store(flows, i * k + j, t, flow)
            sent += flow
        store(state, _WEIGHTS, i, sent)


@step
def _log_step_back(logs: Floats, t: int, k: int, entering: Floats, posterior: Floats, state: Floats) -> None:
    for i in range(k):
        store(state, _WEIGHTS, i, 0.0)
    for j in range(k):
        peak, rest = _arrivals(entering, t, logs, t, j, k, state)
        for i in range(k):
            flow = np.exp((at(state, _SPARE, i) - peak) - rest) * at(posterior, t, j) if peak > -np.inf else 0.0
            store(logs, i * k + j, t, flow)
            add_to(state, _WEIGHTS, i, flow)


@kernel
def varying_backward(
    states: Sized,
    moves: Floats,
    logs: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    weights: Floats,
    messages: Floats,
    filtered: Floats,
    entering: Floats,
    is_log: Array,
    posterior: Floats,
) -> None:
    """As `backward_recursion`. Each move's expected count, times its piece's weight, replaces its log."""
    k = len(states)
    state = scratch(4, k)
    fill_rows(posterior, 0, len(posterior), 0.0)
    logs[:, len(columns) :] = 0.0
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        live = live_stop(messages[row, STATUS], columns, missing, start, stop)
        fill_rows(posterior, live, stop, np.nan)
        logs[:, live:stop] = 0.0
        if live == start:
            continue
        for j in range(k):
            last = np.exp(filtered[live - 1, j]) if is_log[live - 1] else filtered[live - 1, j]
            state[_WEIGHTS, j] = weights[row] * (
                np.exp(messages[row, j]) if messages[row, STATUS] == OBSERVED else last
            )
        for t in range(live - 1, start - 1, -1):
            for j in range(k):
                store(posterior, t, j, at(state, _WEIGHTS, j))
            if is_log[np.uint64(t)]:
                _log_step_back(logs, t, k, entering, posterior, state)
            else:
                _scaled_step_back(moves, t, k, entering, posterior, state, logs)
        mass = state[_WEIGHTS].sum()
        for j in range(k):
            messages[row, j] = np.log(state[_WEIGHTS, j] / mass) if state[_WEIGHTS, j] > 1e-300 * mass else -np.inf
        messages[row, STATUS] = OBSERVED


@kernel
def varying_backward_in_logs(
    logs: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    messages: Floats,
    filtered: Floats,
    entering: Floats,
    log_posterior: Floats,
) -> None:
    """As `backward_in_logs`."""
    k = messages.shape[1] + STATUS
    state, flows = scratch(4, k), scratch(k, k)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        live = live_stop(messages[row, STATUS], columns, missing, start, stop)
        fill_rows(log_posterior, live, stop, np.nan)
        for t in range(live - 1, start - 1, -1):
            for j in range(k):
                log_posterior[t, j] = messages[row, j] if messages[row, STATUS] == OBSERVED else filtered[t, j]
                peak, rest = _arrivals(entering, t, logs, t, j, k, state)
                for i in range(k):
                    flows[i, j] = ((state[_SPARE, i] - peak) - rest) + log_posterior[t, j] if peak > -np.inf else peak
            for i in range(k):
                peak, rest = _log_total(flows, i, k)
                messages[row, i] = peak + rest
            peak, rest = _log_total(messages, row, k)
            for i in range(k):
                messages[row, i] = (messages[row, i] - peak) - rest
            messages[row, STATUS] = OBSERVED


@kernel
def varying_viterbi(
    logs: Floats,
    log_likelihoods: Floats,
    peaks: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    trim: bool,
    messages: Floats,
    choices: Floats,
) -> None:
    """As `viterbi_recursion`. `choices` gets the state before each state, and a half more for the step's best."""
    k = messages.shape[1] + GIVEN_ENTRY
    state = scratch(1, k)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        stop = after_last_observed(columns, missing, start, stop) if trim else stop
        add_observed(columns, missing, peaks, start, stop, messages[row])
        for t in range(start, stop):
            column, top, best_state = columns[np.uint64(t)], -np.inf, 0
            for j in range(k):
                best, choice = -np.inf, 0
                for i in range(k):
                    score = at(messages, row, i) + at(logs, i * k + j, t)
                    if score > best + TIE:
                        best, choice = score, i
                store(state, 0, j, best + at(log_likelihoods, column, j))
                store(choices, t, j, choice)
                if at(state, 0, j) > top:
                    top, best_state = at(state, 0, j), j
            add_to(choices, t, best_state, 0.5)
            shift = top if column != missing else 0.0
            add_to(messages, row, k, shift)
            for j in range(k):
                store(messages, row, j, at(state, 0, j) - shift if top > -np.inf else top)


@kernel
def varying_backtrack(
    columns: Integers, missing: int, pieces: Integers, messages: Floats, choices: Floats, labels: Array
) -> None:
    """As `backtrack`."""
    k = messages.shape[1] + STATUS
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        live = live_stop(messages[row, STATUS], columns, missing, start, stop)
        if live > start:
            state = int(
                np.argmax(messages[row, :k] if messages[row, STATUS] == OBSERVED else choices[live - 1, :k] % 1)
            )
            for t in range(live - 1, start - 1, -1):
                labels[np.uint64(t)], state = state, int(at(choices, t, state))
            hand_back(state, messages, row)


@kernel
def varying_walk(moves: Floats, uniforms: Floats, states: Integers, labels: Array) -> None:
    """As `walk`, with `moves` (states, next states, sequences, steps)."""
    for s in range(len(states)):
        for t in range(uniforms.shape[1]):
            left = uniforms[s, t]
            for j in range(len(moves)):
                if moves[states[s], j, s, t] > 0 and left >= 0:
                    labels[s, t], left = j, left - moves[states[s], j, s, t]
            states[s] = labels[s, t]
