"""Segments side by side, one in each lane.

A *batch* is `LANES` segments of similar length. Its step t is `LANES` consecutive columns of a tile, so the recursions
read log-densities and write posteriors just as the emissions lay them out. In their tables, state k is the vector at
column k * LANES, and step t of batch b is row t + b + 1: each batch has one more row, for the step before it.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.messages import GIVEN_ENTRY, IS_PREDICTED, N_OBSERVED, SHARED
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Array, Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Lanes, fill, maximum, where

GAINED, PEAKS, OBSERVED_STEPS = range(3)
"""The rows of a batch's `sums`, which go into the three sums of its forward messages."""


class Batches(NamedTuple):
    """The batches of one tile."""

    edges: Integers
    """The first step of each batch, and then the number of steps."""
    members: Integers
    """(batches, lanes): the number of each segment."""
    lengths: Floats
    """(batches, lanes); zero for a spare lane."""


class Columns(NamedTuple):
    """The steps of those batches, as the columns of a tile."""

    log_densities: Floats
    """(states, columns)"""
    is_observed: Floats
    """(1, columns), as ones and zeros."""
    rows: Integers
    """The row of the block that each column holds."""


class BatchTables(NamedTuple):
    """What the forward recursion leaves for the backward one."""

    filtered: Floats
    """Each step's filtered weights."""
    moved: Floats
    """The weights that they predict for the next step."""
    is_log: Array
    """For each batch, whether those weights are logs."""
    is_predicted: Floats
    """(batches, lanes): one where the first step makes no move."""


@kernel
def interleave(batches: Batches, starts: Integers, rows: Integers, is_live: Floats) -> None:
    """Fill in the row of each column. Past its segment's end a lane repeats a row, and is not live."""
    edges, members, lengths = batches
    for b in range(len(members)):
        for lane in range(LANES):
            first = starts[members[b, lane]]
            last = max(int(lengths[b, lane]), 1) - 1
            for t in range(edges[b + 1] - edges[b]):
                rows[np.uint64((edges[b] + t) * LANES + lane)] = first + min(t, last)
        for t in range(edges[b + 1] - edges[b]):
            store(is_live, 0, (edges[b] + t) * LANES, where(load(lengths, b, 0) > t, 1.0, 0.0))
    rows[edges[-1] * LANES :] = rows[0]
    is_live[0, edges[-1] * LANES :] = 0.0


@kernel
def spread(tile: Floats, kept: Integers, out: Floats, is_observed: Floats) -> None:
    """Set out[k, kept[c]] = tile[k, c], and mark the other columns as not observed."""
    for k in range(len(tile)):
        for c in range(len(kept)):
            out[k, np.uint64(kept[c])] = tile[k, c]
    is_kept = np.zeros(is_observed.shape[1])
    for c in range(len(kept)):
        is_kept[np.uint64(kept[c])] = 1.0
    for column in range(len(is_kept)):
        is_observed[0, column] *= is_kept[column]


@kernel
def collect(columns: Floats, kept: Integers, tile: Floats) -> None:
    """Set tile[k, c] = columns[k, kept[c]], and the spare columns to zero."""
    for k in range(len(tile)):
        for c in range(len(kept)):
            tile[k, c] = columns[k, np.uint64(kept[c])]
        tile[k, len(kept) :] = 0.0


@kernel
def by_row(columns: Floats, rows: Integers, is_live: Floats, out: Floats) -> None:
    """Set out[rows[c]] to columns[:, c], scaled to sum to one, for each live column."""
    normalised = scratch(len(columns), LANES)
    for first in range(0, len(rows), LANES):
        normaliser = fill(0.0)
        for k in range(len(columns)):
            normaliser += load(columns, k, first)
        for k in range(len(columns)):
            store(normalised, k, 0, load(columns, k, first) / normaliser)
        for lane in range(LANES):
            if at(is_live, 0, first + lane):
                row = np.uint64(rows[first + lane])
                for k in range(np.uint64(len(columns))):
                    out[row, k] = normalised[k, np.uint64(lane)]


@step
def peak_of(log_densities: Floats, column: int, is_observed: Lanes) -> Lanes:
    """Each lane's largest log-density, or zero if it has none that is finite."""
    peak = fill(-np.inf)
    for k in range(len(log_densities)):
        peak = maximum(load(log_densities, k, column), peak)
    return where(is_observed, where(peak > -np.inf, peak, 0.0), 0.0)


@step
def read_lanes(messages: Floats, members: Integers, b: int, copy: int, state: Floats) -> Lanes:
    """Copy the log-weights of a batch's forward messages to `state`, and return their `IS_PREDICTED`.

    That column follows the weights, so `state` (1, (states + 1) * lanes) has room for it too.
    """
    n_states = messages.shape[2] + IS_PREDICTED
    for lane in range(LANES):
        segment = np.uint64(members[b, lane])
        for k in range(np.uint64(n_states + 1)):
            state[0, k * np.uint64(LANES) + np.uint64(lane)] = messages[segment, np.uint64(copy), k]
    return load(state, 0, n_states * LANES)


@step
def write_lanes(state: Floats, sums: Floats, batches: Batches, b: int, copy: int, messages: Floats) -> None:
    """Copy the log-weights in `state` back to a batch's forward messages, and add its `sums` to theirs."""
    n_states = np.uint64(messages.shape[2] + IS_PREDICTED)
    for lane in range(LANES):
        if batches.lengths[b, lane]:
            segment = np.uint64(batches.members[b, lane])
            for k in range(n_states):
                messages[segment, np.uint64(copy), k] = state[0, k * np.uint64(LANES) + np.uint64(lane)]
            messages[segment, copy, IS_PREDICTED] = 0.0
            messages[segment, copy, GIVEN_ENTRY] += sums[GAINED, lane] if sums[OBSERVED_STEPS, lane] else 0.0
            messages[segment, copy, SHARED] += sums[PEAKS, lane]
            messages[segment, copy, N_OBSERVED] += sums[OBSERVED_STEPS, lane]
