"""Nested values with arrays and models as bytes, without pickles: JSON and arrays in one npz file."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import xarray as xr

from bigmix.models import Model
from bigmix.models.serialise import decode
from bigmix.storage.location import Location


def dumps(value: Any) -> bytes:
    arrays: dict[str, Any] = {}

    def special(item: Any) -> Any:
        if isinstance(item, Model):
            dataset, description = item.encode()
            return {"$model": description, "arrays": {name: [a.dims, a.values] for name, a in dataset.items()}}
        if isinstance(item, np.generic):
            return item.item()
        arrays[str(len(arrays))] = item
        return {"$array": str(len(arrays) - 1)}

    text = json.dumps(value, default=special)
    buffer = io.BytesIO()
    np.savez(buffer, json=np.frombuffer(text.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def loads(content: bytes) -> Any:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:

        def special(item: dict[str, Any]) -> Any:
            if "$model" in item:
                dataset = xr.Dataset({name: tuple(pair) for name, pair in item["arrays"].items()})
                return decode(dataset, item["$model"])
            return arrays[item["$array"]] if "$array" in item else item

        return json.loads(arrays["json"].tobytes(), object_hook=special)


def read(file: Location) -> Any:
    """None if the file is gone or damaged. The archive has a checksum of each array."""
    try:
        return loads(file.read())
    except (FileNotFoundError, EOFError, zipfile.BadZipFile, ValueError, KeyError):
        return None
