"""The tails of any emission at given levels, including one that knows them only at the values of a tile."""

import numpy as np

from bigmix.emissions.base.emission import Emission
from bigmix.emissions.base.tails import KnowsLogDensities, KnowsTails, known_tails
from bigmix.emissions.base.tile import Tile
from bigmix.kernels.memory import Floats


def tails_at(emission: Emission, tile: Tile, levels: Floats) -> Floats:
    """Give each component's probability of a log-density no higher than its level, (components, columns).

    No level is below the component's log-density of the column, unless its tail is of no interest.
    """
    own_method = getattr(type(emission), "tail_probabilities", Emission.tail_probabilities)
    if own_method is Emission.tail_probabilities:
        return known_tails(emission, tile, levels)

    log_densities = np.empty(levels.shape)
    emission.log_density(tile, log_densities)
    own_tails = emission.tail_probabilities(tile)
    if emission.side_columns and not isinstance(emission, KnowsTails | KnowsLogDensities):
        return _in_proportion(own_tails, levels)
    return np.where(levels == log_densities, own_tails, np.maximum(own_tails, known_tails(emission, tile, levels)))


def _in_proportion(own_tails: Floats, levels: Floats) -> Floats:
    """Give tails for a family that cannot be simulated, from those of each column's own value.

    The levels differ as the logs of the components' weights do. So this ranks a value by the highest of its weighted
    tails, in place of its weighted densities, and the p-value stays an upper bound for that ranking.
    """
    is_finite = np.isfinite(levels)
    finite_levels = np.where(is_finite, levels, 0.0)
    is_counted = is_finite & (own_tails > 0)
    log_tails = np.log(own_tails, out=np.full(levels.shape, -np.inf), where=is_counted)
    highest = (log_tails - finite_levels).max(axis=0)
    return np.where(is_finite, np.exp(np.minimum(highest + finite_levels, 0.0)), 0.0)
