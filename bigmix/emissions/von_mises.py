"""The von Mises family, for angles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import NonNegative, parameter, require
from bigmix.emissions.base import NOTHING, Finding, Form, Imagined, Rules, Statistics, Tile, Traits, Vocabulary
from bigmix.emissions.base.log_densities import with_ties
from bigmix.emissions.base.optional import Imputing
from bigmix.emissions.base.tails import tabulated_tails
from bigmix.emissions.covariance.floor import collapse_findings, exact_findings, rounding_variances
from bigmix.emissions.priors.spreads import Spreads, borrowed_spreads, enough_rows, pooled_spreads
from bigmix.emissions.support.independent import MOST_CANCELLATION, Linear, Outcomes
from bigmix.errors import ObservationError
from bigmix.kernels.linear import von_mises_terms
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.tiles import all_within
from bigmix.parameters import NO_COUNT, ratio

LARGEST_ANGLE = 4 * np.pi
"""Radians seldom go beyond two turns, and degrees seldom stay within so small a number."""
_NOT_RADIANS = (
    'which is too large for an angle in radians. If it is in degrees, give the variable the units "degrees", as an '
    'attribute or with units= of open_data, or convert it. Radians of many turns need the units "radians".'
)
_MOST_CONCENTRATION = 1e12


def _wrapped(angles: Floats) -> Floats:
    """Bring angles between -π and π, and leave those that are there exactly as they are."""
    return np.where(np.abs(angles) <= np.pi, angles, np.arctan2(np.sin(angles), np.cos(angles)))


def _resultant(concentrations: Floats) -> Floats:
    """Give the mean cosine about the mean."""
    return scipy.special.i1e(concentrations) / scipy.special.i0e(concentrations)


def _concentration(resultant: Floats) -> Floats:
    """Invert `_resultant`: by Newton's method, or by its series where that is exact."""
    target = resultant.clip(1e-100, 1 - 1e-5)
    kappa = target * (2 - target**2) / (1 - target**2)
    for _ in range(4):
        reached = _resultant(kappa)
        slope = 1 - reached / kappa - reached**2
        kappa = kappa - (reached - target) / slope

    series = 0.5 / np.maximum(1 - resultant, 0.5 / _MOST_CONCENTRATION) + 0.25
    return np.where(resultant > target, np.minimum(series, _MOST_CONCENTRATION), kappa)


class _Tail(NamedTuple):
    """Distances from the mean, and the mass beyond each on one side."""

    distances: Floats
    masses: Floats


def _tail_of(concentration: float) -> _Tail:
    """Integrate inwards by Simpson's rule. SciPy's distribution function rounds a far tail to zero."""
    reach = min(np.pi, 36 / np.sqrt(concentration + 1e-9))
    distances = np.linspace(0, reach, 20_001)
    density = np.exp(-2 * concentration * np.sin(distances / 2) ** 2)
    panels = density[:-2:2] + 4 * density[1::2] + density[2::2]
    beyond = np.append(np.cumsum(panels[::-1])[::-1], 0.0)
    return _Tail(distances[::2], beyond / beyond[0] / 2)


class _Concentration(NonNegative):
    def n_structural(self, values: Floats) -> int:
        """EM does move a concentration of zero."""
        return 0

    def is_on_edge(self, values: Floats) -> Array:
        return super().is_on_edge(values) | (values >= _MOST_CONCENTRATION)


class VonMises(Linear, Imputing):
    """Independent angles. The data is in radians, or in degrees if its `units` say so.

    Parameters
    ----------
    means : (K, D), in radians
    concentrations : (K, D); zero is the uniform distribution
    """

    family = "von_mises"
    traits = Traits(takes_angles=True, most_value=np.pi)
    argument_names = ("means", "concentrations")
    dimensions: ClassVar = dict.fromkeys(argument_names, ("component", "feature"))
    constraints: ClassVar = {"concentrations": _Concentration()}

    # The terms are 1, cos x and sin x.
    n_terms = 3
    fill_terms = staticmethod(von_mises_terms)

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self.means = parameter("means", means, {"components": None, "features": None})
        shape = {"components": self.means.shape[0], "features": self.means.shape[1]}
        self.concentrations = parameter("concentrations", concentrations, shape)
        require(self.concentrations >= 0, "concentrations", self.concentrations, ["components"], "is negative")

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def variances(self) -> Floats:
        """The squared circular standard deviation, up to the variance of a uniform angle."""
        return np.minimum(-2 * np.log(_resultant(self.concentrations) + 1e-300), np.pi**2 / 3)

    @classmethod
    def unit_factor(cls, units: str | None) -> float:
        if units and ("deg" in units.lower() or "°" in units):
            return np.pi / 180
        return 1.0

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        zeros = np.zeros((form.n_components, values.shape[1]))
        return cls(zeros, zeros)

    def check(self, tile: Tile) -> None:
        if all_within(tile.values, -LARGEST_ANGLE, LARGEST_ANGLE, False):
            return
        column, feature = np.argwhere(np.abs(tile.values.T) > LARGEST_ANGLE)[0]
        problem = f"is {tile.values[feature, column]:.6g}, {_NOT_RADIANS}"
        raise ObservationError(problem, int(tile.rows[column]), int(feature))

    def coefficients(self) -> list[Floats]:
        # A high concentration would cancel in the linear form, so `log_density` adds its term by itself.
        kappa = np.where(self.concentrations > MOST_CANCELLATION, 0.0, self.concentrations)
        constants = -np.log(2 * np.pi * scipy.special.i0e(self.concentrations)) - kappa
        return [constants, kappa * np.cos(self.means), kappa * np.sin(self.means)]

    def log_density(self, tile: Tile, out: Floats) -> None:
        super().log_density(tile, out)
        for k, feature in np.argwhere(self.concentrations > MOST_CANCELLATION):
            half_chords = np.nan_to_num(np.sin((tile.values[feature] - self.means[k, feature]) / 2))
            out[k] -= 2 * self.concentrations[k, feature] * half_chords**2

    def _observed_spreads(self, statistics: Statistics) -> Spreads:
        """Give the circular variances of the data: one less the mean cosine about each class's own mean."""
        counts, cosines, sines = self.term_sums(statistics)
        return Spreads(counts, np.maximum(1 - ratio(np.hypot(cosines, sines), counts, 1.0), 0.0))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["VonMises"]:
        observed = self._observed_spreads(statistics)
        if (observed.counts >= enough_rows(unit)).all():
            return NOTHING
        return _ImaginedAngles(borrowed_spreads(observed, unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["VonMises"]:
        return _ImaginedAngles(pooled_spreads(self._observed_spreads(statistics), strength))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["VonMises"]:
        spreads = 1 - _resultant(reference.concentrations)
        return _ImaginedAngles(Spreads(np.broadcast_to(counts[:, None], spreads.shape), spreads), reference.means)

    def _resultants(self, statistics: Statistics, means: Floats) -> tuple[Floats, Floats]:
        """Count all the rows that inform the concentrations, and sum their cosines about `means`."""
        counts, cosines, sines = self.term_sums(statistics)
        along = cosines * np.cos(means) + sines * np.sin(means)
        imagined = statistics.get("prior_counts", 0.0)
        return counts + imagined, along + (imagined - statistics.get("prior_spreads", 0.0))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        counts, cosines, sines = self.term_sums(statistics)
        is_used = counts >= NO_COUNT
        means = self.means
        if "means" not in rules.fixed:
            means = np.where(is_used, np.arctan2(sines, cosines), self.means)

        n_rows, along = self._resultants(statistics, means)
        concentrations = _concentration(ratio(along, n_rows))
        # A narrow distribution's variance is one over its concentration.
        floors = rounding_variances(rules.rounding, self.n_features)
        concentrations = np.minimum(concentrations, ratio(np.ones(len(floors)), floors, np.inf))
        successor = self.replace(means=means, concentrations=np.where(is_used, concentrations, self.concentrations))
        if "concentrations" in rules.fixed:
            return successor, []
        variances = ratio(np.ones(means.shape), concentrations, np.inf)
        exact = exact_findings(variances, counts.max(axis=1), floors)
        return successor, collapse_findings(concentrations >= _MOST_CONCENTRATION) + exact

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        _, cosines, sines = self.term_sums(statistics)
        counts, along = self._resultants(statistics, self.means)
        across = sines * np.cos(self.means) - cosines * np.sin(self.means)
        return {
            "means": self.concentrations * across,
            "concentrations": along - counts * _resultant(self.concentrations),
        }

    def vector_scales(self) -> dict[str, Floats]:
        return {"means": 1 / np.sqrt(1 + self.concentrations), "concentrations": np.sqrt(1 + self.concentrations)}

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        """Give the circular mean."""
        return np.angle((_resultant(self.concentrations) * np.exp(1j * self.means)).T @ weights)

    @cached_property
    def _tails(self) -> dict[tuple[int, ...], _Tail]:
        """The tail of each component and feature."""
        return {entry: _tail_of(float(kappa)) for entry, kappa in np.ndenumerate(self.concentrations)}

    def outcomes(self) -> Outcomes:
        # By symmetry, an angle on one side stands for both.
        tail = self._tails[0, 0]
        middles = self.means.item() + (tail.distances[1:] + tail.distances[:-1]) / 2
        return Outcomes(middles, -2 * np.diff(tail.masses), are_atoms=False)

    def _beyond(self, offsets: Floats) -> Floats:
        """Give the mass that is farther from the mean than `offsets` (components, features, n), on one side."""
        masses = np.empty(offsets.shape)
        for entry, tail in self._tails.items():
            masses[entry] = np.interp(np.abs(_wrapped(offsets[entry])), tail.distances, tail.masses)
        return masses

    def _from_minus_pi(self, angles: Floats, means: Floats) -> Floats:
        """Give the mass between -π and `angles` (features, n), about `means` (components, features, 1)."""
        offsets = np.concatenate([-np.pi - means, angles - means], axis=-1)
        turns = np.round(offsets / (2 * np.pi))
        is_above_mean = offsets > 2 * np.pi * turns
        tails = self._beyond(offsets)

        # Up to a constant, the mass below an offset is a whole number and a tail. Kept apart, a small tail survives.
        wholes = turns + is_above_mean
        parts = np.where(is_above_mean, -tails, tails)
        return ((wholes[..., 1:] - wholes[..., :1]) + (parts[..., 1:] - parts[..., :1])).clip(0, 1)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        """Give the probabilities below and above `values`, counted from -π.

        At ±π they jump between one and zero, so both are a half there.
        """
        means = _wrapped(self.means)[..., None]
        angles = _wrapped(values)
        is_at_jump = np.abs(angles) > np.pi - 1e-9
        below = np.where(is_at_jump, 0.5, self._from_minus_pi(angles, means))
        above = np.where(is_at_jump, 0.5, self._from_minus_pi(-angles, -means))
        return below, above

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        """With one feature, the tails begin at the distance from the mean at which the density is the level."""
        if self.n_features > 1:
            return tabulated_tails(self, tile, levels)
        kappa = self.concentrations
        peaks = -np.log(2 * np.pi * scipy.special.i0e(kappa))
        squared_sines = (peaks - levels).clip(0, 2 * kappa) / np.where(kappa > 0, 2 * kappa, 1.0)
        distances = 2 * np.arcsin(np.sqrt(squared_sines))
        return np.where(with_ties(levels) >= peaks, 1.0, 2 * self._beyond(distances[:, None])[:, 0] * (kappa > 0))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return rng.vonmises(self.means[labels], self.concentrations[labels])


def _mean_log_density(concentrations: Floats, spreads: Floats) -> Floats:
    """Give the mean log-density, less log 2π, of angles whose mean cosine about the mean is one less `spreads`."""
    return -concentrations * spreads - np.log(scipy.special.i0e(concentrations))


@dataclass(frozen=True)
class _ImaginedAngles(Imagined[VonMises]):
    rows: Spreads
    """Their counts and their circular variances."""
    means: Floats | None = None
    """With None they lie about each class's own mean, and inform only its concentration."""

    @cached_property
    def _best(self) -> Floats:
        return _mean_log_density(_concentration(1 - self.rows.spreads), self.rows.spreads)

    def statistics(self, holder: VonMises) -> Statistics:
        if self.means is None:
            return self.rows.statistics()
        lengths = self.rows.counts * (1 - self.rows.spreads)
        return holder.statistics_of(self.rows.counts, lengths * np.cos(self.means), lengths * np.sin(self.means))

    def penalty(self, holder: VonMises) -> float:
        counts, spreads = self.rows
        if self.means is not None:
            spreads = spreads + 2 * (1 - spreads) * np.sin((holder.means - self.means) / 2) ** 2
        return float((counts * (_mean_log_density(holder.concentrations, spreads) - self._best)).sum())
