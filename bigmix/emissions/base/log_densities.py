"""The distribution of a component's log-density at its own draws, which says how rare a value is.

The log-density of independent features is a sum of independent terms. The sum's heavy outcomes, or atoms, are listed
exactly, and the rest of its probability is convolved on a grid.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from bigmix.kernels.memory import Array, Floats, Integers

MOST_ATOMS = 200_000
# Log-densities that differ by less are the same outcome.
_TIE = 1e-11
# Where there are too many outcomes to list, a lighter one is left to the grid.
_LEAST_ATOM = 2e-5
# Below this, a Fourier transform's rounding would show.
_LEAST_CONVOLVED = 1e-11


class LogDensityDistribution(NamedTuple):
    """The values that a log-density takes, and the probability of each."""

    log_densities: Floats
    probabilities: Floats
    are_atoms: Array | bool = False
    """Whether each is an outcome with a mass of its own, and not a cell of a grid."""

    @classmethod
    def of_draws(cls, log_densities: Floats) -> Self:
        """Give each of the log-densities of some draws an equal mass."""
        return cls(log_densities, np.full(len(log_densities), 1 / len(log_densities)), are_atoms=True)

    @property
    def atom_mask(self) -> Array:
        """`are_atoms`, with an entry for each value."""
        return np.broadcast_to(self.are_atoms, self.probabilities.shape)

    def take(self, index: Array) -> Self:
        """Select or reorder the values."""
        return type(self)(self.log_densities[index], self.probabilities[index], self.atom_mask[index])


class NormalScores(NamedTuple):
    """A partition of probability into cells, which are finest in the tails."""

    masses: Floats
    below: Floats
    """The probability below the middle of each cell."""
    above: Floats


def normal_scores() -> NormalScores:
    z = np.linspace(-8, 8, 8001)
    density = np.exp(-(z**2) / 2)
    return NormalScores(density / density.sum(), scipy.special.ndtr(z), scipy.special.ndtr(-z))


def gamma_quantiles(shape: float) -> Floats:
    """Give the quantiles of a gamma distribution of unit scale at the `normal_scores`, each from its nearer tail."""
    scores = normal_scores()
    from_below = scipy.special.gammaincinv(shape, scores.below)
    from_above = scipy.special.gammainccinv(shape, scores.above)
    return np.where(scores.below < 0.5, from_below, from_above)


def patterns_of(is_observed: Array) -> tuple[Array, Integers]:
    """Find the distinct rows of a boolean matrix, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(is_observed, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first_rows, pattern_of_row = np.unique(keys, return_index=True, return_inverse=True)
    return is_observed[first_rows], pattern_of_row


class _Atoms(NamedTuple):
    """Joint outcomes of several terms, in rising order of log-density."""

    distribution: LogDensityDistribution
    cells: Integers
    """The place of each on the grid."""


def _joint_atoms(terms: list[LogDensityDistribution], term_cells: list[Integers], least_mass: float) -> _Atoms:
    """List the joint outcomes whose mass is above `least_mass`, adding one term at a time."""
    levels = np.zeros(1)
    masses = np.ones(1)
    cells = np.zeros(1, np.intp)
    for term, cells_of_term in zip(terms, term_cells, strict=True):
        heavy = np.flatnonzero(term.atom_mask & (term.probabilities > least_mass))
        is_heavy_pair = np.multiply.outer(masses, term.probabilities[heavy]) > least_mass
        in_joint, in_heavy = is_heavy_pair.nonzero()
        in_term = heavy[in_heavy]
        levels = levels[in_joint] + term.log_densities[in_term]
        masses = masses[in_joint] * term.probabilities[in_term]
        cells = cells[in_joint] + cells_of_term[in_term]

        # Outcomes that tie are merged, or the list would grow with every term.
        order = np.lexsort([cells, levels.round(10)])
        is_new_level = np.diff(levels[order], prepend=-np.inf) > _TIE
        is_new_cell = np.diff(cells[order], prepend=-1) != 0
        starts = np.flatnonzero(is_new_level | is_new_cell)
        if len(starts):
            levels = levels[order[starts]]
            masses = np.add.reduceat(masses[order], starts)
            cells = cells[order[starts]]
    return _Atoms(LogDensityDistribution(np.maximum.accumulate(levels), masses, are_atoms=True), cells)


class _Sum(NamedTuple):
    """The distribution of a sum of terms, in two parts that are each in rising order."""

    atoms: LogDensityDistribution
    grid: LogDensityDistribution


def _sum_of(terms: list[LogDensityDistribution]) -> _Sum:
    if len(terms) == 1:
        possible = terms[0].take(terms[0].probabilities > 0)
        ordered = possible.take(possible.log_densities.argsort())
        return _Sum(ordered.take(ordered.atom_mask), ordered.take(~ordered.atom_mask))

    # The grid runs downwards from the highest log-density.
    terms = [term.take(term.probabilities > 1e-18) for term in terms]
    n_cells = 2**17 if len(terms) < 4 else max(2**15, 64 * len(terms))
    step = (sum(np.ptp(term.log_densities) for term in terms) + 1e-9) / (n_cells - len(terms) - 1)
    term_cells = [np.round((term.log_densities.max() - term.log_densities) / step).astype(np.intp) for term in terms]

    is_discrete = all(term.atom_mask.all() for term in terms)
    log_n_outcomes = sum(np.log([len(cells) for cells in term_cells]))
    if is_discrete and log_n_outcomes < np.log(MOST_ATOMS):
        atoms = _joint_atoms(terms, term_cells, 0.0)
        return _Sum(atoms.distribution, LogDensityDistribution(np.empty(0), np.empty(0)))

    spectrum = np.ones(n_cells // 2 + 1)
    for term, cells in zip(terms, term_cells, strict=True):
        spectrum = spectrum * scipy.fft.rfft(np.bincount(cells, term.probabilities, n_cells))
    atoms = _joint_atoms(terms, term_cells, _LEAST_ATOM)
    rest = scipy.fft.irfft(spectrum) - np.bincount(atoms.cells, atoms.distribution.probabilities, n_cells)
    levels = sum(term.log_densities.max() for term in terms) - step * np.arange(n_cells)
    return _Sum(atoms.distribution, LogDensityDistribution(levels[::-1], rest[::-1]))


class LogDensityTail:
    """The distribution function of a sum of independent log-densities."""

    def __init__(self, terms: list[LogDensityDistribution]) -> None:
        atoms, grid = _sum_of(terms)
        self._atom_levels = atoms.log_densities
        self._atom_sums = np.append(0, atoms.probabilities.cumsum())

        grid_sums = grid.probabilities.cumsum() - grid.probabilities / 2
        is_reliable = np.maximum.accumulate(grid_sums > _LEAST_CONVOLVED)
        self._grid_levels = grid.log_densities[is_reliable]
        self._grid_sums = grid_sums[is_reliable]

    def at_most(self, log_densities: Floats) -> Floats:
        """Give the probability of a log-density no higher than each.

        Below the lowest known level, the tail falls as the density does.
        """
        # Each is raised by a margin, so that an atom which differs from it only by rounding is counted.
        with_ties = log_densities * (1 + 100 * _TIE * np.sign(log_densities)) + 100 * _TIE
        n_atoms = self._atom_levels.searchsorted(with_ties, "right")
        if len(self._grid_levels):
            fall = np.exp(np.minimum(log_densities - self._grid_levels[0], 0.0))
            tails = self._atom_sums[n_atoms] + np.interp(log_densities, self._grid_levels, self._grid_sums) * fall
        else:
            fall = np.exp(np.where(n_atoms, 0.0, log_densities - self._atom_levels[0]))
            tails = self._atom_sums[np.maximum(n_atoms, 1)] * fall
        return np.minimum(tails, 1.0)
