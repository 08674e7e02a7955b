"""Runs of accelerated EM that take their steps together, as vectors, with no model built between two steps."""

import math
from collections.abc import Sequence

import numpy as np

from bigmix.fitting.acceleration import AndersonMixing, has_converged
from bigmix.inference.stacked import StackedSteps
from bigmix.kernels.memory import Floats
from bigmix.models import Model


class StackedRun:
    """As `AcceleratedEM`, but it stops as "unusual" where a component collapses or empties. `weight` is the data's."""

    def __init__(self, like: Model, start: Floats, tol: float, weight: float) -> None:
        self._like, self._tol, self._weight = like, tol, weight
        self._point = self.pending = start
        self._model: Model | None = None
        self._plain: Floats | None = None
        self._mixer, self._was_slow = AndersonMixing(len(start)), False
        self.history: list[float] = []
        self.occupancy = np.empty(0)
        self.stop_reason: str | None = None
        self.n_passes = 0

    @property
    def model(self) -> Model:
        self._model = self._model or self._like.from_vector(self._point)
        return self._model

    def receive(self, total: float, occupancy: Floats, image: Floats, scales: Floats) -> None:
        """The step from `pending`, whose `total` is NaN if the step is unusual."""
        self.n_passes += 1
        gain = (total - self.history[-1]) / self._weight if self.history else math.inf
        if self._plain is not None and not gain >= 0:
            self.pending, self._plain = self._plain, None
            self._mixer.forget()
            self.stop_reason = "converged" if self._was_slow and -gain < self._tol else None
            return
        if math.isnan(total):
            self.stop_reason = "unusual"
            return
        self._point, self._model, self.occupancy = self.pending, None, occupancy
        self.history.append(total)
        if has_converged(gain, self._was_slow, self._tol):
            self.stop_reason = "converged"
            return
        jump, self._was_slow = self._mixer.guess(self._point, image, scales), abs(gain) < self._tol
        self.pending, self._plain = (image, None) if jump is None else (jump, image)


def advance_together(runs: Sequence[StackedRun], steps: StackedSteps, until: int, least_occupancy: float) -> None:
    while active := [run for run in runs if run.stop_reason is None and run.n_passes < until][: steps.n_at_once]:
        totals, occupancy, images, scales = steps.step(np.array([run.pending for run in active]))
        is_usual = np.isfinite(totals + np.add.reduce(images, 1)) & (np.minimum.reduce(occupancy, 1) > least_occupancy)
        for s, total in enumerate(np.where(is_usual, totals, np.nan).tolist()):
            active[s].receive(total, occupancy[s], images[s], scales[s])
