"""Runs of the compiled loop on a sample. They take their steps together, and no model is built between two steps."""

from collections.abc import Sequence

import numpy as np

from bigmix.em.compiled.e_step import StackEStep
from bigmix.emissions.base import Finding
from bigmix.emissions.covariance.floor import exact_findings
from bigmix.kernels import anderson
from bigmix.kernels.em import loop
from bigmix.kernels.em.stack import Anchors
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Model

MOST_PASSES = 400
_STOP_REASONS = {loop.RUNNING: None, loop.CONVERGED: "converged", loop.UNUSUAL: "unusual"}


class Cohort:
    """The arrays of runs that were started together, one from each of `starts`. `tol` is on the total objective."""

    def __init__(self, e_step: StackEStep, starts: Floats, tol: float, least_occupancy: float) -> None:
        n_runs, size = starts.shape
        self._e_step = e_step
        self._size = size
        self._has_floors = bool(e_step.rules.rounding_floors.any())
        self._limits = loop.Limits(MOST_PASSES, float(tol), float(least_occupancy), is_plain=False)
        self._runs = loop.Runs(
            mixers=anderson.new_mixers(n_runs, size),
            states=np.zeros((n_runs, loop.STATE_SIZE), np.int64),
            occupancy=np.zeros((n_runs, e_step.layout.n_components)),
            histories=np.empty((n_runs, MOST_PASSES)),
            objectives=np.empty((n_runs, MOST_PASSES)),
            anchors=self._new_anchors(n_runs),
        )
        self._runs.mixers[anderson.NEXT_POINT :: anderson.ROWS, :size] = starts

    def _new_anchors(self, n_runs: int) -> Anchors:
        """Allocate for each run what the stack has for each model."""
        capacity = self._e_step.capacity
        shapes = (part.shape for part in self._e_step.stack.anchors)
        return Anchors._make(np.zeros((n_rows // capacity * n_runs, width)) for n_rows, width in shapes)

    def _advance_stack(self, active: Integers, limits: loop.Limits) -> None:
        layout = self._e_step.layout
        stack = self._e_step.stack
        n_models = loop.select_runs(stack, self._runs, active, limits.max_passes)
        loop.load_points(layout, stack, n_models)
        while n_models:
            self._e_step.expect(n_models)
            n_models = loop.advance_runs(layout, self._e_step.rules, stack, self._runs, active, n_models, limits)

    def advance(self, runs: Sequence["CompiledRun"], until: int) -> None:
        """Advance some of its runs until they stop or have had this many passes."""
        limits = self._limits._replace(max_passes=min(until, MOST_PASSES))
        numbers = np.array([run.number for run in runs])
        for first in range(0, len(runs), self._e_step.capacity):
            self._advance_stack(numbers[first : first + self._e_step.capacity], limits)

        for run in runs:
            state = self._runs.states[run.number].tolist()
            run.stop_reason = _STOP_REASONS[state[loop.STOP_REASON]]
            run.n_passes = state[loop.N_PASSES]
            run.history = self._runs.histories[run.number, : state[loop.N_KEPT]].tolist()
            run.objectives = self._runs.objectives[run.number, : state[loop.N_KEPT]].tolist()
            run.least_occupancy = min(self._runs.occupancy[run.number].tolist())
            if self._has_floors and run.history:
                run.findings = self._exact_findings(run.number)

    def _point(self, number: int) -> Floats:
        return self._runs.mixers[number * anderson.ROWS + anderson.POINT, : self._size]

    def model(self, number: int) -> Model:
        return self._e_step.like.from_vector(self._point(number))

    def occupancy(self, number: int) -> Floats:
        return self._runs.occupancy[number]

    def _exact_findings(self, number: int) -> list[Finding]:
        """Report the Gaussians of a run that rest on the floors of their rounding."""
        layout = self._e_step.layout
        variances = self._point(number)[layout.entry_places[:, : layout.n_features]]
        return exact_findings(variances, self.occupancy(number), self._e_step.rules.rounding_floors)


class CompiledRun:
    """One run of a cohort. It reads like an `AcceleratedEM`, but stops as "unusual" where that would warn."""

    def __init__(self, cohort: Cohort, number: int) -> None:
        self.cohort = cohort
        self.number = number
        self.history: list[float] = []
        self.objectives: list[float] = []
        self.findings: list[Finding] = []
        self.least_occupancy = 0.0
        self.stop_reason: str | None = None
        self.n_passes = 0
        self._model: Model | None = None
        self._n_kept_at_model = 0

    @property
    def objective(self) -> float:
        return self.objectives[-1]

    @property
    def model(self) -> Model:
        """The last model whose likelihood is known. It is built only when it is asked for."""
        if self._model is None or self._n_kept_at_model != len(self.history):
            self._model = self.cohort.model(self.number)
            self._n_kept_at_model = len(self.history)
        return self._model


@np.errstate(all="ignore")
def advance_together(runs: Sequence[CompiledRun], until: int) -> None:
    """Advance each run until it stops or has had this many passes."""
    by_cohort: dict[Cohort, list[CompiledRun]] = {}
    for run in runs:
        if run.stop_reason is None and run.n_passes < until:
            by_cohort.setdefault(run.cohort, []).append(run)
    for cohort, members in by_cohort.items():
        cohort.advance(members, until)
