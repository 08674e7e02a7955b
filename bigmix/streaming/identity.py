"""The coordinates that tell an append's rows apart: ids and times, or labels, or none."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import dask.array as da
import pyarrow as pa
import xarray as xr

from bigmix.data.results import name_in
from bigmix.data.tabular.forms import is_list_of_numbers, stored_type
from bigmix.data.tabular.table import column_type
from bigmix.data.time.ends import Ends, Keys, is_ordered
from bigmix.data.time.timeline import DEFAULT_TIME, column_along, index_of_times, times_along, zone_in
from bigmix.schema import BYTES, INDEX, Layout
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.objects import spelled_as_bytes
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.incoming import Given
from bigmix.streaming.other_dims import are_equal


def _lacks_plain_form(variable: xr.Variable) -> bool:
    """Of all nested columns, only lists of real numbers have one: a matrix."""
    kind = column_type(variable).arrow
    if kind is None or not pa.types.is_nested(stored_type(kind)):
        return False
    return not (is_list_of_numbers(stored_type(kind)) and pa.types.is_floating(stored_type(kind).value_type))


def comparable(coords: xr.Dataset, layout: Layout) -> xr.Dataset:
    """In their plain form. Kept structs and most lists have none, and tell no rows apart, so they are left out."""
    kept = [name for name in coords.variables if name not in (layout.sequence, layout.time)]
    return with_plain_coordinates(
        coords.drop_vars([name for name in kept if _lacks_plain_form(coords.variables[name])])
    )


@dataclass(frozen=True)
class Identity:
    given: Given
    result: StoredResult | None

    @cached_property
    def coords(self) -> xr.Dataset:
        """The input's, as they would be stored."""
        return comparable(self.given.whole.coords, self.given.whole.schema.layout)

    @property
    def _index(self) -> dict[Hashable, Hashable | None]:
        """The user's name, if any, for each coordinate that was a table's index."""
        return self.given.whole.coords.encoding.get(INDEX, {})

    def is_shared(self, name: Hashable | None) -> bool:
        """Whether both the input and the store have such a coordinate along the growing dimension."""
        if name not in self.coords.variables or self.coords.variables[name].dims != (self.given.dim,):
            return False
        if self.result is None:
            return True
        stored = self.result.outline.coordinates
        return name_in(stored, name) in stored

    def _time(self) -> str | None:
        whole = self.given.whole
        named = whole.schema.layout.time
        for name in [named] if named else [DEFAULT_TIME, index_of_times(whole.coords)]:
            if self.is_shared(name) and is_ordered(self.coords.variables[name].data):
                return name
        return None

    @cached_property
    def layout(self) -> Layout:
        """With the `sequence` and the `time` that tell the rows apart, if any do."""
        layout = self.given.whole.schema.layout
        time = self._time()
        sequence = layout.sequence
        named_levels = [key for key, name in self._index.items() if name is not None and key != time]
        if sequence is None and time is not None and not self.given.is_chain and len(named_levels) == 1:
            sequence = str(named_levels[0])
        return replace(layout, time=time, sequence=sequence if self.is_shared(sequence) else None)

    @cached_property
    def kept_names(self) -> list[Hashable]:
        """The columns that go with each row, and are not what it is found by."""
        named_levels = [key for key, name in self._index.items() if name is not None]
        finders = (self.layout.sequence, self.layout.time) if self.layout.time else (self.given.dim,)
        names = dict.fromkeys([*self.given.keep, *named_levels])
        return [name for name in names if name in self.coords.variables and name not in finders]

    @property
    def has_zone(self) -> bool:
        return zone_in(self.coords, self.layout.time) is not None

    @cached_property
    def has_labels(self) -> bool:
        """The numbers that pandas gives its rows are none: they begin again in each table."""
        dim = self.given.dim
        is_numbering = dim in self._index and self._index[dim] is None
        return self.is_shared(dim) and not is_numbering and self.coords.variables[dim].to_index().is_unique

    @property
    def is_axis(self) -> bool:
        """Whether the time is an array's dimension, and not a table's column or index."""
        return self.layout.time == self.given.dim and INDEX not in self.given.whole.coords.encoding

    @property
    def is_certain(self) -> bool:
        """Whether coordinates alone show that a row is a stored one."""
        whole = self.given.whole
        if self.layout.time is None:
            return self.has_labels and len(whole.dims) > 1
        is_chains_time = self.given.is_chain and whole.schema.layout.time is not None
        return self.layout.sequence is not None or self.is_axis or is_chains_time

    def keys_in(self, coords: xr.Dataset, dim: Hashable, length: int) -> Keys:
        """The ids keep their own type, which the form that is stored may not show."""
        name = name_in(coords.variables, self.layout.sequence)
        ids = column_along(coords, name, dim, False)
        if ids is not None and BYTES in coords.variables[name].attrs:
            ids = ids.map_blocks(spelled_as_bytes, meta=ids) if isinstance(ids, da.Array) else spelled_as_bytes(ids)
        if self.layout.time is None:
            return Keys(length, ids, None)
        layout = replace(self.layout, time=name_in(coords.variables, self.layout.time))
        return Keys(length, ids, times_along(comparable(coords, layout), layout, dim, False))

    def _labels_in(self, coords: xr.Dataset, dim: Hashable, length: int) -> Keys:
        return Keys(length, column_along(coords, name_in(coords.variables, str(self.given.dim)), dim, False), None)

    @cached_property
    def keys(self) -> Keys:
        """Of the input. With no time, its labels stand as ids."""
        if self.layout.time is None:
            return self._labels_in(self.coords, self.given.dim, self.given.length)
        return self.keys_in(self.given.whole.coords, self.given.dim, self.given.length)

    @cached_property
    def stored_keys(self) -> Keys:
        assert self.result is not None
        find = self._labels_in if self.layout.time is None else self.keys_in
        return find(self.result.coords, self.result.dim, self.result.length)

    @cached_property
    def ends(self) -> Ends:
        assert self.result is not None
        return self.result.ends or Ends.of_keys(self.stored_keys)

    def begins_with_the_stored_rows(self) -> bool:
        """Whether the coordinates are the stored ones, in their order, and perhaps more."""
        assert self.result is not None
        if self.given.length < self.result.length:
            return False
        others = [name for name in self.coords.variables if name not in self.kept_names]
        names = [self.layout.sequence, self.layout.time] if self.layout.time else others
        stored = self.result.coords.variables
        return all(
            are_equal(stored[name_in(stored, name)].data, self.coords.variables[name].data[: self.result.length])
            for name in names
            if self.is_shared(name)
        )
