"""Zarr reads a chunk that is not there as its fill value, which for counts looks like data."""

import io
import math
from collections.abc import Iterable
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from bigmix.errors import warn
from bigmix.storage.fingerprint import files_below, folder_of


class _Search(cloudpickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.found: list[zarr.Array] = []

    def persistent_id(self, item: Any) -> int | None:
        self.found += [item] * isinstance(item, zarr.Array)
        return 0 if isinstance(item, zarr.Array | np.ndarray) else None


def _stored_arrays(arrays: Iterable[Any]) -> list[zarr.Array]:
    search, graphs = _Search(), (array.__dask_graph__() for array in arrays if isinstance(array, da.Array))
    layers = {key: layer for graph in graphs for key, layer in graph.layers.items() if key.startswith("original-")}
    for opened in (layer.get(key) for key, layer in layers.items()):
        if type(opened).__module__.startswith(("xarray.", "zarr.")):
            search.dump(opened)
    return search.found


def warn_of_absent_chunks(arrays: Iterable[Any]) -> None:
    """Of the Zarr arrays behind some lazy ones. Their own count takes time with the square of the chunks."""
    for array in _stored_arrays(arrays):
        is_data = array.dtype.kind in "biuf" and abs(float(array.fill_value or 0)) <= 1
        if not is_data or not isinstance(array.store, LocalStore | FsspecStore):
            continue
        names = [path.rpartition("/")[2] for path in files_below(*folder_of(array.store, array.path))]
        n_chunks = math.prod(
            -(-size // chunk) for size, chunk in zip(array.shape, array.shards or array.chunks, strict=True)
        )
        if names and (n_absent := n_chunks - sum(name[-1:].isdigit() or name == "c" for name in names)) > 0:
            warn(
                f"{array.basename or 'The array'!r} lacks {n_absent:,} of its {n_chunks:,} chunks. Zarr reads absent "
                f"chunks as its fill value, {array.fill_value or 0}, and they count as data. That is right only if "
                "they were left out for holding nothing else."
            )
