"""The step to which each feature is rounded, which sets the least variance of a class."""

import numpy as np

from bigmix.kernels.memory import Floats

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
