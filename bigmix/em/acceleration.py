"""EM that jumps ahead, and keeps a jump only if the likelihood did not fall.

On a sample, jumps come from Anderson mixing. On the whole data, the sample does the slow part: its
own EM map, shifted to agree with the whole data's at the current model, is run to its fixed point.
That acts as Newton's method would, with the sample for the curvature, and costs no read. Along a
ridge the sample's curvature is mostly noise, so secants from the passes correct it, and a jump that
fails is damped as in the Levenberg-Marquardt method.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from bigmix.em.em import EMRun, Settings, at_unit_weight, collapsed
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.kernels import anderson
from bigmix.kernels.memory import Floats
from bigmix.models import Model

_GUIDE_STEPS, _SECANTS, _RETRIES = 30, 8, 2
# The share of the way back that a guided step is pulled, after a first failed jump; and the factor for each later one.
_FIRST_DAMPING, _DAMPING_FACTOR = 0.005, 3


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


class _Guide:
    """The sample's EM map, corrected by what the passes so far have shown of the whole data's."""

    def __init__(self, sample: Sample, settings: Settings) -> None:
        self._sample, self._settings, self.damping = sample, settings, 0.0
        self._known: list[tuple[Floats, Floats]] = []
        """Points, each with the whole data's image less the sample's. The last is that of the current model."""

    def _step(self, model: Any, plain: Model) -> Floats:
        (totals,) = self._sample.executor.totals([model], True)
        successor = model.updated(*at_unit_weight(totals, self._settings.rules))[0]
        return successor.with_fixed(plain, plain.latent.of_first_steps).to_vector()[0]

    def learn(self, model: Model, totals: Statistics, is_current: bool) -> None:
        with suppress(BigmixError):
            plain = model.updated(*at_unit_weight(totals, self._settings.rules))[0]
            self._known = self._known[-_SECANTS:]
            pair = model.to_vector()[0], plain.to_vector()[0] - self._step(model, plain)
            self._known.insert(len(self._known) if is_current else -1, pair)

    def fixed_point(self, plain: Model) -> Floats | None:
        if not self._known:
            return None
        (origin, scales), current, (start, shift) = plain.to_vector(), plain, self._known[-1]
        moves, changes = (np.array(self._known) - [start, shift]).swapaxes(0, 1)
        lengths = np.linalg.norm(moves / scales, axis=1, keepdims=True) + 1e-300
        shares = np.linalg.pinv(moves / scales / lengths, rcond=0.05) / lengths.T
        mixer, best, least = _AndersonMixing(), None, np.inf
        with suppress(BigmixError):  # The sample alone may not support the model.
            for _ in range(_GUIDE_STEPS):
                point = current.to_vector()[0]
                correction = shift + (point - start) / scales @ shares @ changes - self.damping * (point - origin)
                image = self._step(current, plain) + correction
                size = (((image - point) / scales) ** 2).sum()
                if size < 3 * least:
                    best, least = image, min(size, least)
                if size < 1e-5 * self._settings.tol or np.abs((image - origin) / scales).max() > anderson.LONGEST_JUMP:
                    break
                guess = mixer.guess(point, image, scales)
                current = _moved(plain, guess, self._settings.rules) or plain.from_vector(image)
        return best


class AcceleratedEM(EMRun):
    """`guide` is a sample of the data that the run runs on. A start that `is_settled` has converged on this data."""

    def __init__(self, start: Model, settings: Settings, guide: Sample | None = None, is_settled: bool = False) -> None:
        super().__init__(start, settings)
        self._guide, self._mixer = _Guide(guide, settings) if guide else None, _AndersonMixing()
        self._plain: Model | None = None
        self._retries = 0
        self._was_slow = is_settled

    def receive(self, totals: Statistics) -> None:
        if self._plain is None or totals["log_likelihood"] >= self.history[-1]:
            before = self.model, self.totals
            if self._guide and self._plain:
                self._guide.damping /= _DAMPING_FACTOR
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
        plain, point, self._mixer = self._plain, None, _AndersonMixing()
        if self._guide and not self.stop_reason:
            self._guide.damping = max(_FIRST_DAMPING, _DAMPING_FACTOR * self._guide.damping)
            self._guide.learn(self.pending, totals, False)
            point = self._guide.fixed_point(plain) if self._retries else None
        jump = _moved(plain, point, self.settings.rules)
        self.pending, self._plain, self._retries = jump or plain, jump and plain, self._retries - 1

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
            self._guide.learn(self.model, totals, True)
            point = self._guide.fixed_point(plain)
        if (jump := _moved(plain, point, self.settings.rules)) is not None:
            self.pending, self._plain, self._retries = jump, plain, _RETRIES
