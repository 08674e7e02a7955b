"""Bare results as a labelled Dataset."""

import json
from collections.abc import Container, Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.blocks.origin import Origin, origin_of, with_origin
from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.conventions import projections_in
from bigmix.data.frames import DEFAULT_FEATURE_DIM
from bigmix.data.observations import Observations
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.posterior.outputs import FILTER_STATE, OUTPUTS
from bigmix.schema import DTYPE, INDEX, RENAMED


def name_in(names: Container[Hashable], name: Any) -> Any:
    """Scoring renames a coordinate of the input that clashes with a result."""
    return f"input_{name}" if f"input_{name}" in names else name


def attributes_of(model: Model, observations: Observations) -> dict[str, str]:
    features = observations.source.places.features
    layout = observations.schema.layout.record()
    layout["features"] = features if len(features) <= limits.FEATURES.most else len(features)
    return {"bigmix_model_hash": model_hash(model), "bigmix_layout": json.dumps(layout)}


def _grid_mapping(observations: Observations) -> str | None:
    """The CF attribute by which GDAL and others find the projection, which the coordinates hold."""
    coords = observations.coords.variables
    for array in observations.arrays.values():
        declared = str((array.encoding | array.attrs).get("grid_mapping", ""))
        if declared and all(name in coords for name in projections_in(declared)):
            return declared
    # Arithmetic drops the encoding, and keeps the coordinate.
    projections = [name for name, coord in coords.items() if coord.attrs.keys() & {"grid_mapping_name", "crs_wkt"}]
    return str(projections[0]) if len(projections) == 1 else None


def label_results(
    model: Model, observations: Observations, arrays: Mapping[str, Any], origin: Origin | None = None
) -> xr.Dataset:
    """Lazy arrays need their `origin`."""
    coords = observations.coords
    timeline = observations.timeline
    own: dict[str, np.ndarray] = {model.class_dim: np.arange(model.n_components)}
    if timeline is not None and timeline.sequence_ids is not None:
        own[SEQUENCE_DIM] = timeline.sequence_ids
    if "residual" in arrays:
        own[DEFAULT_FEATURE_DIM] = np.array(observations.source.places.features)
    renames: dict[Hashable, str] = {
        name: f"input_{name}" for name in (*coords.variables, *observations.dims) if name in {*arrays, *own}
    }
    if clashes := {old: new for old, new in renames.items() if old in coords.variables or old in coords.dims}:
        coords = coords.rename(clashes)
    dims = [renames.get(dim, dim) for dim in (timeline.dims if timeline else observations.dims)]
    shapes = {
        "observation": dims,
        "feature": [*dims, DEFAULT_FEATURE_DIM if "residual" in arrays else "imputed_feature"],
        "class": [*dims, model.class_dim],
        "sequence": [*dims[:-1], *[SEQUENCE_DIM] * (SEQUENCE_DIM in own)],
    }
    variables = {}
    attrs = attributes_of(model, observations)
    grid_mapping = _grid_mapping(observations)
    for name, values in arrays.items():
        output = OUTPUTS[name]
        if timeline is not None and output.per != "sequence":
            values = timeline.restored(values)
        own_dims = [*shapes[output.per], *["filter_entry"] * (name == FILTER_STATE)]
        variable = xr.Variable(own_dims, values, {"long_name": output.descriptions.get(model.kind, name)})
        if grid_mapping and own_dims and name != FILTER_STATE:
            variable.attrs["grid_mapping"] = grid_mapping
        if name != FILTER_STATE and len(dims) > 1:
            variable = variable.transpose(*(renames.get(d, d) for d in observations.dims), ..., missing_dims="ignore")
        if origin is not None:
            recipe = {**origin.recipe, **attrs, "output": name, "dims": variable.dims}
            order = timeline.order if timeline and isinstance(timeline.order, np.ndarray) else None
            variable = variable.copy(data=with_origin(variable.data, Origin(recipe, (*origin.inputs, order))))
        variables[name] = variable
    used = {dim for variable in variables.values() for dim in variable.dims}
    added = xr.Coordinates({dim: values for dim, values in own.items() if dim in used})
    # Joined by hand, since assign_coords would align and copy them all again.
    joined = xr.Coordinates({**coords.variables, **added.variables}, {**coords.xindexes, **added.xindexes})
    results = xr.Dataset(variables, joined, attrs)
    if model.schema and model.schema.names and model.class_dim in used:
        results.coords[f"{model.class_dim}_name"] = model.class_dim, list(model.schema.names)
    for key in joined:  # A source's packing or codecs would ruin a result.
        encoding = results.variables[key].encoding
        results.variables[key].encoding = {DTYPE: encoding[DTYPE]} if DTYPE in encoding else {}
    if renames:
        results.encoding[RENAMED] = {new: old for old, new in renames.items()}
    if INDEX in observations.coords.encoding:
        results.encoding[INDEX] = {renames.get(key, key): n for key, n in observations.coords.encoding[INDEX].items()}
    return results


def _narrowed(values: Floats, dtype: np.dtype) -> Array:
    """A finite value stays finite, so that -inf still means a true zero."""
    most = np.finfo(dtype).max
    return np.where(np.isinf(values), values, values.clip(-most, most)).astype(dtype)


def before_narrowing(variable: xr.Variable) -> xr.Variable | None:
    """The float64 values that `with_dtype` made these of."""
    origin = origin_of(variable.data) if variable.chunks else None
    return variable.copy(data=origin.inputs[0]) if origin and "dtype" in origin.recipe else None


def real_type(dtype: Any) -> np.dtype:
    with suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise BigmixError(f"dtype must be float32 or float64, not {dtype!r}.")


def with_dtype(results: xr.Dataset, dtype: np.dtype) -> xr.Dataset:
    """Of the real outputs. Those of whole sequences are totals, and stay as they are."""
    changed = {}
    for name, output in OUTPUTS.items():
        if name in results.data_vars and output.per != "sequence" and output.dtype == "float64" != dtype:
            given = results.variables[name]
            values = given.data.map_blocks(_narrowed, dtype, dtype=dtype)
            changed[name] = given.copy(data=with_origin(values, Origin({"dtype": dtype.name}, (given.data,))))
    return results.assign(changed)
