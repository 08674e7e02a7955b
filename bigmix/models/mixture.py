"""The mixture model, and its latent process."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Simplex, probabilities
from bigmix.emissions.base import Emission, Finding, Rules, Statistics
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.base import Model, size_of
from bigmix.models.latent import LatentProcess
from bigmix.parameters import estimated, log_of, ratio
from bigmix.schema import Schema


class Weights(LatentProcess):
    """Independent draws of a component."""

    argument_names = ("weights",)
    dimensions: ClassVar = {"weights": ("component",)}
    constraints: ClassVar = {"weights": Simplex()}

    def __init__(self, weights: ArrayLike, size: int | None = None) -> None:
        self.weights = probabilities("weights", weights, {"components": size})

    @cached_property
    def logs(self) -> Floats:
        return log_of(self.weights)

    @classmethod
    def uniform(cls, n_classes: int) -> Self:
        return cls(np.full(n_classes, 1 / n_classes))

    @classmethod
    def from_responsibilities(cls, shares: Floats, weights: Floats, masses: Floats, edges: Integers | None) -> Self:
        return cls(masses / masses.sum())

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        return self.replace(weights=estimated(totals["occupancy"], self.weights, rules.pseudo_count)), []

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        return {"weights": ratio(statistics["occupancy"], self.weights)}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None) -> Array:
        return rng.choice(len(self.weights), shape, p=self.weights / self.weights.sum()).astype(np.int32)


class Mixture(Model):
    """Each observation comes from one component, chosen independently.

    Parameters
    ----------
    weights : (K,)
    emission : K distributions
    schema : the features and layout of the data; a fit sets it
    """

    kind = "mixture"
    class_dim = "component"
    latent_type = Weights
    dimensions = Weights.dimensions
    argument_names = ("weights", "emission", "schema")
    weights: Floats
    latent: Weights

    def __init__(self, weights: ArrayLike, emission: Emission, *, schema: Schema | None = None) -> None:
        super().__init__(Weights(weights, size_of(emission)), emission, schema)
