"""From labelled data and the layout keywords to bare arrays."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import xarray as xr

from bigmix.chunked.source import Places, Source
from bigmix.errors import BigmixError
from bigmix.labelled.containers import DEFAULT_FEATURE_DIM, Data, as_dataset, chosen_variables, is_bare, lazy_if_stored
from bigmix.labelled.features import are_anonymous, features_of, listing, match_features
from bigmix.models import Model
from bigmix.schema import Feature, Layout, Schema


@dataclass(frozen=True)
class Observations:
    source: Source
    dims: tuple[Hashable, ...]
    """The dimensions that index observations, in the input's order."""
    coords: xr.Dataset
    """The input's coordinates on those dimensions."""
    schema: Schema


def _feature_dim(dataset: xr.Dataset, given: str | None, remembered: str | None) -> str | None:
    if given is not None and given not in dataset.dims:
        raise BigmixError(
            f"feature_dim={given!r} is not a dimension of the data, which has {listing(list(dataset.dims))}."
        )
    return next((dim for dim in (given, remembered, DEFAULT_FEATURE_DIM) if dim in dataset.dims), None)


def _observation_dims(arrays: dict[str | None, xr.DataArray], feature_dim: str | None) -> tuple[Hashable, ...]:
    dims = {name: tuple(d for d in array.dims if d != feature_dim) for name, array in arrays.items()}
    first, wanted = next(iter(dims.items()))
    for name, found in dims.items():
        if set(found) != set(wanted):
            raise BigmixError(
                f"Features must share their dimensions, but {first!r} is on {wanted} and {name!r} is on {found}. "
                "Choose the features with variables, name feature_dim, or broadcast them."
            )
    return wanted


def _bare_arrays(
    arrays: dict[str | None, xr.DataArray],
    features: Sequence[Feature],
    dims: Sequence[Hashable],
    feature_dim: str | None,
) -> tuple[Any, ...]:
    """One array (*dims, some features) for each run of features from one variable."""
    bare = []
    for name, run in groupby(features, key=lambda feature: feature.variable):
        variable = lazy_if_stored(arrays[name].variable)
        if variable.dtype.kind not in "biuf":
            raise BigmixError(
                f"{name or 'The data'!r} holds {variable.dtype} values, not real numbers. Convert it, or choose "
                "the features with variables."
            )
        if feature_dim in variable.dims:
            values, index = (variable.transpose(*dims, feature_dim).data, [feature.index for feature in run])
            bare.append(values if index == list(range(values.shape[-1])) else values[..., index])
        else:
            bare.append(variable.transpose(*dims).data[..., None])
    return tuple(bare)


def observe(
    data: Data, layout: Layout, variables: str | Sequence[str] | None = None, model: Model | None = None
) -> Observations:
    """Lay out `data`, with its features in the order of `model` if there is one."""
    remembered = model.schema.layout if model and model.schema else Layout()
    dataset, keys = as_dataset(data, model.emission.n_features if model else None)
    if variables is not None:
        keys = chosen_variables(dataset, keys, [variables] if isinstance(variables, str) else list(variables))
    elif model and isinstance(data, xr.Dataset):
        named = [feature.variable for feature in model.features if feature.variable in dataset.coords]
        keys = {**keys, **chosen_variables(dataset, keys, named)}  # type: ignore[arg-type]
    feature_dim = _feature_dim(dataset, layout.feature_dim, None if is_bare(data) else remembered.feature_dim)
    arrays = {name: dataset[key] for name, key in keys.items()}
    found = features_of(arrays, feature_dim)
    if not found:
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if model is not None:
        found = [found[i] for i in match_features(model.features, found)]
    arrays = {feature.variable: arrays[feature.variable] for feature in found}
    dims = _observation_dims(arrays, feature_dim)
    if all(feature.index is None for feature in found):
        feature_dim = None

    coords = dataset.coords.to_dataset()
    coords = coords.drop_vars([name for name, coord in coords.coords.items() if not set(coord.dims) <= set(dims)])
    labels = {str(dim): coords.indexes[dim] for dim in dims if dim in coords.indexes}
    places = Places(tuple(map(str, dims)), labels, tuple(map(str, found)))
    schema = Schema(tuple(found), Layout(feature_dim))
    if model is not None and model.schema is not None and not are_anonymous(model.features):
        schema = model.schema
    return Observations(Source(_bare_arrays(arrays, found, dims, feature_dim), places), dims, coords, schema)
