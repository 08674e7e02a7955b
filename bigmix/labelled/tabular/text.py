"""The columns of a text table, which have no type but what their use gives them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bigmix.chunked.batches import Column
from bigmix.kernels.memory import Array
from bigmix.labelled.tabular.forms import Cells, Form
from bigmix.labelled.tabular.table import ColumnType, MemoryTable, Table, column_origin, with_column_origin
from bigmix.schema import BLANK_WORDS, DTYPE, FAULT, NUMBERS, RESPELLED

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


class TextColumns(Table):
    """`values` are what the `cells` look like: numbers, dates or text."""

    def __init__(
        self,
        values: pa.Table,
        cells: pa.Table,
        attributes: Mapping[str, Mapping[str, object]],
        as_times: Callable[[str, pa.Array], pa.Array],
    ) -> None:
        self._values = dict(zip(values.column_names, values.columns, strict=True))
        self._cells = dict(zip(cells.column_names, cells.columns, strict=True))
        self._attributes = attributes
        self._as_times = as_times

    def variables(self, dim: str) -> dict[str, xr.Variable]:
        variables = MemoryTable(self._values).variables(dim, exact=())
        for name, variable in variables.items():
            variable.attrs |= self._attributes.get(name, {})
            variable.encoding = {}
            with_column_origin(variable, self, name)
        return variables

    def _variable(self, name: str, dim: Hashable, cells: pa.ChunkedArray) -> xr.Variable:
        values = Form.of(name, cells).exact(cells)
        attrs = {key: value for key, value in self._attributes.get(name, {}).items() if key not in _OF_THE_GUESS}
        return xr.Variable((dim,), values, attrs, {DTYPE: ColumnType(cells.type)}, fastpath=True)

    def exact(self, name: str, dim: Hashable) -> xr.Variable:
        return self._variable(name, dim, exact_cells(self._cells[name]))

    def text(self, name: str, dim: Hashable) -> xr.Variable:
        """The cells as they are, with the words among them that were taken for gaps."""
        variable = self._variable(name, dim, self._cells[name])
        blanks = self._cells[name].filter(self._values[name].is_null()).drop_null().unique().to_pylist()
        if blanks:
            variable.attrs[BLANK_WORDS] = "\t".join(blanks)
        return variable

    def times(self, name: str, dim: Hashable) -> xr.Variable:
        """As dates, even where they look like numbers, as 20240120 does."""
        return MemoryTable({name: self._as_times(name, self._cells[name].combine_chunks())}).exact(name, dim)

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        """They are shown already."""
        return {}

    @cached_property
    def are_filled(self) -> Array:
        return filled_rows(list(self._cells.values()))

    def only(self, rows: Array) -> "TextColumns":
        values = pa.table(self._values).filter(rows)
        return TextColumns(values, pa.table(self._cells).filter(rows), self._attributes, self._as_times)


def text_origin(variable: xr.Variable) -> tuple[TextColumns, str] | None:
    origin = column_origin(variable)
    return (origin.table, origin.name) if origin and isinstance(origin.table, TextColumns) else None


def without_empty_rows(dataset: xr.Dataset) -> xr.Dataset:
    """Of a text table. A row with no cell has no id and no time, and so no place among the others."""
    origins = {key: origin for key, variable in dataset.variables.items() if (origin := text_origin(variable))}
    if not origins:
        return dataset
    first_key, (table, _) = next(iter(origins.items()))
    is_filled = table.are_filled
    if is_filled.all():
        return dataset

    dim = str(dataset.variables[first_key].dims[0])
    shorter = table.only(is_filled).variables(dim)
    return dataset.isel({dim: is_filled}).assign(
        {key: shorter[name] for key, (holder, name) in origins.items() if holder is table}
    )
