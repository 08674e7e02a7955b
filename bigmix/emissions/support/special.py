"""Differences of special functions, taken so that they do not cancel."""

from typing import Any

import numpy as np
import scipy

from bigmix.kernels.memory import Floats

_LARGE = 16


def stirling_error(x: Any) -> Floats:
    """log Γ(x) less Stirling's formula, (x - ½) log x - x + ½ log 2π."""
    small, large = np.minimum(x, _LARGE), np.maximum(x, _LARGE)
    direct = scipy.special.gammaln(small) - (small - 0.5) * np.log(small) + small - 0.5 * np.log(2 * np.pi)
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], (1 / large) ** 2) / large
    return np.where(x < _LARGE, direct, series)


def stirling_slope(x: Any) -> Floats:
    """Its derivative, ψ(x) - log x + 1 / 2x."""
    small, square = np.minimum(x, _LARGE), (1 / np.maximum(x, _LARGE)) ** 2
    direct = scipy.special.digamma(small) - np.log(small) + 0.5 / small
    return np.where(x < _LARGE, direct, np.polyval([-1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], square))


def log1p_deficit(y: Any) -> Floats:
    """y - log(1 + y)."""
    small = np.clip(y, -0.01, 0.01)
    return np.where(y == small, np.polyval([*((-1) ** n / n for n in range(9, 1, -1)), 0, 0], small), y - np.log1p(y))


def bisected(is_past: Any, low: Floats, high: Floats, n_steps: int = 60) -> Floats:
    """For each entry, the point between two at which a test turns true."""
    for _ in range(n_steps):
        has_turned = is_past(middle := (low + high) / 2)
        low, high = np.where(has_turned, low, middle), np.where(has_turned, middle, high)
    return (low + high) / 2
