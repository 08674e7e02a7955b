"""A table as a Dataset whose variables remember their columns.

A column has two views. The *exact* one is for ids, times and kept columns, and the *numbers* are for features and
covariates. A variable shows one of them, and gives the other for as long as its values have not been replaced.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.data.tabular.forms import Cells, Form, decoded_type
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
    @abstractmethod
    def exact(self, name: str, dim: Hashable) -> xr.Variable: ...

    @abstractmethod
    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """Of those that hold numbers. They are asked for together, so that they can be read together."""

    def matrices(self, names: Sequence[str]) -> list[Column] | None:
        """The numbers of columns of one type, side by side in few arrays. None if that would gain nothing."""
        return None


@dataclass(frozen=True, eq=False)
class ColumnOrigin:
    table: Table
    name: str
    shown: Column

    def __deepcopy__(self, _: object) -> "ColumnOrigin":
        """xarray copies encodings, and the table never changes."""
        return self

    def __repr__(self) -> str:
        return f"<the column {self.name!r}>"


def with_column_origin(variable: xr.Variable, table: Table, name: str) -> xr.Variable:
    variable.encoding[_ORIGIN] = ColumnOrigin(table, name, variable.data)
    return variable


def column_origin(variable: xr.Variable) -> ColumnOrigin | None:
    """None unless the variable is a table's column, with no row moved and no value changed."""
    origin = variable.encoding.get(_ORIGIN)
    if origin is None:
        return None
    if isinstance(origin.shown, da.Array):
        return origin if getattr(variable.data, "name", None) == origin.shown.name else None
    return origin if variable.data is origin.shown else None


def exact_view(variable: xr.Variable) -> xr.Variable:
    origin = column_origin(variable)
    return variable if origin is None else origin.table.exact(origin.name, variable.dims[0])


def number_views(variables: Mapping[Hashable, xr.Variable]) -> dict[Hashable, xr.Variable]:
    """Of those that are columns of numbers."""
    by_table: dict[Table, dict[Hashable, str]] = {}
    for key, variable in variables.items():
        if origin := column_origin(variable):
            by_table.setdefault(origin.table, {})[key] = origin.name

    views = {}
    for table, names in by_table.items():
        numbers = table.numbers(list(names.values()))
        for key, name in names.items():
            if name in numbers and numbers[name].ndim == variables[key].ndim:
                attrs = {word: value for word, value in variables[key].attrs.items() if word != NUMBERS}
                views[key] = with_column_origin(xr.Variable(variables[key].dims, numbers[name], attrs), table, name)
    return views


def require_distinct(names: Iterable[Hashable]) -> None:
    index = pd.Index(list(map(str, names)))
    if index.has_duplicates:
        raise BigmixError(f"The table has two columns named {listing(index[index.duplicated()])}. Rename one.")


def row_dim(names: Collection[Hashable]) -> str:
    dim = ROW
    while dim in names:
        dim += "_"
    return dim


def list_dims(widths: Collection[int], names: Collection[Hashable]) -> dict[int, str]:
    """The items of lists are features, along a dimension that is named by their number if there are several such."""
    if len(set(widths)) == 1 and DEFAULT_FEATURE_DIM not in names:
        return dict.fromkeys(widths, DEFAULT_FEATURE_DIM)
    return {width: f"{DEFAULT_FEATURE_DIM}_{width}" for width in widths}


class ArrowTable(Table):
    """One whose columns are Arrow's, in memory or not."""

    def __init__(self, forms: Iterable[Form], dtypes: Mapping[str, object] | None = None) -> None:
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
        """Numbers are shown as such unless they are among the `exact`, where None is all. Lists always are."""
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
    def __init__(
        self,
        columns: Mapping[str, Cells],
        forms: Iterable[Form] | None = None,
        dtypes: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__([Form.of(name, cells) for name, cells in columns.items()] if forms is None else forms, dtypes)
        self._columns = columns

    def _exact_values(self, name: str) -> Column:
        return self.forms[name].exact(self._columns[name])

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        forms = (self.forms[name] for name in names)
        return {form.name: form.numbers(self._columns[form.name]) for form in forms if form.holds_numbers}


class CountedIndex(NamedTuple):
    name: str
    numbers: range


@dataclass(frozen=True)
class PandasIndex:
    """What Arrow's schema says of the index of the DataFrame that a table was."""

    columns: tuple[str, ...] = ()
    counted: CountedIndex | None = None
    """A named one that counts evenly is in the schema alone."""

    @classmethod
    def of(cls, schema: pa.Schema, n_rows: int | None) -> "PandasIndex":
        described = json.loads((schema.metadata or {}).get(b"pandas", b"{}")).get("index_columns", ())
        columns = tuple(name for name in described if isinstance(name, str) and name in schema.names)
        for entry in described:
            if isinstance(entry, dict) and entry.get("name") is not None and str(entry["name"]) not in schema.names:
                numbers = range(entry["start"], entry["stop"], entry["step"])
                # A table keeps this entry when its rows are cut or joined, and it is then of other rows.
                if len(numbers) == n_rows:
                    return cls(columns, CountedIndex(str(entry["name"]), numbers))
        return cls(columns)


def dataset_of(variables: Mapping[str, xr.Variable], coordinates: Collection[str] = ()) -> xr.Dataset:
    """An index with no name is kept only if it holds times, and is then called `index`."""
    data: dict[str, xr.Variable] = {}
    coords: dict[str, xr.Variable] = {}
    for name, variable in variables.items():
        if not UNNAMED_INDEX.fullmatch(name):
            (coords if name in coordinates else data)[name] = variable
        elif variable.dtype.kind in "mM":
            is_free = "index" not in variables and "index" not in coords
            coords["index" if is_free else name.strip("_")] = variable
    return xr.Dataset(data, xr.Coordinates(coords, indexes={}))
