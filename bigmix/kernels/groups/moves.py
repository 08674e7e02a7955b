"""The ways out of a group's poor optimum: merge two components, and use the freed one to split another or for a peak.

The moves are chosen from the sums of the rows that each component owns, so choosing takes no step of EM.
"""

import numpy as np

from bigmix.kernels.bare import bare_routine, bare_step
from bigmix.kernels.compiler import routine, step
from bigmix.kernels.em.stack import POISSON, PointLayout
from bigmix.kernels.groups.e_step import Group
from bigmix.kernels.groups.owned import Owned, owned_rows, variance_of
from bigmix.kernels.groups.peaks import Peak, find_peak
from bigmix.kernels.groups.starts import Clusters, k_means_round, new_clusters, set_component, set_latent
from bigmix.kernels.memory import Floats, Integers, copy

_N_MERGES = 3
_STICKINESS = 0.8
# A cut through one Gaussian seems to gain this share of the cut's entropy, wherever it is made.
_GAIN_OF_ANY_CUT = 0.74
# EM makes up for much of a merge's loss. A move is tried unless the loss is more than `_HOPE` times the split's gain,
# plus `_SMALL_LOSS` nats for each feature.
_HOPE = 3.0
_SMALL_LOSS = 2.0
_LEAST_GAIN = 2.0
# In nats, and as much again for each feature: the loss of a merge of two clusters that are plainly apart.
_PLAIN_LOSS = 4.0
# A peak's gain is that of one cell, which holds only a part of its rows.
_PEAK_OVER_CELL = 4.0


@bare_routine
def _separation(clusters: Clusters, a: int, b: int) -> float:
    """Estimate the nats that two components gain over one. It is near zero for the parts of one Gaussian."""
    n_a = clusters.counts[a]
    n_b = clusters.counts[b]
    n = n_a + n_b
    if min(n_a, n_b) == 0:
        return 0.0
    gain = _GAIN_OF_ANY_CUT * (n_a * np.log(n_a / n) + n_b * np.log(n_b / n))
    for i in range(clusters.sums.shape[1]):
        total = clusters.sums[a, i] + clusters.sums[b, i]
        squares = clusters.squares[a, i] + clusters.squares[b, i]
        gain += n / 2 * np.log(variance_of(n, total, squares, 1.0))
        gain -= n_a / 2 * np.log(variance_of(n_a, clusters.sums[a, i], clusters.squares[a, i], 1.0))
        gain -= n_b / 2 * np.log(variance_of(n_b, clusters.sums[b, i], clusters.squares[b, i], 1.0))
    return max(gain, 0.0)


@bare_routine
def _set_to_sum(target: Clusters, place: int, source: Clusters, a: int, b: int) -> None:
    """Put the rows of clusters `a` and `b`, which may be the same one, in one place."""
    other = 1.0 if a != b else 0.0
    target.counts[place] = source.counts[a] + other * source.counts[b]
    for i in range(source.sums.shape[1]):
        target.sums[place, i] = source.sums[a, i] + other * source.sums[b, i]
        target.squares[place, i] = source.squares[a, i] + other * source.squares[b, i]


@step
def _members(owned: Owned, a: int, b: int) -> Floats:
    members = np.empty_like(owned.rows)
    n = 0
    for row in range(len(owned.rows)):
        if owned.owners[row] == a or owned.owners[row] == b:
            for i in range(members.shape[1]):
                members[n, i] = owned.rows[row, i]
            n += 1
    return members[:n]


@bare_step
def _seed_halves(members: Floats, whole: Clusters, at_far_row: bool, centres: Floats) -> None:
    """Put one centre at the mean and one at the farthest row; or put the two either way along the widest feature."""
    widest = 0
    greatest = -1.0
    for i in range(members.shape[1]):
        centres[0, i] = whole.sums[0, i] / len(members)
        centres[1, i] = centres[0, i]
        scatter = whole.squares[0, i] - whole.sums[0, i] * centres[0, i]
        if scatter > greatest:
            greatest = scatter
            widest = i
    if not at_far_row:
        centres[0, widest] -= 1.0
        centres[1, widest] += 1.0
        return

    greatest = -1.0
    for row in range(len(members)):
        distance = 0.0
        for i in range(members.shape[1]):
            distance += (members[row, i] - centres[0, i]) ** 2
        if distance > greatest:
            greatest = distance
            copy(members[row], centres[1])


@routine
def _divide(owned: Owned, a: int, b: int, place: int) -> float:
    """Cut the rows of components `a` and `b` in two, put the halves at `place` and after it, and give their gain."""
    members = _members(owned, a, b)
    if len(members) < 4:
        return -np.inf
    centres = np.empty((2, members.shape[1]))
    halves = new_clusters(2, members.shape[1])
    best = -np.inf
    for attempt in range(2):
        _set_to_sum(halves, 0, owned.clusters, a, b)
        _seed_halves(members, halves, attempt == 0, centres)
        for _ in range(2):
            k_means_round(members, centres, halves)
        gain = _separation(halves, 0, 1)
        if gain > best and min(halves.counts[0], halves.counts[1]) > 1:
            best = gain
            for half in range(2):
                _set_to_sum(owned.clusters, place + half, halves, half, half)
    return best


@routine
def _move_component(layout: PointLayout, owned: Owned, place: int, spread: float, k: int, point: Floats) -> None:
    """Put component `k` on the cluster at `place`, which is given one more row of the variance `spread`."""
    clusters = owned.clusters
    count = clusters.counts[place]
    centre = np.empty(layout.n_features)
    variances = np.empty(layout.n_features)
    for i in range(layout.n_features):
        total = clusters.sums[place, i]
        centre[i] = total / max(count, 1.0) * owned.widths[i]
        variances[i] = variance_of(count, total, clusters.squares[place, i], spread) * owned.widths[i] ** 2
    if layout.is_tied:
        copy(centre, point[layout.n_latent + k * layout.n_features :])
    else:
        set_component(layout, point, k, centre, variances)


@bare_step
def _take_greatest(values: Floats) -> int:
    """Find the greatest value, and strike it out."""
    greatest = 0
    for place in range(len(values)):
        if values[place] > values[greatest]:
            greatest = place
    values[greatest] = -np.inf
    return greatest


@step
def _cheapest_merges(clusters: Clusters, k: int) -> Integers:
    """List the pairs that are most alike, each as `kept * k + freed`."""
    likeness = np.full(k * k, -np.inf)
    for kept in range(k):
        for freed in range(kept + 1, k):
            likeness[kept * k + freed] = -_separation(clusters, kept, freed)
    merges = np.empty(min(_N_MERGES, k * (k - 1) // 2), np.int64)
    for merge in range(len(merges)):
        merges[merge] = _take_greatest(likeness)
    return merges


@bare_step
def _halves_of(k: int, merge: int, kept: int, divided: int) -> int:
    """Find the place of a split's first half. After the K components come their halves, and then each merged pair's."""
    return 3 * k + 2 * merge if divided == kept else k + 2 * divided


@step
def _promise_of_moves(layout: PointLayout, owned: Owned, merges: Integers, peak: Peak, may_split: bool) -> Floats:
    """Estimate the gain of each merge with each use of the freed component. It is -inf where there is no hope.

    The uses are to divide one of the K components, and last to take the peak. The merged one is divided in another way.
    """
    k = layout.n_components
    gains = np.full(k + 1, -np.inf)
    for divided in range(k if may_split else 0):
        gains[divided] = _divide(owned, divided, divided, _halves_of(k, 0, -1, divided))
    if peak.gain > 0:
        gains[k] = _PEAK_OVER_CELL * peak.gain

    promise = np.full(len(merges) * (k + 1), -np.inf)
    for merge in range(len(merges)):
        kept, freed = divmod(merges[merge], k)
        loss = _separation(owned.clusters, kept, freed)
        for use in range(k + 1):
            gain = gains[use]
            has_hope = use != freed and loss < _HOPE * gain + _SMALL_LOSS * layout.n_features
            if use == kept and may_split and merge < k - 2:
                gain = _divide(owned, kept, freed, _halves_of(k, merge, kept, kept))
                has_hope = gain > loss + _LEAST_GAIN
            elif use == kept:
                has_hope = False
            if has_hope:
                promise[merge * (k + 1) + use] = gain - loss
    return promise


@routine
def fill_moves(
    layout: PointLayout,
    group: Group,
    floors: Floats,
    owners: Integers,
    best: Floats,
    is_unanimous: bool,
    points: Floats,
) -> int:
    """Fill `points` with the promising moves from `best`, the most promising first, and give their number.

    `is_unanimous` says whether all starts have ended at `best`.
    """
    k = layout.n_components
    of_pair = 3 * k + 2 * _N_MERGES
    of_peak = of_pair + 1
    owned = owned_rows(layout, group, owners, of_peak + 1)
    peak = Peak(0.0, 0.0)
    if layout.family != POISSON and not layout.is_tied:
        peak = find_peak(layout, owned, floors, best, of_peak)
    merges = _cheapest_merges(owned.clusters, k)
    least_loss = _separation(owned.clusters, merges[0] // k, merges[0] % k)
    is_settled = is_unanimous and least_loss > _PLAIN_LOSS * (1 + layout.n_features)
    # With two components, every fresh start is a merge and a split.
    promise = _promise_of_moves(layout, owned, merges, peak, k > 2 and not is_settled)

    n_moves = 0
    for value in promise:
        n_moves += value > -np.inf and n_moves < len(points)
    masses = np.empty(k)
    for number in range(n_moves):
        merge, use = divmod(_take_greatest(promise), k + 1)
        kept, freed = divmod(merges[merge], k)
        _set_to_sum(owned.clusters, of_pair, owned.clusters, kept, freed)
        halves = _halves_of(k, merge, kept, use)
        point = points[number]
        copy(best, point)
        for j in range(k):
            place = j
            if j == freed:
                place = of_peak if use == k else halves + 1
            elif j == use:
                place = halves
            elif j == kept:
                place = of_pair
            masses[j] = owned.clusters.counts[place] + 0.5
            if place != j:
                _move_component(layout, owned, place, peak.side**2 if place == of_peak else 1.0, j, point)
        set_latent(layout, point, masses, _STICKINESS)
    return n_moves
