"""The Bernoulli family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Probability, kept_within, parameter, require
from bigmix.emissions.base import Finding, Form, Imagined, Rules, Statistics, Tile, Traits, Vocabulary
from bigmix.emissions.priors.outcomes import (
    penalty_of,
    pooled_outcomes,
    unit_of_strength,
    with_complement,
)
from bigmix.emissions.support.independent import Linear, Outcomes, around_counts
from bigmix.kernels.linear import bernoulli_terms
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.priors import WEAK_OUTCOMES
from bigmix.parameters import log_of, ratio

_LEAST_STARTING_SHARE = 1e-6


class Bernoulli(Linear):
    """Independent features that are true or false, or 1 or 0.

    Parameters
    ----------
    probabilities : (K, D), of a 1
    """

    family = "bernoulli"
    traits = Traits(starts_soft=True)
    argument_names = ("probabilities",)
    dimensions: ClassVar = {"probabilities": ("component", "feature")}
    constraints: ClassVar = {"probabilities": Probability(step=1.0)}

    # The terms are x and 1 - x.
    n_terms = 2
    fill_terms = staticmethod(bernoulli_terms)

    def __init__(self, probabilities: ArrayLike) -> None:
        self.probabilities = parameter("probabilities", probabilities, {"components": None, "features": None})
        is_within = (self.probabilities >= 0) & (self.probabilities <= 1)
        require(is_within, "probabilities", self.probabilities, ["components"], "is not from 0 to 1")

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
        return self.replace(probabilities=self.probabilities.clip(_LEAST_STARTING_SHARE, 1 - _LEAST_STARTING_SHARE))

    def check(self, tile: Tile) -> None:
        tile.require(0, 1, "a Bernoulli value is 0 or 1", whole=True)

    def coefficients(self) -> list[Floats]:
        with np.errstate(divide="ignore"):
            return [log_of(self.probabilities), np.log1p(-self.probabilities)]

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return self.statistics_of(self.probabilities > 0, self.probabilities < 1)

    def _imagined(self, counts: Floats) -> Imagined["Bernoulli"]:
        """Imagine those of some ones and zeros that are not impossible by design."""
        return _ImaginedTruths(counts * (with_complement(self.probabilities) > 0))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["Bernoulli"]:
        outcomes = np.stack(self.term_sums(statistics), axis=-1)
        return self._imagined(pooled_outcomes(outcomes, WEAK_OUTCOMES * unit, unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["Bernoulli"]:
        outcomes = np.stack(self.term_sums(statistics), axis=-1)
        return self._imagined(pooled_outcomes(outcomes, strength, unit_of_strength(strength)))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["Bernoulli"]:
        return self._imagined(counts[:, None, None] * with_complement(reference.probabilities))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        can_be_one = self.probabilities > 0
        can_be_zero = self.probabilities < 1
        ones, zeros = self.term_sums(statistics)
        shares = ratio(ones, ones + zeros, self.probabilities)
        shares = kept_within(shares, can_be_one & ones.any(axis=0), can_be_zero & zeros.any(axis=0))
        return self.replace(probabilities=shares), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        ones, zeros = self.term_sums(statistics)
        return {"probabilities": ratio(ones, self.probabilities) - ratio(zeros, 1 - self.probabilities)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        p = self.probabilities[..., None]
        return around_counts(
            at_most=lambda count: np.where(count < 1, 1 - p, 1.0),
            beyond=lambda count: np.where(count < 1, p, 0.0),
            values=values,
        )

    def outcomes(self) -> Outcomes:
        return Outcomes(np.array([0.0, 1.0]))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return (rng.random((len(labels), self.n_features)) < self.probabilities[labels]).astype(np.float64)


@dataclass(frozen=True)
class _ImaginedTruths(Imagined[Bernoulli]):
    counts: Floats
    """Of the ones and of the zeros, (components, features, 2)."""

    def statistics(self, holder: Bernoulli) -> Statistics:
        return holder.statistics_of(self.counts[..., 0], self.counts[..., 1])

    def penalty(self, holder: Bernoulli) -> float:
        return penalty_of(self.counts, with_complement(holder.probabilities))
