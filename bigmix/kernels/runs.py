"""The control of many runs of accelerated EM: which steps are kept, where each goes next, and when it stops."""

import math

from bigmix.kernels.anderson import GUESS, IMAGE, POINT, ROWS, mix
from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers

STOP, N_PASSES, N_KEPT, NEXT, _N_MIXED, _WAS_SLOW = range(6)
"""The columns of a run's state. `NEXT` is the row of its mixer that holds the point to try."""
STATE_SIZE = 6
RUNNING, CONVERGED, UNUSUAL = range(3)
STRIDE, OCCUPANCY = 0, 1
"""The columns of a run's figures: its mixer's stride, the occupancy of each class, and then the likelihoods."""
_LEAST_PROBABILITY = 1e-60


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
) -> None:
    """Take one step of each `active` run. `tol` is on the total likelihood.

    A jump is kept only if it is usual and the likelihood did not fall. An unusual plain step ends the run.
    """
    k = occupancy.shape[1]
    for s in range(active.size):
        run = active[s]
        top, n_kept, tried, probe = run * ROWS, at(states, run, N_KEPT), at(states, run, NEXT), totals[s]
        for p in range(images.shape[1]):
            probe += at(images, s, p) if p >= k or at(occupancy, s, p) > least_occupancy else math.nan
        gain = totals[s] - at(figures, run, k + n_kept) + 0 * probe if n_kept else math.inf + 0 * probe
        store(states, run, N_PASSES, at(states, run, N_PASSES) + 1)
        store(states, run, NEXT, IMAGE)
        if tried == GUESS and not gain >= 0:
            store(states, run, _N_MIXED, 0)
            store(states, run, STOP, CONVERGED if at(states, run, _WAS_SLOW) and -gain < tol else RUNNING)
        elif gain != gain:
            store(states, run, STOP, UNUSUAL)
        else:
            for p in range(images.shape[1]):
                store(mixers, top + POINT, p, (at(mixers, top + tried, p), at(images, s, p), at(scales, s, p)))
            for i in range(k):
                store(figures, run, OCCUPANCY + i, at(occupancy, s, i))
            store(figures, run, OCCUPANCY + k + n_kept, totals[s])
            store(states, run, N_KEPT, n_kept + 1)
            # One small gain may be a poor jump's, or a slow plain step's.
            store(states, run, STOP, abs(gain) < (tol if at(states, run, _WAS_SLOW) else 1e-3 * tol))
            store(states, run, _WAS_SLOW, abs(gain) < tol)
            stride = mix(mixers, top, at(states, run, _N_MIXED), at(figures, run, STRIDE))
            store(figures, run, STRIDE, stride if stride else 1.0)
            store(states, run, _N_MIXED, at(states, run, _N_MIXED) + 1)
            store(states, run, NEXT, GUESS if stride else IMAGE)


@kernel
def next_points(active: Integers, until: int, mixers: Floats, states: Integers, points: Floats) -> int:
    """Keep those of `active` that go on, put their points in `points`, and give their number."""
    n = 0
    for s in range(active.size):
        run = active[s]
        if at(states, run, STOP) == RUNNING and at(states, run, N_PASSES) < until:
            for p in range(points.shape[1]):
                store(points, n, p, at(mixers, run * ROWS + at(states, run, NEXT), p))
            active[n], n = run, n + 1
    return n


@kernel
def as_probabilities(points: Floats, probabilities: Floats, logs: Floats) -> None:
    """Each point begins with the square roots of some rows of probabilities. None is left at zero."""
    k, n_rows = probabilities.shape[1], probabilities.shape[0] // points.shape[0]
    for row in range(probabilities.shape[0]):
        s, first, mass = row // n_rows, row % n_rows * k, 0.0
        for i in range(k):
            mass += at(points, s, first + i) * at(points, s, first + i)
        for i in range(k):
            share = at(points, s, first + i) * at(points, s, first + i) / mass + _LEAST_PROBABILITY
            store(probabilities, row, i, share)
            if n_rows == 1:
                store(logs, row, i, math.log(share))


@kernel
def from_counts(counts: Floats, images: Floats, scales: Floats) -> None:
    """The M-step of those rows of probabilities."""
    k, n_rows = counts.shape[1], counts.shape[0] // images.shape[0]
    for row in range(counts.shape[0]):
        s, first, mass = row // n_rows, row % n_rows * k, 0.0
        for i in range(k):
            mass += at(counts, row, i)
        for i in range(k):
            store(images, s, first + i, math.sqrt(at(counts, row, i) / mass))
            store(scales, s, first + i, 0.5)
