"""The optional protocol of an emission that a file describes by more than its constructor's arguments."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bigmix.emissions.base import Emission
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature

Description = dict[str, Any]
"""All that a file holds of an object beside its parameter arrays, as JSON values."""

Coordinates = Mapping[str, tuple[str, Sequence[str] | Floats]]
"""The dimension and the values of some coordinates, by name."""


class CustomRecord(ABC):
    """An emission that writes its own description. An inner emission's parameters keep their names."""

    @abstractmethod
    def description(self, describe: Callable[[Emission], Description]) -> Description:
        """Describe it, with the key `family`. `describe` does so for an inner emission."""

    @abstractmethod
    def parameter_coordinates(self, prefix: str, features: Sequence[Feature]) -> Coordinates:
        """Label the dimensions that only its parameters have. Their names begin with `prefix`."""

    @classmethod
    @abstractmethod
    def from_description(
        cls, description: Description, build: Callable[[Description], Emission], array: Callable[[str], Floats]
    ) -> Emission:
        """Invert `description`. `build` makes an inner emission, and `array` reads a parameter by name."""
