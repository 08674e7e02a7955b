"""The forms of model that the compiled loop knows, and where their parameters lie in a point."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.covariance import CovarianceType, covariance_type_named
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson
from bigmix.kernels.em.stack import GAUSSIAN, POISSON, PointLayout
from bigmix.kernels.gaussian.density import reading_order
from bigmix.kernels.memory import Integers, padded
from bigmix.models import Model

# With more, LAPACK's factorisation saves more time than the compiled loop does.
_MOST_CORRELATED_FEATURES = 128
# As a share of the data's variance. It is a little above the general loop's floor.
_LEAST_VARIANCE = 1e-22


class _Tables(NamedTuple):
    """The fields of a `PointLayout` that have these names."""

    covariance_places: Integers
    entries: Integers
    entry_places: Integers


def is_compiled_family(emission: Emission) -> bool:
    """Whether the compiled loop has this emission's M-step.

    Only the built-in classes and covariance types count, since any other may have another density or estimate.
    """
    if type(emission) is Poisson:
        return True
    if type(emission) is not Gaussian or not emission.structure.is_standard:
        return False
    return emission.n_features <= _MOST_CORRELATED_FEATURES or not emission.structure.layout.is_correlated


@lru_cache(8)
def _tables(k: int, d: int, structure: CovarianceType, n_latent: int) -> _Tables:
    n_entries = d * d if structure.layout.is_correlated else d
    n_rows = 1 if structure.is_tied else k
    n_columns = 1 if structure.is_spherical else n_entries
    distinct_places = n_latent + k * d + np.arange(n_rows * n_columns).reshape(n_rows, n_columns)
    places = np.broadcast_to(distinct_places, (k, n_entries)).copy()
    if not structure.layout.is_correlated:
        return _Tables(places, np.tile(np.arange(d), (3, 1)), places)

    variances_first = np.argsort(~np.eye(d, dtype=bool), axis=None, kind="stable")
    rows, columns = np.divmod(variances_first, d)
    in_lower_triangle = np.maximum(rows, columns) * padded(d, 4) + np.minimum(rows, columns)
    return _Tables(places, np.array([rows, columns, in_lower_triangle]), places.take(variances_first, axis=1))


def layout_of(like: Model) -> PointLayout:
    """Give the layout of models of this form for the E-step of groups, whose Gaussian features are standardised."""
    emission = like.emission
    d = emission.n_features
    family = POISSON
    structure = covariance_type_named("diag")
    if isinstance(emission, Gaussian):
        family = GAUSSIAN
        structure = emission.structure

    n_latent = sum(getattr(like, name).size for name in like.dimensions)
    tables = _tables(like.n_components, d, structure, n_latent)
    return PointLayout(
        family=family,
        n_components=like.n_components,
        n_features=d,
        is_chain=like.kind == "hmm",
        is_tied=structure.is_tied,
        n_latent=n_latent,
        covariance_places=tables.covariance_places,
        factor_order=np.flatnonzero(np.tri(d if structure.layout.is_correlated else 0)),
        entries=tables.entries,
        entry_places=tables.entry_places,
        least_variances=np.full(d, _LEAST_VARIANCE),
        reg_covar=0.0,
    )


def layout_for_tiles(like: Model, reg_covar: float) -> PointLayout:
    """Give the layout for the kernels of tiles. The first component of `like` has about the data's variances."""
    layout = layout_of(like)
    if layout.family == POISSON:
        return layout
    variances = like.to_vector()[0][layout.entry_places[0, : layout.n_features]]
    return layout._replace(
        factor_order=reading_order(layout.n_features if layout.factor_order.size else 0),
        least_variances=_LEAST_VARIANCE * variances,
        reg_covar=float(reg_covar),
    )
