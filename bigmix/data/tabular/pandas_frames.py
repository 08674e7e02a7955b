"""pandas DataFrames. Columns of NumPy's types are used as they are, and all others go through Arrow."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import as_numbers, spells_a_date, zone_name
from bigmix.data.tabular.forms import is_list_of_numbers
from bigmix.data.tabular.table import (
    ColumnType,
    MemoryTable,
    Table,
    require_distinct,
    with_column_origin,
)
from bigmix.data.tabular.use import ColumnUse
from bigmix.kernels.memory import Array
from bigmix.schema import DTYPE, INDEX


def _goes_through_arrow(dtype: object) -> bool:
    """Tell whether a dtype of pandas goes through Arrow. Text is quicker straight from pandas."""
    if isinstance(dtype, pd.CategoricalDtype):
        values = dtype.categories.dtype
        return _goes_through_arrow(values) or (isinstance(values, np.dtype) and values.kind in "biufmM")
    if isinstance(dtype, pd.ArrowDtype | pd.DatetimeTZDtype | pd.PeriodDtype):
        return True
    return not isinstance(dtype, np.dtype | pd.SparseDtype) and pd.api.types.is_numeric_dtype(dtype)


def arrow_cells(column: pd.Series) -> pa.Array | None:
    """Convert a column to Arrow, or give None if its dtype does not go through Arrow."""
    if not _goes_through_arrow(column.dtype):
        return None
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return pa.array(column.dt.tz_convert("UTC")).cast(pa.timestamp(column.dt.unit, zone_name(column.dt.tz)))
    return pa.array(column)


def _exact_objects(column: pd.Series) -> Array:
    """Give a column's values in a NumPy type if all of them have it, and otherwise as objects.

    Whole numbers beside a gap or a fraction stay objects, since floats would lose their digits.
    """
    if column.dtype != object:
        return column.to_numpy(object, na_value=None)

    inferred = column.infer_objects()
    is_exact = inferred.dtype.kind in "biumM" or pd.api.types.infer_dtype(column) == "floating"
    if is_exact and isinstance(inferred.dtype, np.dtype):
        return inferred.to_numpy()
    return column.to_numpy()


def _lists(objects: Array) -> pa.Array | None:
    """Convert lists of numbers to Arrow, or give None if the objects are anything else."""
    # For a list, `isna` gives an array.
    first = next((cell for cell in objects if pd.isna(cell) is not True), None)
    if not isinstance(first, list | np.ndarray):
        return None
    try:
        cells = pa.array(objects, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return None
    return cells if is_list_of_numbers(cells.type) else None


class _ObjectTable(Table):
    """The columns that only Python's objects hold."""

    def __init__(self, columns: dict[str, pd.Series]) -> None:
        self._dtypes = {name: column.dtype for name, column in columns.items()}
        self._values = {name: _exact_objects(column) for name, column in columns.items()}

    def exact(self, name: str, dim: Hashable) -> xr.Variable:
        dtype = self._dtypes[name]
        values = self._values[name]
        encoding = {}
        if isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
            encoding[DTYPE] = ColumnType(pandas=dtype)
        elif values.dtype == object and pd.api.types.infer_dtype(values) == "bytes":
            encoding[DTYPE] = ColumnType(pa.binary())
        return xr.Variable((dim,), values, encoding=encoding, fastpath=True)

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        converted = {name: as_numbers(self._values[name]) for name in names if self._values[name].dtype == object}
        return {name: values for name, values in converted.items() if values is not None}

    def variables(self, dim: str) -> dict[str, xr.Variable]:
        return {name: with_column_origin(self.exact(name, dim), self, name) for name in self._values}


def _index_coordinates(frame: pd.DataFrame) -> xr.Coordinates:
    """Make coordinates of a frame's index, under names that no column has."""
    index = frame.index
    is_multiple = isinstance(index, pd.MultiIndex)
    dim = _free_name(index.name, frame)
    if dim is None:
        dim = "index"
    while dim in frame.columns or (is_multiple and dim in index.names):
        dim += "_"

    if not is_multiple:
        return xr.Coordinates({dim: index.rename(dim)})
    names = [_free_name(name, frame) for name in index.names]
    return xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)


def _free_name(name: Hashable, frame: pd.DataFrame) -> str | None:
    """Give the name of an index as text, or None if it has none or a column has the same."""
    if name is None or name in frame.columns:
        return None
    return str(name)


def _variables_of(columns: Mapping[str, pd.Series], dim: str, exact: Collection[str] | None) -> dict[str, xr.Variable]:
    """Convert each column in one of three ways: as NumPy holds it, through Arrow, or as Python's objects."""
    variables = {}
    arrow_columns = {}
    arrow_dtypes = {}
    object_columns = {}
    for name, column in columns.items():
        if isinstance(column.dtype, pd.SparseDtype):
            column = column.sparse.to_dense()
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            variables[name] = xr.Variable((dim,), column.to_numpy(), fastpath=True)
            continue

        cells = _lists(column.to_numpy()) if column.dtype == object else arrow_cells(column)
        if cells is None:
            object_columns[name] = column
        else:
            arrow_columns[name] = cells
            arrow_dtypes[name] = column.dtype

    variables |= MemoryTable(arrow_columns, dtypes=arrow_dtypes).variables(dim, exact)
    variables |= _ObjectTable(object_columns).variables(dim)
    return variables


def date_columns(frame: pd.DataFrame) -> Iterator[str]:
    """Name the columns that hold dates or periods. Of objects and text, the first decides."""
    for position, (label, dtype) in enumerate(frame.dtypes.items()):
        first = frame.iat[0, position] if len(frame) and dtype.kind in "OU" else None
        if dtype.kind == "M" or hasattr(first, "month") or spells_a_date(first):
            yield str(label)


def from_pandas(frame: pd.DataFrame, use: ColumnUse) -> xr.Dataset:
    """Make a Dataset of the columns in use, along the frame's index."""
    require_distinct(frame.columns)
    coords = _index_coordinates(frame)
    (dim,) = map(str, coords.dims)
    names = [str(label) for label in frame.columns]
    needed = set(use.needed(names + [str(name) for name in coords], date_columns(frame)))

    columns = {name: column for name, (_, column) in zip(names, frame.items(), strict=True) if name in needed}
    variables = _variables_of(columns, dim, use.exact_among(names))

    dataset = xr.Dataset({name: variables[name] for name in columns}, coords)
    levels = list(coords)[-frame.index.nlevels :]  # A MultiIndex has one more coordinate, for the whole.
    dataset.encoding[INDEX] = dict(zip(levels, frame.index.names, strict=True))
    return dataset
