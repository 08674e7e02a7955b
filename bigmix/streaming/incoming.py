"""The input of an append, and any part of it: laid out for scoring, or as checksums."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from bigmix.api.scoring import Scoring
from bigmix.blocks.source import Source
from bigmix.data.alignment import aligned_with, as_labelled, spread_over
from bigmix.data.checksums import Checksums, checksums_along
from bigmix.data.containers import SEQUENCE_DIM, Data
from bigmix.data.covariates import with_columns
from bigmix.data.features.bare_arrays import cleaned
from bigmix.data.observations import LayoutKeywords, Observations, with_step
from bigmix.data.observe import observe
from bigmix.data.side_columns.data_column import data_columns_in
from bigmix.data.time.axes import time_last
from bigmix.data.time.ids import as_ids, places_among
from bigmix.data.time.step import UNKNOWN
from bigmix.kernels.memory import Integers
from bigmix.models import HMM
from bigmix.posterior.rows import WEIGHT

Positions = Integers | slice
"""Positions along the growing dimension."""


def as_run(positions: Integers) -> Positions:
    """Turn rising positions into a slice if they have no gap. A slice is much cheaper to take from a lazy array."""
    if len(positions) and positions[-1] - positions[0] == len(positions) - 1:
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


@dataclass(frozen=True)
class Incoming:
    """The input of one append, and how it is to be scored."""

    data: Data
    keywords: LayoutKeywords
    scoring: Scoring
    keep: Sequence[str]
    whole: Observations
    """All of the data, in its own order. Its side columns are listed, but not built."""
    dim: Hashable
    """The dimension that grows."""
    is_chain: bool
    """Whether an HMM's chain runs along it."""
    other_dim_orders: Mapping[Hashable, Integers]
    """For each other dimension whose labels are not in the stored order, the positions that put them in it."""

    @property
    def length(self) -> int:
        return self.whole.source.sizes[str(self.dim)]

    @property
    def values_per_entry(self) -> int:
        """How many values lie at one position along the growing dimension."""
        return len(self.whole.features) * self.whole.source.n_rows // max(self.length, 1)

    @property
    def hmm(self) -> HMM:
        """The model as an HMM. Ask for it only if `is_chain` is true."""
        assert isinstance(self.scoring.model, HMM)
        return self.scoring.model

    def in_steps_of(self, step: str | None) -> "Incoming":
        """Give the same input, counted in a step as a result records it."""
        if step == UNKNOWN or self.scoring.model.kind != "hmm":
            return self
        schema = replace(self.whole.schema, layout=replace(self.whole.schema.layout, step=step))
        return replace(self, keywords=with_step(self.keywords, step), whole=replace(self.whole, schema=schema))

    def count(self, rows: Positions) -> int:
        """Count the entries that `rows` selects."""
        if isinstance(rows, slice):
            return len(range(self.length)[rows])
        return len(rows)

    def _indexers(self, rows: Positions) -> dict[Hashable, Positions]:
        """Give the argument of `isel` that takes those rows, and puts the other dimensions in the stored order."""
        all_rows = range(self.length)
        if isinstance(rows, slice) and all_rows[rows] == all_rows:
            return dict(self.other_dim_orders)
        return {self.dim: rows, **self.other_dim_orders}

    def observed(self, rows: Positions) -> Observations:
        """Those rows, laid out for scoring."""
        scoring = self.scoring
        indexers = self._indexers(rows)
        return observe(self.data, self.keywords, scoring.model, self.keep, only=indexers, unseen=scoring.unseen)

    def checksums(self, rows: Positions) -> Checksums:
        """The checksums of all that decides those rows' scores: their features, covariates, groups and weights."""
        model = self.scoring.model
        part = observe(self.data, self.keywords, model, self.keep, only=self._indexers(rows), in_order=False)
        source = self._with_covariates(part)
        for column in data_columns_in(part.side_columns):
            source = column.attach_for_checksums(source, part.coords)
        weights = spread_over(self._weights(part, rows), source.places.dims, source)
        source = source.with_extra(WEIGHT, weights[..., None])
        return checksums_along(source, str(self.dim), model.emission.vocabularies)

    def _with_covariates(self, part: Observations) -> Source:
        """The source with the side columns that come from variables. Cycles are left out: the times decide them."""
        columns = [column for column in part.side_columns if not column.needs_time]
        return with_columns(part.source, part.variables().build(columns))

    def _weights(self, part: Observations, rows: Positions) -> xr.Variable:
        """Find the weights of `part`, which is the input at `rows`. They may lack some of its dimensions."""
        layout = part.schema.layout
        weights = self.keywords.get("sample_weight")
        if layout.sample_weight:
            na_values = part.schema.reading.get("na_values", ())
            return cleaned(part.dataset[layout.sample_weight], layout.sample_weight, na_values).variable
        if weights is None:
            return xr.Variable((), 1.0)

        # An HMM's weights are those of whole sequences.
        dims = list(part.dims)
        if self.scoring.model.kind == "hmm":
            if layout.sequence is None:
                dims.remove(time_last(dims, layout, part.coords)[-1])
            elif not self._are_by_row(weights):
                return _weights_by_id(as_labelled(weights, part.coords, [SEQUENCE_DIM]), part)

        return self._weights_at(rows, as_labelled(weights, part.coords, dims), part)

    def _weights_at(self, rows: Positions, weights: xr.DataArray, part: Observations) -> xr.Variable:
        """Cut the weights of the whole input down to `part`: by their labels if they have any, and else by position."""
        unlabelled = {dim: positions for dim, positions in self._indexers(rows).items() if dim not in weights.indexes}
        return aligned_with(weights.isel(unlabelled, missing_dims="ignore"), part.source.sizes, part.coords.indexes)

    def _are_by_row(self, weights: Data) -> bool:
        """Tell whether the weights go with the input's rows, and not with its sequences."""
        if isinstance(weights, xr.DataArray):
            return {*weights.dims} <= {*self.whole.dims}
        return len(self.whole.dims) == 1 and np.shape(weights) == (self.length,)


def _weights_by_id(weights: xr.DataArray, part: Observations) -> xr.Variable:
    """Give each row the weight of its sequence.

    Weights that are not labelled by id cannot be matched from one batch to the next, so a checksum takes them for ones.
    """
    if not weights.ndim:
        return weights.variable
    if weights.ndim > 1 or weights.dims[0] not in weights.indexes:
        return xr.Variable((), 1.0)
    known = as_ids(weights[weights.dims[0]])
    values = np.append(weights.values, np.nan)  # An id with no weight has the place -1, and so gets NaN.
    ids = part.coords.variables[part.schema.layout.sequence].to_base_variable()
    return xr.apply_ufunc(
        lambda block: values[places_among(known, as_ids(block))], ids, dask="parallelized", output_dtypes=[float]
    )
