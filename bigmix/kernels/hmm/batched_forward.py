"""The forward recursion, with one segment in each lane.

A batch runs on plain weights under the guard of `forward`, and is redone on the log scale if any lane fails it.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.batches import GAINED, OBSERVED_STEPS, PEAKS, Batches, peak_of, read_lanes, write_lanes
from bigmix.kernels.hmm.forward import EVERY_LANE, SAFE_WEIGHT
from bigmix.kernels.hmm.transitions import PackedTransitions
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Four, Lanes, fill, fma_four, lane_bits, maximum, minimum, where


@step
def _four_entries(matrix: Floats, i: int, j: int) -> tuple[float, float, float, float]:
    return at(matrix, i, j), at(matrix, i, j + 1), at(matrix, i, j + 2), at(matrix, i, j + 3)


@step
def four_products(weights: Floats, t: int, n_states: int, matrix: Floats, j: int) -> Four:
    """States j to j + 3 of weights[t] @ matrix."""
    zero = fill(0.0)
    sums = (zero, zero, zero, zero)
    for i in range(n_states):
        sums = fma_four(load(weights, t, i * LANES), _four_entries(matrix, i, j), sums)
    return sums


@step
def _scaled_forward(
    matrix: Floats,
    log_densities: Floats,
    seen: Floats,
    start: int,
    stop: int,
    state: Floats,
    filtered: Floats,
    moved: Floats,
    sums: Floats,
    step_densities: Floats,
) -> bool:
    """Whether every step stands. `state` holds the entering log-weights."""
    n_states = len(log_densities)
    gained, peaks, count, product, inverse = fill(0.0), fill(0.0), fill(0.0), fill(1.0), fill(1.0)
    for t in range(start, stop):
        is_seen = load(seen, 0, t * LANES) > 0.0
        peak, normaliser, least = peak_of(log_densities, t * LANES, is_seen), fill(0.0), fill(np.inf)
        for k in range(n_states):
            predicted = load(moved, t - 1, k * LANES) if t > start else exp(load(state, 0, k * LANES))
            weight = exp(where(is_seen, load(log_densities, k, t * LANES) - peak, 0.0)) * (predicted * inverse)
            store(filtered, t, k * LANES, weight)
            normaliser += weight
        for j in range(0, n_states, 4):
            a, b, c, d = four_products(filtered, t, n_states, matrix, j)
            store(moved, t, j * LANES, a)
            store(moved, t, (j + 1) * LANES, b)
            store(moved, t, (j + 2) * LANES, c)
            store(moved, t, (j + 3) * LANES, d)
            least = minimum(least, minimum(minimum(a, b), minimum(c, d)))
        if lane_bits(least > SAFE_WEIGHT * normaliser) & lane_bits(normaliser > SAFE_WEIGHT) != EVERY_LANE:
            return False
        inverse, peaks, count = 1.0 / normaliser, peaks + peak, count + load(seen, 0, t * LANES)
        if step_densities.size:
            store(step_densities, 0, (t - start) * LANES, log(normaliser) + peak)
        # One log serves as many steps as their product can hold.
        product *= where(is_seen, normaliser, 1.0)
        if lane_bits(product < SAFE_WEIGHT**2):
            gained, product = gained + log(product), fill(1.0)
    store(sums, GAINED, 0, gained + log(product))
    store(sums, PEAKS, 0, peaks)
    store(sums, OBSERVED_STEPS, 0, count)
    return True


@step
def _log_forward(
    transitions: PackedTransitions,
    log_densities: Floats,
    seen: Floats,
    start: int,
    stop: int,
    lengths: Lanes,
    state: Floats,
    filtered: Floats,
    moved: Floats,
    sums: Floats,
    step_densities: Floats,
) -> None:
    """Each step is only shifted by its peak; the normaliser that is left is taken out at the end."""
    n_states, logs, senders = transitions.n_states, transitions.logs, transitions.senders
    gained, peaks, count, before = fill(0.0), fill(0.0), fill(0.0), fill(1.0)
    for t in range(start, stop):
        is_seen = load(seen, 0, t * LANES) > 0.0
        peak, shift = peak_of(log_densities, t * LANES, is_seen), fill(-np.inf)
        for k in range(n_states):
            predicted = load(moved, t - 1, k * LANES) if t > start else load(state, 0, k * LANES)
            joint = predicted + where(is_seen, load(log_densities, k, t * LANES) - peak, 0.0)
            store(filtered, t, k * LANES, joint)
            shift = maximum(joint, shift)
        gained += where(lengths > t - start, shift, 0.0)
        peaks, count, shift = peaks + peak, count + load(seen, 0, t * LANES), where(shift > -np.inf, shift, 0.0)
        for k in range(n_states):
            store(filtered, t, k * LANES, load(filtered, t, k * LANES) - shift)
        if step_densities.size:
            left = fill(0.0)
            for k in range(n_states):
                left += exp(load(filtered, t, k * LANES))
            store(step_densities, 0, (t - start) * LANES, (log(left / before) + shift) + peak)
            before = where(left > 0.0, left, 1.0)
        for j in range(n_states):
            best, normaliser = fill(-np.inf), fill(0.0)
            for i in range(senders[j, 0], senders[j, 1]):
                best = maximum(load(filtered, t, i * LANES) + at(logs, i, j), best)
            if senders[j, 1] - senders[j, 0] > 1:
                level = where(best > -np.inf, best, 0.0)
                for i in range(senders[j, 0], senders[j, 1]):
                    if at(logs, i, j) > -np.inf:
                        normaliser += exp((load(filtered, t, i * LANES) + at(logs, i, j)) - level)
                best += log(normaliser)
            store(moved, t, j * LANES, best)
    store(sums, GAINED, 0, gained)
    store(sums, PEAKS, 0, peaks)
    store(sums, OBSERVED_STEPS, 0, count)


@step
def normalise_logs(state: Floats, n_states: int) -> Lanes:
    """Make each lane's log-weights sum to one, unless all are -inf. Gives what was taken out."""
    peak, normaliser = fill(-np.inf), fill(0.0)
    for k in range(n_states):
        peak = maximum(load(state, 0, k * LANES), peak)
    peak = where(peak > -np.inf, peak, 0.0)
    for k in range(n_states):
        normaliser += exp(load(state, 0, k * LANES) - peak)
    rest = where(normaliser > 0.0, log(normaliser), 0.0)
    for k in range(n_states):
        store(state, 0, k * LANES, (load(state, 0, k * LANES) - peak) - rest)
    return peak + rest


@kernel
def batched_forward(
    transitions: PackedTransitions,
    log_densities: Floats,
    seen: Floats,
    rows: Integers,
    batches: Batches,
    messages: Floats,
    n_copies: int,
    filtered: Floats,
    moved: Floats,
    is_log: Array,
    out: Floats,
) -> None:
    """Carry the first `n_copies` of each segment's forward messages across it. They are (segments, copies, message).

    Unless it is empty, `out` gets the log-density of each observed row given those before it.
    """
    (edges, members, lengths), n_states = batches, transitions.n_states
    state, sums = scratch(1, n_states * LANES), scratch(3, LANES)
    each = scratch(1, (edges[1] - edges[0]) * LANES if len(out) else 0)  # The first batch is the longest.
    for b in range(len(members)):
        start, stop = edges[b], edges[b + 1]
        for copy in range(n_copies):
            read_lanes(messages, members, b, copy, state)
            tables = state, filtered, moved, sums, each
            is_log[b] = not _scaled_forward(transitions.forward, log_densities, seen, start, stop, *tables)
            if is_log[b]:
                _log_forward(transitions, log_densities, seen, start, stop, load(lengths, b, 0), *tables)
            for lane in range(LANES):
                last = start + max(int(lengths[b, lane]), 1) - 1
                for k in range(n_states):
                    state[0, np.uint64(k * LANES + lane)] = at(moved, last, k * LANES + lane)
            for k in range(0 if is_log[b] else n_states):
                store(state, 0, k * LANES, log(load(state, 0, k * LANES)))
            left = normalise_logs(state, n_states)
            if is_log[b]:
                store(sums, GAINED, 0, load(sums, GAINED, 0) + left)
            write_lanes(state, sums, batches, b, copy, messages)
        for column in range(start * LANES, stop * LANES if len(out) else 0):
            if at(seen, 0, column):
                out[np.uint64(rows[np.uint64(column)])] = at(each, 0, column - start * LANES)
