"""What many small Gaussian models need between two E-steps. NumPy's overhead would be most of their time."""

import math

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import add_to, at, store
from bigmix.kernels.memory import Floats, Integers

_LOG_TWO_PI = math.log(2 * math.pi)


@kernel
def unpack(
    points: Floats,
    start: int,
    places: Integers,
    order: Integers,
    least: float,
    work: Floats,
    means: Floats,
    packed: Floats,
    constants: Floats,
) -> None:
    """From S vectors to what the density kernels read of S * K components.

    The means begin at `start`, and `places` has each component's flat covariance. `order` is the `reading_order` of
    a factor, or empty for diagonals. A constant is NaN if some feature's variance, given the others, is below `least`
    or nearly zero.
    """
    n_components, d = places.shape[0], means.shape[1]
    s = k = 0
    for row in range(means.shape[0]):
        constant = -0.5 * d * _LOG_TWO_PI
        for i in range(d):  # L D L', with -L below the diagonal, L D above it, and 1 / sqrt(D) on it.
            store(means, row, i, at(points, s, start + k * d + i))
            variance = rest = at(points, s, at(places, k, i * d + i if order.size else i))
            for j in range(i if order.size else 0):
                value = at(points, s, at(places, k, i * d + j))
                for m in range(j):
                    value += at(work, i, m) * at(work, m, j)
                store(work, j, i, value)
                store(work, i, j, -value * at(work, j, j) * at(work, j, j))
                rest += value * at(work, i, j)
            inverse = 1 / math.sqrt(rest) if rest > least + 1e-8 * variance else math.nan
            store(work if order.size else packed, i if order.size else row, i, inverse)
            constant += math.log(inverse)
        for p in range(order.size):
            store(packed, row, p, at(work, 0, order[p]))
        constants[row], s, k = constant, s + (k == n_components - 1), 0 if k == n_components - 1 else k + 1


@kernel
def estimate(
    counts: Floats,
    first: Floats,
    second: Floats,
    means: Floats,
    constants: Floats,
    entries: Integers,
    places: Integers,
    least: Floats,
    reg_covar: float,
    start: int,
    images: Floats,
    scales: Floats,
) -> None:
    """The M-step of S models, whose sums have S * K rows, into their vectors from `start` on, which hold zeros.

    Each column of `entries` is an entry of a covariance: its two features, and its column in `second`. The variances
    come first. `places` (K, entries) says where each goes in a vector, and those that share a place are pooled.
    A variance near `least`, one that has lost its digits, or one whose constant was NaN, is NaN.
    """
    (n_components, n_entries), d = places.shape, means.shape[1]
    for s in range(images.shape[0]):
        for k in range(n_components):
            row = s * n_components + k
            for i in range(d):
                store(first, row, i, at(first, row, i) / counts[row])
            for e in range(n_entries):
                outer = at(first, row, at(entries, 0, e)) * at(first, row, at(entries, 1, e))
                add_to(images, s, at(places, k, e), at(second, row, at(entries, 2, e)) - outer * counts[row])
                add_to(scales, s, at(places, k, e), counts[row])
        for p in range(start + n_components * d, images.shape[1]):
            store(images, s, p, at(images, s, p) / at(scales, s, p))
            store(scales, s, p, 0.0)
        for k in range(n_components):
            row, own = s * n_components + k, start + k * d
            for e in range(n_entries):
                place = at(places, k, e)
                if e < d:
                    shift, variance = at(first, row, e), at(images, s, place)
                    mean = at(means, row, e) + shift + 0 * constants[row]
                    if not at(scales, s, place):
                        variance += reg_covar
                    is_sound = variance - reg_covar > least[e] + 1e-28 * mean * mean + 1e-10 * shift * shift
                    store(images, s, place, variance if is_sound else math.nan)
                    store(images, s, own + e, mean)
                    store(scales, s, own + e, math.sqrt(variance))
                widths = at(scales, s, own + at(entries, 0, e)) * at(scales, s, own + at(entries, 1, e))
                store(scales, s, place, 2 * widths)
