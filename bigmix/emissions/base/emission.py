"""What a family must provide to work in every model."""

import importlib.metadata
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from bigmix.emissions.base.log_densities import Levels, by_simulation, tail_probabilities
from bigmix.emissions.base.marginal import N_DRAWS, Marginal
from bigmix.emissions.base.measurement import Measurement
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.errors import ObservationError, UnknownFamilyError
from bigmix.kernels.gaussian.missing import pattern_keys
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.kernels.simd import TILE_STEP
from bigmix.kernels.tiles import all_within
from bigmix.parameters import Parameterised
from bigmix.schema import Feature, Label

Statistics = dict[str, Any]
"""Float64 sums, or further dictionaries of them. Those of two sets of rows add."""

Vocabulary = tuple[Label, ...] | None
"""The categories of a feature, or None for a number."""

_latest = threading.local()


@dataclass
class Tile:
    """Observations that fit in cache.

    `values` is (features, columns). The first `len(rows)` columns are those rows of the block; the
    rest are padding that repeats one of them and has no weight. If `has_gaps`, some values are NaN,
    for missing. Categories appear as their positions in the vocabulary.
    """

    values: Floats
    rows: Integers
    has_gaps: bool = False
    derived: dict[Any, Any] = field(default_factory=dict)
    """What an emission worked out from the values, and will need again."""
    extras: Extras = field(default_factory=dict)
    """The values of the side columns, each (some numbers, columns)."""
    measurement: Measurement | None = None
    """Of columns whose values are only estimates. A family that can, uses this instead."""

    def with_values(self, values: Floats, measurement: Measurement | None = None) -> "Tile":
        """The same observations, with other features."""
        has_gaps = self.has_gaps and bool(np.isnan(values).any())
        return Tile(values, self.rows, has_gaps, extras=self.extras, measurement=measurement)

    def require(self, least: float, most: float, kind: str, *, whole: bool = False) -> None:
        """For a family's `check`. `kind` says what a value must be."""
        if not all_within(self.values, float(least), float(most), whole):
            is_wrong = (self.values < least) | (self.values > most) | (whole & (self.values > np.floor(self.values)))
            column, feature = np.argwhere(is_wrong.T)[0]
            problem = f"is {self.values[feature, column]:.15g}, but {kind}. Set it to NaN to have it skipped."
            raise ObservationError(problem, int(self.rows[column]), int(feature))

    @cached_property
    def incomplete(self) -> Integers:
        """The columns that lack a feature, with equal patterns of gaps together."""
        keys = np.empty(self.values.shape[1], np.uint16)
        pattern_keys(self.values, keys)
        return np.argsort(keys, kind="stable")[len(keys) - np.count_nonzero(keys) :]


def worked_out(tile: Tile, name: str, owner: Any, n_rows: int, fill: Callable[[Floats], object]) -> Floats:
    """Rows that the densities and then the sums need. They are in lent memory, so only the latest are kept."""
    rows, key = lent(name, n_rows, tile.values.shape[1]), (owner, tile.derived.setdefault("identity", object()))
    if getattr(_latest, name, None) != key:
        fill(rows)
        setattr(_latest, name, key)
    return rows


@dataclass(frozen=True)
class Rules:
    """How an M-step departs from plain maximum likelihood."""

    reg_covar: float | None = None
    fixed: frozenset[str] = frozenset()
    """These parameters are put back after the step; a family heeds them only if its other estimates depend on them."""
    pseudo_count: float = 0.0
    boldness: float = 1.0
    """The share to take of a step that is not sure to raise the likelihood. A fit lowers it if the likelihood falls."""


@dataclass(frozen=True)
class Form:
    """What is chosen about an emission before it is fitted."""

    n_components: int
    covariance_type: str = "full"
    n_mix: int = 2
    options: Mapping[str, Any] = field(default_factory=dict)
    """The value of each of the family's `fit_options`."""


class Finding(NamedTuple):
    """Something that an M-step noticed about a component."""

    kind: Literal["collapsed", "outlying", "empty", "separated"]
    component: int
    text: str


_MANY_DRAWS = 100_000
ENTRY_POINTS = "bigmix.families"
_FAMILIES: dict[str, type["Emission"]] = {}


class Emission(Parameterised, ABC):
    """K distributions of one family. Defining a subclass with a `family` name registers it.

    Its `dimensions` and `constraints` declare its parameters.
    """

    family: ClassVar[str]
    takes_categories: ClassVar[bool] = False
    """Whether a fit should collect each feature's distinct values as its vocabulary."""

    is_continuous: ClassVar[bool] = False
    """Whether its features may be standardised and rotated."""

    takes_measurements: ClassVar[bool] = False
    """Whether it heeds a tile's `measurement`."""

    takes_one_feature: ClassVar[bool] = False
    """Whether a fit of several features needs a `Product` of it."""

    takes_bold_steps: ClassVar[bool] = False
    """Whether its M-step heeds `Rules.boldness`."""

    starts_soft: ClassVar[bool] = False
    """Whether a feature has so few values that a cluster of rows may lack one, which EM would be slow to learn."""

    most_value: ClassVar[float] = 1e300
    """The magnitude within which its quantiles lie."""

    can_start: ClassVar[bool] = True
    """Whether it has a `neutral`, so that a fit can be asked for it by name."""

    covariance_types: ClassVar[tuple[str, ...]] = ()
    """Those that `select` compares by default."""

    fit_options: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """The defaults of keywords that a fit takes for this family alone, and that `neutral` finds in its `Form`."""

    def __init_subclass__(cls) -> None:
        if "family" in cls.__dict__:
            _FAMILIES[cls.family] = cls

    @property
    @abstractmethod
    def expected_values(self) -> Floats:
        """The mean of each component, (components, features)."""

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        """Equal components that roughly fit `values` (rows, features), for a fit to start from."""
        raise NotImplementedError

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
        """The M-step. A component with no count keeps its parameters."""

    @abstractmethod
    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        """One observation from each labelled component, (rows, features)."""

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """What it reads in a tile's `extras`. A family that is fitted by name sets this to a tuple on its class."""
        return ()

    @property
    def sort_keys(self) -> Floats:
        """(components, features), by which a fresh fit orders its components."""
        return self.expected_values

    @cached_property
    def default_features(self) -> tuple[Feature, ...]:
        """Those of a model that has no schema."""
        return tuple(Feature(index=i) for i in range(self.n_features))

    @property
    def n_components(self) -> int:
        return self.expected_values.shape[0]

    @property
    def n_features(self) -> int:
        return self.expected_values.shape[1]

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        """Each feature's categories, or None for a number."""
        return (None,) * self.n_features

    @property
    def title(self) -> str:
        """Its name where a model is printed."""
        return self.family

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        """A few telling numbers of each component, by heading."""
        return {f"mean {name}": self.expected_values[:, i] for i, name in enumerate(features)}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.n_components} components, {self.n_features} features, {self.title}>"

    def check(self, tile: Tile) -> None:
        """Raise an `ObservationError` for a finite value of the wrong kind."""

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        """Each value's posterior mean, where it is missing. This one holds for independent features."""
        return self.expected_values.T @ weights

    def recentred(self, statistics: Statistics, rules: Rules) -> Self | None:
        """The same distributions, summing about better centres, if these sums lost their digits."""
        return None

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        """For plots. `first` and `second` are (directions, features). This one simulates, so it suits any family."""
        covariances = []
        for k, mean in enumerate(self.expected_values):
            offsets = self.draw(np.full(N_DRAWS, k), np.random.default_rng(0)) - mean
            covariances.append(((offsets @ first.T) * (offsets @ second.T)).mean(axis=0))
        return Marginal.of_one_part(self.expected_values @ first.T, np.array(covariances))

    @classmethod
    def unit_factor(cls, units: str | None) -> float:
        """What turns a value in the data's `units` into one that it takes."""
        return 1.0

    @cached_property
    def _draws(self) -> Floats:
        """(components, features, draws)"""
        labels = (np.full(_MANY_DRAWS, k) for k in range(self.n_components))
        return np.array([self.draw(each, np.random.default_rng(0)).T for each in labels])

    @cached_property
    def _sorted_draws(self) -> Floats:
        return np.sort(self._draws)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        """The probabilities below and above `values` (features, n), each with half of that of the value itself.

        They are (components, features, n), and NaN for categories. This one simulates, so it suits any family.
        """
        ranks = [
            [each.searchsorted(x) + each.searchsorted(x, "right") for each, x in zip(own, values, strict=True)]
            for own in self._sorted_draws
        ]
        below = (np.array(ranks) + 1) / (2 * _MANY_DRAWS + 2)
        below[:, [vocabulary is not None for vocabulary in self.vocabularies]] = np.nan
        return below, 1 - below

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        """For a family whose `distribution` depends on side columns. This tile has no gap, and no padding."""
        return self.distribution(tile.values)

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        """For a family whose `draw` depends on side columns."""
        return self.draw(labels, rng)

    def _log_densities_of(self, values: Floats) -> Floats:
        """(components, n), for any `values` (features, n)."""
        tile = np.ascontiguousarray(np.pad(values, [(0, 0), (0, -values.shape[1] % TILE_STEP)], "edge"))
        out = np.empty((self.n_components, tile.shape[1]))
        self.log_density(Tile(tile, np.arange(values.shape[1]), bool(np.isnan(values).any())), out)
        return out[:, : values.shape[1]]

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        """The distribution of component k's log-density of some features, as independent terms. This one simulates."""
        return [by_simulation(self._log_densities_of(np.where(is_seen[:, None], self._draws[k], np.nan))[k])]

    def tail_probabilities(self, tile: Tile) -> Floats:
        """(components, columns): of a value no more probable than each, given which features are observed."""
        self.log_density(tile, out := np.empty((self.n_components, tile.values.shape[1])))
        return tail_probabilities(self, ~np.isnan(tile.values), out)

    def family_of(self, feature: int) -> tuple["Emission", int]:
        """The innermost emission behind a feature, and the feature's position there."""
        return self, feature


def family_named(name: str, *, to_fit: bool = False) -> type[Emission]:
    """Installed packages offer more, through entry points. Only the one that is asked for is imported."""
    installed = importlib.metadata.entry_points(group=ENTRY_POINTS) if str(name) not in _FAMILIES else []
    for entry in (entry for entry in installed if entry.name == name):
        try:
            entry.load()
        except Exception as error:  # It is another package's code.
            raise UnknownFamilyError(f"The family {name!r} is installed, but {entry.value} fails: {error}") from error
    offered = [key for key, each in _FAMILIES.items() if not to_fit or each.can_start]
    if name not in offered:
        others = [entry.name for entry in installed if entry.name not in (name, *offered)]
        raise UnknownFamilyError(
            f"There is no family {name!r}: it is not installed. Install the package that has it, or choose from "
            f"{', '.join([*offered, *others])}."
        )
    return _FAMILIES[name]


def add(first: Statistics, *others: Statistics) -> Statistics:
    """The sum of statistics, taken from left to right."""
    return {
        name: add(value, *(other[name] for other in others))
        if isinstance(value, dict)
        else sum((other[name] for other in others), value)
        for name, value in first.items()
    }


def scaled(statistics: Statistics, factor: float) -> Statistics:
    """As if every weight were `factor` times its own."""
    return {
        name: scaled(each, factor) if isinstance(each, dict) else each * factor for name, each in statistics.items()
    }
