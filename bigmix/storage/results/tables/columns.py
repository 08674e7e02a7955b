"""The Arrow type of each column of a stored table."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.data.pandas_types import zone_of
from bigmix.data.tabular.forms import ColumnForm, decoded_type, is_period, is_text, stored_type
from bigmix.data.tabular.pandas_frames import arrow_cells
from bigmix.data.tabular.table import column_type
from bigmix.errors import BigmixError
from bigmix.storage.results.tables.cells import inferred_cells, text_of


@dataclass(frozen=True)
class TableColumn:
    """A variable on its way into a table."""

    variable: xr.Variable
    source_type: pa.DataType | None
    """The type that its values had as a table's column. Times always have one, which tells their zone."""
    type: pa.DataType
    """The type in which it is stored."""
    may_have_gaps: bool = False
    """Whether it holds whole numbers that have a gap, or that came in a type of pandas that allows one."""

    @classmethod
    def of(cls, name: Hashable, variable: xr.Variable) -> Self:
        """Choose the stored type: from the type in the source table where that serves, and else from the values."""
        source = _source_column(variable)
        values = source.variable.to_base_variable()
        # Times in these units may be stored in another: Parquet has no seconds, and Spark refuses nanoseconds.
        may_change_unit = values.dtype.kind == "M" and _unit_of(values) in ("s", "ns")
        if source.type is None or is_period(source.type) or may_change_unit:
            return cls(values, source_type=_timestamp_type(values), type=_type_for_values(name, values))

        is_integer = pa.types.is_integer(decoded_type(source.type))
        may_have_gaps = is_integer and (values.dtype == object or _came_as_nullable_integers(variable))
        return cls(values, source.type, _type_for_column(source.type), may_have_gaps)


def _came_as_nullable_integers(variable: xr.Variable) -> bool:
    came_as = column_type(variable).pandas or variable.dtype
    return pd.api.types.is_extension_array_dtype(came_as) and pd.api.types.is_integer_dtype(came_as)


class _SourceColumn(NamedTuple):
    variable: xr.Variable
    type: pa.DataType | None
    """None if its NumPy type says all that is known."""


def _source_column(variable: xr.Variable) -> _SourceColumn:
    """Find the Arrow type that a variable came with, or that its pandas values have."""
    remembered = column_type(variable).arrow
    has_pandas_values = not isinstance(variable.dtype, np.dtype) or variable.dtype == object
    if remembered is None and has_pandas_values and variable.chunks is None and variable.ndim == 1:
        return _from_pandas(variable)
    return _SourceColumn(variable, remembered)


def _from_pandas(variable: xr.Variable) -> _SourceColumn:
    """Convert an index, or objects. What has no one type in Arrow, such as calendar dates, becomes text."""
    objects = np.asarray(variable.data, object)
    if pd.api.types.infer_dtype(objects) in ("string", "bytes", "empty"):
        return _SourceColumn(xr.Variable(variable.dims, objects, fastpath=True), None)

    cells = None
    if not isinstance(variable.dtype, np.dtype):
        cells = arrow_cells(pd.Series(variable.to_index()))
    if cells is None:
        cells = inferred_cells(objects)
    if cells is None:
        return _SourceColumn(xr.Variable(variable.dims, text_of(objects), fastpath=True), None)

    form = ColumnForm.of("", cells)
    return _SourceColumn(xr.Variable(variable.dims, form.exact(cells), form.attributes, fastpath=True), cells.type)


def _type_for_column(source_type: pa.DataType) -> pa.DataType:
    """Choose the stored type of a column that came from a table."""
    value_type = decoded_type(source_type)
    # Parquet keeps a dictionary only of text, and a later batch may have more words.
    if pa.types.is_dictionary(source_type) and is_text(value_type):
        return pa.dictionary(pa.int32(), pa.string(), source_type.ordered)
    if pa.types.is_null(value_type):  # It may be anything in a later batch, and text takes most.
        return pa.string()
    if isinstance(value_type, pa.BaseExtensionType):
        return value_type
    return stored_type(value_type)


def _type_for_values(name: Hashable, variable: xr.Variable) -> pa.DataType:
    """Choose the stored type of NumPy values."""
    kind = variable.dtype.kind
    if kind in "mM":
        return _type_for_times(variable)
    if kind in "biuf":
        return pa.from_numpy_dtype(variable.dtype)
    if kind in "TU":
        return pa.string()
    if kind == "S":
        return pa.binary()
    if kind != "O":
        raise BigmixError(f"A table cannot hold {name!r}, which is of type {variable.dtype}. Convert it, or drop it.")

    first_block = (0,) * variable.ndim
    examples = variable.data.blocks[first_block].compute() if variable.chunks else variable.values
    return pa.binary() if pd.api.types.infer_dtype(np.ravel(examples)) == "bytes" else pa.string()


def _type_for_times(variable: xr.Variable) -> pa.DataType:
    """Use nanoseconds, which Spark refuses, only for times that need them. Microseconds fit whatever is appended."""
    needs_nanoseconds = _unit_of(variable) == "ns" and _has_nanoseconds(variable)
    unit = "ns" if needs_nanoseconds else "us"
    if variable.dtype.kind == "m":
        return pa.duration(unit)
    return pa.timestamp(unit, zone_of(variable))


def _timestamp_type(variable: xr.Variable) -> pa.DataType | None:
    """Give the type of dates in their present unit and zone, or None for other values."""
    if variable.dtype.kind != "M":
        return None
    return pa.timestamp(_unit_of(variable), zone_of(variable))


def _unit_of(times: xr.Variable) -> str:
    return np.datetime_data(times.dtype)[0]


def _has_nanoseconds(variable: xr.Variable) -> bool:
    """Read the times, and tell whether any is not a whole number of microseconds."""
    if not variable.size:
        return False
    times = variable.data
    is_fine = (times.astype(np.int64) % 1000 != 0) & ~da.isnull(times)
    return bool(is_fine.any())
