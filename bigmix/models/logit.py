"""Classes whose probabilities move with covariates, by multinomial logits.

A mixture has one logit, and an HMM one for each state that a move leaves. A logit has no sufficient statistics, but its
gradient and its information are sums, so the M-step is one Newton step.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bigmix import limits
from bigmix.constraints import Contrasts, kept_positive, require
from bigmix.emissions.base import Finding, Imagined, Rules, Statistics
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.priors.outcomes import penalty_at_logs
from bigmix.emissions.support.covariates import OF_CLASSES
from bigmix.emissions.support.custom_record import Coordinates, Description
from bigmix.emissions.support.effects import Effects, SlopeRow, SpreadOf, design_of, require_effects
from bigmix.emissions.support.newton import newton_step, tempered
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_logit_sums, logit_probabilities, n_products, strips
from bigmix.kernels.memory import Floats, Integers, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.models.fallback import BORROWED_ROWS, shifted, updated_fallback
from bigmix.models.latent import LatentProcess
from bigmix.models.logit_sums import Derivatives, derivatives_of, separated_outcomes, unpacked_gradient
from bigmix.parameters import estimated, log_of

_SEPARATION_MEANS = "so the data sets no bound on its slopes. They are large, and only their direction means something"


class Evaluated(NamedTuple):
    """Logits at some covariates, with a column for each."""

    design: Floats
    probabilities: Floats
    """A row for each outcome of each logit."""
    logs: Floats


@dataclass(frozen=True)
class _OutcomesAt(Imagined["Logits"]):
    """Imagined outcomes at some `covariates`, (slopes, n). Their `counts` are (logits, outcomes, n)."""

    covariates: Floats
    counts: Floats

    def statistics(self, holder: "Logits") -> Statistics:
        design, probabilities, _ = holder.probabilities_at(self.covariates)
        outcomes = np.zeros(probabilities.shape)
        outcomes[:, : self.counts.shape[-1]] = self.counts.reshape(len(outcomes), -1)
        sums = holder.empty_statistics()
        holder.add_outcomes(design, probabilities, outcomes, sums)
        return sums

    def penalty(self, holder: "Logits") -> float:
        logs = holder.probabilities_at(self.covariates).logs[:, : self.counts.shape[-1]]
        return penalty_at_logs(self.counts.mT, logs.reshape(self.counts.shape).mT)


class Logits(LatentProcess):
    """The part of a latent process that depends on covariates. It is mixed into the process that has none."""

    takes_bold_steps = True
    probabilities_name: ClassVar[str]
    """The name of the parameter that holds the probabilities at the centre."""
    plotted_as: ClassVar[str]
    """What `plotted_probabilities` gives, in words."""
    effects: Effects

    @classmethod
    @abstractmethod
    def around(cls, plain: LatentProcess, effects: Effects) -> Self:
        """Make the process that depends on covariates, and has the `plain` one's probabilities at their centre."""

    def _set_effects(self, effects: Effects) -> None:
        require_effects(effects)
        probabilities = getattr(self, self.probabilities_name)
        slopes = effects.slopes
        effects.require_shape(f"the {self.probabilities_name}", probabilities.shape)
        limits.LOGIT_ENTRIES.require(probabilities.size * len(probabilities) * (1 + slopes.shape[-1]) ** 2)
        is_reference = Contrasts().is_given(slopes)
        fault = "must be zero, since the others are measured against it"
        require((slopes == 0) | ~is_reference, "slopes", slopes, ["rows"], fault)

        self.effects = effects
        # From here on, the logits lie along a first axis, even if there is only one.
        self._probabilities = np.atleast_2d(probabilities)
        self._slopes = slopes.reshape(*self._probabilities.shape, -1)

    # Parameters

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return self.effects.side_columns(OF_CLASSES)

    @property
    def structural_counts(self) -> dict[str, int]:
        """An impossible outcome has no slopes either."""
        counts = super().structural_counts
        return counts | {self.slopes_name: counts[self.probabilities_name] * len(self.effects.centre)}

    def replace(self, **changes: Any) -> Self:
        if self.slopes_name in changes:
            changes["effects"] = changes.get("effects", self.effects).replace(slopes=changes.pop(self.slopes_name))
        return super().replace(**changes)

    def take(self, order: Integers) -> Self:
        taken = super().take(order)
        if self.effects.fallback is None:
            return taken
        return taken.replace(effects=taken.effects.replace(fallback=self.effects.fallback[np.ix_(order, order)]))

    @cached_property
    def _fallback(self) -> Floats:
        """The probabilities in a row that lacks a covariate. What is impossible elsewhere is impossible there."""
        if self.effects.fallback is None:
            return self._probabilities
        is_possible = self._probabilities > 0
        return kept_positive(self.effects.fallback * is_possible, is_possible)

    @cached_property
    def _intercepts(self) -> Floats:
        return log_of(self._probabilities)

    def _reweighted(self, shifts: Floats) -> Floats:
        """Return the probabilities after their logits have moved by `shifts`."""
        logits = self._intercepts + shifts.reshape(self._intercepts.shape)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = kept_positive(odds / odds.sum(axis=1, keepdims=True), self._probabilities > 0)
        return probabilities.reshape(self.effects.slopes.shape[:-1])

    def suited_to(self, spread_of: SpreadOf, fixed: Collection[str]) -> Self:
        """Take the data's deviations, and move the centre to the data if it is far away.

        The centre stays if a fixed or tied parameter is defined there.
        """
        if self.slopes_name in fixed:
            return self
        spread = spread_of(self.effects.columns)
        effects = self.effects.replace(deviations=spread.deviations)
        centre = effects.better_centre(spread)
        if centre is None or self.probabilities_name in fixed or self.settings:
            return self.replace(effects=effects)
        at_new_centre = {self.probabilities_name: self._reweighted(effects.at(centre))}
        return self.replace(effects=effects.replace(centre=centre, fallback=None), **at_new_centre)

    def softened(self) -> Self:
        """Change nothing: no step makes a probability zero, and to raise a tiny one would shift a steep logit."""
        return self

    def vector_scales(self) -> Mapping[str, Floats]:
        return {self.slopes_name: 1 / self.effects.deviations + np.abs(self.effects.slopes) / 2}

    # For files and for people

    def description(self) -> Description:
        return {"effects": self.effects.description(), **super().description()}

    def parameter_coordinates(self) -> Coordinates:
        return self.effects.slope_coordinates(self.dimensions[self.slopes_name][-1], self.effects.columns)

    def require_convertible(self, peer: str) -> None:
        raise BigmixError(f"{peer} has no covariates, so it cannot hold a model with effects.")

    @abstractmethod
    def _slopes_by_target(self) -> Mapping[str, Floats]:
        """Split the slopes into arrays (classes, covariates), by what they move in words."""

    def slope_rows(self) -> list[SlopeRow]:
        return [
            SlopeRow(target, covariate, self.effects.centre[p], slopes[:, p])
            for target, slopes in self._slopes_by_target().items()
            for p, covariate in enumerate(self.effects.columns)
        ]

    @abstractmethod
    def plotted_probabilities(self, extras: Extras, count: int) -> Floats:
        """Give the one probability of each class that a plot shows, (classes, count)."""

    # Probabilities

    def design(self, extras: Extras, rows: Integers) -> Floats:
        return design_of(self.effects, OF_CLASSES, extras, rows)

    def fill(self, design: Floats, probabilities: Floats, logs: Floats) -> None:
        """Write the probabilities and their logs, in a row for each outcome of each logit."""
        logit_probabilities(design, self._intercepts, self._slopes.reshape(len(logs), -1), probabilities, logs)
        if self.effects.fallback is None or design[0].all():
            return
        lacking = np.flatnonzero(design[0] == 0)
        is_possible = self._probabilities > 0
        shifts = np.log(np.where(is_possible, self._fallback, 1.0)) - np.where(is_possible, self._intercepts, 0.0)
        logs[:, lacking] = shifted(logs[:, lacking], shifts)
        probabilities[:, lacking] = np.exp(logs[:, lacking])

    def given(self, extras: Extras, count: int) -> Floats:
        """Return the probabilities, with a last axis for the first `count` columns of the covariates."""
        design = self.design(extras, np.arange(count))[:, :count]
        padded_design = np.ascontiguousarray(np.pad(design, [(0, 0), (0, -count % TILE_STEP)]))
        probabilities, logs = np.empty((2, self._probabilities.size, padded_design.shape[1]))
        self.fill(padded_design, probabilities, logs)
        return probabilities[:, :count].reshape(*self.effects.slopes.shape[:-1], count)

    # The M-step

    def empty_statistics(self) -> Statistics:
        """`pairs` holds the design's products: first as they are, then weighted by each pair of outcomes."""
        n_logits, n_outcomes, n_slopes = self._slopes.shape
        n_pairs = n_outcomes * (n_outcomes - 1) // 2
        return super().empty_statistics() | {
            "outcomes": np.zeros((n_logits, n_outcomes)),
            "fallback_outcomes": np.zeros((n_logits, n_outcomes)),
            "fallback_expected": np.zeros((n_logits, n_outcomes)),
            "gradient": np.zeros((n_logits * padded(n_outcomes, 4), padded(n_slopes + 1, 4))),
            "pairs": np.zeros((n_logits * padded(1 + n_pairs, 4), n_products(n_slopes))),
        }

    def add_outcomes(self, design: Floats, probabilities: Floats, outcomes: Floats, totals: Statistics) -> None:
        """Add a tile to the totals, given the posterior weight of each outcome of each logit."""
        n_logits, _, n_slopes = self._slopes.shape
        gradient = totals["gradient"]
        pairs = totals["pairs"]
        scratch = strips(n_slopes, (len(gradient) + len(pairs)) // n_logits)
        add_logit_sums(design, probabilities, outcomes, totals["outcomes"], gradient, pairs, *scratch)
        if design[0].all():
            return

        lacking = np.flatnonzero(design[0] == 0)
        shape = (*self._probabilities.shape, len(lacking))
        counts = outcomes[:, lacking].reshape(shape)
        totals["fallback_outcomes"] += counts.sum(axis=2)
        expected = probabilities[:, lacking].reshape(shape) * counts.sum(axis=1, keepdims=True)
        totals["fallback_expected"] += expected.sum(axis=2)

        # The kernel's gradient goes by the first row of the design, and so lacks the covariates that these rows have.
        by_logit = gradient.reshape(n_logits, -1, gradient.shape[1])
        by_logit[:, : shape[1], 1 : 1 + n_slopes] += (counts - expected) @ design[1:, lacking].T

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return super().pseudo_statistics(statistics) | {"outcomes_at_centre": self._probabilities > 0}

    def probabilities_at(self, covariates: Floats) -> Evaluated:
        """Evaluate the logits at the columns of `covariates` (slopes, n), and at some more that pad them."""
        n_columns = covariates.shape[1]
        design = np.zeros((1 + len(covariates), padded(n_columns, TILE_STEP)))
        design[0] = 1.0
        design[1:, :n_columns] = covariates - self.effects.centre[:, None]
        probabilities, logs = np.empty((2, self._probabilities.size, design.shape[1]))
        self.fill(design, probabilities, logs)
        return Evaluated(design, probabilities, logs)

    def _imagined(
        self, parameter: str, statistic: str, counts: Floats | float, reference: Self | None = None
    ) -> Imagined[Any]:
        """Spread the counts over covariates on either side of the centre, so that they hold the slopes too."""
        if parameter != self.probabilities_name:
            return super()._imagined(parameter, statistic, counts, reference)
        effects = (reference or self).effects
        # These have the covariates' means and variances.
        offsets = np.diag(np.sqrt(len(effects.centre)) * effects.deviations)
        covariates = effects.centre[:, None] + np.hstack([offsets, -offsets])
        n_columns = covariates.shape[1]

        at_each = np.broadcast_to(counts, self._probabilities.shape)[..., None] * np.full(n_columns, 1 / n_columns)
        if reference is not None:
            probabilities = reference.probabilities_at(covariates).probabilities[:, :n_columns]
            at_each = at_each.sum(axis=1, keepdims=True) * probabilities.reshape(at_each.shape)
        return _OutcomesAt(covariates, at_each * (self._probabilities > 0)[..., None])

    def _gradient(self, totals: Statistics) -> Floats:
        """Give the likelihood's gradient. With no fallback, the intercepts serve the rows without covariates too."""
        gradient = unpacked_gradient(totals, self._slopes.shape)
        if self.effects.fallback is None:
            gradient[..., 0] += totals["fallback_outcomes"] - totals["fallback_expected"]
        return gradient

    def _derivatives(self, totals: Statistics) -> Derivatives:
        return derivatives_of(totals, self._probabilities, self._slopes.shape)

    def _stepped(self, totals: Statistics, rules: Rules) -> tuple[dict[str, Floats | Effects], list[Finding]]:
        """Take one Newton step. Return the constructor's new arguments, and any separations."""
        derivatives = self._derivatives(totals)
        is_free = ~Contrasts().is_given(derivatives.gradient) & (self._probabilities > 0)[..., None]
        is_free[..., 0] &= self.probabilities_name not in rules.fixed
        is_free[..., 1:] &= self.slopes_name not in rules.fixed

        full_step = newton_step(*derivatives, self._slopes, is_free)
        step = rules.boldness * tempered(full_step, self.effects)
        changes: dict[str, Floats | Effects] = {
            self.probabilities_name: self._reweighted(step[..., 0]),
            self.slopes_name: (self._slopes + step[..., 1:]).reshape(self.effects.slopes.shape),
        }
        if not {self.probabilities_name, self.slopes_name} <= rules.fixed:
            # A Newton step gains about half of this product. The fallback may spend half of that gain.
            allowance = max(float((derivatives.gradient * step).sum()) / 4, 0.0)
            changes["effects"] = self.effects.replace(fallback=self._next_fallback(totals, allowance))
        if not is_free[..., 1:].any():
            return changes, []
        return changes, self._separations(totals["outcomes"] - totals["fallback_outcomes"], derivatives)

    def _next_fallback(self, totals: Statistics, allowance: float) -> Floats:
        frequencies = estimated(totals["outcomes"], self._probabilities)
        borrowed = _borrowed_weight(totals) * frequencies
        counts = totals["fallback_outcomes"]
        fallback = updated_fallback(self._fallback, counts, totals["fallback_expected"], borrowed, allowance)
        return fallback.reshape(self.effects.slopes.shape[:-1])

    def n_further_parameters(self, totals: Statistics) -> int:
        """A row of the fallback is free once the rows that lack a covariate outweigh those that it borrows."""
        if self.effects.fallback is None or "fallback_outcomes" not in totals:
            return 0
        is_learned = totals["fallback_outcomes"].sum(axis=1) > _borrowed_weight(totals)
        return int((np.count_nonzero(self._probabilities, axis=1) - 1) @ is_learned)

    def _separations(self, counts: Floats, derivatives: Derivatives) -> list[Finding]:
        """Find the logits in which the covariates predict an outcome perfectly."""
        is_separated = separated_outcomes(counts, derivatives)
        return [
            self._separation_of(logit, int(is_separated[logit].argmax()), _SEPARATION_MEANS)
            for logit in np.flatnonzero(is_separated.any(axis=1)).tolist()
        ]

    @abstractmethod
    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding:
        """Put a separation into words."""


def _borrowed_weight(totals: Statistics) -> float:
    """Weights that average below one make a row worth less."""
    return BORROWED_ROWS * min(1.0, float(totals["weight"] / totals["observed"]))


def stored_effects(kind: type[LatentProcess], description: Description, arrays: Mapping[str, Floats]) -> Effects | None:
    """Read back the effects that `Logits.description` wrote, if the model has any."""
    if "effects" not in description:
        return None
    return Effects(arrays[kind.slopes_name], **description["effects"])
