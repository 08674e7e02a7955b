"""The four standard covariance types, which differ only in what they share."""

import numpy as np

from bigmix.constraints import Constraint
from bigmix.emissions.covariance.layouts import DIAGONALS, MATRICES, Floored
from bigmix.emissions.covariance.moments import Moments
from bigmix.emissions.covariance.types import CovarianceType
from bigmix.kernels.memory import Floats


class PooledCovarianceType(CovarianceType):
    """A type that is given by its `layout` and `dimensions` alone.

    Every entry of its parameter is free, and is estimated by the average over the components or features that share it.
    """

    def __init_subclass__(cls) -> None:
        if "estimate" in cls.__dict__ or "n_free" in cls.__dict__:
            raise TypeError(f"{cls.__name__} has an estimate or a count of its own, so derive it from CovarianceType.")
        super().__init_subclass__()

    def estimate(self, covariances: Floats, counts: Floats, previous: Floats) -> Floats:
        return self.unstacked(self.pooled(covariances, counts))

    def n_free(self, n_components: int, n_features: int) -> int:
        return self.layout.constraint.n_free(np.empty(self.shape(n_components, n_features)))

    @property
    def is_standard(self) -> bool:
        # A subclass of one of them may have another layout or shape.
        return type(self) in _STANDARD_CLASSES

    def constraint(self, n_components: int, n_features: int) -> Constraint:
        return self.layout.constraint

    def updated(self, moments: Moments, previous: Floats, reg_covar: float | None) -> Floored:
        """Take the M-step.

        The floor comes last, since an average may be sound where one component's covariance is not.
        """
        return self._regularised(self.pooled(moments.covariances, moments.counts), moments, reg_covar)


class Full(PooledCovarianceType):
    name = "full"
    layout = MATRICES
    dimensions = ("component", "feature", "other_feature")


class Tied(PooledCovarianceType):
    name = "tied"
    layout = MATRICES
    dimensions = ("feature", "other_feature")


class Diagonal(PooledCovarianceType):
    name = "diag"
    layout = DIAGONALS
    dimensions = ("component", "feature")


class Spherical(PooledCovarianceType):
    name = "spherical"
    layout = DIAGONALS
    dimensions = ("component",)


_STANDARD_CLASSES = (Full, Tied, Diagonal, Spherical)
STANDARD_TYPES = tuple(standard.name for standard in _STANDARD_CLASSES)
