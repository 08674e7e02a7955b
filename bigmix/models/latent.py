"""What a latent process must provide: the distribution of the hidden classes, which an emission turns into data."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np

from bigmix.emissions.base import Finding, Imagined, Rules, Statistics
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.support.custom_record import Coordinates, Description
from bigmix.emissions.support.effects import Effects, SlopeRow, SpreadOf
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.imagined_outcomes import ImaginedOutcomes
from bigmix.parameters import Parameterised

# The share of each row of probabilities that `softened` spreads evenly.
_SOFTENING = 1e-7


class LatentProcess(Parameterised, ABC):
    """The weights of a mixture, or the chain of an HMM."""

    effects: Effects | None = None
    slopes_name: ClassVar[str]
    """The name that the slopes have among its parameters, if it depends on covariates."""
    takes_bold_steps: ClassVar[bool] = False
    """Whether its M-step may lower the likelihood, and so heeds `Rules.boldness`."""

    def suited_to(self, spread_of: SpreadOf, fixed: Collection[str]) -> Self:
        """Prepare to be refined, given where any covariates lie in the data and the names of the fixed parameters."""
        return self

    def description(self) -> Description:
        """Give all that a file holds of it beside the parameter arrays."""
        return dict(self.settings)

    def parameter_coordinates(self) -> Coordinates:
        """Label the dimensions that only its parameters have."""
        return {}

    def slope_rows(self) -> list[SlopeRow]:
        """Tabulate its slopes on covariates."""
        return []

    def require_convertible(self, peer: str) -> None:
        """Refuse a conversion to the library `peer`, if it has more than fixed weights or transitions."""

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """The columns that it reads in `extras`."""
        return ()

    @property
    def settings(self) -> dict[str, str]:
        """The constructor's arguments that were given as words, which tie a parameter to the others."""
        return {}

    @property
    def of_first_steps(self) -> tuple[str, ...]:
        """The parameters that are learnt only from the first steps of sequences, which a sample of windows lacks."""
        return ()

    @classmethod
    @abstractmethod
    def uniform(cls, n_classes: int) -> Self:
        """Make the process in which every class is equally likely at every step."""

    @classmethod
    @abstractmethod
    def from_responsibilities(
        cls, responsibilities: Floats, weights: Floats, masses: Floats, edges: Integers | None
    ) -> Self:
        """Make a start in which nothing is impossible, from `responsibilities` (rows, classes).

        `weights` are those of the rows, `masses` is each class's weighted sum of responsibilities, and `edges` are the
        cuts between sequences.
        """

    def empty_statistics(self) -> Statistics:
        """Give the sums of no observations that the M-step needs beside the `occupancy` of each class."""
        return {}

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        """Give what one observation of each possible outcome would add to the data's `statistics`."""
        return {}

    @property
    @abstractmethod
    def component_shares(self) -> Floats:
        """The share of the observations that each component of the emission gives in the long run."""

    @abstractmethod
    def weak_prior(self, totals: Statistics, unit: float) -> Imagined[Any]:
        """Imagine the outcomes of `prior="weak"`, given the data's totals and the weight of one observation."""

    @abstractmethod
    def pooled_prior(self, totals: Statistics, strength: float) -> Imagined[Any]:
        """Imagine the outcomes of `strength` more observations of each class."""

    @abstractmethod
    def prior_like(self, reference: Self, totals: Statistics, strength: float) -> Imagined[Any]:
        """Imagine the outcomes of `strength` more observations, as `reference` would give them."""

    def _imagined(
        self, parameter: str, statistic: str, counts: Floats | float, reference: Self | None = None
    ) -> Imagined[Any]:
        """Imagine counts of a parameter's outcomes, other than its structural zeros. `reference` is their source."""
        return ImaginedOutcomes(parameter, statistic, counts * (getattr(self, parameter) > 0))

    def n_further_parameters(self, totals: Statistics) -> int:
        """Count the free values beside its declared parameters, which only some data calls for."""
        return 0

    def unobserved(self, totals: Statistics) -> list[Finding]:
        """Report the parameters of which the data's totals say nothing."""
        return []

    @abstractmethod
    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """Take the M-step. The totals include those of any prior."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        """Draw classes, with time last. `before` holds each sequence's class at the step before, if there was one."""

    def notes(self, n_sequences: int, fixed: Collection[str]) -> list[str]:
        """Give advice on the fitted values."""
        return []

    @abstractmethod
    def summary(self) -> dict[str, Floats]:
        """Give a few telling numbers of each class, by heading."""

    def softened(self) -> Self:
        softened = {
            parameter.name: (1 - _SOFTENING) * parameter.values + _SOFTENING / parameter.values.shape[-1]
            for parameter in self.declared()
        }
        return self.replace(**softened)
