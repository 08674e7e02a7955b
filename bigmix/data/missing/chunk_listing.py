"""Which chunks of a Zarr array are not in its store. Zarr's own count takes time with the square of the chunks."""

import json
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import fsspec
import fsspec.asyn
import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore

from bigmix.faults import read_with_retries, with_retries
from bigmix.kernels.memory import Array

_NO_OFFSET = 2**64 - 1
"""What a shard's index has for a chunk that the shard lacks."""
_CHECKSUM_BYTES = 4
_N_THREADS = 16


class _FolderContents:
    """A store that is a folder of a file system."""

    def __init__(self, fs: fsspec.AbstractFileSystem, root: str) -> None:
        self.fs = fs
        self.root = root.rstrip("/")
        self._is_ftp = "ftp" in np.ravel(fs.protocol)
        self.n_threads = 1 if self._is_ftp else _N_THREADS  # FTP has one connection.

    def present(self, folder: str, keys: Iterable[str]) -> set[str]:
        """Find which of the `keys` in a folder exist. The answer may hold other keys too."""
        self.fs.invalidate_cache()
        listed = {path.removeprefix(f"{self.root}/") for path in self.fs.find(f"{self.root}/{folder}".rstrip("/"))}
        # A web server may list nothing or some, and a disk's listing does not enter linked folders.
        may_list_too_few = not {"file", "http"}.isdisjoint(np.ravel(self.fs.protocol))
        if listed and not may_list_too_few:
            return listed

        unlisted = [key for key in keys if key not in listed]
        with ThreadPoolExecutor(self.n_threads) as pool:
            are_there = pool.map(self.fs.exists, [f"{self.root}/{key}" for key in unlisted])
            return listed | {key for key, is_there in zip(unlisted, are_there, strict=True) if is_there}

    def read(self, key: str, n_bytes: int | None = None, from_end: bool = False) -> bytes | None:
        """Read a file, or its first or last `n_bytes`. A server may send more than it is asked for."""
        try:
            return read_with_retries(lambda: self._read(f"{self.root}/{key}", n_bytes, from_end), key)
        except FileNotFoundError:
            return None

    def _read(self, path: str, n_bytes: int | None, from_end: bool) -> bytes:
        if n_bytes is None or not from_end:
            return self.fs.cat_file(path, end=n_bytes)[:n_bytes]
        # FTP cannot count from the end.
        start = max(self.fs.size(path) - n_bytes, 0) if self._is_ftp else -n_bytes
        return self.fs.cat_file(path, start=start)[-n_bytes:]


class _StoreContents:
    """Any other store, such as an archive or one in memory."""

    n_threads = _N_THREADS

    def __init__(self, store: Store) -> None:
        self.store = store

    async def _listing(self, folder: str) -> set[str]:
        return {key async for key in self.store.list_prefix(f"{folder}/".lstrip("/"))}

    def present(self, folder: str, keys: Iterable[str]) -> set[str]:
        return fsspec.asyn.sync(fsspec.asyn.get_loop(), self._listing, folder)

    def read(self, key: str, n_bytes: int | None = None, from_end: bool = False) -> bytes | None:
        span: ByteRequest | None = None
        if n_bytes is not None:
            span = SuffixByteRequest(n_bytes) if from_end else RangeByteRequest(0, n_bytes)
        loop = fsspec.asyn.get_loop()
        content = with_retries(lambda: fsspec.asyn.sync(loop, self.store.get, key, default_buffer_prototype(), span))
        return None if content is None else content.to_bytes()


def _contents(store: Store) -> _FolderContents | _StoreContents:
    if isinstance(store, LocalStore):
        return _FolderContents(fsspec.filesystem("file"), store.root.resolve().as_posix())
    if not isinstance(store, FsspecStore):
        return _StoreContents(store)
    fs = getattr(store.fs, "sync_fs", store.fs)
    if fs.async_impl:  # Zarr's instance belongs to Zarr's event loop.
        fs = type(fs)(*fs.storage_args, **{**fs.storage_options, "asynchronous": False})
    return _FolderContents(fs, store.path)


def _grid(shape: Iterable[int], chunk_shape: Iterable[int]) -> tuple[int, ...]:
    """Count the chunks along each axis."""
    return tuple(math.ceil(size / length) for size, length in zip(shape, chunk_shape, strict=True))


def _absent_from_shard(contents: _FolderContents | _StoreContents, key: str, array: zarr.Array) -> Array:
    """Read from a shard's index which of its chunks it lacks."""
    grid = _grid(array.shards or (), array.chunks)
    (sharding,) = [codec.to_dict() for codec in array.metadata.codecs]  # type: ignore[union-attr]
    settings: Any = sharding["configuration"]
    byte_order, *checksums = settings["index_codecs"]
    entry_type = ">u8" if byte_order.get("configuration", {}).get("endian") == "big" else "<u8"
    n_entries = 2 * math.prod(grid)  # An offset and a length for each chunk.
    n_bytes = 8 * n_entries + _CHECKSUM_BYTES * len(checksums)

    index = contents.read(key, n_bytes, from_end=settings["index_location"] == "end")
    if index is None or len(index) < n_bytes:  # Zarr reports the damage when it reads the shard.
        return np.zeros(grid, bool)
    offsets = np.frombuffer(index, entry_type, n_entries)[::2]
    return offsets.reshape(grid) == _NO_OFFSET


def absent_chunks_of(array: zarr.Array) -> Array:
    """Tell for each cell of the grid of chunks whether it is absent."""
    contents = _contents(array.store)
    file_grid = _grid(array.shape, array.shards or array.chunks)
    keys = [f"{array.path}/{array.metadata.encode_chunk_key(cell)}".lstrip("/") for cell in np.ndindex(file_grid)]
    present = with_retries(lambda: contents.present(array.path, keys))
    if not array.shards:
        return np.array([key not in present for key in keys], bool).reshape(file_grid)

    in_shard = _grid(array.shards, array.chunks)
    absent = np.ones(np.multiply(file_grid, in_shard), bool)
    shards = {cell: key for cell, key in zip(np.ndindex(file_grid), keys, strict=True) if key in present}
    with ThreadPoolExecutor(contents.n_threads) as pool:
        indexes = pool.map(lambda key: _absent_from_shard(contents, key, array), shards.values())
        for cell, index in zip(shards, indexes, strict=True):
            of_shard = tuple(slice(i * count, (i + 1) * count) for i, count in zip(cell, in_shard, strict=True))
            absent[of_shard] = index

    # The last shards may reach beyond the array.
    return absent[tuple(map(slice, _grid(array.shape, array.chunks)))]


def is_in_a_result(array: zarr.Array) -> bool:
    """Tell whether bigmix wrote an array's store."""
    root = _contents(array.store).read("zarr.json")
    return root is not None and json.loads(root).get("attributes", {}).get("bigmix_format") == "result"
