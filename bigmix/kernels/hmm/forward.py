"""The forward recursion.

A scaled step multiplies plain weights. It is kept only if every weight that it predicts is so large
that whatever underflowed is lost in its rounding; otherwise it is redone as a log step. A log step
holds each weight as exp(scale) * mantissa. Scales follow the best path and mantissas gather the
others, so no step waits for the exp or log of the one before.

Each step leaves two rows for the smoother: in `first` and `second`, a scaled step's filtered weights
and their product with the transitions, or a log step's filtered scales and mantissas.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.steps import GIVEN_ENTRY, add_observed, after_last_observed, fill_rows, read_message
from bigmix.kernels.hmm.transitions import LARGEST_MANTISSA, PackedTransitions, best_arrivals, multiply, multiply_short
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, fill, fma, lane_bits, largest, maximum, total, where

# Weights above this keep a step's normaliser above it too, so underflow at 1e-308 costs them under 1e-108.
SAFE_WEIGHT = 1e-100
_SAFE_SCALE = -200.0
EVERY_LANE = 2**LANES - 1
_WEIGHTS, _SCALES, _MANTISSAS = 0, 1, 2
_NORMALISERS, _SHIFTS = 0, 1


@step
def _scaled_steps(
    matrix: Floats,
    log_likelihoods: Floats,
    columns: Integers,
    start: int,
    stop: int,
    state: Floats,
    first: Floats,
    second: Floats,
    sums: Floats,
) -> int:
    """Gives the first step that is not safe; `state` then holds that step's predicted weights.

    If the states fit one vector, exp is computed here, at no cost; otherwise `first` holds it already.
    """
    width = matrix.shape[1]
    if width == LANES:
        weights, t = load(state, _WEIGHTS, 0), start
        while t < stop:
            filtered = weights * exp(load(log_likelihoods, columns[np.uint64(t)], 0))
            store(first, t, 0, filtered)
            normaliser, predicted = total(filtered), multiply_short(first, t, matrix)
            if lane_bits(predicted > SAFE_WEIGHT * normaliser) != EVERY_LANE:
                break
            store(second, t, 0, predicted)
            sums[_NORMALISERS, np.uint64(t)] = normaliser
            weights, t = predicted * (1.0 / normaliser), t + 1
        store(state, _WEIGHTS, 0, weights)
        return t
    for t in range(start, stop):
        normalisers = fill(0.0)
        for j in range(0, width, LANES):
            filtered = load(state, _WEIGHTS, j) * load(first, t, j)
            store(first, t, j, filtered)
            normalisers += filtered
        normaliser, safe = total(normalisers), EVERY_LANE
        multiply(first, t, matrix, second, t)
        for j in range(0, width, LANES):
            safe &= lane_bits(load(second, t, j) > SAFE_WEIGHT * normaliser)
        if safe != EVERY_LANE:
            return t
        inverse = 1.0 / normaliser
        for j in range(0, width, LANES):
            store(state, _WEIGHTS, j, load(second, t, j) * inverse)
        sums[_NORMALISERS, np.uint64(t)] = normaliser
    return stop


@step
def _log_step(
    logs: Floats,
    bands: Integers,
    cutoff: float,
    log_likelihoods: Floats,
    column: int,
    t: int,
    state: Floats,
    first: Floats,
    second: Floats,
) -> tuple[float, float]:
    """Gives the step's shift, which is -inf at zero likelihood, and the normaliser left after it."""
    width = logs.shape[1]
    peak, normalisers = fill(-np.inf), fill(0.0)
    for j in range(0, width, LANES):
        peak = maximum(load(state, _SCALES, j) + load(log_likelihoods, column, j), peak)
    shift = largest(peak)
    for j in range(0, width, LANES):
        scales = (load(state, _SCALES, j) + load(log_likelihoods, column, j)) - shift
        store(first, t, j, scales)
        store(second, t, j, load(state, _MANTISSAS, j))
        normalisers = fma(exp(scales), load(state, _MANTISSAS, j), normalisers)
    for j in range(0, width, LANES):
        best, mantissas = best_arrivals(first, t, logs, bands, j), fill(0.0)
        level, band = where(best > -np.inf, best, 0.0), np.uint64(j) // np.uint64(LANES)
        for i in range(bands[band, 0], bands[band, 1]):
            term = (load(logs, i, j) + at(first, t, i)) - level
            if lane_bits(term > cutoff):
                mantissas = fma(exp(term), at(second, t, i), mantissas)
        if lane_bits(mantissas > LARGEST_MANTISSA):
            best, mantissas = best + log(mantissas), fill(1.0)
        store(state, _SCALES, j, best)
        store(state, _MANTISSAS, j, mantissas)
    return shift, total(normalisers)


@step
def _can_scale(state: Floats, n_states: int) -> bool:
    k = 0
    while k < n_states and at(state, _SCALES, k) > _SAFE_SCALE:
        k += 1
    return k == n_states


@kernel
def forward_recursion(
    transitions: PackedTransitions,
    log_likelihoods: Floats,
    peaks: Floats,
    columns: Integers,
    missing: int,
    pieces: Integers,
    trim: bool,
    messages: Floats,
    first: Floats,
    second: Floats,
    is_log: Array,
    log_density: Floats,
) -> None:
    """Carry each piece's forward message across its steps; with `trim`, only to its last observed one.

    Step t emits row `columns[t]` of `log_likelihoods`, which is `missing` if it is not observed.
    """
    n_states, matrix, logs, bands = transitions.n_states, transitions.forward, transitions.logs, transitions.bands
    cutoff, is_scaled = transitions.cutoff, transitions.is_scaled
    width = matrix.shape[1]
    state, sums = scratch(3, width), scratch(2, len(columns) + LANES)
    for piece in range(len(pieces)):
        start, stop, row = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        if trim:
            stop = after_last_observed(columns, missing, start, stop)
        add_observed(columns, missing, peaks, start, stop, messages[row])
        read_message(messages, row, n_states, state, _SCALES)
        fill_rows(state, _MANTISSAS, _MANTISSAS + 1, 1.0)
        t, carried, is_ready, is_possible = start, 1.0, False, messages[row, GIVEN_ENTRY] > -np.inf
        while t < stop and is_possible:
            if is_scaled and _can_scale(state, n_states):
                for j in range(0, width, LANES):
                    store(state, _WEIGHTS, j, exp(load(state, _SCALES, j)) * load(state, _MANTISSAS, j) / carried)
                if width > LANES and not is_ready:
                    is_ready = True
                    for ahead in range(t, stop):
                        for j in range(0, width, LANES):
                            store(first, ahead, j, exp(load(log_likelihoods, columns[np.uint64(ahead)], j)))
                end = _scaled_steps(matrix, log_likelihoods, columns, t, stop, state, first, second, sums)
                for done in range(np.uint64(t), np.uint64(end)):
                    is_log[done], sums[_SHIFTS, done] = False, 0.0
                for j in range(0, width, LANES):
                    store(state, _SCALES, j, log(load(state, _WEIGHTS, j)))
                    store(state, _MANTISSAS, j, fill(1.0))
                t, carried = end, 1.0
                if t == stop:
                    break
            shift, normaliser = _log_step(logs, bands, cutoff, log_likelihoods, columns[t], t, state, first, second)
            is_possible = shift > -np.inf
            if is_possible:
                is_log[t], sums[_SHIFTS, t], sums[_NORMALISERS, t] = True, shift, normaliser / carried
                t, carried = t + 1, normaliser
        for done in range(start, t, LANES):
            store(sums, _SHIFTS, done, load(sums, _SHIFTS, done) + log(load(sums, _NORMALISERS, done)))
        own = 0.0
        for done in range(np.uint64(start), np.uint64(t)):
            own += sums[_SHIFTS, done]
            log_density[done] = sums[_SHIFTS, done] + peaks[0, np.uint64(columns[done])]
        for j in range(0, width, LANES):
            store(state, _SCALES, j, load(state, _SCALES, j) + log(load(state, _MANTISSAS, j) / carried))
        for k in range(n_states):
            messages[row, k] = state[_SCALES, k] if is_possible else -np.inf
        messages[row, GIVEN_ENTRY] += own if is_possible else -np.inf
        fill_rows(first, t, stop, np.nan)
        for after in range(t, stop):
            log_density[after], is_log[after] = -np.inf, False


@step
def filtered_weights(first: Floats, second: Floats, is_log: bool, t: int, out: Floats, row: int) -> float:
    """Step t's filtered weights, and their sum."""
    normalisers = fill(0.0)
    for j in range(0, first.shape[1], LANES):
        weights = exp(load(first, t, j)) * load(second, t, j) if is_log else load(first, t, j)
        store(out, row, j, weights)
        normalisers += weights
    return total(normalisers)


@kernel
def copy_filtered(first: Floats, second: Floats, is_log: Array, out: Floats) -> None:
    weights = scratch(1, first.shape[1])
    for t in range(len(out)):
        normaliser = filtered_weights(first, second, is_log[t], t, weights, 0)
        for k in range(out.shape[1]):
            out[t, k] = weights[0, k] / normaliser
