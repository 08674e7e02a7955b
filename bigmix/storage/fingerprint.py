"""A fingerprint of data that changes when the data does, without reading it.

A Dask name tells how an array is computed, but not what its stores hold. So the roots of the graph
are searched for stores and files, whose listings complete the fingerprint. If a root holds neither
those nor an array, nothing is known, and the work is never taken for done.
"""

import hashlib
import json
import os
import pickle
from collections.abc import Iterable
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.optimization import cull
from fsspec.spec import AbstractBufferedFile
from zarr.storage import FsspecStore, LocalStore

from bigmix.chunked.origin import origin_of
from bigmix.faults import with_retries
from bigmix.storage.location import Location

# The first of these that a file system gives tells one version of a file from another.
_STAMPS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created", "CRC", "modify")


class _UnknownError(Exception):
    """The content of some source cannot be told."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def files_below(fs: Any, path: str) -> dict[str, Any]:
    """With those in linked folders. There are none if the server gives no listing."""
    fs.invalidate_cache()
    files, seen = with_retries(lambda: fs.find(path, detail=True)), {os.path.realpath(path)}
    links = [name for name, info in files.items() if info.get("islink")]
    for link in links:  # It grows.
        if os.path.isdir(link) and (real := os.path.realpath(link)) not in seen:
            seen.add(real)
            files |= (inner := fs.find(real, detail=True))
            links += [name for name, info in inner.items() if info.get("islink")]
    return files


def folder_of(store: Any, path: str) -> tuple[Any, str]:
    """The file system and the path of a node of a `LocalStore` or an `FsspecStore`."""
    if isinstance(store, LocalStore):
        return Location.of(store.root).fs, str((store.root / path).resolve())
    return Location.synchronous(store.fs), f"{store.path}/{path}".rstrip("/")


def _listing(fs: Any, path: str) -> str:
    files = files_below(fs, path)
    stamps = [
        (name, info.get("size"), next((info[s] for s in _STAMPS if s in info), None)) for name, info in files.items()
    ]
    if not stamps or any(stamp is None for _, _, stamp in stamps):
        raise _UnknownError
    return digest(sorted(stamps))


def _content(values: np.ndarray) -> str:
    if values.dtype.kind in "OT" or np.ma.is_masked(values):
        return digest(values.tolist())
    hasher = hashlib.sha256(f"{values.dtype} {values.shape}".encode())
    for part in np.array_split(np.atleast_1d(values), values.nbytes // 2**25 + 1):
        hasher.update(part.tobytes())
    return hasher.hexdigest()


class _Search(cloudpickle.Pickler):
    """Pickling is the one public way to visit everything that a task holds."""

    def __init__(self, listings: dict[Any, str], path: str = "") -> None:
        super().__init__(self)
        self.listings, self.path = listings, path
        self.stores: set[str] = set()
        self.holds_array = False

    def write(self, _: bytes) -> None:
        """The bytes are not wanted."""

    def _list(self, fs: Any, path: str) -> None:
        if (fs, path) not in self.listings:
            self.listings[fs, path] = _listing(fs, path)
        self.stores.add(self.listings[fs, path])

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, zarr.Array):
            inner = _Search(self.listings, item.path)
            inner.dump(item.store)
            if not inner.stores:
                raise _UnknownError
            self.stores |= inner.stores
        elif isinstance(item, LocalStore | FsspecStore):
            self._list(*folder_of(item, self.path))
        elif isinstance(item, AbstractBufferedFile | Location):
            self._list(item.fs, item.path)
        elif isinstance(item, str) and os.path.isabs(item) and os.path.isfile(item) and not item.endswith(".py"):
            self._list(Location.of(item).fs, item)
        elif isinstance(item, np.ndarray):
            self.holds_array = True
        else:
            return None
        return 0


def _identity(array: Any, known: dict[Any, Any]) -> Any:
    if isinstance(array, Location):
        return _listing(array.fs, array.path)
    if not isinstance(array, da.Array):
        if id(array) not in known:
            known[id(array)] = None if array is None else _content(array)
        return known[id(array)]
    if (origin := origin_of(array)) is not None:
        return [origin.recipe, [_identity(each, known) for each in origin.inputs]]
    if array.name not in known:
        graph, needs = cull(dict(array.__dask_graph__()), array.__dask_keys__())
        stores: set[str] = set()
        for key in (key for key, others in needs.items() if not set(others) - {key}):
            search = _Search(known)
            search.dump(graph[key])
            if not search.stores and not (search.holds_array and not callable(getattr(graph[key], "func", None))):
                raise _UnknownError
            stores |= search.stores
        known[array.name] = [array.name, sorted(stores)]
    return known[array.name]


def fingerprint(arrays: Iterable[Any], *facts: Any, sources: list[Location] | None = None) -> str | None:
    """Of locations, lazy or NumPy arrays, and some JSON values, or None if an array's content cannot be told.

    The stores and files that were met are added to `sources`.
    """
    known: dict[Any, Any] = {}
    try:
        return digest([[_identity(array, known) for array in list(arrays)], facts])
    except (_UnknownError, pickle.PicklingError, TypeError):
        return None
    finally:
        if sources is not None:
            sources += [Location.of(key[0].unstrip_protocol(key[1])) for key in known if isinstance(key, tuple)]
