"""Naming the features of data, and matching them to a model's."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.missing.absent_chunks import zarr_arrays_behind
from bigmix.data.units import require_units
from bigmix.emissions.base import Vocabulary
from bigmix.errors import BigmixError, listing
from bigmix.float_labels import rounded
from bigmix.models.maps import on_grid
from bigmix.schema import Feature, Label, Schema, as_category, as_label


def n_features_of(array: xr.DataArray, feature_dims: Sequence[str]) -> int:
    return math.prod(array.sizes.get(dim, 1) for dim in feature_dims)


def _labels(array: xr.DataArray, dim: str) -> list[Any]:
    if dim not in array.coords:
        return [None] * array.sizes[dim]
    labels = [as_label(value) for value in array[dim].values]
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise BigmixError(
            f"The coordinate {dim!r} repeats {listing(repeated)}, so features cannot be told "
            "apart. Give each its own label, or drop the coordinate."
        )
    return labels


def grid_record(arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]) -> dict[str, Any]:
    grid: dict[str, Any] = {}
    for array, dim in ((array, dim) for array in arrays for dim in feature_dims if dim in array.dims):
        grid[dim] = {"size": array.sizes[dim]}
        if dim in array.coords:
            dtype = array[dim].values.dtype
            grid[dim] |= {"labels": _labels(array, dim), "dtype": dtype.str if dtype.kind in "iufM" else None}
    return grid


def _coordinate_units(arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Of the coordinates that identify features."""
    units: dict[str, str] = {}
    for array in arrays:
        for dim in (dim for dim in feature_dims if dim in array.dims):
            names = [dim] if dim in array.coords else []
            if len(feature_dims) == 1:
                names += _other_coordinates(array, dim)
            units |= {name: str(array[name].attrs["units"]) for name in names if "units" in array[name].attrs}
    return tuple(sorted(units.items()))


def _cells(array: xr.DataArray, dims: Sequence[str]) -> Iterator[tuple[tuple[str, Label], ...]]:
    """Each one's label along each dimension, or its position where there is no coordinate."""
    axes = [[(dim, i if label is None else label) for i, label in enumerate(_labels(array, dim))] for dim in dims]
    return product(*axes)


def features_of(variables: Mapping[str | None, xr.DataArray], feature_dims: Sequence[str]) -> list[Feature]:
    features = []
    coordinate_units = _coordinate_units(variables.values(), feature_dims)
    for name, array in variables.items():
        units = str(array.attrs["units"]) if "units" in array.attrs else None
        dims = [dim for dim in feature_dims if dim in array.dims]
        if not dims:
            features.append(Feature(name, units=units, coordinate_units=coordinate_units))
        elif len(feature_dims) > 1:
            for i, cell in enumerate(_cells(array, dims)):
                label = ", ".join([str(part) for _, part in cell])
                features.append(Feature(name, i, label, units, cell, coordinate_units))
        else:
            others = _other_coordinates(array, dims[0])
            for i, label in enumerate(_labels(array, dims[0])):
                coordinates = tuple((key, values[i]) for key, values in others.items())
                features.append(Feature(name, i, label, units, coordinates, coordinate_units))
    return features


def _other_coordinates(array: xr.DataArray, dim: Hashable) -> dict[str, list[Label]]:
    if dim in array.coords and not isinstance(array.indexes.get(dim), pd.MultiIndex):
        return {}
    return {
        str(name): ["" if pd.isna(value) else as_label(value) for value in coord.values]
        for name, coord in array.coords.items()
        if coord.dims == (dim,) and name != dim
    }


def are_anonymous(features: Sequence[Feature]) -> bool:
    return all(feature.variable is None and feature.label is None for feature in features)


def _plain_names(features: Sequence[Feature]) -> list[Label | None]:
    """Names that are the same whether features are variables or labels along a dimension."""
    is_one_array = len({feature.variable for feature in features}) == 1
    return [
        f.variable if f.index is None else f.label if is_one_array and isinstance(f.label, str) else None
        for f in features
    ]


def _comparable(label: Label | None) -> Label | None:
    return rounded(label) if isinstance(label, float) else label


def _by_variable(wanted: Sequence[Feature], found: Sequence[Feature]) -> list[int | None]:
    is_unnamed = any(f.variable is None for f in (*wanted, *found))
    ignore_names = is_unnamed and all(len({f.variable for f in side}) == 1 for side in (wanted, found))
    by_label = all(any(f.label is not None for f in side) for side in (wanted, found))
    is_float32_enough = all(
        len({_comparable(f.label) for f in side}) == len({f.label for f in side}) for side in (wanted, found)
    )

    def key(f: Feature) -> tuple[Any, ...]:
        label = _comparable(f.label) if is_float32_enough else f.label
        return None if ignore_names else f.variable, label if by_label else f.index

    if not by_label:
        counts = [Counter(key(f)[0] for f in side) for side in (wanted, found)]
        for name, count in counts[0].items():
            if counts[1][name] not in (0, count):
                raise BigmixError(
                    f"The model has {count} features{f' of {name!r}' if name else ''}, but the data has "
                    f"{counts[1][name]}. Check feature_dim."
                )
    positions = {key(feature): i for i, feature in enumerate(found)}
    return [positions.get(key(feature)) for feature in wanted]


def _labelled_by_coordinates(*sides: Sequence[Feature]) -> Sequence[Sequence[Feature]]:
    """With labels made of the coordinates that both have. Features that those do not tell apart keep their order."""
    first, second = ({name for feature in side for name, _ in feature.coordinates} for side in sides)

    def relabelled(side: Sequence[Feature]) -> Iterator[Feature]:
        seen: Counter[Any] = Counter()
        for feature in side:
            own = sorted(pair for pair in feature.coordinates if pair[0] in first & second)
            label = ", ".join(f"{name}={_shown(value)}" for name, value in own)
            seen[feature.variable, label] += 1
            count = seen[feature.variable, label]
            yield replace(feature, label=label + f" ({count})" * (count > 1)) if own else feature

    if first - second and second - first:
        keys = {(f.variable, *(pair for pair in f.coordinates if pair[0] in second)) for f in sides[0]}
        if len(keys) < len(sides[0]):
            raise BigmixError(
                f"The model's features are known by {listing(sorted(first))}, but the data's by "
                f"{listing(sorted(second))}. Rename those, or drop them to match by position."
            )
    return [list(relabelled(side)) for side in sides] if first & second else sides


def _shown(label: Label) -> str:
    """Text that is equal for labels that are the same."""
    if isinstance(label, float) and not rounded(label).is_integer():
        return str(np.float32(label))
    return str(as_category(_comparable(label)))


def _require_coordinate_units(fitted: Feature, given: Feature) -> None:
    given_units = dict(given.coordinate_units)
    for coordinate, units in fitted.coordinate_units:
        require_units(coordinate, units, given_units.get(coordinate))


def match_features(wanted: Sequence[Feature], found: Sequence[Feature], feature_dim: Any = None) -> list[int]:
    """For each of a model's features, its position among the data's."""
    _require_coordinate_units(wanted[0], found[0])
    if wanted[0].coordinates and wanted[0].label is not None:  # The usual case of wide maps, at a tenth of the cost.
        same = {feature: i for i, feature in enumerate(found)}
        if all(feature in same for feature in wanted):
            return [same[feature] for feature in wanted]
    wanted, found = _labelled_by_coordinates(wanted, found)
    matches: list[int | None]
    if are_anonymous(wanted) or are_anonymous(found):
        if len(wanted) != len(found):
            raise BigmixError(
                f"The model has {len(wanted)} features, but the data has {len(found)}: {listing(found)}. "
                "Name the dimension that holds the features with feature_dim, or choose variables."
            )
        matches = list(range(len(found)))
    else:
        matches = _by_variable(wanted, found)
        if None in matches:
            positions = {name: i for i, name in enumerate(_plain_names(found)) if name is not None}
            by_name = [positions.get(name) for name in _plain_names(wanted)]  # type: ignore[arg-type]
            matches = min(matches, by_name, key=lambda each: each.count(None))
    if missing := [feature for feature, i in zip(wanted, matches, strict=True) if i is None]:
        along = f"along {feature_dim!r} " if feature_dim and missing[0].index is not None else ""
        raise BigmixError(
            f"The data lacks the model's features {listing(missing)}; {along}it has {listing(found)}. Features are "
            "matched by name and coordinate: add them, rename them if they are the same, or give the feature_dim "
            "along which they lie."
        )
    order = [i for i in matches if i is not None]
    for feature, i in zip(wanted, order, strict=True):
        require_units(feature, feature.units, found[i].units)
    return order


def match_by_position(schema: Schema, found: Sequence[Feature], grid: Mapping[str, Any]) -> list[int] | None:
    """Of a model that left cells out, where it or the data has no coordinate to find the others by."""
    _require_coordinate_units(schema.features[0], found[0])
    for dim, axis in schema.grid.items():
        if dim in grid and not ("labels" in axis and "labels" in grid[dim]) and axis["size"] != grid[dim]["size"]:
            raise BigmixError(
                f"The model has {axis['size']} features along {dim!r}, but the data has {grid[dim]['size']}."
            )
    if not schema.grid or None not in (schema.features[0].label, found[0].label):
        return None
    is_one = len({f.variable for f in schema.features}) == 1 == len({f.variable for f in found})
    if is_one and len(found) != math.prod(axis["size"] for axis in schema.grid.values()):
        return None
    places = {(is_one or f.variable, f.index): i for i, f in enumerate(found)}
    order = [places.get((is_one or f.variable, f.index)) for f in schema.features]
    return None if None in order else order  # type: ignore[return-value]


def _is_from_zarr(variable: xr.Variable) -> bool:
    """Only xarray's reader of Zarr sets the encoding `chunks`, which arithmetic drops."""
    return "chunks" in variable.encoding or bool(zarr_arrays_behind(variable))


def require_known_order(wanted: Sequence[Feature], arrays: Mapping[str | None, xr.DataArray]) -> None:
    """A Zarr store lists its variables in any order."""
    if are_anonymous(wanted) and len(arrays) > 1 and any(_is_from_zarr(array.variable) for array in arrays.values()):
        raise BigmixError(
            "The model's features have no names, and a Zarr store does not keep the order of its variables. Name "
            f"{listing(list(arrays))} in variables, in the model's order."
        )


def _decoded(codes: da.Array, vocabulary: Vocabulary) -> da.Array:
    if vocabulary is None:
        return codes
    has_text = any(isinstance(label, str) for label in vocabulary)
    categories = np.array([*vocabulary, np.nan], object if has_text else np.float64)
    positions = da.fmin(codes, len(vocabulary)).astype(np.intp)
    return positions.map_blocks(categories.take, meta=np.empty((0,) * codes.ndim, categories.dtype))


def as_variables(
    values: da.Array,
    dims: Sequence[Hashable],
    feature_dim: str,
    features: Sequence[Feature],
    vocabularies: Sequence[Vocabulary],
    order: Iterable[int],
    factors: Mapping[str | None, float],
) -> dict[str | None, Any]:
    """Values (*dims, features) as one xarray Variable for each of the features' variables, in its own units."""
    columns: dict[str | None, list[int]] = {feature.variable: [] for feature in features}
    for column in order:
        columns[features[column].variable].append(int(column))
    variables = {}
    for name, own in columns.items():
        if features[own[0]].index is None:
            variables[name] = xr.Variable(dims, _decoded(values[..., own[0]], vocabularies[own[0]]))
        elif any(vocabularies[column] is not None for column in own):
            together = da.stack([_decoded(values[..., column], vocabularies[column]) for column in own], axis=-1)
            variables[name] = xr.Variable([*dims, feature_dim], together)
        else:
            is_run = own == list(range(own[0], own[-1] + 1))
            variables[name] = xr.Variable(
                [*dims, feature_dim], values[..., slice(own[0], own[-1] + 1) if is_run else own]
            )
    return {name: each / factors[name] if name in factors else each for name, each in variables.items()}


def as_map(variable: xr.Variable, own: Sequence[Feature], like: xr.DataArray) -> xr.DataArray:
    """One of `as_variables`, whose last axis is `own`, on the several feature dimensions of the data."""
    sizes = {dim: like.sizes[dim] for dim, _ in own[0].coordinates}
    coords = {dim: like[dim].variable for dim in sizes if dim in like.coords}
    return xr.DataArray(on_grid(variable, str(variable.dims[-1]), [feature.index for feature in own], sizes), coords)
