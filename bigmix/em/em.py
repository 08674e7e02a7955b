"""The general EM loop, which serves every model. `em/compiled` has the quick one for small, ordinary fits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real

import numpy as np

from bigmix.emissions.base import Finding, Rules, Statistics, scaled
from bigmix.emissions.base.optional import recentred_of
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.kernels.stopping import has_converged
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.models import Model
from bigmix.models.priors import Prior, priors_in

Evaluate = Callable[[Sequence[Model], bool], list[Statistics]]
"""One read of the data: the totals of each model, with the E-step's sums if the flag is set."""

# A smaller fall per observation, relative to the mean log-density, is rounding.
_ROUNDING = 1e-11
# Each new centring gains ten digits or more, and a float has sixteen.
_MAX_RECENTRINGS = 3
# `Rules.boldness` is quartered after an overshoot, or set to zero once it is this low. It doubles after a good step.
_LEAST_BOLDNESS = 0.1


def require_number(name: str, value: object, least: float, *, whole: bool = False) -> None:
    """Refuse a keyword that is not a finite number of at least `least`."""
    kind = Integral if whole else Real
    if isinstance(value, Real) and isinstance(value, kind) and not isinstance(value, bool):
        is_in_range = not value < least and value < math.inf
        if is_in_range:
            return
    noun = "whole number" if whole else "number"
    raise BigmixError(f"{name} must be a {noun} of at least {least}, not {value!r}.")


@dataclass(frozen=True)
class EMSettings:
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    rules: Rules = field(default_factory=Rules)
    prior: Prior | None = None
    """A prior beside those that the rules ask for."""

    def __post_init__(self) -> None:
        require_number("max_iter", self.max_iter, 0, whole=True)
        require_number("tol", self.tol, 0)
        if self.rules.reg_covar is not None:
            require_number("reg_covar", self.rules.reg_covar, 0)
        require_number("pseudo_count", self.rules.pseudo_count, 0)

    @cached_property
    def priors(self) -> tuple[Prior, ...]:
        if self.prior is None:
            return priors_in(self.rules)
        return (*priors_in(self.rules), self.prior)


def weight_scale(mean_weight: float) -> float:
    """Give the factor that brings extreme weights near one for an M-step, where only their ratios matter."""
    if not 1e-280 < mean_weight < 1e280:
        raise BigmixError(f"The magnitude of sample_weight, {mean_weight:.3g}, is too extreme for sums. Rescale it.")
    if 1e-20 < mean_weight < 1e20:
        return 1.0
    return 1 / mean_weight


def _at_unit_weight(totals: Statistics) -> tuple[Statistics, float]:
    """Give the totals as the `weight_scale` makes them, and that factor."""
    factor = weight_scale(totals["weight"] / totals["observed"])
    if factor == 1:
        return totals, factor
    return scaled(totals, factor) | {"observed": totals["observed"]}, factor


def m_step(
    model: Model, totals: Statistics, settings: EMSettings, boldness: float = 1.0
) -> tuple[Model, list[Finding]]:
    """Give the model that is most probable under the priors, given the totals of an E-step at `model`."""
    sums, factor = _at_unit_weight(totals)
    prior_sums = [scaled(prior.statistics(model, totals), factor) for prior in settings.priors]
    # A family from outside the package may read the pseudo-count for itself.
    rules = replace(settings.rules, boldness=boldness, pseudo_count=settings.rules.pseudo_count * factor)
    return model.updated(sums, rules, prior_sums)


def outlying(findings: Sequence[Finding]) -> set[int]:
    """List the components that hold only outliers."""
    return {finding.component for finding in findings if finding.kind == "outlying"}


def collapsed(findings: Sequence[Finding]) -> set[int]:
    """List the components that have collapsed, other than onto outliers."""
    return {finding.component for finding in findings if finding.kind == "collapsed"} - outlying(findings)


class EMRun:
    """EM from one start, advanced a pass at a time so that several runs can share each read.

    `model` is the last one whose likelihood is known, and `pending` is the one to evaluate next. `history` holds plain
    log-likelihoods. The *objective*, which no plain step may lower, is the log-likelihood plus the priors' penalties.
    """

    def __init__(self, start: Model, settings: EMSettings) -> None:
        self.settings = settings
        self.model = start
        self.pending = start
        self.findings: list[Finding] = []
        self.totals: Statistics = {}
        self.history: list[float] = []
        self.stop_reason: str | None = None
        self.n_passes = 0
        self._objective: float | None = None
        """The objective of `model`. It is None before the first pass, and if some prior has no exact penalty."""
        self._pending_findings: list[Finding] = []
        """What the M-step that made `pending` noticed."""
        self._n_repeated_passes = 0
        """The passes that count as no step: those after a new centring, and those that overshot."""
        self._n_recentrings_in_step = 0
        """How often `pending` has had new centres since the last M-step. If at all, it equals `model` otherwise."""
        self._boldness = 1.0
        """The `Rules.boldness` of the next M-step."""

    @property
    def n_steps(self) -> int:
        """The number of models evaluated so far, whether or not they were kept."""
        return self.n_passes - self._n_repeated_passes

    @property
    def needs_statistics(self) -> bool:
        """Whether the next pass needs an E-step. The last one allowed is only for the likelihood."""
        return self._n_recentrings_in_step > 0 or self.n_steps < self.settings.max_iter

    @property
    def has_collapsed(self) -> bool:
        return bool(collapsed(self.findings))

    @property
    def least_occupancy(self) -> float:
        """The expected count of the smallest class, other than those of outliers."""
        return np.delete(self.totals["occupancy"], list(outlying(self.findings))).min(initial=np.inf)

    def receive(self, totals: Statistics) -> None:
        """Take the totals of `pending`, then stop or choose the next model."""
        self.n_passes += 1
        if not totals["observed"]:
            raise NoObservationsError
        if self._n_recentrings_in_step:  # It is the same model again, with its sums about better centres.
            self._n_repeated_passes += 1
            self._choose_next(totals)
            return

        objective = self._objective_of(totals)
        if self._has_overshot(objective, totals):
            self._retry_more_cautiously()
            return
        self._boldness = min(1.0, max(2 * self._boldness, _LEAST_BOLDNESS))

        self.stop_reason = self._reason_to_stop(objective, totals)
        if self.stop_reason == "decreased":
            return
        self.model = self.pending
        self.findings = self._pending_findings
        self.totals = totals
        self.history.append(float(totals["log_likelihood"]))
        self._objective = objective
        if self.stop_reason is None:
            self._choose_next(totals)

    def _objective_of(self, totals: Statistics) -> float | None:
        """Give the objective of `pending`, or None if some prior has no exact penalty."""
        objective = totals["log_likelihood"]
        for prior in self.settings.priors:
            penalty = prior.penalty(self.pending)
            if penalty is None:
                return None
            objective += penalty
        return objective

    def _fall_to(self, objective: float | None) -> float:
        """Say how much the step to `pending` lowered the objective; zero if that cannot be told."""
        if objective is None or self._objective is None:
            return 0.0
        return self._objective - objective

    def _has_overshot(self, objective: float | None, totals: Statistics) -> bool:
        """Whether a step that was not sure to raise the objective has lowered it."""
        if objective is None or not self._boldness:
            return False
        is_bold = self.pending.emission.traits.takes_bold_steps or self.pending.latent.takes_bold_steps
        noise = 1e-3 * _ROUNDING * (totals["weight"] + abs(self._objective or 0.0))
        return is_bold and self._fall_to(objective) > noise

    def _retry_more_cautiously(self) -> None:
        self._n_repeated_passes += 1
        self._boldness = self._boldness / 4 if self._boldness > _LEAST_BOLDNESS else 0.0
        self.pending, self._pending_findings = m_step(self.model, self.totals, self.settings, self._boldness)

    def _has_converged(self, gain: float) -> bool:
        return has_converged(gain, was_slow=True, tol=self.settings.tol)

    def _reason_to_stop(self, objective: float | None, totals: Statistics) -> str | None:
        if self.history and self.settings.tol > 0:
            weight = totals["weight"]
            gain = (totals["log_likelihood"] - self.history[-1]) / weight
            noise = _ROUNDING * (1 + abs(self._objective or self.history[-1]) / weight)
            has_stalled = -noise < gain <= 0
            if self._has_converged(gain) or has_stalled:
                return "converged"
            has_fallen = self._fall_to(objective) / weight > max(self.settings.tol, noise)
            if has_fallen and not self._pending_findings:  # A floor may trade likelihood away.
                return "decreased"
        if self.n_steps > self.settings.max_iter:
            return "max_iter"
        return None

    def _choose_next(self, totals: Statistics) -> None:
        """Take the M-step; or, if the sums have lost their digits, ask for them again about better centres."""
        sums, _ = _at_unit_weight(totals)
        rules = self.pending.rules_for_emission(self.settings.rules)
        recentred = recentred_of(self.pending.emission, sums["emission"], rules)
        if recentred is not None and self._n_recentrings_in_step < _MAX_RECENTRINGS:
            self.pending = self.pending.replace(emission=recentred)
            self._n_recentrings_in_step += 1
        else:
            self.pending, self._pending_findings = m_step(self.pending, totals, self.settings, self._boldness)
            self._n_recentrings_in_step = 0


def passes(runs: Sequence[EMRun], evaluate: Evaluate) -> Iterator[None]:
    """Take every run to its end, yielding after each read of the data."""
    while True:
        active = [run for run in runs if run.stop_reason is None]
        if not active:
            return
        learn = any(run.needs_statistics for run in active)
        totals_of_runs = evaluate([run.pending for run in active], learn)
        for run, totals in zip(active, totals_of_runs, strict=True):
            run.receive(totals)
        yield
