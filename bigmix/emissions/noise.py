"""Any emission, and after its components one more that is uniform on a box."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission, Statistics, Tile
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
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.base.tails import KnowsTails
from bigmix.emissions.gamma import Gamma
from bigmix.emissions.negative_binomial import NegativeBinomial
from bigmix.emissions.poisson import Poisson
from bigmix.emissions.regression import at_centre
from bigmix.emissions.support.composite import Composite
from bigmix.emissions.support.custom_record import Coordinates, CustomRecord, Description
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Feature

HALF_SIDE = np.sqrt(3)
"""Half a side of the box, in standard deviations of the noise."""

_OF_COUNTS = (Poisson, NegativeBinomial)
# The box's own corners must lie within it however their projection is rounded. This is a share of its width.
_MARGIN = 1e-9


def require_box(families: Sequence[type[Emission]]) -> None:
    """Refuse families whose values do not lie along a line, as categories and angles do not."""
    for family in families:
        if not family.traits.is_continuous and not issubclass(family, (Gamma, *_OF_COUNTS)):
            raise BigmixError(
                f"noise cannot be used with the family {family.family!r}, whose values lie in no box. "
                "Leave out noise, or those variables."
            )


class _Box(NamedTuple):
    """The uniform distribution. A count stands for the unit interval around it."""

    start: Floats
    widths: Floats
    is_count: Array

    @property
    def centre(self) -> Floats:
        return self.start + self.widths / 2

    @property
    def variances(self) -> Floats:
        return (self.widths**2 - self.is_count) / 12

    def shares_below(self, values: Floats) -> Floats:
        """Place `values` (features, n) along the sides, from 0 to 1 within the box."""
        return (values - self.start[:, None]) / self.widths[:, None]

    def draw(self, n_rows: int, rng: np.random.Generator) -> Floats:
        values = self.start + self.widths * rng.random((n_rows, len(self.widths)))
        return np.where(self.is_count, np.floor(values + 0.5), values)


class _InSomeRows(NamedTuple):
    """The distributions of the clusters in some rows, and that of the noise."""

    clusters: RowDistributions
    n_clusters: int
    box: _Box

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        is_noise = labels == self.n_clusters
        values = np.array(self.clusters.draw(np.where(is_noise, 0, labels), rng), np.float64)
        values[is_noise] = self.box.draw(int(is_noise.sum()), rng)
        return values

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        below, above = self.clusters.distribution(values)
        shares = self.box.shares_below(values).clip(0.0, 1.0)[None]
        return np.concatenate([below, shares]), np.concatenate([above, 1 - shares])


class WithNoise(Composite, Conditional, CustomRecord, Delegating, Imputing, KnowsTails, Summarised, Titled):
    """The components of `clusters`, and a last one that is uniform from `noise_low` to `noise_high`.

    The box is no free parameter, and no M-step moves it.
    """

    family = "with_noise"
    argument_names = ("clusters", "noise_low", "noise_high")

    def __init__(self, clusters: Emission, noise_low: ArrayLike, noise_high: ArrayLike) -> None:
        self.clusters = clusters
        self.noise_low = np.array(noise_low, np.float64)
        self.noise_high = np.array(noise_high, np.float64)
        self.noise_low.flags.writeable = False
        self.noise_high.flags.writeable = False
        has_each_feature = self.noise_low.shape == self.noise_high.shape == (clusters.n_features,)
        if not has_each_feature or not np.isfinite(self.noise_high - self.noise_low).all():
            raise BigmixError("noise_low and noise_high must each have a finite value for every feature.")

    @cached_property
    def _families(self) -> list[Emission]:
        return [at_centre(family_of(self.clusters, i)[0]) for i in range(self.n_features)]

    @cached_property
    def _is_amount(self) -> Array:
        return np.array([isinstance(family, Gamma) for family in self._families])

    @cached_property
    def _box(self) -> _Box:
        is_count = np.array([isinstance(family, _OF_COUNTS) for family in self._families])
        return _Box(self.noise_low - is_count / 2, self.noise_high - self.noise_low + is_count, is_count)

    @property
    def has_no_width(self) -> Array:
        """Mark the features along which the box is flat, so that the noise has no density."""
        return ~(self._box.widths > 0)

    @property
    def members(self) -> Mapping[str, Emission]:
        return {"": self.clusters}

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return self.replace(clusters=members[""])

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        return {"": tile}

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        return {"": statistics}

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"noise_low": ("feature",), "noise_high": ("feature",)}

    @property
    def n_components(self) -> int:
        return self.clusters.n_components + 1

    @property
    def n_features(self) -> int:
        return len(self.noise_low)

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return self.clusters.side_columns

    @property
    def expected_values(self) -> Floats:
        return np.vstack([self.clusters.expected_values, self._box.centre])

    def take(self, order: Integers) -> Self:
        """Select or reorder the clusters. The noise stays last."""
        noise = self.clusters.n_components
        if order[-1] != noise or noise in order[:-1]:
            raise BigmixError("The noise must stay the last component.")
        return self.replace(clusters=self.clusters.take(order[:-1]))

    def check(self, tile: Tile) -> None:
        self.clusters.check(tile)

    def _log_density_within(self, tile: Tile) -> Floats:
        """Give the noise's log-density of each column's observed features, if they lie in the box."""
        log_widths = np.log(self._box.widths)
        if not tile.has_gaps:
            return np.full(tile.values.shape[1], -log_widths.sum())
        return -log_widths @ ~np.isnan(tile.values)

    def log_density(self, tile: Tile, out: Floats) -> None:
        self.clusters.log_density(tile, out[:-1])
        with np.errstate(over="ignore"):
            is_outside = (np.abs(self._box.shares_below(tile.values) - 0.5) > 0.5 + _MARGIN).any(axis=0)
        # A gamma's zero has a probability and not a density, and the noise gives a single value none.
        is_outside |= (tile.values[self._is_amount] == 0).any(axis=0)
        out[-1] = np.where(is_outside, -np.inf, self._log_density_within(tile))

        measurement = tile.measurement
        if measurement is not None and all(family.traits.takes_measurements for family in self._families):
            # A box seen at a slant has no closed form, so the Gaussian of its moments stands in.
            (out[-1, measurement.columns],) = measurement.log_densities(
                self._box.centre[None], self._box.variances[None]
            )

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        of_noise = levels[-1] >= self._log_density_within(tile) - 1e-9
        return np.vstack([tails_at(self.clusters, tile, levels[:-1]), of_noise])

    def empty_statistics(self) -> Statistics:
        return self.clusters.empty_statistics()

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        self.clusters.accumulate(tile, weights[:-1], statistics)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        of_clusters = weights[:-1].sum(axis=0)
        shares = weights[:-1] / np.where(of_clusters > 0, of_clusters, 1.0)
        return of_clusters * estimates_of(self.clusters, tile, shares) + np.outer(self._box.centre, weights[-1])

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        return _InSomeRows(conditioned(self.clusters, extras, rows), self.clusters.n_components, self._box)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return _InSomeRows(self.clusters, self.clusters.n_components, self._box).draw(labels, rng)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return _InSomeRows(self.clusters, self.clusters.n_components, self._box).distribution(values)

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        weights, means, covariances = self.clusters.marginal(first, second)
        shape = (1, *means.shape[1:])
        return Marginal(
            weights=np.vstack([weights, np.eye(1, weights.shape[1])]),
            means=np.concatenate([means, np.broadcast_to(first @ self._box.centre, shape)]),
            covariances=np.concatenate([covariances, np.broadcast_to(first * second @ self._box.variances, shape)]),
        )

    def family_of(self, feature: int) -> tuple[Emission, int]:
        return family_of(self.clusters, feature)

    @property
    def title(self) -> str:
        return f"{title_of(self.clusters)}, with uniform noise as component {self.clusters.n_components}"

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """Give the clusters' columns. The noise has its means, and none of their other parameters."""
        of_noise = {f"mean {name}": centre for name, centre in zip(features, self._box.centre, strict=True)}
        columns = summary_of(self.clusters, features)
        return {heading: np.append(column, of_noise.get(heading, np.nan)) for heading, column in columns.items()}

    def description(self, describe: Callable[[Emission], Description]) -> Description:
        return {"family": self.family, "clusters": describe(self.clusters)}

    def parameter_coordinates(self, prefix: str, features: Sequence[Feature]) -> Coordinates:
        return {}

    @classmethod
    def from_description(
        cls, description: Description, build: Callable[[Description], Emission], array: Callable[[str], Floats]
    ) -> Emission:
        return cls(build(description["clusters"]), array("noise_low"), array("noise_high"))


def has_noise(emission: Emission) -> bool:
    """Tell whether the last component of an emission is noise."""
    if isinstance(emission, WithNoise):
        return True
    return isinstance(emission, Composite) and any(map(has_noise, emission.members.values()))


def without_noise(emission: Emission) -> Emission:
    """Give the emission of the other components."""
    if isinstance(emission, WithNoise):
        return emission.clusters
    if isinstance(emission, Composite) and has_noise(emission):
        return emission.with_members({name: without_noise(member) for name, member in emission.members.items()})
    return emission


def n_clusters_of(emission: Emission) -> int:
    """Count the components other than noise."""
    return emission.n_components - has_noise(emission)
