"""Side columns that need more of a call than the data's variables: weights, known labels and groups."""

from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.kernels.memory import Array
from bigmix.schema import Layout


class Layouts(NamedTuple):
    """The two layouts from which that of a call is chosen."""

    requested: Layout
    """What the keywords say."""
    remembered: Layout
    """What the model was fitted with."""


class Context(NamedTuple):
    """What a `DataColumn` may need to know of the call."""

    layout: Layout
    """Unlike the schema's, it names the sequences of a list too."""
    keywords: LayoutKeywords
    whole: xr.Dataset
    """All of the data, of which the observations may be a part."""
    only: Mapping[Hashable, Array | slice] | None
    """The positions of that part."""
    is_strict: bool
    """Whether a value that the model has not met is refused. Otherwise it counts as missing."""


class DataColumn(SideColumn):
    """A side column that attaches itself to the observations. Its `variables` are no features, unless named as such.

    The keys of a source travel with every task. So one that holds much should attach its values under a plain key.
    """

    @property
    def ids(self) -> tuple[str, ...]:
        """Those of its variables, or of the data's dimensions, that are to be read exactly and not as numbers."""
        return ()

    @property
    def kept(self) -> tuple[str, ...]:
        """The variables that it needs among the coordinates of the results, where the data has them."""
        return ()

    def lay_out(self, dataset: xr.Dataset, layouts: Layouts, is_chain: bool) -> Layouts:
        """Adjust the requested and the remembered layout, before the call's layout is chosen from them."""
        return layouts

    def attach_to_input(self, observations: Observations, context: Context) -> Observations:
        """Add it while the rows are as they came. It is then sorted with them, and NaN at an HMM's missing steps."""
        return observations

    def attach_in_order(self, observations: Observations, context: Context) -> Observations:
        """Add it once an HMM's rows are in time order. That suits what is the same throughout a sequence."""
        return observations

    def attach_for_checksums(self, source: Source, coords: xr.Dataset) -> Source:
        """Add it to rows that an append compares with stored ones, if it decides their scores. They are not sorted."""
        return source


def data_columns_in(columns: Iterable[SideColumn]) -> list[DataColumn]:
    return [column for column in columns if isinstance(column, DataColumn)]
