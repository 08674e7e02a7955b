"""`impute`."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.data.containers import Data, is_table
from bigmix.data.features.restoring import as_map, as_variables
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.emissions.base.optional import family_of
from bigmix.groups.array import ModelArray
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.scorable import scorer_of
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import Imputed, Request
from bigmix.schema import Feature


@shows_keywords()
def impute(
    model: Model | ModelArray, data: Data, *, method: str = "scaled", **layout: Unpack[LayoutKeywords]
) -> xr.Dataset | xr.DataArray:
    """The model's features, lazily, with each missing value replaced by its posterior mean.

    A missing category becomes the most probable one. Where `responsibility` is NaN, such as on land,
    values stay missing.

    Returns
    -------
    A Dataset for a Dataset or a table; otherwise a DataArray.
    """
    model = scorer_of(model)
    require_method(method)
    observations = observe(data, layout, model)
    filled = score_observations(model, observations, Request([Imputed()]), method)[Imputed.name]

    features = observations.features
    order = np.argsort([feature.index or 0 for feature in features], kind="stable")
    feature_dims = observations.schema.layout.feature_dims
    feature_dim = next(iter(feature_dims), "")
    factors = model.unit_factors(features)
    vocabularies = model.emission.vocabularies
    variables = as_variables(filled.data, filled.dims[:-1], feature_dim, features, vocabularies, order, factors)

    arrays = {}
    for name, variable in variables.items():
        original = observations.arrays[name]
        its_features = [features[i] for i in order if features[i].variable == name]
        array = _on_feature_dims(variable, its_features, feature_dims, original)
        array = array.assign_coords(filled.coords).rename(name).assign_attrs(original.attrs)
        array = array.transpose(*original.dims, ..., missing_dims="ignore")
        family, _ = family_of(model.emission, features.index(its_features[0]))
        is_converted = name in factors or family.traits.takes_angles
        if is_converted and original.shape == array.shape:
            # Converting the units there and back would round the values that were observed.
            array.data = array.variable.where(original.variable.isnull(), original.variable).data
        arrays[name] = array

    if isinstance(data, xr.Dataset) or is_table(data):
        return xr.Dataset(arrays)
    return next(iter(arrays.values()))


def _on_feature_dims(
    variable: xr.Variable, features: Sequence[Feature], feature_dims: Sequence[str], original: xr.DataArray
) -> xr.DataArray:
    """A variable whose last axis is `features`, with the dimensions and labels that those have in the `original`."""
    if len(feature_dims) > 1 and features[0].index is not None:
        return as_map(variable, features, original)
    array = xr.DataArray(variable)
    feature_dim = next(iter(feature_dims), "")
    if feature_dim in original.coords and feature_dim in array.dims:
        array.coords[feature_dim] = original[feature_dim].variable[[feature.index for feature in features]]
    return array
