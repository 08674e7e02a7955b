"""The forward and backward recursions with one segment in each lane.

A *batch* is `LANES` segments of similar length. Its step t is `LANES` consecutive columns of a tile, so
the recursions read log-densities and write responsibilities just as the emissions lay them out. In
`filtered`, `moved` and the other tables here, state k is the vector at column k * LANES.

A batch runs on plain weights under the guard of `forward`, and is redone on the log scale if any lane
fails it.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.forward import EVERY_LANE, SAFE_WEIGHT
from bigmix.kernels.hmm.steps import COMMON, OWN, SEEN
from bigmix.kernels.hmm.transitions import PackedTransitions
from bigmix.kernels.memory import Array, Floats, Integers, at, scratch
from bigmix.kernels.products import Four, fma_four
from bigmix.kernels.simd import LANES, Lanes, fill, lane_bits, load, maximum, minimum, store, where

_GAINED, _PEAKS, _OBSERVED = 0, 1, 2


class Batches(NamedTuple):
    edges: Integers
    """The first step of each batch, and the number of steps."""
    members: Integers
    """(batches, lanes): the row of each segment's messages."""
    lengths: Floats
    """(batches, lanes); zero for a spare lane."""


@kernel
def interleave(batches: Batches, starts: Integers, rows: Integers, seen: Floats) -> None:
    """The row of each column. Past its segment's end a lane repeats a row, and is not `seen`."""
    edges, members, lengths = batches
    for b in range(len(members)):
        for lane in range(LANES):
            first, last = starts[members[b, lane]], max(int(lengths[b, lane]), 1) - 1
            for t in range(edges[b + 1] - edges[b]):
                rows[np.uint64((edges[b] + t) * LANES + lane)] = first + min(t, last)
        for t in range(edges[b + 1] - edges[b]):
            store(seen, 0, (edges[b] + t) * LANES, where(load(lengths, b, 0) > t, 1.0, 0.0))
    rows[edges[-1] * LANES :] = rows[0]
    seen[0, edges[-1] * LANES :] = 0.0


@kernel
def spread(tile: Floats, kept: Integers, out: Floats, seen: Floats) -> None:
    """out[k, kept[c]] = tile[k, c]. The other columns are not `seen`."""
    for k in range(len(tile)):
        for c in range(len(kept)):
            out[k, np.uint64(kept[c])] = tile[k, c]
    is_kept = np.zeros(seen.shape[1])
    for c in range(len(kept)):
        is_kept[np.uint64(kept[c])] = 1.0
    for column in range(len(is_kept)):
        seen[0, column] *= is_kept[column]


@kernel
def collect(columns: Floats, kept: Integers, tile: Floats) -> None:
    """tile[k, c] = columns[k, kept[c]], and zero in the spare columns."""
    for k in range(len(tile)):
        for c in range(len(kept)):
            tile[k, c] = columns[k, np.uint64(kept[c])]
        tile[k, len(kept) :] = 0.0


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
def _peak(log_densities: Floats, column: int, is_seen: Lanes) -> Lanes:
    peak = fill(-np.inf)
    for k in range(len(log_densities)):
        peak = maximum(load(log_densities, k, column), peak)
    return where(is_seen, where(peak > -np.inf, peak, 0.0), 0.0)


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
) -> bool:
    """Whether every step stands. `state` holds the entering log-weights."""
    n_states = len(log_densities)
    gained, peaks, count, product, inverse = fill(0.0), fill(0.0), fill(0.0), fill(1.0), fill(1.0)
    for t in range(start, stop):
        is_seen = load(seen, 0, t * LANES) > 0.0
        peak, mass, least = _peak(log_densities, t * LANES, is_seen), fill(0.0), fill(np.inf)
        for k in range(n_states):
            predicted = load(moved, t - 1, k * LANES) if t > start else exp(load(state, 0, k * LANES))
            weight = exp(where(is_seen, load(log_densities, k, t * LANES) - peak, 0.0)) * (predicted * inverse)
            store(filtered, t, k * LANES, weight)
            mass += weight
        for j in range(0, n_states, 4):
            a, b, c, d = four_products(filtered, t, n_states, matrix, j)
            store(moved, t, j * LANES, a)
            store(moved, t, (j + 1) * LANES, b)
            store(moved, t, (j + 2) * LANES, c)
            store(moved, t, (j + 3) * LANES, d)
            least = minimum(least, minimum(minimum(a, b), minimum(c, d)))
        if lane_bits(least > SAFE_WEIGHT * mass) & lane_bits(mass > SAFE_WEIGHT) != EVERY_LANE:
            return False
        inverse, peaks, count = 1.0 / mass, peaks + peak, count + load(seen, 0, t * LANES)
        # One log serves as many steps as their product can hold.
        product *= where(is_seen, mass, 1.0)
        if lane_bits(product < SAFE_WEIGHT**2):
            gained, product = gained + log(product), fill(1.0)
    store(sums, _GAINED, 0, gained + log(product))
    store(sums, _PEAKS, 0, peaks)
    store(sums, _OBSERVED, 0, count)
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
) -> None:
    """Each step is only shifted by its peak; the mass that is left is taken out at the end."""
    n_states, logs, senders = transitions.n_states, transitions.logs, transitions.senders
    gained, peaks, count = fill(0.0), fill(0.0), fill(0.0)
    for t in range(start, stop):
        is_seen = load(seen, 0, t * LANES) > 0.0
        peak, shift = _peak(log_densities, t * LANES, is_seen), fill(-np.inf)
        for k in range(n_states):
            predicted = load(moved, t - 1, k * LANES) if t > start else load(state, 0, k * LANES)
            joint = predicted + where(is_seen, load(log_densities, k, t * LANES) - peak, 0.0)
            store(filtered, t, k * LANES, joint)
            shift = maximum(joint, shift)
        gained += where(lengths > t - start, shift, 0.0)
        peaks, count, shift = peaks + peak, count + load(seen, 0, t * LANES), where(shift > -np.inf, shift, 0.0)
        for k in range(n_states):
            store(filtered, t, k * LANES, load(filtered, t, k * LANES) - shift)
        for j in range(n_states):
            best, mass = fill(-np.inf), fill(0.0)
            for i in range(senders[j, 0], senders[j, 1]):
                best = maximum(load(filtered, t, i * LANES) + at(logs, i, j), best)
            if senders[j, 1] - senders[j, 0] > 1:
                level = where(best > -np.inf, best, 0.0)
                for i in range(senders[j, 0], senders[j, 1]):
                    if at(logs, i, j) > -np.inf:
                        mass += exp((load(filtered, t, i * LANES) + at(logs, i, j)) - level)
                best += log(mass)
            store(moved, t, j * LANES, best)
    store(sums, _GAINED, 0, gained)
    store(sums, _PEAKS, 0, peaks)
    store(sums, _OBSERVED, 0, count)


@step
def log_predictions(moved: Floats, t: int, lane: int, is_log: bool, n_states: int, state: Floats) -> None:
    """Put one lane's weights after step t into `state`, as logs."""
    for k in range(n_states):
        weight = at(moved, t, k * LANES + lane)
        state[0, k * LANES + lane] = weight if is_log else np.log(weight)


@step
def normalise_logs(state: Floats, n_states: int) -> Lanes:
    """Make each lane's log-weights sum to one, unless all are -inf. Gives what was taken out."""
    peak, mass = fill(-np.inf), fill(0.0)
    for k in range(n_states):
        peak = maximum(load(state, 0, k * LANES), peak)
    peak = where(peak > -np.inf, peak, 0.0)
    for k in range(n_states):
        mass += exp(load(state, 0, k * LANES) - peak)
    rest = where(mass > 0.0, log(mass), 0.0)
    for k in range(n_states):
        store(state, 0, k * LANES, (load(state, 0, k * LANES) - peak) - rest)
    return peak + rest


@kernel
def batched_forward(
    transitions: PackedTransitions,
    log_densities: Floats,
    seen: Floats,
    batches: Batches,
    messages: Floats,
    filtered: Floats,
    moved: Floats,
    is_log: Array,
) -> None:
    """Carry each segment's messages across it. `messages` is (segments, copies, past)."""
    (edges, members, lengths), n_states = batches, transitions.n_states
    state, sums = scratch(1, n_states * LANES), scratch(3, LANES)
    for b in range(len(members)):
        start, stop = edges[b], edges[b + 1]
        for copy in range(messages.shape[1]):
            for lane in range(LANES):
                for k in range(n_states):
                    state[0, k * LANES + lane] = messages[members[b, lane], copy, k]
            is_log[b] = not _scaled_forward(
                transitions.forward, log_densities, seen, start, stop, state, filtered, moved, sums
            )
            if is_log[b]:
                _log_forward(
                    transitions, log_densities, seen, start, stop, load(lengths, b, 0), state, filtered, moved, sums
                )
            for lane in range(LANES):
                log_predictions(moved, start + max(int(lengths[b, lane]), 1) - 1, lane, is_log[b], n_states, state)
            left = normalise_logs(state, n_states)
            if is_log[b]:
                store(sums, _GAINED, 0, load(sums, _GAINED, 0) + left)
            for lane in range(LANES):
                if lengths[b, lane]:
                    message = messages[members[b, lane], copy]
                    for k in range(n_states):
                        message[k] = state[0, k * LANES + lane]
                    message[OWN] += sums[_GAINED, lane] if sums[_OBSERVED, lane] else 0.0
                    message[COMMON] += sums[_PEAKS, lane]
                    message[SEEN] += sums[_OBSERVED, lane]
