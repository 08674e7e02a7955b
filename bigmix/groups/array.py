"""`ModelArray`: a model for each group."""

import datetime
import html
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.groups import encoding
from bigmix.groups.batch import EXPECTED, ROUNDING, ModelBatch, largest_model, placement_of
from bigmix.groups.index import GroupIndex, dim_of
from bigmix.groups.placement import NO_MODEL, Placement
from bigmix.groups.scoring.model import scorer_for
from bigmix.kernels.memory import Array
from bigmix.models.base import Model
from bigmix.models.maps import on_feature_dims
from bigmix.models.part_names import with_part_names
from bigmix.models.predictor import Predictor, prediction
from bigmix.models.serialise import decode
from bigmix.schema import Schema


class ModelArray(Predictor):
    """A model for each group, held as arrays. A fit with `by` makes one, and `load` reads one.

    `score`, `log_likelihood`, `impute`, `refine`, `append` and `save` take it in the place of a model.
    """

    def __init__(self, index: GroupIndex, batches: Sequence[ModelBatch], schema: Schema) -> None:
        # The groups' coordinates share a Dataset with the parameters and their dimensions, so no names may clash.
        names_in_use: set[str] = set()
        for batch in batches:
            for parameter, dims in batch.dims.items():
                names_in_use.update([parameter, *dims])
        self.index = index.avoiding(names_in_use)
        self.batches = tuple(batches)
        self.schema = schema

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Leave what is cached out of a pickle."""
        return type(self), (self.index, self.batches, self.schema)

    @property
    def by(self) -> tuple[str, ...]:
        return self.index.by

    @property
    def kind(self) -> str:
        return self.representative.kind

    @property
    def n_components(self) -> int:
        """The most that a group has."""
        return self.representative.n_components

    @cached_property
    def representative(self) -> Model:
        """A model of the largest size, to ask about what all groups share."""
        return largest_model(self.batches).replace(schema=self.schema)

    @cached_property
    def placement(self) -> Placement:
        return placement_of(self.batches, self.index.size)

    @cached_property
    def scorer(self) -> Model:
        """One model whose parameters go by each row's group, so that scoring need not regroup the data."""
        return scorer_for(self.index, self.batches, self.schema)

    def output_of(self, x: Any, output: str, layout: Mapping[str, Any]) -> Array:
        """Compute one output on all threads, since data with many groups is seldom small."""
        return prediction().answer_in_blocks(self, x, output, layout)

    def sel(self, indexers: Mapping[str, Any] | None = None, method: str | None = None, **more: Any) -> Model:
        """One group's plain model, by its coordinates or its id. `method` is xarray's, such as "nearest"."""
        requested = self._on_dims({**(indexers or {}), **more})
        labels = {dim: _as_label(value, self._numbers[dim].dtype) for dim, value in requested.items()}
        try:
            return self._model_of(self._numbers.sel(labels, method=method))
        except KeyError:
            places = [f"{dim}={label}" for dim, label in labels.items()]
            raise BigmixError(f"There is no group {listing(places)}.") from None

    def isel(self, indexers: Mapping[str, Any] | None = None, **more: Any) -> Model:
        """One group's plain model, by its positions."""
        return self._model_of(self._numbers.isel(self._on_dims({**(indexers or {}), **more})))

    @cached_property
    def _numbers(self) -> xr.DataArray:
        return self.index.labelled(np.arange(self.index.size))

    def _on_dims(self, indexers: Mapping[str, Any]) -> dict[str, Any]:
        """Rename the keys from the input's names to the groups' dimensions, and refuse unknown ones."""
        unknown = [name for name in indexers if dim_of(name) not in self.index.dims]
        if unknown:
            raise BigmixError(f"The groups go by {listing(self.by)}, not by {listing(unknown)}.")
        return {dim_of(name): value for name, value in indexers.items()}

    def _model_of(self, chosen: xr.DataArray) -> Model:
        if chosen.ndim:
            raise BigmixError(f"Choose one group: give one value of each of {listing(self.by)}.")
        number = int(chosen)
        batch = self.placement.batch[number]
        if batch == NO_MODEL:
            place = self.index.describe(number)
            raise BigmixError(f"The group {place} has no model: it was empty, or could not be fitted. See stop_reason.")

        layout = self.schema.layout
        # One group's data need not hold the id that it was chosen by.
        sequence = None if layout.sequence in self.by else layout.sequence
        schema = replace(self.schema, layout=replace(layout, sequence=sequence))
        return self.batches[batch].model_in(schema, self.placement.position[number])

    def to_dataset(self) -> xr.Dataset:
        """As a model's, with the groups' dimensions first. It is NaN where a group has no such parameter."""
        stored = encoding.to_dataset(self.index, self.batches, self.schema)
        return with_part_names(stored, self.representative.emission, self.schema.features).drop_vars(
            ROUNDING, errors="ignore"
        )

    @property
    def parameters(self) -> xr.Dataset:
        """`to_dataset`, with `means` for every family, and on the input's own feature dimensions."""
        dataset = self.to_dataset()
        if EXPECTED in dataset and "means" not in dataset:
            dataset["means"] = dataset[EXPECTED]
        if not self.schema.layout.feature_dims:
            return dataset
        return on_feature_dims(dataset, self.schema, {})

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {size:,}" for name, size in zip(self.by, self.index.shape, strict=True))
        n_models = sum(len(batch) for batch in self.batches)
        title = self.representative.title
        if len({batch.representative.n_components for batch in self.batches}) > 1:
            title = title.replace(": ", ": up to ", 1)
        return f"ModelArray ({sizes}): {n_models:,} models\n{title}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _as_label(value: object, dtype: np.dtype) -> object:
    """Convert a date, a period or an interval to the type in which a fit stores it."""
    if dtype.kind == "M" and isinstance(value, pd.Period):
        return value.start_time.to_datetime64()
    if dtype.kind == "M" and isinstance(value, datetime.date):
        return pd.Timestamp(value).to_datetime64()
    if isinstance(value, pd.Interval):
        return str(value)
    return value


def decode_model_or_array(dataset: xr.Dataset, description: dict[str, Any]) -> Model | ModelArray:
    """Make what a model file holds."""
    if "groups" not in description:
        return decode(dataset, description)
    index = encoding.decode_index(dataset, description)
    batches = encoding.decode_batches(dataset, description)
    return ModelArray(index, batches, Schema.from_record(description["schema"]))
