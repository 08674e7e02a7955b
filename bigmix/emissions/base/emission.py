"""What a family must provide to work in every model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from bigmix.emissions.base.drawn_rows import DrawnRows
from bigmix.emissions.base.form import Form, Traits, Vocabulary
from bigmix.emissions.base.imagined import NOTHING, Imagined
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.rules import Finding, Rules
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.base.simulation import simulated_marginal, simulation_of
from bigmix.emissions.base.statistics import Statistics
from bigmix.emissions.base.tails import known_tails
from bigmix.emissions.base.tile import Tile
from bigmix.errors import BigmixError, UnknownFamilyError
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import Parameterised
from bigmix.registry import Registry

_FAMILIES: Registry[type["Emission"]] = Registry("family", "bigmix.families", UnknownFamilyError)


class Densities(Parameterised, ABC):
    """K distributions, as far as scoring needs them."""

    @property
    @abstractmethod
    def expected_values(self) -> Floats:
        """The mean of each component, (components, features)."""

    @property
    def n_components(self) -> int:
        """The number of distributions."""
        return self.expected_values.shape[0]

    @property
    def n_features(self) -> int:
        """The number of values in an observation."""
        return self.expected_values.shape[1]

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        """Each feature's categories, or None for a number."""
        return (None,) * self.n_features

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """What it reads in a tile's `extras`. A family that is fitted by name sets this to a tuple on its class."""
        return ()

    def check(self, tile: Tile) -> None:
        """Raise an `ObservationError` for a finite value of the wrong kind."""

    @abstractmethod
    def log_density(self, tile: Tile, out: Floats) -> None:
        """Fill `out` (components, columns) with the log-density of each column's observed features."""


class Emission(Densities):
    """K distributions of one family. Defining a subclass with a `family` name registers it.

    Its `dimensions` and `constraints` declare its parameters.
    """

    family: ClassVar[str]
    """The name for `family=` and for model files."""

    traits: ClassVar[Traits] = Traits()
    """What a fit must know in order to prepare the data and the starts."""

    fit_options: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """The defaults of keywords that a fit takes for this family alone, and that `neutral` finds in its `Form`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "family" in cls.__dict__:
            _FAMILIES.add(cls.family, cls)

    def __repr__(self) -> str:
        title = getattr(self, "title", self.family)
        return f"<{type(self).__name__}: {self.n_components} components, {self.n_features} features, {title}>"

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> "Emission":
        """Give equal components that roughly fit `values` (rows, features), for a fit to start from.

        A fit cannot be asked for a family that lacks this method.
        """
        raise NotImplementedError

    @classmethod
    def unit_factor(cls, units: str | None) -> float:
        """Give the factor that turns a value in the data's `units` into one that the family takes."""
        return 1.0

    @abstractmethod
    def empty_statistics(self) -> Statistics:
        """Give the sums of no observations."""

    @abstractmethod
    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        """Add a tile to `statistics`, with responsibilities `weights` (components, columns)."""

    @abstractmethod
    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """Take the M-step, and say what it noticed. A component with no count keeps its parameters."""

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined[Any]:
        """Imagine the rows of `prior="weak"`, given the data's sums and the weight of one observation.

        They are worth less than one observation of each component, and leave nothing impossible. By default there are
        none.
        """
        return NOTHING

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined[Any]:
        """Imagine `strength` rows of each component, with what the data's sums say of all components together."""
        raise BigmixError(f"Prior(strength) cannot be used with the family {self.family!r}, which has no pooled_prior.")

    def prior_like(self, reference: Self, counts: Floats) -> Imagined[Any]:
        """Imagine so many rows of each component, as `reference` would give them. By default they are drawn."""
        if self.side_columns:
            raise BigmixError(
                f"A prior with a model cannot be used with the family {self.family!r}, which has no prior_like."
            )
        return DrawnRows(reference, counts)

    @abstractmethod
    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        """Draw one observation from each labelled component, (rows, features)."""

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        """Give the means and covariances along pairs of directions, for plots. By default they are simulated.

        `first` and `second` are (directions, features).
        """
        return simulated_marginal(self, first, second)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        """Give the probabilities below and above `values` (features, n). By default they are simulated.

        Each has half of the probability of the value itself. They are (components, features, n), and NaN for
        categories.
        """
        below = simulation_of(self).shares_below(values)
        is_categorical = [vocabulary is not None for vocabulary in self.vocabularies]
        below[:, is_categorical] = np.nan
        return below, 1 - below

    def tail_probabilities(self, tile: Tile) -> Floats:
        """Give each component's probability of a value no more probable than each column's, (components, columns).

        Only the observed features count. By default it comes from `tails_at`, `log_density_terms` or a simulation.
        """
        log_densities = np.empty((self.n_components, tile.values.shape[1]))
        self.log_density(tile, log_densities)
        return known_tails(self, tile, log_densities)


def _can_start(family: type[Emission]) -> bool:
    """Say whether a family has a `neutral` of its own, or inherits one from another family."""
    return any("neutral" in vars(base) for base in family.__mro__ if base is not Emission)


def family_named(name: str, *, to_fit: bool = False) -> type[Emission]:
    """Find a family that is defined or installed. With `to_fit`, it must be one that a fit can start."""
    family = _FAMILIES.find(name)
    if family is not None and (not to_fit or _can_start(family)):
        return family

    choices = [choice for choice in _FAMILIES.names(_can_start if to_fit else None) if choice != name]
    if family is not None:
        raise BigmixError(
            f"The family {name!r} cannot start a fit. Build a model with it and refine that, or choose from "
            f"{', '.join(choices)}."
        )
    raise UnknownFamilyError(
        f"There is no family {name!r}: it is not installed. Install the package that has it, or choose from "
        f"{', '.join(choices)}."
    )
