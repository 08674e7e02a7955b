"""Every kind of input as named xarray variables."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.chunked.stored import plain
from bigmix.errors import BigmixError, listing
from bigmix.labelled.frames import from_dask, from_pandas

Data = Any
"""A DataArray, a Dataset, a pandas or Dask DataFrame, or a NumPy or Dask array."""

DEFAULT_FEATURE_DIM = "feature"
_UNNAMED = "__unnamed__"


def _bare_array(data: Any, n_features: int | None, time: str | None) -> xr.DataArray:
    if isinstance(data, da.Array):
        if np.isnan(data.shape).any():
            raise BigmixError("The Dask array's chunk sizes are unknown. Call its compute_chunk_sizes() first.")
    elif isinstance(data, str | bytes | dict) or hasattr(data, "__fspath__"):
        raise BigmixError(f"data must be an array or a Dataset, not a {type(data).__name__}. Open it with xarray.")
    else:
        try:
            data = plain(data)
        except ValueError as error:
            raise BigmixError(f"data is not a rectangular array: {error}") from None
    if data.ndim == 0:
        raise BigmixError(f"data must be an array or a Dataset, not a single {type(data.item()).__name__}.")
    if data.ndim == 1 and n_features in (None, 1):
        data = data[:, None]
    if time is None:
        dims = ["observation"] if data.ndim == 2 else [f"dim_{i}" for i in range(data.ndim - 1)]
    else:
        data = data[None] if data.ndim == 1 else data
        dims = [*(["sequence"] if data.ndim == 3 else [f"dim_{i}" for i in range(data.ndim - 2)]), time]
    return xr.DataArray(data, dims=[*dims, DEFAULT_FEATURE_DIM]).rename(None)


def is_table(data: Data) -> bool:
    """A pandas or Dask DataFrame, or a table of another library that can become one."""
    return not isinstance(data, xr.DataArray | xr.Dataset) and hasattr(data, "columns")


def _from_table(table: Any) -> xr.Dataset:
    if dask.is_dask_collection(table):
        return from_dask(table)
    return from_pandas(table if isinstance(table, pd.DataFrame) else table.to_pandas())


def is_bare(data: Data) -> bool:
    return not (isinstance(data, xr.DataArray | xr.Dataset) or hasattr(data, "columns") or hasattr(data, "to_frame"))


def as_dataset(data: Data, n_features: int | None, time: str | None) -> tuple[xr.Dataset, dict[str | None, Any]]:
    """The data as a Dataset, and the key there of each variable by its feature name.

    `time` names the axis before the features of a bare array, if it is one of sequences.
    """
    if is_bare(data):
        data = _bare_array(data, n_features, time)
    elif is_table(data):
        data = _from_table(data)
    elif not isinstance(data, xr.DataArray | xr.Dataset):
        data = _from_table(data.to_frame(_UNNAMED))[_UNNAMED].rename(data.name)
    if isinstance(data, xr.Dataset):
        return data, {str(key): key for key in data.data_vars}
    data = data.drop_vars([data.name], errors="ignore") if data.name not in data.dims else data
    # xarray names an unnamed array after its Dask graph, or after its place in a store.
    is_named = data.name not in (None, "__xarray_dataarray_variable__") and not (
        data.chunks is not None and data.name == data.data.name
    )
    return data.to_dataset(name=_UNNAMED), {str(data.name) if is_named else None: _UNNAMED}


def chosen_variables(dataset: xr.Dataset, keys: dict[str | None, Any], names: Sequence[str]) -> dict[str | None, Any]:
    offered: dict[str | None, Any] = {str(key): key for key in dataset.coords}
    offered.update(keys)
    if unknown := [name for name in names if name not in offered]:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(list(keys))}.")
    return {name: offered[name] for name in names}


def lazy_if_stored(variable: xr.Variable) -> xr.Variable:
    """A variable that was opened without Dask must not be loaded whole."""
    is_stored = {"source", "preferred_chunks"} & set(variable.encoding)
    if variable.chunks is not None or not is_stored or variable.nbytes < 2**20 or variable.dtype.kind not in "biuf":
        return variable.to_base_variable()
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = da.core.normalize_chunks(
        "auto",
        variable.shape,
        limit=2**25,
        dtype=variable.dtype,
        previous_chunks=tuple(min(preferred.get(dim, size), size) for dim, size in variable.sizes.items())
        if preferred
        else None,
    )
    return variable.to_base_variable().chunk(dict(zip(variable.dims, chunks, strict=True)))
