"""pandas and Dask DataFrames as Datasets."""

from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array


def _values(column: pd.Series, dtype: Any = None) -> Array:
    """A NumPy array, with NaN or None where the column has its own kind of missing value."""
    column = column.infer_objects() if dtype is None else column
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = np.asarray(column, None if pd.api.types.is_numeric_dtype(column.cat.categories) else object)
    elif isinstance(column.dtype, pd.PeriodDtype):
        values = column.dt.to_timestamp().to_numpy()
    elif column.dtype.kind == "M":
        values = (column.dt.tz_convert(None) if column.dt.tz else column).to_numpy()
    elif isinstance(column.dtype, np.dtype):
        values = column.to_numpy()
    elif column.dtype.kind in "biuf":
        has_gaps = column.hasnans or dtype == np.float64
        values = column.to_numpy(np.float64, na_value=np.nan) if has_gaps else column.to_numpy(column.dtype.numpy_dtype)
    else:
        values = column.to_numpy(object, na_value=None)
    return values if dtype is None else values.astype(dtype, copy=False)


def _require_distinct(columns: pd.Index) -> None:
    if columns.has_duplicates:
        raise BigmixError(f"The table has two columns named {listing(columns[columns.duplicated()])}. Rename one.")


def from_pandas(frame: pd.DataFrame) -> xr.Dataset:
    _require_distinct(frame.columns)
    index = frame.index
    dim = "index" if index.name is None or index.name in frame.columns else str(index.name)
    while dim in frame.columns or (isinstance(index, pd.MultiIndex) and dim in index.names):
        dim += "_"
    if isinstance(index, pd.MultiIndex):
        names = [None if name in frame.columns else name for name in index.names]
        coords: Any = xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)
    else:
        coords = {dim: index.rename(dim)}
    return xr.Dataset({str(name): (dim, _values(column)) for name, column in frame.items()}, coords)


def _column_of(part: pd.DataFrame, name: Any, dtype: np.dtype) -> Array:
    return _values(part[name] if name in part.columns else part.index.to_series(), dtype)


def from_dask(frame: Any) -> xr.Dataset:
    """A Dask DataFrame does not know its partitions' lengths, so they are computed here."""
    _require_distinct(frame.columns)
    lengths, parts = frame.map_partitions(len).compute(), frame.to_delayed()

    def lazy(name: Any, kind: Any) -> tuple[str, da.Array]:
        may_have_gaps = not isinstance(kind, np.dtype) and kind.kind in "biuf"
        dtype = np.dtype(np.float64) if may_have_gaps else _values(pd.Series([], dtype=kind)).dtype
        columns = [dask.delayed(_column_of, pure=True)(part, name, dtype) for part in parts]
        return "row", da.concatenate(
            [da.from_delayed(c, (int(n),), dtype) for c, n in zip(columns, lengths, strict=True)]
        )

    index = frame.index.name or "index"
    coords = {} if index in frame.columns else {str(index): lazy(index, frame.index.dtype)}
    return xr.Dataset({str(name): lazy(name, kind) for name, kind in frame.dtypes.items()}, coords)
