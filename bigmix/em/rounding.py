"""The step to which each feature is rounded, which sets the least variance of a class."""

import numpy as np

from bigmix.kernels.memory import Floats, Integers

# Values that differ by less than this share of their size are one value, computed in two ways.
_SAME_VALUE = 8 * np.finfo(np.float64).eps
# A step is the mean of so many neighbouring gaps. One gap alone may be tiny by chance.
_MOST_GAPS = 4
# In standard deviations. It keeps the floor below the variance of a feature that seldom leaves one value.
_LARGEST_STEP = 3


def _closest_spacing(gaps: Floats) -> float:
    """Give the least mean of a few neighbouring gaps."""
    width = min(max(len(gaps) // 4, 1), _MOST_GAPS)
    return float(np.convolve(gaps, np.ones(width), "valid").min() / width)


@np.errstate(all="ignore")
def rounding_of(values: Floats) -> tuple[float, ...]:
    """Find each feature's step in `values` (rows, features). The result is empty if no feature has one.

    The step is the spacing of the distinct values where they lie closest. In a continuous feature that repeats one
    value, it is the finest detail that this many rows can show. It is zero if no value repeats, or all are the same.
    """
    ranked = np.sort(values.T)
    gaps = np.diff(ranked)
    resolution = _SAME_VALUE * np.abs(ranked[:, 1:])
    is_gap = gaps > resolution
    is_rounded = (gaps <= resolution).any(axis=1) & is_gap.any(axis=1)
    if not is_rounded.any():
        return ()

    steps = [0.0] * len(ranked)
    for i in np.flatnonzero(is_rounded).tolist():
        observed = ranked[i, ~np.isnan(ranked[i])]
        steps[i] = float(np.fmin(_closest_spacing(gaps[i, is_gap[i]]), _LARGEST_STEP * observed.std()))
    return tuple(steps)


@np.errstate(all="ignore")
def rounding_in_groups(ranked: Floats, owners: Integers) -> Floats:
    """Find one feature's step in each of many groups, as `rounding_of` would.

    `ranked` has each group's values in rising order, one group after another, and `owners` numbers their groups. Every
    group has a value.
    """
    is_first = np.append(True, owners[1:] != owners[:-1])
    is_distinct = is_first | np.append(True, np.diff(ranked) > _SAME_VALUE * np.abs(ranked[1:]))
    if is_distinct.all():
        return np.zeros(owners[-1] + 1)

    distinct = ranked[is_distinct]
    n_distinct = np.bincount(owners[is_distinct])
    ends = n_distinct.cumsum()
    widths = np.clip((n_distinct - 1) // 4, 1, _MOST_GAPS).repeat(n_distinct)
    partners = np.arange(len(distinct)) + widths
    spacings = (distinct.take(partners, mode="clip") - distinct) / widths
    spacings[partners >= ends.repeat(n_distinct)] = np.inf
    closest = np.minimum.reduceat(spacings, ends - n_distinct)

    counts = np.bincount(owners)
    offsets = ranked - (np.bincount(owners, ranked) / counts).repeat(counts)
    deviations = np.sqrt(np.bincount(owners, offsets**2) / counts)
    is_rounded = (n_distinct > 1) & (n_distinct < counts)
    return np.where(is_rounded, np.fmin(closest, _LARGEST_STEP * deviations), 0.0)
