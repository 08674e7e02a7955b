"""Any emission, on standardised features or on the principal components of each variable."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import parameter
from bigmix.emissions.base import Emission, Statistics, Tile, Vocabulary
from bigmix.emissions.base.log_densities import patterns_of
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.measurement import UNSEEN, Measurement
from bigmix.emissions.side_columns import Extras
from bigmix.emissions.support.composite import Composite
from bigmix.errors import BigmixError, ObservationError
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.projection import project
from bigmix.parameters import Parameterised

# Of a direction's squared length. If less is on the observed features, that is rounding.
_LEAST_SHARE = 1e-12


class Projection(Parameterised):
    """z = axes @ ((x - offsets) / scales), with one block of `axes` for each variable.

    Parameters
    ----------
    offsets, scales : (D,)
    axes : the orthonormal rows of every block, flattened one after another
    variances : for each block with axes, the variance along each, then the mean variance of those left out
    blocks : for each variable, its number of features, and of axes or 0 to keep its features as they are
    """

    argument_names = ("offsets", "scales", "axes", "variances", "blocks")

    def __init__(
        self, offsets: ArrayLike, scales: ArrayLike, axes: Any, variances: Any, blocks: Sequence[Sequence[int]]
    ) -> None:
        self.blocks = tuple((int(size), int(n_axes)) for size, n_axes in blocks)
        self.offsets = parameter("offsets", offsets, {"features": sum(size for size, _ in self.blocks)})
        self.scales = parameter("scales", scales, {"features": len(self.offsets)}, positive=True)
        # Never empty, since classic netCDF cannot hold that.
        self.axes = parameter("axes", axes, {"entries": max(1, sum(size * n for size, n in self.blocks))})
        self.variances = parameter("variances", variances, {"axes": max(1, sum(n + 1 for _, n in self.blocks if n))})

    @property
    def n_reduced(self) -> int:
        return sum(n_axes or size for size, n_axes in self.blocks)

    def _each(self) -> Iterator[tuple[slice, slice, Floats, Floats]]:
        """Each block's features, reduced features, axes and variances."""
        x = z = entry = variance = 0
        for size, n in self.blocks:
            axes = self.axes[entry : entry + n * size].reshape(n, size)
            yield slice(x, x + size), slice(z, z + (n or size)), axes, self.variances[variance : variance + n + 1]
            x, z, entry, variance = x + size, z + (n or size), entry + n * size, variance + n + bool(n)

    @property
    def principal_axes(self) -> dict[int, Floats]:
        """Of each variable that has some, by its first feature."""
        return {x.start: axes for x, _, axes, _ in self._each() if len(axes)}

    def without_last(self) -> Self:
        """Of a last variable that is one feature, and is left as it is."""
        return self.replace(offsets=self.offsets[:-1], scales=self.scales[:-1], blocks=self.blocks[:-1])

    def reduced(self, items: Sequence[Any], name: Any = lambda item, _: None) -> list[Any]:
        """One item for each reduced feature: a kept feature's own, or `name` of the variable's first and the axis."""
        return [
            each
            for x, _, axes, _ in self._each()
            for each in ([name(items[x.start], i) for i in range(len(axes))] or items[x])
        ]

    def expanded(self, items: Sequence[Any]) -> list[Any]:
        return [
            each for x, z, axes, _ in self._each() for each in ([None] * (x.stop - x.start) if len(axes) else items[z])
        ]

    def apply(self, tile: Tile) -> Tile:
        """Where a variable with axes is partly missing, its expected scores stand beside a `Measurement`."""
        out, is_partial = np.empty((self.n_reduced, tile.values.shape[1])), np.zeros(tile.values.shape[1], bool)
        for x, z, axes, _ in self._each():
            if not len(axes):
                out[z] = (tile.values[x] - self.offsets[x, None]) / self.scales[x, None]
                continue
            project(tile.values[x], self.offsets[x], axes / self.scales[x], out[z])
            if tile.has_gaps:
                is_partial |= np.isnan(out[z.start]) & ~np.isnan(tile.values[x]).all(axis=0)
        if not is_partial.any():
            return tile.with_values(out)
        measurement = self._measurement(tile.values, np.flatnonzero(is_partial))
        for _, z, axes, variances in self._each():
            if len(axes) and (own := measurement.of(z)) is not None:
                ((scores, _),) = own.posteriors(np.zeros((1, len(axes))), variances[None, :-1])
                out[z, own.columns] = np.where(own.matrices[own.patterns, -1].any(axis=1), scores.T, np.nan)
        return tile.with_values(out, measurement)

    def _measurement(self, values: Floats, columns: Integers) -> Measurement:
        """The observed values' coordinates in the span of the observed parts of the axes.

        What the axes leave out is taken to be the same in every class, and in every direction at right angles
        to them. So all that tells classes apart is in these coordinates, and with no gap they are the scores.
        """
        values = (values[:, columns].T - self.offsets) / self.scales
        are_seen, patterns = patterns_of(~np.isnan(values))
        values, n = np.nan_to_num(values), self.n_reduced
        matrices = np.zeros((len(are_seen), n, n))
        noise = np.zeros((len(are_seen), n))
        seen = np.empty((len(values), n))
        for x, z, axes, variances in self._each():
            if not len(axes):
                matrices[:, z, z], seen[:, z] = are_seen[:, None, x] * np.eye(x.stop - x.start), values[:, x]
                continue
            shares, directions = np.linalg.eigh(np.stack([(axis * are_seen[:, x]) @ axes.T for axis in axes], 1))
            lengths = np.sqrt(np.where(shares > _LEAST_SHARE, shares, 0.0))
            matrices[:, z, z] = lengths[:, :, None] * directions.mT
            noise[:, z] = max(variances[-1], 1e-9 * variances[0]) * np.where(shares < 1 - 1e-13, 1 - shares, 0.0)
            along = np.einsum("ni,nij->nj", values[:, x] @ axes.T, directions[patterns])
            seen[:, z] = along / np.where(lengths > 0, lengths, np.inf)[patterns]
        return Measurement(columns, patterns, matrices, np.where(matrices.any(axis=2), noise, UNSEEN), seen)

    def invert(self, reduced: Floats) -> Floats:
        """From (rows, reduced features) to the original units."""
        parts = [reduced[:, z] @ axes if len(axes) else reduced[:, z] for _, z, axes, _ in self._each()]
        return np.hstack(parts) * self.scales + self.offsets


class Projected(Composite):
    """`reduced` models the projected features, and the density is in their space.

    `expected_values` gives the means in the original units.
    """

    family = "projected"
    argument_names = ("reduced", *Projection.argument_names)

    def __init__(self, reduced: Emission, offsets: Any, scales: Any, axes: Any, variances: Any, blocks: Any) -> None:
        self._projection = Projection(offsets, scales, axes, variances, blocks)
        if reduced.n_features != self._projection.n_reduced:
            raise BigmixError(f"The projection gives {self._projection.n_reduced} features, not {reduced.n_features}.")
        self.reduced = reduced
        for name in Projection.argument_names:
            setattr(self, name, getattr(self._projection, name))

    @classmethod
    def of(cls, reduced: Emission, projection: Projection) -> "Projected":
        return cls(reduced, *(getattr(projection, name) for name in Projection.argument_names))

    @property
    def members(self) -> Mapping[str, Emission]:
        return {"reduced": self.reduced}

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return self.replace(reduced=members["reduced"])

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        if self._projection not in tile.derived:
            tile.derived[self._projection] = self._projection.apply(tile)
        return {"reduced": tile.derived[self._projection]}

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"offsets": ("feature",), "scales": ("feature",), "axes": ("axis_entry",), "variances": ("axis",)}

    @property
    def expected_values(self) -> Floats:
        return self._projection.invert(self.reduced.expected_values)

    @property
    def principal_axes(self) -> dict[int, Floats]:
        return self._projection.principal_axes

    @property
    def n_features(self) -> int:
        return len(self._projection.offsets)

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self._projection.expanded(self.reduced.vocabularies)

    @property
    def title(self) -> str:
        how = (
            "principal components" if any(n_axes for _, n_axes in self._projection.blocks) else "standardised features"
        )
        return f"{self.reduced.title}, on {self._projection.n_reduced} {how}"

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """Means in the original units, and whatever the reduced emission says of its categories."""
        kinds = zip(features, self.vocabularies, self.expected_values.T, strict=True)
        own = self.reduced.summary(self._projection.reduced(features, lambda first, _: first))
        means = {f"mean {name}": column for name, vocabulary, column in kinds if vocabulary is None}
        return means | {heading: column for heading, column in own.items() if not heading.startswith("mean ")}

    def empty_statistics(self) -> Statistics:
        return self.reduced.empty_statistics()

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        return {"reduced": statistics}

    def check(self, tile: Tile) -> None:
        try:
            self.reduced.check(self.member_tiles(tile)["reduced"])
        except ObservationError as error:
            original = self._projection.reduced(range(self.n_features))[error.feature or 0]
            raise error.at_feature(original) from None

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        reduced = self.member_tiles(tile)["reduced"]
        values = reduced.values
        if reduced.has_gaps or reduced.measurement is not None:
            estimates = self.reduced.estimates(reduced, weights)
            values = np.where(np.isnan(values), estimates, values)
            if (seen := reduced.measurement) is not None:
                used = np.flatnonzero([self.reduced.family_of(i)[0].takes_measurements for i in range(len(values))])
                values[np.ix_(used, seen.columns)] = estimates[np.ix_(used, seen.columns)]
        return self._projection.invert(values.T).T

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        linear = self._projection.replace(offsets=np.zeros(self.n_features))
        back = linear.invert(np.eye(linear.n_reduced)).T
        inner = self.reduced.marginal(first @ back, second @ back)
        return inner._replace(means=inner.means + first @ self._projection.offsets)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        if self.principal_axes:
            raise BigmixError("Residuals and quantiles cannot be used with pca, which models no feature by itself.")
        return self.reduced.distribution(
            (values - self._projection.offsets[:, None]) / self._projection.scales[:, None]
        )

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        if self.principal_axes:
            return self.distribution(tile.values)
        return self.reduced.distribution_of(self.member_tiles(tile)["reduced"])

    def tail_probabilities(self, tile: Tile) -> Floats:
        return self.reduced.tail_probabilities(self.member_tiles(tile)["reduced"])

    def family_of(self, feature: int) -> tuple[Emission, int]:
        """Of a variable's principal components, the first stands for each of its features."""
        origins = self._projection.reduced(range(self.n_features), lambda first, _: first)
        return self.reduced.family_of(origins.index(max(i for i in origins if i <= feature)))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self._projection.invert(self.reduced.draw(labels, rng))

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        return self._projection.invert(self.reduced.draw_given(labels, rng, extras))
