"""The models of all groups as arrays, and their form in a file. `ModelArray` is what users see of them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from bigmix.groups.batch import Batch
from bigmix.groups.index import TAKEN, Groups
from bigmix.kernels.memory import Integers
from bigmix.models.base import Model
from bigmix.schema import Schema

_FORM = "form"


class GroupModels:
    def __init__(self, groups: Groups, batches: Sequence[Batch], schema: Schema) -> None:
        taken = {*TAKEN, *(name for batch in batches for own in batch.dims.items() for name in (own[0], *own[1]))}
        if clashing := [name for name in groups.coords.coords if name in taken and name not in groups.dims]:
            groups = replace(groups, coords=groups.coords.rename({name: f"input_{name}" for name in clashing}))
        self.groups, self.batches, self.schema = groups, tuple(batches), schema

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupModels, (self.groups, self.batches, self.schema)

    @cached_property
    def like(self) -> Model:
        """A model of the largest size."""
        largest = max((batch.like for batch in self.batches), key=lambda each: each.n_components)
        return largest.replace(schema=self.schema)

    @cached_property
    def places(self) -> Integers:
        """(2, groups): each group's batch, or -1; and its position there."""
        places = np.full((2, self.groups.size), -1)
        for i, batch in enumerate(self.batches):
            places[0, batch.groups], places[1, batch.groups] = i, np.arange(len(batch.groups))
        return places

    def _names(self) -> Iterator[dict[str, str]]:
        """For each batch, what its arrays are called beside the others. Only a selection has several shapes of one."""
        dims = {
            name: {batch.dims[name] for batch in self.batches if name in batch.dims}
            for b in self.batches
            for name in b.dims
        }
        for batch in self.batches:
            yield {
                name: name if len(dims[name]) == 1 else f"{name}_by_{'_'.join(own)}" for name, own in batch.dims.items()
            }

    def to_dataset(self) -> xr.Dataset:
        sizes, variables = dict[str, int](), dict[str, xr.Variable]()
        for batch in self.batches:
            for name, dims in batch.dims.items():
                sizes |= {
                    dim: max(n, sizes.get(dim, 0)) for dim, n in zip(dims, batch.arrays[name].shape[1:], strict=True)
                }
        for batch, names in zip(self.batches, self._names(), strict=True):
            for name, values in batch.arrays.items():
                dims, shape = batch.dims[name], [sizes[dim] for dim in batch.dims[name]]
                if names[name] not in variables:
                    variables[names[name]] = xr.Variable(
                        (*self.groups.dims, *dims), np.full((*self.groups.shape, *shape), np.nan)
                    )
                variables[names[name]].data.reshape(-1, *shape)[batch.groups, *map(slice, values.shape[1:])] = values
        own = self.like.to_dataset()
        shared = {
            name: c.variable
            for name, c in own.coords.items()
            if name not in variables and c.size == sizes.get(str(c.dims[0]))
        }
        return xr.Dataset(variables, {**self.groups.coords.variables, **shared})

    def encode(self) -> tuple[xr.Dataset, dict[str, Any]]:
        coords, groups = self.groups.record()
        dataset = self.to_dataset().drop_vars(coords).assign_coords(coords)
        dataset[_FORM] = self.groups.dims, self.places[0].reshape(self.groups.shape).astype(np.int32)
        forms = [
            {
                "model": batch.description,
                "arrays": [[name, own, batch.arrays[name].shape[1:]] for name, own in names.items()],
            }
            for batch, names in zip(self.batches, self._names(), strict=True)
        ]
        labels = _digest(coords)
        return dataset, {"groups": groups, "labels": labels, "forms": forms, "schema": self.schema.record()}

    @classmethod
    def decode(cls, dataset: xr.Dataset, description: Mapping[str, Any]) -> Self:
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


def _digest(coords: Mapping[str, Any]) -> str:
    """The file's checksum leaves coordinates out, but these say whose each model is."""
    return hashlib.sha256(json.dumps([values.tolist() for _, values, _ in coords.values()]).encode()).hexdigest()
