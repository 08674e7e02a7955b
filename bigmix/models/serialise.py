"""A model as labelled arrays plus a JSON description, and back."""

import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from bigmix.emissions.base import Emission, family_named
from bigmix.schema import Schema

if TYPE_CHECKING:
    from bigmix.models.base import Model


def _describe(emission: Emission, prefix: str, class_dim: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """Move the emission's parameters into `arrays`, and give the rest. Inner emissions get a prefix."""
    for name, dims in emission.dimensions.items():
        arrays[prefix + name] = ([class_dim if d == "component" else prefix + d for d in dims], getattr(emission, name))
    description: dict[str, Any] = {"family": emission.family, "options": {}}
    for name in (name for name in emission.argument_names if name not in emission.dimensions):
        value = getattr(emission, name)
        if isinstance(value, Emission):
            description.setdefault("inner", {})[name] = _describe(value, f"{prefix}{name}_", class_dim, arrays)
        elif isinstance(value, Mapping):
            named = [
                [key, _describe(part, f"{prefix}{name}{i}_", class_dim, arrays)]
                for i, (key, part) in enumerate(value.items())
            ]
            description.setdefault("inner", {})[name] = named
        elif name in family_named(emission.family).argument_names:
            description["options"][name] = value.tolist() if isinstance(value, np.ndarray) else value
    return description


def _build(description: dict[str, Any], prefix: str, arrays: xr.Dataset) -> Emission:
    family, arguments = family_named(description["family"]), dict(description["options"])
    for name, inner in description.get("inner", {}).items():
        if isinstance(inner, dict):
            arguments[name] = _build(inner, f"{prefix}{name}_", arrays)
        else:
            arguments[name] = {key: _build(part, f"{prefix}{name}{i}_", arrays) for i, (key, part) in enumerate(inner)}
    for name in family.argument_names:
        if name not in arguments:
            arguments[name] = arrays[prefix + name].values
    return family(**arguments)


def _prefix(kind: type["Model"], family: str) -> str:
    """Only where a parameter of the emission has the name of one of the model's."""
    return "emission_" if kind.dimensions.keys() & set(family_named(family).argument_names) else ""


def encode(model: "Model") -> tuple[xr.Dataset, dict[str, Any]]:
    arrays: dict[str, Any] = {name: (dims, getattr(model, name)) for name, dims in model.dimensions.items()}
    description = {
        "kind": model.kind,
        "emission": _describe(model.emission, _prefix(type(model), model.emission.family), model.class_dim, arrays),
        "schema": model.schema and model.schema.record(),
    }
    coords: dict[str, Any] = {model.class_dim: np.arange(model.n_components)}
    dataset = xr.Dataset(arrays, coords)
    if dataset.sizes.get("feature") == len(model.features):
        dataset.coords["feature"] = [str(feature) for feature in model.features]
    return dataset, description


def decode(kind: type["Model"], arrays: xr.Dataset, description: dict[str, Any]) -> "Model":
    schema = description["schema"] and Schema.from_record(description["schema"])
    probabilities = {name: arrays[name].values for name in kind.dimensions}
    return kind(
        **probabilities,
        emission=_build(description["emission"], _prefix(kind, description["emission"]["family"]), arrays),
        schema=schema,
    )


def checksum(arrays: xr.Dataset, description: Any) -> str:
    """SHA-256 of the description and the values of the data variables."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(map(str, arrays.data_vars)):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name].values, "<f8").tobytes())
    return digest.hexdigest()


def model_hash(model: "Model") -> str:
    return checksum(*encode(model))
