"""How much doubt one observation leaves of its class."""

import numpy as np
import scipy

from bigmix.emissions.base import Emission
from bigmix.posterior.rows import Rows

_DRAWS_PER_CLASS = 1000
_SHARE_LOST_IN_FULL_DOUBT = 0.25
"""The share of a class's posterior that goes to others. Gaussians that are nearly two deviations apart lose this."""


def confusion_of(emission: Emission) -> float:
    """Give the doubt about the class that is told least well, from 0 if it lies apart to 1 if it overlaps much.

    Classes that move with covariates may meet somewhere, so they count as overlapping.
    """
    if emission.side_columns:
        return 1.0
    rng = np.random.default_rng(0)
    least_claim = 1.0
    for k in range(emission.n_components):
        claim = 0.0
        for tile in Rows([emission.draw(np.full(_DRAWS_PER_CLASS, k), rng)]).tiles(emission):
            log_densities = np.empty((emission.n_components, tile.values.shape[1]))
            emission.log_density(tile, log_densities)
            claim += scipy.special.softmax(log_densities[:, : len(tile.rows)], axis=0)[k].sum()
        least_claim = min(least_claim, claim / _DRAWS_PER_CLASS)
    return min((1 - least_claim) / _SHARE_LOST_IN_FULL_DOUBT, 1.0)
