"""The first step of `observe`: open the data as a Dataset, and choose the layout that holds for it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import xarray as xr

from bigmix.data.column_views import ColumnViews, Positions, is_a_table, with_wanted_case
from bigmix.data.containers import SEQUENCE_DIM, Data, Keys, as_dataset, is_bare, is_table, joined_sequences
from bigmix.data.missing.absent_chunks import require_chunks, with_absent_chunks_as
from bigmix.data.observations import LayoutKeywords
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.reading_options import reading_of, with_units
from bigmix.data.roles import Roles
from bigmix.data.side_columns.data_column import Layouts, data_columns_in
from bigmix.data.tabular.text import text_origin, without_empty_rows
from bigmix.data.time.axes import choose_axes, index_of_times
from bigmix.data.time.date_column import with_dates_as_time
from bigmix.data.time.step import BY_ROW, Step, step_text
from bigmix.data.time.text_dates import with_time_parsed
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.keywords import require_known
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import NUMBERS, Layout, Schema, as_feature_dim


def _requested_layout(keywords: LayoutKeywords) -> Layout:
    require_known(keywords, LayoutKeywords.__annotations__)
    weights = keywords.get("sample_weight")
    return Layout(
        feature_dim=as_feature_dim(keywords.get("feature_dim")),
        time=keywords.get("time"),
        sequence=keywords.get("sequence"),
        step=step_text(keywords.get("step")),
        sample_weight=weights if isinstance(weights, str) else None,
    )


class DataRequest:
    """The arguments of `observe`, the data as a Dataset, and its layout."""

    fitted: Schema
    """What the model remembers of its fit. It is empty for a model that has met no data."""
    whole: xr.Dataset
    """All of the data."""
    dataset: xr.Dataset
    """The part of it that `only` picks."""
    infers_step: bool
    """Whether neither the call nor the model's fit was given a step, so that it comes from times."""
    is_by_rows: bool
    """Whether each row is one step, whatever its time."""

    def __init__(
        self,
        data: Data,
        keywords: LayoutKeywords,
        subject: Model | ModelSpec,
        keep: Sequence[str],
        only: Mapping[Hashable, Positions] | None,
        call_columns: Sequence[SideColumn],
    ) -> None:
        self.keywords = keywords
        self.subject = subject
        self.keep = keep
        self.only = only
        self.side_columns = (*subject.side_columns, *call_columns)
        self.model = subject if isinstance(subject, Model) else None
        self.is_chain = subject.kind == "hmm"
        self.fitted = self.model.schema if self.model and self.model.schema else Schema(())
        self.layouts = Layouts(_requested_layout(keywords), self.fitted.layout)

        step = self.layouts.requested.step
        is_unfitted = self.model is None or self.model.schema is None
        self.infers_step = self.is_chain and step is None and (is_unfitted or self.fitted.infers_step)
        self.is_by_rows = not self.infers_step and (step or self.fitted.layout.step) in (None, BY_ROW)

        joined = joined_sequences(data, self.is_chain, self.model.emission.n_features if self.model else None)
        self.is_list = joined is not None
        if joined is not None:
            data = joined
            remembered = replace(self.fitted.layout, sequence=None) if is_table(data) else Layout()
            self.layouts = Layouts(replace(self.layouts.requested, sequence=SEQUENCE_DIM), remembered)
        self.is_bare = is_bare(data)
        self.is_frame = is_table(data) or hasattr(data, "to_frame")

        roles = Roles.of({**keywords, "sequence": self.layouts.requested.sequence}, subject, keep, columns=call_columns)
        dataset, self.keys = self._opened(data, roles)
        dataset = self._with_dates_as_time(dataset, roles)
        columns = ColumnViews.of(dataset, roles)
        self.whole = columns.dataset
        self.columns = columns.only(only) if only else columns
        self.dataset = self.columns.dataset

        self.layout = self._chosen_layout()
        self.reading = reading_of(self.dataset, self.fitted.reading)

    @property
    def counts_positions(self) -> bool:
        """Whether the rows' positions may stand in for the times of a model's cycles, from 0 again in every call."""
        return self.is_by_rows if self.is_chain else self.layouts.requested.step == BY_ROW

    def _opened(self, data: Data, roles: Roles) -> tuple[xr.Dataset, Keys]:
        """Open the data as a Dataset, and apply the reading options that it or the model remembers."""
        time = None
        if self.is_chain:
            time = self.layouts.requested.time or self.layouts.remembered.time or DEFAULT_TIME

        if isinstance(data, xr.Dataset):
            data = with_wanted_case(data, roles.named)
        n_features = self.model.emission.n_features if self.model else None
        dataset, keys = as_dataset(data, n_features, time, roles.use)
        if is_table(data):
            dataset = with_wanted_case(dataset, roles.named)
            keys = {str(key): key for key in dataset.data_vars}

        reading = reading_of(dataset, self.fitted.reading)
        dataset = with_absent_chunks_as(dataset, reading.get("absent_chunks"))
        dataset = with_units(dataset, reading.get("units", {}), are_required=False)
        for name in {*roles.ids, *roles.kept, roles.time or time} & dataset.variables.keys():
            require_chunks(dataset.variables[name], str(name))  # Features are checked as they are masked.
        return dataset, keys

    def _with_dates_as_time(self, dataset: xr.Dataset, roles: Roles) -> xr.Dataset:
        """Give a chain dates for a time that is text. If it has no time, a table's one column of dates serves."""
        if not self.is_chain or (self.is_by_rows and not is_a_table(dataset)):
            return dataset
        time = roles.time or DEFAULT_TIME
        if time in dataset.variables:  # A text file's columns are read by its own options.
            return dataset if text_origin(dataset.variables[time]) else with_time_parsed(dataset, time)
        if self.is_by_rows or not is_a_table(dataset):
            return dataset
        sequence = self.layouts.requested.sequence or self.layouts.remembered.sequence or min(roles.ids, default=None)
        if time in dataset.dims or index_of_times(dataset, sequence) is not None:
            return dataset

        taken = roles.ids | (roles.features or frozenset())
        dated = with_dates_as_time(without_empty_rows(dataset), sequence, taken)
        if dated is None:
            return dataset
        self.keys.pop(dated.column, None)
        return dated.table

    def _suits_the_times(self, step: str, layout: Layout) -> bool:
        variable = self.dataset.variables[layout.time or index_of_times(self.dataset, layout.sequence)]
        are_numbers = variable.dtype.kind in "iuf" or NUMBERS in variable.attrs
        return are_numbers == (Step.of(step).unit == "number")

    def _chosen_layout(self) -> Layout:
        layouts = self.layouts
        for column in data_columns_in(self.side_columns):
            layouts = column.lay_out(self.dataset, layouts, self.is_chain)
        layout = choose_axes(self.dataset, layouts.requested, layouts.remembered, self.is_chain)

        # A step that came from dates says nothing of numbered times, nor the other way round.
        if self.infers_step and layout.step is not None and not self._suits_the_times(layout.step, layout):
            layout = replace(layout, step=None)

        # An array of weights overrides the variable that the model remembers.
        if self.keywords.get("sample_weight") is not None and layouts.requested.sample_weight is None:
            return replace(layout, sample_weight=None)
        return layout
