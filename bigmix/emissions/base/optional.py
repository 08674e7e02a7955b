"""What a family may offer beyond `Emission`. Each protocol has a function that asks for it, or does without."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from bigmix.emissions.base.capability import Capability
from bigmix.emissions.base.emission import Densities, Emission
from bigmix.emissions.base.rules import Rules
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.base.statistics import Statistics
from bigmix.emissions.base.tile import Tile
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.schema import Feature


class RowDistributions(Protocol):
    """Each component's distribution in each of some rows. An emission is one, with the same in every row."""

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        """Draw each row from its labelled component, as `Emission.draw` does."""

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        """Evaluate each row's distribution functions at its column of `values`, as `Emission.distribution` does."""


class Conditional(Capability):
    """A family whose distributions depend on side columns, as a regression's do on its covariates."""

    @abstractmethod
    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        """Give the distributions of the rows that have these side columns. `rows` numbers them, for errors."""


def conditioned(emission: Emission, extras: Extras, rows: Integers) -> RowDistributions:
    """Give what to draw some rows from, or to rank their values in."""
    if isinstance(emission, Conditional):
        return emission.conditioned_on(extras, rows)
    if emission.side_columns:
        raise BigmixError(
            f"The family {emission.family!r} has side columns, so it must define conditioned_on for samples, residuals "
            "and quantiles."
        )
    return emission


class Imputing(Capability):
    """A family whose estimate of a missing value is not just the weighted mean of its components' means."""

    @abstractmethod
    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        """Give the posterior mean of each missing value, (features, columns), from the responsibilities."""


def estimates_of(emission: Densities, tile: Tile, weights: Floats) -> Floats:
    """Estimate the missing values. By default the features are independent given the component."""
    if isinstance(emission, Imputing):
        return emission.estimates(tile, weights)
    return emission.expected_values.T @ weights


class Recentring(Capability):
    """A family that takes its sums about centres, and so loses digits when the data lies far from them."""

    @abstractmethod
    def recentred(self, statistics: Statistics, rules: Rules) -> Emission | None:
        """Give the same distributions with better centres if these sums lost their digits, and None if not."""


def recentred_of(emission: Emission, statistics: Statistics, rules: Rules) -> Emission | None:
    """Give an emission with which to repeat the E-step, or None if its sums will do."""
    if isinstance(emission, Recentring):
        return emission.recentred(statistics, rules)
    return None


class Sortable(Capability):
    """A family whose components are not ordered by their means."""

    @property
    @abstractmethod
    def sort_keys(self) -> Floats:
        """The numbers by which a fresh fit orders its components, (components, features)."""


def sort_keys_of(emission: Densities) -> Floats:
    """Give the numbers by which a fresh fit orders its components."""
    if isinstance(emission, Sortable):
        return emission.sort_keys
    return emission.expected_values


class Titled(Capability):
    """A family that is printed with more than its name."""

    @property
    @abstractmethod
    def title(self) -> str:
        """What the emission is called where a model is printed."""


def title_of(emission: Emission) -> str:
    """Give what an emission is called where a model is printed."""
    if isinstance(emission, Titled):
        return emission.title
    return emission.family


class Summarised(Capability):
    """A family with more to show in a model's table than its means."""

    @abstractmethod
    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """Give a few telling numbers of each component, by heading."""


def summary_of(emission: Densities, features: Sequence[str]) -> dict[str, Floats]:
    """Give an emission's columns of a model's table."""
    if isinstance(emission, Summarised):
        return emission.summary(features)
    return mean_columns(emission, features)


def mean_columns(emission: Densities, features: Sequence[str]) -> dict[str, Floats]:
    """Give each feature's mean in every component, by heading."""
    means = emission.expected_values
    return {f"mean {name}": means[:, i] for i, name in enumerate(features)}


class NamesFeatures(Capability):
    """An emission that knows the names of its variables."""

    @property
    @abstractmethod
    def default_features(self) -> tuple[Feature, ...]:
        """The features of a model that has met no data."""


def default_features_of(emission: Densities) -> tuple[Feature, ...]:
    """Give the features of a model that has met no data. By default they are only numbered."""
    if isinstance(emission, NamesFeatures):
        return emission.default_features
    return _numbered_features(emission.n_features)


@lru_cache(8)
def _numbered_features(n_features: int) -> tuple[Feature, ...]:
    return tuple(Feature(index=i) for i in range(n_features))


class Delegating(Capability):
    """An emission whose features are those of other emissions."""

    @abstractmethod
    def family_of(self, feature: int) -> tuple[Emission, int]:
        """Find the innermost emission behind a feature, and the feature's position there."""


def family_of(emission: Emission, feature: int) -> tuple[Emission, int]:
    """Find the innermost emission behind a feature, and the feature's position there."""
    if isinstance(emission, Delegating):
        return emission.family_of(feature)
    return emission, feature
