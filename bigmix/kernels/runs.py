"""The control of many runs of accelerated EM: which steps are kept, where each goes next, and when it stops."""

import math

from bigmix.kernels.anderson import GUESS, HAS_GUESS, IMAGE, N_STEPS, POINT, ROWS, STATE
from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers

STOP, N_PASSES, N_KEPT, WAS_SLOW = range(4)
"""The columns of a run's state."""
STATE_SIZE = 4
RUNNING, CONVERGED, UNUSUAL = range(3)
LEAST_PROBABILITY = 1e-60


@kernel
def receive(
    active: Integers,
    totals: Floats,
    occupancy: Floats,
    images: Floats,
    scales: Floats,
    mixers: Floats,
    states: Integers,
    figures: Floats,
    tol: float,
    least_occupancy: float,
    kept: Integers,
) -> int:
    """Take one step of each `active` run; list in `kept` those that keep it, and give their number.

    A jump is kept only if it is usual and the likelihood did not fall. An unusual plain step ends the run. A run's
    `figures` are the occupancy of each class, and then its likelihoods. `tol` is on the total likelihood.
    """
    k, n = occupancy.shape[1], 0
    for s in range(active.size):
        run = active[s]
        top, n_kept, probe = run * ROWS, at(states, run, N_KEPT), totals[s]
        for p in range(images.shape[1]):
            probe += at(images, s, p) if p >= k or at(occupancy, s, p) > least_occupancy else math.nan
        gain = (totals[s] - at(figures, run, k + n_kept - 1) if n_kept else math.inf) + 0 * probe
        is_jump, was_slow = at(mixers, top + STATE, HAS_GUESS) > 0, at(states, run, WAS_SLOW) > 0
        store(states, run, N_PASSES, at(states, run, N_PASSES) + 1)
        if is_jump and not gain >= 0:
            store(mixers, top + STATE, N_STEPS, 0.0)
            store(mixers, top + STATE, HAS_GUESS, 0.0)
            store(states, run, STOP, was_slow and -gain < tol)
        elif gain != gain:
            store(states, run, STOP, UNUSUAL)
        else:
            tried = top + (GUESS if is_jump else IMAGE)
            for p in range(images.shape[1]):
                store(mixers, top + POINT, p, (at(mixers, tried, p), at(images, s, p), at(scales, s, p)))
                if p < k:
                    store(figures, run, p, at(occupancy, s, p))
            store(figures, run, k + n_kept, totals[s])
            store(states, run, N_KEPT, n_kept + 1)
            # One small gain may be a poor jump's, or a slow plain step's.
            store(states, run, STOP, abs(gain) < (tol if was_slow else 1e-3 * tol))
            store(states, run, WAS_SLOW, abs(gain) < tol)
            kept[n], n = run, n + 1
    return n


@kernel
def next_points(active: Integers, until: int, mixers: Floats, states: Integers, points: Floats) -> int:
    """Keep those of `active` that go on, put their points in `points`, and give their number."""
    n = 0
    for s in range(active.size):
        run = active[s]
        if at(states, run, STOP) == RUNNING and at(states, run, N_PASSES) < until:
            row = run * ROWS + (GUESS if at(mixers, run * ROWS + STATE, HAS_GUESS) > 0 else IMAGE)
            for p in range(points.shape[1]):
                store(points, n, p, at(mixers, row, p))
            active[n], n = run, n + 1
    return n


@kernel
def from_roots(points: Floats, k: int, probabilities: Floats, logs: Floats) -> None:
    """Each point begins with the square roots of some rows of k probabilities. None is left at zero.

    The logs are taken only of a single row.
    """
    for s in range(points.shape[0]):
        for first in range(0, probabilities.shape[1], k):
            mass = 0.0
            for p in range(first, first + k):
                mass += at(points, s, p) * at(points, s, p)
            for p in range(first, first + k):
                store(probabilities, s, p, at(points, s, p) * at(points, s, p) / mass + LEAST_PROBABILITY)
                if probabilities.shape[1] == k:
                    store(logs, s, p, math.log(at(probabilities, s, p)))
