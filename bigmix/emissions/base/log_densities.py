"""The distribution of a component's log-density at its own draws, which says how rare a value is."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import scipy

from bigmix.kernels.memory import Array, Floats, Integers

TIE = 1e-9
"""Log-densities that differ by less, absolutely or relatively, are equal but for rounding."""

# So many of the least probable draws give way to a smooth tail.
_RAREST_DRAWS = 200


def with_ties(levels: Floats) -> Floats:
    """Raise levels by a margin, so that an outcome which differs from one only by rounding is at or below it."""
    return levels * (1 + TIE * np.sign(levels)) + TIE


class LogDensityDistribution(NamedTuple):
    """The values that a log-density takes, and the probability of each."""

    log_densities: Floats
    probabilities: Floats
    are_atoms: Array | bool = False
    """Whether each is an outcome with a mass of its own, and not a cell of a grid."""
    is_complete: bool = False
    """Whether no lower log-density can occur. If one can, its tail is taken to fall as the density does."""

    @classmethod
    def of_draws(cls, log_densities: Floats) -> Self:
        """Give each of the log-densities of some draws an equal mass, and continue them with a smooth tail."""
        rising = np.sort(log_densities)
        masses = np.full(len(rising), 1 / len(rising))
        if len(rising) < 10 * _RAREST_DRAWS or not (np.diff(rising[: _RAREST_DRAWS + 1]) > TIE).all():
            return cls(rising, masses, are_atoms=True)

        tail_levels, tail_masses = _tail_beyond_draws(rising)
        levels = np.append(tail_levels, rising[_RAREST_DRAWS:])
        are_draws = np.arange(len(levels)) >= len(tail_levels)
        return cls(levels, np.append(tail_masses, masses[_RAREST_DRAWS:]), are_draws)

    @property
    def atom_mask(self) -> Array:
        """`are_atoms`, with an entry for each value."""
        return np.broadcast_to(self.are_atoms, self.probabilities.shape)

    def take(self, index: Array) -> Self:
        """Select or reorder the values."""
        return type(self)(self.log_densities[index], self.probabilities[index], self.atom_mask[index])


def _tail_beyond_draws(rising: Floats) -> tuple[Floats, Floats]:
    """Give levels and masses that stand for the lowest of some sorted log-densities, and for all below them.

    A Gaussian's log-density has a gamma distribution, whose shape is its variance, and many others come close. The
    gamma's tail is stretched or shrunk where the draws show that it does not fit.
    """
    share = _RAREST_DRAWS / len(rising)
    shape = max(float(rising.var()), 0.5)
    scores = normal_scores()
    is_rare = scores.above < share
    masses = scores.masses[is_rare] * (share / scores.masses[is_rare].sum())
    excesses = scipy.special.gammainccinv(shape, scores.above[is_rare]) - scipy.special.gammainccinv(shape, share)

    threshold = rising[_RAREST_DRAWS]
    stretch = (threshold - rising[:_RAREST_DRAWS].mean()) / np.average(excesses, weights=masses)
    if abs(np.log(stretch)) > 3 / np.sqrt(_RAREST_DRAWS):
        excesses = excesses * stretch
    return threshold - excesses, masses


class NormalScores(NamedTuple):
    """A partition of probability into cells, which are finest in the tails."""

    masses: Floats
    below: Floats
    """The probability below the middle of each cell."""
    above: Floats


@cache
def normal_scores() -> NormalScores:
    """Give cells that reach to tails of 1e-197. They are shared, so they must never be written."""
    far = np.linspace(7, 30, 1151)[1:]
    z = np.concatenate([-far[::-1], np.linspace(-7, 7, 5601), far])
    masses = np.exp(-(z**2) / 2) * np.gradient(z)
    return NormalScores(masses / masses.sum(), scipy.special.ndtr(z), scipy.special.ndtr(-z))


def gamma_quantiles(shape: float) -> Floats:
    """Give the quantiles of a gamma distribution of unit scale at the `normal_scores`, each from its nearer tail."""
    scores = normal_scores()
    is_low = scores.below < 0.5
    from_below = scipy.special.gammaincinv(shape, scores.below[is_low])
    from_above = scipy.special.gammainccinv(shape, scores.above[~is_low])
    return np.append(from_below, from_above)


@cache
def halves_of_chi_squared(n_features: int) -> Floats:
    """Give how far a Gaussian's log-density lies below its peak, at the `normal_scores`."""
    return gamma_quantiles(n_features / 2)


def patterns_of(is_observed: Array) -> tuple[Array, Integers]:
    """Find the distinct rows of a boolean matrix, and which of them each row is."""
    packed = np.ascontiguousarray(np.packbits(is_observed, axis=1))
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first_rows, pattern_of_row = np.unique(keys, return_index=True, return_inverse=True)
    return is_observed[first_rows], pattern_of_row
