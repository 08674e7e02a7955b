"""The gamma family, with a mass at zero."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Positive, Probability, kept_within, parameter, require
from bigmix.emissions.base import Finding, Form, Imagined, Rules, Statistics, Tile, Together, Vocabulary
from bigmix.emissions.base.log_densities import LogDensityDistribution, gamma_quantiles, normal_scores, with_ties
from bigmix.emissions.base.optional import Summarised, mean_columns
from bigmix.emissions.base.tails import LevelShifts, tabulated_tails
from bigmix.emissions.covariance.floor import collapse_findings, exact_findings, rounding_variances
from bigmix.emissions.priors.amounts import ImaginedAmounts, ImaginedDeviances, ImaginedZeros
from bigmix.emissions.priors.outcomes import pooled_outcomes, unit_of_strength, with_complement
from bigmix.emissions.priors.spreads import Spreads, borrowed_spreads, enough_rows, pooled_spreads
from bigmix.emissions.support.gamma_shapes import MOST_SHAPE, expected_deviance, mean_log_density, shapes_of
from bigmix.emissions.support.independent import MOST_CANCELLATION, Linear, Outcomes
from bigmix.emissions.support.special import log1p_deficit, stirling_error
from bigmix.kernels.linear import gamma_terms
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.priors import WEAK_OUTCOMES
from bigmix.parameters import NO_COUNT, log_of, ratio


class _ZeroProbability(Probability):
    def n_free(self, values: Floats) -> int:
        """A feature with no zeros has no such parameter."""
        return len(values) * int(values.any(axis=0).sum())

    def n_unseen(self, values: Floats, n_observations: int) -> int:
        """Even one zero in the data gives some class a larger probability than these."""
        return int(np.count_nonzero(values[:, values.max(axis=0) * n_observations < 0.5]))


class _Sums(NamedTuple):
    """The weighted sums of the four terms, each (components, features)."""

    counts: Floats
    """The count of the amounts that are not zero."""
    amounts: Floats
    logs: Floats
    zeros: Floats
    """The count of the zeros."""

    def deviances(self, means: Floats) -> Floats:
        """Give the mean of x/m - 1 - log(x/m)."""
        return (ratio(self.amounts / means, self.counts) - 1) + (np.log(means) - ratio(self.logs, self.counts))

    @property
    def spreads(self) -> Spreads:
        """The mean deviances about the amounts' own means."""
        is_used = (self.counts >= NO_COUNT) & (self.amounts > 0)
        means = np.where(is_used, ratio(self.amounts, self.counts), 1.0)
        return Spreads(self.counts, np.maximum(self.deviances(means), 0.0) * is_used)

    @property
    def outcomes(self) -> Floats:
        """The counts of the zeros and of the other amounts, along the last axis."""
        return np.stack([self.zeros, self.counts], axis=-1)


def _bisected(is_past: Callable[[Floats], Array], low: Floats, high: Floats, n_steps: int = 60) -> Floats:
    """Find where a test turns true between `low` and `high`. Where it never turns, the answer is one of the ends."""
    for _ in range(n_steps):
        middle = (low + high) / 2
        has_turned = is_past(middle)
        low = np.where(has_turned, low, middle)
        high = np.where(has_turned, middle, high)
    return (low + high) / 2


class Gamma(Linear, Summarised):
    """Independent amounts, each of which is zero or else has a gamma distribution.

    Parameters
    ----------
    means, deviations : (K, D), of the amounts that are not zero
    zero_probabilities : (K, D); by default no amount is zero
    """

    family = "gamma"
    argument_names = ("means", "deviations", "zero_probabilities")

    # The terms are those of `_Sums`.
    n_terms = 4
    fill_terms = staticmethod(gamma_terms)

    def __init__(self, means: ArrayLike, deviations: ArrayLike, zero_probabilities: ArrayLike | None = None) -> None:
        self.means = parameter("means", means, {"components": None, "features": None}, positive=True)
        shape = {"components": self.means.shape[0], "features": self.means.shape[1]}
        self.deviations = parameter("deviations", deviations, shape, positive=True)

        if zero_probabilities is None:
            self._zeros = np.zeros(self.means.shape)
        else:
            self._zeros = parameter("zero_probabilities", zero_probabilities, shape)
        is_within = (self._zeros >= 0) & (self._zeros <= 1)
        require(is_within, "zero_probabilities", self._zeros, ["components"], "is not from 0 to 1")
        self.zero_probabilities = None if zero_probabilities is None else self._zeros

        decades = np.abs(np.log10(self.means) - np.log10(self.deviations))
        require(decades < 100, "deviations", self.deviations, ["components"], "is too far from its mean in size")
        self._shapes = (self.means / self.deviations) ** 2

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {name: ("component", "feature") for name in self.argument_names if getattr(self, name) is not None}

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"means": Positive(), "deviations": Positive(), "zero_probabilities": _ZeroProbability()}

    @property
    def expected_values(self) -> Floats:
        return (1 - self._zeros) * self.means

    @property
    def variances(self) -> Floats:
        return (1 - self._zeros) * (self.deviations**2 + self._zeros * self.means**2)

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        # Where the data has no zero, a prior leaves the same tiny probability in every class.
        has_zeros = self._zeros.max(axis=0) > np.minimum(1e-3, 1.05 * self._zeros.min(axis=0))
        zeros = {f"P({features[i]}=0)": self._zeros[:, i] for i in np.flatnonzero(has_zeros).tolist()}
        return mean_columns(self, features) | zeros

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        means = np.tile(np.nanmean(np.abs(values), axis=0), (form.n_components, 1))
        means[means == 0] = 1.0
        return cls(means, means, np.full(means.shape, 0.5))

    def softened(self) -> Self:
        return self.replace(zero_probabilities=self._zeros.clip(1e-7, 1 - 1e-7))

    def finished(self) -> Self:
        if self._zeros.any():
            return self
        return self.replace(zero_probabilities=None)

    def check(self, tile: Tile) -> None:
        tile.require(0, np.inf, "an amount is not negative")

    @cached_property
    def _is_narrow(self) -> Array:
        """Where the terms of the linear form would cancel, so that the deviance is added by itself."""
        return self._shapes * (1 + np.abs(np.log(self.means))) > 10 * MOST_CANCELLATION

    @property
    def _log_constants(self) -> Floats:
        """The log-density of an amount x is this, less log x, less the shape times the deviance."""
        return log_of(1 - self._zeros) + 0.5 * np.log(self._shapes / (2 * np.pi)) - stirling_error(self._shapes)

    def coefficients(self) -> list[Floats]:
        shapes = np.where(self._is_narrow, 0.0, self._shapes)
        constants = self._log_constants + shapes * (1 - np.log(self.means))
        return [constants, -shapes / self.means, shapes - 1, log_of(self._zeros)]

    def log_density(self, tile: Tile, out: Floats) -> None:
        super().log_density(tile, out)
        for k, feature in np.argwhere(self._is_narrow):
            # A zero or a gap is put at the mean, where the deviance is zero.
            mean = self.means[k, feature]
            x = np.where(tile.values[feature] > 0, tile.values[feature], mean)
            excess = (x - mean) / mean
            near = log1p_deficit(np.maximum(excess, -0.5))
            far_below = excess - np.log(x) + np.log(mean)
            out[k] -= self._shapes[k, feature] * np.where(excess > -0.5, near, far_below)

    def _sums(self, statistics: Statistics) -> _Sums:
        return _Sums(*self.term_sums(statistics))

    def _spreads(self, statistics: Statistics, means: Floats) -> Spreads:
        """Give all the rows that inform the shapes, with their mean deviances about `means`."""
        sums = self._sums(statistics)
        return Spreads(sums.counts, sums.deviances(means)).with_prior(statistics)

    def _means_for_fixed_deviations(self, statistics: Statistics, sample_means: Floats) -> Floats:
        """Find a root of the derivative that is uphill of the present means, and no worse than they are."""

        def likelihood(means: Floats) -> Floats:
            return mean_log_density((means / self.deviations) ** 2, self._spreads(statistics, means).spreads)

        def falls(log_means: Floats) -> Array:
            return self.replace(means=np.exp(log_means)).gradient(statistics)["means"] < 0

        present = np.log(self.means)
        far_below = np.minimum(sample_means, self.means) / 9
        far_above = np.maximum(sample_means, self.means) * 9
        uphill = np.log(np.where(falls(present), far_below, far_above))
        roots = np.exp(_bisected(falls, np.minimum(uphill, present), np.maximum(uphill, present), n_steps=45))
        return np.where(likelihood(roots) > likelihood(self.means), roots, self.means)

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        """Give one imagined zero and one imagined amount, wherever each is possible."""
        return self.pseudo_prior(statistics, 1.0).statistics(self)

    def pseudo_prior(self, statistics: Statistics, count: float) -> ImaginedZeros:
        """Imagine so many zeros and so many amounts. A feature with no zero in the data gets no imagined zero."""
        has_zeros = self._sums(statistics).zeros.any(axis=0)
        return self._zeros_like(count * np.column_stack([has_zeros * 1.0, np.ones(self.n_features)]))

    def _zeros_like(self, counts: Floats) -> ImaginedZeros:
        """Imagine those of some zeros and other amounts that are not impossible by design."""
        return ImaginedZeros(counts * (with_complement(self._zeros) > 0))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["Gamma"]:
        sums = self._sums(statistics)
        zeros = self._zeros_like(pooled_outcomes(sums.outcomes, WEAK_OUTCOMES * unit, unit))
        if (sums.counts >= enough_rows(unit)).all():
            return zeros
        return Together(zeros, ImaginedDeviances(borrowed_spreads(sums.spreads, unit)))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["Gamma"]:
        sums = self._sums(statistics)
        zeros = self._zeros_like(pooled_outcomes(sums.outcomes, strength, unit_of_strength(strength)))
        return Together(zeros, ImaginedDeviances(pooled_spreads(sums.spreads, strength)))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["Gamma"]:
        outcomes = counts[:, None, None] * with_complement(reference._zeros)
        zeros = self._zeros_like(outcomes)
        # The amounts' own sums count them, so they must not be counted again beside the zeros.
        amounts = ImaginedAmounts(zeros.counts[..., 1], reference.means, reference._shapes)
        return Together(ImaginedZeros(zeros.counts, are_amounts_summed=True), amounts)

    def _zeros_and_others(self, statistics: Statistics) -> tuple[Floats, Floats]:
        """Count the zeros and the other amounts, with those that are imagined."""
        sums = self._sums(statistics)
        return sums.zeros + statistics.get("imagined_zeros", 0.0), sums.counts + statistics.get("imagined_counts", 0.0)

    def _new_zero_probabilities(self, statistics: Statistics) -> Floats:
        sums = self._sums(statistics)
        can_be_zero = (self._zeros > 0) & sums.zeros.any(axis=0)
        can_be_positive = self._zeros < 1
        zeros, counts = self._zeros_and_others(statistics)

        # A feature with no zeros gets zero even in an empty component, unless nothing was counted at all.
        without_zeros = 0.0 if counts.any() else self._zeros
        with_zeros = ratio(zeros, zeros + counts, self._zeros)
        shares = np.where(zeros.any(axis=0), with_zeros, without_zeros)
        return kept_within(shares, can_be_zero, can_be_positive & counts.any(axis=0))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        sums = self._sums(statistics)
        is_used = (sums.counts >= NO_COUNT) & (sums.amounts > 0)
        means = self.means
        if "means" not in rules.fixed:
            means = np.where(is_used, ratio(sums.amounts, sums.counts), self.means)

        changes = {"zero_probabilities": self._new_zero_probabilities(statistics)}
        if "deviations" in rules.fixed:
            if "means" not in rules.fixed:
                changes["means"] = self._means_for_fixed_deviations(statistics, means)
            return self.with_values(changes), []

        shapes = shapes_of(np.where(is_used, self._spreads(statistics, means).spreads, 1.0))
        changes["means"] = means
        floors = rounding_variances(rules.rounding, self.n_features)
        deviations = np.maximum(means / np.sqrt(shapes), np.sqrt(floors))
        changes["deviations"] = np.where(is_used, deviations, self.deviations)

        is_flat = is_used & ((means / deviations) ** 2 > MOST_SHAPE / 2)
        variances = np.where(is_used, deviations**2, np.inf)
        findings = collapse_findings(is_flat) + exact_findings(variances, sums.counts.max(axis=1), floors)
        return self.with_values(changes), findings

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        sums = self._sums(statistics)
        shapes = self._shapes
        n_rows, deviances = self._spreads(statistics, self.means)
        of_log_shape = n_rows * shapes * (expected_deviance(shapes) - deviances)
        zeros, counts = self._zeros_and_others(statistics)
        return {
            "means": (shapes * (sums.amounts / self.means - sums.counts) + 2 * of_log_shape) / self.means,
            "deviations": -2 * of_log_shape / self.deviations,
            "zero_probabilities": ratio(zeros, self._zeros) - ratio(counts, 1 - self._zeros),
        }

    def vector_scales(self) -> dict[str, Floats]:
        return {"means": np.minimum(self.deviations / self.means, 1.0)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        shapes = self._shapes[..., None]
        zeros = self._zeros[..., None]
        with np.errstate(over="ignore"):
            scaled = np.maximum(values, 0) / self.means[..., None] * shapes
        zero_is_below = np.heaviside(values, 0.5)
        below = zeros * zero_is_below + (1 - zeros) * scipy.special.gammainc(shapes, scaled)
        above = zeros * (1 - zero_is_below) + (1 - zeros) * scipy.special.gammaincc(shapes, scaled)
        return below, above

    def outcomes(self) -> Outcomes:
        shape = self._shapes.item()
        zero_probability = self._zeros.item()
        amounts = np.maximum(gamma_quantiles(shape) / shape * self.means.item(), 1e-300)
        values = np.append(amounts, 0)
        masses = np.append(normal_scores().masses * (1 - zero_probability), zero_probability)
        return Outcomes(values, masses, are_atoms=values == 0)

    @cached_property
    def _log_widths(self) -> Floats:
        """The log of the width over which `p_value` spreads each feature's zero, to rank it among densities.

        It is the deviation of the widest component, less so for one that is mostly zero. So it follows the units.
        """
        shares = 1 - self._zeros + 1e-300
        return np.log((self.deviations * (shares / shares.max(axis=0))).max(axis=0))

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        terms = super().log_density_terms(k, is_observed)
        return [
            term._replace(log_densities=term.log_densities - log_width * term.atom_mask)
            for term, log_width in zip(terms, self._log_widths[is_observed], strict=True)
        ]

    def level_shifts(self, tile: Tile) -> LevelShifts:
        return LevelShifts(-self._log_widths[None] @ (tile.values == 0), ~np.isnan(tile.values))

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        """With one feature, the tails begin at the two amounts at which the density is the level."""
        if self.n_features > 1:
            return tabulated_tails(self, tile, levels)

        levels = levels + self.level_shifts(tile).shifts
        shapes = self._shapes
        at_mean = self._log_constants - np.log(self.means)

        # The search is in the log of the amount over its mean.
        def is_more_probable(logs: Floats) -> Array:
            return at_mean - shapes * (np.expm1(logs) - logs) - logs > levels

        mode = np.broadcast_to(np.log(np.maximum(1 - 1 / shapes, 1e-300)), levels.shape)
        low = _bisected(is_more_probable, np.full(mode.shape, -691.0), mode)
        high = _bisected(lambda logs: ~is_more_probable(logs), mode, np.full(mode.shape, 300.0))

        below = np.where(shapes > 1, scipy.special.gammainc(shapes, shapes * np.exp(low)), 0.0)
        above = scipy.special.gammaincc(shapes, shapes * np.exp(high))
        at_zero = np.where(log_of(self._zeros) - self._log_widths <= with_ties(levels), self._zeros, 0.0)
        return np.minimum((1 - self._zeros) * (below + above) + at_zero, 1.0)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        amounts = np.maximum(rng.gamma(self._shapes[labels], (self.means / self._shapes)[labels]), 1e-300)
        return np.where(rng.random(amounts.shape) < self._zeros[labels], 0.0, amounts)
