"""EM that jumps ahead, and keeps a jump only if the objective did not fall.

On a sample, jumps come from Anderson mixing. On the whole data they come from a `Surrogate`, and cost no read.
"""

from bigmix.em.em import EMRun, EMSettings, Progress, collapsed
from bigmix.em.jumps import AndersonMixer, Surrogate, model_at
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Statistics
from bigmix.kernels.stopping import has_converged
from bigmix.models import Model

# A surrogate may follow a failed jump with so many shorter ones, before a plain step is taken.
_RETRIES = 2


class AcceleratedEM(EMRun):
    """A run with jumps.

    `surrogate` is a sample of the data that the run runs on. A start that `is_settled` has converged on this data.
    """

    def __init__(
        self, start: Model, settings: EMSettings, surrogate: Sample | None = None, is_settled: bool = False
    ) -> None:
        super().__init__(start, settings)
        self._surrogate = None if surrogate is None else Surrogate(surrogate, settings)
        self._mixer = AndersonMixer()
        self._fallback: Model | None = None
        """While `pending` is a jump: the plain step that it replaced."""
        self._retries_left = 0
        self._was_slow = is_settled
        """Whether the last step gained less than `tol`. For a settled start, that was the search's last step."""

    def _judge(self, step: Progress, totals: Statistics) -> None:
        if self._fallback is not None:
            if not step.gain >= 0:  # It is lower, or NaN.
                self._reject_jump(self._fallback, step.gain, totals)
                return
            if self._surrogate is not None:
                self._surrogate.note_success()

        earlier_model = self.model
        earlier_totals = self.totals
        super()._judge(step, totals)
        if self.stop_reason == "converged" and step.gain < 0:  # It fell by a rounding error.
            # The findings stay: they hold for both models, and a start comes with none.
            self.model = earlier_model
            self.totals = earlier_totals
            self.history.pop()
            self.objectives.pop()

    def _reject_jump(self, plain: Model, gain: float, totals: Statistics) -> None:
        """Drop a jump that lowered the objective. Then stop, try a shorter jump, or go back to the `plain` step."""
        if self._was_slow and has_converged(gain, self._was_slow, self.settings.tol):
            self.stop_reason = "converged"
        elif self.n_steps > self.settings.max_iter:
            self.stop_reason = "max_iter"

        self._mixer = AndersonMixer()
        point = None
        if self._surrogate is not None and self.stop_reason is None:
            self._surrogate.note_failure(self.pending, totals)
            if self._retries_left:
                point = self._surrogate.fixed_point(plain)
        self._retries_left -= 1
        self._propose(plain, model_at(point, plain, self.settings.rules))

    def _propose(self, plain: Model, jump: Model | None) -> None:
        if jump is None:
            self.pending = plain
            self._fallback = None
        else:
            self.pending = jump
            self._fallback = plain

    def _has_converged(self, gain: float) -> bool:
        was_slow = self._was_slow
        self._was_slow = abs(gain) < self.settings.tol
        return has_converged(gain, was_slow, self.settings.tol)

    def _may_jump(self) -> bool:
        """Whether a jump may take the place of the plain step that is pending."""
        is_settled_start = self._was_slow and len(self.history) == 1
        is_recentring = self._n_recentrings_in_step > 0
        is_last_pass = not self.needs_statistics
        return not (is_settled_start or is_recentring or is_last_pass or collapsed(self._pending_findings))

    def _choose_next(self, totals: Statistics) -> None:
        super()._choose_next(totals)
        self._fallback = None
        if not self._may_jump():
            return

        plain = self.pending
        if self._surrogate is None:
            next_point, scales = plain.to_vector()
            point = self._mixer.guess(self.model.to_vector()[0], next_point, scales)
        else:
            self._surrogate.note_current(self.model, totals)
            point = self._surrogate.fixed_point(plain)
        self._retries_left = _RETRIES
        self._propose(plain, model_at(point, plain, self.settings.rules))
