"""Segments side by side, one in each lane.

A *batch* is `LANES` segments of similar length. Its step t is `LANES` consecutive columns of a tile, so the
recursions read log-densities and write responsibilities just as the emissions lay them out. In their
tables, state k is the vector at column k * LANES.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.steps import GIVEN_ENTRY, SEEN, SHARED
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import LANES, Lanes, fill, maximum, where

GAINED, PEAKS, OBSERVED_STEPS = 0, 1, 2
"""The rows of a batch's `sums`, which go into the three sums of its forward messages."""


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


@kernel
def by_row(columns: Floats, rows: Integers, live: Floats, out: Floats) -> None:
    """out[rows[c]] = columns[:, c], scaled to sum to one, for each `live` column."""
    shares = scratch(len(columns), LANES)
    for first in range(0, len(rows), LANES):
        normaliser = fill(0.0)
        for k in range(len(columns)):
            normaliser += load(columns, k, first)
        for k in range(len(columns)):
            store(shares, k, 0, load(columns, k, first) / normaliser)
        for lane in range(LANES):
            if at(live, 0, first + lane):
                row = np.uint64(rows[first + lane])
                for k in range(np.uint64(len(columns))):
                    out[row, k] = shares[k, np.uint64(lane)]


@step
def peak_of(log_densities: Floats, column: int, is_seen: Lanes) -> Lanes:
    peak = fill(-np.inf)
    for k in range(len(log_densities)):
        peak = maximum(load(log_densities, k, column), peak)
    return where(is_seen, where(peak > -np.inf, peak, 0.0), 0.0)


@step
def read_lanes(messages: Floats, members: Integers, b: int, copy: int, state: Floats) -> None:
    for lane in range(LANES):
        row = np.uint64(members[b, lane])
        for k in range(np.uint64(messages.shape[2] + GIVEN_ENTRY)):
            state[0, k * np.uint64(LANES) + np.uint64(lane)] = messages[row, np.uint64(copy), k]


@step
def write_lanes(state: Floats, sums: Floats, batches: Batches, b: int, copy: int, messages: Floats) -> None:
    for lane in range(LANES):
        if batches.lengths[b, lane]:
            row, n_states = np.uint64(batches.members[b, lane]), np.uint64(messages.shape[2] + GIVEN_ENTRY)
            for k in range(n_states):
                messages[row, np.uint64(copy), k] = state[0, k * np.uint64(LANES) + np.uint64(lane)]
            messages[row, copy, GIVEN_ENTRY] += sums[GAINED, lane] if sums[OBSERVED_STEPS, lane] else 0.0
            messages[row, copy, SHARED] += sums[PEAKS, lane]
            messages[row, copy, SEEN] += sums[OBSERVED_STEPS, lane]
