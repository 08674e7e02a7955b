"""The moments of single features under a model, and a sample of the data to compare them with."""

from collections.abc import Sequence

import numpy as np

from bigmix.data.observations import Observations
from bigmix.emissions.base.optional import family_of
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.plot.thinning import sample_of

_MOST_DIRECTION_ENTRIES = 2**22


def directions_of(model: Model, columns: Sequence[int]) -> Floats:
    """Give the unit vector of each column, (columns, features)."""
    is_on_axis = np.array(columns)[:, None] == np.arange(model.emission.n_features)
    return is_on_axis.astype(np.float64)


def standard_deviations(model: Model, columns: list[int]) -> Floats:
    """Give each class's standard deviation of some features, (classes, columns)."""
    # A few go at a time, since the directions of all are as large as a covariance matrix.
    n_parts = len(columns) * model.emission.n_features // _MOST_DIRECTION_ENTRIES + 1
    variances = []
    for part in np.array_split(columns, n_parts):
        directions = directions_of(model, list(part))
        marginal = model.emission.marginal(directions, directions)
        variances.append(marginal.total_covariances(marginal))
    return np.sqrt(np.maximum(np.hstack(variances), 0))


def sample_in_range(model: Model, observations: Observations | None, columns: list[int]) -> Floats:
    """Sample the data, if there is any. Angles are wrapped into the range that their family draws them from."""
    if observations is None:
        return np.empty((0, len(columns)))
    sample = sample_of(observations.source, columns)
    for values, column in zip(sample.T, columns, strict=True):
        family, _ = family_of(model.emission, column)
        bound = family.traits.most_value  # Half a turn for angles, and out of reach for anything else.
        is_outside = np.abs(values) > bound
        # `values` is a view, so this changes the sample.
        values[is_outside] = (values[is_outside] + bound) % (2 * bound) - bound
    return sample
