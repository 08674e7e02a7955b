"""Anderson mixing: from a map's last few steps, a guess at its fixed point.

A mixer is `ROWS` rows of a matrix from `new_mixers`.
"""

import math

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, Integers, padded
from bigmix.kernels.simd import LANES, MAX_LANES, fill, fma, largest, maximum, total

LONGEST_JUMP = 0.45
"""No coordinate jumps by more than this many of its own scales. At a half, a variance would land on zero."""
POINT, IMAGE, SCALES, GUESS = range(4)
"""The rows that the caller fills, and the one that it reads."""
STATE = 4
"""A row of which the first numbers are named below."""
N_STEPS, HAS_GUESS, _STRIDE = range(3)
"""Setting `N_STEPS` to zero empties the memory."""
_MEMORY = 8
_RESIDUAL, _LAST_IMAGE, _SHARES, _GRAM, _WORK, _RESIDUAL_CHANGES = range(5, 11)
_IMAGE_CHANGES = _RESIDUAL_CHANGES + _MEMORY
ROWS = _IMAGE_CHANGES + _MEMORY


def new_mixers(count: int, size: int) -> Floats:
    """For points of this size. The rows at `_GRAM` and `_WORK` each hold a flat matrix."""
    mixers = np.zeros((count * ROWS, padded(max(size, _MEMORY * _MEMORY), MAX_LANES)))
    mixers[SCALES::ROWS] = 1.0
    return mixers


@kernel
def mix(rows: Floats, chosen: Integers) -> None:
    """Each chosen mixer remembers the step from its point to its image, and makes a guess.

    Where that points back, as at a saddle that EM is leaving, it goes ahead instead, twice as far each time.
    """
    width = rows.shape[1]
    for c in range(chosen.size):
        top = chosen[c] * ROWS
        count, changes, residuals = np.int64(at(rows, top + STATE, N_STEPS)), top + _RESIDUAL_CHANGES, top + _RESIDUAL
        newest, n, steepest = (count - 1) & (_MEMORY - 1), count if count < _MEMORY else _MEMORY, fill(0.0)
        for p in range(0, width, LANES):
            image = load(rows, top + IMAGE, p)
            residual = (image - load(rows, top + POINT, p)) / load(rows, top + SCALES, p)
            store(rows, changes + newest, p, residual - load(rows, residuals, p))
            store(rows, top + _IMAGE_CHANGES + newest, p, image - load(rows, top + _LAST_IMAGE, p))
            store(rows, residuals, p, (residual, image))
            steepest = maximum(residual * residual, steepest)
        gram, work, shares = top + _GRAM, top + _WORK, top + _SHARES
        for i in range(n):
            with_newest = with_residual = fill(0.0)
            for p in range(0, width, LANES):
                with_newest = fma(load(rows, changes + i, p), load(rows, changes + newest, p), with_newest)
                with_residual = fma(load(rows, changes + i, p), load(rows, residuals, p), with_residual)
            store(rows, gram, i * _MEMORY + newest, total(with_newest))
            store(rows, gram, newest * _MEMORY + i, total(with_newest))
            store(rows, shares, i, total(with_residual))
        for p in range(0, _MEMORY * _MEMORY, LANES):
            store(rows, work, p, load(rows, gram, p))
        for pivot in range(n):  # Least squares with a small ridge, by Gauss-Jordan elimination.
            diagonal = pivot * (_MEMORY + 1)
            inverse = 1 / (at(rows, work, diagonal) + 1e-9 * at(rows, gram, diagonal) + 1e-300)
            store(rows, shares, pivot, at(rows, shares, pivot) * inverse)
            for j in range(0, _MEMORY, LANES):
                store(rows, work, pivot * _MEMORY + j, load(rows, work, pivot * _MEMORY + j) * inverse)
            for i in range(n):
                factor = 0.0 if i == pivot else -at(rows, work, i * _MEMORY + pivot)
                for j in range(0, _MEMORY, LANES):
                    add_to(rows, work, i * _MEMORY + j, load(rows, work, pivot * _MEMORY + j) * factor)
                add_to(rows, shares, i, at(rows, shares, pivot) * factor)
        onward = longest = fill(0.0)
        for p in range(0, width, LANES):
            jump, residual = fill(0.0), load(rows, residuals, p)
            for i in range(n):
                jump -= load(rows, top + _IMAGE_CHANGES + i, p) * at(rows, shares, i)
            store(rows, top + GUESS, p, jump)
            jump = jump / load(rows, top + SCALES, p)
            onward, longest = fma(jump + residual, residual, onward), maximum(jump * jump, longest)
        is_onward = total(onward) > 0
        stride = 2 * at(rows, top + STATE, _STRIDE) if n and not is_onward else 1.0
        most = LONGEST_JUMP / math.sqrt(largest(longest if is_onward else steepest))
        for p in range(0, width, LANES):
            jump = load(rows, top + GUESS, p) if is_onward else load(rows, residuals, p) * load(rows, top + SCALES, p)
            store(rows, top + GUESS, p, fma(jump, stride if stride < most else most, load(rows, top + IMAGE, p)))
        store(rows, top + STATE, N_STEPS, count + 1)
        store(rows, top + STATE, HAS_GUESS, n > 0 and largest(steepest) > 0)
        store(rows, top + STATE, _STRIDE, stride)
