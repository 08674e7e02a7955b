"""The second step of `observe`: choose the features, and lay them side by side as bare arrays."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from bigmix import limits
from bigmix.blocks.source import Places, Source
from bigmix.data.containers import DEFAULT_FEATURE_DIM, Keys, chosen_variables
from bigmix.data.covariates import time_of_columns
from bigmix.data.features.bare_arrays import arrays_of, cleaned, observation_dims, require_numbers, source_of
from bigmix.data.features.family_units import in_family_units
from bigmix.data.features.matching import match_by_position, match_features, require_known_order
from bigmix.data.features.naming import are_anonymous, features_of, grid_record, n_features_of
from bigmix.data.observations import Observations
from bigmix.data.request import DataRequest
from bigmix.data.side_columns.data_column import DataColumn, data_columns_in
from bigmix.data.time.axes import time_last
from bigmix.emissions.projected import preprocessing_of
from bigmix.errors import BigmixError, listing
from bigmix.models import Model
from bigmix.models.covariate_spec import covariate_spec_of
from bigmix.models.spec import ModelSpec
from bigmix.schema import INDEX, KEPT, Feature, Schema, as_dims, as_feature_dim

Arrays = dict[str | None, xr.DataArray]
"""The variables that hold features, by name."""


class _Matched(NamedTuple):
    """The data's features, in the order of the subject's."""

    features: list[Feature]
    take_categories: list[bool]


def observe_features(request: DataRequest) -> Observations:
    """Make observations that have no side column yet, and whose rows are as they came."""
    offered, feature_dims = _offered_arrays(request)
    matched = _match(offered, feature_dims, request.subject)
    features = matched.features
    _require_no_covariate_among(features, request)
    if request.model is not None and request.keywords.get("variables") is None:
        require_known_order(request.model.features, offered)

    arrays = _cleaned_arrays(offered, matched, request)
    dims = observation_dims(arrays, feature_dims)
    coords = _coordinates(request, dims)
    source = _source(request, arrays, features, feature_dims, dims, coords)
    schema = _schema(request, features, arrays.values(), feature_dims)

    if isinstance(request.subject, Model):
        side_columns = request.subject.side_columns
        covariate_spec = covariate_spec_of(request.subject)
    else:
        spec = request.subject.for_features(features)
        side_columns = spec.side_columns
        covariate_spec = spec.covariate_spec
    return Observations(
        source, dims, coords, schema, None, features, arrays, request.dataset, side_columns, covariate_spec
    )


def require_kept(dataset: xr.Dataset, keep: Sequence[str]) -> None:
    unknown = [name for name in keep if name not in dataset.variables]
    if unknown:
        raise BigmixError(f"keep names {listing(unknown)}, but the data has {listing(list(dataset.variables))}.")


def _names_with_roles(request: DataRequest) -> set[str | None]:
    """Collect the variables that have another role in the call, and so are not features by default."""
    layout = request.layout
    names = {layout.time, layout.sequence, layout.sample_weight}
    names.update(name for column in request.side_columns for name in column.variables)
    names.add(time_of_columns(request.side_columns, request.dataset, layout.time))
    return names


def _feature_keys(request: DataRequest) -> Keys:
    variables = request.keywords.get("variables")
    if variables is None and isinstance(request.subject, ModelSpec):
        variables = request.subject.variables
    if variables is not None:
        names = [variables] if isinstance(variables, str) else list(variables)
        return chosen_variables(request.dataset, request.keys, names)

    keys = request.keys
    are_all_named = None not in keys
    if request.model is not None and are_all_named:
        # The model's features may be coordinates here, which are not offered otherwise.
        coords = request.dataset.coords
        names = [
            feature.variable for feature in request.model.features if feature.variable and feature.variable in coords
        ]
        keys = keys | chosen_variables(request.dataset, keys, names)
    taken = _names_with_roles(request)
    return {name: key for name, key in keys.items() if name is None or name not in taken}


def _feature_dims(request: DataRequest, keys: Iterable[Hashable]) -> tuple[str, ...]:
    """Take the first choice that the variables have: the keyword's, the model's, or a dimension of the usual name."""
    dataset = request.dataset
    requested = as_dims(request.layouts.requested.feature_dim)
    for dim, count in Counter(requested).items():
        if dim not in dataset.dims or count > 1:
            fault = "is named twice among the dimensions" if count > 1 else "is not a dimension"
            raise BigmixError(f"feature_dim={dim!r} {fault} of the data, which has {listing(list(dataset.dims))}.")

    present = dict.fromkeys(str(dim) for key in keys for dim in dataset.variables[key].dims)
    remembered = () if request.is_bare else request.layouts.remembered.feature_dims
    usual = [(dim,) for dim in present if re.fullmatch(rf"{DEFAULT_FEATURE_DIM}(_\d+)?", dim)]
    for choice in (requested, remembered, *usual):
        dims = tuple(dim for dim in choice if dim in present)
        if dims:
            return dims
    return ()


def _offered_arrays(request: DataRequest) -> tuple[Arrays, tuple[str, ...]]:
    """Find the variables that may hold features, and the dimensions along which those lie."""
    model = request.model
    keys = _feature_keys(request)
    if model is None:
        limits.FEATURES.require(len(keys))
    feature_dims = _feature_dims(request, keys.values())
    arrays = arrays_of(request.dataset, keys)

    # A model that knows no names would take kept columns for features, and then have too many.
    if model and request.keep and request.keywords.get("variables") is None and are_anonymous(model.features):
        n_offered = sum(n_features_of(array, feature_dims) for array in arrays.values())
        if n_offered > len(model.features):
            arrays = {name: array for name, array in arrays.items() if name not in request.keep}
    return arrays, feature_dims


def _match(arrays: Arrays, feature_dims: Sequence[str], subject: Model | ModelSpec) -> _Matched:
    counts = [n_features_of(array, feature_dims) for array in arrays.values()]
    if isinstance(subject, Model):
        preprocessing_of(subject.emission).feature_limit.require(max(counts, default=0))
    else:
        subject.feature_limit.require(sum(counts))

    features = features_of(arrays, feature_dims)
    if not features:
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if isinstance(subject, ModelSpec):
        return _Matched(features, [family.traits.takes_categories for family in subject.families(features)])

    order = None
    if subject.schema and subject.schema.grid:
        order = match_by_position(subject.schema, features, grid_record(arrays.values(), feature_dims))
    if not order:
        order = match_features(subject.features, features, as_feature_dim(feature_dims))
    take_categories = [vocabulary is not None for vocabulary in subject.emission.vocabularies]
    return _Matched([features[i] for i in order], take_categories)


def _require_no_covariate_among(features: Sequence[Feature], request: DataRequest) -> None:
    """Refuse a variable that is both a feature and a covariate."""
    columns = [column for column in request.side_columns if not isinstance(column, DataColumn)]
    names = dict.fromkeys(name for column in columns for name in column.variables)
    both = [name for name in names if any(feature.variable == name for feature in features)]
    if both:
        raise BigmixError(f"{listing(both)} cannot be both a feature and a covariate. For earlier values, use lags.")


def _as_categories(array: xr.DataArray, request: DataRequest) -> xr.DataArray:
    """Go back to the exact whole numbers of a column, if a gap made floats of them."""
    exact = request.columns.whole_numbers(array.name)
    if exact is None:
        return array
    return array.copy(deep=False, data=exact.isel(request.only or {}, missing_dims="ignore").data)


def _cleaned_arrays(offered: Arrays, matched: _Matched, request: DataRequest) -> Arrays:
    """Pick the variables in use, with NaN for every mark of a missing value."""
    na_values = request.reading.get("na_values", ())
    names = (feature.variable for feature in matched.features)
    by_variable = dict(zip(names, matched.take_categories, strict=True))  # A variable may hold many features.

    arrays: Arrays = {}
    for name, is_categorical in by_variable.items():
        array = _as_categories(offered[name], request) if is_categorical else offered[name]
        arrays[name] = cleaned(array, name, na_values, is_categorical)
    require_numbers(arrays, matched.features, matched.take_categories)
    return arrays


def _coordinates(request: DataRequest, dims: Sequence[Hashable]) -> xr.Dataset:
    """Collect the coordinates on the observations' dimensions, with the ids, the times and the variables to keep."""
    keep = list(request.keep)
    for column in data_columns_in(request.side_columns):
        keep += [name for name in column.kept if name in request.dataset.data_vars]

    dataset = request.dataset.assign(request.columns.exact) if request.columns.exact else request.dataset
    require_kept(dataset, keep)
    only_kept = [name for name in keep if name not in dataset.coords]
    layout = request.layout
    promoted = [name for name in (layout.time, layout.sequence, *keep) if name in dataset.data_vars]
    if promoted:
        dataset = dataset.set_coords(promoted)

    # A coordinate on other dimensions, such as the features', stays only if it is kept or labels a kept variable.
    wanted = {*keep, *(dim for name in keep for dim in dataset.variables[name].dims)}
    others = [name for name in dataset.coords if name not in wanted and not {*dataset.variables[name].dims} <= {*dims}]
    coords = dataset.coords.to_dataset()
    if others:
        coords = coords.drop_vars(others)

    coords.encoding = {KEPT: only_kept}
    if INDEX in dataset.encoding:
        coords.encoding[INDEX] = dataset.encoding[INDEX]
    return coords


def _source(
    request: DataRequest,
    arrays: Arrays,
    features: Sequence[Feature],
    feature_dims: Sequence[str],
    dims: tuple[Hashable, ...],
    coords: xr.Dataset,
) -> Source:
    """Make the bare arrays, in the units that the families take. A chain's time comes last."""
    order = time_last(dims, request.layout, coords) if request.is_chain else dims
    indexes = {str(dim): index for dim, index in coords.indexes.items() if dim in dims}
    places = Places(tuple(map(str, order)), indexes, tuple(map(str, features)))

    converted = in_family_units(arrays, features, request.subject)
    return source_of(converted, features, order, feature_dims, places)


def _schema(
    request: DataRequest, features: Sequence[Feature], arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]
) -> Schema:
    """Describe the data for a model to remember. A model that knows its features, by name or on a grid, keeps them."""
    fitted = request.fitted
    has_dims = any(feature.index is not None for feature in features)
    layout = replace(
        request.layout,
        feature_dim=as_feature_dim(feature_dims) if has_dims else None,
        sequence=None if request.is_list else request.layout.sequence,
    )
    if fitted.grid or not are_anonymous(fitted.features):
        return Schema(fitted.features, layout, None, request.reading, fitted.grid, fitted.names, fitted.covariates)
    grid = grid_record(arrays, feature_dims) if len(layout.feature_dims) > 1 else {}
    return Schema(tuple(features), layout, None, request.reading, grid, fitted.names, fitted.covariates)
