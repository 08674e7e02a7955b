"""Naming the features of data, by their variables and coordinates."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product

import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.schema import Feature, Label, as_label

GridRecord = dict[str, dict[str, object]]
"""For each feature dimension its `size`, and any `labels` and their `dtype`, as a schema keeps them."""


def n_features_of(array: xr.DataArray, feature_dims: Sequence[str]) -> int:
    return math.prod(array.sizes.get(dim, 1) for dim in feature_dims)


def are_anonymous(features: Sequence[Feature]) -> bool:
    """Tell whether features are known only by their positions."""
    return all(feature.variable is None and feature.label is None for feature in features)


def _dims_in(array: xr.DataArray, feature_dims: Sequence[str]) -> list[str]:
    return [dim for dim in feature_dims if dim in array.dims]


def _labels(array: xr.DataArray, dim: str) -> Sequence[Label | None]:
    """Read the coordinate of a feature dimension. Without one, every label is None."""
    if dim not in array.coords:
        return [None] * array.sizes[dim]
    labels = [as_label(value) for value in array[dim].values]
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise BigmixError(
            f"The coordinate {dim!r} repeats {listing(repeated)}, so features cannot be told "
            "apart. Give each its own label, or drop the coordinate."
        )
    return labels


def _other_coordinates(array: xr.DataArray, dim: Hashable) -> dict[str, list[Label]]:
    """Read the coordinates along a dimension that has no plain one of its own, such as the levels of a stack."""
    if dim in array.coords and not isinstance(array.indexes.get(dim), pd.MultiIndex):
        return {}
    return {
        str(name): ["" if pd.isna(value) else as_label(value) for value in coord.values]
        for name, coord in array.coords.variables.items()
        if coord.dims == (dim,) and name != dim
    }


def grid_record(arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]) -> GridRecord:
    grid: GridRecord = {}
    for array in arrays:
        for dim in _dims_in(array, feature_dims):
            grid[dim] = {"size": array.sizes[dim]}
            if dim in array.coords:
                dtype = array[dim].values.dtype
                grid[dim]["labels"] = _labels(array, dim)
                grid[dim]["dtype"] = dtype.str if dtype.kind in "iufM" else None
    return grid


def _coordinate_units(arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Pair the coordinates that identify features with their units."""
    units: dict[str, str] = {}
    for array in arrays:
        for dim in _dims_in(array, feature_dims):
            names = [dim] if dim in array.coords else []
            if len(feature_dims) == 1:
                names += _other_coordinates(array, dim)
            units |= {name: str(array[name].attrs["units"]) for name in names if "units" in array[name].attrs}
    return tuple(sorted(units.items()))


def _grid_axis(array: xr.DataArray, dim: str) -> list[tuple[str, Label]]:
    """Pair a dimension with each of its labels, or with each position where it has no coordinate."""
    return [(dim, position if label is None else label) for position, label in enumerate(_labels(array, dim))]


def features_of(variables: Mapping[str | None, xr.DataArray], feature_dims: Sequence[str]) -> list[Feature]:
    """List the features: a whole variable, each entry along its feature dimension, or each cell of its map."""
    features = []
    coordinate_units = _coordinate_units(variables.values(), feature_dims)
    for name, array in variables.items():
        units = str(array.attrs["units"]) if "units" in array.attrs else None
        dims = _dims_in(array, feature_dims)
        if not dims:
            features.append(Feature(name, units=units, coordinate_units=coordinate_units))
        elif len(feature_dims) > 1:
            cells = product(*(_grid_axis(array, dim) for dim in dims))
            for i, cell in enumerate(cells):
                title = ", ".join([str(label) for _, label in cell])
                features.append(Feature(name, i, title, units, cell, coordinate_units))
        else:
            others = _other_coordinates(array, dims[0])
            for i, label in enumerate(_labels(array, dims[0])):
                coordinates = tuple((key, values[i]) for key, values in others.items())
                features.append(Feature(name, i, label, units, coordinates, coordinate_units))
    return features
