"""Two ways to guess where EM is going: Anderson mixing, and a sample as a surrogate for the whole data."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bigmix.em.em import EMSettings, m_step
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.kernels import anderson
from bigmix.kernels.memory import Floats
from bigmix.models import Model

_SURROGATE_STEPS = 30
_SECANTS = 8
# The share of the way back that a surrogate's step is pulled after a first failed jump, and the factor for each other.
_FIRST_DAMPING = 0.005
_DAMPING_FACTOR = 3


def model_at(point: Floats | None, like: Model, rules: Rules) -> Model | None:
    """Give the model at a point, with the fixed parameters of `like`; or None if there is no such model."""
    if point is None:
        return None
    try:
        return like.from_vector(point).with_fixed(like, rules.fixed)
    except BigmixError:
        return None


class AndersonMixer:
    """Anderson mixing, which extrapolates the last few steps of a fixed-point iteration."""

    def __init__(self) -> None:
        self._rows: Floats | None = None

    def guess(self, point: Floats, next_point: Floats, scales: Floats) -> Floats | None:
        """Remember one step of a map, and guess at its fixed point. It takes two steps to make a guess."""
        size = len(point)
        if self._rows is None:
            self._rows = anderson.new_mixers(1, size)
        self._rows[anderson.POINT, :size] = point
        self._rows[anderson.NEXT_POINT, :size] = next_point
        self._rows[anderson.SCALES, :size] = scales
        anderson.mix(self._rows, 0)
        if not self._rows[anderson.STATE, anderson.HAS_GUESS]:
            return None
        return self._rows[anderson.GUESS, :size].copy()


class _Discrepancy(NamedTuple):
    point: Floats
    shift: Floats
    """Where the whole data's EM step from the point goes, less where the sample's does."""


class _Correction:
    """The discrepancy at any point, by linear interpolation between those that are known."""

    def __init__(self, known: list[_Discrepancy], scales: Floats) -> None:
        self._latest = known[-1]
        self._scales = scales
        moves = np.array([discrepancy.point - self._latest.point for discrepancy in known]) / scales
        lengths = np.linalg.norm(moves, axis=1, keepdims=True) + 1e-300
        self._to_secants = np.linalg.pinv(moves / lengths, rcond=0.05) / lengths.T
        self._changes = np.array([discrepancy.shift - self._latest.shift for discrepancy in known])

    def at(self, point: Floats) -> Floats:
        move = (point - self._latest.point) / self._scales
        return self._latest.shift + move @ self._to_secants @ self._changes


class Surrogate:
    """A sample's EM map, shifted to agree with the whole data's at the current model.

    Running that map to its fixed point acts as Newton's method would, with the sample for the curvature. Along a ridge
    the sample's curvature is mostly noise, so secants from the passes correct it, and a jump that fails is damped as in
    the Levenberg-Marquardt method.
    """

    def __init__(self, sample: Sample, settings: EMSettings) -> None:
        self._sample = sample
        self._settings = settings
        self._damping = 0.0
        self._known: list[_Discrepancy] = []
        """The recent discrepancies. The last is that of the current model."""

    def _sample_step(self, model: Model, plain: Model) -> Floats:
        """Take one EM step on the sample, and give the new model as a point.

        A sample of windows says nothing of how sequences start, so those parameters are taken from `plain`.
        """
        (totals,) = self._sample.executor.totals([model], True)
        successor, _ = m_step(model, totals, self._settings)
        return successor.with_fixed(plain, plain.latent.of_first_steps).to_vector()[0]

    def _discrepancy(self, model: Model, totals: Statistics) -> _Discrepancy:
        """Compare the whole data's EM step from `model` with the sample's, and forget the oldest comparisons."""
        plain, _ = m_step(model, totals, self._settings)
        self._known = self._known[-_SECANTS:]
        return _Discrepancy(model.to_vector()[0], plain.to_vector()[0] - self._sample_step(model, plain))

    def note_current(self, model: Model, totals: Statistics) -> None:
        """Learn from the whole data's totals at the model that the run has kept."""
        with suppress(BigmixError):  # The sample alone may not support the model.
            discrepancy = self._discrepancy(model, totals)
            self._known.append(discrepancy)

    def note_failure(self, jump: Model, totals: Statistics) -> None:
        """Learn from the whole data's totals at a jump that lowered the objective."""
        self._damping = max(_FIRST_DAMPING, _DAMPING_FACTOR * self._damping)
        with suppress(BigmixError):
            discrepancy = self._discrepancy(jump, totals)
            self._known.insert(-1, discrepancy)

    def note_success(self) -> None:
        self._damping /= _DAMPING_FACTOR

    def fixed_point(self, plain: Model) -> Floats | None:
        """Run the corrected map from `plain`, which is the whole data's next model."""
        if not self._known:
            return None
        origin, scales = plain.to_vector()
        correction = _Correction(self._known, scales)
        mixer = AndersonMixer()
        model = plain
        best = None
        least_residual = np.inf
        with suppress(BigmixError):
            for _ in range(_SURROGATE_STEPS):
                point = model.to_vector()[0]
                shift = correction.at(point) - self._damping * (point - origin)
                next_point = self._sample_step(model, plain) + shift

                residual = (((next_point - point) / scales) ** 2).sum()
                if residual < 3 * least_residual:
                    best = next_point
                    least_residual = min(residual, least_residual)
                is_too_far = np.abs((next_point - origin) / scales).max() > anderson.LONGEST_JUMP
                if residual < 1e-5 * self._settings.tol or is_too_far:
                    break

                guess = mixer.guess(point, next_point, scales)
                model = model_at(guess, plain, self._settings.rules) or plain.from_vector(next_point)
        return best
