"""The moves of a chain that has a transition matrix for each step.

The matrices are made with the steps across the lanes, and the recursions want the states there. So each vector is put
together from its entries as it is needed. No step waits for that, since it does not depend on the step before.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.elementary import EXP_CUTOFF
from bigmix.kernels.hmm.steps import OFFSET, STOP, fill_rows
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, Integers, aligned, padded, scratch
from bigmix.kernels.simd import LANES, TILE_STEP, Lanes, fill, fma, maximum, total

_UNITS = aligned(np.eye(LANES))
_LOG_UNITS = aligned(np.where(np.eye(LANES), 0.0, -np.inf))
# Row n is one in the lanes that n states leave spare.
_SPARES = aligned(np.triu(np.ones((LANES + 1, LANES))))


class StepMoves(NamedTuple):
    """`moves.Moves` describes the methods."""

    n_states: int
    probabilities: Floats
    """(states times states, padded steps): column t is the matrix of the move into step t, row after row."""
    logs: Floats
    bands: Integers
    cutoff: float
    is_scaled: bool

    @property
    def counts_shape(self) -> tuple[int, ...]:
        """Each step's expected transitions are kept apart, and laid out as its probabilities are."""
        return self.probabilities.shape

    def predict(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        for j in range(0, self.n_states, LANES):
            store(out, out_row, j, _predicted(self.probabilities, self.n_states, t, rows, row, j))

    def predict_short(self, t: int, rows: Floats, row: int) -> Lanes:
        return _predicted(self.probabilities, self.n_states, t, rows, row, 0)

    def carry_back(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        for i in range(0, self.n_states, LANES):
            store(out, out_row, i, _carried_back(self.probabilities, self.n_states, t, rows, row, i))

    def carry_back_short(self, t: int, rows: Floats, row: int) -> Lanes:
        return _carried_back(self.probabilities, self.n_states, t, rows, row, 0)

    def log_move(self, t: int, i: int, j: int) -> float:
        return at(self.logs, i * self.n_states + j, t)

    def logs_from(self, t: int, i: int, j: int) -> Lanes:
        count = min(LANES, self.n_states - j) if i < self.n_states else 0
        return _gathered_logs(self.logs, t, i * self.n_states + j, 1, count)

    def logs_into(self, t: int, j: int) -> Lanes:
        return _gathered_logs(self.logs, t, j, self.n_states, min(LANES, self.n_states))

    def add_counts(self, t: int, i: int, j: int, expected: Lanes, counts: Floats) -> None:
        for lane in range(min(LANES, self.n_states - j)):
            add_to(counts, i * self.n_states + j + lane, t, total(expected * load(_UNITS, lane, 0)))

    def add_scaled_counts(self, pieces: Integers, filtered: Floats, ratios: Floats, counts: Floats) -> None:
        k = self.n_states
        senders = scratch(k, TILE_STEP)
        receivers = scratch(k, TILE_STEP)
        n_steps = pieces[-1, STOP]
        piece = 0
        # A few steps at a time are turned to lie across the lanes, as their matrices do.
        for first in range(0, n_steps, TILE_STEP):
            if first + TILE_STEP > n_steps:
                fill_rows(senders, 0, k, 0.0)
            for t in range(first, min(first + TILE_STEP, n_steps)):
                while t >= at(pieces, piece, STOP):
                    piece += 1
                row = t - 1 + at(pieces, piece, OFFSET)
                for i in range(k):
                    store(senders, i, t - first, at(filtered, row, i))
                    store(receivers, i, t - first, at(ratios, row, i))
            for i in range(k):
                for j in range(k):
                    for lane in range(0, TILE_STEP, LANES):
                        sent = load(senders, i, lane) * load(self.probabilities, i * k + j, first + lane)
                        add_to(counts, i * k + j, first + lane, sent * load(receivers, j, lane))


def step_moves(n_states: int, probabilities: Floats, logs: Floats, is_scaled: bool) -> StepMoves:
    """The moves of these matrices, in which any transition may be allowed."""
    bands = np.zeros((padded(n_states, LANES) // LANES, 2), np.int64)
    bands[:, 1] = n_states
    return StepMoves(n_states, probabilities, logs, bands, EXP_CUTOFF, is_scaled)


@step
def _gathered(table: Floats, t: int, first: int, stride: int, count: int) -> Lanes:
    """A vector of `count` entries of column t, which lie `stride` rows apart. Its spare lanes are zero."""
    entries = fill(0.0)
    for lane in range(count):
        entries = fma(load(_UNITS, lane, 0), at(table, first + lane * stride, t), entries)
    return entries


@step
def _gathered_logs(table: Floats, t: int, first: int, stride: int, count: int) -> Lanes:
    """As `_gathered`, for entries that may be -inf. So are the spare lanes."""
    entries = fill(-np.inf)
    for lane in range(count):
        entries = maximum(load(_LOG_UNITS, lane, 0) + at(table, first + lane * stride, t), entries)
    return entries


@step
def _predicted(probabilities: Floats, k: int, t: int, rows: Floats, row: int, j: int) -> Lanes:
    count = min(LANES, k - j)
    sums = load(_SPARES, count, 0)
    for i in range(k):
        sums = fma(_gathered(probabilities, t, i * k + j, 1, count), at(rows, row, i), sums)
    return sums


@step
def _carried_back(probabilities: Floats, k: int, t: int, rows: Floats, row: int, i: int) -> Lanes:
    count = min(LANES, k - i)
    sums = fill(0.0)
    for j in range(k):
        sums = fma(_gathered(probabilities, t, i * k + j, k, count), at(rows, row, j), sums)
    return sums
