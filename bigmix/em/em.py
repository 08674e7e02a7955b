"""The general EM loop, which serves every model. `em/compiled` has the quick one for small, ordinary fits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import NamedTuple

from bigmix.emissions.base import NOTHING, Finding, Imagined, Rules, Statistics, Together, scaled
from bigmix.emissions.base.optional import recentred_of
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.kernels.priors import ANCHORED_STEPS
from bigmix.kernels.stopping import has_converged
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.models import Model
from bigmix.models.prior_rules import PriorRule, priors_in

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
    prior: PriorRule | None = None
    """A prior beside those that the rules ask for."""

    def __post_init__(self) -> None:
        require_number("max_iter", self.max_iter, 0, whole=True)
        require_number("tol", self.tol, 0)
        if self.rules.reg_covar is not None:
            require_number("reg_covar", self.rules.reg_covar, 0)
        require_number("pseudo_count", self.rules.pseudo_count, 0)

    def with_rounding(self, rounding: tuple[float, ...]) -> "EMSettings":
        """Give the settings with the floors of this rounding, unless `reg_covar=0` asks for none."""
        if self.rules.reg_covar == 0 or not rounding:
            return self
        return replace(self, rules=replace(self.rules, rounding=rounding))

    @cached_property
    def priors(self) -> tuple[PriorRule, ...]:
        if self.prior is None:
            return priors_in(self.rules)
        return (*priors_in(self.rules), self.prior)

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        """Give the observations that all the priors imagine, to go with the totals of an E-step at `model`."""
        return Together(*(prior.anchored(model, totals) for prior in self.priors))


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
    model: Model,
    totals: Statistics,
    settings: EMSettings,
    boldness: float = 1.0,
    imagined: Imagined[Model] | None = None,
) -> tuple[Model, list[Finding]]:
    """Give the model that is most probable under the priors, given the totals of an E-step at `model`.

    The priors are anchored on those totals, unless their `imagined` observations are given.
    """
    sums, factor = _at_unit_weight(totals)
    if imagined is None:
        imagined = settings.anchored(model, totals)
    prior_sums = scaled(imagined.statistics(model), factor)
    # A family from outside the package may read the pseudo-count for itself.
    rules = replace(settings.rules, boldness=boldness, pseudo_count=settings.rules.pseudo_count * factor)
    successor, findings = model.updated(sums, rules, prior_sums)
    if any(prior.knows_each_class for prior in settings.priors):
        findings = [finding for finding in findings if finding.kind != "empty"]
    return successor, findings


def collapsed(findings: Sequence[Finding]) -> set[int]:
    """List the components that have collapsed."""
    return {finding.component for finding in findings if finding.kind == "collapsed"}


class Progress(NamedTuple):
    """How the move to a model went."""

    objective: float
    """That of the new model."""
    gain: float
    """The rise of the objective for each observation, real or imagined."""
    resolution: float
    """The gain that rounding could give."""


class EMRun:
    """EM from one start, advanced a pass at a time so that several runs can share each read.

    `model` is the last one whose likelihood is known, and `pending` is the one to evaluate next. `history` holds plain
    log-likelihoods. The *objective*, which no plain step may lower, is the log-likelihood plus the priors' penalties.

    Each step is judged with the priors as they were anchored before it. They are then anchored on the new totals.
    """

    def __init__(self, start: Model, settings: EMSettings) -> None:
        self.settings = settings
        self.model = start
        self.pending = start
        self.findings: list[Finding] = []
        self.totals: Statistics = {}
        self.history: list[float] = []
        self.objectives: list[float] = []
        """The objective of each model in `history`."""
        self.stop_reason: str | None = None
        self.n_passes = 0
        self._imagined: Imagined[Model] = NOTHING
        """The observations of the priors, as they were last anchored."""
        self._pending_findings: list[Finding] = []
        """What the M-step that made `pending` noticed."""
        self._n_repeated_passes = 0
        """The passes that count as no step: those after a new centring, and those that overshot."""
        self._n_recentrings_in_step = 0
        """How often `pending` has had new centres since the last M-step. If at all, it equals `model` otherwise."""
        self._boldness = 1.0
        """The `Rules.boldness` of the next M-step."""

    @property
    def objective(self) -> float:
        """The objective of `model`, by which runs are ranked."""
        return self.objectives[-1]

    @property
    def n_steps(self) -> int:
        """The number of models evaluated so far, whether or not they were kept."""
        return self.n_passes - self._n_repeated_passes

    @property
    def needs_statistics(self) -> bool:
        """Whether the next pass needs an E-step. The last one allowed is only for the likelihood."""
        return self._n_recentrings_in_step > 0 or self.n_steps < self.settings.max_iter

    @property
    def least_occupancy(self) -> float:
        """The expected count of the smallest class."""
        return float(self.totals["occupancy"].min())

    def receive(self, totals: Statistics) -> None:
        """Take the totals of `pending`, then stop or choose the next model."""
        self.n_passes += 1
        if not totals["observed"]:
            raise NoObservationsError
        if self._n_recentrings_in_step:  # It is the same model again, with its sums about better centres.
            self._n_repeated_passes += 1
            self._anchor(totals)
            self._choose_next(totals)
        else:
            self._judge(self._step_to(totals), totals)

    def _step_to(self, totals: Statistics) -> Progress:
        """Measure the step to `pending`, whose totals these are."""
        objective = float(totals["log_likelihood"]) + self._imagined.penalty(self.pending)
        if not self.objectives:
            return Progress(objective, gain=math.inf, resolution=0.0)
        weight = totals["weight"] + sum(prior.strength for prior in self.settings.priors)
        resolution = _ROUNDING * (1 + abs(self.objective) / weight)
        return Progress(objective, (objective - self.objective) / weight, resolution)

    def _judge(self, step: Progress, totals: Statistics) -> None:
        """Keep `pending` unless its step went wrong."""
        if self._has_overshot(step):
            self._retry_more_cautiously()
            return
        self._boldness = min(1.0, max(2 * self._boldness, _LEAST_BOLDNESS))

        self.stop_reason = self._reason_to_stop(step)
        if self.stop_reason == "decreased":
            return
        self.model = self.pending
        self.findings = self._pending_findings
        self.totals = totals
        self.history.append(float(totals["log_likelihood"]))
        self.objectives.append(step.objective)
        if self.stop_reason is None:
            self._anchor(totals)
            self._choose_next(totals)

    def _anchor(self, totals: Statistics) -> None:
        """Anchor the priors on the totals of the last model that was kept, which changes its objective."""
        if self.settings.priors and len(self.history) <= ANCHORED_STEPS:
            self._imagined = self.settings.anchored(self.pending, totals)
            self.objectives[-1] = self.history[-1] + self._imagined.penalty(self.pending)

    def _has_overshot(self, step: Progress) -> bool:
        """Whether a step that was not sure to raise the objective has lowered it."""
        if not (self._boldness and step.gain < -1e-3 * step.resolution and self._imagined.is_exact):
            return False
        return self.pending.emission.traits.takes_bold_steps or self.pending.latent.takes_bold_steps

    def _m_step(self, model: Model, totals: Statistics) -> None:
        self.pending, self._pending_findings = m_step(model, totals, self.settings, self._boldness, self._imagined)

    def _retry_more_cautiously(self) -> None:
        self._n_repeated_passes += 1
        self._boldness = self._boldness / 4 if self._boldness > _LEAST_BOLDNESS else 0.0
        self._m_step(self.model, self.totals)

    def _has_converged(self, gain: float) -> bool:
        return has_converged(gain, was_slow=True, tol=self.settings.tol)

    def _reason_to_stop(self, step: Progress) -> str | None:
        if self.history and self.settings.tol > 0:
            has_stalled = -step.resolution < step.gain <= 0
            if self._has_converged(step.gain) or has_stalled:
                return "converged"
            has_fallen = self._imagined.is_exact and -step.gain > max(self.settings.tol, step.resolution)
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
            self._m_step(self.pending, totals)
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
