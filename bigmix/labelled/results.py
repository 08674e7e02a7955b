"""Bare results as a labelled Dataset."""

import json
from collections.abc import Hashable, Mapping
from dataclasses import replace

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.chunked.origin import Origin, with_origin
from bigmix.inference.outputs import FILTER_STATE, OUTPUTS
from bigmix.labelled.containers import SEQUENCE_DIM
from bigmix.labelled.observations import Observations
from bigmix.models import Model
from bigmix.models.serialise import model_hash


def label_results(
    model: Model, observations: Observations, arrays: Mapping[str, da.Array], origin: Origin
) -> xr.Dataset:
    coords, timeline = observations.coords.copy(), observations.timeline
    for variable in coords.variables.values():
        variable.encoding = {}  # A source's packing or codecs would ruin a result.
    own: dict[str, np.ndarray] = {model.class_dim: np.arange(model.n_components)}
    if timeline is not None and timeline.sequence_ids is not None:
        own[SEQUENCE_DIM] = timeline.sequence_ids
    renames: dict[Hashable, str] = {
        name: f"input_{name}" for name in (*coords.variables, *observations.dims) if name in {*arrays, *own}
    }
    coords = coords.rename({old: new for old, new in renames.items() if old in coords.variables or old in coords.dims})
    dims = [renames.get(dim, dim) for dim in (timeline.dims if timeline else observations.dims)]
    shapes = {
        "observation": dims,
        "feature": [*dims, "imputed_feature"],
        "class": [*dims, model.class_dim],
        "sequence": [SEQUENCE_DIM] if SEQUENCE_DIM in own else dims[:-1],
    }
    layout = {**observations.schema.layout.record(), "features": observations.source.places.features}
    variables, attrs = {}, {"bigmix_model_hash": model_hash(model), "bigmix_layout": json.dumps(layout)}
    for name, values in arrays.items():
        output = OUTPUTS[name]
        if timeline is not None and output.per != "sequence":
            values = timeline.restored(values)
        own_dims = [*shapes[output.per], *["filter_entry"] * (name == FILTER_STATE)]
        variable = xr.Variable(own_dims, values, {"long_name": output.descriptions.get(model.kind, name)})
        if name != FILTER_STATE:
            variable = variable.transpose(*(renames.get(d, d) for d in observations.dims), ..., missing_dims="ignore")
        recipe = {**origin.recipe, **attrs, "output": name, "dims": variable.dims}
        inputs = (*origin.inputs, timeline and timeline.order)
        variables[name] = variable.copy(data=with_origin(variable.data, replace(origin, recipe=recipe, inputs=inputs)))
    results = xr.Dataset(variables, coords.coords, attrs)
    return results.assign_coords({dim: values for dim, values in own.items() if dim in results.dims})
