"""From labelled data and the layout keywords to bare arrays."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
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
    SEQUENCE_DIM,
    Data,
    as_dataset,
    chosen_variables,
    is_bare,
    is_table,
    joined_sequences,
    lazy_if_stored,
)
from bigmix.labelled.conventions import masked
from bigmix.labelled.features import are_anonymous, features_of, match_features, warn_if_order_is_chance
from bigmix.labelled.frames import as_numbers
from bigmix.labelled.time.step import Step
from bigmix.labelled.time.timeline import (
    DEFAULT_TIME,
    Timeline,
    choose_axes,
    in_time_order,
    time_last,
    warn_of_another_interval,
)
from bigmix.labelled.weights import weighted
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import FAULT, READING, Feature, Layout, Schema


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


def _feature_dim(dataset: xr.Dataset, keys: Iterable[Any], given: str | None, remembered: str | None) -> str | None:
    if given is not None and given not in dataset.dims:
        raise BigmixError(
            f"feature_dim={given!r} is not a dimension of the data, which has {listing(list(dataset.dims))}."
        )
    own = dict.fromkeys(str(dim) for key in keys for dim in dataset.variables[key].dims)
    defaults = [dim for dim in own if re.fullmatch(rf"{DEFAULT_FEATURE_DIM}(_\d+)?", dim)]
    return next((dim for dim in (given, remembered, *defaults) if dim in own), None)


def _arrays(dataset: xr.Dataset, keys: Mapping[str | None, Any]) -> dict[str | None, xr.DataArray]:
    """Not by `dataset[key]`, which takes time for every other variable."""
    coords = dataset.coords.to_dataset()
    return {
        name: (coords if key in coords else coords.assign({key: dataset.variables[key]}))[key]
        for name, key in keys.items()
    }


def _cleaned(
    array: xr.DataArray, name: str | None, na_values: Sequence[str], takes_categories: bool = False
) -> xr.DataArray:
    """Lazy if it is stored, with numbers as numbers, and NaN for what is missing."""
    variable = lazy_if_stored(array.variable)
    holds_objects = variable.dtype == object and not variable.chunks and not takes_categories
    if holds_objects and (numbers := as_numbers(variable.values)) is not None:
        variable = variable.copy(data=numbers)
    variable = masked(variable, name or "The data", na_values)
    cleaned = array.copy(deep=False, data=variable.data) if variable.dims != (array.name,) else xr.DataArray(variable)
    cleaned.attrs = variable.attrs
    return cleaned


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
        variable, index = arrays[name].variable.to_base_variable(), None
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


def _matched(
    arrays: dict[str | None, xr.DataArray], feature_dim: str | None, subject: Model | ModelSpec
) -> tuple[list[Feature], list[bool]]:
    """The data's features in the subject's order, and whether each takes categories."""
    found = features_of(arrays, feature_dim)
    if not found:
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if isinstance(subject, Model):
        found = [found[i] for i in match_features(subject.features, found, feature_dim)]
        return found, [vocabulary is not None for vocabulary in subject.emission.vocabularies]
    limits.FEATURES.require(len(found))
    return found, [family.takes_categories for family in subject.families(found)]


def _given_layout(keywords: LayoutKeywords) -> Layout:
    require_known(keywords, LayoutKeywords.__annotations__)
    step, weights = keywords.get("step"), keywords.get("sample_weight")
    return Layout(
        keywords.get("feature_dim"),
        keywords.get("time"),
        keywords.get("sequence"),
        None if step is None else str(Step.of(step)),
        weights if isinstance(weights, str) else None,
    )


def observe(data: Data, keywords: LayoutKeywords, subject: Model | ModelSpec) -> Observations:
    """Lay out `data` for a model, with its features in that model's order, or for one still to fit."""
    model, is_chain = subject if isinstance(subject, Model) else None, subject.kind == "hmm"
    known = model.schema if model and model.schema else Schema(())
    given, remembered, weights = _given_layout(keywords), known.layout, keywords.get("sample_weight")
    if (joined := joined_sequences(data, is_chain)) is not None:
        data, given = joined, replace(given, sequence=SEQUENCE_DIM)
        remembered = replace(remembered, sequence=None) if is_table(data) else Layout()
    bare_time = (given.time or remembered.time or DEFAULT_TIME) if is_chain else None
    dataset, keys = as_dataset(data, model.emission.n_features if model else None, bare_time)
    layout = choose_axes(dataset, given, remembered, is_chain)
    if weights is not None and given.sample_weight is None:
        layout = replace(layout, sample_weight=None)

    variables = keywords.get("variables")
    chosen = subject.variables if variables is None and isinstance(subject, ModelSpec) else variables
    keys = _feature_keys(dataset, keys, chosen, {layout.time, layout.sequence, layout.sample_weight}, model)
    if model is None:
        limits.FEATURES.require(len(keys))
    feature_dim = _feature_dim(
        dataset, keys.values(), given.feature_dim, None if is_bare(data) else remembered.feature_dim
    )
    arrays = _arrays(dataset, keys)
    found, take_categories = _matched(arrays, feature_dim, subject)
    if model is not None and variables is None:
        warn_if_order_is_chance(model.features, arrays)
    reading = dataset.attrs.get(READING, known.reading)
    na_values = reading.get("na_values", ())
    used = dict(zip((feature.variable for feature in found), take_categories, strict=True))
    arrays = {name: _cleaned(arrays[name], name, na_values, flag) for name, flag in used.items()}
    _require_numbers(arrays, found, take_categories)
    dims = _observation_dims(arrays, feature_dim)
    layout = replace(layout, feature_dim=None if all(feature.index is None for feature in found) else feature_dim)

    coords = dataset.set_coords(
        [name for name in (layout.time, layout.sequence) if name in dataset]
    ).coords.to_dataset()
    coords = coords.drop_vars([name for name, coord in coords.coords.items() if not set(coord.dims) <= set(dims)])
    order = time_last(dims, layout) if is_chain else dims
    labels = {str(dim): coords.indexes[dim] for dim in dims if dim in coords.indexes}
    places = Places(tuple(map(str, order)), labels, tuple(map(str, found)))
    source, timeline, interval = _source(arrays, found, order, feature_dim, places), None, None
    if is_chain:
        source, timeline = in_time_order(source, coords, order, layout, is_table(data) or hasattr(data, "to_frame"))
        warn_of_another_interval(known.interval or known.layout.step, timeline.interval)
        interval = known.interval if timeline.interval is None else str(timeline.interval)
    if (name := layout.sample_weight) in dataset.variables:
        weights = _cleaned(dataset[name], name, na_values)
    if (weights := layout.sample_weight if weights is None else weights) is not None:
        source = weighted(source, weights, dataset, dims, timeline, layout.sequence)
    is_named = not are_anonymous(known.features)
    layout = layout if joined is None else replace(layout, sequence=None)
    schema = Schema(known.features if is_named else tuple(found), layout, interval, reading)
    return Observations(source, dims, coords, schema, timeline, found, arrays)
