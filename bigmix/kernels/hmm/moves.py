"""What the recursions ask of a chain: the *moves*, which are the transition matrix into each step of a tile.

Each kind of moves is a named tuple of arrays with the methods of `Moves`. A recursion is compiled once for each kind,
with those methods merged into it, so the asking costs nothing. A new kind is one more class, listed in `_KINDS`.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Protocol

import numpy as np
from numba import types
from numba.extending import overload_method

from bigmix.kernels.compiler import step
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.step_moves import StepMoves
from bigmix.kernels.loads import at
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.simd import LANES, Lanes, fill, maximum

LARGEST_MANTISSA = 1e6
"""A log step holds a weight as exp(scale) * mantissa, and moves a larger mantissa than this into the scale."""


class Moves(Protocol):
    """A[i, j] is the probability of moving from state i to state j at step t. Rows are padded to whole vectors."""

    @property
    def n_states(self) -> int: ...

    @property
    def bands(self) -> Integers:
        """For each vector of states, the range of the states that can move into it."""

    @property
    def cutoff(self) -> float:
        """Terms of a log-sum-exp that are this far below its peak are left out."""

    @property
    def is_scaled(self) -> bool:
        """Whether steps are scaled where that is safe. Otherwise all are log steps."""

    @property
    def counts_shape(self) -> tuple[int, ...]:
        """The shape of the array in which the backward recursion sums the expected transitions."""

    def predict(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        """Set out[out_row] = rows[row] @ A. Spare lanes get at least the row's sum, to pass the guard on underflow."""

    def predict_short(self, t: int, rows: Floats, row: int) -> Lanes:
        """The same where one vector holds every state, which then stays in a register."""

    def carry_back(self, t: int, rows: Floats, row: int, out: Floats, out_row: int) -> None:
        """Set out[out_row] = A @ rows[row], with zeros in the spare lanes."""

    def carry_back_short(self, t: int, rows: Floats, row: int) -> Lanes:
        """The same where one vector holds every state."""

    def log_move(self, t: int, i: int, j: int) -> float:
        """The log of A[i, j]."""

    def logs_from(self, t: int, i: int, j: int) -> Lanes:
        """One vector of log A[i, j:]. It is -inf for spare states, whether they send or receive."""

    def logs_into(self, t: int, j: int) -> Lanes:
        """The first vector of log A[:, j]."""

    def add_counts(self, t: int, i: int, j: int, expected: Lanes, counts: Floats) -> None:
        """Add the expected transitions from state i to one vector of states, from j on."""

    def add_scaled_counts(self, pieces: Integers, filtered: Floats, ratios: Floats, counts: Floats) -> None:
        """For each step, add filtered[row, i] * A[i, j] * ratios[row, j], from the row of the step before it."""


_KINDS: tuple[type[Moves], ...] = (DenseMoves, StepMoves)


def _compile_method(declared: Callable[..., object]) -> None:
    """Let kernels call a method of `Moves` on any kind of moves."""
    name = declared.__name__

    @overload_method(types.BaseNamedTuple, name, jit_options={"forceinline": True, "error_model": "numpy"})
    @wraps(declared)  # Numba reads the arguments from the signature.
    def implementation(moves: types.BaseNamedTuple, *_: types.Type) -> Callable[..., object] | None:
        return getattr(moves.instance_class, name) if moves.instance_class in _KINDS else None


for _name, _method in inspect.getmembers(Moves, inspect.isfunction):
    if not _name.startswith("_"):
        _compile_method(_method)


@step
def best_of_four(moves: Moves, t: int, rows: Floats, row: int, i: int) -> Lanes:
    """`best_arrivals` in the first vector of states, from states i to i + 3."""
    a = moves.logs_from(t, i, 0) + at(rows, row, i)
    b = moves.logs_from(t, i + 1, 0) + at(rows, row, i + 1)
    c = moves.logs_from(t, i + 2, 0) + at(rows, row, i + 2)
    d = moves.logs_from(t, i + 3, 0) + at(rows, row, i + 3)
    return maximum(maximum(a, b), maximum(c, d))


@step
def best_arrivals(moves: Moves, t: int, rows: Floats, row: int, j: int) -> Lanes:
    """The maximum over i of rows[row, i] + log A[i, j:], for one vector of states."""
    band = np.uint64(j) // np.uint64(LANES)
    a = b = c = d = fill(-np.inf)
    for i in range(at(moves.bands, band, 0) & -4, at(moves.bands, band, 1), 4):
        a = maximum(moves.logs_from(t, i, j) + at(rows, row, i), a)
        b = maximum(moves.logs_from(t, i + 1, j) + at(rows, row, i + 1), b)
        c = maximum(moves.logs_from(t, i + 2, j) + at(rows, row, i + 2), c)
        d = maximum(moves.logs_from(t, i + 3, j) + at(rows, row, i + 3), d)
    return maximum(maximum(a, b), maximum(c, d))
