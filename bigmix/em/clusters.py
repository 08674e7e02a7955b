"""k-means, for starts. Points are columns, and the last two rows of each are its squared length and one."""

import numpy as np

from bigmix.kernels.memory import Floats, Integers

# k-means runs on about this many points for each seed, or else on the second number.
_POINTS_PER_SEED, _FEWEST_POINTS = 24, 500


def extended(points: Floats) -> Floats:
    """From (features, points) to the form used here, in which one matrix product gives squared distances."""
    result = np.ones((len(points) + 2, points.shape[1]))
    result[:-2], result[-2] = points, np.einsum("dn,dn->n", points, points)
    return result


def _as_centres(points: Floats) -> Floats:
    centres = points * -2
    centres[-2:] = points[:-3:-1]
    return centres.T


def draw(chances: Floats, count: int, rng: np.random.Generator) -> Integers:
    sums = chances.cumsum()
    return sums[:-1].searchsorted(rng.random(count) * sums[-1], side="right")


def spread_seeds(points: Floats, weights: Floats, k: int, n_tries: int, rng: np.random.Generator) -> Floats:
    """k-means++, keeping the best of `n_tries` for each seed."""
    nearest, chances, seeds = np.full(len(weights), np.inf), weights, []
    for i in range(k):
        tries = draw(chances, n_tries if i else 1, rng)
        reached = _as_centres(points.take(tries, 1)) @ points
        np.minimum(reached, nearest, out=reached)
        best = (reached @ weights).argmin() if len(tries) > 1 else 0
        nearest = np.maximum(reached[best], 0.0)
        chances = weights * (nearest + 1e-100)
        seeds.append(tries[best])
    return points[:, seeds]


def members(points: Floats, centres: Floats) -> Floats:
    """Hard responsibilities, (centres, points). Centres that tie share a point."""
    distances = _as_centres(centres) @ points
    shares = np.equal(distances, distances.min(axis=0), out=distances)
    return shares if shares.sum() == shares.shape[1] else shares / shares.sum(axis=0)


def _lloyd(points: Floats, weights: Floats, centres: Floats, n_rounds: int) -> tuple[Floats, Floats]:
    """The centres after at least one round, and their masses."""
    weighted = points * weights
    for _ in range(n_rounds):
        sums = weighted @ members(points, centres).T
        centres = extended(np.divide(sums[:-2], sums[-1], out=centres[:-2].copy(), where=sums[-1] > 0))
    return centres, sums[-1]


def _merged(centres: Floats, masses: Floats, k: int) -> Floats:
    """Ward's method, down to `k` centres. Too many seeds, merged, miss fewer clusters than just enough."""
    means, inverses = centres[:-2].T.copy(), 1 / np.maximum(masses / masses.sum(), 1e-100)
    barred = np.where(np.eye(len(means)), np.inf, 0.0)
    costs, gone = _as_centres(centres) @ centres / (inverses + inverses[:, None]) + barred, np.zeros(len(means))
    for _ in range(len(means) - k):
        i, j = divmod(costs.argmin(), len(means))
        means[i] += (means[j] - means[i]) * (inverses[i] / (inverses[i] + inverses[j]))
        inverses[i], gone[j] = 1 / (1 / inverses[i] + 1 / inverses[j]), np.inf
        offsets = means - means[i]
        costs[i] = costs[:, i] = np.vecdot(offsets, offsets) / (inverses + inverses[i]) + gone + barred[i]
        costs[j] = costs[:, j] = np.inf
    return extended(means[gone == 0].T)


def k_means(points: Floats, weights: Floats, k: int, n_seeds: int, rng: np.random.Generator) -> Floats:
    """Centres, after a few rounds."""
    if len(weights) > (size := max(_POINTS_PER_SEED * n_seeds, _FEWEST_POINTS)):
        # By weight and distance from the middle, which keeps a rare cluster that lies far out.
        chances = weights * (points[-2] + weights @ points[-2] / weights.sum() + 1e-100)
        sums = chances.cumsum()
        drawn = sums[:-1].searchsorted((np.arange(size) + rng.random(size)) * (sums[-1] / size), side="right")
        points, weights = points.take(drawn, 1), weights[drawn] / chances[drawn]
    centres, masses = _lloyd(points, weights, spread_seeds(points, weights, n_seeds, 2 + int(np.log(k)), rng), 2)
    return _lloyd(points, weights, _merged(centres, masses, k), 1)[0]
