"""The forward recursion of a constant chain, with one segment in each lane.

A batch runs on plain weights under the guard of `forward`, and is redone on the log scale if any lane fails it. Since
the chain is constant, the move after the last step is known, and that step is guarded like any other.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.backward import LEAST_NORMAL
from bigmix.kernels.hmm.batches import (
    GAINED,
    OBSERVED_STEPS,
    PEAKS,
    Batches,
    BatchTables,
    Columns,
    peak_of,
    read_lanes,
    write_lanes,
)
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.forward import EVERY_LANE, SAFE_WEIGHT
from bigmix.kernels.hmm.steps import copy_row
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, fma_four, lane_bits, maximum, minimum, where


@step
def _four_entries(matrix: Floats, i: int, j: int) -> tuple[float, float, float, float]:
    return at(matrix, i, j), at(matrix, i, j + 1), at(matrix, i, j + 2), at(matrix, i, j + 3)


@step
def four_products(weights: Floats, row: int, n_states: int, matrix: Floats, j: int) -> Four:
    """States j to j + 3 of weights[row] @ matrix."""
    zero = fill(0.0)
    sums = (zero, zero, zero, zero)
    for i in range(n_states):
        sums = fma_four(load(weights, row, i * LANES), _four_entries(matrix, i, j), sums)
    return sums


@step
def _scaled_predict(matrix: Floats, n_states: int, row: int, filtered: Floats, moved: Floats) -> Lanes:
    """Fill a row of `moved`, and return each lane's least weight in it."""
    least = fill(np.inf)
    for j in range(0, n_states, 4):
        a, b, c, d = four_products(filtered, row, n_states, matrix, j)
        store(moved, row, j * LANES, a)
        store(moved, row, (j + 1) * LANES, b)
        store(moved, row, (j + 2) * LANES, c)
        store(moved, row, (j + 3) * LANES, d)
        least = minimum(least, minimum(minimum(a, b), minimum(c, d)))
    return least


@step
def _log_predict(logs: Floats, senders: Integers, n_states: int, row: int, filtered: Floats, moved: Floats) -> None:
    for j in range(n_states):
        best = fill(-np.inf)
        for i in range(senders[j, 0], senders[j, 1]):
            best = maximum(load(filtered, row, i * LANES) + at(logs, i, j), best)
        if senders[j, 1] - senders[j, 0] > 1:
            level = where(best > -np.inf, best, 0.0)
            normaliser = fill(0.0)
            for i in range(senders[j, 0], senders[j, 1]):
                if at(logs, i, j) > -np.inf:
                    normaliser += exp((load(filtered, row, i * LANES) + at(logs, i, j)) - level)
            best += log(normaliser)
        store(moved, row, j * LANES, best)


@step
def _undo_move(is_predicted: Lanes, n_states: int, row: int, filtered: Floats, moved: Floats) -> None:
    """In the lanes whose first step makes no move, the message itself is that step's prediction."""
    for k in range(n_states):
        column = k * LANES
        store(moved, row, column, where(is_predicted, load(filtered, row, column), load(moved, row, column)))


@step
def _scaled_forward(
    matrix: Floats,
    log_densities: Floats,
    observed: Floats,
    start: int,
    stop: int,
    offset: int,
    state: Floats,
    is_predicted: Lanes,
    filtered: Floats,
    moved: Floats,
    sums: Floats,
    step_densities: Floats,
) -> bool:
    """Run a batch from the log-weights in `state`, and return whether every step stands."""
    n_states = len(log_densities)
    entry = start - 1 + offset
    for k in range(n_states):
        store(filtered, entry, k * LANES, exp(load(state, 0, k * LANES)))
    if lane_bits(is_predicted) == EVERY_LANE:
        copy_row(filtered, entry, moved, entry)
    else:
        least = _scaled_predict(matrix, n_states, entry, filtered, moved)
        if lane_bits(least > SAFE_WEIGHT) | lane_bits(is_predicted) != EVERY_LANE:
            return False
        _undo_move(is_predicted, n_states, entry, filtered, moved)

    gained = peaks = count = fill(0.0)
    product = inverse = fill(1.0)
    for t in range(start, stop):
        row = t + offset
        is_observed = load(observed, 0, t * LANES) > 0.0
        peak = peak_of(log_densities, t * LANES, is_observed)
        normaliser = fill(0.0)
        for k in range(n_states):
            likelihood = exp(where(is_observed, load(log_densities, k, t * LANES) - peak, 0.0))
            weight = likelihood * (load(moved, row - 1, k * LANES) * inverse)
            store(filtered, row, k * LANES, weight)
            normaliser += weight
        least = _scaled_predict(matrix, n_states, row, filtered, moved)
        if lane_bits(least > SAFE_WEIGHT * normaliser) & lane_bits(normaliser > SAFE_WEIGHT) != EVERY_LANE:
            return False
        inverse = 1.0 / normaliser
        peaks += peak
        count += load(observed, 0, t * LANES)
        if step_densities.size:
            store(step_densities, 0, (t - start) * LANES, log(normaliser) + peak)
        # One log serves as many steps as their product can hold.
        product *= where(is_observed, normaliser, 1.0)
        if lane_bits(product < SAFE_WEIGHT**2):
            gained += log(product)
            product = fill(1.0)
    store(sums, GAINED, 0, gained + log(product))
    store(sums, PEAKS, 0, peaks)
    store(sums, OBSERVED_STEPS, 0, count)
    return True


@step
def _log_forward(
    moves: DenseMoves,
    lengths: Lanes,
    log_densities: Floats,
    observed: Floats,
    start: int,
    stop: int,
    offset: int,
    state: Floats,
    is_predicted: Lanes,
    filtered: Floats,
    moved: Floats,
    sums: Floats,
    step_densities: Floats,
) -> None:
    """Run a batch in logs. Each step is only shifted by its peak, and the caller takes out the normaliser left over."""
    n_states = moves.n_states
    logs = moves.logs
    senders = moves.senders
    for k in range(n_states):
        store(filtered, start - 1 + offset, k * LANES, load(state, 0, k * LANES))

    gained = peaks = count = fill(0.0)
    carried = fill(1.0)
    for t in range(start, stop):
        row = t + offset
        _log_predict(logs, senders, n_states, row - 1, filtered, moved)
        if t == start:
            _undo_move(is_predicted, n_states, row - 1, filtered, moved)
        is_observed = load(observed, 0, t * LANES) > 0.0
        peak = peak_of(log_densities, t * LANES, is_observed)
        shift = fill(-np.inf)
        for k in range(n_states):
            log_likelihood = where(is_observed, load(log_densities, k, t * LANES) - peak, 0.0)
            joint = load(moved, row - 1, k * LANES) + log_likelihood
            store(filtered, row, k * LANES, joint)
            shift = maximum(joint, shift)
        gained += where(lengths > t - start, shift, 0.0)
        peaks += peak
        count += load(observed, 0, t * LANES)
        shift = where(shift > -np.inf, shift, 0.0)
        for k in range(n_states):
            store(filtered, row, k * LANES, load(filtered, row, k * LANES) - shift)
        if step_densities.size:
            normaliser = fill(0.0)
            for k in range(n_states):
                normaliser += exp(load(filtered, row, k * LANES))
            store(step_densities, 0, (t - start) * LANES, (log(normaliser / carried) + shift) + peak)
            carried = where(normaliser > 0.0, normaliser, 1.0)
    store(sums, GAINED, 0, gained)
    store(sums, PEAKS, 0, peaks)
    store(sums, OBSERVED_STEPS, 0, count)


@step
def normalise_logs(state: Floats, n_states: int) -> Lanes:
    """Make each lane's log-weights in the first row sum to one, unless all are -inf. Return what was taken out."""
    peak = fill(-np.inf)
    for k in range(n_states):
        peak = maximum(load(state, 0, k * LANES), peak)
    peak = where(peak > -np.inf, peak, 0.0)
    normaliser = fill(0.0)
    for k in range(n_states):
        normaliser += exp(load(state, 0, k * LANES) - peak)
    rest = where(normaliser > 0.0, log(normaliser), 0.0)
    for k in range(n_states):
        store(state, 0, k * LANES, (load(state, 0, k * LANES) - peak) - rest)
    return peak + rest


@kernel
def batched_forward(
    moves: DenseMoves,
    columns: Columns,
    batches: Batches,
    messages: Floats,
    n_copies: int,
    tables: BatchTables,
    log_density: Floats,
) -> None:
    """Carry the first `n_copies` of each segment's forward messages across it. They are (segments, copies, columns).

    Unless it is empty, `log_density` gets that of each observed row, given the rows before it.
    """
    log_densities, observed, rows = columns
    edges, members, lengths = batches
    filtered, moved, is_log, is_predicted = tables
    n_states = moves.n_states
    state = scratch(1, (n_states + 1) * LANES)
    sums = scratch(3, LANES)
    longest = edges[1] - edges[0]
    step_densities = scratch(1, longest * LANES if len(log_density) else 0)
    for b in range(len(members)):
        start = edges[b]
        stop = edges[b + 1]
        for copy in range(n_copies):
            store(is_predicted, b, 0, read_lanes(messages, members, b, copy, state))
            batch = log_densities, observed, start, stop, b + 1, state, load(is_predicted, b, 0) > 0.0
            is_log[b] = not _scaled_forward(moves.forward, *batch, filtered, moved, sums, step_densities)
            if is_log[b]:
                _log_forward(moves, load(lengths, b, 0), *batch, filtered, moved, sums, step_densities)

            for lane in range(LANES):
                last_row = start + max(int(lengths[b, lane]), 1) + b
                for k in range(n_states):
                    store(state, 0, k * LANES + lane, at(filtered, last_row, k * LANES + lane))
            if not is_log[b]:
                for k in range(n_states):
                    weights = load(state, 0, k * LANES)
                    store(state, 0, k * LANES, log(where(weights > LEAST_NORMAL, weights, 0.0)))
            left_over = normalise_logs(state, n_states)
            if is_log[b]:
                store(sums, GAINED, 0, load(sums, GAINED, 0) + left_over)
            write_lanes(state, sums, batches, b, copy, messages)
        if len(log_density):
            for column in range(start * LANES, stop * LANES):
                if at(observed, 0, column):
                    log_density[np.uint64(rows[np.uint64(column)])] = at(step_densities, 0, column - start * LANES)
