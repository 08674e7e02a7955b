"""The layout keywords, and data as bare arrays with all that labels their results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, TypedDict

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.covariates import with_unseen_missing
from bigmix.data.features import grid_record
from bigmix.data.time.cycles import Clock
from bigmix.data.time.timeline import Timeline
from bigmix.data.variables import taken
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.groups import Groups
from bigmix.models.spec import LABELS
from bigmix.models.terms import Terms
from bigmix.posterior.categories import without_unseen
from bigmix.schema import Feature, Schema


class LayoutKeywords(TypedDict, total=False):
    """What every call that takes data accepts. A fitted model remembers its own."""

    variables: str | Sequence[str] | None
    feature_dim: str | Sequence[str] | None
    time: str | None
    sequence: str | None
    step: Any
    sample_weight: Any


@dataclass(frozen=True)
class Observations:
    source: Source
    dims: tuple[Hashable, ...]
    """The dimensions that index observations, in the input's order."""
    coords: xr.Dataset
    """The input's coordinates on those dimensions."""
    schema: Schema
    timeline: Timeline | None
    features: Sequence[Feature]
    """The data's own features, in the source's order."""
    arrays: Mapping[str | None, xr.DataArray]
    """The variables that hold them."""
    dataset: xr.Dataset
    """All variables, in the input's order. Unlike `coords`, it has covariates and weights as numbers."""
    n_labelled: int = 0
    """The classes that known labels need. If there are any, the last feature is the label."""
    terms: Terms = field(default_factory=Terms)
    """With the categories of text covariates."""
    clock_time: str | None = None
    """The variable or the dimension whose times the cycles go by."""
    clock: Clock | None = None
    """If the source has those times as a side column."""
    groups: Groups | None = None
    """Of a fit with `by`."""

    def require_classes(self, count: int) -> None:
        if count < self.n_labelled:
            named = f": {listing(self.schema.names)}" if self.schema.names else ", counting from 0"
            raise BigmixError(f"The labels need {self.n_labelled} components or states{named}. The model has {count}.")

    def with_unseen_missing(self, model: Model) -> "Observations":
        arrays, vocabularies = [], list(model.emission.vocabularies)
        for array in self.source.arrays:
            own, vocabularies = vocabularies[: array.shape[-1]], vocabularies[array.shape[-1] :]
            if any(own) and isinstance(array, da.Array):
                meta = np.empty((0,) * array.ndim, float if array.dtype.kind in "biuf" else object)
                array = array.rechunk({-1: -1}).map_blocks(partial(without_unseen, tuple(own)), meta=meta)
            elif any(own):
                array = without_unseen(own, array)
            arrays.append(array)
        source = replace(self.source, arrays=tuple(arrays))
        return replace(self, source=with_unseen_missing(source, self.terms))

    def require_times(self) -> None:
        """For steps that go on from earlier ones, whose positions begin again."""
        if self.terms.has_cycles and self.clock_time in self.dims and self.clock_time not in self.coords.variables:
            raise BigmixError(f"A cycle needs the time of each step. Give {self.clock_time!r} a coordinate.")

    def with_features(self, are_kept: Array) -> "Observations":
        """Without the others, whose places its schema remembers."""
        parts = np.split(are_kept, np.cumsum([array.shape[-1] for array in self.source.arrays])[:-1])
        arrays = [taken(a, np.flatnonzero(own)) for a, own in zip(self.source.arrays, parts, strict=True)]
        features = tuple(compress(self.features, are_kept))
        source = replace(
            self.source, arrays=tuple(arrays), places=replace(self.source.places, features=tuple(map(str, features)))
        )
        grid = grid_record(self.arrays.values(), self.schema.layout.feature_dims)
        return replace(
            self,
            source=source,
            features=features,
            schema=replace(self.schema, features=tuple(each for each in features if each != LABELS), grid=grid),
        )
