"""A Poisson regression, with the log link."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from bigmix.constraints import kept_positive
from bigmix.emissions.base import Finding, Imagined, Rules, Statistics, Tile, Together, Traits
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.optional import RowDistributions
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.poisson import Poisson, distribution_at, log_peaks_of, tails_at_rates
from bigmix.emissions.priors.events import Events, events_like, pooled_events, weak_events
from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.emissions.regression import Regression
from bigmix.emissions.support.newton import newton_step, tempered, unpacked
from bigmix.emissions.support.pulls import Pull, Pulled
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_poisson_sums, n_products, poisson_regression_log_density, strips
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.parameters import ratio

_NO_P_VALUE = "p_value cannot be used with a Poisson regression beside other features. Use residual."
# A larger effect on a log-rate is cut to this, so that the rate stays finite.
_LARGEST_SHIFT = 400
# The weak prior tells as much of a slope as so many events would.
_WEAK_EVENTS_OF_SLOPE = 0.1


class _Sums(NamedTuple):
    """The statistics of each component and feature."""

    observed: Floats
    """The design, weighted by the counts."""
    information: Floats
    """The design's outer products, weighted by the rates."""

    @property
    def gradient(self) -> Floats:
        """The derivative of the log-likelihood in the log-rate at the centre, and then in each slope."""
        return self.observed - self.information[..., 0]


def _moved_rates(at_centre: Floats, shifts: Floats) -> Floats:
    return at_centre * np.exp(np.minimum(shifts, _LARGEST_SHIFT))


class _ScaledPoissons(NamedTuple):
    """The Poissons of some rows, whose log-rates are moved by their `covariates` (slopes, rows)."""

    rates: Floats
    slopes: Floats
    covariates: Floats

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        shifts = np.einsum("ndp,pn->nd", self.slopes[labels], self.covariates)
        return rng.poisson(_moved_rates(self.rates[labels], shifts)).astype(np.float64)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return distribution_at(_moved_rates(self.rates[..., None], self.slopes @ self.covariates), values)


class PoissonRegression(Regression, of=Poisson):
    """Poissons whose log-rates are linear in covariates.

    The slopes have no closed form, so the M-step is a Newton step.
    """

    traits = Traits(takes_bold_steps=True)
    _location = "rates"
    _linear_in = "log-rate"
    emission: Poisson

    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        return _moved_rates(at_centre, shifts)

    def _unexplained(self, values: Floats, expected: Floats) -> Floats:
        return np.log((values + 0.5) / (expected + 0.5))

    def _about(self, centre: Floats) -> Self:
        rates = kept_positive(self._moved(self.rates, self.effects.at(centre)), self.rates > 0)
        return self.replace(effects=self.effects.replace(centre=centre), rates=rates)

    @property
    def _packed_slopes(self) -> Floats:
        """A row for each component and feature, as the kernels read them."""
        return self.slopes.reshape(self.rates.size, -1)

    def log_density(self, tile: Tile, out: Floats) -> None:
        design = self._design(tile)
        poisson_regression_log_density(tile.values, design, self.rates, self._packed_slopes, log_peaks_of(tile), out)

    def empty_statistics(self) -> Statistics:
        return super().empty_statistics() | {
            "observed": np.zeros((self.rates.size, padded(self._n_slopes + 1, 4))),
            "expected": np.zeros((self.rates.size, n_products(self._n_slopes))),
        }

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        design = self._design(tile)
        self._add_moments(design, weights, statistics)
        add_poisson_sums(
            tile.values,
            design,
            self.rates,
            self._packed_slopes,
            weights,
            statistics["observed"],
            statistics["expected"],
            *strips(self._n_slopes),
        )

    def _sums(self, statistics: Statistics) -> _Sums:
        observed = statistics["observed"].reshape(*self.rates.shape, -1)
        expected = statistics["expected"].reshape(*self.rates.shape, -1)
        return _Sums(observed[..., : self._n_slopes + 1], unpacked(expected, self._n_slopes))

    def _exposures(self, sums: _Sums) -> Floats:
        """Give the number of rows at the centre that would have as many events as the data's rows are expected to."""
        return ratio(sums.information[..., 0, 0], self.rates)

    def _with_finite_slopes(self, events: Events, unit: float) -> Imagined["PoissonRegression"]:
        """Imagine some events, and keep a slope finite even if it parts the rows that have none from the others.

        The pull on a steep slope hardly grows, so that one which the data shows stays as it is.
        """
        deviations = self.effects.deviations
        precisions = _WEAK_EVENTS_OF_SLOPE * unit * deviations**2 / np.hypot(1, self.slopes * deviations)
        pull = Pull(precisions, np.zeros(self.slopes.shape))
        return Together(_EventsAtCentre(events.possible_at(self.rates)), Pulled(attrgetter("slopes"), pull))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["PoissonRegression"]:
        sums = self._sums(statistics)
        return self._with_finite_slopes(weak_events(self._exposures(sums), sums.observed[..., 0], unit), unit)

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["PoissonRegression"]:
        sums = self._sums(statistics)
        events = pooled_events(self._exposures(sums), sums.observed[..., 0], strength)
        return self._with_finite_slopes(events, unit_of_strength(strength))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["PoissonRegression"]:
        """Imagine rows near the centre, whose covariates vary independently, and as widely as the data's."""
        events = events_like(self._on_own_centre(reference).rates, counts).possible_at(self.rates)
        pull = Pull(events.events[..., None] * self.effects.deviations**2, reference.slopes)
        return Together(_EventsAtCentre(events), Pulled(attrgetter("slopes"), pull))

    def _with_pull(self, sums: _Sums, statistics: Statistics) -> _Sums:
        """Add the derivatives of any prior on the slopes."""
        if "prior_precisions" not in statistics:
            return sums
        pull = Pull.among(statistics, self.slopes.shape)
        observed = sums.observed.copy()
        observed[..., 1:] += pull.slopes(self.slopes)
        information = sums.information.copy()
        information[..., 1:, 1:] += pull.precisions[..., None] * np.eye(self._n_slopes)
        return _Sums(observed, information)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """Find the best rates given the slopes, and take a Newton step from there."""
        sums = self._sums(statistics)
        counts = sums.observed[..., 0]
        if "rates" in rules.fixed:
            factors = np.ones(self.rates.shape)
        else:
            factors = ratio(counts, sums.information[..., 0, 0], 1.0)

        at_best_rates = _Sums(sums.observed, sums.information * factors[..., None, None])
        step = self._newton_step(self._with_pull(at_best_rates, statistics), self._moments(statistics), rules)

        rates = self._moved(self.rates * factors, step[..., 0])
        is_positive = (self.rates > 0) & counts.any(axis=0)
        return self.replace(rates=kept_positive(rates, is_positive), slopes=self.slopes + step[..., 1:]), []

    def _newton_step(self, sums: _Sums, moments: Floats, rules: Rules) -> Floats:
        """Return the change of the log-rate and of the slopes, for each component and feature."""
        # Each feature is a problem of its own, with one linear predictor.
        step = newton_step(
            gradient=sums.gradient[:, :, None],
            information=sums.information[:, :, None, :, None],
            moments=moments[:, None],
            slopes=self.slopes[:, :, None],
            is_free=self._free_coefficients(rules),
        )
        return tempered(step[:, :, 0] * rules.boldness, self.effects)

    def vector_scales(self) -> dict[str, Floats]:
        return {"slopes": 1 / np.sqrt(1 + self.rates)[..., None] / self.effects.deviations}

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        gradient = self._with_pull(self._sums(statistics), statistics).gradient
        return {"rates": ratio(gradient[..., 0], self.rates), "slopes": gradient[..., 1:]}

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        return _ScaledPoissons(self.rates, self.slopes, self._kept_design(extras, rows))

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        raise BigmixError(_NO_P_VALUE)

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        if self.n_features > 1:
            raise BigmixError(_NO_P_VALUE)
        return tails_at_rates(self._expected(tile)[:, 0], levels)


@dataclass(frozen=True)
class _EventsAtCentre(Imagined[PoissonRegression]):
    """Rows whose covariates are at the centre, where the slopes have no effect."""

    events: Events

    def statistics(self, holder: PoissonRegression) -> Statistics:
        sums = holder.empty_statistics()
        sums["observed"][:, 0] = self.events.events.ravel()
        sums["expected"][:, 0] = (self.events.rows * holder.rates).ravel()
        sums["products"][: holder.n_components, 0] = self.events.rows.max(axis=1)
        return sums

    def penalty(self, holder: PoissonRegression) -> float:
        return self.events.penalty(holder.rates)
