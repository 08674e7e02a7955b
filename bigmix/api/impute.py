"""`impute`."""

from typing import Any, Unpack

import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.data.containers import Data, is_table
from bigmix.data.features import as_map, as_variables
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.array import ModelArray
from bigmix.models.base import scorer_of
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import Imputed, Request


@shows_keywords()
def impute(model: Model | ModelArray, data: Data, *, method: str = "scaled", **layout: Unpack[LayoutKeywords]) -> Any:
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
    order = np.argsort([feature.index or 0 for feature in observations.features], kind="stable")
    feature_dims = observations.schema.layout.feature_dims
    feature_dim = next(iter(feature_dims), "")
    factors = model.unit_factors(observations.features)
    arrays = as_variables(
        filled.data, filled.dims[:-1], feature_dim, observations.features, model.emission.vocabularies, order, factors
    )
    for name, variable in arrays.items():
        original = observations.arrays[name]
        own = [observations.features[i] for i in order if observations.features[i].variable == name]
        array = xr.DataArray(variable)
        if len(feature_dims) > 1 and own[0].index is not None:
            array = as_map(variable, own, original)
        elif feature_dim in original.coords and feature_dim in array.dims:
            array.coords[feature_dim] = original[feature_dim].variable[[feature.index for feature in own]]
        array = array.assign_coords(filled.coords).rename(name).assign_attrs(original.attrs)
        arrays[name] = array.transpose(*original.dims, ..., missing_dims="ignore")
        if name in factors and original.shape == arrays[name].shape:  # Converting twice would round what is there.
            arrays[name].data = arrays[name].variable.where(original.variable.isnull(), original.variable).data
    return xr.Dataset(arrays) if isinstance(data, xr.Dataset) or is_table(data) else next(iter(arrays.values()))
