"""The Bernoulli family."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Probability, kept_within, parameter, require
from bigmix.emissions.base import Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.support.independent import Linear, around_counts
from bigmix.kernels.linear import bernoulli_terms
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import log_of, ratio


class Bernoulli(Linear):
    """Independent features that are true or false, or 1 or 0.

    Parameters
    ----------
    probabilities : (K, D), of a 1
    """

    family = "bernoulli"
    argument_names = ("probabilities",)
    dimensions: ClassVar = {"probabilities": ("component", "feature")}
    constraints: ClassVar = {"probabilities": Probability(step=1.0)}
    starts_soft, _n_terms, _fill_terms = True, 2, staticmethod(bernoulli_terms)

    def __init__(self, probabilities: ArrayLike) -> None:
        self.probabilities = p = parameter("probabilities", probabilities, {"components": None, "features": None})
        require((p >= 0) & (p <= 1), "probabilities", p, ["components"], "is not from 0 to 1")

    @property
    def expected_values(self) -> Floats:
        return self.probabilities

    @property
    def variances(self) -> Floats:
        return self.probabilities * (1 - self.probabilities)

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        return cls(np.full((form.n_components, values.shape[1]), 0.5))

    def softened(self) -> Self:
        return self.replace(probabilities=self.probabilities.clip(1e-6, 1 - 1e-6))

    def check(self, tile: Tile) -> None:
        tile.require(0, 1, "a Bernoulli value is 0 or 1", whole=True)

    def _coefficients(self) -> list[Floats]:
        with np.errstate(divide="ignore"):
            return [log_of(self.probabilities), np.log1p(-self.probabilities)]

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        (ones, zeros), p = self._sums(statistics), self.probabilities
        ones, zeros = ones + rules.pseudo_count * (p > 0), zeros + rules.pseudo_count * (p < 1)
        shares = kept_within(ratio(ones, ones + zeros, p), (p > 0) & ones.any(axis=0), (p < 1) & zeros.any(axis=0))
        return self.replace(probabilities=shares), []

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        ones, zeros = self._sums(statistics)
        return {"probabilities": ratio(ones, self.probabilities) - ratio(zeros, 1 - self.probabilities)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        p = self.probabilities[..., None]
        return around_counts(lambda x: np.where(x < 1, 1 - p, 1.0), lambda x: np.where(x < 1, p, 0.0), values)

    def _outcomes(self) -> tuple[Floats, float, bool]:
        return np.arange(2.0), 0.0, True

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return (rng.random((len(labels), self.n_features)) < self.probabilities[labels]).astype(np.float64)
