"""From labelled data and the layout keywords to `Observations`, a step at a time."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.blocks.hmm.prediction import CLOCK
from bigmix.blocks.source import Places
from bigmix.data.absent_chunks import require_chunks, with_absent_chunks_as
from bigmix.data.columns import Columns, Roles, with_wanted_case
from bigmix.data.containers import (
    DEFAULT_FEATURE_DIM,
    SEQUENCE_DIM,
    Data,
    as_dataset,
    chosen_variables,
    is_bare,
    is_table,
    joined_sequences,
)
from bigmix.data.covariates import covariate_columns, time_for_cycles, times_of, with_columns
from bigmix.data.features import (
    are_anonymous,
    features_of,
    grid_record,
    match_by_position,
    match_features,
    n_features_of,
    require_known_order,
)
from bigmix.data.groups import groups_in, is_id, with_groups
from bigmix.data.known_labels import with_labels
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.reading_options import reading_of, with_units
from bigmix.data.time.past import with_past
from bigmix.data.time.step import Step
from bigmix.data.time.timeline import DEFAULT_TIME, choose_axes, in_time_order, time_last, warn_of_another_interval
from bigmix.data.variables import arrays_of, cleaned, observation_dims, require_numbers, source_of
from bigmix.data.weights import weighted, weights_at
from bigmix.emissions.projected import preprocessing_of
from bigmix.errors import BigmixError, listing
from bigmix.keywords import require_known
from bigmix.models import Model
from bigmix.models.grouped import array_of
from bigmix.models.groups import GROUP_OF_CLASSES
from bigmix.models.spec import LABELS, ModelSpec
from bigmix.models.terms import terms_of
from bigmix.schema import INDEX, KEPT, Feature, Layout, Schema, as_dims, as_feature_dim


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
        preprocessing_of(subject.emission).feature_limit.require(max(counts, default=0))
    else:
        subject.feature_limit.require(sum(counts))
    features = features_of(arrays, feature_dims)
    if not features:
        raise BigmixError("The data has no features: it holds no variables, or its feature dimension is empty.")
    if not isinstance(subject, Model):
        return features, [family.takes_categories for family in subject.families(features)]
    order = None
    if subject.schema and subject.schema.grid:
        order = match_by_position(subject.schema, features, grid_record(arrays.values(), feature_dims))
    order = order or match_features(subject.features, features, as_feature_dim(feature_dims))
    return [features[i] for i in order], [vocabulary is not None for vocabulary in subject.emission.vocabularies]


def _given_layout(keywords: LayoutKeywords) -> Layout:
    require_known(keywords, LayoutKeywords.__annotations__)
    step = keywords.get("step")
    weights = keywords.get("sample_weight")
    return Layout(
        as_feature_dim(keywords.get("feature_dim")),
        keywords.get("time"),
        keywords.get("sequence"),
        None if step is None else str(Step.of(step)),
        weights if isinstance(weights, str) else None,
    )


def require_kept(dataset: xr.Dataset, keep: Sequence[str]) -> None:
    if unknown := [name for name in keep if name not in dataset.variables]:
        raise BigmixError(f"keep names {listing(unknown)}, but the data has {listing(list(dataset.variables))}.")


def _coordinates(columns: Columns, layout: Layout, dims: Sequence[Hashable], keep: Sequence[str]) -> xr.Dataset:
    """Those on the observations' dimensions, with the ids, the times and the variables to keep."""
    dataset = columns.dataset.assign(columns.exact) if columns.exact else columns.dataset
    require_kept(dataset, keep)
    only_kept = [name for name in keep if name not in dataset.coords]
    dataset = dataset.set_coords([name for name in (layout.time, layout.sequence, *keep) if name in dataset])

    of_kept = {*keep, *(dim for name in keep for dim in dataset.variables[name].dims)}
    others = [name for name in dataset.coords if name not in of_kept and not {*dataset.variables[name].dims} <= {*dims}]
    coords = dataset.coords.to_dataset()
    coords = coords.drop_vars(others) if others else coords
    coords.encoding = {KEPT: only_kept} | ({INDEX: dataset.encoding[INDEX]} if INDEX in dataset.encoding else {})
    return coords


class _Request:
    """The arguments of `observe`, the data as a Dataset, and the layout that holds for it."""

    def __init__(
        self,
        data: Data,
        keywords: LayoutKeywords,
        subject: Model | ModelSpec,
        keep: Sequence[str],
        only: Mapping[Hashable, Any] | None,
        labels: Any,
        by: tuple[str, ...],
    ) -> None:
        self.keywords = keywords
        self.subject = subject
        self.keep = keep
        self.only = only
        self.labels = labels
        model = subject if isinstance(subject, Model) else None
        self.model = model
        self.is_chain = subject.kind == "hmm"
        self.known = model.schema if model and model.schema else Schema(())
        self.terms = terms_of(subject) if isinstance(subject, Model) else subject.terms
        self.array = array_of(model) if model else None
        self.by = self.array.groups.by if self.array else by
        self.given = _given_layout(keywords)
        self.remembered = self.known.layout
        joined = joined_sequences(data, self.is_chain)
        self.is_list = joined is not None
        if self.is_list:
            data = joined
            self.given = replace(self.given, sequence=SEQUENCE_DIM)
            self.remembered = replace(self.remembered, sequence=None) if is_table(data) else Layout()
        self.is_bare = is_bare(data)
        self.is_frame = is_table(data) or hasattr(data, "to_frame")
        columns, self.keys = self._opened(data)
        self.whole = columns.dataset
        self.columns = columns.only(only) if only else columns
        self.dataset = self.columns.dataset
        self.layout = self._chosen_layout()
        self.reading = reading_of(self.dataset, self.known.reading)
        self.na_values = self.reading.get("na_values", ())

    def _opened(self, data: Data) -> tuple[Columns, dict[str | None, Any]]:
        keywords = {**self.keywords, "sequence": self.given.sequence}
        roles = Roles.of(keywords, self.subject, self.keep, self.by, [self.labels])
        if isinstance(data, xr.Dataset):
            data = with_wanted_case(data, roles.named)
        time = (self.given.time or self.remembered.time or DEFAULT_TIME) if self.is_chain else None
        dataset, keys = as_dataset(data, self.model.emission.n_features if self.model else None, time, roles.use)
        if is_table(data):
            dataset = with_wanted_case(dataset, roles.named)
            keys = {str(key): key for key in dataset.data_vars}
        reading = reading_of(dataset, self.known.reading)
        dataset = with_absent_chunks_as(dataset, reading.get("absent_chunks"))
        dataset = with_units(dataset, reading.get("units", {}), are_required=False)
        for name in {*roles.ids, *roles.kept, roles.time or time} & dataset.variables.keys():
            require_chunks(dataset.variables[name], str(name))  # Features are checked as they are masked.
        return Columns.of(dataset, roles), keys

    def _as_categories(self, array: xr.DataArray) -> xr.DataArray:
        exact = self.columns.whole_numbers(array.name)
        if exact is None:
            return array
        return array.copy(deep=False, data=exact.isel(self.only or {}, missing_dims="ignore").data)

    def _chosen_layout(self) -> Layout:
        dataset = self.dataset
        by = self.by
        given = self.given
        remembered = self.remembered
        absent = [name for name in by if name not in dataset.variables and name not in dataset.dims]
        if absent and not self.array:
            raise BigmixError(f"by names {listing(absent)}, but the data has {listing([*dataset.dims, *dataset])}.")
        if self.array and remembered.sequence in by and not is_id(dataset, by):
            remembered = replace(remembered, sequence=None)
        if self.is_chain and not (given.sequence or remembered.sequence) and is_id(dataset, by):
            given = replace(given, sequence=by[0])
        layout = choose_axes(dataset, given, remembered, self.is_chain)
        has_own_weights = self.keywords.get("sample_weight") is not None and given.sample_weight is None
        return replace(layout, sample_weight=None) if has_own_weights else layout

    def _clock_time(self, with_clock: bool) -> str | None:
        dataset = self.dataset
        terms = self.terms
        time = time_for_cycles(dataset, self.layout.time) if terms else None
        is_timed = with_clock and time in dataset.variables and dataset.variables[time].dtype.kind in "iufM"
        return time if terms.has_cycles or time in terms.variables or is_timed else None

    def _offered(self, clock_time: str | None) -> tuple[dict[str | None, xr.DataArray], tuple[str, ...]]:
        """The variables that may hold features, and the dimensions along which those lie."""
        model = self.model
        layout = self.layout
        variables = self.keywords.get("variables")
        chosen = self.subject.variables if variables is None and isinstance(self.subject, ModelSpec) else variables
        roles = {layout.time, layout.sequence, layout.sample_weight, clock_time, *self.terms.variables, *self.by}
        if isinstance(self.labels, str):
            roles.add(self.labels)
        keys = _feature_keys(self.dataset, self.keys, chosen, roles, model)
        if model is None:
            limits.FEATURES.require(len(keys))
        remembered = None if self.is_bare else self.remembered.feature_dim
        feature_dims = _feature_dims(self.dataset, keys.values(), self.given.feature_dim, remembered)
        arrays = arrays_of(self.dataset, keys)
        if model and self.keep and variables is None and are_anonymous(model.features):
            n_offered = sum(n_features_of(array, feature_dims) for array in arrays.values())
            if n_offered > len(model.features):
                arrays = {name: array for name, array in arrays.items() if name not in self.keep}
        return arrays, feature_dims

    def _schema(
        self, features: Sequence[Feature], arrays: Iterable[xr.DataArray], feature_dims: Sequence[str]
    ) -> Schema:
        known = self.known
        has_dims = any(feature.index is not None for feature in features)
        layout = replace(
            self.layout,
            feature_dim=as_feature_dim(feature_dims) if has_dims else None,
            sequence=None if self.is_list else self.layout.sequence,
        )
        if known.grid or not are_anonymous(known.features):
            return Schema(known.features, layout, None, self.reading, known.grid, known.names)
        grid = grid_record(arrays, feature_dims) if len(layout.feature_dims) > 1 else {}
        return Schema(tuple(features), layout, None, self.reading, grid, known.names)

    def features(self, with_clock: bool) -> Observations:
        """With no side column yet, and the rows as they are."""
        clock_time = self._clock_time(with_clock)
        subject = self.subject
        arrays, feature_dims = self._offered(clock_time)
        features, take_categories = _matched(arrays, feature_dims, subject)
        if both := [name for name in self.terms.variables if any(feature.variable == name for feature in features)]:
            raise BigmixError(
                f"{listing(both)} cannot be both a feature and a covariate. For earlier values, use lags."
            )
        if self.model is not None and self.keywords.get("variables") is None:
            require_known_order(self.model.features, arrays)
        used = dict(zip((feature.variable for feature in features), take_categories, strict=True))
        arrays |= {name: self._as_categories(arrays[name]) for name, is_categorical in used.items() if is_categorical}
        arrays = {name: cleaned(arrays[name], name, self.na_values, flag) for name, flag in used.items()}
        require_numbers(arrays, features, take_categories)

        dims = observation_dims(arrays, feature_dims)
        ids = [name for name in self.by if self.array and name in self.dataset.data_vars]
        coords = _coordinates(self.columns, self.layout, dims, [*self.keep, *ids])
        order = time_last(dims, self.layout, coords) if self.is_chain else dims
        indexes = {str(dim): index for dim, index in coords.indexes.items() if dim in dims}
        places = Places(tuple(map(str, order)), indexes, tuple(map(str, features)))
        factors = subject.unit_factors(features)
        converted = {name: a * np.float64(factors[name]) if name in factors else a for name, a in arrays.items()}
        source = source_of(converted, features, order, feature_dims, places)
        schema = self._schema(features, arrays.values(), feature_dims)
        return Observations(
            source, dims, coords, schema, None, features, arrays, self.dataset, terms=self.terms, clock_time=clock_time
        )

    def with_labels(self, observations: Observations) -> Observations:
        if self.labels is None:
            return observations
        source, names, n_labelled = with_labels(
            observations.source, self.labels, self.dataset, observations.dims, self.na_values, self.known.names
        )
        features = list(observations.features)
        if n_labelled:
            features.append(LABELS)
        schema = replace(observations.schema, names=names)
        return replace(observations, source=source, schema=schema, features=features, n_labelled=n_labelled)

    def with_covariates(self, observations: Observations, with_clock: bool) -> Observations:
        if not self.terms:
            return observations
        sizes = {dim: self.dataset.sizes[dim] for dim in observations.dims}
        clock = None
        columns, terms = covariate_columns(self.dataset, self.terms, sizes, observations.clock_time, self.na_values)
        if with_clock and observations.clock_time:
            clock, columns[CLOCK] = times_of(self.dataset, observations.clock_time)
        if isinstance(self.subject, ModelSpec):
            features = [feature for feature in observations.features if feature != LABELS]
            terms = replace(terms, lags_by_feature=self.subject.lags_by_feature(features))
        schema = replace(observations.schema, covariates=dict(terms.quantities))
        return replace(
            observations, source=with_columns(observations.source, columns), schema=schema, terms=terms, clock=clock
        )

    def in_time_order(self, observations: Observations) -> Observations:
        if not self.is_chain:
            return observations
        order = time_last(observations.dims, self.layout, observations.coords)
        known = self.known
        source, timeline = in_time_order(observations.source, observations.coords, order, self.layout, self.is_frame)
        warn_of_another_interval(known.interval or known.layout.step, timeline.interval)
        schema = replace(
            observations.schema, interval=known.interval if timeline.interval is None else str(timeline.interval)
        )
        return replace(observations, source=with_past(source, observations.terms), schema=schema, timeline=timeline)

    def with_groups(self, observations: Observations, is_strict: bool) -> Observations:
        if not self.by:
            return observations
        dataset = self.dataset
        timeline = observations.timeline
        sequence = self.layout.sequence
        if self.array:
            groups = self.array.groups
            is_fitted = self.array.places[0] >= 0
            source = with_groups(observations.source, dataset, groups, timeline, sequence, is_strict, is_fitted)
            return replace(observations, source=source)
        source = observations.source
        groups = groups_in(dataset, self.by, observations.dims, timeline)
        if len(observations.dims) == 1:
            source = with_groups(source, dataset, groups, timeline, sequence).with_extra(GROUP_OF_CLASSES, None)
        return replace(observations, source=source, groups=groups)

    def with_weights(self, observations: Observations) -> Observations:
        dataset = self.dataset
        name = self.layout.sample_weight
        weights = self.keywords.get("sample_weight")
        if name in dataset.variables:
            weights = cleaned(dataset[name], name, self.na_values)
        elif self.only and weights is not None:
            weights = weights_at(weights, self.whole, observations.dims, observations.timeline, self.only)
        if weights is None:
            weights = name
        if weights is None:
            return observations
        source = weighted(
            observations.source, weights, dataset, observations.dims, observations.timeline, self.layout.sequence
        )
        return replace(observations, source=source)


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
    Without `in_order`, a chain's rows are left as they are, and there is no timeline and no side column.
    Known `labels` become one more feature of the source, though not of the schema.
    `with_clock` adds the times as a side column, if a covariate goes by them.
    With `unseen="missing"`, a category or a group that the model lacks counts as missing. `by` is that of a fit.
    """
    if unseen not in ("error", "missing"):
        raise BigmixError(f'unseen must be "error" or "missing", not {unseen!r}.')
    request = _Request(data, keywords, subject, keep, only, labels, by)
    observations = request.features(with_clock)
    observations = request.with_labels(observations)
    if not in_order:
        return observations
    observations = request.with_covariates(observations, with_clock)
    observations = request.in_time_order(observations)
    observations = request.with_groups(observations, is_strict=unseen == "error")
    observations = request.with_weights(observations)
    if request.model and unseen == "missing":
        return observations.with_unseen_missing(request.model)
    return observations
