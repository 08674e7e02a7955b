"""The step to which each feature is rounded, which sets the least variance of a class."""

import numpy as np

from bigmix.kernels.memory import Array, Floats, Integers

# Values that differ by less than this share of their size are one value, computed in two ways.
_SAME_VALUE = 8 * np.finfo(np.float64).eps
# A step is the mean of so many neighbouring gaps. One gap alone may be tiny by chance.
_MOST_GAPS = 4
# In standard deviations. It keeps the floor below the variance of a feature that seldom leaves one value.
_LARGEST_STEP = 3
# A value stands out if the square of its count is this many times the product of its neighbours' counts. The counts of
# a rounded Gaussian stay below that, unless its deviation is under about half a step.
_STANDS_OUT = 12
# Each count is first raised by this share of the rows, but by at most one.
_PADDING = 0.005


def _closest_spacing(gaps: Floats) -> float:
    """Give the least mean of a few neighbouring gaps."""
    width = min(max(len(gaps) // 4, 1), _MOST_GAPS)
    return float(np.convolve(gaps, np.ones(width), "valid").min() / width)


def _stands_out(counts: Floats, before: Floats, after: Floats, n_rows: Array | float) -> Array:
    """Mark the values whose counts are far above those of the values before and after them."""
    padding = np.minimum(_PADDING * n_rows, 1.0)
    return (counts + padding) ** 2 > _STANDS_OUT * (before + padding) * (after + padding)


def _step_of(distinct: Floats, counts: Floats) -> float:
    """Give the step of a feature whose distinct values, in rising order, have these counts."""
    n_rows = counts.sum()
    step = _closest_spacing(np.diff(distinct))
    beside = np.concatenate([[0.0], counts, [0.0]])
    if not _stands_out(counts, beside[:-2], beside[2:], n_rows).any():
        step *= 2
    offsets = distinct - counts @ distinct / n_rows
    return float(np.fmin(step, _LARGEST_STEP * np.sqrt(counts @ offsets**2 / n_rows)))


@np.errstate(all="ignore")
def rounding_of(values: Floats, weights: Floats) -> tuple[float, ...]:
    """Find each feature's step in `values` (rows, features). The result is empty if no feature has one.

    The step is the spacing of the distinct values where they lie closest. In a continuous feature that repeats one
    value, it is the finest detail that this many rows can show. It is zero if no value repeats, or all are the same.

    If no value stands out from its neighbours, none is a class, and the step is doubled. A Gaussian at that floor is
    too wide to gain anything by sitting on one value. Whole `weights` count as repeated rows.
    """
    are_counts = bool(weights.max() > 1 and (weights == np.round(weights)).all())
    ranked = np.sort(values.T)
    gaps = np.diff(ranked)
    resolution = _SAME_VALUE * np.abs(ranked[:, 1:])
    is_gap = gaps > resolution
    is_rounded = ((gaps <= resolution).any(axis=1) | are_counts) & is_gap.any(axis=1)
    if not is_rounded.any():
        return ()

    steps = [0.0] * len(ranked)
    for i in np.flatnonzero(is_rounded).tolist():
        repeats = weights[values[:, i].argsort()] if are_counts else 1.0
        firsts = np.append(0, np.flatnonzero(is_gap[i]) + 1)
        counts = np.add.reduceat(repeats * ~np.isnan(ranked[i]), firsts)
        steps[i] = _step_of(ranked[i, firsts], counts)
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
    repeats = np.diff(np.flatnonzero(is_distinct), append=len(ranked))
    before = np.where(is_first[is_distinct], 0, np.roll(repeats, 1))
    after = np.where(np.roll(is_first[is_distinct], -1), 0, np.roll(repeats, -1))
    stands_out = _stands_out(repeats, before, after, counts.repeat(n_distinct))
    closest = np.where(np.logical_or.reduceat(stands_out, ends - n_distinct), closest, 2 * closest)

    offsets = ranked - (np.bincount(owners, ranked) / counts).repeat(counts)
    deviations = np.sqrt(np.bincount(owners, offsets**2) / counts)
    is_rounded = (n_distinct > 1) & (n_distinct < counts)
    return np.where(is_rounded, np.fmin(closest, _LARGEST_STEP * deviations), 0.0)
