"""The one EM loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

from bigmix.emissions.base import Finding, Rules, Statistics, scaled
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.models import Model

Evaluate = Callable[[Sequence[Model], bool], list[Statistics]]
"""One read of the data: the totals of each model, with the E-step's sums if the flag is set."""

NO_OBSERVATIONS = (
    "There are no observations to fit: the data is empty, or all of it is missing, "
    "outside its valid_range or of zero weight."
)

# A smaller fall per observation, relative to the mean log-density, is rounding.
_ROUNDING = 1e-11
# Each new centring gains ten digits or more, and a float has sixteen.
_MAX_RECENTRINGS = 3


def require_number(name: str, value: Any, least: float, *, whole: bool = False) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf):
        raise BigmixError(f"{name} must be a {'whole ' * whole}number of at least {least}, not {value!r}.")


def weight_scale(mean_weight: float) -> float:
    """What extreme weights are multiplied by for an M-step, where only their ratios matter."""
    if not 1e-280 < mean_weight < 1e280:
        raise BigmixError(f"The magnitude of sample_weight, {mean_weight:.3g}, is too extreme for sums. Rescale it.")
    return 1.0 if 1e-20 < mean_weight < 1e20 else 1 / mean_weight


def at_unit_weight(totals: Statistics, rules: Rules) -> tuple[Statistics, Rules]:
    if (factor := weight_scale(totals["weight"] / totals["observed"])) == 1:
        return totals, rules
    rules = replace(rules, pseudo_count=rules.pseudo_count * factor)
    return scaled(totals, factor) | {"observed": totals["observed"]}, rules


@dataclass(frozen=True)
class Settings:
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    rules: Rules = field(default_factory=Rules)

    def __post_init__(self) -> None:
        require_number("max_iter", self.max_iter, 0, whole=True)
        require_number("tol", self.tol, 0)
        if self.rules.reg_covar is not None:
            require_number("reg_covar", self.rules.reg_covar, 0)
        require_number("pseudo_count", self.rules.pseudo_count, 0)


def outlying(findings: Sequence[Finding]) -> set[int]:
    return {finding.component for finding in findings if finding.kind == "outlying"}


def collapsed(findings: Sequence[Finding]) -> set[int]:
    """The components that have collapsed, other than onto outliers."""
    return {finding.component for finding in findings if finding.kind == "collapsed"} - outlying(findings)


class EMRun:
    """EM from one start, advanced a pass at a time so that several can share each read.

    `model` is the last one whose likelihood is known, and `pending` the one to evaluate next.
    """

    def __init__(self, start: Model, settings: Settings) -> None:
        self.settings = settings
        self.model = self.pending = start
        self.findings: list[Finding] = []
        self.totals: Statistics = {}
        self.history: list[float] = []
        self.stop_reason: str | None = None
        self.n_passes = self.n_recentrings = 0
        self._pending_findings: list[Finding] = []
        self._recentrings, self._boldness = 0, 1.0

    @property
    def n_steps(self) -> int:
        """The models evaluated so far, whether or not they were kept."""
        return self.n_passes - self.n_recentrings

    @property
    def needs_statistics(self) -> bool:
        """The last pass allowed is only for the likelihood."""
        return self._recentrings > 0 or self.n_steps < self.settings.max_iter

    @property
    def has_collapsed(self) -> bool:
        return bool(collapsed(self.findings))

    def receive(self, totals: Statistics) -> None:
        """Take the totals of `pending`, then stop or choose the next model."""
        self.n_passes += 1
        self.n_recentrings += self._recentrings > 0
        if not totals["observed"]:
            raise NoObservationsError(NO_OBSERVATIONS)
        if not self._recentrings and self._has_overshot(totals):
            self.n_recentrings += 1
            self._boldness = self._boldness / 4 if self._boldness > 0.1 else 0.0
            self.pending = self.model
            self._m_step(self.totals)
            return
        if not self._recentrings:
            self._boldness = min(1.0, max(2 * self._boldness, 0.1))
            self.stop_reason = self._reason_to_stop(totals)
            if self.stop_reason != "decreased":
                self.model, self.findings, self.totals = (self.pending, self._pending_findings, totals)
                self.history.append(float(totals["log_likelihood"]))
        if self.stop_reason is None:
            self._advance(totals)

    def _has_overshot(self, totals: Statistics) -> bool:
        """Whether a bold step lowered the likelihood. It is then taken again, more cautiously."""
        rules, is_bold = self.settings.rules, self.pending.emission.takes_bold_steps or self.pending.effects
        if not (self.history and self._boldness and is_bold) or rules.reg_covar or rules.pseudo_count:
            return False
        noise = 1e-3 * _ROUNDING * (totals["weight"] + abs(self.history[-1]))
        return totals["log_likelihood"] < self.history[-1] - noise

    def _m_step(self, totals: Statistics) -> None:
        totals, rules = at_unit_weight(totals, replace(self.settings.rules, boldness=self._boldness))
        self.pending, self._pending_findings = self.pending.updated(totals, rules)

    def _has_converged(self, gain: float) -> bool:
        return abs(gain) < self.settings.tol

    def _reason_to_stop(self, totals: Statistics) -> str | None:
        if self.history and self.settings.tol > 0:
            gain = (totals["log_likelihood"] - self.history[-1]) / totals["weight"]
            rules, noise = self.settings.rules, _ROUNDING * (1 + abs(self.history[-1]) / totals["weight"])
            if self._has_converged(gain) or -noise < gain <= 0:
                return "converged"
            # A penalty or a floor may trade likelihood away; plain EM may not.
            if gain < -self.settings.tol and not (rules.reg_covar or rules.pseudo_count or self._pending_findings):
                return "decreased"
        return "max_iter" if self.n_steps > self.settings.max_iter else None

    def _advance(self, totals: Statistics) -> None:
        sums, rules = at_unit_weight(totals, self.settings.rules)
        recentred = self.pending.emission.recentred(sums["emission"], self.pending.rules_for_emission(rules))
        if recentred is not None and self._recentrings < _MAX_RECENTRINGS:
            self.pending = self.pending.replace(emission=recentred)
            self._recentrings += 1
        else:
            self._m_step(totals)
            self._recentrings = 0


def passes(runs: Sequence[EMRun], evaluate: Evaluate) -> Iterator[None]:
    """Run every run to its end, yielding after each read of the data."""
    while active := [run for run in runs if run.stop_reason is None]:
        learn = any(run.needs_statistics for run in active)
        for run, totals in zip(active, evaluate([a.pending for a in active], learn), strict=True):
            run.receive(totals)
        yield
