"""The covariance types, and the arithmetic that the Gaussian families share."""

from bigmix.emissions.covariance.layouts import DIAGONALS, MATRICES, CovarianceLayout
from bigmix.emissions.covariance.standard import STANDARD_TYPES, PooledCovarianceType
from bigmix.emissions.covariance.types import (
    CovarianceType,
    StructuredGaussian,
    covariance_fit_options,
    covariance_type_named,
    has_matrix_per_component,
)

__all__ = [
    "DIAGONALS",
    "MATRICES",
    "STANDARD_TYPES",
    "CovarianceLayout",
    "CovarianceType",
    "PooledCovarianceType",
    "StructuredGaussian",
    "covariance_fit_options",
    "covariance_type_named",
    "has_matrix_per_component",
]
