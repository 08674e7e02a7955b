"""Centres and scales that a wild value does not move. Arrays are (features, rows)."""

import numpy as np

from bigmix.kernels.memory import Array, Floats

# In median absolute deviations. A value beyond it is an outlier, and has no say in a centre or a scale.
_OUTLYING = 50
# A larger standard score would take the digits of running sums.
_LARGEST_SCORE = 1e8


@np.errstate(all="ignore")
def may_have_outliers(columns: Floats) -> Array:
    """Mark the features that may have an outlier, by a quick test that errs towards marking.

    The distance to the nearer quartile stands in for the median deviation. Without ties it is never the larger.
    """
    ranked = np.sort(columns)
    n = columns.shape[1]
    least, low, median, high, most = ranked.take([0, n // 4, n // 2, 3 * n // 4, -1], axis=1).T
    reach = np.maximum(most - median, median - least) / _OUTLYING
    is_compact = 2 * reach < np.minimum(median - low, high - median)
    has_ties = (ranked[:, 1:] == ranked[:, :-1]).any(axis=1)
    return has_ties | ~is_compact


def outliers_at_median(values: Floats) -> Floats:
    """Replace one feature's outliers by its median. Each distinct value counts once, since most may be a fill value."""
    ranked = np.sort(values[~np.isnan(values)])
    if len(ranked) < 2 or ranked[0] == ranked[-1]:
        return values
    distinct = ranked[np.append(True, ranked[1:] > ranked[:-1])]
    middle = len(distinct) // 2
    median = distinct[middle]
    median_deviation = np.partition(np.abs(distinct - median), middle)[middle]
    return np.where(np.abs(values - median) / _OUTLYING > median_deviation, median, values)


@np.errstate(all="ignore")
def standardised(columns: Floats, like: Floats, weights: Floats) -> Floats:
    """Standardise each feature by its weighted mean and deviation in `like`. Gaps and constants become zero."""
    gaps = np.isnan(like).nonzero()
    gap_features, gap_rows = gaps
    relative_weights = weights / weights.max()
    masses = relative_weights.sum() - np.bincount(gap_features, relative_weights[gap_rows], len(like))

    # The squares of the values might overflow, so the moments are taken in units of the range.
    low = np.fmin.reduce(like, axis=1, keepdims=True)
    high = np.fmax.reduce(like, axis=1, keepdims=True)
    unit = 0.5 / (high / 2 - low / 2)
    offsets = like - low
    offsets *= unit
    offsets[gaps] = 0.0
    means = (np.einsum("dn,n->d", offsets, relative_weights) / masses)[:, None]

    offsets -= means
    offsets[gaps] = 0.0
    squares = np.square(offsets, out=offsets)
    deviations = np.sqrt(np.einsum("dn,n->d", squares, relative_weights) / masses)[:, None]

    scores = np.subtract(columns, low + means / unit, out=squares)
    scores *= unit / deviations
    scores[np.isnan(scores)] = 0.0
    return scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE, out=scores)
