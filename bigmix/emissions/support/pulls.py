"""A normal prior, for a parameter that no sums of imagined rows could inform by themselves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.base.imagined import Holder, Imagined
from bigmix.emissions.base.statistics import Statistics
from bigmix.kernels.memory import Floats
from bigmix.parameters import ratio


class Pull(NamedTuple):
    """The precision and the centre of the prior on each of some values."""

    precisions: Floats
    centres: Floats

    @classmethod
    def among(cls, statistics: Statistics, shape: tuple[int, ...]) -> Self:
        """Find the pull that an M-step's statistics hold. Without one, the precisions are zero."""
        if "prior_precisions" not in statistics:
            return cls(np.zeros(shape), np.zeros(shape))
        precisions = statistics["prior_precisions"]
        return cls(precisions, ratio(statistics["prior_centres"], precisions))

    def slopes(self, values: Floats) -> Floats:
        """Give the derivative of the penalty in each value."""
        return self.precisions * (self.centres - values)


@dataclass(frozen=True)
class Pulled(Imagined[Holder]):
    """A pull on some function of a family's parameters."""

    values_of: Callable[[Holder], Floats]
    pull: Pull

    def statistics(self, holder: Holder) -> Statistics:
        precisions, centres = self.pull
        return {"prior_precisions": precisions, "prior_centres": precisions * centres}

    def penalty(self, holder: Holder) -> float:
        precisions, centres = self.pull
        return -float((precisions * (self.values_of(holder) - centres) ** 2).sum()) / 2
