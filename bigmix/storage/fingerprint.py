"""A fingerprint of data that changes when the data does, without reading it.

A Dask name tells how an array is computed, but not what its stores hold. So the roots of the graph
are searched for stores and files, whose listings complete the fingerprint. If a root holds neither
those nor an array, nothing is known, and the work is never taken for done.
"""

import hashlib
import json
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.optimization import cull
from fsspec.spec import AbstractBufferedFile
from zarr.storage import FsspecStore, LocalStore

from bigmix.blocks.graphs import READ
from bigmix.blocks.origin import Origin, origin_in, origin_of, origins_in
from bigmix.storage.location import Location
from bigmix.storage.snapshot import Snapshot, Source

_UNKNOWN = "unknown"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _content(values: np.ndarray) -> str:
    if values.dtype.kind in "OT" or np.ma.is_masked(values):
        return digest(values.tolist())
    hasher = hashlib.sha256(f"{values.dtype} {values.shape}".encode())
    for part in np.array_split(np.atleast_1d(values), values.nbytes // 2**25 + 1):
        hasher.update(part.tobytes())
    return hasher.hexdigest()


class _Search(cloudpickle.Pickler):
    """Finds the sources of a task. Pickling is the one public way to visit everything that it holds."""

    def __init__(self, array: zarr.Array | None = None) -> None:
        super().__init__(self)
        self._array = array
        self.sources: dict[Source, zarr.Array | None] = {}
        self.holds_array = False
        self.is_complete = True

    def write(self, _: bytes) -> None:
        """The bytes are not wanted."""

    def visit(self, item: object) -> None:
        try:
            self.dump(item)
        except (pickle.PicklingError, TypeError):
            self.is_complete = False

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, zarr.Array):
            inner = _Search(item)
            inner.visit(item.store)
            self.sources |= inner.sources
            self.is_complete &= inner.is_complete and bool(inner.sources)
        elif isinstance(item, LocalStore | FsspecStore):
            path = "" if self._array is None else self._array.path
            self.sources[Source.of_node(item, path)] = self._array
        elif isinstance(item, AbstractBufferedFile | Location):
            self.sources[Source(item.fs, item.path)] = None
        elif isinstance(item, str) and os.path.isabs(item) and os.path.isfile(item) and not item.endswith(".py"):
            self.sources[Source(Location.of(item).fs, item)] = None
        elif isinstance(item, np.ndarray):
            self.holds_array = True
        else:
            return None
        return 0


class _Identities:
    """JSON values that stand for arrays. The stores and files that it meets are listed in the snapshot."""

    def __init__(self, snapshot: Snapshot, *, reads_memory: bool) -> None:
        self._snapshot = snapshot
        self._reads_memory = reads_memory
        self._contents: dict[int, str] = {}
        self._digests: dict[Source, str] = {}
        self._of_locations: dict[Location, str] = {}
        self.are_known = True

    def _of_source(self, source: Source, array: zarr.Array | None = None) -> str:
        if source not in self._digests:
            listing = self._snapshot.add(source, array)
            is_known = bool(listing) and all(stamp.version is not None for stamp in listing.values())
            stamps = sorted((name, *stamp) for name, stamp in listing.items())
            self._digests[source] = digest(stamps) if is_known else _UNKNOWN
        return self._digests[source]

    def _of_table(self, name: str, origin: Origin) -> str:
        if name not in self._snapshot.identities:
            files = [self.of(file) for file in origin.inputs]
            self._snapshot.identities[name] = _UNKNOWN if _UNKNOWN in files else digest([origin.recipe, files])
        return str(self._snapshot.identities[name])

    def _of_graph(self, array: da.Array) -> object:
        # A table's partitions say where they are from. Searching them would take as long for each of its columns.
        whole = array.__dask_graph__()
        tables = {name: origin for name in whole.layers if name.startswith(READ) and (origin := origin_in(whole, name))}
        digests = {self._of_table(name, origin) for name, origin in tables.items()}
        graph, dependencies = cull(dict(whole), array.__dask_keys__())
        root_keys = [key for key, others in dependencies.items() if not set(others) - {key}]
        roots = [graph[key] for key in root_keys if not any(key in whole.layers[name] for name in tables)]
        for root in roots:
            search = _Search()
            search.visit(root)
            digests.update(self._of_source(source, stored) for source, stored in search.sources.items())
            is_in_memory = search.holds_array and not callable(getattr(root, "func", None))
            if not search.is_complete or not (search.sources or is_in_memory):
                digests.add(_UNKNOWN)
        return _UNKNOWN if _UNKNOWN in digests else [array.name, sorted(digests)]

    def of(self, array: Any) -> object:
        if isinstance(array, Location):
            if array not in self._of_locations:  # Each column of a wide table names all its files.
                self._of_locations[array] = self._of_source(Source(array.fs, array.path))
            identity: object = self._of_locations[array]
        elif not isinstance(array, da.Array):
            if array is not None and self._reads_memory and id(array) not in self._contents:
                self._contents[id(array)] = _content(array)
            identity = self._contents.get(id(array))
        elif (origin := origin_of(array)) is not None:
            inputs = [each for each in origin.inputs if not isinstance(each, Snapshot)]
            identity = [origin.recipe, [self.of(each) for each in inputs]]
        else:
            if array.name not in self._snapshot.identities:
                self._snapshot.identities[array.name] = self._of_graph(array)
            identity = self._snapshot.identities[array.name]
        self.are_known &= identity != _UNKNOWN
        return identity


def _snapshots_in(arrays: Iterable[Any]) -> Iterator[Snapshot]:
    for array in arrays:
        for origin in origins_in(array) if isinstance(array, da.Array) else ():
            yield from (each for each in origin.inputs if isinstance(each, Snapshot))


def snapshot_of(arrays: Iterable[Any]) -> Snapshot:
    """Of the stores and files behind locations and lazy arrays. Scores keep the one of the call that made them."""
    arrays = list(arrays)
    snapshot = Snapshot()
    earlier = {id(each): each for each in _snapshots_in(arrays)}
    for each in sorted(earlier.values(), key=lambda each: each.taken_at):
        snapshot.take_over(each)
    snapshot.add_all([Source(each.fs, each.path) for each in arrays if isinstance(each, Location)])
    identities = _Identities(snapshot, reads_memory=False)
    for array in arrays:
        identities.of(array)
    return snapshot


def fingerprint(arrays: Iterable[Any], *facts: Any, snapshot: Snapshot | None = None) -> str | None:
    """Of locations, lazy or NumPy arrays, and some JSON values, or None if an array's content cannot be told.

    The stores and files count as they were in `snapshot`, which spares a second listing.
    """
    arrays = list(arrays)
    identities = _Identities(snapshot or snapshot_of(arrays), reads_memory=True)
    with suppress(TypeError):  # An array holds something that JSON cannot sort.
        described = [identities.of(array) for array in arrays]
        if identities.are_known:
            return digest([described, facts])
    return None
