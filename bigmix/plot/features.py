"""Which features to draw together, and under what names."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from bigmix.data.observations import Observations
from bigmix.errors import BigmixError, listing
from bigmix.models import Model
from bigmix.models.maps import dims_of
from bigmix.schema import Feature, Schema


def schema_of(model: Model, observations: Observations | None) -> Schema | None:
    """Give the data's schema if there is data, since a model that has met none has no names."""
    return model.schema if observations is None else observations.schema


def names_of(model: Model, observations: Observations | None) -> Sequence[Feature]:
    """Name the features as `schema_of` does. Degrees, the one unit that is converted, become radians."""
    features = model.features if observations is None else observations.schema.features
    converted = model.unit_factors(features)
    return [replace(feature, units="radians") if feature.variable in converted else feature for feature in features]


def numeric_variables(model: Model, features: Sequence[Feature]) -> list[list[int]]:
    """List the columns of each variable, without the categorical ones."""
    columns: dict[str | None, list[int]] = {}
    for i, (feature, vocabulary) in enumerate(zip(features, model.emission.vocabularies, strict=True)):
        if vocabulary is None:
            columns.setdefault(feature.variable, []).append(i)
    return list(columns.values())


def is_profile(features: Sequence[Feature], columns: Sequence[int]) -> bool:
    """Whether more than two columns lie along a numeric coordinate."""
    return len(columns) > 2 and all(isinstance(features[i].label, int | float) for i in columns)


def is_map(schema: Schema | None, columns: Sequence[int]) -> bool:
    """Whether the columns are the whole of one variable on several dimensions."""
    if schema is None or len(columns) < 3:
        return False
    first = schema.features[columns[0]]
    whole_variable = [i for i, feature in enumerate(schema.features) if feature.variable == first.variable]
    if whole_variable != list(columns):
        return False
    grid_dims = [dim for dim in dims_of(first, schema.layout.feature_dims) if dim in schema.grid]
    long_dims = [dim for dim in grid_dims if schema.grid[dim]["size"] > 1]
    return len(long_dims) > 1


def _default_columns(model: Model, features: Sequence[Feature], schema: Schema | None) -> list[int]:
    """Choose the first profile or map, or else the first two numbers, or else the first feature."""
    variables = numeric_variables(model, features)
    for columns in variables:
        if is_profile(features, columns) or is_map(schema, columns):
            return columns
    numbers = [i for columns in variables for i in columns]
    return numbers[:2] or [0]


def _columns_named(key: str | int, features: Sequence[Feature]) -> list[int]:
    """Find the columns that a position, a feature's name or a variable's name stands for."""
    if isinstance(key, Integral):
        columns = [int(key)] if 0 <= int(key) < len(features) else []
    else:
        columns = [i for i, feature in enumerate(features) if key in (str(feature), feature.variable, feature.label)]
    if not columns:
        raise BigmixError(f"The model has no feature {key!r}. Give a position, or one of {listing(features)}.")
    return columns


def chosen_columns(
    model: Model, observations: Observations | None, keys: str | int | Sequence[str | int] | None
) -> list[int]:
    """Turn the `features` argument of `components` into columns."""
    features = names_of(model, observations)
    if keys is None:
        return _default_columns(model, features, schema_of(model, observations))
    if isinstance(keys, str | int | np.integer):
        keys = [keys]

    columns = [column for key in keys for column in _columns_named(key, features)]
    if not columns:
        raise BigmixError("features is empty. Name at least one, or leave it out.")
    categorical = [features[i] for i in columns if model.emission.vocabularies[i] is not None]
    if categorical and len(columns) > 1:
        raise BigmixError(
            f"{listing(categorical)} holds categories, so it is drawn alone. Give it as the only feature."
        )
    return columns
