"""The covariance types, and the arithmetic that the Gaussian families share."""

from bigmix.emissions.covariance.layouts import DIAGONALS, MATRICES, CovarianceLayout
from bigmix.emissions.covariance.standard import (
    COVARIANCE_TYPES,  # TRANSITION
    STANDARD_TYPES,
    PooledCovarianceType,
)
from bigmix.emissions.covariance.types import (
    CovarianceType,
    StructuredGaussian,
    covariance_fit_options,
    covariance_type_named,
)

__all__ = [
    "COVARIANCE_TYPES",  # TRANSITION
    "DIAGONALS",
    "MATRICES",
    "STANDARD_TYPES",
    "CovarianceLayout",
    "CovarianceType",
    "PooledCovarianceType",
    "StructuredGaussian",
    "covariance_fit_options",
    "covariance_type_named",
]
