"""`ModelArray`: a model for each group."""

import datetime
import html
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.groups.batch import EXPECTED
from bigmix.groups.encoding import GroupModels
from bigmix.groups.index import dim_of
from bigmix.groups.scoring.emission import joined_model
from bigmix.kernels.memory import Array
from bigmix.models.base import Model
from bigmix.models.maps import on_feature_dims
from bigmix.models.predictor import Predictor, prediction
from bigmix.models.serialise import decode


class ModelArray(Predictor):
    """A model for each group, held as arrays. A fit with `by` makes one, and `load` reads one.

    `score`, `log_likelihood`, `impute`, `refine`, `append` and `save` take it in the place of a model.
    """

    def __init__(self, models: GroupModels) -> None:
        self._models, self._groups, self.schema = models, models.groups, models.schema

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelArray, (self._models,)

    @property
    def by(self) -> tuple[str, ...]:
        return self._groups.by

    @property
    def kind(self) -> str:
        return self._models.like.kind

    @property
    def n_components(self) -> int:
        """The most that a group has."""
        return self._models.like.n_components

    @cached_property
    def scorer(self) -> Model:
        """One model whose parameters go by each row's group."""
        return joined_model(self._models)

    def output_of(self, x: Any, output: str, layout: Mapping[str, Any]) -> Array:
        return prediction().answer_in_blocks(self, x, output, layout)

    def _model_of(self, numbers: xr.DataArray) -> Model:
        if numbers.ndim:
            raise BigmixError(f"Choose one group: give one value of each of {listing(self.by)}.")
        batch, position = self._models.places[:, int(numbers)]
        if batch < 0:
            place = self._groups.place_of(int(numbers))
            raise BigmixError(f"The group {place} has no model: it was empty, or could not be fitted. See stop_reason.")
        layout = self.schema.layout
        own = replace(layout, sequence=None) if layout.sequence in self.by else layout
        return self._models.batches[batch].model(position).replace(schema=replace(self.schema, layout=own))

    def _numbers(self, indexers: Mapping[str, Any]) -> tuple[xr.DataArray, dict[str, Any]]:
        if unknown := [name for name in indexers if dim_of(name) not in self._groups.dims]:
            raise BigmixError(f"The groups go by {listing(self.by)}, not by {listing(unknown)}.")
        return self._all_numbers, {dim_of(name): value for name, value in indexers.items()}

    @cached_property
    def _all_numbers(self) -> xr.DataArray:
        return self._groups.labelled(np.arange(self._groups.size))

    def sel(self, indexers: Mapping[str, Any] | None = None, method: str | None = None, **more: Any) -> Model:
        """One group's plain model, by its coordinates or its id. `method` is xarray's, such as "nearest"."""
        numbers, chosen = self._numbers({**(indexers or {}), **more})
        chosen = {dim: _as_label(value, numbers[dim].dtype) for dim, value in chosen.items()}
        try:
            return self._model_of(numbers.sel(chosen, method=method))
        except KeyError:
            raise BigmixError(f"There is no group {listing([f'{k}={v}' for k, v in chosen.items()])}.") from None

    def isel(self, indexers: Mapping[str, Any] | None = None, **more: Any) -> Model:
        """One group's plain model, by its positions."""
        numbers, chosen = self._numbers({**(indexers or {}), **more})
        return self._model_of(numbers.isel(chosen))

    def to_dataset(self) -> xr.Dataset:
        """As a model's, with the groups' dimensions first. It is NaN where a group has no such parameter."""
        return self._models.to_dataset()

    @property
    def parameters(self) -> xr.Dataset:
        """`to_dataset`, with `means` for every family, and on the input's own feature dimensions."""
        dataset = self.to_dataset()
        if EXPECTED in dataset and "means" not in dataset:
            dataset["means"] = dataset[EXPECTED]
        return on_feature_dims(dataset, self.schema, {}) if self.schema.layout.feature_dims else dataset

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {size:,}" for name, size in zip(self.by, self._groups.shape, strict=True))
        n_fitted = sum(len(batch.groups) for batch in self._models.batches)
        at_most = "up to " * (len({b.like.n_components for b in self._models.batches}) > 1)
        return (
            f"ModelArray ({sizes}): {n_fitted:,} models\n{self._models.like._title().replace(': ', f': {at_most}', 1)}"
        )

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _as_label(value: Any, dtype: np.dtype) -> Any:
    """As a fit stores it."""
    if dtype.kind == "M" and isinstance(value, datetime.date | pd.Period):
        return pd.Timestamp(value.start_time if isinstance(value, pd.Period) else value).to_datetime64()
    return str(value) if isinstance(value, pd.Interval) else value


def decode_model_or_array(dataset: xr.Dataset, description: dict[str, Any]) -> Model | ModelArray:
    if "groups" in description:
        return ModelArray(GroupModels.decode(dataset, description))
    return decode(dataset, description)


def models_of(array: ModelArray) -> GroupModels:
    return array._models
