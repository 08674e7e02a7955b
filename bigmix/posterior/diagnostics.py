"""How well each observation suits the model, on scales that are the same for every model."""

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.levels import tails_at
from bigmix.emissions.base.optional import conditioned
from bigmix.emissions.regression import regressions_in
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Model
from bigmix.posterior.rows import Rows

_VALUES_AT_ONCE = 2**20
_LEAST_TAIL = 1e-320
"""A tail of zero would give an infinite residual."""


def require_tail_probabilities(model: Model) -> None:
    """Refuse a model of several features, if it has a regression whose log-density has no known distribution."""
    if model.emission.n_features == 1:
        return
    for regression, features in regressions_in(model.emission):
        regression.log_density_terms(0, np.ones(len(features), bool))  # It raises if there is none.


def p_values(emission: Emission, rows: Rows, predicted: Floats) -> Floats:
    """Bound the probability of a value no more probable than each row, under `predicted` (rows, components).

    With weights w and densities f, it is the sum over k of w_k P_k(w_k f_k(X) <= max_j w_j f_j(x)).
    """
    result = np.full(rows.n_rows, np.nan)
    for tile in rows.tiles(emission):
        n_rows = len(tile.rows)
        padded_rows = np.pad(tile.rows, (0, tile.values.shape[1] - n_rows), "edge")
        weights = np.ascontiguousarray(predicted[padded_rows].T)
        tails = tails_at(emission, tile, _levels(emission, tile, weights))
        # After a step of zero likelihood there is no prediction to test, and the weights are NaN.
        result[tile.rows] = np.minimum(np.einsum("kn,kn->n", weights, tails), 1.0)[:n_rows]
    return result


def _levels(emission: Emission, tile: Tile, weights: Floats) -> Floats:
    """Give the log-density at which each weighted component is as high as the highest is at the column's value."""
    log_densities = np.empty(weights.shape)
    emission.log_density(tile, log_densities)
    has_weight = weights > 0
    log_weights = np.log(weights, out=np.full(weights.shape, -np.inf), where=has_weight)
    joint = log_densities + log_weights
    highest = joint.max(axis=0)

    # A component of no weight adds nothing, and the lowest level costs the least to look up.
    levels = np.subtract(highest, log_weights, out=np.full(weights.shape, -np.inf), where=has_weight)
    np.copyto(levels, log_densities, where=joint == highest)
    return levels


def require_distribution(model: Model) -> None:
    """Refuse a family that has no distribution function."""
    model.emission.distribution(np.zeros((model.emission.n_features, 1)))  # It raises if there is none.


def quantile_residuals(emission: Emission, rows: Rows, predicted: Floats) -> Floats:
    """The normal quantile of each value (rows, features), under the classes' `predicted` (rows, classes)."""
    result = np.full((rows.n_rows, rows.n_features), np.nan)
    for tile in rows.tiles(emission):
        n_parts = tile.values.size * emission.n_components // _VALUES_AT_ONCE + 1
        for columns in np.array_split(np.arange(len(tile.rows)), n_parts):
            row_numbers = tile.rows[columns]
            result[row_numbers] = _normal_quantiles(emission, tile, columns, predicted[row_numbers].T).T
    return result


def _normal_quantiles(emission: Emission, tile: Tile, columns: Integers, weights: Floats) -> Floats:
    """Give the residuals (features, columns) of some columns, under the classes' `weights` (classes, columns)."""
    values = tile.values[:, columns]
    extras = {name: extra[:, columns] for name, extra in tile.extras.items()}
    lower_tails, upper_tails = conditioned(emission, extras, tile.rows[columns]).distribution(np.nan_to_num(values))
    below = np.einsum("kn,kdn->dn", weights, lower_tails)
    above = np.einsum("kn,kdn->dn", weights, upper_tails)

    # The nearer tail is the one that keeps its precision.
    sizes = -scipy.special.ndtri(np.minimum(below, above).clip(_LEAST_TAIL, 0.5))
    quantiles = np.where(below < above, -sizes, sizes)
    return np.where(np.isnan(values), np.nan, quantiles)
