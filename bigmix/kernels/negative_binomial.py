"""Negative binomial log-densities, and statistics from which its size can be estimated exactly.

The statistics are a histogram of the small counts. For the large ones, each quarter of an octave has the weighted sums
of eight Chebyshev polynomials, which give the sum of any smooth function there from its values at eight nodes.
"""

import math

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import log
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats, scratch
from bigmix.kernels.simd import LANES, TILE_STEP, Lanes, fill, fma, lane_bits, polynomial, where

SMALL = 256
"""Counts below this have a bin each."""
NODES = 8
CELLS_PER_OCTAVE = 4
N_BINS = SMALL + 46 * CELLS_PER_OCTAVE * NODES
"""Enough for every count up to 2**53."""
MOST_SIZE = 1e8
"""The largest size of a fit, over one plus the mean. The distribution is then Poisson's to eight digits."""
_DEVIANCE_SERIES = tuple((-1) ** n / n for n in range(9, 1, -1))


@step
def _stirling_error(x: float) -> float:
    """Compute log x! less Stirling's formula."""
    if x < 16:
        return math.lgamma(x + 1) - (x + 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi)
    square = 1 / (x * x)
    return (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680 - square / 1188)))) / x


@step
def _deviance(y: float, ratio: float) -> float:
    """Compute y - log(1 + y), where `ratio` is 1 + y."""
    if abs(y) > 0.01:
        return y - (math.log1p(y) if y > -0.5 else math.log(ratio))
    return y * y * (1 / 2 - y * (1 / 3 - y * (1 / 4 - y * (1 / 5 - y * (1 / 6 - y * (1 / 7 - y * (1 / 8 - y / 9)))))))


@step
def _log_probability(x: float, mean: float, size: float) -> float:
    """Compute the log-probability of a count in the saddle-point form, whose terms do not cancel."""
    if x == 0:
        return -size * math.log1p(mean / size)
    if mean == 0:
        return -np.inf
    both = x + size
    e = (x - mean) / (size + mean)
    ratio = both / (size + mean)
    deviances = size * _deviance(e, ratio) + x * _deviance(-e * size / x, ratio * mean / x)
    errors = _stirling_error(both) - _stirling_error(size) - _stirling_error(x)
    return errors - deviances + 0.5 * math.log(size / both / (2 * math.pi * x))


@kernel
def tabulate(means: Floats, sizes: Floats, table: Floats) -> None:
    """Fill a row of log-probabilities for each feature and small count, with the components across.

    Each feature has one more row, which stays as it is and serves every other value.
    """
    for i in range(means.shape[1]):
        for x in range(SMALL):
            for k in range(len(means)):
                table[i * (SMALL + 1) + x, k] = _log_probability(x, means[k, i], sizes[k, i])


@kernel
def look_up(tile: Floats, table: Floats, out: Floats) -> None:
    """Sum the log-densities of the small counts. Components are in the lanes, and each strip is then transposed."""
    strip = scratch(TILE_STEP, LANES)
    for first in range(0, len(out), LANES):
        for start in range(0, tile.shape[1], TILE_STEP):
            for c in range(0, TILE_STEP, 2):
                a = b = fill(0.0)
                for i in range(len(tile)):
                    x, y = at(tile, i, start + c), at(tile, i, start + c + 1)
                    a += load(table, i * (SMALL + 1) + int(x if x < SMALL else float(SMALL)), first)
                    b += load(table, i * (SMALL + 1) + int(y if y < SMALL else float(SMALL)), first)
                store(strip, c, 0, (a, b))
            for k in range(min(LANES, len(out) - first)):
                for c in range(TILE_STEP):
                    store(out, first + k, start + c, at(strip, c, k))


@step
def _deviances(y: Lanes, logarithm: Lanes) -> Lanes:
    return where(y * y < 1e-4, y * y * polynomial(_DEVIANCE_SERIES, y), y - logarithm)


@kernel
def add_large_counts(tile: Floats, means: Floats, sizes: Floats, out: Floats) -> None:
    """Add the log-densities of the large counts, as `_log_probability` does but across lanes."""
    constants = np.empty(means.shape)
    for k in range(len(means)):
        for i in range(len(tile)):
            share = sizes[k, i] / (sizes[k, i] + means[k, i])
            constants[k, i] = 0.5 * math.log(share / (2 * math.pi)) - _stirling_error(sizes[k, i])
    for i in range(len(tile)):
        for column in range(0, tile.shape[1], LANES):
            x = load(tile, i, column)
            is_large = x > SMALL - 0.5
            if lane_bits(is_large):
                inverse = 1.0 / x
                of_count = fma(log(x), -0.5, inverse * fma(inverse * inverse, 1 / 360, -1 / 12))
                for k in range(len(means)):
                    mean, size = at(means, k, i), at(sizes, k, i)
                    e, ratio = (x - mean) * (1 / (size + mean)), (x + size) * (1 / (size + mean))
                    logarithm, tiny = log(ratio), 1.0 / (x + size)
                    deviances = _deviances(e, logarithm) * size
                    deviances += x * _deviances(e * inverse * -size, log(ratio * inverse * mean))
                    rest = fma(logarithm, -0.5, tiny * fma(tiny * tiny, -1 / 360, 1 / 12)) + at(constants, k, i)
                    add_to(out, k, column, where(is_large, of_count + rest - deviances, 0.0))


@kernel
def add_histograms(tile: Floats, weights: Floats, bins: Floats) -> None:
    """Add the weights to `bins`, which has `N_BINS` rows for each feature, with the components across."""
    strip = scratch(TILE_STEP, LANES)
    for first in range(0, len(weights), LANES):
        strip[:] = 0.0
        for start in range(0, tile.shape[1], TILE_STEP):
            for k in range(min(LANES, len(weights) - first)):
                for c in range(TILE_STEP):
                    store(strip, c, k, at(weights, first + k, start + c))
            for i in range(len(tile)):
                for c in range(TILE_STEP):
                    x, shares = at(tile, i, start + c), load(strip, c, 0)
                    if x < SMALL:
                        add_to(bins, i * N_BINS + int(x), first, shares)
                    elif x >= SMALL:
                        fraction, octave = math.frexp(x / SMALL)
                        place = (2 * fraction - 1) * CELLS_PER_OCTAVE
                        row = i * N_BINS + SMALL + ((octave - 1) * CELLS_PER_OCTAVE + int(place)) * NODES
                        u = 2 * (place - int(place)) - 1
                        before, term = u, 1.0
                        for n in range(NODES):
                            add_to(bins, row + n, first, shares * term)
                            before, term = term, 2 * u * term - before


@step
def _total(counts: Floats, weights: Floats, mean: float, t: float) -> float:
    """Sum the log-likelihood, where the variance is exp(t) times the mean."""
    size = mean / math.expm1(t)
    result = 0.0
    for j in range(len(counts)):
        if weights[j] != 0:
            result += weights[j] * _log_probability(counts[j], mean, size)
    return result


@kernel
def log_likelihoods(counts: Floats, weights: Floats, means: Floats, sizes: Floats, out: Floats) -> None:
    """Give the log-likelihood of each row of `weights`, at its mean and its size."""
    for n in range(len(means)):
        out[n] = 0.0
        for j in range(len(counts)):
            if weights[n, j] != 0:
                out[n] += weights[n, j] * _log_probability(counts[j], means[n], sizes[n])


@step
def _objective(counts: Floats, weights: Floats, mean: float, t: float, pull: tuple[float, float]) -> float:
    """Add to `_total` the log-density of a normal prior on the log of the size, with this precision and centre."""
    precision, centre = pull
    distance = math.log(mean / math.expm1(t)) - centre
    return _total(counts, weights, mean, t) - precision * distance * distance / 2


@kernel
def size_slopes(counts: Floats, weights: Floats, means: Floats, sizes: Floats, out: Floats) -> None:
    """Give the log-likelihood's derivative in the size, for each row of `weights` with its mean and its size."""
    for n in range(len(means)):
        t = math.log1p(means[n] / sizes[n])
        h = min(1e-4, t / 2)
        if h > 0:
            rise = _total(counts, weights[n], means[n], t + h) - _total(counts, weights[n], means[n], t - h)
            out[n] = rise / (2 * h) * -means[n] / (sizes[n] * (sizes[n] + means[n]))


@kernel
def improve_sizes(
    counts: Floats, weights: Floats, means: Floats, precisions: Floats, centres: Floats, sizes: Floats
) -> None:
    """Update the sizes by Newton's method, with each step halved until the `_objective` rises."""
    h = 1e-4
    for n in range(len(means)):
        mean, least = means[n], math.log1p(means[n] / (MOST_SIZE * (1 + means[n])))
        t = math.log1p(mean / sizes[n])
        pull = (precisions[n], centres[n])
        best = _objective(counts, weights[n], mean, t, pull) if mean > 1e-200 else np.inf
        for _ in range(50 if best < np.inf else 0):
            middle, spacing = max(t, 2 * h * min(1.0, mean)), h * min(1.0, mean)
            below = _objective(counts, weights[n], mean, middle - spacing, pull)
            above = _objective(counts, weights[n], mean, middle + spacing, pull)
            here = best if middle == t else _objective(counts, weights[n], mean, middle, pull)
            bend = (above + below - 2 * here) / spacing**2
            slope = (above - below) / (2 * spacing) + bend * (t - middle)
            move = -slope / bend if bend < 0 else math.copysign(2.0, slope)
            move, trial = min(max(move, max(-2.0, least - t)), min(2.0, 60 - t)) * 2, best
            while trial <= best and abs(move) > 1e-4 * spacing:
                move /= 2
                trial = _objective(counts, weights[n], mean, t + move, pull)
            if trial <= best:
                break
            t, best, sizes[n] = t + move, trial, mean / math.expm1(t + move)
