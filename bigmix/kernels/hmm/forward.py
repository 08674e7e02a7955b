"""The forward recursion.

Each step is *filtered*, which weights its predicted states by their likelihoods, and then predicts the next step.

A *scaled* step multiplies plain weights. It stands only if every weight that it predicts is so large that whatever
underflowed is lost in its rounding. Otherwise it is redone as a *log* step, which holds each weight as
exp(scale) * mantissa. Scales follow the best path and mantissas gather the others, so no step waits for the exp or the
log of the one before. A piece's last step predicts nothing, so it cannot be guarded, and is always a log step.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.messages import GIVEN_ENTRY, IS_PREDICTED, read_message
from bigmix.kernels.hmm.moves import LARGEST_MANTISSA, Moves, best_arrivals
from bigmix.kernels.hmm.steps import (
    Likelihoods,
    Steps,
    add_observed,
    after_last_observed,
    copy_row,
    fill_rows,
    piece_at,
)
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, fill, fma, lane_bits, largest, maximum, total, where

SAFE_WEIGHT = 1e-100
"""Weights above this keep a step's normaliser above it too, so underflow at 1e-308 costs them under 1e-108."""
_SAFE_SCALE = -200.0
EVERY_LANE = 2**LANES - 1

SCALED, LOG, NO_MOVE = range(3)
"""The kinds of row in the tables. The last is a message whose weights are already those of the next step."""

# The rows of `state`, and those of `sums`.
_WEIGHTS, _SCALES, _MANTISSAS = range(3)
_NORMALISERS, _SHIFTS = range(2)


class ForwardTables(NamedTuple):
    """What the forward recursion leaves of each step for the backward one. `steps` says which row is whose."""

    first: Floats
    """The filtered weights of a scaled step, and otherwise their scales."""
    second: Floats
    """The weights that a scaled step predicts, and otherwise the filtered weights' mantissas."""
    kinds: Array


@step
def _scaled_steps(
    moves: Moves,
    log_likelihoods: Floats,
    column: int,
    columns: Integers,
    start: int,
    stop: int,
    offset: int,
    state: Floats,
    first: Floats,
    second: Floats,
    sums: Floats,
) -> int:
    """Take scaled steps, and return the first that is not safe. `state` then holds that step's predicted weights.

    If the states fit one vector, the likelihoods' exp is taken here, at no cost, beginning with that of `column`.
    Otherwise `first` holds it already.
    """
    width = first.shape[1]
    if width == LANES:
        weights = load(state, _WEIGHTS, 0)
        t = start
        while t < stop:
            row = t + offset
            filtered = weights * exp(load(log_likelihoods, column, 0))
            store(first, row, 0, filtered)
            normaliser = total(filtered)
            predicted = moves.predict_short(t + 1, first, row)
            if lane_bits(predicted > SAFE_WEIGHT * normaliser) != EVERY_LANE:
                break
            store(second, row, 0, predicted)
            store(sums, _NORMALISERS, row, normaliser)
            weights = predicted * (1.0 / normaliser)
            t += 1
            column = columns[np.uint64(t)]
        store(state, _WEIGHTS, 0, weights)
        return t
    for t in range(start, stop):
        row = t + offset
        normalisers = fill(0.0)
        for j in range(0, width, LANES):
            filtered = load(state, _WEIGHTS, j) * load(first, row, j)
            store(first, row, j, filtered)
            normalisers += filtered
        normaliser = total(normalisers)
        moves.predict(t + 1, first, row, second, row)
        if not _is_safe(second, row, normaliser):
            return t
        inverse = 1.0 / normaliser
        for j in range(0, width, LANES):
            store(state, _WEIGHTS, j, load(second, row, j) * inverse)
        store(sums, _NORMALISERS, row, normaliser)
    return stop


@step
def _is_safe(predicted: Floats, row: int, normaliser: float) -> bool:
    safe = EVERY_LANE
    for j in range(0, predicted.shape[1], LANES):
        safe &= lane_bits(load(predicted, row, j) > SAFE_WEIGHT * normaliser)
    return safe == EVERY_LANE


@step
def _log_filter(
    log_likelihoods: Floats, column: int, state: Floats, first: Floats, second: Floats, row: int
) -> tuple[float, float]:
    """Filter `state` into a row. Return the shift, which is -inf at zero likelihood, and the normaliser left over."""
    width = first.shape[1]
    peak = fill(-np.inf)
    for j in range(0, width, LANES):
        peak = maximum(load(state, _SCALES, j) + load(log_likelihoods, column, j), peak)
    shift = largest(peak)
    normalisers = fill(0.0)
    for j in range(0, width, LANES):
        scales = (load(state, _SCALES, j) + load(log_likelihoods, column, j)) - shift
        store(first, row, j, scales)
        store(second, row, j, load(state, _MANTISSAS, j))
        normalisers = fma(exp(scales), load(state, _MANTISSAS, j), normalisers)
    return shift, total(normalisers)


@step
def _log_predict(moves: Moves, t: int, first: Floats, second: Floats, row: int, state: Floats) -> None:
    """Leave in `state` the scales and mantissas that a row predicts for step t."""
    for j in range(0, first.shape[1], LANES):
        best = best_arrivals(moves, t, first, row, j)
        level = where(best > -np.inf, best, 0.0)
        band = np.uint64(j) // np.uint64(LANES)
        mantissas = fill(0.0)
        for i in range(at(moves.bands, band, 0), at(moves.bands, band, 1)):
            term = (moves.logs_from(t, i, j) + at(first, row, i)) - level
            if lane_bits(term > moves.cutoff):
                mantissas = fma(exp(term), at(second, row, i), mantissas)
        if lane_bits(mantissas > LARGEST_MANTISSA):
            best += log(mantissas)
            mantissas = fill(1.0)
        store(state, _SCALES, j, best)
        store(state, _MANTISSAS, j, mantissas)


@step
def _column_of(columns: Integers, missing: int, start: int, t: int) -> int:
    """The place of step t's observation. The step before a piece has none."""
    return columns[np.uint64(t)] if t >= start else missing


@step
def _can_scale(state: Floats, n_states: int) -> bool:
    k = 0
    while k < n_states and at(state, _SCALES, k) > _SAFE_SCALE:
        k += 1
    return k == n_states


@kernel
def forward_recursion(
    moves: Moves,
    likelihoods: Likelihoods,
    steps: Steps,
    trim: bool,
    messages: Floats,
    tables: ForwardTables,
    log_density: Floats,
) -> None:
    """Carry each piece's forward message across its steps; with `trim`, only as far as its last observed one.

    `log_density` gets that of each step, given the steps before it.
    """
    log_likelihoods, peaks = likelihoods
    columns, missing, pieces = steps
    first, second, kinds = tables
    width = first.shape[1]
    state = scratch(3, width)
    sums = scratch(2, len(first) + LANES)
    for piece in range(len(pieces)):
        start, stop, message, offset = piece_at(pieces, piece)
        if trim:
            stop = after_last_observed(columns, missing, start, stop)
        if stop == start:
            continue
        add_observed(columns, missing, peaks, start, stop, messages[message])
        read_message(messages, message, moves.n_states, state, _SCALES)
        fill_rows(state, _MANTISSAS, _MANTISSAS + 1, 1.0)

        # The message is taken as a step before the first, with nothing observed.
        t = start - 1
        is_possible = messages[message, GIVEN_ENTRY] > -np.inf
        if is_possible and messages[message, IS_PREDICTED]:
            copy_row(state, _SCALES, first, t + offset)
            copy_row(state, _MANTISSAS, second, t + offset)
            kinds[t + offset] = NO_MOVE
            t = start

        # Log steps do not divide by their normalisers, so each includes the one before.
        carried = 1.0
        has_likelihoods = False
        while t < stop and is_possible:
            if moves.is_scaled and t < stop - 1 and _can_scale(state, moves.n_states):
                for j in range(0, width, LANES):
                    store(state, _WEIGHTS, j, exp(load(state, _SCALES, j)) * load(state, _MANTISSAS, j) / carried)
                if width > LANES and not has_likelihoods:
                    has_likelihoods = True
                    for ahead in range(t, stop):
                        column = _column_of(columns, missing, start, ahead)
                        for j in range(0, width, LANES):
                            store(first, ahead + offset, j, exp(load(log_likelihoods, column, j)))
                column = _column_of(columns, missing, start, t)
                end = _scaled_steps(
                    moves, log_likelihoods, column, columns, t, stop - 1, offset, state, first, second, sums
                )
                for row in range(np.uint64(t + offset), np.uint64(end + offset)):
                    kinds[row] = SCALED
                    sums[_SHIFTS, row] = 0.0
                for j in range(0, width, LANES):
                    store(state, _SCALES, j, log(load(state, _WEIGHTS, j)))
                    store(state, _MANTISSAS, j, fill(1.0))
                t = end
                carried = 1.0
            column = _column_of(columns, missing, start, t)
            shift, normaliser = _log_filter(log_likelihoods, column, state, first, second, t + offset)
            is_possible = shift > -np.inf
            if is_possible:
                kinds[np.uint64(t + offset)] = LOG
                store(sums, _NORMALISERS, t + offset, (normaliser / carried, shift))
                carried = normaliser
                if t < stop - 1:
                    _log_predict(moves, t + 1, first, second, t + offset, state)
                t += 1

        gained = _log_densities(sums, peaks, columns, start, max(t, start), offset, log_density)
        messages[message, IS_PREDICTED] = 0.0
        if is_possible:
            last = stop - 1 + offset
            for j in range(0, width, LANES):
                store(state, _SCALES, j, load(first, last, j) + log(load(second, last, j) / carried))
            messages[message, GIVEN_ENTRY] += gained
        else:
            fill_rows(state, _SCALES, _SCALES + 1, -np.inf)
            messages[message, GIVEN_ENTRY] = -np.inf
            fill_rows(first, t + offset, stop + offset, np.nan)
            kinds[t + offset : stop + offset] = SCALED
            log_density[max(t, start) : stop] = -np.inf
        for k in range(moves.n_states):
            messages[message, k] = state[_SCALES, k]


@step
def _log_densities(
    sums: Floats, peaks: Floats, columns: Integers, start: int, stop: int, offset: int, log_density: Floats
) -> float:
    """Fill in some steps' log-densities from their normalisers. Return their sum, without the peaks."""
    for row in range(start + offset, stop + offset, LANES):
        store(sums, _SHIFTS, row, load(sums, _SHIFTS, row) + log(load(sums, _NORMALISERS, row)))
    gained = 0.0
    for t in range(start, stop):
        gained += at(sums, _SHIFTS, t + offset)
        log_density[np.uint64(t)] = at(sums, _SHIFTS, t + offset) + at(peaks, 0, columns[np.uint64(t)])
    return gained


@step
def filtered_weights(first: Floats, second: Floats, kind: int, row: int, out: Floats, out_row: int) -> float:
    """Copy a row's filtered weights as plain numbers, and return their sum."""
    normalisers = fill(0.0)
    for j in range(0, first.shape[1], LANES):
        weights = load(first, row, j) if kind == SCALED else exp(load(first, row, j)) * load(second, row, j)
        store(out, out_row, j, weights)
        normalisers += weights
    return total(normalisers)


@kernel
def copy_filtered(pieces: Integers, tables: ForwardTables, out: Floats) -> None:
    """Fill `out` (steps, states) with the probabilities of each step's states, given the steps up to it."""
    first, second, kinds = tables
    weights = scratch(1, first.shape[1])
    for piece in range(len(pieces)):
        start, stop, _, offset = piece_at(pieces, piece)
        for t in range(start, stop):
            normaliser = filtered_weights(first, second, kinds[np.uint64(t + offset)], t + offset, weights, 0)
            for k in range(out.shape[1]):
                store(out, t, k, at(weights, 0, k) / normaliser)


@kernel
def copy_predicted(moves: Moves, pieces: Integers, tables: ForwardTables, out: Floats) -> None:
    """Fill `out` (steps, states) with the probabilities of each step's states, given the steps before it."""
    first, second, kinds = tables
    weights = scratch(2, first.shape[1])
    for piece in range(len(pieces)):
        start, stop, _, offset = piece_at(pieces, piece)
        for t in range(start, stop):
            kind = kinds[np.uint64(t - 1 + offset)]
            normaliser = filtered_weights(first, second, kind, t - 1 + offset, weights, 0)
            if kind == NO_MOVE:
                copy_row(weights, 0, weights, 1)
            else:
                moves.predict(t, weights, 0, weights, 1)
            for k in range(moves.n_states):
                store(out, t, k, at(weights, 1, k) / normaliser)


@kernel
def move_on(moves: Moves, messages: Floats, out: Floats) -> None:
    """Write to the first columns of `out` the log-weights that each forward message predicts for step 0 of `moves`."""
    width = len(moves.bands) * LANES
    state = scratch(3, width)
    scales = scratch(1, width)
    ones = scratch(1, width)
    fill_rows(ones, 0, 1, 1.0)
    for message in range(len(messages)):
        read_message(messages, message, moves.n_states, scales, 0)
        if not messages[message, IS_PREDICTED]:
            normaliser = filtered_weights(scales, ones, LOG, 0, state, _WEIGHTS)
            moves.predict(0, state, _WEIGHTS, state, _MANTISSAS)
            if _is_safe(state, _MANTISSAS, normaliser):
                fill_rows(state, _SCALES, _SCALES + 1, 0.0)
            else:
                _log_predict(moves, 0, scales, ones, 0, state)
            for j in range(0, width, LANES):
                store(scales, 0, j, load(state, _SCALES, j) + log(load(state, _MANTISSAS, j)))
        for k in range(moves.n_states):
            store(out, message, k, at(scales, 0, k))
