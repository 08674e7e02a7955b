"""How widely each component spreads along single features, in the units that its emission takes."""

from collections.abc import Sequence

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.projected import Projected
from bigmix.kernels.memory import Floats

_MOST_DIRECTION_ENTRIES = 2**22


def unit_vectors(n_features: int, columns: Sequence[int]) -> Floats:
    """Give the direction of each column, (columns, features)."""
    is_on_axis = np.array(columns)[:, None] == np.arange(n_features)
    return is_on_axis.astype(np.float64)


def standard_deviations(emission: Emission, columns: Sequence[int]) -> Floats:
    """Give each component's standard deviation of some features, (components, columns). A Student t gives its scale."""
    inverse = None
    if isinstance(emission, Projected):  # The directions of a map's cells are short among the reduced features.
        linear = emission.preprocessing.replace(offsets=np.zeros(emission.n_features))
        inverse = linear.invert(np.eye(linear.n_reduced)).T
        emission = emission.reduced

    # A few go at a time, since the directions of all are as large as a covariance matrix.
    n_parts = len(columns) * emission.n_features // _MOST_DIRECTION_ENTRIES + 1
    variances = []
    for part in np.array_split(columns, n_parts):
        directions = unit_vectors(emission.n_features, list(part)) if inverse is None else inverse[part]
        marginal = emission.marginal(directions, directions)
        variances.append(marginal.total_covariances(marginal))
    return np.sqrt(np.maximum(np.hstack(variances), 0))
