"""Priors of the families that are built on Gaussians, made from a Gaussian's own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.emissions.base.imagined import Holder, Imagined
from bigmix.emissions.covariance.layouts import CovarianceLayout
from bigmix.kernels.memory import Floats
from bigmix.parameters import ratio


@dataclass(frozen=True)
class OfMember(Imagined[Holder]):
    """The imagined observations of an emission that a family holds."""

    member_of: Callable[[Holder], Any]
    imagined: Imagined[Any]
    key: str | None = None
    """The name of the member's statistics among the family's. With None they lie side by side."""

    def statistics(self, holder: Holder) -> Statistics:
        sums = self.imagined.statistics(self.member_of(holder))
        return sums if self.key is None else {self.key: sums}

    def penalty(self, holder: Holder) -> float:
        return self.imagined.penalty(self.member_of(holder))


def scatters_of(layout: CovarianceLayout, statistics: Statistics) -> Floats:
    """Turn a Gaussian's sums into each component's sum of squares about the mean of its own rows."""
    counts = statistics["counts"]
    mean_squares = ratio(statistics["second"].T, counts).T
    shifts = ratio(statistics["first"].T, counts).T
    return (layout.central(mean_squares, shifts).T * counts).T


def central_sums(counts: Floats, scatters: Floats) -> Statistics:
    """Give the sums of a Gaussian whose rows have these `scatters` about its very means."""
    return {"counts": counts, "first": np.zeros(scatters.shape[:2]), "second": scatters}
