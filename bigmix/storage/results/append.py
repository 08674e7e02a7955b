"""Extending a stored result along one dimension, in place.

New values lie beyond the shape that the root gives, so readers see none of them until it is replaced.
"""

import copy
import json
import uuid
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.storage import MemoryStore, StorePath

from bigmix.errors import BigmixError
from bigmix.storage.results.chunk_tasks import Summary, added
from bigmix.storage.results.encoding import encoded
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import ROOT, WritePlan
from bigmix.storage.results.writer import Writer, summary_of

_TICKS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def _converted(name: str, dtype: np.dtype, factor: tuple[int, int], values: np.ndarray) -> np.ndarray:
    scaled = values if factor[0] == factor[1] else values.astype(object) * factor[0] // factor[1]
    result = scaled.astype(dtype)
    back = result if factor[0] == factor[1] else result.astype(object) * factor[1] // factor[0]
    if not ((back == values) | (values != values)).all():
        raise BigmixError(f"The new values of {name!r} do not fit its stored type or units. Score into a new store.")
    return result


def _like_stored(name: str, variable: xr.Variable, array: zarr.Array, offset: int, dim: Hashable) -> xr.Variable:
    """An encoded variable in the stored array's order, type, time units and chunks."""
    variable = variable.transpose(*array.metadata.dimension_names)  # type: ignore[union-attr, misc]
    values = da.asarray(variable.data)
    units = [str(each.attrs.get("units")).partition(" ")[0] for each in (variable, array)]
    factor = (_TICKS.get(units[0], 1), _TICKS.get(units[1], 1))
    if values.dtype != array.dtype or factor[0] != factor[1]:
        values = da.map_blocks(
            _converted, name, array.dtype, factor, values, meta=np.empty((0,) * values.ndim, array.dtype)
        )
    chunks: list[Any] = list(array.chunks)
    axis = variable.get_axis_num(dim)
    cuts = [0, *range(-offset % chunks[axis] or chunks[axis], values.shape[axis], chunks[axis]), values.shape[axis]]
    chunks[axis] = tuple(np.diff(cuts).tolist())
    return xr.Variable(variable.dims, values.rechunk(tuple(chunks)))


def _as_array(document: dict[str, Any]) -> zarr.Array:
    return zarr.Array(zarr.AsyncArray(document, StorePath(MemoryStore())))  # type: ignore[call-overload]


def _extension(root: dict[str, Any], batch: xr.Dataset, fresh: WritePlan, dim: Hashable, offset: int) -> WritePlan:
    """`fresh`, the plan of the batch alone, moved to the end of the stored result."""
    root = copy.deepcopy(root)
    stored = root["consolidated_metadata"]["metadata"]
    lazy = {name: variable for name, variable in fresh.lazy.items() if name.startswith(f"{PRIVATE}/")}
    metadata = {name: fresh.metadata[name] for name in lazy}
    documents = {key: content for key, content in fresh.documents.items() if key.startswith(f"{PRIVATE}/")}
    for name, document in stored.items():
        if dim in (document.get("dimension_names") or ()):
            document["shape"][document["dimension_names"].index(dim)] = offset + batch.sizes[dim]
            array = _as_array(document)
            lazy[name] = _like_stored(name, encoded(name, batch.variables[name]), array, offset, dim)
            metadata[name], documents[f"{name}/{ROOT}"] = array.metadata, json.dumps(document).encode()
    lazy |= {name: variable for name, variable in fresh.lazy.items() if name not in fresh.metadata}
    return replace(
        fresh, lazy=lazy, metadata=metadata, chunks={}, documents=documents, root=root, offsets={dim: offset}
    )


def extend(
    writer: Writer, root: dict[str, Any], batch: xr.Dataset, fresh: WritePlan, dim: Hashable, offset: int
) -> tuple[Summary, Summary]:
    """The summaries of the whole result and of the batch."""
    plan = _extension(root, batch, replace(fresh, fingerprint=fresh.fingerprint or uuid.uuid4().hex), dim, offset)
    ledger = Ledger(writer.target, plan.work)
    of_batch = writer.fill(plan, ledger)
    summary = added([summary_of(root["attributes"]), of_batch])
    writer.commit(plan, writer.target, summary, None)
    ledger.close()
    return summary, of_batch
