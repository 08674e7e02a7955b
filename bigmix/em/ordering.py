"""Which component gets which number."""

from collections.abc import Sequence

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import sort_keys_of
from bigmix.kernels.memory import Integers
from bigmix.schema import Feature


def feature_precedence(features: Sequence[Feature]) -> list[int]:
    """List the features' positions in the order in which they serve as sort keys: by their variables' names."""
    return sorted(range(len(features)), key=lambda i: features[i].variable or "")


def fresh_order(emission: Emission, features: Sequence[Feature]) -> Integers:
    """Order the components by their means of the first feature, then of the next."""
    means = sort_keys_of(emission)[:, feature_precedence(features)]
    medians = np.sort(means, axis=0)[(len(means) - 1) // 2]
    offsets = means - medians

    # Differences of rounding, as in a constant feature, must not decide. So each mean is rounded to a share of its
    # feature's span. The span is capped, or one far component of outliers would make all the others round alike.
    typical_offsets = np.sort(np.abs(offsets), axis=0)[len(means) // 2]
    ranges = np.ptp(means, axis=0)
    spans = np.where(typical_offsets > 0, np.minimum(ranges, 100 * typical_offsets), ranges)
    spans = np.maximum(spans, 1e-6 * np.abs(medians)) + 1e-300
    keys = np.round(offsets / spans, 5).T
    return np.lexsort(keys[::-1])  # It sorts by its last key first.
