"""Matching the classes of a fit to those of an earlier model.

A new class matches an earlier class that claims its rows, unless it has drifted far from it. The *drift* compares
two log-densities under the earlier class: that of its own typical row, less that of the new class's typical row. For
Gaussians this is half a squared distance.
"""

from typing import NamedTuple

import numpy as np
import scipy

from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import conditioned
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.projected import without_preprocessing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Model
from bigmix.posterior.rows import Rows

_ROWS_PER_CLASS = 200
# An earlier class claims some rows if its share of them is at least this part of the largest share.
_LEAST_CLAIM = 0.5
# A class may always drift by three deviations, and by a little more for each feature.
_FREE_DRIFT = 4.5
_FREE_DRIFT_PER_FEATURE = 0.25
# It may also drift half of the way to its nearest neighbour, which is a quarter of the squared distance.
_SHARE_OF_SEPARATION = 0.25
# A class that has swallowed a far one keeps its typical row, so this share of its rows is judged too. They may drift
# so many times as far, which is what a class that has only grown wider does.
_FAR_SHARE = 0.05
_FAR_DRIFT_FACTOR = 8.5
# It stands for the log of zero, so that impossible rows can be compared.
_IMPOSSIBLE = -1e100


class Alignment(NamedTuple):
    order: Integers
    """The classes that take the earlier numbers in turn, and then any extra ones."""
    lost: list[int]
    """The earlier classes whose numbers that order gives to another class."""


class EarlierView(NamedTuple):
    """A sample as an earlier emission reads it."""

    emission: Emission
    values: Floats
    is_unseen: Array
    """Whether each row has a category that the emission lacks."""


def align(model: Model, sample: Sample, earlier: EarlierView) -> Alignment:
    """Order the classes of a model of the sample like the earlier ones."""
    masses = sample.responsibilities(model) * sample.weights * ~np.isnan(sample.values).all(axis=1)
    is_used = masses.sum(axis=1) > 1e-6 * sample.mean_weight
    rows = np.concatenate([_typical_rows(of_class) for of_class in masses])
    extras = {column: values[rows] for column, values in sample.extras.items()}
    emission = earlier.emission.softened()

    # From here on, arrays are (earlier classes, new classes, rows of each).
    shape = (emission.n_components, model.n_components, _ROWS_PER_CLASS)
    log_densities = _log_densities(emission, earlier.values[rows], extras)
    log_densities[:, earlier.is_unseen[rows]] = _IMPOSSIBLE
    claims = scipy.special.softmax(log_densities, axis=0).reshape(shape).mean(axis=2)

    draws = [_draws(emission, k, earlier.values[rows], extras) for k in range(emission.n_components)]
    of_draws = [_log_densities(emission.take(np.array([k])), drawn, extras) for k, drawn in enumerate(draws)]
    drifts = _drifts(np.vstack(of_draws).reshape(shape), log_densities.reshape(shape))

    is_claimed = claims >= _LEAST_CLAIM * claims.max(axis=0)
    is_near = drifts <= _most_drifts(emission, draws, extras)[:, None]
    is_same = is_claimed & is_near
    likeness = is_same * is_used * (1 + claims / (1 + np.maximum(drifts, 0)))
    # An empty class misleads nobody, so it may take any number that is left.
    likeness[:, ~is_used] = 0.5

    # A model with fewer classes has only the first numbers.
    numbers, matched = scipy.optimize.linear_sum_assignment(likeness[: model.n_components], maximize=True)
    extra = np.setdiff1d(np.arange(model.n_components), matched)
    return Alignment(np.concatenate([matched, extra]), numbers[likeness[numbers, matched] == 0].tolist())


def _drifts(of_draws: Floats, of_new_rows: Floats) -> Floats:
    """Compare the log-densities of the earlier classes' own draws with those of the new rows, along the last axis."""
    typical = np.median(of_new_rows, axis=2)
    # A new category says nothing of how far its row lies.
    possible = np.where(of_new_rows > _IMPOSSIBLE, of_new_rows, typical[..., None])
    far_drifts = np.quantile(of_draws, _FAR_SHARE, axis=2) - np.quantile(possible, _FAR_SHARE, axis=2)
    return np.maximum(np.median(of_draws, axis=2) - typical, far_drifts / _FAR_DRIFT_FACTOR)


def _typical_rows(masses: Floats) -> Integers:
    """Pick rows in proportion to their masses, by systematic sampling."""
    cumulative = masses.cumsum()
    return cumulative.searchsorted((np.arange(_ROWS_PER_CLASS) + 0.5) / _ROWS_PER_CLASS * cumulative[-1])


def _log_densities(emission: Emission, values: Floats, extras: Extras) -> Floats:
    """Give each class's log-density of each row, (classes, rows)."""
    result = np.zeros((emission.n_components, len(values)))
    for tile in Rows([values], extras).tiles(emission):
        of_tile = np.empty((emission.n_components, tile.values.shape[1]))
        emission.log_density(tile, of_tile)
        result[:, tile.rows] = of_tile[:, : len(tile.rows)]
    return np.fmax(result, _IMPOSSIBLE)


def _draws(emission: Emission, k: int, values: Floats, extras: Extras) -> Floats:
    """Draw from one class in the place of some rows, with their covariates and their gaps."""
    by_column = {column: np.ascontiguousarray(numbers.T) for column, numbers in extras.items()}
    distributions = conditioned(emission, by_column, np.arange(len(values)))
    drawn = distributions.draw(np.full(len(values), k), np.random.default_rng(0))
    return np.where(np.isnan(values), np.nan, drawn)


def _most_drifts(emission: Emission, draws: list[Floats], extras: Extras) -> Floats:
    """Decide how far each class may drift, from the distance of its nearest neighbour."""
    some = slice(None, None, len(draws[0]) // _ROWS_PER_CLASS)
    their_extras = {column: values[some] for column, values in extras.items()}
    medians = [np.median(_log_densities(emission, drawn[some], their_extras), axis=1) for drawn in draws]

    # Entry (i, j) is of the draws from class j, under class i.
    typical = np.column_stack(medians)
    separations = typical.diagonal()[:, None] - typical
    np.fill_diagonal(separations, np.inf)
    free_drift = _FREE_DRIFT + _FREE_DRIFT_PER_FEATURE * without_preprocessing(emission).n_features
    return np.maximum(_SHARE_OF_SEPARATION * separations.min(axis=1), free_drift)
