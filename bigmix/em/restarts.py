"""Runs of EM on one sample, and their ranking."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.collapse import has_own_collapse, rests_on_few_rows, unearned_gain
from bigmix.em.compiled.e_step import StackEStep, e_step_on
from bigmix.em.compiled.eligibility import Reach, reach_of
from bigmix.em.compiled.runs import MOST_PASSES, Cohort, CompiledRun, advance_together
from bigmix.em.em import EMRun, EMSettings, collapsed
from bigmix.em.initialise import Guess, Initialiser, blur_of
from bigmix.em.subsample import Sample
from bigmix.em.twins import has_idle_twin
from bigmix.emissions.base import Emission
from bigmix.emissions.regression import most_slopes
from bigmix.errors import BigmixError, DegenerateFitError, ObservationError
from bigmix.kernels.memory import Floats
from bigmix.models import Model

Run = EMRun | CompiledRun

# In nats for each observation: two runs that end closer have reached the same optimum.
_SAME_OPTIMUM = 1e-6
# More rows than this that lie far from the others need no allowance in the ranking.
_MOST_FAR_ROWS = 50


class UnusualDataError(Exception):
    """The best model needs a floor or a warning, which the compiled loop does not have."""


class Rank(NamedTuple):
    """Of two runs, the one with the greater rank is the better."""

    is_healthy: bool
    """Whether no component is empty or a twin, or has a likelihood that only the arithmetic's floor keeps finite."""
    is_well_founded: bool
    """Whether it is healthy, and every component rests on enough rows."""
    merit: float


class _TwinCheck(NamedTuple):
    n_kept: int
    """The length of the run's history when its model was checked."""
    has_twins: bool


def cost_per_row(emission: Emission, sample: Sample) -> int:
    """Estimate the multiply-adds of an E-step, for each row."""
    k = emission.n_components
    n_transitions = k * k if sample.is_of_sequences else 0
    return 2 * (emission.n_parameters + n_transitions) + 40 * k


def occupancy_of(run: Run) -> Floats:
    """Give the expected count of each class."""
    if isinstance(run, CompiledRun):
        return run.cohort.occupancy(run.number)
    return run.totals["occupancy"]


class Restarts:
    """Starts, advances and ranks runs. They use the compiled loop if they `may_compile` and it can do the whole fit."""

    def __init__(self, initialiser: Initialiser, sample: Sample, settings: EMSettings, may_compile: bool) -> None:
        self.initialiser = initialiser
        self.sample = sample
        self.settings = settings
        self.may_compile = may_compile
        self.total_weight = float(sample.observed_weights.sum())
        # Occupancy over this counts rows, even where all the weights are tiny.
        self._row_weight = min(1.0, sample.mean_weight)
        # Under a prior, a class with fewer rows than features borrows a covariance.
        n_dimensions = 1 if settings.prior else sample.values.shape[1]
        far_rows = float(sample.observed_weights @ sample.has_outlier) / self._row_weight
        self._far_rows = far_rows if far_rows < _MOST_FAR_ROWS else 0.0
        self._least_rows = n_dimensions + 1.5 + most_slopes(initialiser.neutral)
        self._failure: BigmixError | None = None
        """The error of the last general run that failed. It is raised if no run can be the answer."""
        self._best_unusual: CompiledRun | None = None
        """The likeliest of the compiled runs that stopped as unusual."""
        # The keys are weak, since a run of a large model holds much memory.
        self._passes_of_alike: WeakKeyDictionary[Run, list[float]] = WeakKeyDictionary()
        self._twin_checks: WeakKeyDictionary[Run, _TwinCheck] = WeakKeyDictionary()

        self._e_step: StackEStep | None = None
        if may_compile and reach_of(initialiser.untrained, settings, sample) is Reach.WHOLE:
            self._e_step = e_step_on(sample, initialiser.untrained, settings)

    def on(self, sample: Sample) -> "Restarts":
        """Make the restarts of the same form on another sample."""
        return Restarts(self.initialiser, sample, self.settings, self.may_compile)

    def _general_run(self, model: Model, tol: float) -> EMRun:
        return AcceleratedEM(model, replace(self.settings, max_iter=MOST_PASSES, tol=tol))

    def _compiled_runs(self, e_step: StackEStep, starts: Sequence[Floats], tol: float) -> list[Run]:
        if not starts:
            return []
        cohort = Cohort(e_step, np.array(starts), tol * self.total_weight, 1e-3 * self._row_weight)
        return [CompiledRun(cohort, number) for number in range(len(starts))]

    def resume(self, models: Iterable[Model], tol: float) -> list[Run]:
        """Make a run from each model."""
        if self._e_step is None:
            return [self._general_run(model, tol) for model in models]
        return self._compiled_runs(self._e_step, [model.to_vector()[0] for model in models], tol)

    def begin(self, guesses: Iterable[Guess], tol: float) -> list[Run]:
        """Make a run from each guess. Guesses are large, so only a few are held at a time."""
        if self._e_step is None:
            rounding = self.settings.rules.rounding
            return self.resume((self.initialiser.model_of(self.sample, guess, rounding) for guess in guesses), tol)
        starts: list[Floats] = []
        waiting = iter(guesses)
        while batch := list(islice(waiting, self._e_step.capacity)):
            responsibilities = np.array([guess.responsibilities for guess in batch])
            softness = np.array([[guess.softness] for guess in batch])
            masses = np.einsum("skn,n->sk", responsibilities, self.sample.observed_weights)
            starts.extend(self._e_step.points_from(responsibilities, blur_of(masses, softness)))
        return self._compiled_runs(self._e_step, starts, tol)

    def _latest_twin_check(self, run: Run) -> _TwinCheck | None:
        check = self._twin_checks.get(run)
        if check is None or check.n_kept != len(run.history):
            return None
        return check

    def merit(self, run: Run) -> float:
        """Give the run's objective, less what its exact components would gain on any rounded data."""
        return run.objective - unearned_gain(run.findings, self.sample.n_rows) * self.total_weight

    def rank(self, run: Run) -> Rank:
        fewest_rows = run.least_occupancy / self._row_weight
        findings = run.findings
        if self._far_rows:  # Far rows that are not set aside belong in components of their own, however small.
            n_rows = occupancy_of(run) / self._row_weight
            is_theirs = (n_rows >= 0.5) & (n_rows < self._far_rows + 0.5)
            if n_rows[is_theirs].sum() < self._far_rows + 0.5:
                fewest_rows = n_rows[~is_theirs].min(initial=np.inf)
                findings = [finding for finding in findings if not is_theirs[finding.component]]

        check = self._latest_twin_check(run)
        is_healthy = fewest_rows >= 0.5 and not (check is not None and check.has_twins)
        has_enough_rows = fewest_rows >= self._least_rows
        if findings:
            is_healthy &= not has_own_collapse(findings, self.initialiser.neutral.n_components)
            has_enough_rows &= not any(rests_on_few_rows(finding, self.sample.n_rows) for finding in findings)
        return Rank(is_healthy, is_healthy and has_enough_rows, self.merit(run))

    def is_better(self, run: Run, other: Run, margin: float = 0.0) -> bool:
        """Whether `run` is healthier than `other`, or as healthy and more than `margin` nats above it."""
        rank = self.rank(other)
        to_beat = rank.merit + max(margin, _SAME_OPTIMUM * self.total_weight)
        return self.rank(run) > Rank(rank.is_healthy, rank.is_well_founded, to_beat)

    def _advance_general(self, run: EMRun, until: int) -> None:
        try:
            while run.stop_reason is None and run.n_passes < until:
                (totals,) = self.sample.executor.totals([run.pending], True)
                run.receive(totals)
        except (DegenerateFitError, ObservationError) as error:
            self._failure = DegenerateFitError(error.problem if isinstance(error, ObservationError) else str(error))
            run.stop_reason = "unusual"

    def _note_if_unusual(self, run: CompiledRun) -> None:
        if run.stop_reason != "unusual" or not run.history:
            return
        if self._best_unusual is None or run.objective >= self._best_unusual.objective:
            self._best_unusual = run

    def advance(self, runs: Sequence[Run], until: int) -> list[Run]:
        """Advance each run until it stops or has had this many passes, and give those that have not failed."""
        advance_together([run for run in runs if isinstance(run, CompiledRun)], until)
        for run in runs:
            if isinstance(run, CompiledRun):
                self._note_if_unusual(run)
            else:
                self._advance_general(run, until)
        return [run for run in runs if run.stop_reason != "unusual"]

    def race(self, runs: Sequence[Run], until: int) -> list[Run]:
        """Advance the runs, and give one for each optimum that they reach, with the best first."""
        ranked = sorted(self.advance(runs, until), key=self.rank, reverse=True)
        distinct = ranked[:1]
        for ahead, run in pairwise(ranked):
            if self.is_better(ahead, run):
                distinct.append(run)
            else:
                self._passes_of_alike.setdefault(distinct[-1], []).extend(self.passes_to_optimum(run))
        return distinct

    def passes_to_optimum(self, run: Run) -> list[float]:
        """List the passes of this run and of all that reached its optimum; infinite for any that has not stopped."""
        return [run.n_passes if run.stop_reason else np.inf, *self._passes_of_alike.get(run, ())]

    def checked_for_twins(self, ranked: list[Run]) -> list[Run]:
        """Rank again, until the leader has been checked for twin components. Only a leader's model is built for it."""
        while ranked and self._latest_twin_check(ranked[0]) is None:
            leader = ranked[0]
            self._twin_checks[leader] = _TwinCheck(len(leader.history), has_idle_twin(leader.model))
            ranked = sorted(ranked, key=self.rank, reverse=True)
        return ranked

    def require_a_model(self, ranked: Sequence[Run]) -> None:
        """Raise unless the leader is fit to be the answer."""
        if ranked and self.rank(ranked[0]).is_healthy:
            return
        if self._e_step is not None:
            raise UnusualDataError
        # A collapse is reported as a warning. Any other leader has an empty or a repeated component.
        if self._failure and not (ranked and collapsed(ranked[0].findings)):
            raise self._failure

    def examine_the_unusual(self, best: Run) -> None:
        """Hand the best unusual run to the general loop, and raise if it has found a class that `best` has missed."""
        if self._best_unusual is None:
            return
        run = self._general_run(self._best_unusual.model, 0.0)
        if self.advance([run], 4) and run.findings and self.is_better(run, best):
            raise UnusualDataError
