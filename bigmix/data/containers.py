"""Every kind of input as named xarray variables."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.stored import plain
from bigmix.data.missing.masking import auxiliaries, with_doubtful_ranges
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.data.tabular.dask_frames import from_dask
from bigmix.data.tabular.pandas_frames import from_pandas
from bigmix.data.tabular.streams import from_stream, is_stream
from bigmix.data.tabular.use import AS_NUMBERS, ColumnUse
from bigmix.errors import BigmixError, listing

Data = Any
"""A DataArray, a Dataset, any library's table, a NumPy or Dask array, or a list of sequences."""

SEQUENCE_DIM = "sequence"
_UNNAMED = "__unnamed__"


def _bare_array(data: Any, n_features: int | None, time: str | None) -> xr.DataArray:
    if isinstance(data, da.Array):
        data = data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data
    elif isinstance(data, str | bytes | dict) or hasattr(data, "__fspath__"):
        raise BigmixError(
            f"data must be an array or a Dataset, not a {type(data).__name__}. Open a path with bm.open_data."
        )
    else:
        try:
            has_masks = isinstance(data, list | tuple) and any(map(np.ma.is_masked, data))
            data = plain(np.ma.asarray(data) if has_masks else data)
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


def joined_sequences(data: Data, in_time: bool) -> Data | None:
    """A list of tables or series, or of arrays that differ in length, as one long table; None for anything else."""
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1:
        data = list(data)
    if not isinstance(data, list | tuple) or not data:
        return None
    if in_time and all(isinstance(part, pd.Series) for part in data):
        return pd.concat(data, keys=range(len(data)), names=[SEQUENCE_DIM])
    if all(isinstance(part, pd.DataFrame) for part in data):
        if any(set(part.columns) != set(data[0].columns) for part in data):
            raise BigmixError("The tables of a list must have the same features.")
        return pd.concat(data, keys=range(len(data)), names=[SEQUENCE_DIM])
    if any(isinstance(part, xr.Dataset) for part in data):
        raise BigmixError("A list holds arrays or tables, not Datasets. Join them with xr.concat, or use to_dataframe.")
    if not all((hasattr(part, "shape") and part.ndim) or isinstance(part, list | tuple) for part in data):
        return None
    if len({len(part) for part in data}) == 1 or not (in_time or np.ndim(data[0][:1]) == 2):
        return None
    parts = [_bare_array(part, None, None).data for part in data if len(part)]
    if len({part.shape[1:] for part in parts}) > 1 or parts[0].ndim != 2:
        raise BigmixError("The sequences of a list must each be (steps, features), with the same features.")
    ids = np.repeat(np.arange(len(data)), [len(part) for part in data])
    return xr.DataArray(
        np.concatenate(parts), {SEQUENCE_DIM: ("observation", ids)}, ("observation", DEFAULT_FEATURE_DIM)
    )


def is_table(data: Data) -> bool:
    """A pandas or Dask DataFrame, or a table of any library that gives a stream of Arrow's batches."""
    if isinstance(data, xr.DataArray | xr.Dataset) or hasattr(type(data), "to_frame"):
        return False
    return hasattr(type(data), "columns") or is_stream(data)


def _from_table(table: Data, use: ColumnUse) -> xr.Dataset:
    if isinstance(table, pd.DataFrame):
        return from_pandas(table, use)
    if dask.is_dask_collection(table):
        return from_dask(table, use)
    return from_stream(table, use) if is_stream(table) else from_pandas(table.to_pandas(), use)


def read_once(data: Data, use: ColumnUse) -> Data:
    """For a call that looks at its data more than once. A stream would be used up, and a merge in another order."""
    return _from_table(data, use) if is_table(data) and not isinstance(data, pd.DataFrame) else data


def is_bare(data: Data) -> bool:
    return not (isinstance(data, xr.DataArray | xr.Dataset) or is_table(data) or hasattr(data, "to_frame"))


def as_dataset(
    data: Data, n_features: int | None, time: str | None, use: ColumnUse = AS_NUMBERS
) -> tuple[xr.Dataset, dict[str | None, Any]]:
    """The data as a Dataset, and the key there of each variable by its feature name.

    `time` names the axis before the features of a bare array, if it is one of sequences.
    """
    if is_bare(data):
        data = _bare_array(data, n_features, time)
    elif is_table(data):
        data = _from_table(data, use)
    elif not isinstance(data, xr.DataArray | xr.Dataset):
        data = _from_table(data.to_frame(_UNNAMED), AS_NUMBERS)[_UNNAMED].rename(data.name)
    if isinstance(data, xr.Dataset):
        data = with_doubtful_ranges(data.set_coords(names) if (names := auxiliaries(data)) else data)
        return data, {str(key): key for key in data.data_vars}
    data = data.drop_vars([data.name], errors="ignore") if data.name not in data.dims else data
    # xarray names an unnamed array after its Dask graph, or after its place in a store.
    is_named = data.name not in (None, "__xarray_dataarray_variable__") and not (
        data.chunks is not None and data.name == data.data.name
    )
    return data.to_dataset(name=_UNNAMED), {str(data.name) if is_named else None: _UNNAMED}


def with_time_dim(data: Data, time: str) -> Data:
    """A single step, such as one day's file, may have its time as a scalar."""
    is_scalar = isinstance(data, xr.DataArray | xr.Dataset) and time in data.coords and not data[time].ndim
    return data.expand_dims(time) if is_scalar else data


def chosen_variables(dataset: xr.Dataset, keys: dict[str | None, Any], names: Sequence[str]) -> dict[str | None, Any]:
    offered: dict[str | None, Any] = {str(key): key for key in dataset.coords}
    offered.update(keys)
    if unknown := [name for name in names if name not in offered]:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(list(keys))}.")
    return {name: offered[name] for name in names}


def lazy_if_stored(variable: xr.Variable) -> xr.Variable:
    """A variable that was opened without Dask must not be loaded whole."""
    is_stored = {"source", "preferred_chunks"} & set(variable.encoding)
    if not is_stored or variable.chunks is not None or variable.nbytes < 2**20 or variable.dtype.kind not in "biuf":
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
