"""The `p_value` in a result of bigmix 0.2: the average of the classes' own tails, weighted by their posterior."""

import numpy as np

from bigmix.emissions import Gamma, Projected
from bigmix.emissions.base.levels import tails_at
from bigmix.emissions.base.optional import family_of
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.posterior.outputs import Output
from bigmix.posterior.quantities import Posterior
from bigmix.storage.results.stored_result import StoredResult

AVERAGED_P_VALUES = "has_averaged_p_values"
"""The note that marks such a result, once an append has changed the version in its attributes."""
UNKNOWN = -1.0
"""What a row with gaps gets under PCA, since its stored tails were those of another density."""


class AveragedPValue(Output):
    """What the stored rows of such a result are compared with, when they come again."""

    name = "p_value"
    needs = ("filtered",)
    is_listed = False

    tolerance = 0.01
    """The stored values may have come from a coarse grid or a simulation."""

    def __init__(self, model: Model) -> None:
        emission = model.representative.emission
        self._has_pca = isinstance(emission, Projected) and bool(emission.principal_axes)

    def compute(self, posterior: Posterior) -> Floats:
        emission = posterior.emission
        averages = np.full(posterior.rows.n_rows, np.nan)
        for tile in posterior.rows.tiles(emission):
            log_densities = np.empty((emission.n_components, tile.values.shape[1]))
            emission.log_density(tile, log_densities)
            tails = tails_at(emission, tile, log_densities)[:, : len(tile.rows)]
            averages[tile.rows] = np.nansum(tails * posterior["filtered"][tile.rows].T, axis=0)
            if self._has_pca and tile.has_gaps:
                averages[tile.rows[np.isnan(tile.values[:, : len(tile.rows)]).any(axis=0)]] = UNKNOWN
        return averages

    @staticmethod
    def can_reproduce(model: Model) -> bool:
        """Tell whether the classes' own tails are the stored ones. Those of a gamma with zeros differ."""
        emission = model.representative.emission
        families = [family_of(emission, feature)[0] for feature in range(emission.n_features)]
        gammas = [family for family in families if isinstance(family, Gamma)]
        has_groups = model.representative is not model  # Any of them may have zeros.
        may_have_zeros = any(has_groups or gamma.zero_probabilities is not None for gamma in gammas)
        return not may_have_zeros


def has_averaged_p_values(result: StoredResult) -> bool:
    """Tell whether the rows that have no checksums hold such p-values."""
    if AveragedPValue.name not in result.outline.variables:
        return False
    return str(result.root["attributes"].get("bigmix_version")).startswith("0.2.") or AVERAGED_P_VALUES in result.notes
