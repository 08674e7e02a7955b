"""Starting points for one group, whose Gaussian features are standardised. `chance` is uniform numbers."""

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.groups.e_step import Form
from bigmix.kernels.loads import at
from bigmix.kernels.memory import Floats, copy

N_CHANCES = 128
_MOST_POINTS = 96


@step
def some_points(form: Form, values: Floats, count: int) -> Floats:
    """(points, features), from all over the group. Counts are taken by their roots, which vary alike."""
    n = min(count, max(_MOST_POINTS, 12 * form.k))
    points = np.empty((n, len(values)))
    for p in range(n):
        row = p if n == count else int((p + p * 0.618034 % 1) * count / n)  # Not evenly, which a period would defeat.
        for i in range(len(values)):
            points[p, i] = np.sqrt(values[i, row]) if form.is_poisson else values[i, row]
    return points


@step
def _distance(points: Floats, p: int, centres: Floats, k: int) -> float:
    distance = 0.0
    for i in range(points.shape[1]):
        distance += (at(points, p, i) - at(centres, k, i)) ** 2
    return distance


@step
def _set_component(form: Form, point: Floats, k: int, centre: Floats, variances: Floats) -> None:
    d = len(centre)
    for i in range(d):
        point[0, form.n_latent + k * d + i] = max(centre[i], 0.1) if form.is_poisson else centre[i]
    for e in range(0 if form.is_poisson else form.places.shape[1]):
        i, j = divmod(e, d) if form.order.size else (e, e)
        point[0, form.places[k, e]] = variances[i] if i == j else 0.0


@step
def _set_latent(form: Form, point: Floats, shares: Floats, stay: float) -> None:
    mass = shares.sum()
    for p in range(form.n_latent):
        row, j = divmod(p, form.k)
        share = shares[j] / mass
        point[0, p] = np.sqrt(share if not row else (1 - stay) * share + stay * (j == row - 1))


@step
def fresh_start(form: Form, points: Floats, number: int, chance: Floats, point: Floats) -> None:
    """From the seeds of k-means++, and every third time without the rounds of k-means after them."""
    (n, d), k = points.shape, form.k
    centres, nearest, owners = np.empty((k, d)), np.full(n, np.inf), np.zeros(n, np.int64)
    for j in range(k):
        least, best, mass = np.inf, 0, nearest.sum()
        for attempt in range(2 if j else 1):
            u = chance[(2 * j + attempt) % N_CHANCES]
            p, left = (0, u * mass) if j else (int(u * n), -1.0)
            while j and p < n - 1 and left >= nearest[p]:
                left, p = left - nearest[p], p + 1
            cost = 0.0
            for q in range(n if j else 0):
                cost += min(nearest[q], _distance(points, q, points, p))
            least, best = (cost, p) if cost < least else (least, best)
        copy(points[best], centres[j])
        for q in range(n):
            nearest[q] = min(nearest[q], _distance(points, q, centres, j))
    counts, sums, squares = np.empty(k), np.empty((k, d)), np.empty((k, d))
    for _ in range(1 if number % 3 == 2 else 3):
        counts[:], sums[:], squares[:] = 0.0, 0.0, 0.0
        for q in range(n):
            least = np.inf
            for j in range(k):
                distance = _distance(points, q, centres, j)
                if distance < least:
                    least, owners[q] = distance, j
            counts[owners[q]] += 1
            for i in range(d):
                sums[owners[q], i] += points[q, i]
                squares[owners[q], i] += points[q, i] ** 2
        for j in range(k):
            for i in range(d if counts[j] else 0):
                centres[j, i] = sums[j, i] / counts[j]
    for j in range(k):
        for i in range(d):  # One more row with a small variance keeps it from zero.
            squares[j, i] = (max(squares[j, i] - sums[j, i] * centres[j, i], 0.0) + 0.1) / (counts[j] + 1)
        _set_component(form, point, j, centres[j], squares[j])
        counts[j] += 0.5
    _set_latent(form, point, counts, (0.7, 0.9, 0.3, 0.97)[number % 4])


@step
def moved_start(
    form: Form, values: Floats, count: int, best: Floats, occupancy: Floats, number: int, chance: Floats, point: Floats
) -> None:
    """The best so far, with one component put somewhere else: on a row by chance, or on one that lies far out."""
    d, k, row, far = len(values), int(chance[0] * form.k), 0, -1.0
    copy(best, point[0])
    means = best[form.n_latent : form.n_latent + form.k * d].reshape(form.k, d)
    centre, variances, shares = np.empty((1, d)), np.full(d, (0.3, 0.02, 0.1, 0.004, 1.0)[number % 5]), occupancy.copy()
    for attempt in range((1, 1, 24)[number % 3]):
        tried, least = int(chance[1 + attempt] * count), np.inf
        for i in range(d):
            centre[0, i] = np.sqrt(values[i, tried]) if form.is_poisson else values[i, tried]
        for j in range(form.k):
            least = min(least, _distance(centre, 0, means, j))
        row, far = (tried, least) if least > far else (row, far)
    for i in range(d):
        centre[0, i] = np.sqrt(values[i, row]) if form.is_poisson else values[i, row]
    is_shared = form.k > 1 and not form.is_poisson and form.places[0, 0] == form.places[1, 0]
    if is_shared:
        copy(centre[0], point[0, form.n_latent + k * d :])
    else:
        _set_component(form, point, k, centre[0], variances)
    shares[k] = 0.3 * np.sqrt(variances[0]) * occupancy.sum()
    _set_latent(form, point, shares, (0.8, 0.3, 0.95, 0.6)[number % 4])
