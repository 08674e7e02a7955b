"""The forward recursion.

Each step is *filtered*, which weights its predicted states by their likelihoods, and then predicts the next step.

A *scaled* step multiplies plain weights. It stands only if every weight that it predicts is so large that whatever
underflowed is lost in its rounding. Otherwise it is redone as a *log* step, which holds each weight as
exp(scale) * mantissa. Scales follow the best path and mantissas gather the others, so no step waits for the exp or the
log of the one before. A piece's last step predicts nothing, so it is scaled only if none of its weights underflows.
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
from bigmix.kernels.simd import LANES, fill, fma, lane_bits, largest, maximum, n_bits, total, where

SAFE_WEIGHT = 1e-100
"""Weights above this keep a step's normaliser above it too, so underflow at 1e-308 costs them under 1e-108."""
_SAFE_SCALE = -200.0
_FAR_FROM_UNDERFLOW = 1e-290
EVERY_LANE = 2**LANES - 1

SCALED, LOG, NO_MOVE = range(3)
"""The kinds of row in the tables. The last is a message whose weights are already those of the next step."""

# The rows of `state`, and those of `sums`.
WEIGHTS, SCALES, MANTISSAS = range(3)
_NORMALISERS, _SHIFTS = range(2)


class ForwardTables(NamedTuple):
    """What the forward recursion leaves of each step for the backward one. `steps` says which row is whose."""

    first: Floats
    """The filtered weights of a scaled step, and otherwise their scales."""
    second: Floats
    """The weights that a scaled step predicts, and otherwise the filtered weights' mantissas."""
    kinds: Array


@step
def _scaled_step(moves: Moves, t: int, row: int, state: Floats, first: Floats, second: Floats) -> float:
    """Take a scaled step whose likelihoods are in `first`. Return its normaliser, or zero if it is not safe."""
    width = first.shape[1]
    normalisers = fill(0.0)
    for j in range(0, width, LANES):
        filtered = load(state, WEIGHTS, j) * load(first, row, j)
        store(first, row, j, filtered)
        normalisers += filtered
    normaliser = total(normalisers)
    moves.predict(t + 1, first, row, second, row)
    return normaliser if is_safe(second, row, normaliser) else 0.0


@step
def is_safe(predicted: Floats, row: int, normaliser: float) -> bool:
    """Whether a row of predicted weights passes the guard against underflow."""
    safe = EVERY_LANE
    for j in range(0, predicted.shape[1], LANES):
        safe &= lane_bits(load(predicted, row, j) > SAFE_WEIGHT * normaliser)
    return safe == EVERY_LANE


@step
def _last_scaled_step(
    log_likelihoods: Floats, column: int, n_states: int, state: Floats, first: Floats, second: Floats, row: int
) -> float:
    """Filter the plain weights into a row, as mantissas. Return the normaliser, or zero if a weight is too small."""
    normalisers = fill(0.0)
    n_exact = 0
    for j in range(0, first.shape[1], LANES):
        filtered = load(state, WEIGHTS, j) * exp(load(log_likelihoods, column, j))
        store(first, row, j, fill(0.0))
        store(second, row, j, filtered)
        normalisers += filtered
        n_exact += n_bits(lane_bits(filtered > _FAR_FROM_UNDERFLOW))
    return total(normalisers) if n_exact == n_states else 0.0


@step
def _log_filter(
    log_likelihoods: Floats, column: int, state: Floats, first: Floats, second: Floats, row: int
) -> tuple[float, float]:
    """Filter `state` into a row. Return the shift, which is -inf at zero likelihood, and the normaliser left over."""
    width = first.shape[1]
    peak = fill(-np.inf)
    for j in range(0, width, LANES):
        peak = maximum(load(state, SCALES, j) + load(log_likelihoods, column, j), peak)
    shift = largest(peak)
    normalisers = fill(0.0)
    for j in range(0, width, LANES):
        scales = (load(state, SCALES, j) + load(log_likelihoods, column, j)) - shift
        store(first, row, j, scales)
        store(second, row, j, load(state, MANTISSAS, j))
        normalisers = fma(exp(scales), load(state, MANTISSAS, j), normalisers)
    return shift, total(normalisers)


@step
def log_predict(moves: Moves, t: int, first: Floats, second: Floats, row: int, state: Floats) -> None:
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
        store(state, SCALES, j, best)
        store(state, MANTISSAS, j, mantissas)


@step
def _column_of(columns: Integers, missing: int, start: int, t: int) -> int:
    """The place of step t's observation. The step before a piece has none."""
    return columns[np.uint64(t)] if t >= start else missing


@step
def _can_scale(state: Floats, n_states: int) -> bool:
    k = 0
    while k < n_states and at(state, SCALES, k) > _SAFE_SCALE:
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
        read_message(messages, message, moves.n_states, state, SCALES)
        fill_rows(state, MANTISSAS, MANTISSAS + 1, 1.0)

        # The message is taken as a step before the first, with nothing observed.
        t = start - 1
        is_possible = messages[message, GIVEN_ENTRY] > -np.inf
        if is_possible and messages[message, IS_PREDICTED]:
            copy_row(state, SCALES, first, t + offset)
            copy_row(state, MANTISSAS, second, t + offset)
            kinds[t + offset] = NO_MOVE
            t = start

        # Log steps do not divide by their normalisers, so each includes the one before.
        carried = 1.0
        has_likelihoods = False
        while t < stop and is_possible:
            if moves.is_scaled and t < stop - 1 and _can_scale(state, moves.n_states):
                for j in range(0, width, LANES):
                    store(state, WEIGHTS, j, exp(load(state, SCALES, j)) * load(state, MANTISSAS, j) / carried)
                if width > LANES and not has_likelihoods:
                    has_likelihoods = True
                    for ahead in range(t, stop):
                        column = _column_of(columns, missing, start, ahead)
                        for j in range(0, width, LANES):
                            store(first, ahead + offset, j, exp(load(log_likelihoods, column, j)))

                # Scaled steps go on up to `end`, the first that is not safe. These loops are no routine of their own,
                # since Numba would then count references to all of its arrays, for each piece.
                end = t
                if width == LANES:
                    weights = load(state, WEIGHTS, 0)
                    column = _column_of(columns, missing, start, t)
                    while end < stop - 1:
                        filtered = weights * exp(load(log_likelihoods, column, 0))
                        store(first, end + offset, 0, filtered)
                        normaliser = total(filtered)
                        predicted = moves.predict_short(end + 1, first, end + offset)
                        if lane_bits(predicted > SAFE_WEIGHT * normaliser) != EVERY_LANE:
                            break
                        store(second, end + offset, 0, predicted)
                        store(sums, _NORMALISERS, end + offset, normaliser)
                        weights = predicted * (1.0 / normaliser)
                        end += 1
                        column = columns[np.uint64(end)]
                    store(state, WEIGHTS, 0, weights)
                else:
                    while end < stop - 1:
                        normaliser = _scaled_step(moves, end, end + offset, state, first, second)
                        if not normaliser:
                            break
                        inverse = 1.0 / normaliser
                        for j in range(0, width, LANES):
                            store(state, WEIGHTS, j, load(second, end + offset, j) * inverse)
                        store(sums, _NORMALISERS, end + offset, normaliser)
                        end += 1
                for row in range(np.uint64(t + offset), np.uint64(end + offset)):
                    kinds[row] = SCALED
                    sums[_SHIFTS, row] = 0.0
                if end == stop - 1:
                    last = end + offset
                    carried = _last_scaled_step(
                        log_likelihoods, columns[end], moves.n_states, state, first, second, last
                    )
                    if carried:
                        kinds[last] = LOG
                        store(sums, _NORMALISERS, last, (carried, 0.0))
                        t = stop
                        break
                for j in range(0, width, LANES):
                    store(state, SCALES, j, log(load(state, WEIGHTS, j)))
                    store(state, MANTISSAS, j, fill(1.0))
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
                    log_predict(moves, t + 1, first, second, t + offset, state)
                t += 1

        gained = _log_densities(sums, peaks, columns, start, max(t, start), offset, log_density)
        messages[message, IS_PREDICTED] = 0.0
        if is_possible:
            last = stop - 1 + offset
            for j in range(0, width, LANES):
                store(state, SCALES, j, load(first, last, j) + log(load(second, last, j) / carried))
            messages[message, GIVEN_ENTRY] += gained
        else:
            fill_rows(state, SCALES, SCALES + 1, -np.inf)
            messages[message, GIVEN_ENTRY] = -np.inf
            fill_rows(first, t + offset, stop + offset, np.nan)
            kinds[t + offset : stop + offset] = SCALED
            log_density[max(t, start) : stop] = -np.inf
        for k in range(moves.n_states):
            messages[message, k] = state[SCALES, k]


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
