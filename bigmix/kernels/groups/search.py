"""Whole fits: for each group, starts until its best optimum has been found again, and then that to the end.

Every group gets the same random numbers and shares no sum with another, so its answer is its own.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels import anderson, runs
from bigmix.kernels.compiler import as_step, kernel, step
from bigmix.kernels.groups.e_step import Form, Group, Work, em_step, work_for
from bigmix.kernels.groups.starts import fresh_start, moved_start, some_points
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import MAX_LANES

_mix, _receive = as_step(anderson.mix), as_step(runs.receive)

MOST_STARTS = 60
_MOST_PASSES = 200
# If this many starts agree, and none differs, there are no more. Otherwise so many must pass with no better one.
_AGREEING, _PATIENCE = 3, 14
# In nats: the gain of a step at which a start ends, and the difference within which two optima are one.
_TOL, _SAME = 2e-3, 0.03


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
    width, spans = (
        (stop - start + MAX_LANES - 1) // MAX_LANES * MAX_LANES,
        data.spans[data.span_edges[g] : data.span_edges[g + 1]],
    )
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
    return Group(values, weights, is_weighted, steps, spans, step_weights)


@step
def _advance(
    form: Form, group: Group, work: Work, run: _Run, tol: float, most: int, bar: float, least: float, is_plain: bool
) -> float:
    """EM from `run.point`. It stops early if it would not reach `bar`. Gives the last likelihood, or NaN."""
    size, mixer, state, k = run.point.shape[1], run.mixer, run.state, form.k
    state[:], mixer[anderson.STATE, :3], mixer[anderson.IMAGE, :size] = 0, 0.0, run.point[0]
    while state[0, runs.STOP] == runs.RUNNING and state[0, runs.N_PASSES] < most:
        run.totals[0] = em_step(form, group, work, run.point, run.image, run.scales)
        if is_plain:
            state[0, runs.WAS_SLOW] = 1
        given = run.totals, work.counts.reshape(1, k), run.image, run.scales, mixer, state, run.figures
        if _receive(run.chosen, *given, tol, 1e-3 * least, run.chosen) and not is_plain:
            _mix(mixer, run.chosen)
        run.point[0] = mixer[anderson.GUESS if mixer[anderson.STATE, anderson.HAS_GUESS] else anderson.IMAGE, :size]
        last = k + state[0, runs.N_KEPT] - 1
        if last > k + 3 and run.figures[0, last] + 15 * (run.figures[0, last] - run.figures[0, last - 2]) < bar:
            break
    run.point[0] = mixer[anderson.POINT, :size]
    return np.nan if state[0, runs.STOP] == runs.UNUSUAL else run.figures[0, k + state[0, runs.N_KEPT] - 1]


@kernel
def fit_groups(form: Form, data: Data, settings: Settings, points: Floats, totals: Floats, stops: Integers) -> None:
    """Fill each group's point, its log-likelihood and why it stopped. One that needs a floor stops as `UNUSUAL`."""
    k, size, is_given = form.k, points.shape[1], settings.n_starts < 0
    mixer = scratch(anderson.ROWS, (max(size, 64) + MAX_LANES - 1) // MAX_LANES * MAX_LANES)
    mixer[anderson.SCALES] = 1.0
    figures, state = (
        np.zeros((1, k + max(_MOST_PASSES, settings.max_iter) + 2)),
        np.zeros((1, runs.STATE_SIZE), np.int64),
    )
    run = _Run(
        scratch(1, size), scratch(1, size), scratch(1, size), mixer, state, figures, np.zeros(1), np.zeros(1, np.int64)
    )
    for g in range(len(points)):
        group, count, row = _group(data, g), data.edges[g + 1] - data.edges[g], settings.least_rows[g]
        work, some, occupancy = work_for(form, group), some_points(form, group.values, count), np.ones(k)
        best, is_well_founded, n_alike, n_unlike, latest = -np.inf, False, 0, 0, 0
        n_starts = 0 if is_given else 1 if k == 1 else settings.n_starts or MOST_STARTS
        for number in range(n_starts + 1):
            is_over = not settings.n_starts and n_alike >= _AGREEING and not n_unlike
            is_last = number == n_starts or is_over or (not settings.n_starts and number > latest + _PATIENCE)
            chance = settings.chances[number % len(settings.chances)]
            if is_last and best == -np.inf and not is_given:
                stops[g] = runs.UNUSUAL
                break
            if is_last:
                run.point[0] = points[g]
                if form.is_chain and not is_given:  # EM would be slow to leave a start that is certain.
                    run.point[0, :k] = np.sqrt(0.98 * points[g, :k] ** 2 + 0.02 / k)
            elif number <= _AGREEING or number % 4 == 0 or best == -np.inf:
                fresh_start(form, some, number, chance, run.point)
            else:
                moved_start(form, group.values, count, points[g], occupancy, number, chance, run.point)
            tol, most = (settings.tol * count, settings.max_iter + 1) if is_last else (_TOL, _MOST_PASSES)
            bar = best - _SAME if is_well_founded and not is_last else -np.inf
            found = _advance(form, group, work, run, tol, most, bar, row, is_given)
            is_sound = found == found and figures[0, :k].min() >= 0.5 * row
            if is_last:
                points[g], totals[g], stops[g] = run.point[0], found, state[0, runs.STOP] if is_sound else runs.UNUSUAL
                break
            is_founded = figures[0, :k].min() >= (len(group.values) + 1.5) * row
            is_alike = is_sound and is_founded == is_well_founded and abs(found - best) < _SAME
            n_alike, n_unlike = n_alike + (is_alike or not number), n_unlike + (number > 0 and not is_alike)
            if is_sound and (is_founded > is_well_founded or (is_founded == is_well_founded and found > best)):
                latest = latest if is_alike else number
                best, is_well_founded, points[g], occupancy[:] = found, is_founded, run.point[0], figures[0, :k]
