"""The mixture model, and its latent process."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Contrasts, Simplex, probabilities
from bigmix.emissions.base import Emission, Finding, Rules, Statistics, Tile
from bigmix.emissions.effects import Effects
from bigmix.emissions.regression import regressions_in
from bigmix.emissions.side_columns import Extras
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.models.base import Model, size_of
from bigmix.models.latent import LatentProcess
from bigmix.models.logit import Logits
from bigmix.parameters import estimated, log_of, ratio
from bigmix.schema import Schema

NO_LAGS = "lags cannot be used with a mixture, whose rows have no order. Fit an HMM, or add the lags as covariates."


class Weights(LatentProcess):
    """Independent draws of a component."""

    argument_names: ClassVar[tuple[str, ...]] = ("weights",)
    dimensions: ClassVar = {"weights": ("component",)}
    constraints: ClassVar = {"weights": Simplex()}

    def __init__(self, weights: ArrayLike, size: int | None = None) -> None:
        self.weights = probabilities("weights", weights, {"components": size})

    def with_effects(self, effects: Effects | None) -> "Weights":
        return Weights(self.weights) if effects is None else VaryingWeights(self.weights, effects)

    @cached_property
    def _logs(self) -> Floats:
        return log_of(self.weights)

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        """What is the same in every column. The rest is added to `log_densities`."""
        return self._logs

    def accumulate(self, tile: Tile, responsibilities: Floats, totals: Statistics) -> None:
        """After `log_weights` of the same tile."""

    def given(self, extras: Extras, count: int) -> Floats:
        """(components, columns)"""
        return np.broadcast_to((self.weights / self.weights.sum())[:, None], (len(self.weights), count))

    def summary(self) -> dict[str, Floats]:
        return {"weights": self.weights}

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

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        return rng.choice(len(self.weights), shape, p=self.weights / self.weights.sum()).astype(np.int32)


class VaryingWeights(Logits, Weights):
    argument_names = ("weights", "effects")
    dimensions: ClassVar = Weights.dimensions | {"weight_slopes": ("component", "weight_covariate")}
    constraints: ClassVar = Weights.constraints | {"weight_slopes": Contrasts()}
    _at_centre, _slopes_name = "weights", "weight_slopes"

    def __init__(self, weights: ArrayLike, effects: Effects) -> None:
        super().__init__(weights)
        self._set_effects(effects)

    @property
    def weight_slopes(self) -> Floats:
        return self.effects.slopes

    def take(self, order: Integers) -> Self:
        return self.replace(
            weights=self.weights[order], weight_slopes=self.weight_slopes[order] - self.weight_slopes[order[0]]
        )

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        design, (shares, logs) = self.design(tile.extras, tile.rows), lent("weights", 2, *log_densities.shape)
        self.fill(design, shares, logs)
        tile.derived["weights"] = design, shares
        log_densities += logs
        return np.zeros(len(logs))

    def accumulate(self, tile: Tile, responsibilities: Floats, totals: Statistics) -> None:
        design, shares = tile.derived["weights"]
        self.add_outcomes(design, shares, responsibilities, totals)

    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding:
        return Finding("separated", outcome, f"is perfectly separated by the weight covariates, {consequence}")

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        changes, findings = self._stepped(totals, rules)
        return self.replace(**changes), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        (own,) = self._gradient(statistics)
        return {"weights": ratio(own[:, 0], self.weights), "weight_slopes": own[:, 1:]}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        thresholds = self.given(extras, math.prod(shape)).cumsum(axis=0)
        return (thresholds <= rng.random(math.prod(shape)) * thresholds[-1]).sum(axis=0, dtype=np.int32).reshape(shape)


class Mixture(Model):
    """Each observation comes from one component, chosen independently.

    Parameters
    ----------
    weights : (K,)
    emission : K distributions
    effects : of covariates on the weights, with slopes (K, P) that are zero for component 0
    schema : the features and layout of the data; a fit sets it
    """

    kind = "mixture"
    class_dim = "component"
    latent_type = Weights
    dimensions = Weights.dimensions
    argument_names = ("weights", "emission", "effects", "schema")
    weights: Floats
    latent: Weights

    def __init__(
        self, weights: ArrayLike, emission: Emission, *, effects: Effects | None = None, schema: Schema | None = None
    ) -> None:
        super().__init__(Weights(weights, size_of(emission)).with_effects(effects), emission, schema)
        if any(part.lags for part, _ in regressions_in(emission)):
            raise BigmixError(NO_LAGS)
