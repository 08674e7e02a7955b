"""Every kind of input as named xarray variables."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.stored import plain
from bigmix.data.missing.masking import auxiliaries, with_doubtful_ranges
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM, DEFAULT_TIME, as_times
from bigmix.data.tabular.dask_frames import from_dask
from bigmix.data.tabular.pandas_frames import from_pandas
from bigmix.data.tabular.streams import from_stream, is_stream
from bigmix.data.tabular.use import AS_NUMBERS, ColumnUse
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array

Data = Any
"""A DataArray, a Dataset, any library's table, a NumPy or Dask array, or a list of sequences."""

SEQUENCE_DIM = "sequence"
_UNNAMED = "__unnamed__"
# A stored variable of at least _LEAST_LAZY_BYTES is read lazily, in chunks of about _LAZY_CHUNK_BYTES.
_LEAST_LAZY_BYTES = 2**20
_LAZY_CHUNK_BYTES = 2**25

Keys = dict[str | None, Hashable]
"""The key in a Dataset of each variable, by the name that a model knows it by. A bare array has no name."""


def _bare_values(data: Data) -> Array | da.Array:
    """Make an array of known shape, with NaN or None for masked entries."""
    if isinstance(data, da.Array):
        return data.copy().compute_chunk_sizes() if np.isnan(data.shape).any() else data
    if isinstance(data, str | bytes | dict) or hasattr(data, "__fspath__"):
        raise BigmixError(
            f"data must be an array or a Dataset, not a {type(data).__name__}. Open a path with bm.open_data."
        )
    try:
        has_masks = isinstance(data, list | tuple) and any(map(np.ma.is_masked, data))
        return plain(np.ma.asarray(data) if has_masks else data)
    except ValueError as error:
        raise BigmixError(f"data is not a rectangular array: {error}") from None


def _leading_dims(count: int, if_single: str) -> list[str]:
    return [if_single] if count == 1 else [f"dim_{axis}" for axis in range(count)]


def _bare_array(data: Data, n_features: int | None, time: str | None) -> xr.DataArray:
    """Name the axes of an array. The last holds the features, and the one before it any `time`."""
    values = _bare_values(data)
    if values.ndim == 0:
        raise BigmixError(f"data must be an array or a Dataset, not a single {type(values.item()).__name__}.")
    if values.ndim == 1 and n_features in (None, 1):
        values = values[:, None]

    if time is None:
        dims = _leading_dims(values.ndim - 1, "observation")
    else:
        if values.ndim == 1:
            values = values[None]
        dims = [*_leading_dims(values.ndim - 2, SEQUENCE_DIM), time]

    array = xr.DataArray(values, dims=[*dims, DEFAULT_FEATURE_DIM])
    array.name = None  # xarray would name it after its Dask graph.
    return array


def _are_sequences(parts: Sequence[Data], in_time: bool, n_features: int | None) -> bool:
    """Tell whether the parts are sequences that must be joined, and not the rows or the layers of one array.

    Those of a mixture must be (rows, features), and differ in length.
    """
    if not all(isinstance(part, list | tuple) or (hasattr(part, "shape") and part.ndim) for part in parts):
        return False
    if len({len(part) for part in parts}) > 1:
        return in_time or np.ndim(parts[0][:1]) == 2
    if not in_time or len(parts[0]) < 2 or np.ndim(parts[0][:1]) != 1:
        return False
    if n_features is not None:
        return n_features == 1
    return hasattr(parts[0], "shape")  # Nested lists are how a matrix is written.


def _dates_of(parts: Sequence[Data]) -> Array | None:
    """Join the dates along the first dimension of some DataArrays, if all have them."""
    indexes = [part.indexes.get(part.dims[0]) if isinstance(part, xr.DataArray) else None for part in parts]
    if not all(isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex) for index in indexes):
        return None
    return np.concatenate([as_times(index) if isinstance(index, pd.DatetimeIndex) else index for index in indexes])


def _joined_arrays(parts: Sequence[Data], in_time: bool) -> xr.DataArray:
    arrays = [_bare_array(part, None, None).data for part in parts if len(part)]
    if len({array.shape[1:] for array in arrays}) > 1 or arrays[0].ndim != 2:
        raise BigmixError("The sequences of a list must each be (steps, features), with the same features.")
    ids = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    coords = {SEQUENCE_DIM: ("observation", ids)}
    dates = _dates_of(parts) if in_time else None
    if dates is not None:
        coords[DEFAULT_TIME] = ("observation", dates)
    return xr.DataArray(np.concatenate(arrays), coords, ("observation", DEFAULT_FEATURE_DIM))


def joined_sequences(data: Data, in_time: bool, n_features: int | None) -> Data | None:
    """Join a list of sequences into one long table, or else give None. `n_features` is a model's, if there is one."""
    is_object_array = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1
    parts = list(data) if is_object_array else data
    if not isinstance(parts, list | tuple) or not parts:
        return None

    are_series = in_time and all(isinstance(part, pd.Series) for part in parts)
    are_tables = all(isinstance(part, pd.DataFrame) for part in parts)
    if are_tables and any(set(part.columns) != set(parts[0].columns) for part in parts):
        raise BigmixError("The tables of a list must have the same features.")
    if are_series or are_tables:
        return pd.concat(parts, keys=range(len(parts)), names=[SEQUENCE_DIM])

    if any(isinstance(part, xr.Dataset) for part in parts):
        raise BigmixError("A list holds arrays or tables, not Datasets. Join them with xr.concat, or use to_dataframe.")
    return _joined_arrays(parts, in_time) if _are_sequences(parts, in_time, n_features) else None


def is_table(data: Data) -> bool:
    """Tell whether it is a pandas or Dask DataFrame, or any library's table that gives a stream of Arrow's batches."""
    if isinstance(data, xr.DataArray | xr.Dataset) or hasattr(type(data), "to_frame"):
        return False
    return hasattr(type(data), "columns") or is_stream(data)


def is_bare(data: Data) -> bool:
    """Tell whether it has no names: whether it is none of xarray's objects, nor a table or a series."""
    return not (isinstance(data, xr.DataArray | xr.Dataset) or is_table(data) or hasattr(data, "to_frame"))


def _from_table(table: Data, use: ColumnUse) -> xr.Dataset:
    if isinstance(table, pd.DataFrame):
        return from_pandas(table, use)
    if dask.is_dask_collection(table):
        return from_dask(table, use)
    if is_stream(table):
        return from_stream(table, use)
    return from_pandas(table.to_pandas(), use)


def read_once(data: Data, use: ColumnUse) -> Data:
    """Open a table for a call that looks at it more than once.

    A second reading would find a stream used up, and might get the rows of a lazy merge in another order.
    """
    return _from_table(data, use) if is_table(data) and not isinstance(data, pd.DataFrame) else data


def _as_xarray(data: Data, n_features: int | None, time: str | None, use: ColumnUse) -> xr.DataArray | xr.Dataset:
    if isinstance(data, xr.DataArray | xr.Dataset):
        return data
    if is_table(data):
        return _from_table(data, use)
    if hasattr(data, "to_frame"):
        return _from_table(data.to_frame(_UNNAMED), AS_NUMBERS)[_UNNAMED].rename(data.name)
    return _bare_array(data, n_features, time)


def _users_name(array: xr.DataArray) -> str | None:
    """Give an array's name, unless xarray made it up from its Dask graph or from its place in a store."""
    if array.name in (None, "__xarray_dataarray_variable__"):
        return None
    if array.chunks is not None and array.name == array.data.name:
        return None
    return str(array.name)


def as_dataset(
    data: Data, n_features: int | None, time: str | None, use: ColumnUse = AS_NUMBERS
) -> tuple[xr.Dataset, Keys]:
    """Open any data as a Dataset, and give the key there of each variable.

    `time` names the axis before the features of a bare array, if it is one of sequences.
    """
    labelled = _as_xarray(data, n_features, time, use)
    if isinstance(labelled, xr.Dataset):
        auxiliary = auxiliaries(labelled)
        dataset = with_doubtful_ranges(labelled.set_coords(auxiliary) if auxiliary else labelled)
        return dataset, {str(key): key for key in dataset.data_vars}

    # A coordinate that was picked from a Dataset has itself among its coordinates.
    if labelled.name in labelled.coords and labelled.name not in labelled.dims:
        labelled = labelled.drop_vars([labelled.name])
    return labelled.to_dataset(name=_UNNAMED), {_users_name(labelled): _UNNAMED}


def with_time_dim(data: Data, time: str) -> Data:
    """Make a dimension of a scalar time, which a single step, such as one day's file, may have."""
    is_scalar = isinstance(data, xr.DataArray | xr.Dataset) and time in data.coords and not data[time].ndim
    return data.expand_dims(time) if is_scalar else data


def chosen_variables(dataset: xr.Dataset, keys: Keys, names: Sequence[str]) -> Keys:
    """Look up the keys of some variables, which may be coordinates."""
    offered: Keys = {str(key): key for key in dataset.coords}
    offered.update(keys)
    unknown = [name for name in names if name not in offered]
    if unknown:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(list(keys))}.")
    return {name: offered[name] for name in names}


def lazy_if_stored(variable: xr.Variable) -> xr.Variable:
    """Chunk a large variable of numbers that was opened without Dask, so that it is not loaded whole."""
    base = variable.to_base_variable()
    is_stored = "source" in variable.encoding or "preferred_chunks" in variable.encoding
    if not is_stored or variable.chunks is not None:
        return base
    if variable.nbytes < _LEAST_LAZY_BYTES or variable.dtype.kind not in "biuf":
        return base

    stored_chunks = None
    preferred = variable.encoding.get("preferred_chunks")
    if preferred:
        stored_chunks = tuple(min(preferred.get(dim, size), size) for dim, size in variable.sizes.items())
    chunks = da.core.normalize_chunks(
        "auto", variable.shape, limit=_LAZY_CHUNK_BYTES, dtype=variable.dtype, previous_chunks=stored_chunks
    )
    return base.chunk(dict(zip(variable.dims, chunks, strict=True)))
