"""The distribution function of a sum of independent log-densities.

The sum's heavy outcomes, or atoms, are listed exactly, and the rest of its probability is convolved on a grid. A
Fourier transform's rounding hides tails below about 1e-11. So a further tail has a table of its own, for which the
terms are *tilted*: their probabilities are multiplied by a negative power of the density, which makes that tail the
bulk of the sum. The same factor is divided out afterwards.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import scipy

from bigmix.emissions.base.log_densities import LogDensityDistribution, with_ties
from bigmix.kernels.memory import Array, Floats, Integers

Terms = list[LogDensityDistribution]

MOST_ATOMS = 200_000
# Beyond `MOST_ATOMS`, outcomes are still listed while their ties keep the list this short.
_MOST_TIED_ATOMS = 5_000
# Log-densities that differ by less are merged.
_SAME_LEVEL = 1e-11
# Where there are too many outcomes to list, a lighter one is left to the grid.
_LEAST_ATOM = 2e-5
# A term's lighter values cannot show in a convolution.
_LEAST_IN_TERM = 1e-18
# Below this, a Fourier transform's rounding would show.
_LEAST_CONVOLVED = 1e-11


class _Stretch(NamedTuple):
    """The tails that one table serves."""

    rarity: float
    """Minus the log of the tail that the tilt aims at."""
    least_tail: float
    """A smaller tail is left to the next table."""


_STRETCHES = (_Stretch(0, 1e-9), _Stretch(50, 1e-50), _Stretch(200, 1e-130), _Stretch(400, 0.0))


def _nothing() -> Floats:
    return np.empty(0)


@dataclass(frozen=True)
class TailTable:
    """The probability of a log-density at or below each level, as that of some atoms plus that of a grid."""

    atom_levels: Floats = field(default_factory=_nothing)
    atom_tails: Floats = field(default_factory=_nothing)
    grid_levels: Floats = field(default_factory=_nothing)
    grid_log_tails: Floats = field(default_factory=_nothing)
    least_tail: float = 0.0
    """A smaller tail must be looked up in the next table. It is zero in the last one."""
    least_possible: float = -np.inf
    """No outcome has a lower log-density."""

    @property
    def n_bytes(self) -> int:
        return 2 * (self.atom_levels.nbytes + self.grid_levels.nbytes)

    def at_most(self, levels: Floats) -> Floats:
        """Give the tail at each level. Below the lowest known level, it falls as the density does."""
        raised = with_ties(levels)
        tails = np.zeros(len(levels))
        if len(self.atom_levels):
            n_atoms = self.atom_levels.searchsorted(raised, "right")
            tails = np.where(n_atoms, self.atom_tails[n_atoms - 1], 0.0)
        if len(self.grid_levels):
            log_fall = np.minimum(levels - self.grid_levels[0], 0.0)
            tails += np.exp(np.interp(levels, self.grid_levels, self.grid_log_tails) + log_fall)
        elif len(self.atom_levels):
            tails = np.maximum(tails, self.atom_tails[0] * np.exp(np.minimum(levels - self.atom_levels[0], 0.0)))
        return np.where(raised < self.least_possible, 0.0, np.minimum(tails, 1.0))

    def is_beyond(self, levels: Floats, tails: Floats) -> Array:
        """Tell which levels need the next table, given their `tails` in this one."""
        if not self.least_tail:
            return np.zeros(len(levels), bool)
        raised = with_ties(levels)
        lowest_known = min([*self.atom_levels[:1], *self.grid_levels[:1]], default=np.inf)
        is_possible = (raised >= self.least_possible) & (levels > -np.inf)
        return is_possible & ((tails < self.least_tail) | (raised < lowest_known))


def tail_table(terms: Terms, number: int) -> TailTable:
    """Tabulate the sum of some terms. The table numbered 0 has the bulk, and each later one a further tail."""
    possible = [_possible_values(term) for term in terms]
    if len(possible) == 1:
        table = _of_one_term(possible[0])
    else:
        stretch = _STRETCHES[number]
        table = _of_far_tail(possible, stretch) if number else _of_bulk(possible, stretch)

    if all(term.is_complete for term in terms):
        return replace(table, least_possible=sum(term.log_densities.min() for term in possible))
    return table


def _possible_values(term: LogDensityDistribution) -> LogDensityDistribution:
    """Leave out the values of no probability. A flat density becomes one atom, since all its values tie."""
    possible = term.take(term.probabilities > 0)
    lowest = possible.log_densities.min(keepdims=True)
    if (possible.log_densities <= with_ties(lowest)).all():
        return LogDensityDistribution(lowest, possible.probabilities.sum(keepdims=True), are_atoms=True)
    return possible


def _of_one_term(term: LogDensityDistribution) -> TailTable:
    ordered = term.take(term.log_densities.argsort())
    atoms = ordered.take(ordered.atom_mask)
    cells = ordered.take(~ordered.atom_mask)
    if not len(cells.probabilities):
        return _table_of(atoms, _nothing(), _nothing())

    # Cells at one level count as one, half of which lies below that level.
    levels = cells.log_densities
    starts = np.flatnonzero(np.append(True, levels[1:] > with_ties(levels[:-1])))
    masses = np.add.reduceat(cells.probabilities, starts)
    tails = masses.cumsum() - masses / 2
    tails[-1] += masses[-1] / 2  # Nothing lies above the highest level.
    return _table_of(atoms, levels[starts], np.log(np.maximum(tails, np.finfo(float).tiny)))


def _table_of(atoms: LogDensityDistribution, levels: Floats, log_tails: Floats, least_tail: float = 0.0) -> TailTable:
    """Make a table that keeps only enough of a grid to interpolate between, so that thousands fit in memory."""
    progress = np.floor(200 * np.exp(log_tails) + 8 * log_tails)
    before_change = np.diff(progress, append=np.inf) != 0
    after_change = np.diff(progress, prepend=-np.inf) != 0
    is_kept = before_change | after_change

    # Where the outcomes are few and far apart, the tail at a heavy one is then exact.
    if len(levels):
        at_heavy_atoms = levels.searchsorted(atoms.log_densities[atoms.probabilities > 1e-3])
        is_kept[np.add.outer(at_heavy_atoms, [-1, 0]).clip(0, len(levels) - 1)] = True
    return TailTable(atoms.log_densities, atoms.probabilities.cumsum(), levels[is_kept], log_tails[is_kept], least_tail)


_NO_ATOMS = LogDensityDistribution(_nothing(), _nothing())


class _Spread(NamedTuple):
    mean: float
    deviation: float


def _spread_of_sum(terms: Terms, values: list[Floats]) -> _Spread:
    """Describe a sum that takes one of each term's `values`, with that term's probabilities."""
    mean = 0.0
    variance = 0.0
    for term, of_term in zip(terms, values, strict=True):
        term_mean = float(term.probabilities @ of_term)
        mean += term_mean
        variance += float(term.probabilities @ (of_term - term_mean) ** 2)
    return _Spread(mean, np.sqrt(variance))


class _Grid(NamedTuple):
    """Cells that run downwards from a sum's highest log-density."""

    levels: Floats
    """The level of each cell."""
    term_cells: list[Integers]
    """How many cells each value of each term lies below that term's highest."""

    @classmethod
    def for_terms(cls, terms: Terms) -> Self:
        depths = [term.log_densities.max() - term.log_densities for term in terms]
        ranges = np.array([depth.max() for depth in depths])
        spread = _spread_of_sum(terms, depths)

        # Many terms are never all at their lowest, so the grid need not reach that far.
        reach = min(ranges.sum(), spread.mean + 12 * spread.deviation + 2 * ranges.max())
        n_cells = scipy.fft.next_fast_len(2**16 if len(terms) < 4 else max(2**15, 64 * len(terms)), real=True)
        step = (reach + 1e-9) / (n_cells - len(terms) - 1)
        term_cells = [np.round(depth / step).astype(np.intp) for depth in depths]

        rounding = _spread_of_sum(
            terms, [cells * step - depth for cells, depth in zip(term_cells, depths, strict=True)]
        )
        highest = sum(term.log_densities.max() for term in terms) + rounding.mean
        # A sum of atoms may be rounded to a cell above its level, and must still count in its own tail.
        if all(term.atom_mask.any() for term in terms):
            highest -= step + 4 * rounding.deviation
        return cls(highest - step * np.arange(n_cells), term_cells)

    def convolved(self, terms: Terms) -> Floats:
        """Give the probability of each cell."""
        n_cells = len(self.levels)
        spectrum = np.ones(n_cells // 2 + 1, complex)
        for term, cells in zip(terms, self.term_cells, strict=True):
            spectrum *= scipy.fft.rfft(np.bincount(cells, term.probabilities, n_cells))
        return scipy.fft.irfft(spectrum, n_cells)


def _without_lightest(terms: Terms) -> Terms:
    return [term.take(term.probabilities > _LEAST_IN_TERM) for term in terms]


def _of_bulk(all_terms: Terms, stretch: _Stretch) -> TailTable:
    terms = _without_lightest(all_terms)
    outcomes = _all_outcomes(terms)
    if outcomes is not None:
        return _table_of(outcomes, _nothing(), _nothing(), stretch.least_tail)

    grid = _Grid.for_terms(terms)
    n_cells = len(grid.levels)
    atoms = _Atoms.of_no_terms()
    for term, cells in zip(terms, grid.term_cells, strict=True):
        atoms = atoms.with_term(term, cells, _LEAST_ATOM)

    rest = grid.convolved(terms) - np.bincount(atoms.cells % n_cells, atoms.masses, n_cells)
    tails = np.maximum.accumulate(rest[::-1].cumsum() - rest[::-1] / 2)
    is_reliable = tails > _LEAST_CONVOLVED
    levels = grid.levels[::-1][is_reliable]
    return _table_of(atoms.distribution, levels, np.log(tails[is_reliable]), stretch.least_tail)


def _of_far_tail(terms: Terms, stretch: _Stretch) -> TailTable:
    outcomes = _all_outcomes(terms)
    if outcomes is not None:
        return _table_of(outcomes, _nothing(), _nothing())

    tilt = _tilt_towards(terms, stretch.rarity)
    tilted = [_tilted(term, tilt) for term in terms]
    heavy = _without_lightest([term.distribution for term in tilted])
    grid = _Grid.for_terms(heavy)
    levels = grid.levels[::-1]
    log_factors = sum(term.log_normaliser for term in tilted) + tilt * levels

    log_masses = np.log(np.maximum(grid.convolved(heavy)[::-1], 1e-300)) + log_factors
    log_tails = np.minimum(np.logaddexp.accumulate(log_masses), 0.0)
    is_reliable = np.maximum.accumulate(log_tails > log_factors + np.log(_LEAST_CONVOLVED))
    return _table_of(_NO_ATOMS, levels[is_reliable], log_tails[is_reliable], stretch.least_tail)


class _Tilted(NamedTuple):
    distribution: LogDensityDistribution
    log_normaliser: float
    """The log of what the probabilities were divided by, to sum to one."""


def _tilted(term: LogDensityDistribution, tilt: float) -> _Tilted:
    """Weight a term's probabilities by its density to the power of minus `tilt`."""
    logs = np.log(term.probabilities) - tilt * term.log_densities
    weights = np.exp(logs - logs.max())
    total = weights.sum()
    return _Tilted(term._replace(probabilities=weights / total), logs.max() + np.log(total))


def _tilt_towards(terms: Terms, rarity: float) -> float:
    """Find the tilt whose mean has a tail of about exp(-rarity), by Chernoff's bound, or is near the lowest sum."""

    def rarity_at(log_tilt: float) -> float:
        tilt = np.exp(log_tilt)
        tilted = [_tilted(term, tilt) for term in terms]
        mean = sum(term.distribution.probabilities @ term.distribution.log_densities for term in tilted)
        return -tilt * mean - sum(term.log_normaliser for term in tilted)

    least, most = np.log([1e-6, 1e3])
    aim = min(rarity, 0.9 * rarity_at(most))
    if rarity_at(least) >= aim:  # The terms hardly vary.
        return 0.0
    return np.exp(scipy.optimize.brentq(lambda log_tilt: rarity_at(log_tilt) - aim, least, most, xtol=1e-3))


class _Atoms(NamedTuple):
    """Joint outcomes of several terms, in rising order of log-density."""

    levels: Floats
    masses: Floats
    cells: Integers
    """The place of each on a grid."""

    @classmethod
    def of_no_terms(cls) -> Self:
        return cls(np.zeros(1), np.ones(1), np.zeros(1, np.intp))

    @property
    def distribution(self) -> LogDensityDistribution:
        return LogDensityDistribution(np.maximum.accumulate(self.levels), self.masses, are_atoms=True)

    def with_term(self, term: LogDensityDistribution, term_cells: Integers, least_mass: float) -> "_Atoms":
        """Add one more term, and keep the joint outcomes whose mass is above `least_mass`."""
        heavy = np.flatnonzero(term.atom_mask & (term.probabilities > least_mass))
        is_heavy_pair = np.multiply.outer(self.masses, term.probabilities[heavy]) > least_mass
        in_joint, in_heavy = is_heavy_pair.nonzero()
        in_term = heavy[in_heavy]
        levels = self.levels[in_joint] + term.log_densities[in_term]
        masses = self.masses[in_joint] * term.probabilities[in_term]
        cells = self.cells[in_joint] + term_cells[in_term]
        if not len(levels):
            return _Atoms(levels, masses, cells)

        # Outcomes that tie are merged, or the list would grow with every term.
        order = np.lexsort([cells, levels.round(10)])
        is_new_level = np.diff(levels[order], prepend=-np.inf) > _SAME_LEVEL
        is_new_cell = np.diff(cells[order], prepend=-1) != 0
        starts = np.flatnonzero(is_new_level | is_new_cell)
        return _Atoms(levels[order[starts]], np.add.reduceat(masses[order], starts), cells[order[starts]])


def _all_outcomes(terms: Terms) -> LogDensityDistribution | None:
    """List every outcome of the sum, or give None if it is continuous or has too many."""
    if not all(term.atom_mask.all() for term in terms):
        return None
    sizes = [len(term.probabilities) for term in terms]
    are_few = np.log(sizes).sum() < np.log(MOST_ATOMS)

    atoms = _Atoms.of_no_terms()
    for term, size in zip(terms, sizes, strict=True):
        if not are_few and len(atoms.levels) * size > _MOST_TIED_ATOMS:
            return None
        atoms = atoms.with_term(term, np.zeros(size, np.intp), 0.0)
    return atoms.distribution
