"""The distribution of a component's own log-density, which says how rare a value is."""

from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy

from bigmix.kernels.memory import Array, Floats, Integers

MOST_ATOMS = 200_000
_TIE = 1e-11
# Where there are too many outcomes to list, a lighter one is left to the grid.
_LEAST_ATOM = 2e-5
# Below this, a Fourier transform's rounding would show.
_LEAST_CONVOLVED = 1e-11


class Levels(NamedTuple):
    log_densities: Floats
    probabilities: Floats
    are_atoms: Any = False
    """Whether each is an outcome with a mass of its own, and not a cell of a grid."""

    def where(self, which: Any) -> "Levels":
        which = np.broadcast_to(which, self.probabilities.shape)
        return Levels(*(np.broadcast_to(each, which.shape)[which] for each in self))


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


def _atoms(terms: list[Levels], places: list[Integers], least: float) -> tuple[Levels, Integers]:
    """The joint outcomes that have a mass above `least`, in order, with their places on the grid."""
    levels, masses, cells = np.zeros(1), np.ones(1), np.zeros(1, np.intp)
    for term, own in zip(terms, places, strict=True):
        kept = np.flatnonzero(term.are_atoms & (term.probabilities > least))
        first, second = (np.multiply.outer(masses, term.probabilities[kept]) > least).nonzero()
        levels, cells = levels[first] + term.log_densities[kept[second]], cells[first] + own[kept[second]]
        order = np.lexsort([cells, levels.round(10)])
        levels, cells, masses = levels[order], cells[order], (masses[first] * term.probabilities[kept[second]])[order]
        if len(firsts := np.flatnonzero((np.diff(levels, prepend=-np.inf) > _TIE) | (np.diff(cells, prepend=-1) != 0))):
            levels, cells, masses = levels[firsts], cells[firsts], np.add.reduceat(masses, firsts)
    return Levels(np.maximum.accumulate(levels), masses, True), cells


def _sum_of(terms: list[Levels]) -> tuple[Levels, Levels]:
    """Of independent terms: the atoms, and the rest of the probability on a grid."""
    terms = [each.where(each.probabilities > (1e-18 if len(terms) > 1 else 0.0)) for each in terms]
    if len(terms) == 1:
        term = Levels(*(each[terms[0].log_densities.argsort()] for each in terms[0]))
        return term.where(term.are_atoms), term.where(~term.are_atoms)
    size = 2**17 if len(terms) < 4 else max(2**15, 64 * len(terms))
    step = (sum(np.ptp(each.log_densities) for each in terms) + 1e-9) / (size - len(terms) - 1)
    places = [np.round((each.log_densities.max() - each.log_densities) / step).astype(np.intp) for each in terms]
    if all(each.are_atoms.all() for each in terms) and sum(np.log([len(each) for each in places])) < np.log(MOST_ATOMS):
        return _atoms(terms, places, 0.0)[0], Levels(np.empty(0), np.empty(0))
    atoms, cells = _atoms(terms, places, _LEAST_ATOM)
    spectra = (scipy.fft.rfft(np.bincount(p, each.probabilities, size)) for p, each in zip(places, terms, strict=True))
    whole = scipy.fft.irfft(reduce(np.multiply, spectra, np.ones(size // 2 + 1)))
    rest = whole - np.bincount(cells, atoms.probabilities, size)
    return atoms, Levels(sum(each.log_densities.max() for each in terms) - step * np.arange(size)[::-1], rest[::-1])


@lru_cache(128)
def _cumulative(emission: Any, k: int, pattern: bytes) -> tuple[Levels, Levels]:
    atoms, rest = _sum_of(emission._levels(k, np.frombuffer(pattern, bool)))
    sums = rest.probabilities.cumsum() - rest.probabilities / 2
    smooth = Levels(rest.log_densities, sums).where(np.maximum.accumulate(sums > _LEAST_CONVOLVED))
    return Levels(atoms.log_densities, np.append(0, atoms.probabilities.cumsum())), smooth


def tail_probabilities(emission: Any, is_seen: Array, log_densities: Floats) -> Floats:
    """Of a log-density no higher than each. Beyond the known levels, the tail falls as the density does."""
    (patterns, which), result = patterns_of(is_seen.T), np.empty(log_densities.shape)
    groups = np.split(which.argsort(), np.bincount(which).cumsum()[:-1])
    for pattern, columns in zip(patterns, groups, strict=True):
        for k, found in enumerate(log_densities[:, columns]):
            (steps, heights, _), (levels, sums, _) = _cumulative(emission, k, pattern.tobytes())
            counts = steps.searchsorted(found * (1 + 100 * _TIE * np.sign(found)) + 100 * _TIE, "right")
            if len(levels):
                tails = heights[counts] + np.interp(found, levels, sums) * np.exp(np.minimum(found - levels[0], 0.0))
            else:
                tails = heights[np.maximum(counts, 1)] * np.exp(np.where(counts, 0.0, found - steps[0]))
            result[k, columns] = np.minimum(tails, 1.0)
    return result
