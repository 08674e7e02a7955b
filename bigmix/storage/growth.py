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

_CHUNK_KEY = re.compile(r"c?(?:[./]?\d+)*")
_MOST_EDGE_CHUNKS = 64


def chunk_position(key: str) -> Position | None:
    """Of a file within an array's folder, in any of Zarr's ways to name chunks. None for any other file."""
    if not key or not _CHUNK_KEY.fullmatch(key):
        return None
    return tuple(int(number) for number in re.findall(r"\d+", key))


def _description(array: zarr.Array) -> str:
    return json.dumps({**array.metadata.to_dict(), "shape": None}, sort_keys=True, default=str)


class Growth:
    def __init__(self, array: zarr.Array) -> None:
        self._array = array
        self._shape = array.shape
        self._chunks = array.shards or array.chunks
        self._description = _description(array)
        self._edges: dict[Position, bytes] = {}
        self.n_bytes = array.size * array.dtype.itemsize

    def _reopened(self) -> zarr.Array:
        store = self._array.store
        if isinstance(store, LocalStore):
            store = LocalStore(store.root, read_only=True)
        return zarr.open_array(store, path=self._array.path, mode="r", zarr_format=self._array.metadata.zarr_format)

    def _old_region(self, position: Position) -> tuple[slice, ...]:
        axes = zip(position, self._chunks, self._shape, strict=False)
        return tuple(slice(index * chunk, min((index + 1) * chunk, size)) for index, chunk, size in axes)

    def _checksum(self, array: zarr.Array, position: Position) -> bytes:
        values = np.asarray(array[self._old_region(position)])
        content = repr(values.tolist()).encode() if values.dtype.kind in "OT" else values.tobytes()
        return hashlib.sha256(content).digest()

    def _affordable_edges(self, most_bytes: int) -> set[Position]:
        grid = [range(-(-size // chunk)) for size, chunk in zip(self._shape, self._chunks, strict=True)]
        chunk_bytes = math.prod(self._chunks) * self._array.dtype.itemsize
        most_chunks = min(_MOST_EDGE_CHUNKS, most_bytes // max(chunk_bytes, 1))
        positions: set[Position] = set()
        for axis, indexes in enumerate(grid):
            edge = [*grid[:axis], indexes[-1:], *grid[axis + 1 :]]
            is_partial = self._shape[axis] % self._chunks[axis] != 0
            if is_partial and len(positions) + math.prod(map(len, edge)) <= most_chunks:
                positions.update(product(*edge))
        return positions

    def remember_edges(self, most_bytes: int, is_as_listed: Callable[[str], bool]) -> None:
        """A change to an edge that is not remembered counts as a change of old values."""
        positions = self._affordable_edges(most_bytes) - self._edges.keys()
        if not positions:
            return
        with suppress(Exception):  # The run's own read will say what is wrong with a chunk.
            array = self._reopened()
            for position in positions:
                checksum = self._checksum(array, position)
                if is_as_listed(array.metadata.encode_chunk_key(position)):
                    self._edges[position] = checksum

    def explains(self, changed_keys: Iterable[str]) -> bool:
        """Whether all old values are as they were, though these files of the array have come, gone or changed."""
        try:
            return self._has_old_values(self._reopened(), changed_keys)
        except Exception as error:  # A writer may be halfway through replacing it, and each codec fails in its own way.
            if is_transient(error):
                raise
            return False

    def _has_old_values(self, array: zarr.Array, changed_keys: Iterable[str]) -> bool:
        if _description(array) != self._description:
            return False
        if any(now < before for now, before in zip(array.shape, self._shape, strict=True)):
            return False
        for position in map(chunk_position, changed_keys):
            if position is None or any(span.start >= span.stop for span in self._old_region(position)):
                continue
            if position not in self._edges or self._checksum(array, position) != self._edges[position]:
                return False
        return True
