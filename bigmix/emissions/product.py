"""A family for each variable."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bigmix.emissions.base import Emission, Tile, Vocabulary
from bigmix.emissions.base.log_densities import Levels
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.lags import extras_of_span
from bigmix.emissions.side_columns import Extras
from bigmix.emissions.support.composite import Composite
from bigmix.errors import BigmixError, ObservationError, listing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Feature


class Product(Composite):
    """Variables that are independent given the component.

    Parameters
    ----------
    parts : an emission for each variable by name, or for several by a tuple of names; their
        features lie side by side, in this order
    """

    family = "product"
    argument_names = ("parts",)

    def __init__(self, parts: Mapping[Any, Emission]) -> None:
        if (
            not isinstance(parts, Mapping)
            or not parts
            or not all(isinstance(part, Emission) for part in parts.values())
        ):
            raise BigmixError("parts must map each variable's name to an emission, such as Gaussian.")
        counts = {name: part.n_components for name, part in parts.items()}
        if len(set(counts.values())) > 1:
            raise BigmixError(f"Every part must have the same number of components, not {counts}.")
        keys = [tuple(map(str, key)) if isinstance(key, tuple) else str(key) for key in parts]
        self.parts = MappingProxyType(dict(zip(keys, parts.values(), strict=True)))
        self._members = {key if isinstance(key, str) else "+".join(key): part for key, part in self.parts.items()}
        for key, part in self.parts.items():
            if isinstance(key, tuple) and len(key) > part.n_features:
                raise BigmixError(f"The part of {listing(key)} has only {part.n_features} features.")

    def _arguments(self) -> dict[str, Any]:
        return {"parts": dict(self.parts)}

    def _spans(self) -> Iterator[tuple[str, Emission, slice]]:
        first = 0
        for name, part in self._members.items():
            yield name, part, slice(first, first := first + part.n_features)

    @property
    def members(self) -> Mapping[str, Emission]:
        return self._members

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return type(self)(dict(zip(self.parts, members.values(), strict=True)))

    def _part_of(self, tile: Tile, span: slice) -> Tile:
        part = tile.with_values(tile.values[span], tile.measurement and tile.measurement.of(span))
        part.extras = extras_of_span(tile.extras, span, len(tile.values))
        return part

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        key = tuple((name, span.stop) for name, _, span in self._spans())
        if key not in tile.derived:
            tile.derived[key] = {name: self._part_of(tile, span) for name, _, span in self._spans()}
        return tile.derived[key]

    @property
    def expected_values(self) -> Floats:
        return np.hstack([part.expected_values for part in self.parts.values()])

    @property
    def sort_keys(self) -> Floats:
        return np.hstack([part.sort_keys for part in self.parts.values()])

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return [vocabulary for part in self.parts.values() for vocabulary in part.vocabularies]

    @cached_property
    def default_features(self) -> tuple[Feature, ...]:
        pairs = [((key,) if isinstance(key, str) else key, part.n_features) for key, part in self.parts.items()]
        sizes = {name: size // len(names) for names, size in pairs for name in names}
        return tuple(Feature(name, i if size > 1 else None) for name, size in sizes.items() for i in range(size))

    @property
    def title(self) -> str:
        return "independent parts, " + "; ".join(f"{name}: {part.title}" for name, part in self._members.items())

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        return {key: column for _, part, span in self._spans() for key, column in part.summary(features[span]).items()}

    def check(self, tile: Tile) -> None:
        tiles = self.member_tiles(tile)
        for name, part, span in self._spans():
            try:
                part.check(tiles[name])
            except ObservationError as error:
                raise error.at_feature(span.start + (error.feature or 0)) from None

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.vstack([self._members[name].estimates(own, weights) for name, own in self.member_tiles(tile).items()])

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        each = [(part, first[:, span], second[:, span]) for _, part, span in self._spans()]
        used = [(part, a, b) for part, a, b in each if a.any() or b.any()]
        if len(used) == 1:
            return used[0][0].marginal(*used[0][1:])
        covariances = [part.marginal(a, b).total_covariances(part.marginal(b, a)) for part, a, b in used]
        return Marginal.of_one_part(self.expected_values @ first.T, np.sum(covariances, axis=0))

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        below, above = np.concatenate([part.distribution(values[span]) for _, part, span in self._spans()], axis=2)
        return below, above

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        each = [self._members[name].distribution_of(own) for name, own in self.member_tiles(tile).items()]
        below, above = np.concatenate(each, axis=2)
        return below, above

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        return [each for _, part, s in self._spans() if is_seen[s].any() for each in part._levels(k, is_seen[s])]

    def tail_probabilities(self, tile: Tile) -> Floats:
        (name, first), *others = self.member_tiles(tile).items()
        return super().tail_probabilities(tile) if others else self._members[name].tail_probabilities(first)

    def family_of(self, feature: int) -> tuple[Emission, int]:
        return next(part.family_of(feature - span.start) for _, part, span in self._spans() if feature < span.stop)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return np.hstack([part.draw(labels, rng) for part in self.parts.values()])

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        return np.hstack(
            [
                part.draw_given(labels, rng, extras_of_span(extras, span, self.n_features))
                for _, part, span in self._spans()
            ]
        )
