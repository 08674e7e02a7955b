"""The moments of single features under a model, and a sample of the data to compare them with."""

from collections.abc import Sequence

import numpy as np
import scipy

from bigmix.data.observations import Observations
from bigmix.emissions import Bernoulli, Gamma, NegativeBinomial, Poisson
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.deviations import unit_vectors
from bigmix.emissions.regression import at_centre
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model
from bigmix.plot.thinning import sample_of

_N_QUANTILE_DRAWS = 10_000


def directions_of(model: Model, columns: Sequence[int]) -> Floats:
    """Give the unit vector of each column, (columns, features)."""
    return unit_vectors(model.emission.n_features, columns)


def is_recorded(model: Model, columns: Sequence[int]) -> Array:
    """Tell whether each class had values of some features, (classes, columns). If not, there is nothing to draw."""
    has_values = np.ones((model.n_components, model.emission.n_features), bool)
    for pair in model.unrecorded:
        has_values[pair] = False
    return has_values[:, columns]


def bounds_of(model: Model, column: int) -> tuple[float, float]:
    """Give the least and the greatest value that a feature can have."""
    part, _ = family_of(model.emission, column)
    family = at_centre(part)
    if isinstance(family, Bernoulli):
        return 0.0, 1.0
    if isinstance(family, Gamma | NegativeBinomial | Poisson):
        return 0.0, np.inf
    return -np.inf, np.inf


def values_at_scores(model: Model, k: int, column: int, scores: Floats) -> Floats:
    """Give a class's quantiles of a feature, at the probabilities that some standard normal scores have."""
    family, column_in_part = family_of(model.emission, column)
    draws = family.draw(np.full(_N_QUANTILE_DRAWS, k), np.random.default_rng(0))[:, column_in_part]
    return np.quantile(draws, scipy.special.ndtr(scores))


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
