"""The kept columns of rows that come again. The result holds their values, so they need no checksums."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xarray as xr

from bigmix.blocks.batches import rows_per_batch
from bigmix.blocks.picking import values_at
from bigmix.data.results.labelling import name_in
from bigmix.data.tabular.forms import stored_type
from bigmix.data.tabular.table import column_type, exact_view
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import BYTES, EXACT_COLUMNS, NUMBERS
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.objects import spelled_as_bytes
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.cells import Comparison, Meaning
from bigmix.streaming.identity import StoredRows, lacks_plain_form
from bigmix.streaming.nested import spelled_cells
from bigmix.streaming.rejects import Change, Reason, Rejects


def _cells_at(variable: xr.Variable, rows: Integers) -> Array:
    """The cells of some rows, which are in any order, as (rows, cells)."""
    order = np.argsort(rows, kind="stable")
    rising = values_at(variable.data, rows[order])
    return rising[np.argsort(order)].reshape(len(rows), math.prod(variable.shape[1:]))


def _padded(cells: Array, width: int) -> Array:
    """Widen the cells with gaps, since lists are only as wide as the longest that came with them."""
    lacking = width - cells.shape[1]
    return np.pad(cells, [(0, 0), (0, lacking)], constant_values=np.nan) if lacking else cells


def _meaning_of(variable: xr.Variable) -> Meaning:
    return Meaning.NUMBER if NUMBERS in variable.attrs else Meaning.of(variable.dtype)


class _Cells(NamedTuple):
    """Two arrays (rows, cells) of one width."""

    stored: Array
    incoming: Array


@dataclass(frozen=True)
class KeptColumn:
    """A kept column in the result and in the input. Both variables have the growing dimension first."""

    name: Hashable
    stored: xr.Variable
    incoming: xr.Variable
    is_exact: bool
    """False if an earlier bigmix began the result, and may have retyped the column."""

    @property
    def _comparison(self) -> Comparison:
        meaning = _meaning_of(self.stored)
        if meaning is Meaning.TEXT:  # Stored text may spell what the input has as numbers or times.
            meaning = _meaning_of(self.incoming)
        return Comparison(meaning, self.is_exact)

    def _cells(self, rows: Integers, positions: Integers) -> _Cells:
        stored = _cells_at(self.stored, positions)
        incoming = _cells_at(self.incoming, rows)
        are_stored_as_literals = not self.is_exact and BYTES not in self.stored.attrs
        if BYTES in self.incoming.attrs and are_stored_as_literals:
            incoming = spelled_as_bytes(incoming.ravel()).reshape(incoming.shape)
        width = max(stored.shape[1], incoming.shape[1])
        return _Cells(_padded(stored, width), _padded(incoming, width))

    def codes(self, rows: Integers, positions: Integers) -> Integers:
        """Number the values at the stored `positions` and then at the input's `rows`. Equal values get one number."""
        cells = self._cells(rows, positions)
        return self._comparison.codes(cells.stored[:, 0], cells.incoming[:, 0])

    def rejects(self, rows: Integers, positions: Integers) -> Iterator[Rejects]:
        """The input's `rows` in which this column has changed. They repeat the stored ones at `positions`."""
        cells_per_row = max(math.prod(self.incoming.shape[1:]), 1)
        batch_size = max(rows_per_batch(1) // cells_per_row, 1)
        for start in range(0, len(rows), batch_size):
            batch = slice(start, start + batch_size)
            cells = self._cells(rows[batch], positions[batch])
            is_changed = self._comparison.differ(cells.stored.ravel(), cells.incoming.ravel())
            if is_changed.any():
                first = is_changed.argmax()
                change = Change(self.name, cells.stored.flat[first], cells.incoming.flat[first])
                is_row_changed = is_changed.reshape(cells.stored.shape).any(axis=1)
                yield Rejects(Reason.CHANGED, rows[batch][is_row_changed], change)


class _NestedColumn(KeptColumn):
    """A column of structs, maps or lists, which only Parquet stores. Its cells are compared as text."""

    @property
    def _comparison(self) -> Comparison:
        return Comparison(Meaning.TEXT, self.is_exact)

    def _cells(self, rows: Integers, positions: Integers) -> _Cells:
        return _Cells(spelled_cells(_cells_at(self.stored, positions)), spelled_cells(_cells_at(self.incoming, rows)))


def _stored_as_nested(result: StoredResult, name: Hashable) -> xr.Variable | None:
    """A stored table's column as Arrow's scalars, if it is of a nested type."""
    if not _is_plain_table(result):
        return None
    variables = result.dataset.variables
    variable = variables.get(name_in(variables, name))
    arrow_type = None if variable is None else column_type(exact_view(variable)).arrow
    if variable is None or arrow_type is None or not pa.types.is_nested(stored_type(arrow_type)):
        return None
    return exact_view(variable)


def _is_plain_table(result: StoredResult) -> bool:
    return result.format.is_table and len(result.outline.sizes) == 1


def _stored_variable(result: StoredResult, name: Hashable) -> xr.Variable | None:
    """A stored column along the growing dimension, in the form that Zarr has, whatever the format."""
    is_plain_table = _is_plain_table(result)
    variables = (result.dataset if is_plain_table else result.coords).variables
    variable = variables.get(name_in(variables, name))
    if variable is None:
        return None
    if is_plain_table:
        return with_plain_coordinates(xr.Dataset(coords={name: exact_view(variable)})).variables[name]
    return variable.transpose(result.dim, ...) if result.dim in variable.dims else None


def _transposed_like(stored: xr.Variable, incoming: xr.Variable, dim: Hashable) -> xr.Variable:
    """Put `dim` first, and the other dimensions in the stored order if they have the stored names."""
    other_dims = stored.dims[1:]
    if set(other_dims) <= set(incoming.dims):
        return incoming.transpose(dim, *other_dims)
    return incoming.transpose(dim, ...)


def kept_columns(stored_rows: StoredRows) -> list[KeptColumn]:
    """The kept columns that both the input and the result have along the growing dimension."""
    identity = stored_rows.identity
    result = stored_rows.result
    dim = stored_rows.incoming.dim
    is_exact = EXACT_COLUMNS in result.root["attributes"]
    columns: list[KeptColumn] = []
    for name in identity.kept_names:
        nested = _stored_as_nested(result, name)
        in_input = stored_rows.incoming.whole.coords.variables[name]
        if nested is not None and (lacks_plain_form(nested) or lacks_plain_form(in_input)):
            if in_input.dims == (dim,):
                columns.append(_NestedColumn(name, nested, in_input, is_exact))
            continue

        incoming = identity.coords.variables.get(name)
        if incoming is None or dim not in incoming.dims:
            continue
        stored = _stored_variable(result, name)
        if stored is None or stored.ndim != incoming.ndim:
            continue
        reordered = incoming.isel(stored_rows.incoming.other_dim_orders, missing_dims="ignore")
        columns.append(KeptColumn(name, stored, _transposed_like(stored, reordered, dim), is_exact))
    return columns
