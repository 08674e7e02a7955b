"""The mixture model, and its latent process."""

import math
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Contrasts, Simplex, probabilities
from bigmix.emissions.base import Emission, Finding, Imagined, Rules, Statistics, Tile
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.support.effects import Effects
from bigmix.emissions.support.lags import LAGS
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.kernels.priors import WEAK_ROWS
from bigmix.models.base import Model, size_of
from bigmix.models.latent import LatentProcess
from bigmix.models.logit import Logits
from bigmix.parameters import estimated, log_of, ratio
from bigmix.schema import Schema

NO_LAGS = "lags cannot be used with a mixture, whose rows have no order. Fit an HMM, or add the lags as covariates."


class Weights(LatentProcess):
    """Independent draws of a component, with the same probabilities in every row."""

    argument_names: ClassVar[tuple[str, ...]] = ("weights",)
    dimensions: ClassVar = {"weights": ("component",)}
    constraints: ClassVar = {"weights": Simplex()}
    slopes_name = "weight_slopes"

    def __init__(self, weights: ArrayLike, size: int | None = None) -> None:
        self.weights = probabilities("weights", weights, {"components": size})

    @classmethod
    def uniform(cls, n_classes: int) -> Self:
        return cls(np.full(n_classes, 1 / n_classes))

    @classmethod
    def from_responsibilities(
        cls, responsibilities: Floats, weights: Floats, masses: Floats, edges: Integers | None
    ) -> Self:
        return cls(masses / masses.sum())

    @cached_property
    def _log_weights(self) -> Floats:
        return log_of(self.weights)

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        """Return the part of the log-weights that is the same in every column, and add the rest to `log_densities`."""
        return self._log_weights

    def accumulate(self, tile: Tile, responsibilities: Floats, totals: Statistics) -> None:
        """Add to the sums other than the occupancy. It is called after `log_weights` of the same tile."""

    def given(self, extras: Extras, count: int) -> Floats:
        """Return the weights for the first `count` columns of the side columns, (components, count)."""
        weights = self.weights / self.weights.sum()
        return np.broadcast_to(weights[:, None], (len(weights), count))

    def summary(self) -> dict[str, Floats]:
        return {"weights": self.weights}

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return {"occupancy": self.weights > 0}

    @property
    def component_shares(self) -> Floats:
        return self.weights / self.weights.sum()

    def weak_prior(self, totals: Statistics, unit: float) -> Imagined[Any]:
        return self.pooled_prior(totals, WEAK_ROWS * unit)

    def pooled_prior(self, totals: Statistics, strength: float) -> Imagined[Any]:
        return self._imagined("weights", "occupancy", strength)

    def prior_like(self, reference: Self, totals: Statistics, strength: float) -> Imagined[Any]:
        return self._imagined("weights", "occupancy", strength * reference.component_shares, reference)

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        return self.replace(weights=estimated(totals["occupancy"], self.weights)), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        return {"weights": ratio(statistics["occupancy"], self.weights)}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        return rng.choice(len(self.weights), shape, p=self.weights / self.weights.sum()).astype(np.int32)


class VaryingWeights(Logits, Weights):
    """Weights that are a multinomial logit of covariates, with component 0 as the reference."""

    argument_names = ("weights", "effects")
    dimensions: ClassVar = Weights.dimensions | {"weight_slopes": ("component", "weight_covariate")}
    constraints: ClassVar = Weights.constraints | {"weight_slopes": Contrasts()}
    probabilities_name = "weights"
    plotted_as = "weight"

    def __init__(self, weights: ArrayLike, effects: Effects) -> None:
        super().__init__(weights)
        self._set_effects(effects)

    @classmethod
    def around(cls, plain: LatentProcess, effects: Effects) -> Self:
        assert isinstance(plain, Weights)
        return cls(plain.weights, effects)

    @property
    def weight_slopes(self) -> Floats:
        return self.effects.slopes

    def take(self, order: Integers) -> Self:
        slopes = self.weight_slopes[order]
        fallback = self.effects.fallback
        effects = self.effects.replace(
            slopes=slopes - slopes[0], fallback=None if fallback is None else fallback[order]
        )
        return self.replace(weights=self.weights[order], effects=effects)

    def _slopes_by_target(self) -> dict[str, Floats]:
        return {"log-odds of the component": self.weight_slopes}

    def plotted_probabilities(self, extras: Extras, count: int) -> Floats:
        return self.given(extras, count)

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        design = self.design(tile.extras, tile.rows)
        weights, logs = lent("weights", 2, *log_densities.shape)
        self.fill(design, weights, logs)
        tile.derived["weights"] = (design, weights)
        log_densities += logs
        return np.zeros(len(logs))

    def accumulate(self, tile: Tile, responsibilities: Floats, totals: Statistics) -> None:
        design, weights = tile.derived["weights"]
        self.add_outcomes(design, weights, responsibilities, totals)

    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding:
        return Finding("separated", outcome, f"is perfectly separated by the weight covariates, {consequence}")

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        changes, findings = self._stepped(totals, rules)
        return self.replace(**changes), findings

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        (gradient,) = self._gradient(statistics)
        return {"weights": ratio(gradient[:, 0], self.weights), "weight_slopes": gradient[:, 1:]}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        count = math.prod(shape)
        thresholds = self.given(extras, count).cumsum(axis=0)
        uniforms = rng.random(count) * thresholds[-1]
        return (thresholds <= uniforms).sum(axis=0, dtype=np.int32).reshape(shape)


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
    varying_type = VaryingWeights
    dimensions = Weights.dimensions
    argument_names = ("weights", "emission", "effects", "schema")
    weights: Floats
    latent: Weights

    def __init__(
        self, weights: ArrayLike, emission: Emission, *, effects: Effects | None = None, schema: Schema | None = None
    ) -> None:
        latent = self.latent_with(Weights(weights, size_of(emission)), effects)
        super().__init__(latent, emission, schema)
        if LAGS in emission.side_columns:
            raise BigmixError(NO_LAGS)
