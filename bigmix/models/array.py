"""`ModelArray`: a model for each group."""

import datetime
import hashlib
import html
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Integers
from bigmix.models.base import Model
from bigmix.models.batch import EXPECTED, Batch
from bigmix.models.groups import TAKEN, Groups, dim_of
from bigmix.models.maps import on_feature_dims
from bigmix.models.predictor import Predictor
from bigmix.schema import Schema

_FORM = "form"


class ModelArray(Predictor):
    """A model for each group, held as arrays. A fit with `by` makes one, and `load` reads one.

    `score`, `log_likelihood`, `impute`, `refine`, `append` and `save` take it in the place of a model.
    """

    def __init__(self, groups: Groups, batches: Sequence[Batch], schema: Schema) -> None:
        taken = {*TAKEN, *(name for batch in batches for own in batch.dims.items() for name in (own[0], *own[1]))}
        if clashing := [name for name in groups.coords.coords if name in taken and name not in groups.dims]:
            groups = replace(groups, coords=groups.coords.rename({name: f"input_{name}" for name in clashing}))
        self._groups, self._batches, self.schema = groups, tuple(batches), schema

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelArray, (self._groups, self._batches, self.schema)

    @property
    def by(self) -> tuple[str, ...]:
        return self._groups.by

    @cached_property
    def _like(self) -> Model:
        """A model of the largest size."""
        return max((batch.like for batch in self._batches), key=lambda each: each.n_components).replace(
            schema=self.schema
        )

    @property
    def kind(self) -> str:
        return self._like.kind

    @property
    def n_components(self) -> int:
        """The most that a group has."""
        return self._like.n_components

    @cached_property
    def _places(self) -> Integers:
        """(2, groups): each group's batch, or -1; and its position there."""
        places = np.full((2, self._groups.size), -1)
        for i, batch in enumerate(self._batches):
            places[0, batch.groups], places[1, batch.groups] = i, np.arange(len(batch.groups))
        return places

    def _model_of(self, numbers: xr.DataArray) -> Model:
        if numbers.ndim:
            raise BigmixError(f"Choose one group: give one value of each of {listing(self.by)}.")
        batch, position = self._places[:, int(numbers)]
        if batch < 0:
            place = self._groups.place_of(int(numbers))
            raise BigmixError(f"The group {place} has no model: it was empty, or could not be fitted. See stop_reason.")
        layout = self.schema.layout
        own = replace(layout, sequence=None) if layout.sequence in self.by else layout
        return self._batches[batch].model(position).replace(schema=replace(self.schema, layout=own))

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

    def _names(self) -> Iterator[dict[str, str]]:
        """For each batch, what its arrays are called beside the others. Only a selection has several shapes of one."""
        dims = {
            name: {batch.dims[name] for batch in self._batches if name in batch.dims}
            for b in self._batches
            for name in b.dims
        }
        for batch in self._batches:
            yield {
                name: name if len(dims[name]) == 1 else f"{name}_by_{'_'.join(own)}" for name, own in batch.dims.items()
            }

    def to_dataset(self) -> xr.Dataset:
        """As a model's, with the groups' dimensions first. It is NaN where a group has no such parameter."""
        sizes, variables = dict[str, int](), dict[str, xr.Variable]()
        for batch in self._batches:
            for name, dims in batch.dims.items():
                sizes |= {
                    dim: max(n, sizes.get(dim, 0)) for dim, n in zip(dims, batch.arrays[name].shape[1:], strict=True)
                }
        for batch, names in zip(self._batches, self._names(), strict=True):
            for name, values in batch.arrays.items():
                dims, shape = batch.dims[name], [sizes[dim] for dim in batch.dims[name]]
                if names[name] not in variables:
                    variables[names[name]] = xr.Variable(
                        (*self._groups.dims, *dims), np.full((*self._groups.shape, *shape), np.nan)
                    )
                variables[names[name]].data.reshape(-1, *shape)[batch.groups, *map(slice, values.shape[1:])] = values
        own = self._like.to_dataset()
        shared = {
            name: c.variable
            for name, c in own.coords.items()
            if name not in variables and c.size == sizes.get(str(c.dims[0]))
        }
        return xr.Dataset(variables, {**self._groups.coords.variables, **shared})

    @property
    def parameters(self) -> xr.Dataset:
        """`to_dataset`, with `means` for every family, and on the input's own feature dimensions."""
        dataset = self.to_dataset()
        if EXPECTED in dataset and "means" not in dataset:
            dataset["means"] = dataset[EXPECTED]
        return on_feature_dims(dataset, self.schema, {}) if self.schema.layout.feature_dims else dataset

    def _encode(self) -> tuple[xr.Dataset, dict[str, Any]]:
        coords, groups = self._groups.record()
        dataset = self.to_dataset().drop_vars(coords).assign_coords(coords)
        dataset[_FORM] = self._groups.dims, self._places[0].reshape(self._groups.shape).astype(np.int32)
        forms = [
            {
                "model": batch.description,
                "arrays": [[name, own, batch.arrays[name].shape[1:]] for name, own in names.items()],
            }
            for batch, names in zip(self._batches, self._names(), strict=True)
        ]
        labels = _digest(coords)
        return dataset, {"groups": groups, "labels": labels, "forms": forms, "schema": self.schema.record()}

    @classmethod
    def _decode(cls, dataset: xr.Dataset, description: Mapping[str, Any]) -> "ModelArray":
        groups, batches = Groups.from_record(dataset, description["groups"]), []
        if _digest(groups.record()[0]) != description["labels"]:
            raise ValueError("its groups' coordinates have changed")
        for i, form in enumerate(description["forms"]):
            own, n = np.flatnonzero(dataset[_FORM].values.ravel() == i), len(groups.dims)
            flat = {name: dataset[key].values.reshape(-1, *dataset[key].shape[n:]) for name, key, _ in form["arrays"]}
            arrays = {name: flat[name][own, *map(slice, shape)].astype(float) for name, _, shape in form["arrays"]}
            dims = {name: tuple(map(str, dataset[stored].dims[n:])) for name, stored, _ in form["arrays"]}
            batches.append(Batch(form["model"], dims, arrays, own))
        return cls(groups, batches, Schema.from_record(description["schema"]))

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {size:,}" for name, size in zip(self.by, self._groups.shape, strict=True))
        n_fitted, at_most = (
            sum(len(batch.groups) for batch in self._batches),
            "up to " * (len({b.like.n_components for b in self._batches}) > 1),
        )
        return f"ModelArray ({sizes}): {n_fitted:,} models\n{self._like._title().replace(': ', f': {at_most}', 1)}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def _as_label(value: Any, dtype: np.dtype) -> Any:
    """As a fit stores it."""
    if dtype.kind == "M" and isinstance(value, datetime.date | pd.Period):
        return pd.Timestamp(value.start_time if isinstance(value, pd.Period) else value).to_datetime64()
    return str(value) if isinstance(value, pd.Interval) else value


def _digest(coords: Mapping[str, Any]) -> str:
    """The file's checksum leaves coordinates out, but these say whose each model is."""
    return hashlib.sha256(json.dumps([values.tolist() for _, values, _ in coords.values()]).encode()).hexdigest()
