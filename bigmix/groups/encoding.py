"""The models of all groups as one Dataset, for users and for a model file."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bigmix.groups.batch import ModelBatch, largest_model, placement_of
from bigmix.groups.index import GroupIndex
from bigmix.groups.placement import corner
from bigmix.models.base import with_stored_names
from bigmix.schema import Schema

_FORM = "form"
"""The stored variable that gives each group's batch."""


def _stored_names(batches: Sequence[ModelBatch]) -> list[dict[str, str]]:
    """For each batch, name its arrays in the Dataset.

    After a selection, an array such as `covariances` may have other dimensions in another batch. Each then has its
    dimensions in its name.
    """
    variants: dict[str, set[tuple[str, ...]]] = {}
    for batch in batches:
        for name, dims in batch.dims.items():
            variants.setdefault(name, set()).add(dims)

    def stored_name(name: str, dims: tuple[str, ...]) -> str:
        return name if len(variants[name]) == 1 else f"{name}_by_{'_'.join(dims)}"

    return [{name: stored_name(name, dims) for name, dims in batch.dims.items()} for batch in batches]


def _largest_sizes(batches: Sequence[ModelBatch]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for batch in batches:
        for name, dims in batch.dims.items():
            for dim, size in zip(dims, batch.arrays[name].shape[1:], strict=True):
                sizes[dim] = max(size, sizes.get(dim, 0))
    return sizes


def to_dataset(index: GroupIndex, batches: Sequence[ModelBatch], schema: Schema) -> xr.Dataset:
    """Lay the parameters out with the groups' dimensions first, and NaN where a group has no such parameter."""
    sizes = _largest_sizes(batches)
    variables: dict[str, xr.Variable] = {}
    for batch, stored_names in zip(batches, _stored_names(batches), strict=True):
        for name, values in batch.arrays.items():
            stored_name = stored_names[name]
            dims = batch.dims[name]
            shape = [sizes[dim] for dim in dims]
            if stored_name not in variables:
                variables[stored_name] = xr.Variable((*index.dims, *dims), np.full((*index.shape, *shape), np.nan))
            by_number = variables[stored_name].data.reshape(-1, *shape)
            by_number[batch.numbers, *corner(values.shape[1:])] = values

    model_coords = with_stored_names(largest_model(batches).replace(schema=schema)).coords
    shared_coords = {
        name: coord.variable
        for name, coord in model_coords.items()
        if name not in variables and coord.size == sizes.get(str(coord.dims[0]))
    }
    return xr.Dataset(variables, {**index.coords.variables, **shared_coords})


def encode(index: GroupIndex, batches: Sequence[ModelBatch], schema: Schema) -> tuple[xr.Dataset, dict[str, Any]]:
    """Give the arrays and the JSON description of a model file."""
    coords = index.stored_coords()
    dataset = to_dataset(index, batches, schema).drop_vars(coords).assign_coords(coords)
    batch_of_group = placement_of(batches, index.size).batch
    dataset[_FORM] = (index.dims, batch_of_group.reshape(index.shape).astype(np.int32))

    forms = []
    for batch, stored_names in zip(batches, _stored_names(batches), strict=True):
        arrays = [[name, stored_name, batch.arrays[name].shape[1:]] for name, stored_name in stored_names.items()]
        forms.append({"model": batch.description, "arrays": arrays})
    return dataset, {"groups": index.record(), "labels": _digest(coords), "forms": forms, "schema": schema.record()}


def decode_index(dataset: xr.Dataset, description: Mapping[str, Any]) -> GroupIndex:
    index = GroupIndex.from_record(dataset, description["groups"])
    if _digest(index.stored_coords()) != description["labels"]:
        raise ValueError("its groups' coordinates have changed")
    return index


def decode_batches(dataset: xr.Dataset, description: Mapping[str, Any]) -> list[ModelBatch]:
    n_group_dims = dataset[_FORM].ndim
    batch_of_group = dataset[_FORM].values.ravel()
    batches = []
    for i, form in enumerate(description["forms"]):
        numbers = np.flatnonzero(batch_of_group == i)
        dims = {}
        arrays = {}
        for name, stored_name, shape in form["arrays"]:
            stored = dataset[stored_name]
            by_number = stored.values.reshape(-1, *stored.shape[n_group_dims:])
            dims[name] = tuple(map(str, stored.dims[n_group_dims:]))
            arrays[name] = by_number[numbers, *corner(shape)].astype(float)
        batches.append(ModelBatch(form["model"], dims, arrays, numbers))
    return batches


def _digest(coords: Mapping[str, xr.Variable]) -> str:
    """Hash the groups' labels. The file's checksum leaves coordinates out, but these say whose each model is."""
    labels = [variable.values.tolist() for variable in coords.values()]
    return hashlib.sha256(json.dumps(labels).encode()).hexdigest()
