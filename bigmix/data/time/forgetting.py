"""How much of a long gap is needed. Once a chain has forgotten where it was, further missing steps change nothing."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import dask.array as da
import numpy as np

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import HMM
from bigmix.parameters import log_of

Advances = TypeVar("Advances", bound=Integers | da.Array)

LONG_GAP = 256
"""In steps. No shorter gap is shortened, so lags never reach across one that is."""
_PERIODS = (1, 2, 3, 4, 5, 6, 7, 12, 24, 60, 840)
_ROUNDING = 1e-12
_LONGEST_PATH = 2**14
"""The best paths across a gap are followed for so many steps. Only states that are nearly tied take longer."""
_MOST_STATES_OF_PATHS = 128
KEPT_BY_A_VARYING_CHAIN = 2**15
"""The steps that are kept where the transitions differ by step or by group, and so have no one matrix to test."""

# A fit cannot ask the chain that it has yet to find. But rows tell only of visits that are shorter than all of them.
_KEPT_PER_ROW = 4
_LEAST_KEPT_IN_A_FIT = 1024
_STEPS_OF_A_SMALL_FIT = 2**20


class Shortening(NamedTuple):
    """The length to which long gaps are cut. The default cuts none."""

    n_kept: int | None = None
    period: int = 1
    """Only whole periods are left out, for the sake of a chain that goes round in a circle."""
    path_rate: float | None = None
    """The log-probability that each further step adds to the best path, if that is known."""

    def of(self, advances: Advances) -> Advances:
        if self.n_kept is None:
            return advances
        return np.minimum(advances, self.n_kept + (advances - self.n_kept) % self.period)

    def require_forgotten(self, transition: Floats, n_shortened: int) -> None:
        """Refuse a fitted chain that remembers across so many shortened gaps that they have bent it."""
        if self.n_kept is None or not n_shortened:
            return
        over_kept = np.linalg.matrix_power(transition, self.n_kept)
        as_many_again = _PERIODS[-1] * (self.n_kept // _PERIODS[-1] + 1)
        over_more = over_kept @ np.linalg.matrix_power(transition, as_many_again)
        if n_shortened * np.abs(over_more - over_kept).max() > 1:
            raise BigmixError(
                f"The times have {n_shortened:,} gaps of over {self.n_kept:,} steps, across which the chain still "
                "remembers its state. Give each stretch between them an id of its own, and name that with sequence, "
                "or resample to a longer step."
            )


def _squared(transition: Floats) -> Floats:
    square = transition @ transition
    return square / square.sum(axis=1, keepdims=True)


def _best_of_both(first: Floats, second: Floats) -> Floats:
    """Join the log-probabilities of the best paths across two stretches."""
    best = np.full(first.shape, -np.inf)
    for state in range(len(first)):
        np.maximum(best, first[:, state, None] + second[state], out=best)
    return best


def _path_rate(over_gap: Floats, over_period: Floats) -> float | None:
    """Find what one more period adds to the best paths across a gap, if it adds the same to all."""
    longer = _best_of_both(over_gap, over_period)
    is_possible = np.isfinite(over_gap)
    if not np.array_equal(is_possible, np.isfinite(longer)):
        return None
    gains = longer[is_possible] - over_gap[is_possible]
    if np.ptp(gains) > _ROUNDING * (1 + np.abs(over_gap[is_possible]).max()):
        return None
    return float(gains[0])


def _with_best_paths(transition: Floats, forgotten: Shortening) -> Shortening:
    """Keep more steps, if Viterbi's paths need more to settle than the probabilities do."""
    assert forgotten.n_kept is not None
    if len(transition) > _MOST_STATES_OF_PATHS:
        return forgotten
    over_step = log_of(transition)

    # The best way to pass the time may be a round of several states, even where the chain has no period.
    over_periods = {1: over_step}
    for length in range(2, max(forgotten.period, min(len(transition), 12)) + 1):
        over_periods[length] = _best_of_both(over_periods[length - 1], over_step)
    periods = [period for period in over_periods if period % forgotten.period == 0]

    over_gap = over_step
    n_steps = 1
    while n_steps < max(forgotten.n_kept, _LONGEST_PATH):
        over_gap = _best_of_both(over_gap, over_gap)
        n_steps *= 2
        for period in periods if n_steps >= forgotten.n_kept else ():
            rate = _path_rate(over_gap, over_periods[period])
            if rate is not None:
                return Shortening(n_steps, period, rate / period)
    return forgotten._replace(n_kept=n_steps)


def _until_forgotten(transition: Floats, longest: int) -> Shortening:
    """Square the matrix until more steps no longer change it, or until it spans the `longest` gap."""
    transition = transition / transition.sum(axis=1, keepdims=True)
    over_periods = {period: np.linalg.matrix_power(transition, period) for period in _PERIODS}
    over_gap = transition
    n_steps = 1
    while 2 * n_steps < longest:
        over_gap = _squared(over_gap)
        n_steps *= 2
        for period in _PERIODS if n_steps >= LONG_GAP else ():
            if np.allclose(over_gap @ over_periods[period], over_gap, _ROUNDING, np.finfo(float).tiny):
                return _with_best_paths(transition, Shortening(n_steps, period))
    return Shortening()


@dataclass(frozen=True)
class GapRule:
    """What decides how far the long gaps of a call are shortened."""

    model: HMM | None = None
    is_fit: bool = False

    def shortening(self, n_rows: int, long_advances: Integers) -> Shortening:
        """Choose it for so many rows, which have those long gaps."""
        if not len(long_advances):
            return Shortening()
        longest = int(long_advances.max())
        if self.is_fit or self.model is None:
            most = _KEPT_PER_ROW * n_rows
            per_gap = max(most, _STEPS_OF_A_SMALL_FIT) // len(long_advances)
            return Shortening(max(min(most, per_gap), _LEAST_KEPT_IN_A_FIT), _period_of(self.model))
        if self.model.latent.constant_moves() is None:
            return Shortening(KEPT_BY_A_VARYING_CHAIN, _period_of(self.model))

        shortening = _until_forgotten(self.model.transition, longest)
        limits.REMEMBERED_GAP.require(min(longest, shortening.n_kept or longest))
        return shortening


def _period_of(model: HMM | None) -> int:
    """Give a multiple of any small period that the chain may have. One that can stay in each state has none."""
    return 1 if model is None or model.transition.diagonal().all() else _PERIODS[-1]
