"""Extending a stored result along one dimension, in place.

New values lie beyond the shape that the root gives, so readers see none of them until it is replaced.
"""

import copy
import json
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import xarray as xr
import zarr
from zarr.storage import MemoryStore, StorePath

from bigmix.storage.location import Document
from bigmix.storage.results.encoding import storable
from bigmix.storage.results.format import Root
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.plan import SUMMARISED, Content, WritePlan, WriteStream
from bigmix.storage.results.zarr.conversion import converted_for
from bigmix.storage.results.zarr.documents import ROOT, dims_of, documents_in
from bigmix.storage.results.zarr.plan import ZarrSink, plan_zarr


def plan_extension(stored_root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
    """Plan the write of a batch that follows the first `offset` entries along `dim`.

    The batch is first planned as a new result. That plan gives the fingerprint and the private groups. The batch's
    other variables are then planned again, in the types and the chunks of the stored arrays.
    """
    root = copy.deepcopy(stored_root)
    batch = storable(content.results)
    as_new_result = plan_zarr(content)
    (stream,) = as_new_result.streams
    assert isinstance(stream.sink, ZarrSink)

    # The private groups are new with every batch, so their plan holds as it is.
    lazy = {path: variable for path, variable in stream.lazy.items() if path.startswith(f"{PRIVATE}/")}
    metadata = {path: stream.sink.metadata[path] for path in lazy}
    files = {path: file for path, file in as_new_result.files.items() if path.startswith(f"{PRIVATE}/")}

    # Every stored array that lies along `dim` grows.
    for name, document in documents_in(root).items():
        dims = dims_of(document)
        if dim not in dims:
            continue
        axis = dims.index(dim)
        document["shape"][axis] = offset + batch.sizes[dim]  # The document is part of `root`, which grows with it.
        array = _array_of(document)
        variable = converted_for(array, name, batch.variables[name])
        lazy[name] = _in_stored_chunks(variable, array, axis, offset)
        metadata[name] = array.metadata
        files[f"{name}/{ROOT}"] = json.dumps(document).encode()

    log_density = lazy.get(SUMMARISED)
    for name, variable in content.for_summary.items():
        if log_density is None:
            lazy[name] = stream.lazy[name]
        else:  # One task must have the values and their weights.
            lazy[name] = variable.transpose(*log_density.dims).chunk(log_density.chunksizes)

    extension = WriteStream(lazy, ZarrSink(metadata), offsets={dim: offset})
    return replace(as_new_result, streams=[extension], files=files, root=root)


def _array_of(document: Document) -> zarr.Array:
    """Make an empty array in memory that has this metadata."""
    return zarr.Array(zarr.AsyncArray(document, StorePath(MemoryStore())))  # type: ignore[call-overload]


def _in_stored_chunks(variable: xr.Variable, array: zarr.Array, axis: int, offset: int) -> xr.Variable:
    """Cut a batch where the stored chunks end. Its first chunk fills up the last stored one."""
    chunk_length = array.chunks[axis]
    batch_length = variable.shape[axis]
    room_in_last_chunk = chunk_length - offset % chunk_length
    edges = [0, *range(room_in_last_chunk, batch_length, chunk_length), batch_length]

    chunks: list[int | tuple[int, ...]] = list(array.chunks)
    chunks[axis] = tuple(np.diff(edges).tolist())
    return xr.Variable(variable.dims, variable.data.rechunk(tuple(chunks)))
