"""Each component's weighted mean and covariance, from a Gaussian's sums."""

from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.emissions.covariance.floor import OVERFLOW, least_variances
from bigmix.emissions.covariance.layouts import CovarianceLayout
from bigmix.errors import DegenerateFitError
from bigmix.kernels.memory import Floats
from bigmix.parameters import NO_COUNT, ratio


def _divisors(counts: Floats) -> Floats:
    """Give what turns sums into means, which are zero where there is no count."""
    return np.where(counts < NO_COUNT, np.inf, counts)


class Moments(NamedTuple):
    """What each component's rows say, before any covariance type ties them together."""

    counts: Floats
    """The summed responsibilities, (components,)."""
    shifts: Floats
    """From the centres of the sums to the means, (components, features)."""
    covariances: Floats
    """A stack with one for each component. That of a component with no count is zero."""
    floor: Floats
    """The least variances, (components or 1, features)."""
    rounding_floor: Floats | None = None
    """The variance of each feature's rounding, if any is known."""

    def over(self, counts: Floats) -> Self:
        """Divide the same scatter by other counts."""
        return self._replace(counts=counts, covariances=(self.covariances.T * ratio(self.counts, counts)).T)

    def with_prior(self, statistics: Statistics) -> Self:
        """Add the rows that a prior has imagined for the covariances alone, if the `statistics` have any."""
        if "prior_counts" not in statistics:
            return self
        counts = self.counts + statistics["prior_counts"]
        divisors = _divisors(counts)
        covariances = self.covariances.T * (self.counts / divisors) + statistics["prior_scatter"].T / divisors
        return self._replace(counts=counts, covariances=covariances.T)


def moments_of(statistics: Statistics, centres: Floats, layout: CovarianceLayout, is_tied: bool) -> Moments:
    """Divide sums that were taken about `centres` by their counts."""
    if not np.isfinite(statistics["second"]).all():
        raise DegenerateFitError(OVERFLOW)

    counts = statistics["counts"]
    divisors = _divisors(counts)
    shifts = (statistics["first"].T / divisors).T
    covariances = layout.central((statistics["second"].T / divisors).T, shifts)
    floor = least_variances(centres + shifts, layout.diagonals(covariances), counts / counts.sum(), is_tied)
    return Moments(counts, shifts, covariances, floor)
