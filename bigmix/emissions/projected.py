"""Any emission, on standardised features or on the principal components of each variable."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission, Statistics, Tile, Vocabulary
from bigmix.emissions.base.levels import tails_at
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import (
    Conditional,
    Delegating,
    Imputing,
    RowDistributions,
    Summarised,
    Titled,
    conditioned,
    estimates_of,
    family_of,
    summary_of,
    title_of,
)
from bigmix.emissions.base.side_columns import Extras, SideColumn, carrying
from bigmix.emissions.support.composite import Composite
from bigmix.emissions.support.preprocessing import NO_PREPROCESSING, NO_PROJECTED_LAGS, Preprocessing
from bigmix.emissions.support.projection import Projection
from bigmix.errors import BigmixError, ObservationError
from bigmix.kernels.memory import Floats, Integers


class _InOriginalUnits(NamedTuple):
    """Distributions of the reduced features, as those of the data's."""

    projection: Projection
    reduced: RowDistributions

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self.projection.invert(self.reduced.draw(labels, rng))

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        if not self.projection.keeps_features_apart:
            raise BigmixError("Residuals and quantiles cannot be used with pca, which models no feature by itself.")
        return self.reduced.distribution((values - self.projection.offsets[:, None]) / self.projection.scales[:, None])


class Projected(Composite, Conditional, Delegating, Imputing, Summarised, Titled):
    """`reduced` models the projected features, and the density is in their space.

    `expected_values` gives the means in the original units.
    """

    family = "projected"
    argument_names = ("reduced", *Projection.argument_names)

    def __init__(
        self,
        reduced: Emission,
        offsets: ArrayLike,
        scales: ArrayLike,
        axes: ArrayLike,
        variances: ArrayLike,
        blocks: Sequence[Sequence[int]],
    ) -> None:
        projection = Projection(offsets, scales, axes, variances, blocks)
        if reduced.n_features != projection.n_reduced:
            raise BigmixError(f"The projection gives {projection.n_reduced} features, not {reduced.n_features}.")
        self._projection = projection
        self.reduced = reduced
        self.offsets = projection.offsets
        self.scales = projection.scales
        self.axes = projection.axes
        self.variances = projection.variances
        self.blocks = projection.blocks

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        # What a filter carries is made of the data's features, before any projection.
        if carrying(self.reduced.side_columns):
            raise BigmixError(NO_PROJECTED_LAGS)
        return self.reduced.side_columns

    @property
    def members(self) -> Mapping[str, Emission]:
        return {"reduced": self.reduced}

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return self.replace(reduced=members["reduced"])

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        return {"reduced": self._reduced_tile(tile)}

    def _reduced_tile(self, tile: Tile) -> Tile:
        """Project a tile once, for the densities and then the sums."""
        if self._projection not in tile.derived:
            tile.derived[self._projection] = self._projection.apply(tile)
        return tile.derived[self._projection]

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"offsets": ("feature",), "scales": ("feature",), "axes": ("axis_entry",), "variances": ("axis",)}

    @property
    def expected_values(self) -> Floats:
        return self._projection.invert(self.reduced.expected_values)

    @property
    def preprocessing(self) -> Projection:
        return self._projection

    @property
    def principal_axes(self) -> dict[int, Floats]:
        """The axes of each variable that has some, by the position of its first feature."""
        return self._projection.principal_axes

    @property
    def n_features(self) -> int:
        return len(self.offsets)

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self._projection.expanded(self.reduced.vocabularies)

    @property
    def title(self) -> str:
        noun = "principal components" if self.principal_axes else "standardised features"
        return f"{title_of(self.reduced)}, on {self._projection.n_reduced} {noun}"

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """Give the means in the original units, and whatever else the reduced emission reports."""
        columns = {}
        for name, vocabulary, means in zip(features, self.vocabularies, self.expected_values.T, strict=True):
            if vocabulary is None:
                columns[f"mean {name}"] = means
        for heading, column in summary_of(self.reduced, self._projection.reduced(features)).items():
            if not heading.startswith("mean "):
                columns[heading] = column
        return columns

    def empty_statistics(self) -> Statistics:
        return self.reduced.empty_statistics()

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        return {"reduced": statistics}

    def check(self, tile: Tile) -> None:
        try:
            self.reduced.check(self._reduced_tile(tile))
        except ObservationError as error:
            origin = self._projection.origins[error.feature or 0]
            raise error.at_feature(origin.feature if origin.axis is None else None) from None

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        reduced = self._reduced_tile(tile)
        measurement = reduced.measurement
        values = reduced.values
        if reduced.has_gaps or measurement is not None:
            estimates = estimates_of(self.reduced, reduced, weights)
            values = np.where(np.isnan(values), estimates, values)
            if measurement is not None:
                # A family that heeds the measurement knows better than the expected scores.
                is_heeding = [family_of(self.reduced, i)[0].traits.takes_measurements for i in range(len(values))]
                measured = np.ix_(np.flatnonzero(is_heeding), measurement.columns)
                values[measured] = estimates[measured]
        return self._projection.invert(values.T).T

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        linear = self._projection.replace(offsets=np.zeros(self.n_features))
        inverse = linear.invert(np.eye(linear.n_reduced)).T
        marginal = self.reduced.marginal(first @ inverse, second @ inverse)
        return marginal._replace(means=marginal.means + first @ self.offsets)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return _InOriginalUnits(self._projection, self.reduced).distribution(values)

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        return tails_at(self.reduced, self._reduced_tile(tile), levels)

    def family_of(self, feature: int) -> tuple[Emission, int]:
        """A variable's first principal component stands for each of its features."""
        firsts = [origin.feature for origin in self._projection.origins]
        first = max(i for i in firsts if i <= feature)
        return family_of(self.reduced, firsts.index(first))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return _InOriginalUnits(self._projection, self.reduced).draw(labels, rng)

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        return _InOriginalUnits(self._projection, conditioned(self.reduced, extras, rows))


def with_preprocessing(reduced: Emission, step: Preprocessing) -> Emission:
    """Make an emission of the data's features from a step and an emission of its reduced features."""
    if not isinstance(step, Projection):
        return reduced
    return Projected(reduced, step.offsets, step.scales, step.axes, step.variances, step.blocks)


def preprocessing_of(emission: Emission) -> Preprocessing:
    """Return the step that an emission applies to the data first."""
    return emission.preprocessing if isinstance(emission, Projected) else NO_PREPROCESSING


def without_preprocessing(emission: Emission) -> Emission:
    """Return the emission of the features that `preprocessing_of` gives."""
    return emission.reduced if isinstance(emission, Projected) else emission
