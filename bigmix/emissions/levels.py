"""The distribution of a component's own log-density, which says how rare a value is."""

from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from bigmix.kernels.memory import Array, Floats, Integers

MOST_ATOMS = 200_000
_TIE = 1e-11
# Below this, a Fourier transform's rounding would show.
_LEAST_CONVOLVED = 1e-11


class Levels(NamedTuple):
    log_densities: Floats
    probabilities: Floats
    is_exact: bool = False
    """Whether these are all the outcomes of a discrete feature, and not a grid."""


def normal_scores() -> tuple[Floats, Floats, Floats]:
    """A fine partition of probability: the mass of each part, and that below and above its middle."""
    z = np.linspace(-8, 8, 8001)
    return np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum(), scipy.special.ndtr(z), scipy.special.ndtr(-z)


def by_simulation(log_densities: Floats) -> Levels:
    return Levels(log_densities, np.full(len(log_densities), 1 / len(log_densities)), True)


def patterns_of(is_seen: Array) -> tuple[Array, Integers]:
    """The distinct rows, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(is_seen, axis=1))
    _, firsts, which = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return is_seen[firsts], which


def _convolved(terms: list[Levels]) -> Levels:
    """On a grid, with each outcome shared between its two neighbours so that the mean stays."""
    size = 2**17 if len(terms) < 4 else 2**14
    step = (sum(np.ptp(each.log_densities) for each in terms) + 1e-9) / (size - 2 * len(terms))
    spectrum: Any = 1.0
    for levels, probabilities, _ in terms:
        share, place = np.modf((levels - levels.min()) / step)
        places = np.append(place, place + 1).astype(np.intp)
        spectrum = spectrum * scipy.fft.rfft(
            np.bincount(places, np.append(1 - share, share) * np.tile(probabilities, 2), size)
        )
    return Levels(sum(each.log_densities.min() for each in terms) + step * np.arange(size), scipy.fft.irfft(spectrum))


def _sum_of(terms: list[Levels]) -> Levels:
    least = 1e-18 if len(terms) > 1 else 0.0
    terms = [Levels(a[p > least], p[p > least], is_exact) for a, p, is_exact in terms]
    if len(terms) > 1 and (
        not all(t.is_exact for t in terms) or np.prod([float(len(t[0])) for t in terms]) > MOST_ATOMS
    ):
        return _convolved(terms)
    levels = reduce(np.add.outer, [each.log_densities for each in terms], np.zeros(1)).ravel()
    probabilities = reduce(np.multiply.outer, [each.probabilities for each in terms], np.ones(1)).ravel()
    order = levels.argsort()
    return Levels(levels[order], probabilities[order], all(each.is_exact for each in terms))


@lru_cache(256)
def _cumulative(emission: Any, k: int, pattern: bytes) -> Levels:
    levels, probabilities, is_exact = _sum_of(emission.levels(k, np.frombuffer(pattern, bool)))
    sums = probabilities.cumsum() - (0 if is_exact else probabilities / 2)
    is_sure = np.maximum.accumulate(sums > (0 if is_exact else _LEAST_CONVOLVED))
    return Levels(levels[is_sure], np.minimum(sums[is_sure], 1.0), is_exact)


def tail_probabilities(emission: Any, is_seen: Array, log_densities: Floats) -> Floats:
    """Of a log-density no higher than each. Beyond the known levels, the tail falls as the density does."""
    (patterns, which), result = patterns_of(is_seen.T), np.empty(log_densities.shape)
    groups = np.split(which.argsort(), np.bincount(which).cumsum()[:-1])
    for pattern, columns in zip(patterns, groups, strict=True):
        for k, found in enumerate(log_densities[:, columns]):
            levels, sums, is_exact = _cumulative(emission, k, pattern.tobytes())
            if is_exact:
                tails = sums[
                    np.maximum(levels.searchsorted(found * (1 + _TIE * np.sign(found)) + _TIE, "right") - 1, 0)
                ]
            else:
                tails = np.interp(found, levels, sums)
            result[k, columns] = tails * np.exp(np.minimum(found - levels[0], 0.0))
    return result
