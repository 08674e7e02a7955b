"""Bare results as a labelled Dataset."""

from collections.abc import Hashable, Mapping

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.labelled.observations import Observations
from bigmix.models import Model
from bigmix.models.encoding import model_hash
from bigmix.models.outputs import OUTPUTS

SEQUENCE_DIM = "sequence"


def label_results(model: Model, observations: Observations, arrays: Mapping[str, da.Array]) -> xr.Dataset:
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
        "class": [*dims, model.class_dim],
        "sequence": [SEQUENCE_DIM] if SEQUENCE_DIM in own else dims[:-1],
    }
    variables = {}
    for name, values in arrays.items():
        output = OUTPUTS[name]
        if timeline is not None and output.per != "sequence":
            values = timeline.restored(values)
        variable = xr.Variable(shapes[output.per], values, {"long_name": output.descriptions[model.kind]})
        order = [renames.get(dim, dim) for dim in observations.dims]
        variables[name] = variable.transpose(*order, ..., missing_dims="ignore")
    results = xr.Dataset(variables, coords.coords, {"bigmix_model_hash": model_hash(model)})
    return results.assign_coords({dim: values for dim, values in own.items() if dim in results.dims})
