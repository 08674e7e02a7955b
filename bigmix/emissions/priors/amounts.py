"""What the priors of the gamma family imagine: zeros, deviances that inform the shapes, and whole amounts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from bigmix.emissions.base import Imagined, Statistics
from bigmix.emissions.priors.outcomes import penalty_of, with_complement
from bigmix.emissions.priors.spreads import Spreads
from bigmix.emissions.support.gamma_shapes import expected_deviance, mean_log_density, shapes_of
from bigmix.emissions.support.special import log1p_deficit
from bigmix.kernels.memory import Array, Floats


class Amounts(Protocol):
    """What these priors read of a `Gamma`."""

    means: Floats
    deviations: Floats
    zero_probabilities: Floats | None

    def statistics_of(self, *term_sums: Array) -> Statistics: ...


def _shapes(holder: Amounts) -> Floats:
    return (holder.means / holder.deviations) ** 2


@dataclass(frozen=True)
class ImaginedZeros(Imagined[Amounts]):
    """Zeros, and other amounts whose sizes are unknown."""

    counts: Floats
    """Of the zeros and of the others, (components, features, 2)."""
    are_amounts_summed: bool = False
    """Whether `ImaginedAmounts` add the others to the statistics, with their sizes."""

    def statistics(self, holder: Amounts) -> Statistics:
        if self.are_amounts_summed:
            return {"imagined_zeros": self.counts[..., 0]}
        return {"imagined_zeros": self.counts[..., 0], "imagined_counts": self.counts[..., 1]}

    def penalty(self, holder: Amounts) -> float:
        if holder.zero_probabilities is None:
            return 0.0
        return penalty_of(self.counts, with_complement(holder.zero_probabilities))


@dataclass(frozen=True)
class ImaginedDeviances(Imagined[Amounts]):
    """Amounts about each class's own mean, which inform only its shape."""

    rows: Spreads

    @cached_property
    def _best(self) -> Floats:
        return mean_log_density(shapes_of(self.rows.spreads), self.rows.spreads)

    def statistics(self, holder: Amounts) -> Statistics:
        return self.rows.statistics()

    def penalty(self, holder: Amounts) -> float:
        return float((self.rows.counts * (mean_log_density(_shapes(holder), self.rows.spreads) - self._best)).sum())


@dataclass(frozen=True)
class ImaginedAmounts(Imagined[Amounts]):
    """So many amounts from gamma distributions with these means and shapes, each (components, features)."""

    counts: Floats
    means: Floats
    shapes: Floats

    @cached_property
    def _deviances(self) -> Floats:
        return expected_deviance(self.shapes)

    def statistics(self, holder: Amounts) -> Statistics:
        logs = self.counts * (np.log(self.means) - self._deviances)
        return holder.statistics_of(self.counts, self.counts * self.means, logs, np.zeros(self.counts.shape))

    def penalty(self, holder: Amounts) -> float:
        ratios = self.means / holder.means
        of_means = np.where(ratios > 0.5, log1p_deficit(np.maximum(ratios, 0.5) - 1), ratios - 1 - np.log(ratios))
        reached = mean_log_density(_shapes(holder), self._deviances + of_means)
        return float((self.counts * (reached - mean_log_density(self.shapes, self._deviances))).sum())
