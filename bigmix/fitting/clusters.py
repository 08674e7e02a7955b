"""k-means, for starts. Points are columns, and the last two rows of each are its squared length and one."""

import numpy as np

from bigmix.kernels.memory import Floats, Integers


def extended(points: Floats) -> Floats:
    """From (features, points) to the form used here, in which one matrix product gives squared distances."""
    return np.vstack([points, np.einsum("dn,dn->n", points, points), np.ones(points.shape[1])])


def _as_centres(points: Floats) -> Floats:
    return np.vstack([-2 * points[:-2], points[:-3:-1]]).T


def draw(chances: Floats, count: int, rng: np.random.Generator) -> Integers:
    sums = chances.cumsum()
    return sums[:-1].searchsorted(rng.random(count) * sums[-1], side="right")


def spread_seeds(points: Floats, weights: Floats, k: int, n_tries: int, rng: np.random.Generator) -> Floats:
    """k-means++, keeping the best of `n_tries` for each seed."""
    nearest, chances, seeds = np.full(len(weights), np.inf), weights, []
    for i in range(k):
        tries = draw(chances, n_tries if i else 1, rng)
        reached = _as_centres(points[:, tries]) @ points
        np.minimum(reached, nearest, out=reached)
        best = (reached @ weights).argmin() if len(tries) > 1 else 0
        nearest = np.maximum(reached[best], 0.0)
        chances = weights * nearest if nearest @ weights else weights
        seeds.append(tries[best])
    return points[:, seeds]


def members(points: Floats, centres: Floats) -> Floats:
    """Hard responsibilities, (centres, points). Centres that tie share a point."""
    distances = _as_centres(centres) @ points
    shares = np.equal(distances, distances.min(axis=0), out=distances)
    return shares if shares.sum() == shares.shape[1] else shares / shares.sum(axis=0)


def lloyd(points: Floats, weights: Floats, centres: Floats, n_rounds: int) -> tuple[Floats, Floats]:
    """The centres after at least one round, and their masses."""
    weighted = points * weights
    for _ in range(n_rounds):
        sums = weighted @ members(points, centres).T
        centres = extended(np.divide(sums[:-2], sums[-1], out=centres[:-2].copy(), where=sums[-1] > 0))
    return centres, sums[-1]


def merged(centres: Floats, masses: Floats, k: int) -> Floats:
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
