"""A model as labelled arrays plus a JSON description, and back."""

import hashlib
import json
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from bigmix.emissions.effects import Effects
from bigmix.models import MODEL_KINDS
from bigmix.models.base import Model, emission_prefix
from bigmix.models.emission_record import build
from bigmix.schema import Schema

_HASHES: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def decode(arrays: Any, description: dict[str, Any]) -> Model:
    """`arrays` is a Dataset, or a mapping."""
    kind, described = MODEL_KINDS[description["kind"]], description["emission"]
    emission = build(described, emission_prefix(kind, described["family"]), arrays)
    schema = description["schema"] and Schema.from_record(description["schema"])
    latent = {name: description.get(name, arrays[name]) for name in kind.dimensions}
    if "effects" in description:
        slopes = arrays["transition_slopes" if "transition" in latent else "weight_slopes"]
        latent["effects"] = Effects(slopes, **description["effects"])
    return kind(**latent, emission=emission, schema=schema)


def checksum(arrays: xr.Dataset, description: Any) -> str:
    """SHA-256 of the description and the values of the data variables."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(map(str, arrays.data_vars)):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name].values, "<f8").tobytes())
    return digest.hexdigest()


def model_hash(model: Model) -> str:
    """It is kept, since it costs as much as scoring a thousand rows."""
    if model not in _HASHES:
        _HASHES[model] = checksum(*model.encode())
    return _HASHES[model]
