"""Bare values of a model's features, as the variables that those came from."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.emissions.base import Vocabulary
from bigmix.models.maps import on_grid
from bigmix.schema import Feature


def _decoded(codes: da.Array, vocabulary: Vocabulary) -> da.Array:
    """Replace the codes of a categorical feature by its categories. NaN stays NaN."""
    if vocabulary is None:
        return codes
    has_text = any(isinstance(label, str) for label in vocabulary)
    categories = np.array([*vocabulary, np.nan], object if has_text else np.float64)
    positions = da.fmin(codes, len(vocabulary)).astype(np.intp)
    return positions.map_blocks(categories.take, meta=np.empty((0,) * codes.ndim, categories.dtype))


def _decoded_columns(values: da.Array, columns: list[int], vocabularies: Sequence[Vocabulary]) -> da.Array:
    if any(vocabularies[column] is not None for column in columns):
        return da.stack([_decoded(values[..., column], vocabularies[column]) for column in columns], axis=-1)
    start = columns[0]
    stop = columns[-1] + 1
    if columns == list(range(start, stop)):
        return values[..., start:stop]
    return values[..., columns]


def as_variables(
    values: da.Array,
    dims: Sequence[Hashable],
    feature_dim: str,
    features: Sequence[Feature],
    vocabularies: Sequence[Vocabulary],
    order: Iterable[int],
    factors: Mapping[str | None, float],
) -> dict[str | None, xr.Variable]:
    """Split values (*dims, features) into the features' variables, each with its features in that `order`.

    A variable is divided by its factor, which took it into the units of its family.
    """
    columns_by_name: dict[str | None, list[int]] = {feature.variable: [] for feature in features}
    for column in order:
        columns_by_name[features[column].variable].append(int(column))

    variables = {}
    for name, columns in columns_by_name.items():
        first = columns[0]
        if features[first].index is None:
            variable = xr.Variable(dims, _decoded(values[..., first], vocabularies[first]))
        else:
            variable = xr.Variable([*dims, feature_dim], _decoded_columns(values, columns, vocabularies))
        variables[name] = variable / factors[name] if name in factors else variable
    return variables


def as_map(variable: xr.Variable, features: Sequence[Feature], like: xr.DataArray) -> xr.DataArray:
    """Spread a variable's last axis, which holds those `features`, over the feature dimensions of `like`."""
    sizes = {dim: like.sizes[dim] for dim, _ in features[0].coordinates}
    coords = {dim: like[dim].variable for dim in sizes if dim in like.coords}
    places = [feature.index or 0 for feature in features]
    return xr.DataArray(on_grid(variable, str(variable.dims[-1]), places, sizes), coords)
