"""A family for each variable."""

from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from bigmix.emissions.base import Emission, Tile, Vocabulary
from bigmix.emissions.composite import Composite
from bigmix.emissions.marginal import Marginal
from bigmix.errors import BigmixError, ObservationError
from bigmix.kernels.memory import Floats, Integers
from bigmix.schema import Feature


class Product(Composite):
    """Variables that are independent given the component.

    Parameters
    ----------
    parts : an emission for each variable, by name; their features lie side by side, in this order
    """

    family = "product"
    argument_names = ("parts",)

    def __init__(self, parts: Mapping[str, Emission]) -> None:
        if (
            not isinstance(parts, Mapping)
            or not parts
            or not all(isinstance(part, Emission) for part in parts.values())
        ):
            raise BigmixError("parts must map each variable's name to an emission, such as Gaussian.")
        counts = {name: part.n_components for name, part in parts.items()}
        if len(set(counts.values())) > 1:
            raise BigmixError(f"Every part must have the same number of components, not {counts}.")
        self.parts = MappingProxyType({str(name): part for name, part in parts.items()})

    def _arguments(self) -> dict[str, Any]:
        return {"parts": dict(self.parts)}

    def _spans(self) -> Iterator[tuple[str, Emission, slice]]:
        first = 0
        for name, part in self.parts.items():
            yield name, part, slice(first, first := first + part.n_features)

    @property
    def members(self) -> Mapping[str, Emission]:
        return self.parts

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return type(self)(members)

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        seen = tile.measurement
        return {name: tile.with_values(tile.values[span], seen and seen.of(span)) for name, _, span in self._spans()}

    @property
    def expected_values(self) -> Floats:
        return np.hstack([part.expected_values for part in self.parts.values()])

    @property
    def sort_keys(self) -> Floats:
        return np.hstack([part.sort_keys for part in self.parts.values()])

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return [vocabulary for part in self.parts.values() for vocabulary in part.vocabularies]

    @property
    def default_features(self) -> tuple[Feature, ...]:
        sizes = {name: part.n_features for name, part in self.parts.items()}
        return tuple(Feature(name, i if size > 1 else None) for name, size in sizes.items() for i in range(size))

    @property
    def title(self) -> str:
        return "independent parts, " + "; ".join(f"{name}: {part.title}" for name, part in self.parts.items())

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        return {key: column for _, part, span in self._spans() for key, column in part.summary(features[span]).items()}

    def check(self, tile: Tile) -> None:
        tiles = self.member_tiles(tile)
        for name, part, span in self._spans():
            try:
                part.check(tiles[name])
            except ObservationError as error:
                raise ObservationError(error.problem, error.row, span.start + (error.feature or 0)) from None

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.vstack([self.parts[name].estimates(own, weights) for name, own in self.member_tiles(tile).items()])

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        each = [(part, first[:, span], second[:, span]) for _, part, span in self._spans()]
        used = [(part, a, b) for part, a, b in each if a.any() or b.any()]
        if len(used) == 1:
            return used[0][0].marginal(*used[0][1:])
        covariances = [part.marginal(a, b).total_covariances(part.marginal(b, a)) for part, a, b in used]
        return Marginal.of_one_part(self.expected_values @ first.T, np.sum(covariances, axis=0))

    def family_of(self, feature: int) -> tuple[Emission, int]:
        return next(part.family_of(feature - span.start) for _, part, span in self._spans() if feature < span.stop)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return np.hstack([part.draw(labels, rng) for part in self.parts.values()])
