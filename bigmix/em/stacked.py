"""Runs of accelerated EM that take their steps together in compiled code, with no model built between two steps."""

from collections.abc import Sequence

import numpy as np

from bigmix.kernels import anderson, runs
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.posterior.stacked import StackedSteps

MOST_PASSES = 400
_STOP_REASONS = {runs.RUNNING: None, runs.CONVERGED: "converged", runs.UNUSUAL: "unusual"}


class StackedRuns:
    """One from each of `starts`. `tol` is on the total likelihood."""

    def __init__(self, steps: StackedSteps, starts: Floats, tol: float, least_occupancy: float) -> None:
        (n, self._size), self._steps, self._limits = starts.shape, steps, (tol, least_occupancy)
        self._mixers = anderson.new_mixers(n, self._size)
        self._mixers[anderson.IMAGE :: anderson.ROWS, : self._size] = starts
        self._states, self._kept = np.zeros((n, runs.STATE_SIZE), np.int64), np.empty(n, np.int64)
        self._figures = np.empty((n, steps.like.n_components + MOST_PASSES))

    def advance(self, chosen: Sequence["StackedRun"], until: int) -> None:
        steps, mixers, states, k = self._steps, self._mixers, self._states, self._steps.like.n_components
        for first in range(0, len(chosen), len(steps.points)):
            active = np.array([run.number for run in chosen[first : first + len(steps.points)]])
            while n := runs.next_points(active, min(until, MOST_PASSES), mixers, states, steps.points):
                batch, active = steps.step(n), active[:n]
                step = batch.totals, batch.occupancy, batch.images, batch.scales
                n_kept = runs.receive(active, *step, mixers, states, self._figures, *self._limits, self._kept)
                anderson.mix(mixers, self._kept[:n_kept])
        for run in chosen:
            stop, run.n_passes, n_kept = states[run.number, : runs.N_KEPT + 1].tolist()
            figures = self._figures[run.number, : k + n_kept].tolist()
            run.stop_reason, run.occupancy, run.history = _STOP_REASONS[stop], figures[:k], figures[k:]

    def model(self, number: int) -> Model:
        return self._steps.like.from_vector(self._mixers[number * anderson.ROWS + anderson.POINT, : self._size])


class StackedRun:
    """As an `AcceleratedEM`, but it stops as "unusual" where a component collapses or empties."""

    def __init__(self, together: StackedRuns, number: int) -> None:
        self.together, self.number = together, number
        self.history: list[float] = []
        self.occupancy: list[float] = []
        self.stop_reason: str | None = None
        self.n_passes = 0
        self._models: dict[int, Model] = {}

    @property
    def model(self) -> Model:
        if len(self.history) not in self._models:
            self._models = {len(self.history): self.together.model(self.number)}
        return self._models[len(self.history)]


@np.errstate(all="ignore")
def advance_together(chosen: Sequence[StackedRun], until: int) -> None:
    chosen = [run for run in chosen if run.stop_reason is None and run.n_passes < until]
    for together in dict.fromkeys(run.together for run in chosen):
        together.advance([run for run in chosen if run.together is together], until)
