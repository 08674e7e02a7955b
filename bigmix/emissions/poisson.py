"""The Poisson family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import NonNegative, parameter, require
from bigmix.emissions.base import Finding, Form, Imagined, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.base.log_densities import with_ties
from bigmix.emissions.priors.events import Events, events_like, pooled_events, weak_events
from bigmix.emissions.support.independent import Outcomes, PerFeature, around_counts, counts_between
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.poisson import poisson_log_density, weighted_sums
from bigmix.kernels.rates import estimate_rates
from bigmix.parameters import ratio

_TABLE_SIZE = 64
_COUNTS = np.arange(_TABLE_SIZE)
_LOG_PEAKS = _COUNTS * (np.log(np.maximum(_COUNTS, 1)) - 1) - [math.lgamma(count + 1) for count in _COUNTS]
_LEAST_STARTING_RATE = 1e-6


def _log_peaks(counts: Floats) -> Floats:
    """Give log P(x) at the rate x, by Stirling's series where the direct form would cancel."""
    peaks = _LOG_PEAKS[np.fmin(counts, _TABLE_SIZE - 1).astype(np.intp)]
    is_large = counts >= _TABLE_SIZE
    x = counts[is_large]
    inverse_square = (1 / x) ** 2
    peaks[is_large] = -0.5 * np.log(2 * np.pi * x) - (1 / 12 - inverse_square * (1 / 360 - inverse_square / 1260)) / x
    return np.where(np.isnan(counts), 0.0, peaks)


def log_peaks_of(tile: Tile) -> Floats:
    """Give the highest log-density that any rates could give each column, (1, columns)."""
    if "log_peaks" not in tile.derived:
        tile.derived["log_peaks"] = _log_peaks(tile.values).sum(axis=0, keepdims=True)
    return tile.derived["log_peaks"]


def distribution_at(rates: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Give the probabilities below and above `values`, at rates that broadcast against them."""
    return around_counts(
        at_most=lambda count: scipy.special.pdtr(count, rates),
        beyond=lambda count: scipy.special.pdtrc(count, rates),
        values=np.minimum(values, 2.0**60),
    )


def tails_at_rates(rates: Floats, levels: Floats) -> Floats:
    """Give the probability of a count whose log-probability is no higher than each level, at the rate beside it."""
    raised = with_ties(levels)

    def is_in_tail(counts: Floats) -> Array:
        return _log_peaks(counts) - (scipy.special.rel_entr(counts, rates) - (counts - rates)) <= raised

    def start_of_tail(near: Floats, far: Floats) -> Floats:
        """Bisect between a count that is short of a tail, and one that is in it or is -1."""
        while (is_open := np.abs(far - near) > np.maximum(1, 1e-15 * np.maximum(far, near))).any():
            middle = np.floor((near + far) / 2)
            is_far = is_in_tail(np.maximum(middle, 0))
            near = np.where(is_open & ~is_far, middle, near)
            far = np.where(is_open & is_far, middle, far)
        return far

    # By Bernstein's inequality, no count beyond this one is above the level.
    depths = np.clip(-levels, 0, 750)
    mode = np.floor(rates)
    high = start_of_tail(mode, np.ceil(rates + np.sqrt(2 * rates * depths) + depths + 1))
    low = start_of_tail(mode, np.full(mode.shape, -1.0))
    up_to_low = np.where(low < 0, 0.0, scipy.special.pdtr(np.maximum(low, 0), rates))
    return np.where(is_in_tail(mode), 1.0, up_to_low + scipy.special.pdtrc(high - 1, rates))


class Poisson(PerFeature):
    """Independent Poisson counts.

    Parameters
    ----------
    rates : (K, D); a rate of zero allows only the count zero
    """

    family = "poisson"
    argument_names = ("rates",)
    dimensions: ClassVar = {"rates": ("component", "feature")}
    constraints: ClassVar = {"rates": NonNegative()}

    def __init__(self, rates: ArrayLike) -> None:
        self.rates = parameter("rates", rates, {"components": None, "features": None})
        require(self.rates >= 0, "rates", self.rates, ["components"], "is negative")

    @property
    def expected_values(self) -> Floats:
        return self.rates

    @property
    def variances(self) -> Floats:
        return self.rates

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        return cls(np.tile(np.abs(np.nanmean(values, axis=0)), (form.n_components, 1)))

    def softened(self) -> Self:
        return self.replace(rates=np.maximum(self.rates, _LEAST_STARTING_RATE))

    def check(self, tile: Tile) -> None:
        tile.require(0, np.inf, "a Poisson count is a whole number from 0 up", whole=True)

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_log_density(tile.values, self.rates, log_peaks_of(tile), out)

    def empty_statistics(self) -> Statistics:
        return {"counts": np.zeros(len(self.rates)), "sums": np.zeros(self.rates.shape)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        weighted_sums(tile.values, weights, self.rates, statistics["counts"], statistics["sums"])

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["Poisson"]:
        events = weak_events(statistics["counts"][:, None], statistics["sums"], unit)
        return _ImaginedCounts(events.possible_at(self.rates))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["Poisson"]:
        events = pooled_events(statistics["counts"][:, None], statistics["sums"], strength)
        return _ImaginedCounts(events.possible_at(self.rates))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["Poisson"]:
        return _ImaginedCounts(events_like(reference.rates, counts).possible_at(self.rates))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        rates = self.rates.copy()
        estimate_rates(statistics["counts"], statistics["sums"], rates, 0, len(rates))
        return self.replace(rates=rates), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        return {"rates": ratio(statistics["sums"], self.rates) - statistics["counts"][:, None]}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return distribution_at(self.rates[..., None], values)

    def outcomes(self) -> Outcomes:
        rate = self.rates.item()
        deviation = np.sqrt(rate)
        return counts_between(self, rate - 15 * deviation, rate + 15 * deviation + 60)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.rates[labels]).astype(np.float64)


@dataclass(frozen=True)
class _ImaginedCounts(Imagined[Poisson]):
    events: Events

    def statistics(self, holder: Poisson) -> Statistics:
        """The features share one count of rows, so a feature with fewer is missing in the others."""
        rows, events = self.events
        counts = rows.max(axis=1)
        return {"counts": counts, "sums": events + (counts[:, None] - rows) * holder.rates}

    def penalty(self, holder: Poisson) -> float:
        return self.events.penalty(holder.rates)
