"""Anderson mixing: from a map's last few steps, a guess at its fixed point.

A mixer is `ROWS` rows of a matrix that starts as zeros, and whose width is from `width_for`.
"""

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, padded
from bigmix.kernels.simd import LANES, MAX_LANES, fill, fma, largest, maximum, total

LONGEST_JUMP = 0.5
"""No coordinate jumps by more than this many of its own scales."""
POINT, IMAGE, SCALES, GUESS = range(4)
"""The rows that the caller fills, and the one that it reads. The padding of the scales must not be zero."""
_MEMORY = 8
_RESIDUAL, _LAST_IMAGE, _SHARES, _RESIDUAL_CHANGES = 4, 5, 6, 7
_IMAGE_CHANGES, _GRAM = _RESIDUAL_CHANGES + _MEMORY, _RESIDUAL_CHANGES + 2 * _MEMORY
ROWS = _GRAM + 2


def width_for(size: int) -> int:
    """The two rows at `_GRAM` each hold a flat matrix."""
    return padded(max(size, _MEMORY * _MEMORY), MAX_LANES)


@step
def _solve(rows: Floats, gram: int, shares: int, n: int) -> None:
    """Least squares with a small ridge, by Gauss-Jordan elimination on a copy of the Gram matrix."""
    work = gram + 1
    for p in range(0, _MEMORY * _MEMORY, LANES):
        store(rows, work, p, load(rows, gram, p))
    for pivot in range(n):
        add_to(rows, work, pivot * (_MEMORY + 1), 1e-9 * at(rows, gram, pivot * (_MEMORY + 1)) + 1e-300)
        for i in range(n):
            factor = -at(rows, work, i * _MEMORY + pivot) / at(rows, work, pivot * (_MEMORY + 1)) * (i != pivot)
            for j in range(0, _MEMORY, LANES):
                add_to(rows, work, i * _MEMORY + j, load(rows, work, pivot * _MEMORY + j) * factor)
            add_to(rows, shares, i, at(rows, shares, pivot) * factor)


@step
def mix(rows: Floats, top: int, count: int, stride: float) -> float:
    """Remember the step from the point to its image, after `count` others, and make a guess.

    Where that points back, as at a saddle that EM is leaving, it goes twice `stride` steps ahead instead. Gives the
    next stride, or 0 if there is no guess.
    """
    newest, n, width = (count + _MEMORY - 1) % _MEMORY, count if count < _MEMORY else _MEMORY, rows.shape[1]
    changes, residuals, moved = top + _RESIDUAL_CHANGES, top + _RESIDUAL, fill(0.0)
    for p in range(0, width, LANES):
        image = load(rows, top + IMAGE, p)
        residual = (image - load(rows, top + POINT, p)) / load(rows, top + SCALES, p)
        store(rows, changes + newest, p, residual - load(rows, residuals, p))
        store(rows, top + _IMAGE_CHANGES + newest, p, image - load(rows, top + _LAST_IMAGE, p))
        store(rows, residuals, p, (residual, image))
        moved = fma(residual, residual, moved)
    for i in range(n):
        with_newest = with_residual = fill(0.0)
        for p in range(0, width, LANES):
            with_newest = fma(load(rows, changes + i, p), load(rows, changes + newest, p), with_newest)
            with_residual = fma(load(rows, changes + i, p), load(rows, residuals, p), with_residual)
        store(rows, top + _GRAM, i * _MEMORY + newest, total(with_newest))
        store(rows, top + _GRAM, newest * _MEMORY + i, total(with_newest))
        store(rows, top + _SHARES, i, total(with_residual))
    _solve(rows, top + _GRAM, top + _SHARES, n)
    for i in range(n):
        store(rows, top + _SHARES, i, -at(rows, top + _SHARES, i) / at(rows, top + _GRAM + 1, i * (_MEMORY + 1)))
    onward = longest = steepest = fill(0.0)
    for p in range(0, width, LANES):
        jump, residual = fill(0.0), load(rows, residuals, p)
        for i in range(n):
            jump = fma(load(rows, top + _IMAGE_CHANGES + i, p), at(rows, top + _SHARES, i), jump)
        store(rows, top + GUESS, p, jump)
        jump = jump / load(rows, top + SCALES, p)
        onward = fma(jump + residual, residual, onward)
        longest, steepest = maximum(jump * jump, longest), maximum(residual * residual, steepest)
    is_onward = total(onward) > 0
    stride = 1.0 if is_onward else 2 * stride
    length = stride * largest(longest if is_onward else steepest) ** 0.5
    factor = stride * LONGEST_JUMP / (length if length > LONGEST_JUMP else LONGEST_JUMP)
    for p in range(0, width, LANES):
        jump = load(rows, top + GUESS, p) if is_onward else load(rows, residuals, p) * load(rows, top + SCALES, p)
        store(rows, top + GUESS, p, fma(jump, factor, load(rows, top + IMAGE, p)))
    return stride if n and total(moved) > 0 else 0.0


@kernel
def mix_one(rows: Floats, count: int, stride: float) -> float:
    return mix(rows, 0, count, stride)
