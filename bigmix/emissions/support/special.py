"""Differences of special functions, taken so that they do not cancel."""

import numpy as np
import scipy

from bigmix.kernels.memory import Floats, Integers

# From here on, Stirling's series is exact to rounding.
_LARGE = 16
_LOG1P_SERIES = [*((-1) ** n / n for n in range(9, 1, -1)), 0, 0]


def stirling_error(x: Floats) -> Floats:
    """Compute log Γ(x) less Stirling's formula, (x - ½) log x - x + ½ log 2π."""
    small = np.minimum(x, _LARGE)
    direct = scipy.special.gammaln(small) - (small - 0.5) * np.log(small) + small - 0.5 * np.log(2 * np.pi)
    large = np.maximum(x, _LARGE)
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], (1 / large) ** 2) / large
    return np.where(x < _LARGE, direct, series)


def stirling_slope(x: Floats) -> Floats:
    """Compute the derivative of `stirling_error`, ψ(x) - log x + 1 / 2x."""
    small = np.minimum(x, _LARGE)
    direct = scipy.special.digamma(small) - np.log(small) + 0.5 / small
    large = np.maximum(x, _LARGE)
    series = np.polyval([-1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], (1 / large) ** 2)
    return np.where(x < _LARGE, direct, series)


def log1p_deficit(y: Floats) -> Floats:
    """Compute y - log(1 + y)."""
    small = np.clip(y, -0.01, 0.01)
    return np.where(y == small, np.polyval(_LOG1P_SERIES, small), y - np.log1p(y))


def chi_squared_tails(degrees: Integers, halves: Floats) -> Floats:
    """Give the probability that half a chi-squared of each column's degrees reaches `halves` (n, columns)."""
    if (degrees == degrees[0]).all():
        return _chi_squared_tails(int(degrees[0]), halves)
    tails = np.empty(halves.shape)
    for count in np.unique(degrees).tolist():
        columns = np.flatnonzero(degrees == count)
        tails[:, columns] = _chi_squared_tails(count, halves[:, columns])
    return tails


def _chi_squared_tails(degrees: int, halves: Floats) -> Floats:
    if degrees == 0:  # It is always zero, but for rounding.
        return (halves < 1e-9).astype(float)
    if degrees > 60:
        return scipy.special.gammaincc(degrees / 2, np.maximum(halves, 0.0))

    # For whole degrees the series is finite, and several times quicker than the general function.
    x = halves.clip(0.0, 1e4)
    series = np.full(x.shape, float(degrees > 1))
    for shape in np.arange(degrees / 2 - 1, 0.75, -1):
        series *= x
        series *= 1 / shape
        series += 1
    if degrees % 2 == 0:
        return series * np.exp(-x)
    roots = np.sqrt(x)
    return (scipy.special.erfcx(roots) + series * roots * (2 / np.sqrt(np.pi))) * np.exp(-x)
