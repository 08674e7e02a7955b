"""A family for each variable."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.base import Emission, Tile, Vocabulary
from bigmix.emissions.base.levels import tails_at
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import (
    Conditional,
    Delegating,
    Imputing,
    NamesFeatures,
    RowDistributions,
    Sortable,
    Summarised,
    Titled,
    conditioned,
    estimates_of,
    family_of,
    sort_keys_of,
    summary_of,
    title_of,
)
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.base.tails import KnowsLogDensities, LevelShifts, level_shifts, log_density_terms, tabulated_tails
from bigmix.emissions.support.composite import Composite
from bigmix.emissions.support.lags import extras_of_span
from bigmix.errors import BigmixError, ObservationError, listing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Feature

PartKey = str | tuple[str, ...]
"""The name of a part's variable, or those of its several variables."""


def _variables_in(key: PartKey) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


def _as_key(key: object) -> PartKey:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)


class _Part(NamedTuple):
    name: str
    emission: Emission
    span: slice
    """Where its features are among the product's."""


class _SideBySide(NamedTuple):
    """Independent distributions, each of a span of the features."""

    parts: list[RowDistributions]
    spans: list[slice]

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return np.hstack([part.draw(labels, rng) for part in self.parts])

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        of_parts = [part.distribution(values[span]) for part, span in zip(self.parts, self.spans, strict=True)]
        below, above = np.concatenate(of_parts, axis=2)
        return below, above


class Product(
    Composite, Conditional, Delegating, Imputing, KnowsLogDensities, NamesFeatures, Sortable, Summarised, Titled
):
    """Variables that are independent given the component.

    Parameters
    ----------
    parts : an emission for each variable by name, or for several by a tuple of names; their
        features lie side by side, in this order
    """

    family = "product"
    argument_names = ("parts",)

    def __init__(self, parts: Mapping[PartKey, Emission]) -> None:
        has_parts = isinstance(parts, Mapping) and len(parts) > 0
        if not has_parts or not all(isinstance(part, Emission) for part in parts.values()):
            raise BigmixError("parts must map each variable's name to an emission, such as Gaussian.")
        counts = {key: part.n_components for key, part in parts.items()}
        if len(set(counts.values())) > 1:
            raise BigmixError(f"Every part must have the same number of components, not {counts}.")

        self.parts = MappingProxyType({_as_key(key): part for key, part in parts.items()})
        self._members = {"+".join(_variables_in(key)): part for key, part in self.parts.items()}
        for key, part in self.parts.items():
            if isinstance(key, tuple) and len(key) > part.n_features:
                raise BigmixError(f"The part of {listing(key)} has only {part.n_features} features.")

    def _arguments(self) -> dict[str, dict[PartKey, Emission]]:
        return {"parts": dict(self.parts)}

    @cached_property
    def _placed(self) -> list[_Part]:
        placed = []
        start = 0
        for name, emission in self._members.items():
            stop = start + emission.n_features
            placed.append(_Part(name, emission, slice(start, stop)))
            start = stop
        return placed

    @property
    def members(self) -> Mapping[str, Emission]:
        return self._members

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return type(self)(dict(zip(self.parts, members.values(), strict=True)))

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        # Products that cut the features in the same way share the parts' tiles.
        key = tuple((part.name, part.span.stop) for part in self._placed)
        if key not in tile.derived:
            tile.derived[key] = {part.name: _tile_of_span(tile, part.span) for part in self._placed}
        return tile.derived[key]

    @property
    def expected_values(self) -> Floats:
        return np.hstack([part.expected_values for part in self.parts.values()])

    @property
    def sort_keys(self) -> Floats:
        return np.hstack([sort_keys_of(part) for part in self.parts.values()])

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return [vocabulary for part in self.parts.values() for vocabulary in part.vocabularies]

    @cached_property
    def default_features(self) -> tuple[Feature, ...]:
        """The features of a model that has met no data. The variables of a part share its features equally."""
        sizes = {}
        for key, part in self.parts.items():
            variables = _variables_in(key)
            sizes.update(dict.fromkeys(variables, part.n_features // len(variables)))

        features = []
        for variable, size in sizes.items():
            if size == 1:
                features.append(Feature(variable))
            else:
                features += [Feature(variable, i) for i in range(size)]
        return tuple(features)

    @property
    def title(self) -> str:
        return "independent parts, " + "; ".join(f"{name}: {title_of(part)}" for name, part in self._members.items())

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        columns: dict[str, Floats] = {}
        for part in self._placed:
            columns |= summary_of(part.emission, features[part.span])
        return columns

    def family_of(self, feature: int) -> tuple[Emission, int]:
        part = next(part for part in self._placed if feature < part.span.stop)
        return family_of(part.emission, feature - part.span.start)

    def check(self, tile: Tile) -> None:
        tiles = self.member_tiles(tile)
        for part in self._placed:
            try:
                part.emission.check(tiles[part.name])
            except ObservationError as error:
                raise error.at_feature(part.span.start + (error.feature or 0)) from None

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        tiles = self.member_tiles(tile)
        return np.vstack([estimates_of(part.emission, tiles[part.name], weights) for part in self._placed])

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        involved = [part for part in self._placed if first[:, part.span].any() or second[:, part.span].any()]
        if len(involved) == 1:
            _, emission, span = involved[0]
            return emission.marginal(first[:, span], second[:, span])

        covariances = np.zeros((self.n_components, len(first)))
        for _, emission, span in involved:
            swapped = emission.marginal(second[:, span], first[:, span])
            covariances += emission.marginal(first[:, span], second[:, span]).total_covariances(swapped)
        return Marginal.of_one_part(self.expected_values @ first.T, covariances)

    def _side_by_side(self, parts: list[RowDistributions]) -> _SideBySide:
        return _SideBySide(parts, [part.span for part in self._placed])

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        n_features = self._placed[-1].span.stop
        return self._side_by_side(
            [conditioned(part.emission, extras_of_span(extras, part.span, n_features), rows) for part in self._placed]
        )

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self._side_by_side(list(self._members.values())).draw(labels, rng)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return self._side_by_side(list(self._members.values())).distribution(values)

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        terms = []
        for part in self._placed:
            if is_observed[part.span].any():
                terms += log_density_terms(part.emission, k, is_observed[part.span])
        return terms

    def level_shifts(self, tile: Tile) -> LevelShifts:
        tiles = self.member_tiles(tile)
        of_parts = [level_shifts(part.emission, tiles[part.name]) for part in self._placed]
        shifts = sum((part.shifts for part in of_parts), np.zeros((1, 1)))
        return LevelShifts(shifts, np.vstack([part.is_observed for part in of_parts]))

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        if len(self._placed) > 1:
            return tabulated_tails(self, tile, levels)
        (part,) = self._placed
        return tails_at(part.emission, self.member_tiles(tile)[part.name], levels)


def _tile_of_span(tile: Tile, span: slice) -> Tile:
    measurement = None if tile.measurement is None else tile.measurement.of(span)
    part = tile.with_values(tile.values[span], measurement)
    part.extras = extras_of_span(tile.extras, span, len(tile.values))
    return part
