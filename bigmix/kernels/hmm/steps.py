"""A tile laid out as steps in time, for the recursions that take one sequence at a time.

Those have the states across the lanes, so a step is a row, padded to whole vectors.

A *piece* is the part of one sequence that lies in the tile. In the recursions' tables it has a row for each of its
steps, after one for the step before it, which its forward message tells of.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.hmm.messages import N_OBSERVED, OBSERVED, SHARED, UNOBSERVED
from bigmix.kernels.loads import load, load_wide, store
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, maximum, total, where

START, STOP, MESSAGE, OFFSET = range(4)
"""The columns of a piece: its first step, one past its last, its message, and the row of its step t less t."""


class Steps(NamedTuple):
    """Which steps of a tile are observed, and which sequences they belong to."""

    columns: Integers
    """For each step, its observation's place among the tile's."""
    missing: int
    """The place that stands for a missing observation: one past the last."""
    pieces: Integers
    """(pieces, 4). Several may cover the same steps, each with its own message."""


class Likelihoods(NamedTuple):
    """The log-density of each of a tile's observations in each state, split so that its exp cannot overflow."""

    logs: Floats
    """(observations + 1, padded states), less the peak."""
    peaks: Floats
    """(1, observations + 1): the largest log-density of each."""


@step
def piece_at(pieces: Integers, piece: int) -> tuple[int, int, int, int]:
    return pieces[piece, START], pieces[piece, STOP], pieces[piece, MESSAGE], pieces[piece, OFFSET]


@kernel
def to_steps(tile: Floats, count: int, log_likelihoods: Floats, peaks: Floats) -> None:
    """Fill the two arrays of `Likelihoods` from the first `count` columns of a tile of log-densities."""
    n_states = tile.shape[0]
    for column in range(0, tile.shape[1], WIDE):
        peak = fill_wide(-np.inf)
        for k in range(n_states):
            peak = maximum(load_wide(tile, k, column), peak)
        store(peaks, 0, column, where(peak > -np.inf, peak, 0.0))
    last = log_likelihoods.shape[1] - LANES
    if n_states % LANES:
        for row in range(count + 1):
            store(log_likelihoods, row, last, fill(-np.inf))
    for first in range(0, count, 64):
        for k in range(n_states):
            for c in range(np.uint64(first), np.uint64(min(first + 64, count))):
                log_likelihoods[c, k] = tile[k, c] - peaks[0, c]
    log_likelihoods[count, :n_states] = 0.0
    peaks[0, count] = 0.0


@kernel
def to_columns(steps: Floats, kept: Integers, tile: Floats) -> None:
    """Set tile[k, c] = steps[kept[c], k], and the spare columns to zero."""
    for first in range(0, len(kept), 64):
        for k in range(tile.shape[0]):
            for c in range(np.uint64(first), np.uint64(min(first + 64, len(kept)))):
                tile[k, c] = steps[np.uint64(kept[c]), k]
    tile[:, len(kept) :] = 0.0


@kernel
def copy_normalised(steps: Floats, out: Floats) -> None:
    """Copy each step's weights without the padding, scaled to sum to one."""
    for t in range(len(out)):
        sums = fill(0.0)
        for j in range(0, steps.shape[1], LANES):
            sums += load(steps, t, j)
        normaliser = total(sums)
        for k in range(out.shape[1]):
            out[t, k] = steps[t, k] / normaliser


@step
def fill_rows(table: Floats, start: int, stop: int, value: float) -> None:
    for row in range(start, stop):
        for j in range(0, table.shape[1], LANES):
            store(table, row, j, fill(value))


@step
def copy_row(source: Floats, source_row: int, target: Floats, target_row: int) -> None:
    for j in range(0, source.shape[1], LANES):
        store(target, target_row, j, load(source, source_row, j))


@step
def after_last_observed(columns: Integers, missing: int, start: int, stop: int) -> int:
    """One past the last observed step of a piece, or its start if it has none."""
    while stop > start and columns[stop - 1] == missing:
        stop -= 1
    return stop


@step
def live_stop(status: float, columns: Integers, missing: int, start: int, stop: int) -> int:
    """One past the last step of a piece that has a posterior, given the status of its backward message."""
    if status == UNOBSERVED:
        return after_last_observed(columns, missing, start, stop)
    return stop if status == OBSERVED else start


@step
def add_observed(columns: Integers, missing: int, peaks: Floats, start: int, stop: int, message: Floats) -> None:
    """Add a piece's peaks, and its number of observations, to its forward message."""
    shared = 0.0
    n_observed = 0
    for t in range(np.uint64(start), np.uint64(stop)):
        shared += peaks[0, np.uint64(columns[t])]
        n_observed += columns[t] != missing
    message[SHARED] += shared
    message[N_OBSERVED] += n_observed
