"""EM that jumps ahead, and keeps a jump only if the likelihood did not fall.

On a sample, jumps come from Anderson mixing. On the whole data, the sample does the slow part: its
own EM map, shifted to agree with the whole data's at the current model, is run to its fixed point.
That acts as Newton's method would, with the sample for the curvature, and costs no read.
"""

from typing import Any

import numpy as np

from bigmix.emissions.base import Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.fitting.em import EMRun, Settings, at_unit_weight, collapsed
from bigmix.fitting.subsample import Sample
from bigmix.kernels import anderson
from bigmix.kernels.memory import Floats
from bigmix.models import Model

_GUIDE_STEPS = 30


class _AndersonMixing:
    _rows: Floats | None = None

    def guess(self, point: Floats, image: Floats, scales: Floats) -> Floats | None:
        rows = self._rows = anderson.new_mixers(1, len(point)) if self._rows is None else self._rows
        rows[: anderson.GUESS, : len(point)] = point, image, scales
        anderson.mix(rows, np.zeros(1, np.int64))
        return rows[anderson.GUESS, : len(point)].copy() if rows[anderson.STATE, anderson.HAS_GUESS] else None


def _moved(model: Model, point: Floats | None, rules: Rules) -> Model | None:
    try:
        return None if point is None else model.from_vector(point).with_fixed(model, rules.fixed)
    except BigmixError:
        return None


def _guided(model: Model, plain: Model, sample: Sample, settings: Settings) -> Floats | None:
    def step(current: Any) -> Floats:
        (totals,) = sample.executor.totals([current], True)
        successor = current.updated(*at_unit_weight(totals, settings.rules))[0]
        return successor.with_fixed(plain, plain.latent.of_first_steps).to_vector()[0]

    (origin, scales), current = plain.to_vector(), plain
    mixer, best, least = _AndersonMixing(), None, np.inf
    try:
        shift = origin - step(model)
        for _ in range(_GUIDE_STEPS):
            point, image = current.to_vector()[0], step(current) + shift
            size = (((image - point) / scales) ** 2).sum()
            if size < 3 * least:
                best, least = image, min(size, least)
            if size < 1e-5 * settings.tol or np.abs((image - origin) / scales).max() > anderson.LONGEST_JUMP:
                break
            current = _moved(plain, mixer.guess(point, image, scales), settings.rules) or plain.from_vector(image)
    except BigmixError:  # The sample alone may not support the model.
        pass
    return best


class AcceleratedEM(EMRun):
    """`guide` is a sample of the data that the run runs on. A start that `is_settled` has converged on this data."""

    def __init__(self, start: Model, settings: Settings, guide: Sample | None = None, is_settled: bool = False) -> None:
        super().__init__(start, settings)
        self._guide, self._mixer = guide, _AndersonMixing()
        self._plain: Model | None = None
        self._may_shorten = False
        self._was_slow = is_settled

    def receive(self, totals: Statistics) -> None:
        if self._plain is None or totals["log_likelihood"] >= self.history[-1]:
            before = self.model, self.totals
            super().receive(totals)
            if self.stop_reason == "converged" and self.history[-1] < self.history[-2]:  # By a rounding error.
                self.model, self.totals = before
                self.history.pop()
            return
        self.n_passes += 1
        loss = (self.history[-1] - totals["log_likelihood"]) / totals["weight"]
        if self._was_slow and loss < self.settings.tol:
            self.stop_reason = "converged"
        elif self.n_steps > self.settings.max_iter:
            self.stop_reason = "max_iter"
        plain, self._mixer, shorter = self._plain, _AndersonMixing(), None
        if self._may_shorten:
            shorter = _moved(
                plain, 0.75 * plain.to_vector()[0] + 0.25 * self.pending.to_vector()[0], self.settings.rules
            )
        self.pending, self._plain, self._may_shorten = shorter or plain, shorter and plain, False

    def _has_converged(self, gain: float) -> bool:
        """One small gain may be a poor jump's, or a slow plain step's."""
        was_slow, self._was_slow = self._was_slow, abs(gain) < self.settings.tol
        return self._was_slow and (was_slow or abs(gain) < 1e-3 * self.settings.tol)

    def _advance(self, totals: Statistics) -> None:
        super()._advance(totals)
        plain, self._plain = self.pending, None
        is_settled = self._was_slow and len(self.history) == 1
        if is_settled or self._recentrings or not self.needs_statistics or collapsed(self._pending_findings):
            return
        if self._guide is None:
            image, scales = plain.to_vector()
            point = self._mixer.guess(self.model.to_vector()[0], image, scales)
        else:
            point = _guided(self.model, plain, self._guide, self.settings)
        if (jump := _moved(plain, point, self.settings.rules)) is not None:
            self.pending, self._plain, self._may_shorten = jump, plain, self._guide is not None
