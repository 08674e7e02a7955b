"""A table as a Dataset whose variables remember their columns.

A column has two views. The *exact* one is for ids, times and kept columns, and the *numbers* are for features and
covariates. A variable shows one of them, and gives the other for as long as its values have not been replaced.
"""

import json
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import pyarrow as pa
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.data.tabular.forms import Cells, ColumnForm, decoded_type
from bigmix.errors import BigmixError, listing
from bigmix.schema import DTYPE, NUMBERS

ROW = "row"
UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
"""What pandas and Dask call an index with no name, once it is a column."""

_ORIGIN = "bigmix_column"


@dataclass(frozen=True)
class ColumnType:
    """What a variable was as a table's column, so that it can become that again."""

    arrow: pa.DataType | None = None
    pandas: object = None
    """Its dtype, if it came from a DataFrame and NumPy has none like it."""

    @property
    def is_whole(self) -> bool:
        return self.arrow is not None and pa.types.is_integer(decoded_type(self.arrow))


def column_type(variable: xr.Variable) -> ColumnType:
    return variable.encoding.get(DTYPE, ColumnType())


class Table(ABC):
    """The source of some variables, which gives either view of each of its columns."""

    @abstractmethod
    def exact(self, name: str, dim: Hashable) -> xr.Variable:
        """Give the exact view of a column, along `dim`."""

    @abstractmethod
    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """Give the view as numbers of several columns, so that they can share a read. One that has none is left out."""

    def matrices(self, names: Sequence[str]) -> list[Column] | None:
        """Give the numbers of columns of one type side by side in few arrays, or None if that would gain nothing."""
        return None


@dataclass(frozen=True, eq=False)
class ColumnOrigin:
    """The column that a variable came from, and the values that it showed then."""

    table: Table
    name: str
    shown: Column

    def __deepcopy__(self, _: object) -> "ColumnOrigin":
        """Share the table, which never changes, when xarray copies an encoding."""
        return self

    def __repr__(self) -> str:
        return f"<the column {self.name!r}>"


def with_column_origin(variable: xr.Variable, table: Table, name: str) -> xr.Variable:
    """Mark a variable, in place, as a view of a table's column."""
    variable.encoding[_ORIGIN] = ColumnOrigin(table, name, variable.data)
    return variable


def column_origin(variable: xr.Variable) -> ColumnOrigin | None:
    """Give the column that a variable shows, or None if it has none, or a row has moved or a value has changed."""
    origin = variable.encoding.get(_ORIGIN)
    if origin is None:
        return None

    if isinstance(origin.shown, da.Array):
        is_unchanged = getattr(variable.data, "name", None) == origin.shown.name
    else:
        is_unchanged = variable.data is origin.shown
    return origin if is_unchanged else None


def exact_view(variable: xr.Variable) -> xr.Variable:
    """Give the exact view of a table's column. Any other variable is exact as it is."""
    origin = column_origin(variable)
    if origin is None:
        return variable
    return origin.table.exact(origin.name, variable.dims[0])


def number_views(variables: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
    """Give the view as numbers of each variable that is a table's column of numbers."""
    by_table: dict[Table, dict[Hashable, str]] = {}
    for key, variable in variables.items():
        origin = column_origin(variable)
        if origin is not None:
            by_table.setdefault(origin.table, {})[key] = origin.name

    views = {}
    for table, names in by_table.items():
        numbers = table.numbers(list(names.values()))
        for key, name in names.items():
            variable = variables[key]
            if name in numbers and numbers[name].ndim == variable.ndim:
                view = xr.Variable(variable.dims, numbers[name], dict(variable.attrs))
                view.attrs.pop(NUMBERS, None)
                views[key] = with_column_origin(view, table, name)
    return views


def require_distinct(names: Iterable[Hashable]) -> None:
    repeated = [name for name, count in Counter(map(str, names)).items() if count > 1]
    if repeated:
        raise BigmixError(f"The table has two columns named {listing(repeated)}. Rename one.")


def row_dim(names: Collection[Hashable]) -> str:
    """Name the dimension of the rows, so that no column has its name."""
    dim = ROW
    while dim in names:
        dim += "_"
    return dim


def list_dims(widths: Collection[int], names: Collection[Hashable]) -> dict[int, str]:
    """Name the dimension of the features for each width of list. If there are several, the names have the widths."""
    if len(set(widths)) == 1 and DEFAULT_FEATURE_DIM not in names:
        return dict.fromkeys(widths, DEFAULT_FEATURE_DIM)
    return {width: f"{DEFAULT_FEATURE_DIM}_{width}" for width in widths}


class ArrowTable(Table):
    """A table whose columns are Arrow's, in memory or not."""

    def __init__(self, forms: Iterable[ColumnForm], dtypes: Mapping[str, object] | None = None) -> None:
        self.forms = {form.name: form for form in forms}
        self._dtypes = dtypes or {}

    @abstractmethod
    def _exact_values(self, name: str) -> Column: ...

    def exact(self, name: str, dim: Hashable) -> xr.Variable:
        form = self.forms[name]
        if form.fault:
            raise BigmixError(form.fault)
        return self._exact_variable(name, dim)

    def _exact_variable(self, name: str, dim: Hashable) -> xr.Variable:
        form = self.forms[name]
        values = self._exact_values(name)
        attrs = form.attributes
        if values.dtype == object and form.holds_numbers and form.width is None:
            attrs[NUMBERS] = 1
        dtype = ColumnType(form.type, self._dtypes.get(name))
        # With fastpath, xarray leaves objects as they are, and does not look for dates among them.
        return xr.Variable((dim,), values, attrs, {DTYPE: dtype}, fastpath=True)

    def variables(self, dim: str, exact: Collection[str] | None) -> dict[str, xr.Variable]:
        """Give a variable for each column.

        The columns named in `exact` show their exact view, and all columns do if it is None. The others show their
        numbers, if they hold any. A column of lists of numbers always shows its numbers.
        """
        as_numbers = [
            name
            for name, form in self.forms.items()
            if form.width is not None or (exact is not None and name not in exact)
        ]
        numbers = self.numbers(as_numbers)
        feature_dims = list_dims([values.shape[1] for values in numbers.values() if values.ndim > 1], self.forms)

        variables = {}
        for name in self.forms:
            if name in numbers:
                dims = [dim, *(feature_dims[width] for width in numbers[name].shape[1:])]
                variable = xr.Variable(dims, numbers[name], self.forms[name].attributes)
            else:
                variable = self._exact_variable(name, dim)
            variables[name] = with_column_origin(variable, self, name)
        return variables


class MemoryTable(ArrowTable):
    """A table whose columns are in memory. Their forms are found from their cells, unless they are passed."""

    def __init__(
        self,
        columns: Mapping[str, Cells],
        forms: Iterable[ColumnForm] | None = None,
        dtypes: Mapping[str, object] | None = None,
    ) -> None:
        if forms is None:
            forms = [ColumnForm.of(name, cells) for name, cells in columns.items()]
        super().__init__(forms, dtypes)
        self._columns = columns

    def _exact_values(self, name: str) -> Column:
        return self.forms[name].exact(self._columns[name])

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        forms = (self.forms[name] for name in names)
        return {form.name: form.numbers(self._columns[form.name]) for form in forms if form.holds_numbers}


class CountedIndex(NamedTuple):
    """A named RangeIndex of pandas."""

    name: str
    numbers: range


@dataclass(frozen=True)
class PandasIndex:
    """What Arrow's schema says of the index of the DataFrame that a table was."""

    columns: tuple[str, ...] = ()
    counted: CountedIndex | None = None
    """A named RangeIndex, which Arrow describes in the schema and does not store as a column."""

    @classmethod
    def of(cls, schema: pa.Schema, n_rows: int | None) -> "PandasIndex":
        metadata = schema.metadata or {}
        # Each entry is the name of a column, or describes a range.
        entries = json.loads(metadata.get(b"pandas", b"{}")).get("index_columns", ())
        columns = tuple(entry for entry in entries if isinstance(entry, str) and entry in schema.names)
        named_ranges = [entry for entry in entries if isinstance(entry, dict) and entry.get("name") is not None]

        for entry in named_ranges:
            name = str(entry["name"])
            if name in schema.names:
                continue
            numbers = range(entry["start"], entry["stop"], entry["step"])
            # The entry outlasts slicing and concatenating, after which it no longer describes the table's rows.
            if len(numbers) == n_rows:
                return cls(columns, CountedIndex(name, numbers))
        return cls(columns)


def dataset_of(variables: Mapping[str, xr.Variable], coordinates: Collection[str] = ()) -> xr.Dataset:
    """Make a Dataset of a table's columns. An index with no name is kept only if it holds times, as `index`."""
    data: dict[str, xr.Variable] = {}
    coords: dict[str, xr.Variable] = {}
    for name, variable in variables.items():
        if UNNAMED_INDEX.fullmatch(name):
            if variable.dtype.kind in "mM":
                is_taken = "index" in variables or "index" in coords
                index_name = name.strip("_") if is_taken else "index"
                coords[index_name] = variable
        elif name in coordinates:
            coords[name] = variable
        else:
            data[name] = variable
    return xr.Dataset(data, xr.Coordinates(coords, indexes={}))
