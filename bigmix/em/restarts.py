"""Runs of EM on one sample, and their ranking."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.em import EMRun, Settings, collapsed, outlying, weight_scale
from bigmix.em.initialise import Guess, Initialiser, blur_of
from bigmix.em.stacked import MOST_PASSES, StackedRun, StackedRuns, advance_together
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission
from bigmix.emissions.regression import most_slopes
from bigmix.errors import BigmixError, DegenerateFitError, ObservationError
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.posterior.stacked import StackedSteps, stacked_steps

Run = EMRun | StackedRun

# A collapse onto this share of the data is a fact about the data, even if a healthy model is chosen.
_SHARE_WORTH_REPORTING = 0.1


class UnusualDataError(Exception):
    """The best model needs a floor or a warning, which stacked runs do not have."""


class Rank(NamedTuple):
    is_healthy: bool
    is_well_founded: bool
    """A component that rests on as few rows as it has dimensions is nearly as bad as a collapse."""
    log_likelihood: float


def cost_per_row(emission: Emission, sample: Sample) -> int:
    """Roughly the multiply-adds of an E-step."""
    k = emission.n_components
    return 2 * (emission.n_parameters + k * k * (sample.edges is not None)) + 40 * k


def _has_duplicates(model: Model) -> bool:
    """Two components of a mixture that are the same are one."""
    keys, emission = model.emission.sort_keys, model.emission
    if model.kind != "mixture" or len(keys) < 2:
        return False
    order = np.argsort(keys[:, 0])
    is_near = np.abs(np.diff(keys[order], axis=0)) <= 0.02 * np.abs(keys).max(axis=0)
    for i in np.flatnonzero(is_near.all(axis=1)):
        (first, scales), (second, _) = (emission.take(order[j : j + 1]).to_vector() for j in (i, i + 1))
        if (np.abs(first - second) < 0.02 * scales).all():
            return True
    return False


class Restarts:
    """Runs are stacked if they `may_stack` and nothing but plain steps is needed."""

    def __init__(self, initialiser: Initialiser, sample: Sample, settings: Settings, may_stack: bool) -> None:
        self.initialiser, self.sample, self.settings, self.may_stack = initialiser, sample, settings, may_stack
        self.collapse: str | None = None
        self.weight = float(sample.observed_weights.sum())
        self._least_rows = sample.values.shape[1] + 1.5 + most_slopes(initialiser.neutral)
        self._failure: BigmixError | None = None
        self._best_unusual: list[Run] = []
        # Weakly, since a run of a large model holds much memory.
        self._n_alike: WeakKeyDictionary[Run, int] = WeakKeyDictionary()
        self._has_duplicates: WeakKeyDictionary[Run, dict[int, bool]] = WeakKeyDictionary()
        self._steps, rules = None, settings.rules
        is_plain = not (rules.fixed or rules.pseudo_count or initialiser.latent_settings)
        if may_stack and is_plain and weight_scale(sample.mean_weight) == 1 and not sample.has_outlier.any():
            self._steps = stacked_steps(initialiser.untrained, sample.rows, sample.edges, float(rules.reg_covar or 0))

    def on(self, sample: Sample) -> "Restarts":
        return Restarts(self.initialiser, sample, self.settings, self.may_stack)

    def _general(self, model: Model, tol: float) -> EMRun:
        return AcceleratedEM(model, replace(self.settings, max_iter=MOST_PASSES, tol=tol))

    def _stacked(self, steps: StackedSteps, starts: Sequence[Floats], tol: float) -> list[Run]:
        if not starts:
            return []
        together = StackedRuns(steps, np.array(starts), tol * self.weight, 1e-3 * min(1.0, self.sample.mean_weight))
        return [StackedRun(together, number) for number in range(len(starts))]

    def resume(self, models: Iterable[Model], tol: float) -> list[Run]:
        if self._steps is None:
            return [self._general(model, tol) for model in models]
        return self._stacked(self._steps, [model.to_vector()[0] for model in models], tol)

    def begin(self, guesses: Iterable[Guess], tol: float) -> list[Run]:
        if self._steps is None:
            return self.resume((self.initialiser.model_of(self.sample, guess) for guess in guesses), tol)
        starts, waiting = [], iter(guesses)
        while some := list(islice(waiting, len(self._steps.points))):
            shares, softness = map(np.array, zip(*some, strict=True))
            blur = blur_of(np.einsum("skn,n->sk", shares, self.sample.observed_weights), softness[:, None])
            starts += list(self._steps.points_of(shares, blur))
        return self._stacked(self._steps, starts, tol)

    def rank(self, run: Run) -> Rank:
        if isinstance(run, StackedRun):
            fewest, has_collapsed = min(run.occupancy), False
        else:
            ordinary = np.delete(run.totals["occupancy"], [*outlying(run.findings)])
            fewest, has_collapsed = ordinary.min(initial=np.inf), run.has_collapsed
        fewest /= min(1.0, self.sample.mean_weight)
        is_healthy = not (has_collapsed or fewest < 0.5 or self._has_duplicates.get(run, {}).get(len(run.history)))
        return Rank(is_healthy, is_healthy and fewest >= self._least_rows, run.history[-1])

    def is_better(self, run: Run, other: Run, margin: float = 0.0) -> bool:
        *health, total = self.rank(other)
        return self.rank(run) > (*health, total + max(margin, 1e-6 * self.weight))

    def _advance_alone(self, run: EMRun, until: int) -> None:
        try:
            while run.stop_reason is None and run.n_passes < until:
                run.receive(self.sample.executor.totals([run.pending], True)[0])
        except (DegenerateFitError, ObservationError) as error:
            self._failure = DegenerateFitError(error.problem if isinstance(error, ObservationError) else str(error))
            run.stop_reason = "unusual"
        for k in collapsed(run.findings):
            if (share := run.totals["occupancy"][k] / run.totals["weight"]) > _SHARE_WORTH_REPORTING:
                self.collapse = (
                    f"In some restarts a component collapsed onto {share:.0%} of the observations, which repeat a "
                    "value. The best restart that did not was kept."
                )

    def advance(self, runs: Sequence[Run], until: int) -> list[Run]:
        """Each to `until` passes. Gives those that have not failed."""
        stacked = [run for run in runs if isinstance(run, StackedRun)]
        advance_together(stacked, until)
        unusual = [*self._best_unusual, *(run for run in stacked if run.stop_reason == "unusual" and run.history)]
        self._best_unusual = sorted(unusual, key=lambda run: run.history[-1])[-1:]
        for run in runs:
            if isinstance(run, EMRun):
                self._advance_alone(run, until)
        return [run for run in runs if run.stop_reason != "unusual"]

    def run(self, runs: Sequence[Run], until: int) -> list[Run]:
        """As `advance`, with the best first and each optimum once."""
        ranked, distinct = sorted(self.advance(runs, until), key=self.rank, reverse=True), []
        for run, ahead in zip(ranked, [None, *ranked], strict=False):
            if ahead is None or self.is_better(ahead, run):
                distinct.append(run)
            else:
                self._n_alike[distinct[-1]] = self.n_alike(distinct[-1]) + 1 + self.n_alike(run)
        return distinct

    def n_alike(self, run: Run) -> int:
        """The other runs that have reached its optimum."""
        return self._n_alike.get(run, 0)

    def checked(self, ranked: list[Run]) -> list[Run]:
        """Ranked again, until the leader is known to have no component twice. Only then is its model needed."""
        while ranked and len(ranked[0].history) not in self._has_duplicates.get(ranked[0], {}):
            self._has_duplicates[ranked[0]] = {len(ranked[0].history): _has_duplicates(ranked[0].model)}
            ranked = sorted(ranked, key=self.rank, reverse=True)
        return ranked

    def require_a_model(self, ranked: Sequence[Run]) -> None:
        if ranked and self.rank(ranked[0]).is_healthy:
            return
        if self._steps is not None:
            raise UnusualDataError
        if self._failure and not (ranked and isinstance(ranked[0], EMRun) and ranked[0].has_collapsed):
            raise self._failure  # What is left has an empty or a repeated component.

    def examine_the_unusual(self, best: Run) -> None:
        """The best of them may have found outliers, or a collapse worth a warning."""
        for unusual in self._best_unusual:
            run = self._general(unusual.model, 0.0)
            if self.advance([run], 4) and run.findings and self.is_better(run, best):
                raise UnusualDataError
