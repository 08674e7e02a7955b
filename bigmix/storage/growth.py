"""Telling a Zarr array that has only grown from one whose old values have changed.

Growing rewrites the metadata, and the chunks at the edge that were partly filled. Only their values can show that
the old part of those chunks is as it was.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import product

import numpy as np
import zarr
from zarr.storage import LocalStore

from bigmix.faults import is_transient

Position = tuple[int, ...]
"""The index of a chunk along every axis."""

_CHUNK_KEY = re.compile(r"c?(?:[./]?\d+)*")
_MOST_EDGE_CHUNKS = 64


def chunk_position(key: str) -> Position | None:
    """Read the name of a file in an array's folder, in any of Zarr's styles. Give None if it is no chunk's."""
    if not key or not _CHUNK_KEY.fullmatch(key):
        return None
    return tuple(int(number) for number in re.findall(r"\d+", key))


def _metadata_but_shape(array: zarr.Array) -> str:
    return json.dumps({**array.metadata.to_dict(), "shape": None}, sort_keys=True, default=str)


class Growth:
    """A Zarr array as it was when a run opened it, with checksums of its partly filled chunks."""

    def __init__(self, array: zarr.Array) -> None:
        self._array = array
        self._shape = array.shape
        self._chunks = array.shards or array.chunks
        self._metadata = _metadata_but_shape(array)
        self._edge_checksums: dict[Position, bytes] = {}
        self.n_bytes = array.size * array.dtype.itemsize

    def remember_edges(self, most_bytes: int, is_as_listed: Callable[[str], bool]) -> None:
        """Take checksums of the partly filled chunks, as far as reading `most_bytes` allows.

        If a chunk that has no checksum changes later, `explains` takes that for a change of old values.
        `is_as_listed` tells from a chunk's key whether its file is still the one that the run saw at first.
        """
        positions = self._affordable_edges(most_bytes) - self._edge_checksums.keys()
        if not positions:
            return
        with suppress(Exception):  # The run will read the chunk itself, and say what is wrong with it.
            array = self._reopened()
            for position in positions:
                checksum = self._checksum(array, position)
                if is_as_listed(array.metadata.encode_chunk_key(position)):
                    self._edge_checksums[position] = checksum

    def explains(self, changed_keys: Iterable[str]) -> bool:
        """Tell whether all old values are as they were, though these files of the array have come, gone or changed."""
        try:
            return self._has_old_values(self._reopened(), changed_keys)
        except Exception as error:  # A writer may be halfway through replacing it, and every codec fails differently.
            if is_transient(error):
                raise
            return False

    def _has_old_values(self, array: zarr.Array, changed_keys: Iterable[str]) -> bool:
        if _metadata_but_shape(array) != self._metadata:
            return False
        has_shrunk = any(now < before for now, before in zip(array.shape, self._shape, strict=True))
        if has_shrunk:
            return False

        for key in changed_keys:
            position = chunk_position(key)
            if position is None or self._is_beyond_old_shape(position):
                continue
            remembered = self._edge_checksums.get(position)
            if remembered is None or self._checksum(array, position) != remembered:
                return False
        return True

    def _reopened(self) -> zarr.Array:
        store = self._array.store
        if isinstance(store, LocalStore):
            store = LocalStore(store.root, read_only=True)
        return zarr.open_array(store, path=self._array.path, mode="r", zarr_format=self._array.metadata.zarr_format)

    def _old_region(self, position: Position) -> tuple[slice, ...]:
        """Give the part of a chunk that lies within the old shape."""
        axes = zip(position, self._chunks, self._shape, strict=False)
        return tuple(slice(index * chunk, min((index + 1) * chunk, size)) for index, chunk, size in axes)

    def _is_beyond_old_shape(self, position: Position) -> bool:
        return any(span.start >= span.stop for span in self._old_region(position))

    def _checksum(self, array: zarr.Array, position: Position) -> bytes:
        values = np.asarray(array[self._old_region(position)])
        holds_pointers = values.dtype.kind in "OT"
        content = repr(values.tolist()).encode() if holds_pointers else values.tobytes()
        return hashlib.sha256(content).digest()

    def _affordable_edges(self, most_bytes: int) -> set[Position]:
        """Choose the partly filled chunks to read. The edge of an axis is taken whole, or not at all."""
        grid = [range(math.ceil(size / chunk)) for size, chunk in zip(self._shape, self._chunks, strict=True)]
        chunk_bytes = math.prod(self._chunks) * self._array.dtype.itemsize
        most_chunks = min(_MOST_EDGE_CHUNKS, most_bytes // max(chunk_bytes, 1))

        positions: set[Position] = set()
        for axis, indexes in enumerate(grid):
            if self._shape[axis] % self._chunks[axis] == 0:
                continue
            edge = list(grid)
            edge[axis] = indexes[-1:]
            n_chunks = math.prod(map(len, edge))
            if len(positions) + n_chunks <= most_chunks:
                positions.update(product(*edge))
        return positions
