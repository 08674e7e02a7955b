"""Values of a model's features, on the dimensions and coordinates that those features came from."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array, Integers
from bigmix.schema import Feature, Schema

FEATURE = "feature"
OTHER_FEATURE = "other_feature"

# The parameters that are in the units of the data.
_IN_DATA_UNITS = ("means", "expected_value", "offsets")


def dims_of(feature: Feature, feature_dims: Sequence[str]) -> tuple[str, ...]:
    """Give those of the feature dimensions that a feature's variable has."""
    if feature.index is None:
        return ()
    if len(feature_dims) > 1:
        return tuple(dict(feature.coordinates))
    return tuple(feature_dims) or (FEATURE,)


def _scattered(values: Array, places: Integers, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    result = np.full((*values.shape[:-1], math.prod(shape)), np.nan, dtype)
    result[..., places] = values
    return result.reshape(*values.shape[:-1], *shape)


def on_grid(variable: xr.Variable, dim: str, places: Sequence[int], sizes: Mapping[str, int]) -> xr.Variable:
    """Spread `dim` over the dimensions of `sizes`, with NaN where no feature lies. The variable may be lazy."""
    dtype = np.result_type(variable.dtype, np.float32)
    return xr.apply_ufunc(
        _scattered,
        variable,
        kwargs={"places": np.array(places), "shape": tuple(sizes.values()), "dtype": dtype},
        input_core_dims=[[dim]],
        output_core_dims=[list(sizes)],
        exclude_dims={dim},
        keep_attrs=True,
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": dict(sizes), "allow_rechunk": True},
    )


class FeatureGrid(NamedTuple):
    """The dimensions on which one variable's features lie."""

    sizes: dict[str, int]
    coords: dict[str, object]
    places: list[int]
    """Each feature's place in the flattened grid."""


def grid_of(schema: Schema, features: Sequence[Feature]) -> FeatureGrid:
    """Find the grid of one variable's features: the one that the schema records, or else one of their labels."""
    first = features[0]
    dims = dims_of(first, schema.layout.feature_dims)
    coords: dict[str, object] = {}

    if schema.grid or not dims:
        sizes = {}
        for dim in dims:
            axis = schema.grid[dim]
            sizes[dim] = axis["size"]
            if "labels" in axis:
                coords[dim] = np.array(axis["labels"], axis["dtype"])
        return FeatureGrid(sizes, coords, [feature.index or 0 for feature in features])

    for name, _ in first.coordinates:
        coords[name] = (dims, [dict(feature.coordinates)[name] for feature in features])
    if first.label is not None:
        coords[dims[0]] = [feature.label for feature in features]
    return FeatureGrid({dims[0]: len(features)}, coords, list(range(len(features))))


def _on_variables_dims(parameter: xr.Variable, schema: Schema, columns: list[int]) -> xr.DataArray:
    """Pick one variable's `columns` of a parameter, and put them on its dimensions."""
    sizes, coords, places = grid_of(schema, [schema.features[i] for i in columns])
    parameter = on_grid(parameter.isel({FEATURE: columns}), FEATURE, places, sizes)
    if OTHER_FEATURE in parameter.dims:
        other_sizes = {f"other_{dim}": size for dim, size in sizes.items()}
        parameter = on_grid(parameter.isel({OTHER_FEATURE: columns}), OTHER_FEATURE, places, other_sizes)
        coords |= {f"other_{dim}": coords[dim] for dim in sizes if dim in coords}
    return xr.DataArray(parameter, coords)


def _without(parameters: xr.Dataset, names: Sequence[Hashable]) -> xr.Dataset:
    """Drop some parameters, and the coordinates of the dimensions that only they had."""
    rest = parameters.drop_vars(names)
    used = {dim for parameter in rest.values() for dim in parameter.dims}
    return rest.drop_vars([dim for dim in rest.dims if dim not in used])


def on_feature_dims(parameters: xr.Dataset, schema: Schema, axes: Mapping[int, Array]) -> xr.Dataset:
    """Put parameters on the data's feature dimensions. Of several variables, each gets a parameter of its own.

    `axes` are those of a PCA, by their first feature.
    """
    by_variable: dict[str | None, list[int]] = {}
    for i, feature in enumerate(schema.features):
        by_variable.setdefault(feature.variable, []).append(i)
    has_several = len(by_variable) > 1

    # These are the parameters that go from the dimension `feature` onto the data's dimensions.
    moved = {name: array.variable for name, array in parameters.items() if FEATURE in array.dims}
    if has_several:  # A covariance between two variables has no place on the dimensions of one.
        moved = {name: parameter for name, parameter in moved.items() if OTHER_FEATURE not in parameter.dims}
    result = _without(parameters, [*moved, "axes"] if axes else [*moved])

    for variable, columns in by_variable.items():
        suffix = f"_{variable}" if has_several else ""
        first = columns[0]
        units = schema.features[first].units
        for name, parameter in moved.items():
            result[f"{name}{suffix}"] = _on_variables_dims(parameter, schema, columns)
            if units is not None and name in _IN_DATA_UNITS:
                result[f"{name}{suffix}"].attrs["units"] = units

        if first in axes:
            padded = xr.Variable((f"pc{suffix}", FEATURE), np.zeros((len(axes[first]), len(schema.features))))
            padded[:, columns] = axes[first]
            result[f"axes{suffix}"] = _on_variables_dims(padded, schema, columns)
    return result
