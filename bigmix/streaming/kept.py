"""The kept columns of rows that come again. The result holds their values, so they need no checksums."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from bigmix.blocks.batches import rows_per_batch
from bigmix.blocks.picking import values_at
from bigmix.data.results import name_in
from bigmix.data.tabular.table import exact_view
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import BYTES, EXACT_COLUMNS, NUMBERS
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.objects import spelled_as_bytes
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.cells import Comparison, Meaning
from bigmix.streaming.identity import Identity
from bigmix.streaming.rejects import Change, Reason, Rejects


def _cells_at(variable: xr.Variable, rows: Integers) -> Array:
    """(rows, cells of each). The rows are in any order."""
    order = np.argsort(rows, kind="stable")
    rising = values_at(variable.data, rows[order])
    return rising[np.argsort(order)].reshape(len(rows), math.prod(variable.shape[1:]))


def _padded(cells: Array, width: int) -> Array:
    """Lists are as wide as the longest that came with them."""
    lacking = width - cells.shape[1]
    return np.pad(cells, [(0, 0), (0, lacking)], constant_values=np.nan) if lacking else cells


def _meaning_of(variable: xr.Variable) -> Meaning:
    return Meaning.NUMBER if NUMBERS in variable.attrs else Meaning.of(variable.dtype)


@dataclass(frozen=True)
class KeptColumn:
    """Both variables have the growing dimension first."""

    name: Hashable
    stored: xr.Variable
    given: xr.Variable
    is_exact: bool

    @property
    def _comparison(self) -> Comparison:
        meaning = _meaning_of(self.stored)
        return Comparison(_meaning_of(self.given) if meaning is Meaning.TEXT else meaning, self.is_exact)

    def _cells(self, rows: Integers, positions: Integers) -> tuple[Array, Array]:
        """The stored ones and the given ones."""
        stored = _cells_at(self.stored, positions)
        given = _cells_at(self.given, rows)
        if not self.is_exact and BYTES in self.given.attrs and BYTES not in self.stored.attrs:
            given = spelled_as_bytes(given.ravel()).reshape(given.shape)
        width = max(stored.shape[1], given.shape[1])
        return _padded(stored, width), _padded(given, width)

    def codes(self, rows: Integers, positions: Integers) -> Integers:
        """For the stored rows and then the given ones, a number that is the same where their values are."""
        stored, given = self._cells(rows, positions)
        return self._comparison.codes(stored[:, 0], given[:, 0])

    def rejects(self, rows: Integers, positions: Integers) -> Iterator[Rejects]:
        """Of the input's `rows`, which repeat the stored ones at `positions`."""
        step = max(rows_per_batch(1) // max(math.prod(self.given.shape[1:]), 1), 1)
        for start in range(0, len(rows), step):
            batch = slice(start, start + step)
            stored, given = self._cells(rows[batch], positions[batch])
            differ = self._comparison.differ(stored.ravel(), given.ravel()).reshape(stored.shape)
            if differ.any():
                first = differ.argmax()
                change = Change(self.name, stored.flat[first], given.flat[first])
                yield Rejects(Reason.CHANGED, rows[batch][differ.any(axis=1)], change)


def _stored_variable(result: StoredResult, name: Hashable) -> xr.Variable | None:
    """In the form that Zarr has, whatever the format."""
    is_plain_table = result.format.is_table and len(result.outline.sizes) == 1
    variables = (result.dataset if is_plain_table else result.coords).variables
    variable = variables.get(name_in(variables, name))
    if variable is None:
        return None
    if is_plain_table:
        return with_plain_coordinates(xr.Dataset(coords={name: exact_view(variable)})).variables[name]
    return variable.transpose(result.dim, ...) if result.dim in variable.dims else None


def kept_columns(identity: Identity, result: StoredResult) -> list[KeptColumn]:
    """Those that both the input and the result have along the growing dimension."""
    dim = identity.given.dim
    is_exact = EXACT_COLUMNS in result.root["attributes"]
    columns = []
    for name in identity.kept_names:
        given = identity.coords.variables[name]
        stored = _stored_variable(result, name) if dim in given.dims else None
        if stored is None or stored.ndim != given.ndim:
            continue
        others = stored.dims[1:] if {*stored.dims[1:]} <= {*given.dims} else [...]
        given = given.isel(identity.given.across, missing_dims="ignore").transpose(dim, *others)
        columns.append(KeptColumn(name, stored, given, is_exact))
    return columns
