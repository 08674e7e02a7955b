"""Differences of special functions, taken so that they do not cancel."""

import numpy as np
import scipy

from bigmix.kernels.memory import Floats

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
