"""The layout keywords, and data as bare arrays with all that labels their results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import compress
from typing import TypedDict

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.blocks.source import Source
from bigmix.data.covariates import DataVariables, time_for_cycles, with_unseen_missing
from bigmix.data.features.bare_arrays import picked_features
from bigmix.data.features.naming import grid_record
from bigmix.data.time.step import BY_ROW
from bigmix.data.time.timeline import Timeline
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.covariate_spec import CovariateSpec
from bigmix.posterior.categories import without_unseen
from bigmix.schema import Feature, Schema


class LayoutKeywords(TypedDict, total=False):
    """What every call that takes data accepts. A fitted model remembers its own."""

    variables: str | Sequence[str] | None
    feature_dim: str | Sequence[str] | None
    time: str | None
    sequence: str | None
    step: str | float | timedelta | np.timedelta64 | pd.DateOffset | None
    sample_weight: ArrayLike | None


def with_step(keywords: LayoutKeywords, recorded_step: str | None) -> LayoutKeywords:
    """Give a call the step that a result or a filter has recorded. There, None means that each row is one step."""
    return {**keywords, "step": recorded_step or BY_ROW}


@dataclass(frozen=True)
class Observations:
    """Data that is laid out for one model, or for one that is still to be fitted."""

    source: Source
    dims: tuple[Hashable, ...]
    """The dimensions that index observations, in the input's order."""
    coords: xr.Dataset
    """The input's coordinates on those dimensions."""
    schema: Schema
    timeline: Timeline | None
    """How an HMM's rows were put in time order."""
    features: Sequence[Feature]
    """The data's own features, in the source's order."""
    arrays: Mapping[str | None, xr.DataArray]
    """The variables that hold them."""
    dataset: xr.Dataset
    """All variables, in the input's order. Unlike `coords`, it has covariates and weights as numbers."""
    side_columns: tuple[SideColumn, ...] = ()
    """The side columns that enter the likelihood: the model's, and any known labels."""
    covariate_spec: CovariateSpec = field(default_factory=CovariateSpec)
    """The model's covariates and lags, with the categories that the data has for those that are text."""
    n_labelled: int = 0
    """How many classes the known labels need."""

    @property
    def na_values(self) -> Sequence[str]:
        return self.schema.reading.get("na_values", ())

    @property
    def time(self) -> str | None:
        """The variable or the dimension whose times any cycles go by."""
        return time_for_cycles(self.dataset, self.schema.layout.time)

    def variables(self) -> DataVariables:
        """Open the variables, for side columns to be built from."""
        sizes = {dim: self.dataset.sizes[dim] for dim in self.dims}
        return DataVariables(self.dataset, sizes, self.time, self.schema.covariates, self.na_values)

    def require_classes(self, count: int) -> None:
        """Refuse a model that has too few classes for the known labels."""
        if count < self.n_labelled:
            named = f": {listing(self.schema.names)}" if self.schema.names else ", counting from 0"
            raise BigmixError(f"The labels need {self.n_labelled} components or states{named}. The model has {count}.")

    def require_times(self) -> None:
        """Refuse a cycle on data without times. Positions cannot stand in, since they restart in every batch."""
        if not any(column.needs_time for column in self.side_columns):
            return
        if self.time in self.dims and self.time not in self.coords.variables:
            raise BigmixError(
                "A cycle needs the time of each step, or it would begin again with this data. "
                f"Give {self.time!r} a coordinate, such as the numbers of the steps."
            )

    def with_unseen_missing(self, model: Model) -> "Observations":
        """Treat the categories that the model lacks as missing values, in features and in covariates."""
        vocabularies = tuple(model.emission.vocabularies)
        spans = zip(self.source.arrays, self.source.feature_spans, strict=True)
        arrays = tuple(_without_unseen(array, vocabularies[span]) for array, span in spans)
        return replace(self, source=with_unseen_missing(replace(self.source, arrays=arrays)))

    def with_features(self, are_kept: Array) -> "Observations":
        """Keep the features that `are_kept` marks. The schema remembers the whole grid that they lie in."""
        spans = zip(self.source.arrays, self.source.feature_spans, strict=True)
        arrays = tuple(picked_features(array, np.flatnonzero(are_kept[span])) for array, span in spans)
        features = tuple(compress(self.features, are_kept))
        places = replace(self.source.places, features=tuple(map(str, features)))

        grid = grid_record(self.arrays.values(), self.schema.layout.feature_dims)
        return replace(
            self,
            source=replace(self.source, arrays=arrays, places=places),
            features=features,
            schema=replace(self.schema, features=features, grid=grid),
        )


def _without_unseen(array: Array | da.Array, vocabularies: tuple[Vocabulary, ...]) -> Array | da.Array:
    if not any(vocabularies):
        return array
    if not isinstance(array, da.Array):
        return without_unseen(vocabularies, array)
    meta = np.empty((0,) * array.ndim, float if array.dtype.kind in "biuf" else object)
    return array.rechunk({-1: -1}).map_blocks(partial(without_unseen, vocabularies), meta=meta)
