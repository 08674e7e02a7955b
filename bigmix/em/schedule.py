"""The search for the best model of one form, all of it on samples: how many starts there are, and which go on."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from bigmix.em.em import Settings
from bigmix.em.initialise import Initialiser
from bigmix.em.restarts import Restarts, Run, UnusualDataError, cost_per_row
from bigmix.em.split_merge import crossings, split_merge_moves
from bigmix.em.stacked import MOST_PASSES
from bigmix.em.subsample import Sample
from bigmix.emissions.stacks import stack_type
from bigmix.models import Model

_LEAST_WAVE, _MOST_STARTS = 3, 36
# The multiply-adds of one EM step of every start together: those of a pass over the data, or else these.
_LEAST_BUDGET, _MOST_BUDGET = 8e6, 4e8
# A regression has no stack, so its steps are dear; and it is on few rows that it has many optima.
_REGRESSION_BUDGET = 2e7
# What a start costs beside its steps, in the same unit.
_OVERHEAD = 1e5
# An HMM's starts differ in how long states last, too.
_HMM_EFFORT = 16
# The passes that a start has had by the end of its short, medium and long run.
_SHORT_RUN, _MEDIUM_RUN, _LONG_RUN = 8, 30, 100
_MOST_MOVES = 16
# In nats for each parameter. After a move that gains less, only the sample's chance features are left.
_LEAST_GAIN = 0.03


def _has_hope(restarts: Restarts, run: Run, leader: Run) -> bool:
    """Whether it would catch up in fifty steps at its recent pace."""
    recent = run.history[-3:]
    pace = 0.0 if run.stop_reason else np.inf if len(recent) < 3 else (recent[-1] - recent[0]) / 2
    return not restarts.rank(leader).is_well_founded or recent[-1] + 50 * pace >= leader.history[-1]


def _best(restarts: Restarts, runs: Sequence[Run], count: int, until: int, known: Sequence[Run] = ()) -> list[Run]:
    """Advance those of the first `count` that may still win, and then the next, while all of them collapse."""
    finished = list(known)
    for first in range(0, len(runs), count):
        leader = max([*finished[:1], runs[first]], key=restarts.rank)
        hopeful = [run for run in runs[first : first + count] if _has_hope(restarts, run, leader)]
        restarts.advance(hopeful, until)
        finished = restarts.run([*finished, *runs[first : first + count]], 0)
        if finished and restarts.rank(finished[0]).is_healthy:
            break
    return finished


def _finished(restarts: Restarts, runs: Sequence[Run], count: int, until: int) -> list[Run]:
    ranked = restarts.checked(_best(restarts, runs, count, until))
    restarts.require_a_model(ranked)
    return ranked


def _improved(restarts: Restarts, best: Run, tol: float, n_moves: int, may_cross: bool = False) -> Run:
    """Split and merge components for as long as that gains enough."""
    neutral = restarts.initialiser.neutral
    k = neutral.n_components
    for _ in range(0 if k == 1 or restarts.initialiser.fixed else min(2 * k, _MOST_MOVES)):
        moves = split_merge_moves(restarts, best.model, n_moves), crossings(restarts, best.model) if may_cross else ()
        tried = restarts.run(restarts.begin(chain(*moves), tol), _SHORT_RUN)
        for count, until in (3, 2 * _SHORT_RUN), (2, _MEDIUM_RUN + _SHORT_RUN):
            tried = restarts.run([run for run in tried[:count] if _has_hope(restarts, run, best)], until)
        if not tried or not restarts.is_better(tried[0], best):
            break
        before, best = best, max([best, *restarts.checked(restarts.run(tried[:1], _LONG_RUN))], key=restarts.rank)
        if not restarts.is_better(best, before, _LEAST_GAIN * neutral.n_parameters * restarts.sample.mean_weight):
            break
    return best


def _best_starts(restarts: Restarts, n_rows: float, seed: int, n_init: int | None) -> tuple[list[Run], bool]:
    """The best few of many starts, and whether there can be little doubt of the first.

    Starts come in waves, until the best optimum has been found again and again.
    """
    initialiser, sample, rng = restarts.initialiser, restarts.sample, np.random.default_rng(seed)
    cost = cost_per_row(initialiser.neutral, sample)
    budget = np.clip(n_rows * cost * (1 if sample.edges is None else _HMM_EFFORT), _LEAST_BUDGET, _MOST_BUDGET)
    budget = budget if stack_type(initialiser.neutral) else _MOST_BUDGET  # The other families have more optima.
    budget = budget if sample.scores is None else _REGRESSION_BUDGET
    affordable = budget // (len(sample.values) * cost + _OVERHEAD)
    n_starts = n_init or int(np.clip(affordable, 2 * _LEAST_WAVE, _MOST_STARTS))
    n_starts = n_starts if initialiser.neutral.n_components > 1 else 1
    wave, tol = min(max(_LEAST_WAVE, -(-n_starts // 2)), _MOST_STARTS), 1e-7 if sample.is_whole else 1e-5
    ranked: list[Run] = []

    def is_certain(run: Run) -> bool:
        """Where EM is slow, components overlap, and the optimum that most starts reach is often not the best."""
        is_quick = run.stop_reason is not None and run.n_passes <= _SHORT_RUN + 2
        return is_quick and restarts.rank(run).is_well_founded and restarts.n_alike(run) >= max(2, wave // 2)

    for first in range(0, n_starts, wave):
        guesses = (initialiser.start(sample, i, rng) for i in range(first, min(first + wave, n_starts)))
        runs, n_kept = restarts.run(restarts.begin(guesses, tol), _SHORT_RUN), max(2, wave // 2)
        ranked = _best(restarts, runs, n_kept, _MEDIUM_RUN, ranked)[:_MOST_STARTS]
        if ranked and not n_init and is_certain(ranked[0]):
            break
    top, *others = _finished(restarts, ranked, 3 if n_starts > 8 else 2, _LONG_RUN)
    is_settled = is_certain(top) and sample.speaks_for(n_rows)
    top = top if is_settled else _improved(restarts, top, tol, 5 if n_starts > 8 else 3)
    restarts.examine_the_unusual(top)
    return [top, *others[: 0 if is_settled else 2]], is_settled


def _best_on_more_data(restarts: Restarts, candidates: Sequence[Run]) -> Run:
    runs = restarts.run(restarts.resume((run.model.softened() for run in candidates), 1e-6), 3)
    top = _finished(restarts, _best(restarts, runs, 3, _MEDIUM_RUN)[:1], 1, 2 * _MEDIUM_RUN)[0]
    top = _improved(restarts, top, 1e-6, 6, may_cross=True)
    restarts.examine_the_unusual(top)
    return top


def _search(restarts: Restarts, large: Sample, n_rows: float, seed: int, n_init: int | None) -> tuple[Model, list[str]]:
    initialiser, small, settings = restarts.initialiser, restarts.sample, restarts.settings
    if n_init == 1:
        tol, until = (settings.tol, min(settings.max_iter + 1, MOST_PASSES)) if small.is_whole else (1e-5, _LONG_RUN)
        runs = restarts.begin([initialiser.start(small, 0, np.random.default_rng(seed))], tol)
        model = _finished(restarts, restarts.run(runs, 1), 1, until)[0].model
        return model if small.is_whole else model.softened().with_values(initialiser.fixed), []
    candidates, is_settled = _best_starts(restarts, n_rows, seed, n_init)
    model, collapse = candidates[0].model, restarts.collapse
    if large is not small:
        restarts = restarts.on(large)
        model = model.softened() if is_settled else _best_on_more_data(restarts, candidates).model
    tol, until = (1e-10 if small.is_whole else 1e-8, MOST_PASSES) if large.is_whole else (1e-7, _MEDIUM_RUN)
    runs = restarts.resume([model], min(tol, settings.tol or 1) if large.is_whole else tol)
    (best,) = _finished(restarts, restarts.run(runs, 1), 1, until)
    warnings = [collapse] if collapse and restarts.rank(best).is_healthy and small.values.shape[1] == 1 else []
    return (best.model if large.is_whole else best.model.softened()).with_values(initialiser.fixed), warnings


def best_of_restarts(
    initialiser: Initialiser,
    samples: tuple[Sample, Sample],
    n_rows: float,
    settings: Settings,
    seed: int,
    n_init: int | None,
) -> tuple[Model, list[str]]:
    """The best model, and any warning. Many starts run on the smaller sample, and the best go on to the larger."""
    small, large = samples
    try:
        return _search(Restarts(initialiser, small, settings, may_stack=True), large, n_rows, seed, n_init)
    except UnusualDataError:
        return _search(Restarts(initialiser, small, settings, may_stack=False), large, n_rows, seed, n_init)
