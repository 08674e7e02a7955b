"""Any emission, on standardised features or on the principal components of each variable."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission, Statistics, Tile, Vocabulary
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.preprocessing import NO_PREPROCESSING, Preprocessing
from bigmix.emissions.projection import Projection
from bigmix.emissions.side_columns import Extras
from bigmix.emissions.support.composite import Composite
from bigmix.errors import BigmixError, ObservationError
from bigmix.kernels.memory import Floats, Integers


class Projected(Composite):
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
        return f"{self.reduced.title}, on {self._projection.n_reduced} {noun}"

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """Give the means in the original units, and whatever else the reduced emission reports."""
        columns = {}
        for name, vocabulary, means in zip(features, self.vocabularies, self.expected_values.T, strict=True):
            if vocabulary is None:
                columns[f"mean {name}"] = means
        for heading, column in self.reduced.summary(self._projection.reduced(features)).items():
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
            estimates = self.reduced.estimates(reduced, weights)
            values = np.where(np.isnan(values), estimates, values)
            if measurement is not None:
                # A family that heeds the measurement knows better than the expected scores.
                is_heeding = [self.reduced.family_of(i)[0].takes_measurements for i in range(len(values))]
                measured = np.ix_(np.flatnonzero(is_heeding), measurement.columns)
                values[measured] = estimates[measured]
        return self._projection.invert(values.T).T

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        linear = self._projection.replace(offsets=np.zeros(self.n_features))
        inverse = linear.invert(np.eye(linear.n_reduced)).T
        marginal = self.reduced.marginal(first @ inverse, second @ inverse)
        return marginal._replace(means=marginal.means + first @ self.offsets)

    def _require_features_apart(self) -> None:
        if not self._projection.keeps_features_apart:
            raise BigmixError("Residuals and quantiles cannot be used with pca, which models no feature by itself.")

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        self._require_features_apart()
        return self.reduced.distribution((values - self.offsets[:, None]) / self.scales[:, None])

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        self._require_features_apart()
        return self.reduced.distribution_of(self._reduced_tile(tile))

    def tail_probabilities(self, tile: Tile) -> Floats:
        return self.reduced.tail_probabilities(self._reduced_tile(tile))

    def family_of(self, feature: int) -> tuple[Emission, int]:
        """A variable's first principal component stands for each of its features."""
        firsts = [origin.feature for origin in self._projection.origins]
        first = max(i for i in firsts if i <= feature)
        return self.reduced.family_of(firsts.index(first))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self._projection.invert(self.reduced.draw(labels, rng))

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        return self._projection.invert(self.reduced.draw_given(labels, rng, extras))


def with_preprocessing(reduced: Emission, step: Preprocessing) -> Emission:
    """Make an emission of the data's features from a step and an emission of its reduced features."""
    if not isinstance(step, Projection):
        return reduced
    return Projected(reduced, step.offsets, step.scales, step.axes, step.variances, step.blocks)


def preprocessing_of(emission: Emission) -> Preprocessing:
    """Return the step that an emission applies to the data first."""
    return emission._projection if isinstance(emission, Projected) else NO_PREPROCESSING


def without_preprocessing(emission: Emission) -> Emission:
    """Return the emission of the features that `preprocessing_of` gives."""
    return emission.reduced if isinstance(emission, Projected) else emission
