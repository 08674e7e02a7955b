"""Standardising and PCA, as one linear step."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.constraints import parameter
from bigmix.emissions.base import Tile
from bigmix.emissions.base.log_densities import patterns_of
from bigmix.emissions.base.measurement import UNSEEN, Measurement
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.projection import project
from bigmix.parameters import Parameterised
from bigmix.schema import Feature

T = TypeVar("T")

# If less than this share of a direction's squared length is on the observed features, that is rounding.
_LEAST_SHARE = 1e-12
# A direction with more than this share on the observed features is measured exactly.
_WHOLE_SHARE = 1 - 1e-13
# The variance off the axes is at least this share of that along the first.
_LEAST_NOISE = 1e-9


class _Block(NamedTuple):
    """One variable's part of a projection."""

    features: slice
    reduced: slice
    """The reduced features that it becomes."""
    axes: Floats
    """(axes, features). There are none if the variable is only shifted and scaled."""
    variances: Floats
    """The variance along each axis, then the mean variance of the directions left out."""


class FeatureOrigin(NamedTuple):
    """Where a reduced feature comes from."""

    feature: int
    """The position of the data's feature. For an axis, it is the first feature of the variable."""
    axis: int | None


class Projection(Preprocessing, Parameterised):
    """z = axes @ ((x - offsets) / scales), with one block of `axes` for each variable.

    Parameters
    ----------
    offsets, scales : (D,)
    axes : the orthonormal rows of every block, flattened one after another
    variances : for each block with axes, the variance along each, then the mean variance of those left out
    blocks : for each variable, its number of features, and of axes or 0 to keep its features as they are
    """

    argument_names = ("offsets", "scales", "axes", "variances", "blocks")
    feature_limit = limits.FEATURES_BEFORE_PCA

    def __init__(
        self,
        offsets: ArrayLike,
        scales: ArrayLike,
        axes: ArrayLike,
        variances: ArrayLike,
        blocks: Sequence[Sequence[int]],
    ) -> None:
        self.blocks = tuple((int(size), int(n_axes)) for size, n_axes in blocks)
        n_features = sum(size for size, _ in self.blocks)
        self.offsets = parameter("offsets", offsets, {"features": n_features})
        self.scales = parameter("scales", scales, {"features": n_features}, positive=True)

        # Neither array is ever empty, since classic netCDF cannot hold an empty one.
        n_entries = sum(size * n_axes for size, n_axes in self.blocks)
        n_variances = sum(n_axes + 1 for _, n_axes in self.blocks if n_axes)
        self.axes = parameter("axes", axes, {"entries": max(1, n_entries)})
        self.variances = parameter("variances", variances, {"axes": max(1, n_variances)})

    def record(self) -> dict[str, object]:
        """Return the constructor's arguments by name."""
        return self._arguments()

    @cached_property
    def n_reduced(self) -> int:
        return sum(n_axes or size for size, n_axes in self.blocks)

    @cached_property
    def _blocks(self) -> list[_Block]:
        blocks = []
        # Where the next block begins: among the features, the reduced features, `axes` and `variances`.
        feature = 0
        reduced = 0
        entry = 0
        variance = 0
        for size, n_axes in self.blocks:
            n_reduced = n_axes or size
            n_variances = n_axes + 1 if n_axes else 0
            blocks.append(
                _Block(
                    features=slice(feature, feature + size),
                    reduced=slice(reduced, reduced + n_reduced),
                    axes=self.axes[entry : entry + n_axes * size].reshape(n_axes, size),
                    variances=self.variances[variance : variance + n_variances],
                )
            )
            feature += size
            reduced += n_reduced
            entry += n_axes * size
            variance += n_variances
        return blocks

    @cached_property
    def _rotated_blocks(self) -> list[_Block]:
        return [block for block in self._blocks if len(block.axes)]

    @cached_property
    def _kept_blocks(self) -> list[_Block]:
        return [block for block in self._blocks if not len(block.axes)]

    @cached_property
    def origins(self) -> list[FeatureOrigin]:
        """The origin of each reduced feature."""
        origins: list[FeatureOrigin] = []
        for block in self._blocks:
            if len(block.axes):
                origins += [FeatureOrigin(block.features.start, axis) for axis in range(len(block.axes))]
            else:
                origins += [
                    FeatureOrigin(feature, None) for feature in range(block.features.start, block.features.stop)
                ]
        return origins

    @property
    def principal_axes(self) -> dict[int, Floats]:
        return {block.features.start: block.axes for block in self._rotated_blocks}

    def reduced(self, items: Sequence[T]) -> list[T]:
        return [items[origin.feature] for origin in self.origins]

    def reduced_names(self, names: Sequence[str]) -> list[str]:
        reduced_names = []
        for feature, axis in self.origins:
            variable = names[feature].partition("[")[0]
            reduced_names.append(names[feature] if axis is None else f"{variable} axis {axis}")
        return reduced_names

    def reduced_scales(self, n_features: int) -> Floats:
        return np.array([self.scales[feature] if axis is None else 1.0 for feature, axis in self.origins])

    def expanded(self, items: Sequence[T]) -> list[T | None]:
        """Turn an item for each reduced feature into one for each feature. A variable with axes gets None."""
        expanded: list[T | None] = [None] * len(self.offsets)
        for block in self._kept_blocks:
            expanded[block.features] = items[block.reduced]
        return expanded

    def fit_keywords(self, features: Sequence[Feature]) -> dict[str, object]:
        n_axes = {features[first].variable: len(axes) for first, axes in self.principal_axes.items()}
        return {"pca": n_axes or None, "standardize": bool((self.scales != 1).any())}

    def invert(self, reduced: Floats) -> Floats:
        parts = []
        for block in self._blocks:
            part = reduced[:, block.reduced]
            parts.append(part @ block.axes if len(block.axes) else part)
        return np.hstack(parts) * self.scales + self.offsets

    def apply(self, tile: Tile) -> Tile:
        """Project a tile. A variable with axes that is partly missing gets its expected scores, and a `Measurement`."""
        n_columns = tile.values.shape[1]
        out = np.empty((self.n_reduced, n_columns))
        for features, reduced, _, _ in self._kept_blocks:
            out[reduced] = (tile.values[features] - self.offsets[features, None]) / self.scales[features, None]

        is_partial = np.zeros(n_columns, bool)
        for features, reduced, axes, _ in self._rotated_blocks:
            project(tile.values[features], self.offsets[features], axes / self.scales[features], out[reduced])
            if tile.has_gaps:
                is_partial |= np.isnan(out[reduced.start]) & ~np.isnan(tile.values[features]).all(axis=0)
        if not is_partial.any():
            return tile.with_values(out)

        measurement = self._measurement(tile.values, np.flatnonzero(is_partial))
        for block in self._rotated_blocks:
            _fill_expected_scores(block, measurement, out)
        return tile.with_values(out, measurement)

    def _measurement(self, values: Floats, columns: Integers) -> Measurement:
        """Find the observed values' coordinates in the span of the observed parts of the axes.

        What the axes leave out is taken to be the same in every class, and in every direction at right angles
        to them. So all that tells classes apart is in these coordinates, and with no gap they are the scores.
        """
        rows = (values[:, columns].T - self.offsets) / self.scales
        is_observed, patterns = patterns_of(~np.isnan(rows))
        rows = np.nan_to_num(rows)

        matrices = np.zeros((len(is_observed), self.n_reduced, self.n_reduced))
        noise = np.zeros((len(is_observed), self.n_reduced))
        coordinates = np.empty((len(rows), self.n_reduced))
        for features, reduced, _, _ in self._kept_blocks:
            matrices[:, reduced, reduced] = is_observed[:, None, features] * np.eye(features.stop - features.start)
            coordinates[:, reduced] = rows[:, features]

        for features, reduced, axes, variances in self._rotated_blocks:
            shares, directions = _observed_directions(axes, is_observed[:, features])
            lengths = np.sqrt(np.where(shares > _LEAST_SHARE, shares, 0.0))
            matrices[:, reduced, reduced] = lengths[:, :, None] * directions.mT

            variance_off_axes = max(variances[-1], _LEAST_NOISE * variances[0])
            noise[:, reduced] = variance_off_axes * np.where(shares < _WHOLE_SHARE, 1 - shares, 0.0)

            along = np.einsum("ni,nij->nj", rows[:, features] @ axes.T, directions[patterns])
            coordinates[:, reduced] = along / np.where(lengths > 0, lengths, np.inf)[patterns]
        return Measurement(columns, patterns, matrices, np.where(matrices.any(axis=2), noise, UNSEEN), coordinates)


def _observed_directions(axes: Floats, is_observed: Array) -> tuple[Floats, Floats]:
    """For each pattern of gaps, return the eigenvalues and eigenvectors of the axes' observed Gram matrix.

    An eigenvalue is the share of its direction's squared length that lies on the observed features.
    """
    gram_matrices = np.stack([(axis * is_observed) @ axes.T for axis in axes], axis=1)
    return np.linalg.eigh(gram_matrices)


def _fill_expected_scores(block: _Block, measurement: Measurement, out: Floats) -> None:
    """Give each measured column the posterior mean of its scores, or NaN if none of the variable is observed."""
    of_block = measurement.of(block.reduced)
    if of_block is None:
        return
    prior_means = np.zeros((1, len(block.axes)))
    ((scores, _),) = of_block.posteriors(prior_means, block.variances[None, :-1])
    is_observed = of_block.matrices[of_block.patterns, -1].any(axis=1)
    out[block.reduced, of_block.columns] = np.where(is_observed, scores.T, np.nan)
