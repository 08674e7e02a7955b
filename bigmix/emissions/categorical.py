"""The categorical family."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.constraints import Simplex
from bigmix.constraints import probabilities as checked_probabilities
from bigmix.emissions.base import Emission, Finding, Form, Imagined, Rules, Statistics, Tile, Traits, Vocabulary
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.optional import Imputing, Sortable, Summarised
from bigmix.emissions.base.tails import KnowsLogDensities
from bigmix.emissions.priors.outcomes import penalty_of, pooled_outcomes, unit_of_strength
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.priors import WEAK_OUTCOMES
from bigmix.parameters import estimated, log_of, ratio
from bigmix.schema import Label, as_category

_LEAST_STARTING_SHARE = 1e-6


class _Categories:
    """Categories that are checked once, and then shared by all the models of a fit."""

    def __init__(self, categories: Iterable[Label]) -> None:
        self.labels = tuple(as_category(category) for category in categories)
        limits.CATEGORIES.require(len(self.labels))
        repeated = [label for label, count in Counter(self.labels).items() if count > 1]
        if repeated:
            raise BigmixError(f"categories must be distinct, but {repeated[0]!r} is repeated.")
        if any(label != label or label == "" for label in self.labels):
            raise BigmixError("NaN and the empty string mean a missing value, so neither can be a category.")

        has_text = any(isinstance(label, str) for label in self.labels)
        self.array = np.array(self.labels, object if has_text else None)
        self.array.flags.writeable = False

    def __iter__(self) -> Iterator[Label]:
        return iter(self.labels)


class Categorical(Emission, Imputing, KnowsLogDensities, Sortable, Summarised):
    """One feature, whose value is one of V categories.

    Parameters
    ----------
    probabilities : (K, V); rows sum to one
    categories : V distinct numbers or strings; by default 0 to V - 1
    """

    family = "categorical"
    traits = Traits(takes_categories=True, takes_one_feature=True, starts_soft=True)
    argument_names = ("probabilities", "categories")
    dimensions: ClassVar = {"probabilities": ("component", "category")}
    constraints: ClassVar = {"probabilities": Simplex(step=1.0)}

    def __init__(self, probabilities: ArrayLike, categories: Iterable[Label] | None = None) -> None:
        if categories is not None and not isinstance(categories, _Categories):
            categories = _Categories(categories)
        n_categories = None if categories is None else len(categories.labels)
        shape = {"components": None, "categories": n_categories}
        self.probabilities = checked_probabilities("probabilities", probabilities, shape)

        self._categories = categories or _Categories(range(self.probabilities.shape[1]))
        self._labels = self._categories.labels
        self.categories = self._categories.array
        # The last column is for a missing value.
        self._logs = np.pad(log_of(self.probabilities), ((0, 0), (0, 1)))

    def _arguments(self) -> dict[str, Floats | _Categories]:
        return {"probabilities": self.probabilities, "categories": self._categories}

    @property
    def sort_keys(self) -> Floats:
        """The mean position of the category."""
        return self.probabilities @ np.arange(len(self._labels), dtype=np.float64)[:, None]

    @property
    def expected_values(self) -> Floats:
        """The most probable category's position, since categories have no mean."""
        return self.probabilities.argmax(axis=1, keepdims=True).astype(np.float64)

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return (self._labels,)

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        return {f"P({features[0]}={label})": self.probabilities[:, i] for i, label in enumerate(self._labels)}

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        categories = vocabularies[0] or ()
        return cls(np.full((form.n_components, len(categories)), 1 / len(categories)), categories)

    def softened(self) -> Self:
        even_share = _LEAST_STARTING_SHARE / len(self._labels)
        return self.replace(probabilities=self.probabilities * (1 - _LEAST_STARTING_SHARE) + even_share)

    def _codes(self, tile: Tile) -> Integers:
        """Give the position of each column's category, or V where it is missing."""
        return np.fmin(tile.values[0], len(self._labels)).astype(np.intp)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return (self.probabilities.T @ weights).argmax(axis=0, keepdims=True).astype(np.float64)

    def log_density(self, tile: Tile, out: Floats) -> None:
        np.take(self._logs, self._codes(tile), axis=1, out=out, mode="clip")

    def empty_statistics(self) -> Statistics:
        return {"counts": np.zeros(self.probabilities.shape)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        codes = self._codes(tile)
        for counts, responsibilities in zip(statistics["counts"], weights, strict=True):
            counts += np.bincount(codes, responsibilities, len(counts) + 1)[:-1]

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return {"counts": self.probabilities > 0}

    def _imagined(self, counts: Floats) -> Imagined["Categorical"]:
        """Imagine those of some categories that are not impossible by design."""
        return _ImaginedCategories(counts * (self.probabilities > 0))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["Categorical"]:
        return self._imagined(pooled_outcomes(statistics["counts"], WEAK_OUTCOMES * unit, unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["Categorical"]:
        return self._imagined(pooled_outcomes(statistics["counts"], strength, unit_of_strength(strength)))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["Categorical"]:
        return self._imagined(counts[:, None] * reference.probabilities)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        counts = statistics["counts"]
        shares = estimated(counts, self.probabilities, counts.any(axis=0))
        return self.replace(probabilities=shares), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        return {"probabilities": ratio(statistics["counts"], self.probabilities)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        undefined = np.full((self.n_components, *values.shape), np.nan)
        return undefined, undefined

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        return [LogDensityDistribution(self._logs[k, :-1], self.probabilities[k], are_atoms=True, is_complete=True)]

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        codes = np.empty((len(labels), 1))
        for k, shares in enumerate(self.probabilities):
            rows = np.flatnonzero(labels == k)
            codes[rows, 0] = rng.choice(len(shares), len(rows), p=shares / shares.sum())
        return codes


@dataclass(frozen=True)
class _ImaginedCategories(Imagined[Categorical]):
    counts: Floats

    def statistics(self, holder: Categorical) -> Statistics:
        return {"counts": self.counts}

    def penalty(self, holder: Categorical) -> float:
        return penalty_of(self.counts, holder.probabilities)
