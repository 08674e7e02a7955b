"""What many small Gaussian models need between two E-steps. NumPy's overhead would be most of their time."""

import math

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import add_to, at, store
from bigmix.kernels.memory import Floats, Integers

_LOG_TWO_PI = math.log(2 * math.pi)


@kernel
def factorise(
    covariances: Floats, order: Integers, least: float, work: Floats, packed: Floats, constants: Floats
) -> None:
    """From flat covariances (n, D * D) to what `triangular_log_density` reads. `order` is its `reading_order`.

    A constant is NaN if some feature's variance, given the others, is below `least` or nearly zero.
    """
    d = work.shape[0]
    for k in range(covariances.shape[0]):
        constant = -0.5 * d * _LOG_TWO_PI
        for i in range(d):  # L D L', with -L below the diagonal, L D above it, and 1 / sqrt(D) on it.
            for j in range(i + 1):
                value = at(covariances, k, i * d + j)
                for m in range(j):
                    value += at(work, i, m) * at(work, m, j)
                if j < i:
                    store(work, j, i, value)
                    store(work, i, j, -value * at(work, j, j) * at(work, j, j))
                else:
                    is_sound = value > least + 1e-8 * at(covariances, k, i * d + i)
                    store(work, i, i, 1 / math.sqrt(value) if is_sound else math.nan)
                    constant += math.log(at(work, i, i))
        for p in range(order.size):
            store(packed, k, p, at(work, 0, order[p]))
        constants[k] = constant


@kernel
def estimate(
    counts: Floats,
    first: Floats,
    second: Floats,
    means: Floats,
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
    A variance near `least`, or one that has lost its digits, is NaN.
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
                    mean = at(means, row, e) + shift
                    if not at(scales, s, place):
                        variance += reg_covar
                    is_sound = variance - reg_covar > least[e] + 1e-28 * mean * mean + 1e-10 * shift * shift
                    store(images, s, place, variance if is_sound else math.nan)
                    store(images, s, own + e, mean)
                    store(scales, s, own + e, math.sqrt(variance))
                widths = at(scales, s, own + at(entries, 0, e)) * at(scales, s, own + at(entries, 1, e))
                store(scales, s, place, 2 * widths)
