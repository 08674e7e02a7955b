"""Runs of accelerated EM that take their steps together in compiled code, with no model built between two steps."""

from collections.abc import Sequence

import numpy as np

from bigmix.inference.stacked import StackedSteps
from bigmix.kernels import anderson, runs
from bigmix.kernels.memory import Floats
from bigmix.models import Model

MOST_PASSES = 400
_STOP_REASONS = {runs.RUNNING: None, runs.CONVERGED: "converged", runs.UNUSUAL: "unusual"}


class StackedRuns:
    """One from each of `starts`. `tol` is on the total likelihood."""

    def __init__(self, steps: StackedSteps, starts: Floats, tol: float, least_occupancy: float) -> None:
        (n, self._size), self._steps, self._limits = starts.shape, steps, (tol, least_occupancy)
        self._mixers = np.zeros((n, anderson.ROWS, anderson.width_for(self._size)))
        self._mixers[:, anderson.SCALES], self._mixers[:, anderson.IMAGE, : self._size] = 1.0, starts
        self._states = np.zeros((n, runs.STATE_SIZE), np.int64)
        self._states[:, runs.NEXT] = anderson.IMAGE
        self._history_at = runs.OCCUPANCY + steps.like.n_components
        self._figures = np.ones((n, self._history_at + MOST_PASSES))

    def advance(self, chosen: Sequence["StackedRun"], until: int) -> None:
        steps, mixers, states = self._steps, self._mixers.reshape(-1, self._mixers.shape[2]), self._states
        for first in range(0, len(chosen), len(steps.points)):
            active = np.array([run.number for run in chosen[first : first + len(steps.points)]])
            while n := runs.next_points(active, min(until, MOST_PASSES), mixers, states, steps.points):
                batch, active = steps.step(n), active[:n]
                step = batch.totals, batch.occupancy, batch.images, batch.scales
                runs.receive(active, *step, mixers, states, self._figures, *self._limits)
        for run in chosen:
            stop, run.n_passes, n_kept = states[run.number, : runs.NEXT].tolist()
            run.stop_reason, figures = (
                _STOP_REASONS[stop],
                self._figures[run.number, : self._history_at + n_kept].tolist(),
            )
            run.occupancy, run.history = figures[runs.OCCUPANCY : self._history_at], figures[self._history_at :]

    def model(self, number: int) -> Model:
        return self._steps.like.from_vector(self._mixers[number, anderson.POINT, : self._size])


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
