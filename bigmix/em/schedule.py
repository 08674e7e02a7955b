"""The search for the best model of one form, all of it on samples: how many starts there are, and which go on.

Starts race in stages, and after each stage only the best few go on. The winner is improved by split and merge, and then
polished on the large sample, where it may also move components to peaks that it has missed.

Every `until` counts a run's passes from its start, and not from the stage before.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from bigmix.em.compiled.layout import is_compiled_family
from bigmix.em.compiled.runs import MOST_PASSES
from bigmix.em.em import EMSettings
from bigmix.em.initialise import Guess, Initialiser
from bigmix.em.peaks import Peak, is_among
from bigmix.em.restarts import Restarts, Run, UnusualDataError, cost_per_row
from bigmix.em.split_merge import crossings, peak_moves, peaks_missed_by, split_merge_moves, starts_beside
from bigmix.em.subsample import Sample
from bigmix.models import Model

_LEAST_WAVE = 3
_MOST_STARTS = 36
# The multiply-adds of one EM step of every start together: those of a pass over the data, within these bounds.
_LEAST_BUDGET = 8e6
_MOST_BUDGET = 4e8
# A regression takes the general loop, so its steps are dear; and it is on few rows that it has many optima.
_REGRESSION_BUDGET = 2e7
# What a start costs beside its steps, in the same unit.
_OVERHEAD = 1e5
# An HMM's starts differ in how long states last, too.
_HMM_EFFORT = 16

# The passes that a start has had by the end of its short, medium and long run.
_SHORT_RUN = 8
_MEDIUM_RUN = 30
_LONG_RUN = 100

_MOST_MOVES = 16
# In nats for each parameter. After a move that gains less, only the sample's chance features are left.
_LEAST_GAIN = 0.03
# A model with a component at a peak is worth improving if it trails by less than so many times the peak's gain.
_REACH_OF_PEAK = 12


class _Shortlist(NamedTuple):
    runs: list[Run]
    """The best comes first."""
    is_settled: bool
    """Whether there can be little doubt of the first."""


def _has_hope(restarts: Restarts, run: Run, leader: Run) -> bool:
    """Whether a run would catch up with the leader in fifty steps at its recent pace."""
    if not restarts.rank(leader).is_well_founded:
        return True
    if run.stop_reason:
        pace = 0.0
    elif len(run.history) < 3:
        pace = np.inf
    else:
        pace = (run.objective - run.objectives[-3]) / 2
    return restarts.merit(run) + 50 * pace >= restarts.merit(leader)


def _race_the_leaders(
    restarts: Restarts, runs: Sequence[Run], count: int, until: int, earlier: Sequence[Run] = ()
) -> list[Run]:
    """Advance those of the first `count` ranked runs that may still win, and rank them with the `earlier` ones.

    While none is healthy, the next `count` runs get their turn.
    """
    ranked = list(earlier)
    for first in range(0, len(runs), count):
        heat = runs[first : first + count]
        leader = max([*ranked[:1], heat[0]], key=restarts.rank)
        restarts.advance([run for run in heat if _has_hope(restarts, run, leader)], until)
        ranked = restarts.race([*ranked, *heat], until=0)  # It only ranks them, and drops those that failed.
        if ranked and restarts.rank(ranked[0]).is_healthy:
            break
    return ranked


def _final_race(restarts: Restarts, runs: Sequence[Run], count: int, until: int) -> list[Run]:
    """Race the leaders, and make sure that the winner can be the answer."""
    ranked = restarts.checked_for_twins(_race_the_leaders(restarts, runs, count, until))
    restarts.require_a_model(ranked)
    return ranked


def _run_alone(restarts: Restarts, runs: Sequence[Run], until: int) -> Run:
    """Take a single new run to its end. `runs` holds it, as `begin` or `resume` gave it.

    One pass comes first, since a race ranks runs by their likelihoods.
    """
    evaluated = restarts.race(runs, until=1)
    return _final_race(restarts, evaluated, count=1, until=until)[0]


def _after_best_move(restarts: Restarts, best: Run, guesses: Iterable[Guess], tol: float) -> Run:
    """Try some moves from the best model. Give the finished run of the best one if it is ahead, and else `best`."""
    runs = restarts.race(restarts.begin(guesses, tol), _SHORT_RUN)
    runs = restarts.race([run for run in runs[:3] if _has_hope(restarts, run, best)], 2 * _SHORT_RUN)
    runs = restarts.race([run for run in runs[:2] if _has_hope(restarts, run, best)], _MEDIUM_RUN + _SHORT_RUN)
    if not runs or not restarts.is_better(runs[0], best):
        return best
    finished = restarts.checked_for_twins(restarts.race(runs[:1], _LONG_RUN))
    return max([best, *finished], key=restarts.rank)


def _most_moves(restarts: Restarts) -> int:
    n_components = restarts.initialiser.neutral.n_components
    if n_components == 1 or restarts.initialiser.fixed:
        return 0
    return min(2 * n_components, _MOST_MOVES)


def _improved(restarts: Restarts, best: Run, tol: float, n_moves: int, may_cross: bool = False) -> Run:
    """Split and merge components for as long as that gains enough."""
    least_gain = _LEAST_GAIN * restarts.initialiser.neutral.n_parameters * restarts.sample.mean_weight
    for _ in range(_most_moves(restarts)):
        guesses = split_merge_moves(restarts, best.model, n_moves)
        if may_cross:
            guesses = chain(guesses, crossings(restarts, best.model))
        before = best
        best = _after_best_move(restarts, before, guesses, tol)
        if not restarts.is_better(best, before, least_gain):
            break
    return best


def _best_with_peak(restarts: Restarts, best: Run, peaks: Sequence[Peak]) -> Run:
    """Move a component of the best model to one of the peaks, and rearrange the others. Give the better model."""
    tol = 1e-6
    runs = restarts.race(restarts.begin(peak_moves(restarts, best.model, peaks), tol), _SHORT_RUN)
    runs = restarts.race(runs[:2], 2 * _SHORT_RUN)
    if not runs or restarts.merit(runs[0]) + _REACH_OF_PEAK * peaks[0].gain < restarts.merit(best):
        return best
    # A component that has left its peak again shows that the peak is a misfit of shape, and no cluster.
    if not restarts.is_better(runs[0], best) and is_among(peaks[0], peaks_missed_by(restarts, runs[0])):
        return best

    runs = restarts.checked_for_twins(restarts.race(runs[:1], _LONG_RUN))
    if not runs:
        return best
    moved = runs[0]
    if not restarts.initialiser.untrained.side_columns:
        moved = _after_best_move(restarts, moved, starts_beside(restarts, peaks[0]), tol)
    moved = _improved(restarts, moved, tol, n_moves=6, may_cross=True)
    return moved if restarts.is_better(moved, best) else best


def _with_peaks(restarts: Restarts, best: Run) -> Run:
    """Move components to the peaks that the model explains badly, for as long as that gains."""
    for _ in range(_most_moves(restarts)):
        peaks = peaks_missed_by(restarts, best)
        moved = _best_with_peak(restarts, best, peaks) if peaks else best
        if moved is best:
            break
        best = moved
    restarts.examine_the_unusual(best)
    return best


def _is_certain(restarts: Restarts, run: Run, wave: int) -> bool:
    """Whether many starts have reached this optimum, and quickly.

    Where EM is slow, components overlap, and the optimum that most starts reach is often not the best.
    """
    passes = sorted(restarts.passes_to_optimum(run))
    # Rounding decides which of them leads, and some had poor starts, so the quickest quarter tells how quick EM is.
    is_quick = run.stop_reason is not None and passes[len(passes) // 4] <= _SHORT_RUN + 2
    return is_quick and restarts.rank(run).is_well_founded and len(passes) > max(2, wave // 2)


def _best_on_more_data(restarts: Restarts, candidates: Sequence[Run]) -> Run:
    """Choose among the small sample's best runs on the large sample, and improve the winner there."""
    tol = 1e-6
    runs = restarts.resume((run.model.softened() for run in candidates), tol)
    runs = restarts.race(runs, until=3)
    runs = _race_the_leaders(restarts, runs, count=3, until=_MEDIUM_RUN)
    best = _final_race(restarts, runs[:1], count=1, until=2 * _MEDIUM_RUN)[0]
    best = _improved(restarts, best, tol, n_moves=6, may_cross=True)
    restarts.examine_the_unusual(best)
    return best


@dataclass(frozen=True)
class _Search:
    """Many starts run on the small sample, and the best go on to the large one."""

    initialiser: Initialiser
    small: Sample
    large: Sample
    n_rows: float
    """The size of the whole data."""
    settings: EMSettings
    seed: int
    n_init: int | None

    def _budget(self, cost: int) -> float:
        """Give the multiply-adds that one step of all starts may take, from the `cost` of a row."""
        if self.small.is_of_regression:
            return _REGRESSION_BUDGET
        if not is_compiled_family(self.initialiser.neutral):  # The other families have more optima.
            return _MOST_BUDGET
        effort = _HMM_EFFORT if self.small.is_of_sequences else 1
        return min(max(self.n_rows * cost * effort, _LEAST_BUDGET), _MOST_BUDGET)

    def _n_starts(self) -> int:
        if self.initialiser.neutral.n_components == 1:
            return 1
        if self.n_init:
            return self.n_init
        cost = cost_per_row(self.initialiser.neutral, self.small)
        affordable = int(self._budget(cost) // (len(self.small.values) * cost + _OVERHEAD))
        return min(max(affordable, 2 * _LEAST_WAVE), _MOST_STARTS)

    def _best_starts(self, restarts: Restarts) -> _Shortlist:
        """Try starts in waves, until the best optimum has been found again and again."""
        rng = np.random.default_rng(self.seed)
        n_starts = self._n_starts()
        wave = min(max(_LEAST_WAVE, math.ceil(n_starts / 2)), _MOST_STARTS)
        tol = 1e-7 if self.small.is_whole else 1e-5
        ranked: list[Run] = []
        for first in range(0, n_starts, wave):
            numbers = range(first, min(first + wave, n_starts))
            guesses = (self.initialiser.start(self.small, number, rng) for number in numbers)
            runs = restarts.race(restarts.begin(guesses, tol), _SHORT_RUN)
            ranked = _race_the_leaders(restarts, runs, count=max(2, wave // 2), until=_MEDIUM_RUN, earlier=ranked)
            ranked = ranked[:_MOST_STARTS]
            if ranked and not self.n_init and _is_certain(restarts, ranked[0], wave):
                break

        is_thorough = n_starts > 8
        best, *others = _final_race(restarts, ranked, count=3 if is_thorough else 2, until=_LONG_RUN)
        is_settled = _is_certain(restarts, best, wave) and self.small.speaks_for(self.n_rows)
        if is_settled:
            others = []
        else:
            best = _improved(restarts, best, tol, n_moves=5 if is_thorough else 3)
        restarts.examine_the_unusual(best)
        return _Shortlist([best, *others[:2]], is_settled)

    def _single_start(self, restarts: Restarts) -> Model:
        guess = self.initialiser.start(self.small, 0, np.random.default_rng(self.seed))
        if self.small.is_whole:
            until = min(self.settings.max_iter + 1, MOST_PASSES)
            return _run_alone(restarts, restarts.begin([guess], self.settings.tol), until).model
        model = _run_alone(restarts, restarts.begin([guess], 1e-5), _LONG_RUN).model
        return model.softened().with_values(self.initialiser.fixed)

    def _polished(self, restarts: Restarts, model: Model) -> Run:
        """Run to the end on the large sample, and to the last digits if that is the whole data."""
        tol = 1e-7
        until = _MEDIUM_RUN
        if self.large.is_whole:
            tol = 1e-10 if self.small.is_whole else 1e-8
            if self.settings.tol > 0:
                tol = min(tol, self.settings.tol)
            until = MOST_PASSES
        return _run_alone(restarts, restarts.resume([model], tol), until)

    def run(self, may_compile: bool) -> Model:
        on_small = Restarts(self.initialiser, self.small, self.settings, may_compile)
        if self.n_init == 1:
            return self._single_start(on_small)
        shortlist = self._best_starts(on_small)

        on_large = on_small
        model = shortlist.runs[0].model
        if self.large is not self.small:
            on_large = on_small.on(self.large)
            model = model.softened() if shortlist.is_settled else _best_on_more_data(on_large, shortlist.runs).model
        best = self._polished(on_large, model)
        with_peaks = _with_peaks(on_large, best)
        if with_peaks is not best:
            best = self._polished(on_large, with_peaks.model)

        model = best.model if self.large.is_whole else best.model.softened()
        return model.with_values(self.initialiser.fixed)


def best_of_restarts(
    initialiser: Initialiser,
    small: Sample,
    large: Sample,
    n_rows: float,
    settings: EMSettings,
    seed: int,
    n_init: int | None,
) -> Model:
    """Find the best model on a small and a large sample of data that has `n_rows` rows."""
    search = _Search(initialiser, small, large, n_rows, settings, seed, n_init)
    try:
        return search.run(may_compile=True)
    except UnusualDataError:
        return search.run(may_compile=False)
