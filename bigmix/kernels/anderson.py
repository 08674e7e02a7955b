"""One step of Anderson mixing."""

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES, fill, fma, total

MEMORY = 8
LONGEST_JUMP = 0.5
"""No coordinate jumps by more than this many of its own scales."""
# Rows of `past`. Below these lie the last changes of the residual, and then those of the image.
_RESIDUAL, _IMAGE, _JUMP = 2 * MEMORY, 2 * MEMORY + 1, 2 * MEMORY + 2
PAST_ROWS, GRAM_SHAPE = _JUMP + 1, (2 * MEMORY, MEMORY + 1)


@kernel
def extrapolate(
    point: Floats, image: Floats, scales: Floats, count: int, stride: float, past: Floats, gram: Floats, out: Floats
) -> float:
    """Remember a step from `point` to `image`, after `count` others, and put a guess at the fixed point in `out`.

    `past` starts as zeros, padded to whole vectors. Where the guess points back, as at a saddle that EM is leaving,
    it goes `stride` steps ahead instead. Gives the next stride, or 0 if there is no guess.
    """
    newest, n, is_moving = (count + MEMORY - 1) % MEMORY, count if count < MEMORY else MEMORY, False
    for p in range(point.size):
        residual = (image[p] - point[p]) / scales[p]
        store(past, newest, p, residual - at(past, _RESIDUAL, p))
        store(past, MEMORY + newest, p, image[p] - at(past, _IMAGE, p))
        store(past, _RESIDUAL, p, (residual, image[p]))
        is_moving |= residual != 0
    for i in range(n):
        with_newest = with_residual = fill(0.0)
        for p in range(0, past.shape[1], LANES):
            with_newest = fma(load(past, i, p), load(past, newest, p), with_newest)
            with_residual = fma(load(past, i, p), load(past, _RESIDUAL, p), with_residual)
        store(gram, i, newest, total(with_newest))
        store(gram, newest, i, total(with_newest))
        store(gram, i, MEMORY, total(with_residual))
    if not (n and is_moving):
        return 0.0
    # Least squares with a small ridge, by Gauss-Jordan elimination in the lower half of `gram`.
    for i in range(n):
        for j in range(MEMORY + 1):
            store(gram, MEMORY + i, j, at(gram, i, j))
        add_to(gram, MEMORY + i, i, 1e-9 * at(gram, i, i) + 1e-300)
    for pivot in range(n):
        for i in range(MEMORY, MEMORY + n):
            factor = (i != MEMORY + pivot) * at(gram, i, pivot) / at(gram, MEMORY + pivot, pivot)
            for j in range(pivot, MEMORY + 1):
                add_to(gram, i, j, at(gram, MEMORY + pivot, j) * -factor)
    for i in range(MEMORY, MEMORY + n):
        share = at(gram, i, MEMORY) / at(gram, i, i - MEMORY)
        for p in range(0, past.shape[1], LANES):
            store(past, _JUMP, p, fma(load(past, i, p), -share, load(past, _JUMP, p) if i > MEMORY else fill(0.0)))
    onward = 0.0
    for p in range(point.size):
        onward += (at(past, _JUMP, p) / scales[p] + at(past, _RESIDUAL, p)) * at(past, _RESIDUAL, p)
    stride, longest = 1.0 if onward > 0 else 2 * stride, LONGEST_JUMP
    for p in range(point.size):
        out[p] = at(past, _JUMP, p) / scales[p] if onward > 0 else stride * at(past, _RESIDUAL, p)
        longest = abs(out[p]) if abs(out[p]) > longest else longest
    for p in range(point.size):
        out[p] = image[p] + scales[p] * out[p] * (LONGEST_JUMP / longest)
    return stride
