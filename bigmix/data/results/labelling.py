"""Bare results as a labelled Dataset."""

import json
from collections.abc import Container, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from bigmix import limits
from bigmix.blocks.origin import Origin, origin_of, with_origin
from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.missing.masking import projections_in
from bigmix.data.observations import Observations
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.posterior.outputs import Output, Request, per_of_variable
from bigmix.posterior.outputs.builtin import PathLogProbability
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.schema import DTYPE, INDEX, RENAMED

Name = TypeVar("Name", bound=Hashable)


def name_in(names: Container[Hashable], name: Name) -> Name | str:
    """Give the name that a coordinate of the input has among a result's `names`, where a clash renames it."""
    return f"input_{name}" if f"input_{name}" in names else name


def attributes_of(model: Model, observations: Observations) -> dict[str, str]:
    """Make the attributes that record a result's model and layout."""
    features = observations.source.places.features
    layout = observations.schema.layout.record()
    if observations.timeline is not None:
        layout["step"] = observations.timeline.recorded_step
    # The names of a wide map's cells would swamp the attribute.
    layout["features"] = features if len(features) <= limits.FEATURES.most else len(features)
    return {"bigmix_model_hash": model_hash(model), "bigmix_layout": json.dumps(layout)}


def _grid_mapping(observations: Observations) -> str | None:
    """Find the CF attribute `grid_mapping`, which tells GDAL and others the coordinate of the projection."""
    coords = observations.coords.variables
    for array in observations.arrays.values():
        declared = str((array.encoding | array.attrs).get("grid_mapping", ""))
        if declared and all(name in coords for name in projections_in(declared)):
            return declared
    # Arithmetic drops the encoding, and keeps the coordinate.
    projections = [name for name, coord in coords.items() if coord.attrs.keys() & {"grid_mapping_name", "crs_wkt"}]
    return str(projections[0]) if len(projections) == 1 else None


@dataclass(frozen=True)
class _Labeller:
    """Makes the variables of one result."""

    model: Model
    observations: Observations
    renames: Mapping[Hashable, str]
    """The new names of the input's coordinates and dimensions that clash with the result's."""
    grid_mapping: str | None

    def _renamed(self, dims: Iterable[Hashable]) -> list[Hashable]:
        return [self.renames.get(dim, dim) for dim in dims]

    def variable(self, output: Output, values: Array | da.Array) -> xr.Variable:
        """Put an output's bare values on the input's dimensions, and an HMM's back in the input's order."""
        timeline = self.observations.timeline
        dims = self._renamed(timeline.dims if timeline else self.observations.dims)
        has_several_dims = len(dims) > 1
        if output.per == "sequence":
            dims.pop()
            if timeline is not None and timeline.sequence_ids is not None:
                dims.append(SEQUENCE_DIM)
            if timeline is not None and output.name == PathLogProbability.name:
                values = timeline.with_skipped_paths(values)
        elif timeline is not None:
            values = timeline.restored(values)

        variable = xr.Variable([*dims, *output.last_axis(self.model)], values, output.attributes(self.model.kind))
        if output.name == FILTER_STATE:  # It is no map, and goes back to the recursions in their own order.
            return variable
        if self.grid_mapping and variable.dims:
            variable.attrs["grid_mapping"] = self.grid_mapping
        if has_several_dims:
            variable = variable.transpose(*self._renamed(self.observations.dims), ..., missing_dims="ignore")
        return variable


def _result_axes(model: Model, observations: Observations, request: Request) -> dict[str, Array]:
    """The labels along the dimensions that a result may add to the input's."""
    axes: dict[str, Array] = {model.class_dim: np.arange(model.n_components)}
    timeline = observations.timeline
    if timeline is not None and timeline.sequence_ids is not None:
        axes[SEQUENCE_DIM] = timeline.sequence_ids
    if any(DEFAULT_FEATURE_DIM in output.last_axis(model) for output in request):
        axes[DEFAULT_FEATURE_DIM] = np.array(observations.source.places.features)
    return axes


def _joined_coordinates(
    coords: xr.Dataset, renames: Mapping[Hashable, str], axes: Mapping[str, Array]
) -> xr.Coordinates:
    """Join the input's coordinates and the result's. `assign_coords` would align and copy them all again."""
    clashes = {old: new for old, new in renames.items() if old in coords.variables or old in coords.dims}
    if clashes:
        coords = coords.rename(clashes)
    added = xr.Coordinates(axes)
    return xr.Coordinates({**coords.variables, **added.variables}, {**coords.xindexes, **added.xindexes})


def _with_origin(
    variable: xr.Variable, output: Output, origin: Origin, attrs: Mapping[str, str], observations: Observations
) -> xr.Variable:
    """Note on a lazy variable all that decides its values. A write takes its fingerprint from that."""
    timeline = observations.timeline
    order = timeline.order if timeline and isinstance(timeline.order, np.ndarray) else None
    recipe = {**origin.recipe, **attrs, "output": output.identity(), "dims": variable.dims}
    return variable.copy(data=with_origin(variable.data, Origin(recipe, (*origin.inputs, order))))


def label_results(
    model: Model,
    observations: Observations,
    request: Request,
    arrays: Mapping[str, Array | da.Array],
    origin: Origin | None = None,
) -> xr.Dataset:
    """The Dataset of the outputs in `request`, from their bare `arrays`. Lazy arrays need their `origin`."""
    axes = _result_axes(model, observations, request)
    taken = {*request.names, *axes}
    input_names = (*observations.coords.variables, *observations.dims)
    renames: dict[Hashable, str] = {name: f"input_{name}" for name in input_names if name in taken}
    attrs = attributes_of(model, observations)

    labeller = _Labeller(model, observations, renames, _grid_mapping(observations))
    variables = {}
    for output in request:
        variable = labeller.variable(output, arrays[output.name])
        if origin is not None:
            variable = _with_origin(variable, output, origin, attrs, observations)
        variables[output.name] = variable

    used = {dim for variable in variables.values() for dim in variable.dims}
    coords = _joined_coordinates(observations.coords, renames, {dim: axes[dim] for dim in axes if dim in used})
    results = xr.Dataset(variables, coords, attrs)
    if model.schema and model.schema.names and model.class_dim in used:
        results.coords[f"{model.class_dim}_name"] = model.class_dim, list(model.schema.names)

    for name in coords:  # A source's packing or codecs would ruin a result.
        encoding = results.variables[name].encoding
        results.variables[name].encoding = {DTYPE: encoding[DTYPE]} if DTYPE in encoding else {}
    if renames:
        results.encoding[RENAMED] = {new: old for old, new in renames.items()}
    if INDEX in observations.coords.encoding:
        levels = observations.coords.encoding[INDEX]
        results.encoding[INDEX] = {renames.get(name, name): title for name, title in levels.items()}
    return results


def _narrowed(values: Floats, dtype: np.dtype) -> Array:
    """Cast values to a smaller type. Finite ones stay finite, so that -inf still means a true zero."""
    most = np.finfo(dtype).max
    return np.where(np.isinf(values), values, values.clip(-most, most)).astype(dtype)


def before_narrowing(variable: xr.Variable) -> xr.Variable | None:
    """Give the float64 values from which `with_dtype` made a variable, or None if it did not make it."""
    origin = origin_of(variable.data) if variable.chunks else None
    if origin is None or "dtype" not in origin.recipe:
        return None
    return variable.copy(data=origin.inputs[0])


def real_type(dtype: DTypeLike) -> np.dtype:
    """Read the keyword `dtype`, and refuse any but float32 and float64."""
    with suppress(TypeError):
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    raise BigmixError(f"dtype must be float32 or float64, not {dtype!r}.")


def with_dtype(results: xr.Dataset, dtype: np.dtype) -> xr.Dataset:
    """Cast the real outputs to `dtype`. The totals of whole sequences stay in float64."""
    narrowed = {}
    for name in results.data_vars:
        variable = results.variables[name]
        is_total = per_of_variable(name, variable.attrs) == "sequence"
        if variable.dtype == np.float64 and dtype != np.float64 and not is_total:
            values = variable.data.map_blocks(_narrowed, dtype, dtype=dtype)
            narrowed[name] = variable.copy(data=with_origin(values, Origin({"dtype": dtype.name}, (variable.data,))))
    return results.assign(narrowed)
