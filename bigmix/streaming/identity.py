"""The coordinates that tell an append's rows apart: ids and times, or labels, or none."""

from collections.abc import Container, Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.results.labelling import name_in
from bigmix.data.tabular.forms import is_list_of_numbers, stored_type
from bigmix.data.tabular.table import column_type
from bigmix.data.time.axes import column_along, index_of_times, times_along, zone_in
from bigmix.data.time.ends import Ends, find_last_steps
from bigmix.data.time.ids import as_ids
from bigmix.data.time.keys import Keys, can_order_steps
from bigmix.data.time.state import Batch
from bigmix.schema import BYTES, INDEX, Layout
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.objects import spelled_as_bytes
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.incoming import Incoming
from bigmix.streaming.other_dims import are_equal


def _holds_collections(variable: xr.Variable) -> bool:
    """Tell whether a DataFrame's column has dicts or lists."""
    if variable.dtype != object or variable.ndim != 1 or variable.chunks or isinstance(variable, xr.IndexVariable):
        return False
    cells = variable.values
    is_mixed = pd.api.types.infer_dtype(cells).startswith("mixed")
    return is_mixed and any(isinstance(cell, dict | list | np.ndarray) for cell in cells)


def lacks_plain_form(variable: xr.Variable) -> bool:
    """Tell whether a column is of a nested type that no NumPy array of numbers, times or text can hold."""
    arrow_type = column_type(variable).arrow
    if arrow_type is None:
        return _holds_collections(variable)
    cell_type = stored_type(arrow_type)
    becomes_matrix = is_list_of_numbers(cell_type) and pa.types.is_floating(cell_type.value_type)
    return pa.types.is_nested(cell_type) and not becomes_matrix


def comparable(coords: xr.Dataset, layout: Layout) -> xr.Dataset:
    """Convert the coordinates to NumPy's types. Kept structs and most lists cannot be, and are left out."""
    kept = [name for name in coords.variables if name not in (layout.sequence, layout.time)]
    left_out = [name for name in kept if lacks_plain_form(coords.variables[name])]
    return with_plain_coordinates(coords.drop_vars(left_out))


@dataclass(frozen=True)
class Identity:
    """The coordinates by which a row of the input is found among the stored ones. The result must have them too.

    With a time, a row goes by that time and by its sequence's id, if it has one. With no time, it goes by its label
    along the growing dimension, or failing that by its position.
    """

    incoming: Incoming
    stored_coordinates: Container[Hashable] | None = None
    """The names of the result's coordinates, or None if the result is yet to be made."""

    @cached_property
    def coords(self) -> xr.Dataset:
        """The input's coordinates, as they would be stored."""
        return comparable(self.incoming.whole.coords, self.incoming.whole.schema.layout)

    @property
    def _index_names(self) -> dict[Hashable, Hashable | None]:
        """The user's name, if any, for each coordinate that was a level of a table's index."""
        return self.incoming.whole.coords.encoding.get(INDEX, {})

    @property
    def _named_levels(self) -> list[Hashable]:
        return [coordinate for coordinate, name in self._index_names.items() if name is not None]

    def is_shared(self, name: Hashable | None) -> bool:
        """Whether both the input and the result have such a coordinate along the growing dimension."""
        if name not in self.coords.variables or self.coords.variables[name].dims != (self.incoming.dim,):
            return False
        stored = self.stored_coordinates
        return stored is None or name_in(stored, name) in stored

    def _time(self) -> str | None:
        """Name the shared coordinate that puts the rows in time order, if there is one."""
        whole = self.incoming.whole
        named = whole.schema.layout.time
        candidates = [named] if named else [DEFAULT_TIME, index_of_times(whole.coords)]
        for name in candidates:
            if self.is_shared(name) and can_order_steps(self.coords.variables[name].data):
                return name
        return None

    @cached_property
    def layout(self) -> Layout:
        """The input's layout, with the `sequence` and the `time` that tell the rows apart, if any do."""
        layout = self.incoming.whole.schema.layout
        time = self._time()
        sequence = layout.sequence
        # In a mixture's table, the one level of the index that is not the time serves as an id.
        other_levels = [level for level in self._named_levels if level != time]
        if sequence is None and time is not None and not self.incoming.is_chain and len(other_levels) == 1:
            sequence = str(other_levels[0])
        if not self.is_shared(sequence):
            sequence = None
        return replace(layout, time=time, sequence=sequence)

    @cached_property
    def kept_names(self) -> list[Hashable]:
        """The kept columns and named index levels, except for those by which a row is found."""
        found_by = (self.layout.sequence, self.layout.time) if self.layout.time else (self.incoming.dim,)
        names = dict.fromkeys([*self.incoming.keep, *self._named_levels])
        return [name for name in names if name in self.incoming.whole.coords.variables and name not in found_by]

    @property
    def has_zone(self) -> bool:
        return zone_in(self.coords, self.layout.time) is not None

    @cached_property
    def has_labels(self) -> bool:
        """Whether each row has a unique label. pandas' row numbers do not count: they begin again in each table."""
        dim = self.incoming.dim
        is_numbering = dim in self._index_names and self._index_names[dim] is None
        return self.is_shared(dim) and not is_numbering and self.coords.variables[dim].to_index().is_unique

    @property
    def is_axis(self) -> bool:
        """Whether the time is an array's dimension, and not a table's column or index."""
        return self.layout.time == self.incoming.dim and INDEX not in self.incoming.whole.coords.encoding

    @property
    def is_unambiguous(self) -> bool:
        """Whether a row with a stored row's coordinates must be that row, and cannot be another that shares them."""
        whole = self.incoming.whole
        if self.layout.time is None:
            return self.has_labels and len(whole.dims) > 1
        if self.layout.sequence is not None or self.is_axis:
            return True
        # A mixture's rows may share a time, but the steps of one chain cannot.
        return self.incoming.is_chain and whole.schema.layout.time is not None

    def keys_in(self, coords: xr.Dataset, dim: Hashable, length: int) -> Keys:
        """Take the ids and times from the input's coordinates or from the result's."""
        name = name_in(coords.variables, self.layout.sequence)
        ids = column_along(coords, name, dim, in_memory=False)
        if ids is not None and BYTES in coords.variables[name].attrs:  # Both sides must spell bytes alike.
            ids = ids.map_blocks(spelled_as_bytes, meta=ids) if isinstance(ids, da.Array) else spelled_as_bytes(ids)
        if self.layout.time is None:
            return Keys(length, ids, None)
        layout = replace(self.layout, time=name_in(coords.variables, self.layout.time))
        return Keys(length, ids, times_along(comparable(coords, layout), layout, dim, in_memory=False))

    def labels_in(self, coords: xr.Dataset, dim: Hashable, length: int) -> Keys:
        """The labels of the growing dimension among some coordinates. They stand as ids where there is no time."""
        name = name_in(coords.variables, str(self.incoming.dim))
        return Keys(length, column_along(coords, name, dim, in_memory=False), None)

    @cached_property
    def keys(self) -> Keys:
        """The keys of the input's rows."""
        incoming = self.incoming
        if self.layout.time is None:
            return self.labels_in(self.coords, incoming.dim, incoming.length)
        return self.keys_in(incoming.whole.coords, incoming.dim, incoming.length)

    def batch_of(self, steps: Observations) -> Batch:
        """Describe some steps of the input for `SequenceState.advance`. An array's cells all go under the id 0."""
        timeline = steps.timeline
        assert timeline is not None
        ids = pd.Index([0]) if timeline.sequence_ids is None else as_ids(timeline.sequence_ids)
        return Batch(self.incoming.hmm, timeline, self.layout, ids, zone_in(self.coords, self.layout.time))


@dataclass(frozen=True)
class StoredRows:
    """The rows of a stored result, beside the input that is to extend it."""

    result: StoredResult
    incoming: Incoming

    @cached_property
    def identity(self) -> Identity:
        return Identity(self.incoming, self.result.outline.coordinates)

    @cached_property
    def keys(self) -> Keys:
        result = self.result
        if self.identity.layout.time is None:
            return self.identity.labels_in(result.coords, result.dim, result.length)
        return self.identity.keys_in(result.coords, result.dim, result.length)

    @cached_property
    def ends(self) -> Ends:
        """Where each stored sequence ends. The keys are read only if the result does not record that."""
        return self.result.ends or find_last_steps(self.keys).ends

    def are_first_in_input(self) -> bool:
        """Whether the input begins with all the stored rows, in their order, as far as its coordinates tell."""
        identity = self.identity
        length = self.result.length
        if self.incoming.length < length:
            return False

        if identity.layout.time is None:
            names = [name for name in identity.coords.variables if name not in identity.kept_names]
        else:
            names = [identity.layout.sequence, identity.layout.time]
        stored = self.result.coords.variables
        return all(
            are_equal(stored[name_in(stored, name)].data, identity.coords.variables[name].data[:length])
            for name in names
            if identity.is_shared(name)
        )
