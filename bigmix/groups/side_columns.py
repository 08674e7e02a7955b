"""The side column of each row's group: for scoring with an array of models, and for a fit with `by`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import xarray as xr

from bigmix.data.data_column import Context, DataColumn, Layouts
from bigmix.data.observations import Observations
from bigmix.emissions.side_columns import Consumer
from bigmix.errors import BigmixError, listing
from bigmix.groups.encoding import GroupModels
from bigmix.groups.index import GROUP_OF_CLASSES
from bigmix.groups.matching import groups_in, is_id, with_groups
from bigmix.groups.scoring.emission import array_of
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import Label


@dataclass(frozen=True, eq=False, kw_only=True)
class _GroupColumn(DataColumn):
    name: str = "group"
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
        """An id names the sequences too, unless something else does."""
        if is_chain and not (layouts.requested.sequence or layouts.remembered.sequence) and is_id(dataset, self.by):
            return layouts._replace(requested=replace(layouts.requested, sequence=self.by[0]))
        return layouts


class GroupsToFit(_GroupColumn):
    """It finds the groups in the data."""

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        absent = [name for name in self.by if name not in dataset.variables and name not in dataset.dims]
        if absent:
            raise BigmixError(f"by names {listing(absent)}, but the data has {listing([*dataset.dims, *dataset])}.")
        return super().lay_out(dataset, layouts, is_chain)

    def attach_in_order(self, observations: Observations, context: Context) -> Observations:
        source = observations.source
        groups = groups_in(observations.dataset, self.by, observations.dims, observations.timeline)
        if len(observations.dims) == 1:
            source = with_groups(source, observations.dataset, groups, observations.timeline, context.layout.sequence)
            source = source.with_extra(GROUP_OF_CLASSES, None)
        return replace(observations, source=source, groups=groups)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupsOfModel(_GroupColumn):
    """It matches the data's groups with those that have models."""

    array: GroupModels

    @property
    def kept(self) -> tuple[str, ...]:
        return self.by

    @property
    def known_values(self) -> Mapping[str, Sequence[Label]]:
        """One id is enough to show the type of all."""
        groups = self.array.groups
        pairs = zip(groups.by, groups.dims, strict=True)
        return {name: groups.coords[dim].values[-1:].tolist() for name, dim in pairs if dim in groups.coords}

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        if layouts.remembered.sequence in self.by and not is_id(dataset, self.by):
            layouts = layouts._replace(remembered=replace(layouts.remembered, sequence=None))
        return super().lay_out(dataset, layouts, is_chain)

    def attach_in_order(self, observations: Observations, context: Context) -> Observations:
        source = with_groups(
            observations.source,
            observations.dataset,
            self.array.groups,
            observations.timeline,
            context.layout.sequence,
            context.is_strict,
            is_fitted=self.array.places[0] >= 0,
        )
        return replace(observations, source=source)


def groups_of_model(subject: Model | ModelSpec | None) -> list[DataColumn]:
    array = array_of(subject) if isinstance(subject, Model) else None
    return [] if array is None else [GroupsOfModel(by=array.groups.by, array=array)]


def groups_to_fit(by: tuple[str, ...]) -> list[DataColumn]:
    return [GroupsToFit(by=by)] if by else []
