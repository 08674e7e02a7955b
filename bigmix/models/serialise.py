"""A model from its labelled arrays and its JSON description, and the hash of those."""

import hashlib
import json
from collections.abc import Mapping
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from bigmix.emissions.support.custom_record import Description
from bigmix.kernels.memory import Floats
from bigmix.models import MODEL_KINDS
from bigmix.models.base import Model, emission_prefix
from bigmix.models.emission_record import build
from bigmix.models.logit import stored_effects
from bigmix.schema import Schema

_HASHES: WeakKeyDictionary[Model, str] = WeakKeyDictionary()


def decode(arrays: xr.Dataset | Mapping[str, Floats], description: Description) -> Model:
    """Invert `Model.encode`."""
    by_name = cast(Mapping[str, Floats], arrays)
    kind = MODEL_KINDS[description["kind"]]
    named = description["emission"].get("clusters", description["emission"])  # Noise lets them keep their names.
    prefix = emission_prefix(kind, named["family"])
    emission = build(description["emission"], prefix, by_name)
    schema = Schema.from_record(description["schema"]) if description["schema"] else None

    # A parameter that is tied to the others is stored as a word, such as "stationary".
    latent = {name: description.get(name, by_name[name]) for name in kind.dimensions}
    latent["effects"] = stored_effects(kind.latent_type, description, by_name)
    return kind(**latent, emission=emission, schema=schema)


def checksum(arrays: xr.Dataset, description: Description) -> str:
    """Compute the SHA-256 of the description and of the values of the data variables."""
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name in sorted(map(str, arrays.data_vars)):
        digest.update(name.encode() + np.ascontiguousarray(arrays[name].values, "<f8").tobytes())
    return digest.hexdigest()


def model_hash(model: Model) -> str:
    """Identify a model. The hash is kept, since it costs as much as scoring a thousand rows."""
    if model not in _HASHES:
        _HASHES[model] = checksum(*model.encode())
    return _HASHES[model]
