"""What a latent process must provide: the distribution of the hidden classes, which an emission turns into data."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Self

import numpy as np

from bigmix.emissions.base import Finding, Rules, Statistics
from bigmix.emissions.effects import Effects
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.parameters import Parameterised


class LatentProcess(Parameterised, ABC):
    effects: Effects | None = None

    @abstractmethod
    def with_effects(self, effects: Effects | None) -> "LatentProcess":
        """With these probabilities at the centre of the covariates."""

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """What it reads in `extras`."""
        return ()

    @property
    def settings(self) -> dict[str, str]:
        """The constructor's arguments that were given as words, which tie a parameter to the others."""
        return {}

    @property
    def of_first_steps(self) -> tuple[str, ...]:
        """The parameters that only the first steps of sequences tell of, and so no sample of windows does."""
        return ()

    @classmethod
    @abstractmethod
    def uniform(cls, n_classes: int) -> Self: ...

    @classmethod
    @abstractmethod
    def from_responsibilities(cls, shares: Floats, weights: Floats, masses: Floats, edges: Integers | None) -> Self:
        """A start with nothing impossible. `masses` are the weighted sums of `shares`, and `edges` cut sequences."""

    def empty_statistics(self) -> Statistics:
        """The sums that the M-step needs beside the `occupancy` of each class."""
        return {}

    @abstractmethod
    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        """Classes, with time last. `before` holds each sequence's class at the step before, if there was one."""

    def notes(self, n_sequences: int, fixed: Collection[str]) -> list[str]:
        """Advice on fitted values."""
        return []

    @abstractmethod
    def summary(self) -> dict[str, Floats]:
        """A few telling numbers of each class, by heading."""

    def softened(self) -> Self:
        return self.replace(**{name: (1 - 1e-7) * p + 1e-7 / p.shape[-1] for name, p, _ in self._declared()})
