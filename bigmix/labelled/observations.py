"""From labelled data and the layout keywords to bare arrays."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypedDict

import xarray as xr

from bigmix import limits
from bigmix.chunked.source import Places, Source
from bigmix.chunked.stored import Stored
from bigmix.errors import BigmixError, listing
from bigmix.keywords import require_known
from bigmix.labelled.containers import (
    DEFAULT_FEATURE_DIM,
    Data,
    as_dataset,
    chosen_variables,
    is_bare,
    is_table,
    lazy_if_stored,
)
from bigmix.labelled.features import are_anonymous, features_of, match_features, warn_if_order_is_chance
from bigmix.labelled.time.step import Step
from bigmix.labelled.time.timeline import DEFAULT_TIME, Timeline, choose_axes, in_time_order, time_last
from bigmix.labelled.weights import weighted
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import FAULT, Feature, Layout, Schema


class LayoutKeywords(TypedDict, total=False):
    """What every call that takes data accepts. A fitted model remembers its own."""

    variables: str | Sequence[str] | None
    feature_dim: str | None
    time: str | None
    sequence: str | None
    step: Any
    sample_weight: Any


@dataclass(frozen=True)
class Observations:
    source: Source
    dims: tuple[Hashable, ...]
    """The dimensions that index observations, in the input's order."""
    coords: xr.Dataset
    """The input's coordinates on those dimensions."""
    schema: Schema
    timeline: Timeline | None
    features: Sequence[Feature]
    """The data's own features, in the source's order."""
    arrays: Mapping[str | None, xr.DataArray]
    """The variables that hold them."""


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


def _source(
    arrays: dict[str | None, xr.DataArray],
    features: Sequence[Feature],
    dims: Sequence[Hashable],
    feature_dim: str | None,
    places: Places,
) -> Source:
    """One array (*dims, some features) for each run of features from one variable."""
    bare, stored = [], {}
    for name, run in groupby(features, key=lambda feature: feature.variable):
        variable, index = lazy_if_stored(arrays[name].variable), None
        own = [*dims, *[feature_dim] * (feature_dim in variable.dims)]
        values = variable.transpose(*own).data
        if feature_dim not in variable.dims:
            values = values[..., None]
        elif (order := [feature.index or 0 for feature in run]) != list(range(values.shape[-1])):
            values, index = values[..., order], order
        if direct := Stored.behind(variable.data, variable.get_axis_num(own), index):
            stored[values.name] = direct
        bare.append(values)
    return Source(tuple(bare), places, stored=stored)


def _require_numbers(arrays: dict[str | None, xr.DataArray], features: Sequence[Feature], text: Sequence[bool]) -> None:
    for feature, takes_categories in zip(features, text, strict=True):
        dtype = arrays[feature.variable].dtype
        if FAULT in arrays[feature.variable].attrs and not takes_categories:
            raise BigmixError(arrays[feature.variable].attrs[FAULT])
        if dtype.kind not in ("biufOUST" if takes_categories else "biuf"):
            raise BigmixError(
                f"{feature.variable or 'The data'!r} holds {dtype} values, not real numbers. Convert it, choose "
                "the features with variables, or give it the categorical family."
            )


def _feature_keys(
    dataset: xr.Dataset, keys: dict[str | None, Any], variables: Any, roles: set[str | None], model: Model | None
) -> dict[str | None, Any]:
    if variables is not None:
        return chosen_variables(dataset, keys, [variables] if isinstance(variables, str) else list(variables))
    if model is not None and None not in keys:
        named = [feature.variable for feature in model.features if feature.variable in dataset.coords]
        keys = {**keys, **chosen_variables(dataset, keys, named)}  # type: ignore[arg-type]
    return {name: key for name, key in keys.items() if name is None or name not in roles}


def observe(data: Data, keywords: LayoutKeywords, subject: Model | ModelSpec) -> Observations:
    """Lay out `data` for a model, with its features in that model's order, or for one still to fit."""
    require_known(keywords, LayoutKeywords.__annotations__)
    model = subject if isinstance(subject, Model) else None
    step, weights = keywords.get("step"), keywords.get("sample_weight")
    given = Layout(
        keywords.get("feature_dim"),
        keywords.get("time"),
        keywords.get("sequence"),
        None if step is None else str(Step.of(step)),
        weights if isinstance(weights, str) else None,
    )
    remembered = model.schema.layout if model and model.schema else Layout()
    bare_time = (given.time or remembered.time or DEFAULT_TIME) if subject.kind == "hmm" else None
    dataset, keys = as_dataset(data, model.emission.n_features if model else None, bare_time)
    layout = choose_axes(dataset, given, remembered, subject.kind == "hmm")
    if weights is not None and given.sample_weight is None:
        layout = replace(layout, sample_weight=None)
    roles = {layout.time, layout.sequence, layout.sample_weight}
    variables = keywords.get("variables")
    keys = _feature_keys(
        dataset,
        keys,
        subject.variables if variables is None and isinstance(subject, ModelSpec) else variables,
        roles,
        model,
    )
    feature_dim = _feature_dim(dataset, given.feature_dim, None if is_bare(data) else remembered.feature_dim)
    arrays = {name: dataset[key] for name, key in keys.items()}
    found = features_of(arrays, feature_dim)
    if not found:
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if isinstance(subject, Model):
        found = [found[i] for i in match_features(subject.features, found)]
        if variables is None:
            warn_if_order_is_chance(subject.features, arrays)
        _require_numbers(arrays, found, [vocabulary is not None for vocabulary in subject.emission.vocabularies])
    else:
        limits.FEATURES.require(len(found))
        _require_numbers(arrays, found, [family.takes_categories for family in subject.families(found)])
    arrays = {feature.variable: arrays[feature.variable] for feature in found}
    dims = _observation_dims(arrays, feature_dim)
    layout = replace(layout, feature_dim=None if all(feature.index is None for feature in found) else feature_dim)

    coords = dataset.set_coords(
        [name for name in (layout.time, layout.sequence) if name in dataset]
    ).coords.to_dataset()
    coords = coords.drop_vars([name for name, coord in coords.coords.items() if not set(coord.dims) <= set(dims)])
    order = time_last(dims, layout) if subject.kind == "hmm" else dims
    labels = {str(dim): coords.indexes[dim] for dim in dims if dim in coords.indexes}
    places = Places(tuple(map(str, order)), labels, tuple(map(str, found)))
    source, timeline = _source(arrays, found, order, feature_dim, places), None
    if subject.kind == "hmm":
        source, timeline = in_time_order(source, coords, order, layout, is_table(data))
    if (weights := layout.sample_weight or weights) is not None:
        source = weighted(source, weights, dataset, dims, timeline, layout.sequence)
    is_named = model is not None and model.schema is not None and not are_anonymous(model.features)
    schema = Schema(model.features if model and is_named else tuple(found), layout)
    return Observations(source, dims, coords, schema, timeline, found, arrays)
