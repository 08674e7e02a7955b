"""From labelled data and the layout keywords to bare arrays."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, TypedDict

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.chunked.hmm.prediction import CLOCK
from bigmix.chunked.source import Places, Source
from bigmix.errors import BigmixError, listing
from bigmix.inference.categories import without_unseen
from bigmix.kernels.memory import Array
from bigmix.keywords import require_known
from bigmix.labelled.columns import columns_in_use
from bigmix.labelled.containers import (
    DEFAULT_FEATURE_DIM,
    SEQUENCE_DIM,
    Data,
    as_dataset,
    chosen_variables,
    is_bare,
    is_table,
    joined_sequences,
)
from bigmix.labelled.covariates import covariate_columns, time_for_cycles, times_of, with_columns, with_unseen_missing
from bigmix.labelled.features import (
    are_anonymous,
    features_of,
    grid_record,
    match_by_position,
    match_features,
    n_features_of,
    warn_if_order_is_chance,
)
from bigmix.labelled.groups import groups_in, is_id, with_groups
from bigmix.labelled.known_labels import with_labels
from bigmix.labelled.time.cycles import Clock
from bigmix.labelled.time.past import with_past
from bigmix.labelled.time.step import Step
from bigmix.labelled.time.timeline import (
    DEFAULT_TIME,
    Timeline,
    choose_axes,
    in_time_order,
    time_last,
    warn_of_another_interval,
)
from bigmix.labelled.variables import arrays_of, cleaned, observation_dims, require_numbers, source_of, taken
from bigmix.labelled.weights import weighted, weights_at
from bigmix.models import Model
from bigmix.models.grouped import array_of
from bigmix.models.groups import GROUP_OF_CLASSES, Groups
from bigmix.models.spec import LABELS, ModelSpec
from bigmix.models.terms import Terms, terms_of
from bigmix.schema import INDEX, KEPT, READING, Feature, Layout, Schema, as_dims, as_feature_dim


class LayoutKeywords(TypedDict, total=False):
    """What every call that takes data accepts. A fitted model remembers its own."""

    variables: str | Sequence[str] | None
    feature_dim: str | Sequence[str] | None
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
    n_labelled: int = 0
    """The classes that known labels need. If there are any, the last feature is the label."""
    terms: Terms = field(default_factory=Terms)
    """With the categories of text covariates."""
    clock_time: str | None = None
    """The variable or the dimension whose times the cycles go by."""
    clock: Clock | None = None
    """If the source has those times as a side column."""
    groups: Groups | None = None
    """Of a fit with `by`."""

    def require_classes(self, count: int) -> None:
        if count < self.n_labelled:
            named = f": {listing(self.schema.names)}" if self.schema.names else ", counting from 0"
            raise BigmixError(f"The labels need {self.n_labelled} components or states{named}. The model has {count}.")

    def _with_unseen_missing(self, model: Model) -> "Observations":
        arrays, vocabularies = [], list(model.emission.vocabularies)
        for array in self.source.arrays:
            own, vocabularies = vocabularies[: array.shape[-1]], vocabularies[array.shape[-1] :]
            if any(own) and isinstance(array, da.Array):
                meta = np.empty((0,) * array.ndim, float if array.dtype.kind in "biuf" else object)
                array = array.rechunk({-1: -1}).map_blocks(partial(without_unseen, tuple(own)), meta=meta)
            elif any(own):
                array = without_unseen(own, array)
            arrays.append(array)
        source = replace(self.source, arrays=tuple(arrays))
        return replace(self, source=with_unseen_missing(source, self.terms))

    def require_times(self) -> None:
        """For steps that go on from earlier ones, whose positions begin again."""
        if self.terms.has_cycles and self.clock_time in self.dims and self.clock_time not in self.coords.variables:
            raise BigmixError(f"A cycle needs the time of each step. Give {self.clock_time!r} a coordinate.")

    def with_features(self, are_kept: Array) -> "Observations":
        """Without the others, whose places its schema remembers."""
        parts = np.split(are_kept, np.cumsum([array.shape[-1] for array in self.source.arrays])[:-1])
        arrays = [taken(a, np.flatnonzero(own)) for a, own in zip(self.source.arrays, parts, strict=True)]
        features = tuple(compress(self.features, are_kept))
        source = replace(
            self.source, arrays=tuple(arrays), places=replace(self.source.places, features=tuple(map(str, features)))
        )
        grid = grid_record(self.arrays.values(), self.schema.layout.feature_dims)
        return replace(
            self,
            source=source,
            features=features,
            schema=replace(self.schema, features=tuple(each for each in features if each != LABELS), grid=grid),
        )


def _feature_dims(dataset: xr.Dataset, keys: Iterable[Any], given: Any, remembered: Any) -> tuple[str, ...]:
    for dim, count in Counter(as_dims(given)).items():
        if dim not in dataset.dims or count > 1:
            fault = "is named twice among the dimensions" if count > 1 else "is not a dimension"
            raise BigmixError(f"feature_dim={dim!r} {fault} of the data, which has {listing(list(dataset.dims))}.")
    own = dict.fromkeys(str(dim) for key in keys for dim in dataset.variables[key].dims)
    defaults = [dim for dim in own if re.fullmatch(rf"{DEFAULT_FEATURE_DIM}(_\d+)?", dim)]
    choices = (tuple(dim for dim in as_dims(each) if dim in own) for each in (given, remembered, *defaults))
    return next(filter(None, choices), ())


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
    arrays: dict[str | None, xr.DataArray], feature_dims: Sequence[str], subject: Model | ModelSpec
) -> tuple[list[Feature], list[bool]]:
    """The data's features in the subject's order, and whether each takes categories."""
    counts = [n_features_of(array, feature_dims) for array in arrays.values()]
    if isinstance(subject, Model):
        limit = limits.FEATURES_BEFORE_PCA if hasattr(subject.emission, "reduced") else limits.FEATURES
        limit.require(max(counts, default=0))
    else:
        (limits.FEATURES_BEFORE_PCA if subject.has_pca else limits.FEATURES).require(sum(counts))
    if not (found := features_of(arrays, feature_dims)):
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if not isinstance(subject, Model):
        return found, [family.takes_categories for family in subject.families(found)]
    order = None
    if subject.schema and subject.schema.grid:
        order = match_by_position(subject.schema, found, grid_record(arrays.values(), feature_dims))
    order = order or match_features(subject.features, found, as_feature_dim(feature_dims))
    return [found[i] for i in order], [vocabulary is not None for vocabulary in subject.emission.vocabularies]


def _given_layout(keywords: LayoutKeywords) -> Layout:
    require_known(keywords, LayoutKeywords.__annotations__)
    step, weights = keywords.get("step"), keywords.get("sample_weight")
    return Layout(
        as_feature_dim(keywords.get("feature_dim")),
        keywords.get("time"),
        keywords.get("sequence"),
        None if step is None else str(Step.of(step)),
        weights if isinstance(weights, str) else None,
    )


def _coordinates(dataset: xr.Dataset, layout: Layout, dims: Sequence[Hashable], keep: Sequence[str]) -> xr.Dataset:
    """Those on the observations' dimensions, with the ids, the times and the variables to keep."""
    if unknown := [name for name in keep if name not in dataset.variables]:
        raise BigmixError(f"keep names {listing(unknown)}, but the data has {listing(list(dataset.variables))}.")
    only_kept = [name for name in keep if name not in dataset.coords]
    dataset = dataset.set_coords([name for name in (layout.time, layout.sequence, *keep) if name in dataset])
    wider, coords = {*keep, *(dim for name in keep for dim in dataset.variables[name].dims)}, dataset.coords
    kept = coords.to_dataset()
    if others := [name for name in coords if name not in wider and not {*dataset.variables[name].dims} <= {*dims}]:
        kept = kept.drop_vars(others)
    kept.encoding = {KEPT: only_kept} | ({INDEX: dataset.encoding[INDEX]} if INDEX in dataset.encoding else {})
    return kept


def observe(
    data: Data,
    keywords: LayoutKeywords,
    subject: Model | ModelSpec,
    keep: Sequence[str] = (),
    *,
    only: Mapping[Hashable, Any] | None = None,
    in_order: bool = True,
    labels: Any = None,
    with_clock: bool = False,
    unseen: str = "error",
    by: tuple[str, ...] = (),
) -> Observations:
    """Lay out `data` for a model, with its features in that model's order, or for one still to fit.

    `only` picks positions along some dimensions.
    Without `in_order`, a chain's rows are left as they are, and there is no timeline and no weight.
    Known `labels` become one more feature of the source, though not of the schema.
    `with_clock` adds the times as a side column, if a covariate goes by them.
    With `unseen="missing"`, a category or a group that the model lacks counts as missing. `by` is that of a fit.
    """
    if unseen not in ("error", "missing"):
        raise BigmixError(f'unseen must be "error" or "missing", not {unseen!r}.')
    model, is_chain = subject if isinstance(subject, Model) else None, subject.kind == "hmm"
    known = model.schema if model and model.schema else Schema(())
    terms = terms_of(subject) if isinstance(subject, Model) else subject.terms
    array = array_of(model) if model else None
    by = array.by if array else by
    given, remembered, weights = _given_layout(keywords), known.layout, keywords.get("sample_weight")
    if (joined := joined_sequences(data, is_chain)) is not None:
        data, given = joined, replace(given, sequence=SEQUENCE_DIM)
        remembered = replace(remembered, sequence=None) if is_table(data) else Layout()
    bare_time = (given.time or remembered.time or DEFAULT_TIME) if is_chain else None
    if is_table(data) and dask.is_dask_collection(data):  # Dask then reads no other column of its files.
        data = data[
            columns_in_use(
                list(data.columns), {**keywords, "labels": labels, "covariates": terms.variables, "by": by}, model, keep
            )
        ]
    whole, keys = as_dataset(data, model.emission.n_features if model else None, bare_time)
    dataset = whole.isel(only) if only else whole
    if not array and (absent := [name for name in by if name not in dataset.variables and name not in dataset.dims]):
        raise BigmixError(f"by names {listing(absent)}, but the data has {listing([*dataset.dims, *dataset])}.")
    if array and remembered.sequence in by and not is_id(dataset, by):
        remembered = replace(remembered, sequence=None)
    if is_chain and not (given.sequence or remembered.sequence) and is_id(dataset, by):
        given = replace(given, sequence=by[0])
    layout = choose_axes(dataset, given, remembered, is_chain)
    if weights is not None and given.sample_weight is None:
        layout = replace(layout, sample_weight=None)

    variables = keywords.get("variables")
    chosen = subject.variables if variables is None and isinstance(subject, ModelSpec) else variables
    roles = {layout.time, layout.sequence, layout.sample_weight, labels if isinstance(labels, str) else None}
    clock, clock_time = None, time_for_cycles(dataset, layout.time) if terms else None
    is_timed = with_clock and clock_time in dataset.variables and dataset.variables[clock_time].dtype.kind in "iufM"
    clock_time = clock_time if terms.has_cycles or clock_time in terms.variables or is_timed else None
    keys = _feature_keys(dataset, keys, chosen, roles | {*terms.variables, clock_time, *by}, model)
    if model is None:
        limits.FEATURES.require(len(keys))
    feature_dims = _feature_dims(
        dataset, keys.values(), given.feature_dim, None if is_bare(data) else remembered.feature_dim
    )
    arrays = arrays_of(dataset, keys)
    is_too_many = (
        model and keep and sum(n_features_of(each, feature_dims) for each in arrays.values()) > len(model.features)
    )
    if model and is_too_many and variables is None and are_anonymous(model.features):
        arrays = {name: array for name, array in arrays.items() if name not in keep}
    found, take_categories = _matched(arrays, feature_dims, subject)
    if both := [name for name in terms.variables if any(feature.variable == name for feature in found)]:
        raise BigmixError(f"{listing(both)} cannot be both a feature and a covariate. For earlier values, use lags.")
    if model is not None and variables is None:
        warn_if_order_is_chance(model.features, arrays)
    reading = dataset.attrs.get(READING, known.reading)
    na_values = reading.get("na_values", ())
    used = dict(zip((feature.variable for feature in found), take_categories, strict=True))
    arrays = {name: cleaned(arrays[name], name, na_values, flag) for name, flag in used.items()}
    require_numbers(arrays, found, take_categories)
    dims = observation_dims(arrays, feature_dims)
    has_dims = any(feature.index is not None for feature in found)
    layout = replace(layout, feature_dim=as_feature_dim(feature_dims) if has_dims else None)

    coords = _coordinates(dataset, layout, dims, [*keep, *(name for name in by if array and name in dataset.data_vars)])
    order = time_last(dims, layout, coords) if is_chain else dims
    indexes = {str(dim): index for dim, index in coords.indexes.items() if dim in dims}
    places, factors = Places(tuple(map(str, order)), indexes, tuple(map(str, found))), subject.unit_factors(found)
    converted = {
        name: array * np.float64(factors[name]) if name in factors else array for name, array in arrays.items()
    }
    source, timeline, interval, names = (
        source_of(converted, found, order, feature_dims, places),
        None,
        None,
        known.names,
    )
    n_labelled = 0
    if labels is not None:
        source, names, n_labelled = with_labels(source, labels, dataset, dims, na_values, known.names)
    if terms and in_order:
        columns, terms = covariate_columns(
            dataset, terms, {dim: dataset.sizes[dim] for dim in dims}, clock_time, na_values
        )
        if with_clock and clock_time:
            clock, columns[CLOCK] = times_of(dataset, clock_time)
        source = with_columns(source, columns)
    if isinstance(subject, ModelSpec) and terms:
        terms = replace(terms, lags_by_feature=subject.lags_by_feature(found))
    if is_chain and in_order:
        source, timeline = in_time_order(source, coords, order, layout, is_table(data) or hasattr(data, "to_frame"))
        warn_of_another_interval(known.interval or known.layout.step, timeline.interval)
        interval = known.interval if timeline.interval is None else str(timeline.interval)
        source = with_past(source, terms)
    groups = groups_in(dataset, by, dims, timeline) if by and not array else None
    if array and in_order:
        is_fitted = array._places[0] >= 0
        source = with_groups(source, dataset, array._groups, timeline, layout.sequence, unseen == "error", is_fitted)
    elif groups and len(dims) == 1:
        source = with_groups(source, dataset, groups, timeline, layout.sequence).with_extra(GROUP_OF_CLASSES, None)
    if (name := layout.sample_weight) in dataset.variables:
        weights = cleaned(dataset[name], name, na_values)
    elif only and weights is not None:
        weights = weights_at(weights, whole, dims, timeline, only)
    if in_order and (weights := layout.sample_weight if weights is None else weights) is not None:
        source = weighted(source, weights, dataset, dims, timeline, layout.sequence)
    is_named = not are_anonymous(known.features)
    layout = layout if joined is None else replace(layout, sequence=None)
    is_map = len(layout.feature_dims) > 1
    grid = known.grid if is_named or known.grid else grid_record(arrays.values(), feature_dims) if is_map else {}
    schema = Schema(known.features if is_named or known.grid else tuple(found), layout, interval, reading, grid, names)
    observations = Observations(
        source,
        dims,
        coords,
        schema,
        timeline,
        [*found, *[LABELS] * (n_labelled > 0)],
        arrays,
        n_labelled,
        terms,
        clock_time,
        clock,
        groups,
    )
    return observations._with_unseen_missing(model) if model and unseen == "missing" and in_order else observations
