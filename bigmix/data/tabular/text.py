"""The columns of a text table, which have no type but what their use gives them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.tabular.forms import Cells
from bigmix.data.tabular.table import MemoryTable, Table, column_origin, with_column_origin
from bigmix.kernels.memory import Array
from bigmix.schema import BLANK_WORDS, FAULT, NUMBERS, RESPELLED, TIME_ZONE

_GUESS_ATTRIBUTES = (FAULT, NUMBERS, RESPELLED)
"""The attributes that describe how a column was guessed, and so do not belong to its exact view."""


def exact_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert text to integers if every cell is spelled as its integer is printed. Otherwise, as for 007, keep it."""
    try:
        numbers = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return cells
    is_same = pc.all(pc.equal(numbers.cast(pa.string()), cells)).as_py()
    return numbers if is_same else cells


def filled_rows(columns: Sequence[Cells]) -> Array:
    """Tell for each row whether it has any cell."""
    are_filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        are_filled |= cells.is_valid().to_numpy(zero_copy_only=False)
    return are_filled


class Kind(Enum):
    """What a column is in a stored result or a model. That settles how a later text file's column is read."""

    TEXT = auto()
    WHOLE_NUMBERS = auto()
    TIMES_WITH_NO_ZONE = auto()
    OTHER = auto()
    """The column is read as whatever its cells look like."""


@dataclass(frozen=True, eq=False)
class TextColumns(Table):
    """A text table in memory, with each column both as it is spelled and as what it looks like."""

    values: Mapping[str, pa.ChunkedArray]
    """What the `cells` look like: numbers, dates or text."""
    cells: Mapping[str, pa.ChunkedArray]
    """The text as the files spell it."""
    attributes: Mapping[str, Mapping[str, object]]
    as_times: Callable[[str, pa.Array], pa.Array]
    """It reads the named column's cells as dates, even where they are digits such as 20240120."""
    settled: Mapping[str, Kind] = field(default_factory=dict)
    """The kinds that earlier data has fixed for some columns."""

    def _plain_attributes(self, name: str) -> dict[str, object]:
        return {key: value for key, value in self.attributes.get(name, {}).items() if key not in _GUESS_ATTRIBUTES}

    def _variable(self, name: str, dim: Hashable, cells: Cells) -> xr.Variable:
        """Make the exact view of a column from one reading of its cells."""
        variable = MemoryTable({name: cells}).exact(name, dim)
        variable.attrs |= self._plain_attributes(name)
        if self.settled.get(name) is Kind.TIMES_WITH_NO_ZONE and TIME_ZONE in variable.attrs:
            del variable.attrs[TIME_ZONE]
            variable.encoding = {}  # Arrow's type has the zone too.
        return variable

    def variables(self, dim: str) -> dict[str, xr.Variable]:
        """Give a variable for each column, which shows what its cells look like."""
        variables = MemoryTable(self.values).variables(dim, exact=())
        for name, variable in variables.items():
            variable.attrs.update(self.attributes.get(name, {}))
            variable.encoding = {}
            with_column_origin(variable, self, name)
        return variables

    def exact(self, name: str, dim: Hashable) -> xr.Variable:
        if name in self.settled:
            return self.as_kind(name, dim, self.settled[name])
        return self._variable(name, dim, exact_cells(self.cells[name]))

    def as_kind(self, name: str, dim: Hashable, kind: Kind) -> xr.Variable:
        """Give the exact view of a column that is to be of some kind."""
        cells = self.cells[name]
        values = self.values[name]
        if kind is Kind.TEXT:
            variable = self._variable(name, dim, cells)
            blanks = cells.filter(values.is_null()).drop_null().unique().to_pylist()
            if blanks:
                variable.attrs[BLANK_WORDS] = "\t".join(blanks)
            return variable

        exact = exact_cells(cells)
        is_plain_whole = exact.type == pa.int64() and not pa.types.is_timestamp(values.type)
        if kind is Kind.WHOLE_NUMBERS or is_plain_whole:
            return self._variable(name, dim, exact)

        if NUMBERS in self.attributes.get(name, {}):  # Its values are digits that were kept as text, such as 007.
            blanks = str(self.attributes[name].get(BLANK_WORDS, "")).split("\t")
            with suppress(pa.ArrowInvalid):
                values = pc.if_else(pc.is_in(values, pa.array(blanks)), None, values).cast(pa.int64())
        return self._variable(name, dim, values)

    def times(self, name: str, dim: Hashable, are_dates: bool) -> xr.Variable:
        """Give a column as times. Digits such as 20240120 are read as dates only if they `are_dates`."""
        if are_dates:
            return self._variable(name, dim, self.as_times(name, self.cells[name].combine_chunks()))
        variable = self.as_kind(name, dim, Kind.OTHER)
        if FAULT in self.attributes.get(name, {}):
            variable.attrs[FAULT] = self.attributes[name][FAULT]
        return variable

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """Give nothing, since the variables show their numbers already."""
        return {}

    @cached_property
    def are_filled(self) -> Array:
        return filled_rows(list(self.cells.values()))

    def only(self, rows: Array) -> "TextColumns":
        """Give the table of the rows that a mask chooses."""
        values = {name: column.filter(rows) for name, column in self.values.items()}
        cells = {name: column.filter(rows) for name, column in self.cells.items()}
        return replace(self, values=values, cells=cells)


class TextColumn(NamedTuple):
    table: TextColumns
    name: str


def text_origin(variable: xr.Variable) -> TextColumn | None:
    """Give the column of a text table that a variable shows, if it shows one."""
    origin = column_origin(variable)
    if origin is None or not isinstance(origin.table, TextColumns):
        return None
    return TextColumn(origin.table, origin.name)


def text_columns_in(dataset: xr.Dataset) -> dict[Hashable, TextColumn]:
    """Find the variables that show a text table's columns. If there are several tables, only the first counts."""
    columns = {}
    first_table = None
    for key, variable in dataset.variables.items():
        column = text_origin(variable)
        if column is None:
            continue
        if first_table is None:
            first_table = column.table
        if column.table is first_table:
            columns[key] = column
    return columns


def without_empty_rows(dataset: xr.Dataset) -> xr.Dataset:
    """Drop a text table's rows with no cell. They have no id and no time, and so no place among the others."""
    columns = text_columns_in(dataset)
    if not columns:
        return dataset

    first_key = next(iter(columns))
    table = columns[first_key].table
    if table.are_filled.all():
        return dataset

    dim = dataset.variables[first_key].dims[0]
    shorter = dataset.isel({dim: table.are_filled}).copy()
    filled = table.only(table.are_filled)
    for key, column in columns.items():
        with_column_origin(shorter.variables[key], filled, column.name)
    return shorter


def with_kinds(dataset: xr.Dataset, kinds: Mapping[Hashable, Kind]) -> xr.Dataset:
    """Fix the kinds of a text table's ids, times and kept columns, whatever their cells look like."""
    columns = text_columns_in(dataset)
    table = next(iter(columns.values())).table
    kinds_by_column = {column.name: kinds[key] for key, column in columns.items() if key in kinds}
    settled = replace(table, settled=kinds_by_column)

    dataset = dataset.copy()
    for key, column in columns.items():
        with_column_origin(dataset.variables[key], settled, column.name)
    return dataset
