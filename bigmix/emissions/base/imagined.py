"""The observations that a prior imagines."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from bigmix.emissions.base.statistics import Statistics, with_more_sums

Holder = TypeVar("Holder", contravariant=True)
"""What the parameters belong to: a family, a latent process or a whole model."""


class Imagined(ABC, Generic[Holder]):
    """Observations that add to the data's. Once made they do not change, so their penalty is one fixed function."""

    @abstractmethod
    def statistics(self, holder: Holder) -> Statistics:
        """Give their sums, as an E-step at `holder` would.

        They are nested as the data's are. They may leave out any entry, and have others that the M-step knows.
        """

    @abstractmethod
    def penalty(self, holder: Holder) -> float:
        """Give their log-likelihood under `holder`, less the best that it could be, so that it has no units."""

    @property
    def is_exact(self) -> bool:
        """Whether no M-step can lower the data's log-likelihood plus the penalty."""
        return True


class Together(Imagined[Holder]):
    """Several sets of imagined observations of one holder."""

    def __init__(self, *parts: Imagined[Holder]) -> None:
        self.parts = parts

    def statistics(self, holder: Holder) -> Statistics:
        sums: Statistics = {}
        for part in self.parts:
            sums = with_more_sums(sums, part.statistics(holder))
        return sums

    def penalty(self, holder: Holder) -> float:
        return sum((part.penalty(holder) for part in self.parts), 0.0)

    @property
    def is_exact(self) -> bool:
        return all(part.is_exact for part in self.parts)


NOTHING: Imagined[object] = Together()
"""No observations at all."""
