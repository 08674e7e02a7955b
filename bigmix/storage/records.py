"""Nested values with arrays and models as bytes, without pickles: JSON and arrays in one npz file.

In the JSON, an array is `{"$array": its name}`, and a model is `{"$model": its description, "arrays": ...}`.
"""

import io
import json
import zipfile
from typing import Any

import numpy as np
import xarray as xr

from bigmix.models import Model
from bigmix.models.serialise import decode
from bigmix.storage.location import Document, Location


def dumps(value: object) -> bytes:
    arrays: dict[str, Any] = {}

    def as_json(item: Model | np.generic | np.ndarray) -> object:
        if isinstance(item, Model):
            dataset, description = item.encode()
            parameters = {name: [array.dims, array.values] for name, array in dataset.items()}
            return {"$model": description, "arrays": parameters}
        if isinstance(item, np.generic):
            return item.item()
        name = str(len(arrays))
        arrays[name] = item
        return {"$array": name}

    text = json.dumps(value, default=as_json)
    buffer = io.BytesIO()
    np.savez(buffer, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    """Undo `dumps`. Tuples come back as lists."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:

        def from_json(item: Document) -> Model | np.ndarray | Document:
            if "$model" in item:
                parameters = {name: (dims, values) for name, (dims, values) in item["arrays"].items()}
                return decode(xr.Dataset(parameters), item["$model"])
            if "$array" in item:
                return arrays[item["$array"]]
            return item

        return json.loads(arrays["json"].tobytes(), object_hook=from_json)


def read(file: Location) -> Any:
    """Load a file, or give None if it is gone or damaged. The archive has a checksum of every array."""
    try:
        return loads(file.read())
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, ValueError, KeyError):
        return None
