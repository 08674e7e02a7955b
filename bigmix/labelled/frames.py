"""pandas and Dask DataFrames as Datasets."""

from collections.abc import Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.schema import INDEX, TIME_ZONE

DEFAULT_FEATURE_DIM = "feature"
_NUMBERS = ("floating", "integer", "mixed-integer-float", "integer-na", "decimal", "boolean")


def _values(column: pd.Series, dtype: Any = None) -> Array:
    """A NumPy array, with NaN or None where the column has its own kind of missing value."""
    column = column.infer_objects() if dtype is None and column.dtype == object else column
    if isinstance(column.dtype, np.dtype):
        values = column.to_numpy()
    elif isinstance(column.dtype, pd.CategoricalDtype):
        values = np.asarray(column, None if pd.api.types.is_numeric_dtype(column.cat.categories) else object)
    elif isinstance(column.dtype, pd.PeriodDtype):
        values = column.dt.to_timestamp().to_numpy()
    elif column.dtype.kind == "M":
        column = column.astype("datetime64[us]") if str(column.dtype).startswith(("date32", "date64")) else column
        values = (column.dt.tz_convert(None) if column.dt.tz else column).to_numpy()
    elif column.dtype.kind in "biuf":
        has_gaps = column.hasnans or dtype == np.float64
        if has_gaps and dtype != np.float64 and column.dtype.kind in "iu" and (column.abs() > 2**53).any():
            return column.to_numpy(object, na_value=None)  # No float holds such ids.
        values = column.to_numpy(np.float64, na_value=np.nan) if has_gaps else column.to_numpy(column.dtype.numpy_dtype)
    else:
        values = column.to_numpy(object, na_value=None)
    return values if dtype is None else values.astype(dtype, copy=False)


def as_times(values: Any) -> Array | None:
    """Dates, periods or durations of any kind as NumPy's, in UTC; None for anything else."""
    if isinstance(values, pd.MultiIndex):
        return None
    column = pd.Series(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column, utc=True)
    return times if (times := _values(column)).dtype.kind in "mM" else None


def as_numbers(objects: Array) -> Array | None:
    """None unless all that are not missing are numbers."""
    is_missing = pd.isna(objects)
    if pd.api.types.infer_dtype(objects[~is_missing]) not in _NUMBERS:
        return None
    return np.where(is_missing, np.nan, objects).astype(np.float64)


def padded_lists(lengths: Array, values: Array, width: int) -> Array:
    """(lists, width), with NaN after each one's end."""
    limits.FEATURES.require(width)
    limits.PADDED_VALUES.require(len(lengths) * width)
    result = np.full((len(lengths), width), np.nan, np.result_type(values.dtype, np.float32))
    result[np.arange(width) < lengths[:, None]] = values
    return result


def _lists(column: Array) -> Array:
    """A column of lists of numbers as a matrix; any other as it is."""
    if column.dtype != object or not len(column) or isinstance(column[0], str):
        return column
    cells = column[is_there := ~pd.isna(column)]
    if not len(cells) or not all(isinstance(cell, list | np.ndarray) for cell in cells):
        return column
    lengths = np.zeros(len(column), int)
    lengths[is_there] = [len(cell) for cell in cells]
    try:
        values: Any = np.concatenate([*cells])
        values = as_numbers(values) if values.dtype == object else values
    except ValueError:
        return column
    is_flat = values is not None and values.ndim == 1 and values.dtype.kind in "biuf"
    return padded_lists(lengths, values, lengths.max()) if is_flat else column


def zone_of(variable: xr.Variable) -> Any:
    """Of times that were turned into UTC. They stay so if the zone's name cannot be read back."""
    if TIME_ZONE not in variable.attrs or variable.dtype.kind != "M":
        return None
    try:
        return pd.DatetimeTZDtype(tz=variable.attrs[TIME_ZONE]).tz
    except (KeyError, TypeError, ValueError):
        return "UTC"


def table_variables(dim: str, columns: Mapping[str, Any], zones: Mapping[str, Any]) -> dict[str, xr.Variable]:
    """A matrix's columns are features, along a dimension that is named by their number if there are several such."""
    is_plain = (
        len({each.shape[1] for each in columns.values() if each.ndim > 1}) == 1 and DEFAULT_FEATURE_DIM not in columns
    )
    return {
        name: xr.Variable(
            [dim, *(DEFAULT_FEATURE_DIM if is_plain else f"{DEFAULT_FEATURE_DIM}_{n}" for n in values.shape[1:])],
            values,
            {TIME_ZONE: str(zones[name])} if zones.get(name) else None,
        )
        for name, values in columns.items()
    }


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
        names = [None if name is None or name in frame.columns else str(name) for name in index.names]
        coords: Any = xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)
    else:
        coords = xr.Coordinates({dim: index.rename(dim)})
    given = {str(name): column for name, column in frame.items()}
    columns = {name: _lists(_values(column)) for name, column in given.items()}
    zones = {name: getattr(column.dtype, "tz", None) for name, column in given.items()}
    dataset = xr.Dataset(table_variables(dim, columns, zones), coords)
    dataset.encoding[INDEX] = dict(zip(list(coords)[-index.nlevels :], index.names, strict=True))
    return dataset


def _column_of(part: pd.DataFrame, name: Any, dtype: np.dtype) -> Array:
    return _values(part[name] if name in part.columns else part.index.to_series(), dtype)


def from_dask(frame: Any) -> xr.Dataset:
    """A Dask DataFrame does not know its partitions' lengths, so they are computed here."""
    _require_distinct(frame.columns)
    kinds = {
        name: getattr(kind, "categories", kind) for name, kind in frame.dtypes.items() if not isinstance(kind, np.dtype)
    }
    nullable = [name for name, kind in kinds.items() if getattr(kind, "dtype", kind).kind in "iu"]
    lengths, n_present = dask.compute(frame.map_partitions(len), frame[nullable].count() if nullable else {})
    whole, parts = [name for name in nullable if n_present[name] == lengths.sum()], frame.to_delayed()

    def lazy(name: Any, kind: Any) -> da.Array:
        values = kind.categories.dtype if isinstance(kind, pd.CategoricalDtype) else kind
        may_have_gaps = not isinstance(kind, np.dtype) and values.kind in "biuf"
        dtype = (
            np.dtype(np.float64) if may_have_gaps and name not in whole else _values(pd.Series([], dtype=kind)).dtype
        )
        columns = [dask.delayed(_column_of, pure=True)(part, name, dtype) for part in parts]
        return da.concatenate([da.from_delayed(c, (int(n),), dtype) for c, n in zip(columns, lengths, strict=True)])

    index = frame.index.name or "index"
    coords = {} if index in frame.columns else {str(index): lazy(index, frame.index.dtype)}
    columns = {str(name): lazy(name, kind) for name, kind in frame.dtypes.items()}
    zones = {str(name): getattr(kind, "tz", None) for name, kind in [(index, frame.index.dtype), *frame.dtypes.items()]}
    dataset = xr.Dataset(table_variables("row", columns, zones), table_variables("row", coords, zones))
    dataset.encoding[INDEX] = dict.fromkeys(coords, frame.index.name)
    return dataset
