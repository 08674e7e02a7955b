"""The compiled EM loop, which advances many runs together.

Its caller supplies only the E-step, so the kernels for tiles and those for a small group drive the same loop:

    while n_models := select(stack, runs, active, n_models, limits.max_passes):
        load(layout, stack, n_models)
        ...  # The E-step of the stack's first `n_models` models.
        advance(layout, stack, runs, active, n_models, limits)

The steps here have one exit each, and no path that could raise. Otherwise Numba counts references to every array of
their records at each call, which costs a small group a tenth of its time.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmix.kernels import anderson, stopping
from bigmix.kernels.compiler import as_routine, kernel, step
from bigmix.kernels.em.gaussian import estimate_gaussians, unpack_gaussians
from bigmix.kernels.em.latent import estimate_latent, unpack_latent
from bigmix.kernels.em.poisson import estimate_poissons, unpack_poissons
from bigmix.kernels.em.stack import POISSON, PointLayout, Stack, new_stack
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers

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


class Limits(NamedTuple):
    max_passes: int
    tol: float
    """On the total log-likelihood."""
    least_occupancy: float
    """A run in which a class holds no more than this is unusual."""
    is_plain: bool
    """Whether to take no jumps."""


@step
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


@step
def _m_step(layout: PointLayout, stack: Stack, n_models: int) -> None:
    estimate_latent(layout, stack, n_models)
    if layout.family == POISSON:
        estimate_poissons(layout, stack, n_models)
    else:
        estimate_gaussians(layout, stack, n_models)


@step
def _is_usual(stack: Stack, model: int, k: int, least_occupancy: float) -> bool:
    """Whether a model's step gave finite numbers, and left no class empty."""
    is_usual = math.isfinite(stack.log_likelihoods[model])
    for j in range(k):
        is_usual &= stack.counts[model * k + j] > least_occupancy
    for p in range(stack.next_points.shape[1]):
        is_usual &= math.isfinite(at(stack.next_points, model, p))
    return is_usual


@step
def _keep(stack: Stack, model: int, runs: Runs, run: int) -> None:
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
    store(runs.states, run, N_KEPT, n_kept + 1)


@step
def _judge(runs: Runs, run: int, log_likelihood: float, is_usual: bool, limits: Limits) -> bool:
    """Record the step that a run has just taken in its state, and give whether the step is to be kept.

    A jump is kept only if it is usual and the likelihood did not fall. An unusual plain step ends the run.
    """
    mixer_state = run * anderson.ROWS + anderson.STATE
    is_jump = at(runs.mixers, mixer_state, anderson.HAS_GUESS) > 0
    was_slow = (at(runs.states, run, WAS_SLOW) > 0) | limits.is_plain
    n_kept = at(runs.states, run, N_KEPT)
    gain = math.inf
    if n_kept:
        gain = log_likelihood - at(runs.histories, run, n_kept - 1)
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


@step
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


@step
def advance(layout: PointLayout, stack: Stack, runs: Runs, active: Integers, n_models: int, limits: Limits) -> None:
    """After an E-step: take the M-steps, judge them, and choose each run's next point."""
    _m_step(layout, stack, n_models)
    for model in range(n_models):
        run = active[model]
        is_usual = _is_usual(stack, model, layout.n_components, limits.least_occupancy)
        if _judge(runs, run, stack.log_likelihoods[model], is_usual, limits):
            _keep(stack, model, runs, run)
            if not limits.is_plain:
                _mix(runs.mixers, run)


@step
def new_run(k: int, size: int, max_passes: int) -> Runs:
    """Allocate the state of a single run."""
    states = np.zeros((1, STATE_SIZE), np.int64)
    return Runs(anderson.new_mixer(size), states, np.zeros((1, k)), np.zeros((1, max_passes)))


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
def estimate_points(layout: PointLayout, stack: Stack, n_models: int) -> None:
    _m_step(layout, stack, n_models)


@kernel
def advance_runs(layout: PointLayout, stack: Stack, runs: Runs, active: Integers, n_models: int, limits: Limits) -> int:
    """Go from one E-step to the next in one call, and give the number of runs that go on."""
    advance(layout, stack, runs, active, n_models, limits)
    n_left = select(stack, runs, active, n_models, limits.max_passes)
    load(layout, stack, n_left)
    return n_left
