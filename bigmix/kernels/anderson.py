"""Anderson mixing: from a map's last few steps, a guess at its fixed point.

A mixer is `ROWS` successive rows of a matrix from `new_mixers`.
"""

import math

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, padded, scratch
from bigmix.kernels.simd import LANES, MAX_LANES, fill, fma, largest, maximum, total

LONGEST_JUMP = 0.45
"""No coordinate jumps by more than this many of its own scales. At a half, a variance would land on zero."""

_MEMORY = 8

# The rows of a mixer. The caller fills the first three, and reads the next two.
POINT = 0
NEXT_POINT = 1
SCALES = 2
GUESS = 3
STATE = 4
_RESIDUAL = 5
_LAST_NEXT_POINT = 6
_COEFFICIENTS = 7
_GRAM = 8  # This row and the next each hold a flat matrix.
_WORK = 9
_RESIDUAL_CHANGES = 10
_NEXT_POINT_CHANGES = _RESIDUAL_CHANGES + _MEMORY
ROWS = _NEXT_POINT_CHANGES + _MEMORY

# The columns of the row `STATE`. Setting `N_STEPS` to zero empties the memory.
N_STEPS = 0
HAS_GUESS = 1
_STRIDE = 2


def new_mixers(count: int, size: int) -> Floats:
    """Allocate mixers for points of this size."""
    mixers = np.zeros((count * ROWS, padded(max(size, _MEMORY * _MEMORY), MAX_LANES)))
    mixers[SCALES::ROWS] = 1.0
    return mixers


@step
def new_mixer(size: int) -> Floats:
    """Allocate one mixer inside a kernel."""
    mixer = scratch(ROWS, (max(size, _MEMORY * _MEMORY) + MAX_LANES - 1) // MAX_LANES * MAX_LANES)
    mixer[SCALES] = 1.0
    return mixer


@step
def _remember(rows: Floats, top: int, newest: int) -> float:
    """Record the latest step in the slot `newest`, and give the largest square of its scaled residual."""
    steepest = fill(0.0)
    for p in range(0, rows.shape[1], LANES):
        next_point = load(rows, top + NEXT_POINT, p)
        residual = (next_point - load(rows, top + POINT, p)) / load(rows, top + SCALES, p)
        store(rows, top + _RESIDUAL_CHANGES + newest, p, residual - load(rows, top + _RESIDUAL, p))
        store(rows, top + _NEXT_POINT_CHANGES + newest, p, next_point - load(rows, top + _LAST_NEXT_POINT, p))
        store(rows, top + _RESIDUAL, p, residual)
        store(rows, top + _LAST_NEXT_POINT, p, next_point)
        steepest = maximum(residual * residual, steepest)
    return largest(steepest)


@step
def _update_normal_equations(rows: Floats, top: int, newest: int, n_known: int) -> None:
    changes = top + _RESIDUAL_CHANGES
    for i in range(n_known):
        with_newest = fill(0.0)
        with_residual = fill(0.0)
        for p in range(0, rows.shape[1], LANES):
            with_newest = fma(load(rows, changes + i, p), load(rows, changes + newest, p), with_newest)
            with_residual = fma(load(rows, changes + i, p), load(rows, top + _RESIDUAL, p), with_residual)
        store(rows, top + _GRAM, i * _MEMORY + newest, total(with_newest))
        store(rows, top + _GRAM, newest * _MEMORY + i, total(with_newest))
        store(rows, top + _COEFFICIENTS, i, total(with_residual))


@step
def _solve_normal_equations(rows: Floats, top: int, n_known: int) -> None:
    """Find the coefficients by Gauss-Jordan elimination, with a small ridge."""
    gram = top + _GRAM
    work = top + _WORK
    coefficients = top + _COEFFICIENTS
    for p in range(0, _MEMORY * _MEMORY, LANES):
        store(rows, work, p, load(rows, gram, p))
    for pivot in range(n_known):
        diagonal = pivot * (_MEMORY + 1)
        inverse = 1 / (at(rows, work, diagonal) + 1e-9 * at(rows, gram, diagonal) + 1e-300)
        store(rows, coefficients, pivot, at(rows, coefficients, pivot) * inverse)
        for j in range(0, _MEMORY, LANES):
            store(rows, work, pivot * _MEMORY + j, load(rows, work, pivot * _MEMORY + j) * inverse)
        for i in range(n_known):
            factor = 0.0 if i == pivot else -at(rows, work, i * _MEMORY + pivot)
            for j in range(0, _MEMORY, LANES):
                add_to(rows, work, i * _MEMORY + j, load(rows, work, pivot * _MEMORY + j) * factor)
            add_to(rows, coefficients, i, at(rows, coefficients, pivot) * factor)


@step
def _guess(rows: Floats, top: int, n_known: int, steepest: float) -> None:
    """Jump from the next point, by the combination of the remembered steps that cancels the residual.

    Where that points back, as at a saddle that EM is leaving, go ahead instead, twice as far each time.
    """
    onward = fill(0.0)
    longest = fill(0.0)
    for p in range(0, rows.shape[1], LANES):
        jump = fill(0.0)
        for i in range(n_known):
            jump -= load(rows, top + _NEXT_POINT_CHANGES + i, p) * at(rows, top + _COEFFICIENTS, i)
        store(rows, top + GUESS, p, jump)
        scaled_jump = jump / load(rows, top + SCALES, p)
        residual = load(rows, top + _RESIDUAL, p)
        onward = fma(scaled_jump + residual, residual, onward)
        longest = maximum(scaled_jump * scaled_jump, longest)
    is_onward = total(onward) > 0

    stride = 1.0
    if n_known and not is_onward:
        stride = 2 * at(rows, top + STATE, _STRIDE)
    store(rows, top + STATE, _STRIDE, stride)
    most = LONGEST_JUMP / math.sqrt(largest(longest) if is_onward else steepest)
    length = stride if stride < most else most

    for p in range(0, rows.shape[1], LANES):
        jump = load(rows, top + GUESS, p)
        if not is_onward:
            jump = load(rows, top + _RESIDUAL, p) * load(rows, top + SCALES, p)
        store(rows, top + GUESS, p, fma(jump, length, load(rows, top + NEXT_POINT, p)))


@kernel
def mix(rows: Floats, mixer: int) -> None:
    """Have one mixer remember the step from its point to its next point, and make a guess."""
    top = mixer * ROWS
    n_steps = int(at(rows, top + STATE, N_STEPS))
    newest = (n_steps - 1) & (_MEMORY - 1)
    n_known = min(n_steps, _MEMORY)

    steepest = _remember(rows, top, newest)
    _update_normal_equations(rows, top, newest, n_known)
    _solve_normal_equations(rows, top, n_known)
    _guess(rows, top, n_known, steepest)

    store(rows, top + STATE, N_STEPS, n_steps + 1)
    store(rows, top + STATE, HAS_GUESS, n_known > 0 and steepest > 0)
