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

_OF_THE_GUESS = (FAULT, NUMBERS, RESPELLED)


def exact_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text stays text, unless every cell is a whole number that is written back the same."""
    try:
        numbers = cells.cast(pa.int64())
    except pa.ArrowInvalid:
        return cells
    is_same = pc.all(pc.equal(numbers.cast(pa.string()), cells)).as_py()
    return numbers if is_same else cells


def filled_rows(columns: Sequence[Cells]) -> Array:
    """Whether each row has any cell."""
    are_filled = np.zeros(len(columns[0]), bool)
    for cells in columns:
        are_filled |= cells.is_valid().to_numpy(zero_copy_only=False)
    return are_filled


class Kind(Enum):
    """Of a column in a stored result or a model, which settles that of a later text file."""

    TEXT = auto()
    WHOLE_NUMBERS = auto()
    TIMES_WITH_NO_ZONE = auto()
    OTHER = auto()
    """It is whatever it looks like."""


@dataclass(frozen=True, eq=False)
class TextColumns(Table):
    values: Mapping[str, pa.ChunkedArray]
    """What the `cells` look like: numbers, dates or text."""
    cells: Mapping[str, pa.ChunkedArray]
    attributes: Mapping[str, Mapping[str, object]]
    as_times: Callable[[str, pa.Array], pa.Array]
    settled: Mapping[str, Kind] = field(default_factory=dict)

    def _plain_attributes(self, name: str) -> dict[str, object]:
        return {key: value for key, value in self.attributes.get(name, {}).items() if key not in _OF_THE_GUESS}

    def _variable(self, name: str, dim: Hashable, cells: Cells) -> xr.Variable:
        variable = MemoryTable({name: cells}).exact(name, dim)
        variable.attrs |= self._plain_attributes(name)
        if self.settled.get(name) is Kind.TIMES_WITH_NO_ZONE and variable.attrs.pop(TIME_ZONE, None):
            variable.encoding = {}
        return variable

    def variables(self, dim: str) -> dict[str, xr.Variable]:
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
        cells = self.cells[name]
        values = self.values[name]
        if kind is Kind.TEXT:
            variable = self._variable(name, dim, cells)
            blanks = cells.filter(values.is_null()).drop_null().unique().to_pylist()
            if blanks:
                variable.attrs[BLANK_WORDS] = "\t".join(blanks)
            return variable

        exact = exact_cells(cells)
        if kind is Kind.WHOLE_NUMBERS or (exact.type == pa.int64() and not pa.types.is_timestamp(values.type)):
            return self._variable(name, dim, exact)
        if NUMBERS in self.attributes.get(name, {}):  # Such as 007.
            blanks = str(self.attributes[name].get(BLANK_WORDS, "")).split("\t")
            with suppress(pa.ArrowInvalid):
                values = pc.if_else(pc.is_in(values, pa.array(blanks)), None, values).cast(pa.int64())
        return self._variable(name, dim, values)

    def times(self, name: str, dim: Hashable, are_dates: bool) -> xr.Variable:
        """Dates and fractions are what they look like. If they `are_dates`, so is 20240120."""
        if are_dates:
            return self._variable(name, dim, self.as_times(name, self.cells[name].combine_chunks()))
        variable = self.as_kind(name, dim, Kind.OTHER)
        if FAULT in self.attributes.get(name, {}):
            variable.attrs[FAULT] = self.attributes[name][FAULT]
        return variable

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """They are shown already."""
        return {}

    @cached_property
    def are_filled(self) -> Array:
        return filled_rows(list(self.cells.values()))

    def only(self, rows: Array) -> "TextColumns":
        values = {name: column.filter(rows) for name, column in self.values.items()}
        return replace(self, values=values, cells={name: column.filter(rows) for name, column in self.cells.items()})


class TextColumn(NamedTuple):
    table: TextColumns
    name: str


def text_origin(variable: xr.Variable) -> TextColumn | None:
    origin = column_origin(variable)
    return TextColumn(origin.table, origin.name) if origin and isinstance(origin.table, TextColumns) else None


def text_columns_in(dataset: xr.Dataset) -> dict[Hashable, TextColumn]:
    """Those of one table: the first."""
    columns = {key: column for key, variable in dataset.variables.items() if (column := text_origin(variable))}
    first = next(iter(columns.values()), None)
    return {key: column for key, column in columns.items() if first and column.table is first.table}


def without_empty_rows(dataset: xr.Dataset) -> xr.Dataset:
    """Of a text table. A row with no cell has no id and no time, and so no place among the others."""
    columns = text_columns_in(dataset)
    if not columns:
        return dataset
    first_key, (table, _) = next(iter(columns.items()))
    if table.are_filled.all():
        return dataset

    shorter = dataset.isel({dataset.variables[first_key].dims[0]: table.are_filled}).copy()
    filled = table.only(table.are_filled)
    for key, column in columns.items():
        with_column_origin(shorter.variables[key], filled, column.name)
    return shorter


def with_kinds(dataset: xr.Dataset, kinds: Mapping[Hashable, Kind]) -> xr.Dataset:
    """A text table whose ids, times and kept columns will be of those kinds, whatever they look like tonight."""
    columns = text_columns_in(dataset)
    table = next(iter(columns.values())).table
    settled = replace(table, settled={column.name: kinds[key] for key, column in columns.items() if key in kinds})
    dataset = dataset.copy()
    for key, column in columns.items():
        with_column_origin(dataset.variables[key], settled, column.name)
    return dataset
