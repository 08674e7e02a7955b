"""The moves of a chain that has one transition matrix for every step."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.elementary import EXP_CUTOFF
from bigmix.kernels.loads import add_to, at, load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers, Workspace, padded
from bigmix.kernels.simd import LANES, WIDE, Lanes, fill, fill_wide, fma

# Even times the largest mantissa of a log step, a term this far below the largest of its sum is under rounding.
_NEGLIGIBLE = -55.0
# With fewer states, the test for a negligible term costs more than the term.
_STATES_WORTH_SKIPPING = 9
_STEPS_IN_CACHE = 48


class DenseMoves(NamedTuple):
    """A matrix, padded to whole vectors. `moves.Moves` describes the methods, which ignore the step."""

    n_states: int
    forward: Floats
    """The matrix. Its spare columns are ones, so that spare lanes pass the guard against underflow."""
    backward: Floats
    """Its transpose, padded with zeros."""
    logs: Floats
    logs_backward: Floats
    bands: Integers
    senders: Integers
    """For each state, the range of the states that can move into it."""
    cutoff: float
    is_scaled: bool

    @property
    def counts_shape(self) -> tuple[int, ...]:
        return self.logs.shape

    def predict(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        _multiply(rows, row, self.forward, out, out_row)

    def predict_short(self, t: int, rows: Floats, row: int) -> Lanes:
        return _multiply_short(rows, row, self.forward)

    def carry_back(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        _multiply(rows, row, self.backward, out, out_row)

    def carry_back_short(self, t: int, rows: Floats, row: int) -> Lanes:
        return _multiply_short(rows, row, self.backward)

    def log_move(self, t: int, i: int, j: int) -> float:
        return at(self.logs_backward, j, i)

    def logs_from(self, t: int, i: int, j: int) -> Lanes:
        return load(self.logs, i, j)

    def logs_into(self, t: int, j: int) -> Lanes:
        return load(self.logs_backward, j, 0)

    def add_counts(self, t: int, i: int, j: int, expected: Lanes, counts: Floats) -> None:
        add_to(counts, i, j, expected)

    def add_scaled_counts(self, pieces: Integers, filtered: Floats, ratios: Floats, counts: Floats) -> None:
        _add_products(self.forward, filtered, ratios, counts)


def _row_ranges(is_set: Array) -> Integers:
    """For each column, its first row that is set, and one past its last. An empty column has (0, 0)."""
    starts = is_set.argmax(axis=0)
    stops = len(is_set) - is_set[::-1].argmax(axis=0)
    return np.column_stack([starts, np.where(is_set.any(axis=0), stops, 0)])


def dense_moves(transition: Floats, is_scaled: bool) -> DenseMoves:
    """Lay out a transition matrix as the kernels read it."""
    n_states = len(transition)
    width = padded(n_states, LANES)
    forward, backward, logs, logs_backward = Workspace().get("moves", 4, width, width)

    forward[:] = 0.0
    forward[:n_states, :n_states] = transition / transition.sum(axis=1, keepdims=True)
    backward[:] = forward.T
    with np.errstate(divide="ignore"):
        np.log(forward, out=logs)
    logs_backward[:] = logs.T

    is_allowed = forward > 0
    bands = _row_ranges(is_allowed.reshape(width, -1, LANES).any(axis=2))
    senders = _row_ranges(is_allowed)

    forward[:n_states, n_states:] = 1.0
    cutoff = _NEGLIGIBLE if is_scaled and n_states >= _STATES_WORTH_SKIPPING else EXP_CUTOFF
    return DenseMoves(n_states, forward, backward, logs, logs_backward, bands, senders, cutoff, is_scaled)


@step
def _multiply(rows: Floats, row: int, matrix: Floats, out: Floats, out_row: int) -> None:
    """Set out[out_row] = rows[row] @ matrix, with four sums under way to hide their latency."""
    width = matrix.shape[1]
    whole = width - width % WIDE
    for j in range(0, whole, WIDE):
        a = b = c = d = fill_wide(0.0)
        for i in range(0, width, 4):
            a = fma(load_wide(matrix, i, j), at(rows, row, i), a)
            b = fma(load_wide(matrix, i + 1, j), at(rows, row, i + 1), b)
            c = fma(load_wide(matrix, i + 2, j), at(rows, row, i + 2), c)
            d = fma(load_wide(matrix, i + 3, j), at(rows, row, i + 3), d)
        store(out, out_row, j, (a + b) + (c + d))
    for j in range(whole, width, LANES):
        e = f = g = h = fill(0.0)
        for i in range(0, width, 4):
            e = fma(load(matrix, i, j), at(rows, row, i), e)
            f = fma(load(matrix, i + 1, j), at(rows, row, i + 1), f)
            g = fma(load(matrix, i + 2, j), at(rows, row, i + 2), g)
            h = fma(load(matrix, i + 3, j), at(rows, row, i + 3), h)
        store(out, out_row, j, (e + f) + (g + h))


@step
def _multiply_short(rows: Floats, row: int, matrix: Floats) -> Lanes:
    a = load(matrix, 0, 0) * at(rows, row, 0)
    b = load(matrix, 1, 0) * at(rows, row, 1)
    for i in range(2, LANES, 2):
        a = fma(load(matrix, i, 0), at(rows, row, i), a)
        b = fma(load(matrix, i + 1, 0), at(rows, row, i + 1), b)
    return a + b


@step
def _add_products(matrix: Floats, filtered: Floats, ratios: Floats, counts: Floats) -> None:
    """Add matrix * (filtered.T @ ratios) to `counts`, over a few steps at a time to stay in cache."""
    width = matrix.shape[1]
    whole = width - width % WIDE
    for start in range(0, len(filtered), _STEPS_IN_CACHE):
        stop = min(start + _STEPS_IN_CACHE, len(filtered))
        for i in range(0, width, 4):
            for j in range(0, whole, WIDE):
                a = b = c = d = fill_wide(0.0)
                for t in range(start, stop):
                    many = load_wide(ratios, t, j)
                    a, b = fma(many, at(filtered, t, i), a), fma(many, at(filtered, t, i + 1), b)
                    c, d = fma(many, at(filtered, t, i + 2), c), fma(many, at(filtered, t, i + 3), d)
                for row, sums in ((i, a), (i + 1, b), (i + 2, c), (i + 3, d)):
                    store(counts, row, j, fma(sums, load_wide(matrix, row, j), load_wide(counts, row, j)))
            for j in range(whole, width, LANES):
                e = f = g = h = fill(0.0)
                for t in range(start, stop):
                    few = load(ratios, t, j)
                    e, f = fma(few, at(filtered, t, i), e), fma(few, at(filtered, t, i + 1), f)
                    g, h = fma(few, at(filtered, t, i + 2), g), fma(few, at(filtered, t, i + 3), h)
                for row, part in ((i, e), (i + 1, f), (i + 2, g), (i + 3, h)):
                    store(counts, row, j, fma(part, load(matrix, row, j), load(counts, row, j)))
