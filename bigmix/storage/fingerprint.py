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
from contextlib import suppress
from typing import TypeAlias

import cloudpickle
import dask.array as da
import numpy as np
import zarr
from dask.optimization import cull
from fsspec.spec import AbstractBufferedFile
from zarr.storage import FsspecStore, LocalStore

from bigmix.blocks.graphs import READ
from bigmix.blocks.origin import Origin, origin_in, origin_of, origins_in
from bigmix.storage.listing import InputPath
from bigmix.storage.location import Location
from bigmix.storage.snapshot import Snapshot

Input: TypeAlias = Location | da.Array | np.ndarray | None
"""A file, a folder or an array that some work reads. None stands for an optional array that was not given."""

_UNKNOWN = "unknown"
_HASHED_AT_ONCE = 2**25


def digest(value: object) -> str:
    """Hash a JSON value. What JSON lacks counts as its text."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def fingerprint(inputs: Iterable[Input], *facts: object, snapshot: Snapshot | None = None) -> str | None:
    """Hash the inputs and some JSON values, or give None if the content of an input cannot be told.

    The stores and files count as they were in `snapshot`, which spares a second listing.
    """
    inputs = list(inputs)
    identities = _Identities(snapshot or snapshot_of(inputs), hashes_memory=True)
    with suppress(TypeError):  # An array holds something that JSON cannot sort.
        described = [identities.of(item) for item in inputs]
        if identities.are_known:
            return digest([described, facts])
    return None


def snapshot_of(inputs: Iterable[Input]) -> Snapshot:
    """List the stores and files behind the inputs.

    Lazy scores carry the snapshot of the call that made them. Its listings are taken over, and the earliest counts.
    """
    inputs = list(inputs)
    snapshot = Snapshot()
    for earlier in _earlier_snapshots(inputs):
        snapshot.take_over(earlier)

    snapshot.add_all([InputPath.of_location(item) for item in inputs if isinstance(item, Location)])
    identities = _Identities(snapshot, hashes_memory=False)
    for item in inputs:
        identities.of(item)  # This lists the stores behind a lazy array.
    return snapshot


def _earlier_snapshots(inputs: Iterable[Input]) -> list[Snapshot]:
    """Find the snapshots that the lazy inputs carry: each once, and the earliest first."""
    by_id: dict[int, Snapshot] = {}
    for array in inputs:
        if isinstance(array, da.Array):
            for origin in origins_in(array):
                by_id |= {id(item): item for item in origin.inputs if isinstance(item, Snapshot)}
    return sorted(by_id.values(), key=lambda snapshot: snapshot.taken_at)


def _digest_of_values(values: np.ndarray) -> str:
    if values.dtype.kind in "OT" or np.ma.is_masked(values):
        return digest(values.tolist())
    hasher = hashlib.sha256(f"{values.dtype} {values.shape}".encode())
    n_pieces = values.nbytes // _HASHED_AT_ONCE + 1
    for piece in np.array_split(np.atleast_1d(values), n_pieces):
        hasher.update(piece.tobytes())
    return hasher.hexdigest()


def _is_data_file(text: str) -> bool:
    """Tell whether some text in a task names a file to read. The code of a function names its source file too."""
    return os.path.isabs(text) and os.path.isfile(text) and not text.endswith(".py")


class _InputSearch(cloudpickle.Pickler):
    """Finds what a task reads. Pickling is the one public way to visit everything that it holds."""

    def __init__(self, array: zarr.Array | None = None) -> None:
        """Give `array` when searching a Zarr array's store, so that only that array's folder is noted."""
        super().__init__(self)
        self._array = array
        self.paths: dict[InputPath, zarr.Array | None] = {}
        """The files and folders that the task reads, each with the Zarr array that is stored there, if any."""
        self.holds_array = False
        """Whether the task holds a NumPy array."""
        self.is_complete = True
        """False if the task holds something that could not be searched."""

    def write(self, _: bytes) -> None:
        """Drop the pickle, which is not wanted."""

    def visit(self, item: object) -> None:
        try:
            self.dump(item)
        except (pickle.PicklingError, TypeError):
            self.is_complete = False

    def persistent_id(self, item: object) -> int | None:
        """Note an item that holds data. Pickle looks inside an item only if this gives None."""
        if isinstance(item, zarr.Array):
            self._note_zarr_array(item)
        elif isinstance(item, LocalStore | FsspecStore):
            node = "" if self._array is None else self._array.path
            self.paths[InputPath.of_node(item, node)] = self._array
        elif isinstance(item, AbstractBufferedFile | Location):
            self.paths[InputPath(item.fs, item.path)] = None
        elif isinstance(item, str) and _is_data_file(item):
            self.paths[InputPath(Location.of(item).fs, item)] = None
        elif isinstance(item, np.ndarray):
            self.holds_array = True
        else:
            return None
        return 0

    def _note_zarr_array(self, array: zarr.Array) -> None:
        in_store = _InputSearch(array)
        in_store.visit(array.store)
        self.paths |= in_store.paths
        if not (in_store.is_complete and in_store.paths):
            self.is_complete = False


class _Identities:
    """Gives the JSON values that stand for inputs. The stores and files that it meets are listed in the snapshot."""

    def __init__(self, snapshot: Snapshot, *, hashes_memory: bool) -> None:
        """`hashes_memory` is false if only the listings are wanted, which spares hashing the arrays in memory."""
        self._snapshot = snapshot
        self._hashes_memory = hashes_memory
        self._by_array_id: dict[int, str] = {}
        self._by_path: dict[InputPath, str] = {}
        self._by_location: dict[Location, str] = {}
        self.are_known = True
        """False once it has met an input whose content cannot be told."""

    def of(self, item: Input) -> object:
        identity: object
        if isinstance(item, Location):
            identity = self._of_location(item)
        elif isinstance(item, da.Array):
            identity = self._of_lazy(item)
        else:
            identity = self._of_memory(item)

        if identity == _UNKNOWN:
            self.are_known = False
        return identity

    def _of_location(self, location: Location) -> str:
        if location not in self._by_location:  # Every column of a wide table names all its files.
            self._by_location[location] = self._of_path(InputPath.of_location(location))
        return self._by_location[location]

    def _of_memory(self, array: np.ndarray | None) -> str | None:
        if array is None or not self._hashes_memory:
            return None
        if id(array) not in self._by_array_id:
            self._by_array_id[id(array)] = _digest_of_values(array)
        return self._by_array_id[id(array)]

    def _of_lazy(self, array: da.Array) -> object:
        origin = origin_of(array)
        if origin is not None:
            inputs = [self.of(item) for item in origin.inputs if not isinstance(item, Snapshot)]
            return [origin.recipe, inputs]
        if array.name not in self._snapshot.identities:
            self._snapshot.identities[array.name] = self._of_graph(array)
        return self._snapshot.identities[array.name]

    def _of_path(self, path: InputPath, array: zarr.Array | None = None) -> str:
        if path not in self._by_path:
            listing = self._snapshot.add(path, array)
            is_known = bool(listing) and all(stamp.version is not None for stamp in listing.values())
            stamps = sorted((name, stamp.size, stamp.version) for name, stamp in listing.items())
            self._by_path[path] = digest(stamps) if is_known else _UNKNOWN
        return self._by_path[path]

    def _of_table(self, layer: str, origin: Origin) -> str:
        """Give the digest of the layer that reads a table's partitions, from its files and how they are read."""
        if layer not in self._snapshot.identities:
            files = [self.of(file) for file in origin.inputs]
            self._snapshot.identities[layer] = _UNKNOWN if _UNKNOWN in files else digest([origin.recipe, files])
        return str(self._snapshot.identities[layer])

    def _of_graph(self, array: da.Array) -> object:
        """Identify an array by its Dask name, and by what the roots of its graph read."""
        # A table's partitions say where they are from. Searching them would take as long for each of its columns.
        graph = array.__dask_graph__()
        origins = {layer: origin_in(graph, layer) for layer in graph.layers if layer.startswith(READ)}
        tables = {layer: origin for layer, origin in origins.items() if origin}
        digests = {self._of_table(layer, origin) for layer, origin in tables.items()}

        tasks, dependencies = cull(dict(graph), array.__dask_keys__())
        # A root needs no task but itself.
        root_keys = [key for key, needed in dependencies.items() if set(needed) <= {key}]
        for key in root_keys:
            is_partition = any(key in graph.layers[layer] for layer in tables)
            if not is_partition:
                digests |= self._of_root(tasks[key])

        if _UNKNOWN in digests:
            return _UNKNOWN
        return [array.name, sorted(digests)]

    def _of_root(self, task: object) -> set[str]:
        """Give the digests of what a task reads. A constant array needs none, since its Dask name is its hash."""
        search = _InputSearch()
        search.visit(task)
        digests = {self._of_path(path, array) for path, array in search.paths.items()}

        is_call = callable(getattr(task, "func", None))
        is_constant_array = search.holds_array and not is_call
        is_known = search.is_complete and (bool(search.paths) or is_constant_array)
        if not is_known:
            digests.add(_UNKNOWN)
        return digests
