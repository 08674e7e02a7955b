"""Values of a model's features, on the dimensions and coordinates that those features came from."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array, Integers
from bigmix.schema import Feature, Schema

FEATURE, OTHER_FEATURE = "feature", "other_feature"


def dims_of(feature: Feature, feature_dims: Sequence[str]) -> tuple[str, ...]:
    """Those of the feature dimensions that its variable has."""
    if feature.index is None:
        return ()
    return tuple(dict(feature.coordinates)) if len(feature_dims) > 1 else tuple(feature_dims) or (FEATURE,)


def _scattered(values: Array, places: Integers, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    result = np.full((*values.shape[:-1], math.prod(shape)), np.nan, dtype)
    result[..., places] = values
    return result.reshape(*values.shape[:-1], *shape)


def on_grid(variable: xr.Variable, dim: str, places: Sequence[Any], sizes: Mapping[str, int]) -> xr.Variable:
    """With `dim` spread over the dimensions of `sizes`, and NaN where no feature lies. It may be lazy."""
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


def grid_of(schema: Schema, own: Sequence[Feature]) -> tuple[dict[str, int], dict[str, Any], list[Any]]:
    """Of one variable's features: the sizes of their dimensions, the coordinates there, and their places."""
    dims = dims_of(own[0], schema.layout.feature_dims)
    coords: dict[str, Any]
    if schema.grid or not dims:
        axes = {dim: schema.grid[dim] for dim in dims}
        coords = {dim: np.array(axis["labels"], axis["dtype"]) for dim, axis in axes.items() if "labels" in axis}
        return {dim: axis["size"] for dim, axis in axes.items()}, coords, [feature.index or 0 for feature in own]
    coords = {name: (dims, [dict(each.coordinates)[name] for each in own]) for name, _ in own[0].coordinates}
    if own[0].label is not None:
        coords[dims[0]] = [feature.label for feature in own]
    return {dims[0]: len(own)}, coords, list(range(len(own)))


def _on_own_dims(array: xr.Variable, schema: Schema, columns: list[int]) -> xr.DataArray:
    sizes, coords, places = grid_of(schema, [schema.features[i] for i in columns])
    array = on_grid(array.isel({FEATURE: columns}), FEATURE, places, sizes)
    if OTHER_FEATURE in array.dims:
        twins = {f"other_{dim}": size for dim, size in sizes.items()}
        array = on_grid(array.isel({OTHER_FEATURE: columns}), OTHER_FEATURE, places, twins)
        coords |= {f"other_{dim}": coords[dim] for dim in sizes if dim in coords}
    return xr.DataArray(array, coords)


def on_feature_dims(parameters: xr.Dataset, schema: Schema, axes: Mapping[int, Array]) -> xr.Dataset:
    """Of several variables, each gets a parameter of its own. `axes` are those of a PCA, by their first feature."""
    columns: dict[str | None, list[int]] = {}
    for i, feature in enumerate(schema.features):
        columns.setdefault(feature.variable, []).append(i)
    arrays = {name: array.variable for name, array in parameters.items() if FEATURE in array.dims}
    # A covariance between two variables has no place on the dimensions of one.
    arrays = {name: each for name, each in arrays.items() if len(columns) == 1 or OTHER_FEATURE not in each.dims}
    result = parameters.drop_vars([*arrays, *["axes"] * bool(axes)])
    result = result.drop_vars([dim for dim in result.dims if not any(dim in each.dims for each in result.values())])
    for variable, own in columns.items():
        suffix, units = f"_{variable}" * (len(columns) > 1), schema.features[own[0]].units
        for name, array in arrays.items():
            result[f"{name}{suffix}"] = _on_own_dims(array, schema, own)
            if units is not None and name in ("means", "expected_value", "offsets"):
                result[f"{name}{suffix}"].attrs["units"] = units
        if own[0] in axes:
            whole = np.zeros((len(axes[own[0]]), len(schema.features)))
            whole[:, own] = axes[own[0]]
            result[f"axes{suffix}"] = _on_own_dims(xr.Variable((f"pc{suffix}", FEATURE), whole), schema, own)
    return result
