"""The features of which a class has no value, so that its parameters there are only those of a start or a prior."""

import numpy as np
import scipy

from bigmix.em.subsample import Reservoir
from bigmix.models import Model
from bigmix.parameters import log_of
from bigmix.posterior.rows import Rows

_MOST_ROWS = 20_000
_STRAY_SHARE = 0.02
"""The share of a class that may be the small responsibilities of other classes' rows."""


def unrecorded_pairs(model: Model, reservoir: Reservoir) -> tuple[tuple[int, int], ...]:
    """List each class and feature such that the class has sampled rows, and all of them lack the feature."""
    if not np.isnan(reservoir.values).any():
        return ()
    sample = reservoir.sample(_MOST_ROWS)
    log_shares = log_of(model.latent.component_shares)[:, None]
    classes = np.arange(model.n_components)[:, None]

    shape = (model.n_components, sample.values.shape[1])
    sizes = np.zeros((model.n_components, 1))
    expected_counts = np.zeros(shape)
    labelled_counts = np.zeros(shape)
    for tile in Rows([sample.values], sample.extras).tiles():
        log_densities = np.empty((model.n_components, tile.values.shape[1]))
        model.emission.log_density(tile, log_densities)
        joint = (log_densities + log_shares)[:, : len(tile.rows)]
        is_recorded = ~np.isnan(tile.values[:, : len(tile.rows)].T)
        is_used = np.isfinite(joint.max(axis=0)) & is_recorded.any(axis=1)

        responsibilities = scipy.special.softmax(joint[:, is_used], axis=0)
        is_labelled = (responsibilities.argmax(axis=0) == classes).astype(np.float64)
        sizes += is_labelled.sum(axis=1, keepdims=True)
        expected_counts += responsibilities @ is_recorded[is_used]
        labelled_counts += is_labelled @ is_recorded[is_used]

    is_unrecorded = (sizes > 0) & (labelled_counts == 0) & (expected_counts < np.maximum(0.5, _STRAY_SHARE * sizes))
    return tuple((k, feature) for k, feature in np.argwhere(is_unrecorded).tolist())
