"""The compiled EM loop, which advances many runs together.

Its caller supplies only the E-step, so the kernels for tiles and those for a small group drive the same loop:

    while n_models := select(stack, runs, active, n_models, limits.max_passes):
        load(layout, stack, n_models)
        ...  # The E-step of the stack's first `n_models` models.
        advance(layout, rules, stack, runs, active, n_models, limits)
"""

import math
from typing import NamedTuple

import numpy as np

from bigmix.kernels import anderson, stopping
from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import as_routine, kernel, step
from bigmix.kernels.em.covariance_prior import anchor_gaussians, borrowed_penalty, light_penalty
from bigmix.kernels.em.gaussian import centre_moments, estimate_gaussians, raise_to_floors, unpack_gaussians
from bigmix.kernels.em.latent import anchor_latent, estimate_latent, latent_penalty, unpack_latent
from bigmix.kernels.em.poisson import anchor_poissons, estimate_poissons, poissons_penalty, unpack_poissons
from bigmix.kernels.em.stack import (
    NO_PRIOR,
    POISSON,
    Anchors,
    PointLayout,
    Stack,
    StepRules,
    copy_anchor,
    new_anchors,
    new_stack,
)
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.priors import ANCHORED_STEPS

_has_converged = step(stopping.has_converged)
_mix = as_routine(anderson.mix)

# The columns of a run's state.
STOP_REASON = 0
N_PASSES = 1
N_KEPT = 2
WAS_SLOW = 3
STATE_SIZE = 4

# The reasons to stop. An unusual run has met a step that only the general loop can take.
RUNNING = 0
CONVERGED = 1
UNUSUAL = 2


class Runs(NamedTuple):
    """The state of R runs. A run starts from its mixer's `NEXT_POINT`, with zeros for its state."""

    mixers: Floats
    """One Anderson mixer for each run. Its `POINT` is the last one that the run kept."""
    states: Integers
    """(R, STATE_SIZE)"""
    occupancy: Floats
    """(R, K): the expected count of each class, at the last point that was kept."""
    histories: Floats
    """(R, passes): the log-likelihood of each point that was kept."""
    objectives: Floats
    """(R, passes): the same plus the prior's penalty."""
    anchors: Anchors


class Limits(NamedTuple):
    max_passes: int
    tol: float
    """On the total objective."""
    least_occupancy: float
    """A run in which a class holds no more than this is unusual."""
    is_plain: bool
    """Whether to take no jumps."""


class _Objectives(NamedTuple):
    """A model's log-likelihood plus its penalty."""

    before: float
    """Under the anchor from before the step that led to the model, by which that step is judged."""
    after: float
    """Under the anchor from the model's own sums."""


@bare_step
def load(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """Turn the points into what an E-step reads, and empty the sums."""
    unpack_latent(layout, stack, n_models)
    if layout.family == POISSON:
        unpack_poissons(layout, stack, n_models)
    else:
        unpack_gaussians(layout, stack, n_models)
    for model in range(n_models):
        stack.log_likelihoods[model] = 0.0
    for row in range(n_models * layout.n_components):
        stack.counts[row] = 0.0
        for i in range(stack.first.shape[1]):
            store(stack.first, row, i, 0.0)
        for i in range(stack.second.shape[1]):
            store(stack.second, row, i, 0.0)


@bare_step
def _penalty(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> float:
    """Give the penalty of a model under the anchor that the stack has for it, other than the light part's."""
    penalty = latent_penalty(layout, stack, model)
    if layout.family == POISSON:
        penalty += poissons_penalty(layout, stack, model)
    else:
        penalty += borrowed_penalty(layout, rules, stack, model)
    return penalty


@bare_step
def _anchor(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> bool:
    """Anchor the prior on a model's sums, and give whether its light part has changed."""
    total = 0.0
    for k in range(layout.n_components):
        total += stack.counts[model * layout.n_components + k]
    anchor_latent(layout, rules, stack, model, total)
    if layout.family == POISSON:
        anchor_poissons(layout, rules, stack, model, total)
        return False
    return anchor_gaussians(layout, rules, stack, model, total)


@bare_step
def _m_step(layout: PointLayout, rules: StepRules, stack: Stack, model: int, n_kept: int) -> _Objectives:
    """Take the M-step of a model whose run has kept so many points. If any, the stack has the run's anchor."""
    if layout.family != POISSON:
        centre_moments(layout, stack, model)

    log_likelihood = stack.log_likelihoods[model]
    before = log_likelihood
    after = log_likelihood
    if rules.prior != NO_PRIOR:
        # The penalty is found under the run's anchor, and then under a new one. As a loop, it is compiled once.
        light = math.nan
        for is_new in range(0 if n_kept else 1, 2 if n_kept < ANCHORED_STEPS else 1):
            has_changed = is_new == 1 and _anchor(layout, rules, stack, model)
            if has_changed or math.isnan(light):
                light = light_penalty(layout, rules, stack, model)
            after = log_likelihood + light + _penalty(layout, rules, stack, model)
            before = before if is_new else after

    estimate_latent(layout, rules, stack, model)
    if layout.family == POISSON:
        estimate_poissons(layout, rules, stack, model)
    else:
        estimate_gaussians(layout, rules, stack, model)
    return _Objectives(before, after)


@bare_step
def _is_usual(stack: Stack, model: int, k: int, objective: float, least_occupancy: float) -> bool:
    """Whether a model's step gave finite numbers, and left no class empty."""
    is_usual = math.isfinite(objective)
    for j in range(k):
        is_usual &= stack.counts[model * k + j] > least_occupancy
    for p in range(stack.next_points.shape[1]):
        is_usual &= math.isfinite(at(stack.next_points, model, p))
    return is_usual


@bare_step
def _keep(stack: Stack, model: int, objective: float, runs: Runs, run: int) -> None:
    """Make a model of the stack the run's current point."""
    top = run * anderson.ROWS
    for p in range(stack.points.shape[1]):
        store(runs.mixers, top + anderson.POINT, p, at(stack.points, model, p))
        store(runs.mixers, top + anderson.NEXT_POINT, p, at(stack.next_points, model, p))
        store(runs.mixers, top + anderson.SCALES, p, at(stack.scales, model, p))
    k = runs.occupancy.shape[1]
    for j in range(k):
        store(runs.occupancy, run, j, stack.counts[model * k + j])
    n_kept = at(runs.states, run, N_KEPT)
    store(runs.histories, run, n_kept, stack.log_likelihoods[model])
    store(runs.objectives, run, n_kept, objective)
    store(runs.states, run, N_KEPT, n_kept + 1)


@bare_step
def _judge(runs: Runs, run: int, objective: float, is_usual: bool, limits: Limits) -> bool:
    """Record the step that a run has just taken in its state, and give whether the step is to be kept.

    A jump is kept only if it is usual and the objective did not fall. An unusual plain step ends the run.
    """
    mixer_state = run * anderson.ROWS + anderson.STATE
    is_jump = at(runs.mixers, mixer_state, anderson.HAS_GUESS) > 0
    was_slow = (at(runs.states, run, WAS_SLOW) > 0) | limits.is_plain
    n_kept = at(runs.states, run, N_KEPT)
    gain = math.inf
    if n_kept:
        gain = objective - at(runs.objectives, run, n_kept - 1)
    has_converged = is_usual & _has_converged(gain, was_slow, limits.tol)

    is_kept = is_usual and (gain >= 0 or not is_jump)
    if is_kept:
        store(runs.states, run, WAS_SLOW, abs(gain) < limits.tol)
        stop_reason = CONVERGED if has_converged else RUNNING
    elif is_jump:
        store(runs.mixers, mixer_state, anderson.N_STEPS, 0.0)
        store(runs.mixers, mixer_state, anderson.HAS_GUESS, 0.0)
        stop_reason = CONVERGED if has_converged and was_slow else RUNNING
    else:
        stop_reason = UNUSUAL
    store(runs.states, run, STOP_REASON, stop_reason)
    store(runs.states, run, N_PASSES, at(runs.states, run, N_PASSES) + 1)
    return is_kept


@bare_step
def select(stack: Stack, runs: Runs, active: Integers, n_active: int, max_passes: int) -> int:
    """Move the runs that go on to the front of `active`, copy their points to the stack, and give their number."""
    n_models = 0
    for position in range(n_active):
        run = active[position]
        if at(runs.states, run, STOP_REASON) != RUNNING or at(runs.states, run, N_PASSES) >= max_passes:
            continue
        top = run * anderson.ROWS
        row = top + anderson.NEXT_POINT
        if at(runs.mixers, top + anderson.STATE, anderson.HAS_GUESS) > 0:
            row = top + anderson.GUESS
        for p in range(stack.points.shape[1]):
            store(stack.points, n_models, p, at(runs.mixers, row, p))
        active[n_models] = run
        n_models += 1
    return n_models


@bare_step
def advance(
    layout: PointLayout, rules: StepRules, stack: Stack, runs: Runs, active: Integers, n_models: int, limits: Limits
) -> None:
    """After an E-step: take the M-steps, judge them, and choose each run's next point."""
    for model in range(n_models):
        run = active[model]
        if rules.prior != NO_PRIOR:
            copy_anchor(layout, runs.anchors, run, stack.anchors, model)
        objectives = _m_step(layout, rules, stack, model, at(runs.states, run, N_KEPT))
        is_usual = _is_usual(stack, model, layout.n_components, objectives.after, limits.least_occupancy)
        if _judge(runs, run, objectives.before, is_usual, limits):
            _keep(stack, model, objectives.after, runs, run)
            if rules.prior != NO_PRIOR:
                copy_anchor(layout, stack.anchors, model, runs.anchors, run)
            if not limits.is_plain:
                _mix(runs.mixers, run)
                raise_to_floors(layout, rules, runs.mixers, run * anderson.ROWS + anderson.GUESS)


@step
def new_run(layout: PointLayout, size: int, max_passes: int) -> Runs:
    """Allocate the state of a single run."""
    return Runs(
        mixers=anderson.new_mixer(size),
        states=np.zeros((1, STATE_SIZE), np.int64),
        occupancy=np.zeros((1, layout.n_components)),
        histories=np.zeros((1, max_passes)),
        objectives=np.zeros((1, max_passes)),
        anchors=new_anchors(layout, 1),
    )


# Kernels take the steps above into their own code. Python calls the ones below.


@kernel
def allocate_stack(layout: PointLayout, n_models: int, size: int) -> Stack:
    return new_stack(layout, n_models, size)


@kernel
def select_runs(stack: Stack, runs: Runs, active: Integers, max_passes: int) -> int:
    return select(stack, runs, active, len(active), max_passes)


@kernel
def load_points(layout: PointLayout, stack: Stack, n_models: int) -> None:
    load(layout, stack, n_models)


@kernel
def estimate_points(layout: PointLayout, rules: StepRules, stack: Stack, n_models: int) -> None:
    for model in range(n_models):
        _m_step(layout, rules, stack, model, np.int64(0))


@kernel
def advance_runs(
    layout: PointLayout, rules: StepRules, stack: Stack, runs: Runs, active: Integers, n_models: int, limits: Limits
) -> int:
    """Go from one E-step to the next in one call, and give the number of runs that go on."""
    advance(layout, rules, stack, runs, active, n_models, limits)
    n_left = select(stack, runs, active, n_models, limits.max_passes)
    load(layout, stack, n_left)
    return n_left
