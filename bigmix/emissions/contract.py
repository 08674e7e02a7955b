"""What a family must provide to work in every model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import Parameterised
from bigmix.schema import Label

Statistics = dict[str, Any]
"""Float64 sums, or further dictionaries of them. Those of two sets of rows add."""

Vocabulary = tuple[Label, ...] | None
"""The categories of a feature, or None for a number."""

NO_COUNT = 1e-250
"""Responsibilities vanish near 1e-308, so a smaller sum of them than this tells nothing."""


@dataclass
class Tile:
    """Observations that fit in cache.

    `values` is (features, columns). The first `len(rows)` columns are those rows of the block; the
    rest are padding that repeats one of them and has no weight. Every column has at least one
    observed feature. Categories appear as their positions in the vocabulary.
    """

    values: Floats
    rows: Integers
    has_gaps: bool = False


@dataclass(frozen=True)
class Rules:
    """How an M-step departs from plain maximum likelihood."""

    reg_covar: float | None = None


@dataclass(frozen=True)
class Form:
    """What is chosen about an emission before it is fitted."""

    n_components: int
    covariance_type: str = "full"


class Finding(NamedTuple):
    """Something that an M-step noticed about a component."""

    kind: Literal["collapsed", "empty"]
    component: int
    text: str


_FAMILIES: dict[str, type["Emission"]] = {}


class Emission(Parameterised, ABC):
    """K distributions of one family. Defining a subclass with a `family` name registers it."""

    family: ClassVar[str]
    takes_categories: ClassVar[bool] = False
    """Whether a fit should collect each feature's distinct values as its vocabulary."""

    def __init_subclass__(cls) -> None:
        if "family" in cls.__dict__:
            _FAMILIES[cls.family] = cls

    @property
    @abstractmethod
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        """The dimension names of each parameter array; `component` comes first where it occurs."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters."""

    @property
    @abstractmethod
    def expected_values(self) -> Floats:
        """The mean of each component, (components, features)."""

    @classmethod
    @abstractmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        """Equal components that roughly fit `values` (rows, features), for a fit to start from."""

    @abstractmethod
    def log_density(self, tile: Tile, out: Floats) -> None:
        """Fill `out` (components, columns)."""

    @abstractmethod
    def empty_statistics(self) -> Statistics:
        """The sums of no observations."""

    @abstractmethod
    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        """Add a tile to `statistics`, with responsibilities `weights` (components, columns)."""

    @abstractmethod
    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step. A component with a count below `NO_COUNT` keeps its parameters."""

    @abstractmethod
    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        """One observation from each labelled component, (rows, features)."""

    @property
    def n_components(self) -> int:
        return self.expected_values.shape[0]

    @property
    def n_features(self) -> int:
        return self.expected_values.shape[1]

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return (None,) * self.n_features

    @property
    def title(self) -> str:
        return self.family

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """A few telling numbers of each component, by heading."""
        return {f"mean {name}": self.expected_values[:, i] for i, name in enumerate(features)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.n_components} components, {self.n_features} features, {self.title}>"

    def check(self, tile: Tile) -> None:
        """Raise an `ObservationError` for a finite value of the wrong kind."""

    def softened(self) -> Self:
        """Nearly the same, but allowing any valid value: a sample's gaps must not become zeros."""
        return self

    def recentred(self, statistics: Statistics, rules: Rules) -> Self | None:
        """The same distributions, summing about better centres, if these sums lost their digits."""
        return None

    def take(self, order: Integers) -> Self:
        """The components in another order."""
        by_component = [name for name, dims in self.dimensions.items() if dims[0] == "component"]
        return self.replace(**{name: getattr(self, name)[order] for name in by_component})


def family_named(name: str) -> type[Emission]:
    if name not in _FAMILIES:
        raise BigmixError(f"There is no family {name!r}. Choose from {', '.join(_FAMILIES)}.")
    return _FAMILIES[name]


def add(first: Statistics, *others: Statistics) -> Statistics:
    """The sum of statistics, taken from left to right."""
    return {
        name: add(value, *(other[name] for other in others))
        if isinstance(value, dict)
        else sum((other[name] for other in others), value)
        for name, value in first.items()
    }
