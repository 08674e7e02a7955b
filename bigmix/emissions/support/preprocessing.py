"""The step between the data's features and those that an emission models."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar

import numpy as np

from bigmix import limits
from bigmix.emissions.base import Tile
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature

T = TypeVar("T")

NO_PROJECTED_LAGS = "lags cannot be used with pca or standardize. Project the data first."


class Preprocessing:
    """A step from the data's features to the *reduced* features, with its inverse.

    This class is the step that changes nothing, so no caller has to ask whether there is one.
    `Projection` is the step that standardises and takes principal components.
    """

    feature_limit: ClassVar[limits.Limit] = limits.FEATURES
    """The most features that the data may have."""

    def apply(self, tile: Tile) -> Tile:
        """Return a tile of the same observations, with the reduced features."""
        return tile

    def invert(self, reduced: Floats) -> Floats:
        """Map values of shape (rows, reduced features) back to the data's features and units."""
        return reduced

    def reduced(self, items: Sequence[T]) -> Sequence[T]:
        """Turn an item for each feature into one for each reduced feature. An axis takes its variable's first."""
        return items

    def reduced_names(self, names: Sequence[str]) -> Sequence[str]:
        """Name the reduced features for people, given the names of the data's."""
        return names

    def reduced_scales(self, n_features: int) -> Floats:
        """Return what one unit of each reduced feature is in the data's units. An axis has units of its own."""
        return np.ones(n_features)

    @property
    def principal_axes(self) -> dict[int, Floats]:
        """The axes of each variable that has some, by the position of its first feature."""
        return {}

    @property
    def keeps_features_apart(self) -> bool:
        """Whether each feature has a distribution of its own, as residuals and quantiles need."""
        return not self.principal_axes

    def fit_keywords(self, features: Sequence[Feature]) -> dict[str, object]:
        """Return the keywords that ask a fresh fit for a step like this one."""
        return {}


NO_PREPROCESSING = Preprocessing()
