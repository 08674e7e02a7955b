"""The group as a side column. This is all that the layers below know of `by`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.observations import Observations
from bigmix.data.side_columns.data_column import Context, DataColumn, Layouts
from bigmix.emissions.base.side_columns import Consumer, SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.groups.index import GroupIndex
from bigmix.groups.matching import numbers_in
from bigmix.groups.numbering import require_along, row_numbers, spread
from bigmix.kernels.memory import Array
from bigmix.schema import Label

GROUP = SideColumn("group", "emission", is_variable=False, picks_model=True)
"""The number of each row's group. It is NaN for a group that has no model."""

GROUP_OF_CLASSES = SideColumn("group", "classes", "keep", is_variable=False)
"""The same numbers, for the latent process. The fingerprints of stored results list both columns."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByColumn(DataColumn):
    """Tells `observe` which variables or dimensions name the groups."""

    name: str = "by"
    consumer: Consumer = "neither"
    is_variable: bool = False
    by: tuple[str, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return self.by

    @property
    def ids(self) -> tuple[str, ...]:
        return self.by

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        """Let an id name the sequences too, unless something else does."""
        has_sequence = layouts.requested.sequence or layouts.remembered.sequence
        if is_chain and not has_sequence and self._is_an_id(dataset):
            return layouts._replace(requested=replace(layouts.requested, sequence=self.by[0]))
        return layouts

    def _is_an_id(self, dataset: xr.Dataset) -> bool:
        """Tell whether the groups go by one variable along a dimension, and not by dimensions."""
        name, *other_names = self.by
        if other_names or name not in dataset.variables or dataset[name].ndim != 1:
            return False
        # A table's own index is an id, though it is a dimension too.
        return name not in dataset.dims or len(dataset.dims) == 1


class GroupsToFit(_ByColumn):
    """The `by` of a fit. The groups themselves are found once the data is laid out."""

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        absent = [name for name in self.by if name not in dataset.variables and name not in dataset.dims]
        if absent:
            raise BigmixError(f"by names {listing(absent)}, but the data has {listing([*dataset.dims, *dataset])}.")
        return super().lay_out(dataset, layouts, is_chain)


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedGroups(_ByColumn):
    """The groups of an array of models. It attaches each row's number as `GROUP` and `GROUP_OF_CLASSES`."""

    index: GroupIndex
    has_model: Array

    @property
    def kept(self) -> tuple[str, ...]:
        return self.by

    @property
    def known_values(self) -> Mapping[str, Sequence[Label]]:
        """The last label of each id or dimension. One is enough to tell a reader whether they are text."""
        coords = self.index.coords
        names_and_dims = zip(self.by, self.index.dims, strict=True)
        return {name: coords[dim].values[-1:].tolist() for name, dim in names_and_dims if dim in coords}

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        # The models were fitted to a table, but this data has a dimension for the groups.
        if layouts.remembered.sequence in self.by and not self._is_an_id(dataset):
            layouts = layouts._replace(remembered=replace(layouts.remembered, sequence=None))
        return super().lay_out(dataset, layouts, is_chain)

    def attach_in_order(self, observations: Observations, context: Context) -> Observations:
        numbers = row_numbers(observations, self.index, context.layout.sequence, context.is_strict, self.has_model)
        source = observations.source.with_extra(GROUP, numbers).with_extra(GROUP_OF_CLASSES, numbers)
        return replace(observations, source=source)

    def attach_for_checksums(self, source: Source, coords: xr.Dataset) -> Source:
        """Add the groups of ids. Those of dimensions are told by coordinates, which an append compares itself."""
        if not self._is_an_id(coords):
            return source
        numbers = numbers_in(coords, self.index, is_strict=False)
        require_along(numbers, source.places.dims)
        return source.with_extra(GROUP, spread(numbers, source))
