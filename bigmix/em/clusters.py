"""k-means, for starts.

Points are columns, in *extended* form: the last two rows of each are its squared length and one. A single matrix
product then gives squared distances.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Floats, Integers

# k-means runs on about this many points for each seed, but on no fewer than the second number.
_POINTS_PER_SEED = 24
_FEWEST_POINTS = 500


class _Clusters(NamedTuple):
    centres: Floats
    masses: Floats


def extended(coordinates: Floats) -> Floats:
    """Turn (features, points) into the extended form."""
    points = np.ones((len(coordinates) + 2, coordinates.shape[1]))
    points[:-2] = coordinates
    points[-2] = np.einsum("dn,dn->n", coordinates, coordinates)
    return points


def coordinates_of(points: Floats) -> Floats:
    """Invert `extended`, as a view."""
    return points[:-2]


def _squared_distances(centres: Floats, points: Floats) -> Floats:
    """Give the squared distances (centres, points), as |p|^2 - 2 c.p + |c|^2 in one matrix product."""
    factors = centres * -2
    factors[-2] = 1.0
    factors[-1] = centres[-2]
    return factors.T @ points


def draw(chances: Floats, count: int, rng: np.random.Generator) -> Integers:
    """Draw positions in proportion to `chances`. It skips the checks that make `rng.choice` slow."""
    sums = chances.cumsum()
    return sums[:-1].searchsorted(rng.random(count) * sums[-1], side="right")


def spread_seeds(points: Floats, weights: Floats, k: int, n_tries: int, rng: np.random.Generator) -> Floats:
    """Choose seeds by k-means++, keeping the best of `n_tries` for each but the first."""
    nearest = np.full(len(weights), np.inf)
    chances = weights
    seeds: list[int] = []
    for _ in range(k):
        tries = draw(chances, n_tries if seeds else 1, rng)
        nearest_after = _squared_distances(points.take(tries, axis=1), points)
        np.minimum(nearest_after, nearest, out=nearest_after)
        best = (nearest_after @ weights).argmin() if len(tries) > 1 else 0
        seeds.append(tries[best])
        nearest = np.maximum(nearest_after[best], 0.0)
        chances = weights * (nearest + 1e-100)
    return points[:, seeds]


def members(points: Floats, centres: Floats) -> Floats:
    """Give hard responsibilities, (centres, points). Centres that tie share a point."""
    distances = _squared_distances(centres, points)
    is_nearest = np.equal(distances, distances.min(axis=0), out=distances)
    if is_nearest.sum() == points.shape[1]:
        return is_nearest
    return is_nearest / is_nearest.sum(axis=0)


def _lloyd(points: Floats, weights: Floats, centres: Floats, n_rounds: int) -> _Clusters:
    """Take one or more rounds of k-means. A centre with no points stays where it is."""
    weighted = points * weights
    for _ in range(n_rounds):
        sums = weighted @ members(points, centres).T
        masses = sums[-1]  # The last row of every point is one.
        means = coordinates_of(centres).copy()
        np.divide(coordinates_of(sums), masses, out=means, where=masses > 0)
        centres = extended(means)
    return _Clusters(centres, masses)


def _merged(clusters: _Clusters, k: int) -> Floats:
    """Merge by Ward's method, down to `k` centres. SciPy's `linkage` takes no masses."""
    means = coordinates_of(clusters.centres).T.copy()
    n = len(means)
    inverse_masses = 1 / np.maximum(clusters.masses / clusters.masses.sum(), 1e-100)
    costs = _squared_distances(clusters.centres, clusters.centres) / (inverse_masses + inverse_masses[:, None])
    np.fill_diagonal(costs, np.inf)
    is_gone = np.zeros(n, bool)
    for _ in range(n - k):
        kept, gone = divmod(costs.argmin(), n)
        share_of_gone = inverse_masses[kept] / (inverse_masses[kept] + inverse_masses[gone])
        means[kept] += (means[gone] - means[kept]) * share_of_gone
        inverse_masses[kept] = 1 / (1 / inverse_masses[kept] + 1 / inverse_masses[gone])
        is_gone[gone] = True

        offsets = means - means[kept]
        new_costs = np.vecdot(offsets, offsets) / (inverse_masses + inverse_masses[kept])
        new_costs[is_gone] = np.inf
        new_costs[kept] = np.inf
        costs[kept] = costs[:, kept] = new_costs
        costs[gone] = costs[:, gone] = np.inf
    return extended(means[~is_gone].T)


def _coreset(points: Floats, weights: Floats, size: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw weighted points by weight and by distance from the middle, which keeps a rare cluster that lies far out."""
    squared_lengths = points[-2]
    chances = weights * (squared_lengths + weights @ squared_lengths / weights.sum() + 1e-100)
    sums = chances.cumsum()
    one_in_each_stratum = (np.arange(size) + rng.random(size)) * (sums[-1] / size)
    drawn = sums[:-1].searchsorted(one_in_each_stratum, side="right")
    return points.take(drawn, axis=1), weights[drawn] / chances[drawn]


def k_means(points: Floats, weights: Floats, k: int, n_seeds: int, rng: np.random.Generator) -> Floats:
    """Give `k` centres after a few rounds. Too many seeds, merged, miss fewer clusters than just enough."""
    size = max(_POINTS_PER_SEED * n_seeds, _FEWEST_POINTS)
    if len(weights) > size:
        points, weights = _coreset(points, weights, size, rng)
    seeds = spread_seeds(points, weights, n_seeds, 2 + int(np.log(k)), rng)
    centres = _merged(_lloyd(points, weights, seeds, 2), k)
    return _lloyd(points, weights, centres, 1).centres
