"""Starting points for one group, whose Gaussian features are standardised.

A start takes its randomness from `uniforms`, a row of uniform numbers that is the same for every group.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.bare import bare_routine, bare_step
from bigmix.kernels.compiler import step
from bigmix.kernels.em.stack import POISSON, PointLayout
from bigmix.kernels.groups.e_step import Group
from bigmix.kernels.loads import at
from bigmix.kernels.memory import Floats, copy

N_UNIFORMS = 128
_SEEDING_ROWS = 96
_SEEDING_ROWS_PER_CLASS = 32
_GOLDEN_RATIO = 0.618034

# Successive starts go round these. A state's stickiness is its extra probability of staying.
_FRESH_STICKINESS = (0.7, 0.9, 0.3, 0.97)
_MOVED_STICKINESS = (0.8, 0.3, 0.95, 0.6)
_MOVED_VARIANCES = (0.3, 0.02, 0.1, 0.004, 1.0)
_ROWS_TRIED = (1, 1, 24)


class Clusters(NamedTuple):
    """The sums of the rows that are nearest to each centre."""

    counts: Floats
    sums: Floats
    squares: Floats


@step
def new_clusters(n_clusters: int, n_features: int) -> Clusters:
    return Clusters(np.zeros(n_clusters), np.zeros((n_clusters, n_features)), np.zeros((n_clusters, n_features)))


@bare_step
def coordinate(layout: PointLayout, group: Group, row: int, feature: int) -> float:
    """Counts are taken by their roots, which vary alike."""
    value = at(group.values, feature, row)
    return np.sqrt(value) if layout.family == POISSON else value


@bare_step
def _copy_row(layout: PointLayout, group: Group, row: int, target: Floats) -> None:
    for i in range(layout.n_features):
        target[i] = coordinate(layout, group, row, i)


@step
def seeding_rows(layout: PointLayout, group: Group) -> Floats:
    """Give some rows from all over the group, as (rows, features)."""
    n = min(group.n_rows, max(_SEEDING_ROWS, _SEEDING_ROWS_PER_CLASS * layout.n_components))
    rows = np.empty((n, layout.n_features))
    for p in range(n):
        row = p
        if n < group.n_rows:  # The rows are not evenly spaced, which a period in the data would defeat.
            row = int((p + p * _GOLDEN_RATIO % 1) * group.n_rows / n)
        _copy_row(layout, group, row, rows[p])
    return rows


@bare_step
def _distance(rows: Floats, p: int, centres: Floats, k: int) -> float:
    distance = 0.0
    for i in range(rows.shape[1]):
        distance += (at(rows, p, i) - at(centres, k, i)) ** 2
    return distance


@bare_step
def set_component(layout: PointLayout, point: Floats, k: int, centre: Floats, variances: Floats) -> None:
    d = layout.n_features
    start = layout.n_latent + k * d
    if layout.family == POISSON:
        for i in range(d):
            point[start + i] = max(centre[i], 0.1)
        return
    for i in range(d):
        point[start + i] = centre[i]
    for entry in range(layout.entries.shape[1]):
        point[layout.entry_places[k, entry]] = variances[entry] if entry < d else 0.0


@bare_step
def set_latent(layout: PointLayout, point: Floats, masses: Floats, stickiness: float) -> None:
    k = layout.n_components
    total_mass = masses.sum()
    for j in range(k):
        share = masses[j] / total_mass
        point[j] = np.sqrt(share)
        if layout.is_chain:
            for i in range(k):
                staying = stickiness if i == j else 0.0
                point[(1 + i) * k + j] = np.sqrt((1 - stickiness) * share + staying)


@bare_step
def _draw_far_row(nearest: Floats, remaining: float) -> int:
    """Find the row at which the running sum of the squared distances passes `remaining`."""
    row = 0
    while row < len(nearest) - 1 and remaining >= nearest[row]:
        remaining -= nearest[row]
        row += 1
    return row


@bare_step
def _next_seed(rows: Floats, nearest: Floats, j: int, uniforms: Floats) -> int:
    """Draw two rows as k-means++ does, and give the better."""
    mass = nearest.sum()
    least_cost = np.inf
    best = 0
    for attempt in range(2):
        row = _draw_far_row(nearest, uniforms[(2 * j + attempt) % N_UNIFORMS] * mass)
        cost = 0.0
        for q in range(len(rows)):
            cost += min(nearest[q], _distance(rows, q, rows, row))
        if cost < least_cost:
            least_cost = cost
            best = row
    return best


@step
def _spread_seeds(rows: Floats, k: int, uniforms: Floats) -> Floats:
    centres = np.empty((k, rows.shape[1]))
    nearest = np.full(len(rows), np.inf)
    seed = int(uniforms[0] * len(rows))
    for j in range(k):
        if j > 0:
            seed = _next_seed(rows, nearest, j, uniforms)
        copy(rows[seed], centres[j])
        for q in range(len(rows)):
            nearest[q] = min(nearest[q], _distance(rows, q, centres, j))
    return centres


@bare_routine
def k_means_round(rows: Floats, centres: Floats, clusters: Clusters) -> None:
    clusters.counts[:] = 0.0
    clusters.sums[:] = 0.0
    clusters.squares[:] = 0.0
    for q in range(len(rows)):
        least = np.inf
        owner = 0
        for j in range(len(centres)):
            distance = _distance(rows, q, centres, j)
            if distance < least:
                least = distance
                owner = j
        clusters.counts[owner] += 1
        for i in range(rows.shape[1]):
            clusters.sums[owner, i] += rows[q, i]
            clusters.squares[owner, i] += rows[q, i] ** 2
    for j in range(len(centres)):
        if clusters.counts[j]:
            for i in range(rows.shape[1]):
                centres[j, i] = clusters.sums[j, i] / clusters.counts[j]


@step
def fresh_start(layout: PointLayout, rows: Floats, number: int, uniforms: Floats, point: Floats) -> None:
    """Fill `point` from the seeds of k-means++. Every third start has only one round of k-means after them."""
    k = layout.n_components
    d = layout.n_features
    centres = _spread_seeds(rows, k, uniforms)
    clusters = new_clusters(k, d)
    for _ in range(1 if number % 3 == 2 else 3):
        k_means_round(rows, centres, clusters)

    variances = np.empty(d)
    for j in range(k):
        for i in range(d):
            scatter = max(clusters.squares[j, i] - clusters.sums[j, i] * centres[j, i], 0.0)
            variances[i] = (scatter + 0.1) / (clusters.counts[j] + 1)  # One more row keeps it from zero.
        set_component(layout, point, j, centres[j], variances)
        clusters.counts[j] += 0.5
    set_latent(layout, point, clusters.counts, _FRESH_STICKINESS[number % len(_FRESH_STICKINESS)])


@step
def _farthest_row(layout: PointLayout, group: Group, means: Floats, uniforms: Floats) -> int:
    """Draw a row for each of the `uniforms`, and give the one that is farthest from every mean."""
    candidate = np.empty((1, layout.n_features))
    farthest = 0
    greatest_distance = -1.0
    for uniform in uniforms:
        row = int(uniform * group.n_rows)
        _copy_row(layout, group, row, candidate[0])
        distance = np.inf
        for j in range(len(means)):
            distance = min(distance, _distance(candidate, 0, means, j))
        if distance > greatest_distance:
            greatest_distance = distance
            farthest = row
    return farthest


@step
def moved_start(
    layout: PointLayout, group: Group, best: Floats, occupancy: Floats, number: int, uniforms: Floats, point: Floats
) -> None:
    """Fill `point` with the best so far, but with one component moved: to any row, or to one that lies far out."""
    k = layout.n_components
    d = layout.n_features
    moved = int(uniforms[0] * k)
    copy(best, point)

    means = best[layout.n_latent : layout.n_latent + k * d].reshape(k, d)
    n_tried = _ROWS_TRIED[number % len(_ROWS_TRIED)]
    centre = np.empty(d)
    _copy_row(layout, group, _farthest_row(layout, group, means, uniforms[1 : 1 + n_tried]), centre)

    variance = _MOVED_VARIANCES[number % len(_MOVED_VARIANCES)]
    if layout.is_tied:
        copy(centre, point[layout.n_latent + moved * d :])
    else:
        set_component(layout, point, moved, centre, np.full(d, variance))

    masses = occupancy.copy()
    masses[moved] = 0.3 * np.sqrt(variance) * occupancy.sum()
    set_latent(layout, point, masses, _MOVED_STICKINESS[number % len(_MOVED_STICKINESS)])
