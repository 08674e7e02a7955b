"""Whole fits: for each group, starts until its best optimum has been found again, and then that to the end.

Every group gets the same random numbers and shares no sum with another, so its answer is its own.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels import anderson, runs
from bigmix.kernels.compiler import as_routine, kernel, routine, step
from bigmix.kernels.groups.e_step import Form, Group, Work, em_step, work_for
from bigmix.kernels.groups.starts import fresh_start, moved_start, some_points
from bigmix.kernels.memory import Floats, Integers, copy, scratch
from bigmix.kernels.simd import MAX_LANES

_mix, _receive = as_routine(anderson.mix), as_routine(runs.receive)

MOST_STARTS = 80
_MOST_PASSES = 200
# If this many starts agree, and one more for two that end far below, there are no more. If one ends close below, or
# if the group has so few rows that chance clusters compete, so many must pass with no better one.
_AGREEING, _PATIENCE, _FEW_ROWS = 3, 14, 300
# In nats: the gain of a step at which a start ends; and the differences between optima that are one, and close.
_TOL, _SAME, _CLOSE = 2e-3, 0.03, 10.0


class Data(NamedTuple):
    """The groups' observed rows, one group after another."""

    values: Floats
    """(features, rows)"""
    weights: Floats
    edges: Integers
    steps: Integers
    """For an HMM: each row's step, counted within its group."""
    spans: Integers
    span_edges: Integers
    """Each sequence's first step and one past its last that is observed; and each group's first sequence."""


class Settings(NamedTuple):
    n_starts: int
    """0 to go by the need, and -1 for plain EM from the points that are given."""
    max_iter: int
    tol: float
    chances: Floats
    least_rows: Floats
    """For each group, the weight of one row, as the group's weights are scaled."""


class _Run(NamedTuple):
    point: Floats
    image: Floats
    scales: Floats
    mixer: Floats
    state: Integers
    figures: Floats
    totals: Floats
    chosen: Integers


@step
def _group(data: Data, g: int) -> Group:
    start, stop = data.edges[g], data.edges[g + 1]
    width = (stop - start + MAX_LANES - 1) // MAX_LANES * MAX_LANES
    spans = data.spans[data.span_edges[g] : data.span_edges[g + 1]]
    values, weights, is_weighted = scratch(len(data.values), width), scratch(1, width), False
    steps = data.steps[start:stop]
    step_weights = np.ones(spans[-1, 1] if len(spans) else 0)
    for c in range(width):
        for i in range(len(values)):
            values[i, c] = data.values[i, min(start + c, stop - 1)]
    for c in range(stop - start):
        weights[0, c], is_weighted = data.weights[start + c], is_weighted or data.weights[start + c] != 1
    c = 0
    for s in range(len(spans)):
        while steps[c] < spans[s, 0]:
            c += 1
        step_weights[spans[s, 0]] = weights[0, c]
    return Group(values, stop - start, weights, is_weighted, steps, spans, step_weights)


@step
def _fewest(run: _Run, k: int) -> float:
    fewest = np.inf
    for j in range(k):
        fewest = min(run.figures[0, j], fewest)
    return fewest


@routine
def _advance(
    form: Form, group: Group, work: Work, run: _Run, tol: float, most: int, bar: float, least: float, is_plain: bool
) -> float:
    """EM from `run.point`. It stops early if it would not pass `bar`. Gives the last likelihood, or NaN."""
    size, mixer, state, k = run.point.shape[1], run.mixer, run.state, form.k
    state[:], mixer[anderson.STATE] = 0, 0.0
    copy(run.point[0], mixer[anderson.IMAGE])
    while state[0, runs.STOP] == runs.RUNNING and state[0, runs.N_PASSES] < most:
        run.totals[0] = em_step(form, group, work, run.point, run.image, run.scales)
        state[0, runs.WAS_SLOW] |= is_plain  # Plain EM stops at its first small gain.
        given = run.totals, work.counts.reshape(1, k), run.image, run.scales, mixer, state, run.figures
        if _receive(run.chosen, *given, tol, 1e-3 * least, run.chosen) and not is_plain:
            _mix(mixer, run.chosen)
        copy(
            mixer[anderson.GUESS if mixer[anderson.STATE, anderson.HAS_GUESS] else anderson.IMAGE, :size], run.point[0]
        )
        last = k + state[0, runs.N_KEPT] - 1
        so_far = run.figures[0, last]
        if last > k + 3 and so_far + 15 * (so_far - run.figures[0, last - 2]) < bar - _SAME:
            break
        if last > k and bar - 0.2 < so_far < bar and bar - so_far < so_far - run.figures[0, last - 1]:
            return bar - _SAME / 2  # It is closing in on that optimum.
    copy(mixer[anderson.POINT, :size], run.point[0])
    is_sound = state[0, runs.STOP] != runs.UNUSUAL and _fewest(run, k) >= 0.5 * least
    return run.figures[0, k + state[0, runs.N_KEPT] - 1] if is_sound else np.nan


@step
def _search(
    form: Form, group: Group, work: Work, run: _Run, settings: Settings, row: float, best_point: Floats
) -> bool:
    """Gives whether any start ended with no floor needed. As in `Restarts`, one that is well founded comes first."""
    count, k = group.n_rows, form.k
    points, occupancy, is_few = some_points(form, group.values, count), np.ones(k), count < _FEW_ROWS
    best, is_well_founded, n_alike, n_far, latest, is_contested = -np.inf, False, 0, 0, 0, is_few
    for number in range(1 if k == 1 else settings.n_starts or MOST_STARTS):
        is_clear = n_alike >= _AGREEING + n_far // 2 and not is_contested
        if not settings.n_starts and (is_clear or number > latest + _PATIENCE * (1 + is_few)):
            break
        if number <= _AGREEING or number % (4 if is_contested else 2) == 0 or best == -np.inf:
            fresh_start(form, points, number, settings.chances[number], run.point)
        else:
            moved_start(form, group.values, count, best_point, occupancy, number, settings.chances[number], run.point)
        found = _advance(form, group, work, run, _TOL, _MOST_PASSES, best if is_well_founded else -np.inf, row, False)
        is_founded = _fewest(run, k) >= (len(group.values) + 1.5) * row
        is_alike = is_founded == is_well_founded and abs(found - best) < _SAME
        is_far = abs(found - best) > _CLOSE
        n_alike, n_far = n_alike + is_alike, n_far + (is_far and number > 0)
        is_contested = is_contested or not (is_alike or is_far)
        if found == found and (is_founded > is_well_founded or (is_founded == is_well_founded and found > best)):
            latest, n_alike = (latest, n_alike) if is_alike else (number, 1)
            best, is_well_founded = found, is_founded
            copy(run.point[0], best_point)
            copy(run.figures[0, :k], occupancy)
    return best > -np.inf


@kernel
def fit_groups(form: Form, data: Data, settings: Settings, points: Floats, totals: Floats, stops: Integers) -> None:
    """Fill each group's point, its log-likelihood and why it stopped. One that needs a floor stops as `UNUSUAL`."""
    k, size, is_given = form.k, points.shape[1], settings.n_starts < 0
    mixer = scratch(anderson.ROWS, (max(size, 64) + MAX_LANES - 1) // MAX_LANES * MAX_LANES)
    mixer[anderson.SCALES] = 1.0
    figures, state = scratch(1, k + max(_MOST_PASSES, settings.max_iter) + 2), np.zeros((1, runs.STATE_SIZE), np.int64)
    vectors = scratch(1, size), scratch(1, size), scratch(1, size)
    run = _Run(*vectors, mixer, state, figures, np.zeros(1), np.zeros(1, np.int64))
    for g in range(len(points)):
        group, row, stops[g] = _group(data, g), settings.least_rows[g], runs.UNUSUAL
        work = work_for(form, group)
        if is_given or _search(form, group, work, run, settings, row, points[g]):
            copy(points[g], run.point[0])
            for j in range(k if form.is_chain and not is_given else 0):  # EM would be slow to leave a certain start.
                run.point[0, j] = np.sqrt(0.98 * points[g, j] ** 2 + 0.02 / k)
            tol, most = settings.tol * group.n_rows, settings.max_iter + 1
            totals[g] = _advance(form, group, work, run, tol, most, -np.inf, row, is_given)
            stops[g] = state[0, runs.STOP]
            copy(run.point[0], points[g])
