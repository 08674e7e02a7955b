"""Which values are wild. The rule reads only the ends of each feature, so it needs no model, and no chunk changes it.

Values are wild if a gap parts them from all others, if the tail within that gap gives no reason to expect it, and if
they are too few to be a class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.base import Traits
from bigmix.kernels.extremes import COUNTS, VALUES, WEIGHTS, add_rows, add_tables, inner_bounds
from bigmix.kernels.memory import Array, Floats, Integers

# The distinct values that are kept at each end: of all features together, and the fewest and the most of one.
_DEPTH_IN_ALL = 16_384
_DEPTHS = (12, 64)
# A value that many rows repeat, such as zero, counts as so many, or it would hide the spread of the others.
_MOST_TIES = 8
_FEWEST_ROWS = 12
# Distances are from a point that lies this share of the inner range within its bound.
_ORIGIN = 0.75
# A gap multiplies the distance by at least the first. By the second, times the features, it is wild in any tail.
_LEAST_RATIO = 3.5
_SURE_RATIO = 3000
# A row or two can take a class from nearer by, so for them a lesser gap will do.
_LONE_RATIO = 2.0
_MOST_LONE_ROWS = 2
# Among fewer rows, one or two are a likely draw from an ordinary class.
_FEWEST_ROWS_FOR_LONE = 50
# A tail is short if so many rows all lie within this distance, as those of two close classes do.
_SHORT_TAIL_ROWS = 36
_SHORT_TAIL_RATIO = 2.5
# Among more rows, heavy tails look short too, and a row must lie farther out to take a class.
_MOST_ROWS_FOR_SHORT_TAIL = 500
# The chance that data with a power-law tail loses a row: at least the first, and the second over the number of rows.
_LEAST_FALSE_ALARM = 1e-5
_FALSE_ALARM_TIMES_ROWS = 0.1
# One spacing adds at most this to the weight of a tail, so that a far class does not pass for a heavy tail.
_MOST_SPACING = 5.0
_PRIOR_SPACING = 0.5
_OUTERMOST_ROWS = 16
# So many distinct values are a cluster, if their distances are within this ratio.
_CLUSTER_VALUES = 5
_CLUSTER_RATIO = 1.5
_MOST_WILD_SHARE = 0.05
# In small data that is very few. Rows that are not all within this ratio may have twice the share, up to so many.
_SCATTERED_RATIO = 2.0
_MOST_SCATTERED_ROWS = 9
_SERIES_AT_ONCE = 4096

# What files hold in the place of a missing value. The greatest integers are left out, since sensors saturate there.
_NINES = [float("9" * digits + decimals) for digits in range(2, 8) for decimals in ("", ".9", ".99", ".999")]
_HUGE = [1e20, 9.999e20, 1e30, 1e35, 1e36, 9.969209968386869e36, 1e37, 1e38, float(np.finfo(np.float32).max)]
_CODES = [*(-code for code in _NINES + _HUGE), *(code for code in _NINES + _HUGE if code >= 9999), -32767, -32768]
_FILL_CODES = np.union1d(_CODES, np.array(_CODES, np.float32))


def are_fill_codes(values: Floats) -> Array:
    """Mark the customary fill values, such as -999. Far from the other values, they are never a class."""
    return np.isin(values, _FILL_CODES)


class Fences(NamedTuple):
    """For each feature, the least and the greatest value that is not wild. They are infinite if it has none that is."""

    low: Floats
    high: Floats

    @property
    def is_set(self) -> Array:
        """Whether each feature has wild values."""
        return np.isfinite(self.low)

    def exclude(self, values: Floats) -> Array:
        """Mark the wild ones among `values` (features, rows)."""
        return (values < self.low[:, None]) | (values > self.high[:, None])

    def excesses(self, values: Floats) -> Floats:
        """Measure how far each of `values` (features, rows) lies beyond its fences. That is zero within them."""
        return np.fmax(np.fmax(self.low[:, None] - values, values - self.high[:, None]), 0.0)

    def widened(self, excesses: Floats) -> "Fences":
        """Take in a class that lies so far beyond each feature's fences, with the room that any class has around it."""
        return Fences(self.low - _LEAST_RATIO * excesses, self.high + _LEAST_RATIO * excesses)


class Screen(NamedTuple):
    """What the features' families say of wild values."""

    is_categorical: Sequence[bool]
    is_unbounded: Array
    """Whether a feature can have any. Categories and angles cannot."""
    is_signed: Array
    """Whether it may be negative. A negative count or amount is not wild but invalid, and the fit refuses it."""

    @classmethod
    def of(cls, traits: Sequence[Traits]) -> Self:
        is_bounded = [family.takes_categories or family.starts_soft or family.most_value < 1e15 for family in traits]
        return cls(
            is_categorical=[family.takes_categories for family in traits],
            is_unbounded=~np.array(is_bounded, bool),
            is_signed=np.array([family.is_continuous for family in traits], bool),
        )

    @property
    def n_features(self) -> int:
        return len(self.is_unbounded)


class _Tails(NamedTuple):
    """The distinct values of one feature that lie beyond its inner range, the farthest first."""

    log_distances: Floats
    """In units of the distance at the inner range's bounds."""
    ends: Integers
    """0 for a value below the range, and 1 for one above."""
    counts: Floats
    masses: Floats
    """The weights of their rows, in units of the mean weight."""
    is_fill: Array

    @property
    def spacings(self) -> Floats:
        """The gap between each and the next, or the inner range."""
        return -np.diff(self.log_distances, append=0.0)

    def are_too_few_for_a_class(self, n_values: int, n_rows: float) -> bool:
        """Whether the farthest `n_values` weigh too little, and lie too far apart, to be a class."""
        most_alike = max(_MOST_WILD_SHARE * n_rows + 1, 2)
        most_in_all = max(most_alike, min(2 * _MOST_WILD_SHARE * n_rows + 1, _MOST_SCATTERED_ROWS))
        if self.masses[:n_values].sum() > most_in_all:
            return False
        most_scattered = np.clip(n_rows / 100, 6, 19)
        most_together = max(9.5, min(n_rows / 100, np.sqrt(n_rows) / 2))
        for end in (0, 1):
            chosen = np.flatnonzero((self.ends[:n_values] == end) & ~self.is_fill[:n_values])
            offsets = self.log_distances[chosen, None] - self.log_distances[chosen]
            is_near = (offsets >= 0) & (offsets < np.log(_CLUSTER_RATIO))
            is_cluster = (is_near.sum(axis=1) >= _CLUSTER_VALUES) | (is_near @ self.masses[chosen] > most_together)
            is_alike = (offsets >= 0) & (offsets < np.log(_SCATTERED_RATIO))
            is_cluster |= is_alike @ self.masses[chosen] > most_alike

            # Rounding leaves a cluster few distinct values, but they lie as close together as those of the bulk.
            distances = np.exp(self.log_distances[chosen])
            is_beside = is_near & (distances[:, None] - distances < 1)
            is_cluster |= (is_beside.sum(axis=1) > 1) & (is_beside @ self.counts[chosen] >= _CLUSTER_VALUES)
            if len(chosen) > most_scattered or is_cluster.any():
                return False
        return True

    def is_gap_unexpected(self, n_values: int, n_rows: float, n_features: int) -> bool:
        """Whether the gap that sets the farthest `n_values` apart is too wide for the spacings that follow it.

        In a power-law tail, each spacing times its rank is an exponential variable of one mean (Rényi), so the ratio of
        one to the sum of the others has a known distribution. A lighter tail makes the test more cautious.
        """
        gap = self.spacings[n_values - 1]
        sure_ratio = _LEAST_RATIO if self.is_fill[:n_values].all() else _SURE_RATIO * n_features
        if gap > np.log(sure_ratio):
            return True
        counts = np.minimum(self.counts[n_values:], _MOST_TIES)
        if not len(counts):
            return False
        ranks = counts.cumsum()
        sums = np.minimum(ranks * self.spacings[n_values:], _MOST_SPACING).cumsum() + _PRIOR_SPACING

        # The short end of skewed data says little of the long one, so half of a row's say goes by its end's reach.
        ends = self.ends[n_values:]
        reaches = np.bincount(ends, counts * self.log_distances[n_values:])
        mean_reaches = reaches / np.bincount(ends, counts).clip(1)
        n_telling = (counts.sum() + reaches.sum() / mean_reaches.max()) / 2
        chance = (1 + n_values * gap / sums[-1]) ** -n_telling

        # A broad class around a narrow one passes for a heavy tail, except at its own end.
        last = min(int(ranks.searchsorted(_OUTERMOST_ROWS)), len(ranks) - 1)
        if ranks[last] < n_telling:
            chance = min(chance, (1 + n_values * gap / sums[last]) ** -ranks[last])
        return bool(chance * n_features < max(_LEAST_FALSE_ALARM, _FALSE_ALARM_TIMES_ROWS / n_rows))

    def follows_short_tail(self, n_values: int, n_rows: float, n_features: int) -> bool:
        """Whether the farthest `n_values` are a row or two beyond a tail that is plainly no power law."""
        if n_rows > _MOST_ROWS_FOR_SHORT_TAIL:
            return False
        counts = np.minimum(self.counts, _MOST_TIES)
        if counts[:n_values].sum() > _MOST_LONE_ROWS or counts[n_values:].sum() < _SHORT_TAIL_ROWS:
            return False
        # The cube root holds the false alarms steady over many features, if their tails hide a cubic law.
        is_wide = self.spacings[n_values - 1] > np.log(_SHORT_TAIL_RATIO * np.cbrt(n_features))
        return bool(is_wide and self.log_distances[n_values] < np.log(_SHORT_TAIL_RATIO))

    def n_wild(self, n_rows: float, n_features: int) -> int:
        """Count the farthest values that are wild."""
        is_lone = (self.counts.cumsum() <= _MOST_LONE_ROWS) & (self.log_distances > np.log(_LEAST_RATIO))
        is_lone &= n_rows >= _FEWEST_ROWS_FOR_LONE
        n_beyond_gaps = 1 + np.flatnonzero(self.spacings > np.log(np.where(is_lone, _LONE_RATIO, _LEAST_RATIO)))
        for n_values in reversed(n_beyond_gaps.tolist()):
            is_apart = self.follows_short_tail(n_values, n_rows, n_features)
            is_apart = is_apart or self.is_gap_unexpected(n_values, n_rows, n_features)
            if is_apart and self.are_too_few_for_a_class(n_values, n_rows):
                return n_values
        return 0


@dataclass(frozen=True)
class Extremes:
    """The extreme values of some rows, in the arrays of `kernels.extremes`. Those of several blocks join exactly."""

    tables: Floats
    totals: Floats

    @classmethod
    def empty(cls, n_features: int, n_groups: int = 1) -> Self:
        fewest, most = _DEPTHS
        depth = min(max(_DEPTH_IN_ALL // n_features, fewest), most)
        tables = np.zeros((n_groups * n_features, 2, 3, depth))
        tables[:, :, VALUES] = np.inf
        return cls(tables, np.zeros((len(tables), 2)))

    def add(self, values: Floats, weights: Floats, edges: Sequence[int] | Integers) -> None:
        """Take in the rows of `values` (features, rows) that lie between the edges of each group."""
        add_rows(values, weights, np.asarray(edges, np.int64), self.tables, self.totals)

    @staticmethod
    def joined(*parts: "Extremes") -> "Extremes":
        tables = parts[0].tables.copy()
        for part in parts[1:]:
            add_tables(part.tables, tables)
        return Extremes(tables, np.sum([part.totals for part in parts], axis=0))

    @np.errstate(all="ignore")
    def fences(self, screen: Screen) -> Fences:
        """Find the wild values. With several groups, the features of each follow those of the one before."""
        n_series = len(self.tables)
        n_groups = n_series // screen.n_features
        bounds = np.empty((n_series, 2))
        inner_bounds(self.tables, _MOST_TIES, _FEWEST_ROWS, bounds)
        units = -_ORIGIN * bounds.sum(axis=1)

        # Ordinary data ends here, since none of its values is far enough to lie beyond a gap.
        extremes = self.tables[:, :, VALUES, 0]
        is_far = (units > 0) & ((bounds - extremes).max(axis=1) > (_LEAST_RATIO - 1) * units)
        fences = Fences(np.full(n_series, -np.inf), np.full(n_series, np.inf))
        if not is_far.any():
            return fences

        is_valid = np.tile(screen.is_signed, n_groups) | (extremes[:, 0] >= 0)
        suspects = np.flatnonzero(is_far & is_valid & np.tile(screen.is_unbounded, n_groups))
        excesses = np.maximum(bounds[suspects, :, None] - self.tables[suspects, :, VALUES], 0.0)
        log_distances = np.log(units[suspects, None, None] + excesses) - np.log(units[suspects, None, None])
        ranked = np.sort(log_distances.reshape(len(suspects), 2 * self.tables.shape[3]))
        has_gap = (np.diff(ranked) > np.log(_LONE_RATIO)).any(axis=1)

        for series, distances in zip(suspects[has_gap], log_distances[has_gap], strict=True):
            tails = self._tails_of(series, distances)
            n_wild = tails.n_wild(self.totals[series, 0], screen.n_features)
            if n_wild:
                n_below, n_above = np.bincount(tails.ends[:n_wild], minlength=2)
                fences.low[series] = self.tables[series, 0, VALUES, n_below]
                fences.high[series] = -self.tables[series, 1, VALUES, n_above]
        return fences

    def n_beyond(self, fences: Fences) -> Floats:
        """Count each feature's wild values."""
        is_wild = self.tables[:, :, VALUES] < np.column_stack([fences.low, -fences.high])[..., None]
        return np.asarray((self.tables[:, :, COUNTS] * is_wild).sum(axis=(1, 2)))

    def _tails_of(self, series: int, log_distances: Floats) -> _Tails:
        ends, places = np.nonzero(log_distances > 0)
        order = np.argsort(-log_distances[ends, places], kind="stable")
        ends = ends[order]
        places = places[order]
        n_rows, weight = self.totals[series]
        table = self.tables[series]
        masses = table[ends, WEIGHTS, places] / (weight / n_rows)
        # The rounding of the weights' sums, which the chunks decide, must not tip a comparison.
        masses = masses.round(6)
        is_fill = are_fill_codes(table[ends, VALUES, places] * (1 - 2 * ends))
        return _Tails(log_distances[ends, places], ends, table[ends, COUNTS, places], masses, is_fill)


@np.errstate(all="ignore")
def groups_in_doubt(ranked: Floats, edges: Integers) -> Array:
    """Mark at little cost every group that may have wild values. In `ranked` each group's values are in rising order.

    It is the first test of `Extremes.fences`, with bounds that lie at least as far in. Many ties would move the true
    bounds further in, so they leave a group in doubt, as missing values do.
    """
    is_in_doubt = np.diff(edges) > 0
    firsts = edges[:-1][is_in_doubt]
    lasts = edges[1:][is_in_doubt] - 1
    n_beyond = np.minimum((lasts - firsts + 1) // 4, _DEPTHS[1] // 2)
    low = ranked[:, firsts + n_beyond]
    high = ranked[:, lasts - n_beyond]
    reaches = np.maximum(low - ranked[:, firsts], ranked[:, lasts] - high)
    is_near = reaches <= (_LEAST_RATIO - 1) * (_ORIGIN * (high - low))

    is_tied = np.zeros(ranked.shape[1], bool)
    is_tied[_MOST_TIES:] = (ranked[:, _MOST_TIES:] == ranked[:, :-_MOST_TIES]).any(axis=0)
    is_in_doubt[is_in_doubt] = ~is_near.all(axis=0) | np.logical_or.reduceat(is_tied, firsts)
    return is_in_doubt


def groups_with_wild_values(values: Floats, weights: Floats, edges: Integers, screen: Screen) -> Array:
    """Mark the groups that have wild values. `edges` cuts `values` (features, rows) into the groups."""
    n_groups = len(edges) - 1
    has_wild = np.zeros(n_groups, bool)
    n_at_once = max(_SERIES_AT_ONCE // screen.n_features, 1)
    for first in range(0, n_groups, n_at_once):
        some_edges = edges[first : first + n_at_once + 1]
        ends = Extremes.empty(screen.n_features, len(some_edges) - 1)
        ends.add(values, weights, some_edges)
        has_wild[first : first + n_at_once] = ends.fences(screen).is_set.reshape(-1, screen.n_features).any(axis=1)
    return has_wild
