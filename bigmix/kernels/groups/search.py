"""Whole fits of small groups. Each tries starts until its best optimum has been found again, and then finishes that.

Every group gets the same random numbers and shares no sum with another, so its answer does not depend on the others.
"""

from typing import NamedTuple

import numba
import numpy as np

from bigmix.kernels import anderson, exact
from bigmix.kernels.bare import bare_routine, bare_step
from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.em import loop
from bigmix.kernels.em.gaussian import raise_to_floors
from bigmix.kernels.em.stack import MODEL_PRIOR, NO_PRIOR, PointLayout, Reference, Stack, StepRules, new_stack
from bigmix.kernels.groups.e_step import Group, GroupScratch, e_step, scratch_for
from bigmix.kernels.groups.moves import fill_moves
from bigmix.kernels.groups.owned import find_owners
from bigmix.kernels.groups.starts import fresh_start, moved_start, seeding_rows
from bigmix.kernels.memory import Floats, Integers, copy, scratch
from bigmix.kernels.simd import MAX_LANES

_least_exact_share = step(exact.least_exact_share)
_gain_by_chance = step(exact.gain_by_chance)

MOST_STARTS = 80
AS_MANY_AS_NEEDED = 0
FROM_GIVEN_POINTS = -1

_MOST_PASSES = 200
# The search ends once this many starts agree, and one more for every two that end far below them.
_AGREEING = 3
# If a start ends close below the best, or the group has so few rows that chance clusters compete, the search is
# contested. It then ends only after this many starts have found nothing better.
_PATIENCE = 14
_FEW_ROWS = 300
# The most moves that are tried from one optimum, beyond one for each component.
_MORE_MOVES = 2
# In nats: the gain of a step at which a start ends, and the distances within which two optima are the same, and close.
_TOL = 2e-3
_SAME = 0.03
_CLOSE = 10.0


class GroupedRows(NamedTuple):
    """The groups' observed rows, one group after another."""

    values: Floats
    """(features, rows)"""
    weights: Floats
    edges: Integers
    """Each group's first row, and the number of rows."""
    steps: Integers
    """For an HMM, each row's step, counted within its group."""
    spans: Integers
    """For an HMM, each sequence's first step, and one past its last that is observed."""
    span_edges: Integers
    """Each group's first sequence, and the number of sequences."""


class SearchSettings(NamedTuple):
    n_starts: int
    """A number; or `AS_MANY_AS_NEEDED`; or `FROM_GIVEN_POINTS`, which is plain EM with no search."""
    max_iter: int
    tol: float
    uniforms: Floats
    """(starts, N_UNIFORMS)"""
    row_weights: Floats
    """For each group, the weight of one row, as the group's weights are scaled."""


class GroupRules(NamedTuple):
    """The `StepRules` of all groups. The arrays have the groups first, and are in each group's scaled units."""

    rounding_floors: Floats
    prior: int
    units: Floats
    strengths: Floats
    ones_imagined: Floats
    reference: Reference
    """It is the same for all groups."""


class _Rank(NamedTuple):
    """How good an optimum is, as in `em.restarts`."""

    is_well_founded: bool
    """Whether every class has enough rows, and none is exact by chance. Such an optimum beats any other."""
    merit: float
    """The objective, less what exact components would gain on any rounded data."""
    has_collapsed: bool
    """Whether a component is exact by chance."""


class _Fitter(NamedTuple):
    """All that a run of EM on one group needs."""

    layout: PointLayout
    rules: StepRules
    group: Group
    row_weight: float
    work: GroupScratch
    stack: Stack
    run: loop.Runs
    active: Integers


@step
def _group_of(rows: GroupedRows, number: int) -> Group:
    start = rows.edges[number]
    n_rows = rows.edges[number + 1] - start
    width = (n_rows + MAX_LANES - 1) // MAX_LANES * MAX_LANES
    values = scratch(len(rows.values), width)
    for c in range(width):
        for i in range(len(values)):
            values[i, c] = rows.values[i, start + min(c, n_rows - 1)]

    weights = scratch(1, width)
    is_weighted = False
    for c in range(n_rows):
        weights[0, c] = rows.weights[start + c]
        is_weighted |= weights[0, c] != 1

    steps = rows.steps[start : start + n_rows]
    spans = rows.spans[rows.span_edges[number] : rows.span_edges[number + 1]]
    step_weights = np.ones(spans[-1, 1] if len(spans) else 0)
    c = 0
    for sequence in range(len(spans)):
        while steps[c] < spans[sequence, 0]:
            c += 1
        step_weights[spans[sequence, 0]] = weights[0, c]
    return Group(values, n_rows, weights, is_weighted, steps, spans, step_weights)


@bare_step
def _least_occupancy(run: loop.Runs) -> float:
    least = np.inf
    for j in range(run.occupancy.shape[1]):
        least = min(run.occupancy[0, j], least)
    return least


@bare_step
def _is_hopeless(history: Floats, last: int, best: float) -> bool:
    """Whether a run would still be below the best after thirty more steps at its recent pace."""
    latest = history[0, last]
    pace = (latest - history[0, max(last - 2, 0)]) / 2
    return last > 3 and latest + 30 * pace < best - _SAME


@bare_step
def _is_closing_in(history: Floats, last: int, best: float) -> bool:
    """Whether a run is nearer to the best than its last step was long, and so bound for the same optimum."""
    latest = history[0, last]
    last_gain = latest - history[0, max(last - 1, 0)]
    return last > 0 and best - 0.2 < latest < best and best - latest < last_gain


@bare_routine
def _run_em(fitter: _Fitter, point: Floats, limits: loop.Limits, best: float) -> float:
    """Run EM from `point`, replace it by the last point kept, and give that one's objective.

    The run ends early if it will not pass the objective `best`. One that is unusual, or in which a class holds less
    than half a row where the `limits` allow no empty one, gives NaN.
    """
    run = fitter.run
    run.states[:] = 0
    run.anchors.variances[:] = 0.0
    run.mixers[anderson.STATE] = 0.0
    copy(point, run.mixers[anderson.NEXT_POINT])
    raise_to_floors(fitter.layout, fitter.rules, run.mixers, np.int64(anderson.NEXT_POINT))

    last = -1
    n_models = len(fitter.active)
    while loop.select(fitter.stack, run, fitter.active, n_models, limits.max_passes):
        loop.load(fitter.layout, fitter.stack, n_models)
        e_step(fitter.layout, fitter.stack, fitter.group, fitter.work)
        loop.advance(fitter.layout, fitter.rules, fitter.stack, run, fitter.active, n_models, limits)
        last = run.states[0, loop.N_KEPT] - 1
        if _is_hopeless(run.objectives, last, best):
            break
        if _is_closing_in(run.objectives, last, best):
            return best - _SAME / 2

    copy(run.mixers[anderson.POINT, : len(point)], point)
    has_empty_class = limits.least_occupancy > 0 and _least_occupancy(run) < 0.5 * fitter.row_weight
    if run.states[0, loop.STOP_REASON] == loop.UNUSUAL or has_empty_class:
        return np.nan
    return run.objectives[0, last]


@bare_step
def _limits(fitter: _Fitter, max_passes: int, tol: float, is_plain: bool) -> loop.Limits:
    """A class may be empty only if the prior's model gives it rows."""
    least_occupancy = -1.0 if fitter.rules.prior == MODEL_PRIOR else 1e-3 * fitter.row_weight
    return loop.Limits(max_passes, tol, least_occupancy, is_plain)


@bare_step
def _rank(fitter: _Fitter, point: Floats, objective: float) -> _Rank:
    """Rank the run that has just ended at `point`."""
    layout = fitter.layout
    n_rows = fitter.group.n_rows
    merit = objective
    has_collapsed = False
    for k in range(layout.n_components):
        count = fitter.run.occupancy[0, k]
        is_exact = False
        for i in range(layout.n_features):
            floor = fitter.rules.rounding_floors[i]
            if floor > 0 and point[layout.entry_places[k, i]] <= exact.NEAR_FLOOR * floor:
                is_exact = True
                merit -= count * np.log(12 * floor / (2 * np.pi * point[layout.entry_places[k, i]])) / 2
        if is_exact:
            merit -= _gain_by_chance(n_rows)
            has_collapsed |= count < _least_exact_share(n_rows) * n_rows
    # Under a prior, a class with fewer rows than features borrows a covariance.
    n_dimensions = layout.n_features if fitter.rules.prior == NO_PRIOR else 1
    has_enough_rows = _least_occupancy(fitter.run) >= (n_dimensions + 1.5) * fitter.row_weight
    return _Rank(has_enough_rows and not has_collapsed, merit, has_collapsed)


# As a `step` this would be optimised by itself first, with all of `_run_em` in it, which takes seconds.
@numba.njit(inline="always")
def _search(fitter: _Fitter, settings: SearchSettings, best_point: Floats) -> bool:
    """Fill `best_point` from the best of many starts and moves, and give whether it needs no general loop."""
    layout = fitter.layout
    rows = seeding_rows(layout, fitter.group)
    limits = _limits(fitter, _MOST_PASSES, _TOL, False)
    point = np.zeros(len(best_point))
    has_few_rows = fitter.group.n_rows < _FEW_ROWS
    patience = 2 * _PATIENCE if has_few_rows else _PATIENCE
    n_starts = MOST_STARTS if settings.n_starts == AS_MANY_AS_NEEDED else settings.n_starts
    if layout.n_components == 1:
        n_starts = 1

    best = _Rank(False, -np.inf, True)
    best_objective = -np.inf
    best_occupancy = np.ones(layout.n_components)
    best_owners = np.zeros(fitter.group.n_rows, np.int64)
    best_number = 0
    n_alike = 0
    n_far = 0
    is_contested = has_few_rows
    moves = np.empty((layout.n_components + _MORE_MOVES, len(point)))
    n_moves = 0
    n_tried = 0
    lacks_moves = False
    number = 0
    while True:
        # The first starts come before any move. After them, the moves from each new optimum come before more starts.
        if lacks_moves and n_starts > 1 and number >= min(_AGREEING, n_starts):
            floors = fitter.rules.rounding_floors
            n_moves = fill_moves(layout, fitter.group, floors, best_owners, best_point, n_alike == number, moves)
            lacks_moves = False
        is_move = n_tried < n_moves
        if is_move:
            copy(moves[n_tried], point)
            n_tried += 1
        else:
            is_clear = n_alike >= _AGREEING + n_far // 2 and not is_contested
            is_over = settings.n_starts == AS_MANY_AS_NEEDED and (is_clear or number > best_number + patience)
            if is_over or number == n_starts:
                break
            uniforms = settings.uniforms[number]
            fresh_period = 4 if is_contested else 2
            if number <= _AGREEING or number % fresh_period == 0 or best.merit == -np.inf:
                fresh_start(layout, rows, number, uniforms, point)
            else:
                moved_start(layout, fitter.group, best_point, best_occupancy, number, uniforms, point)
            number += 1

        objective = _run_em(fitter, point, limits, best.merit if best.is_well_founded else -np.inf)
        rank = _rank(fitter, point, objective)
        is_as_founded = rank.is_well_founded == best.is_well_founded
        is_alike = is_as_founded and abs(objective - best_objective) < _SAME
        is_far = abs(objective - best_objective) > _CLOSE
        if not is_move:
            n_alike += is_alike
            n_far += is_far and number > 1
            is_contested |= not (is_alike or is_far)

        is_better = rank.merit > best.merit if is_as_founded else rank.is_well_founded
        if is_better and not np.isnan(objective):
            if not is_alike:
                best_number = number - 1
                n_alike = 1
                n_moves = 0
                n_tried = 0
                lacks_moves = True
                find_owners(fitter.work.responsibilities, best_owners)
            best = rank
            best_objective = objective
            copy(point, best_point)
            copy(fitter.run.occupancy[0], best_occupancy)
    return not best.has_collapsed


@bare_step
def _soften_first_state(point: Floats, k: int) -> None:
    """EM would be slow to leave a start that is certain of its first state."""
    for j in range(k):
        point[j] = np.sqrt(0.98 * point[j] ** 2 + 0.02 / k)


@kernel
def fit_groups(
    layout: PointLayout,
    rules: GroupRules,
    rows: GroupedRows,
    settings: SearchSettings,
    points: Floats,
    log_likelihoods: Floats,
    stop_reasons: Integers,
) -> None:
    """Fill each group's point, its log-likelihood and why it stopped. One that collapses stops as `UNUSUAL`."""
    is_from_given_points = settings.n_starts == FROM_GIVEN_POINTS
    stack = new_stack(layout, 1, points.shape[1])
    run = loop.new_run(layout, points.shape[1], max(_MOST_PASSES, settings.max_iter + 1))
    active = np.zeros(1, np.int64)
    for number in range(len(points)):
        group = _group_of(rows, number)
        work = scratch_for(layout, stack, group)
        own_rules = StepRules(
            rounding_floors=rules.rounding_floors[number],
            prior=rules.prior,
            unit=rules.units[number],
            strength=rules.strengths[number],
            one_imagined=rules.ones_imagined[number],
            reference=rules.reference,
        )
        fitter = _Fitter(layout, own_rules, group, settings.row_weights[number], work, stack, run, active)
        point = points[number]
        if not is_from_given_points:
            if not _search(fitter, settings, point):
                stop_reasons[number] = loop.UNUSUAL
                continue
            if layout.is_chain:
                _soften_first_state(point, layout.n_components)
        tol = settings.tol * (group.n_rows + own_rules.strength)
        limits = _limits(fitter, settings.max_iter + 1, tol, is_from_given_points)
        if not np.isnan(_run_em(fitter, point, limits, -np.inf)):
            log_likelihoods[number] = run.histories[0, run.states[0, loop.N_KEPT] - 1]
        stop_reasons[number] = run.states[0, loop.STOP_REASON]
