"""The covariance types, and the arithmetic that the Gaussian families share."""

from bigmix.emissions.covariance.types import COVARIANCE_TYPES, covariance_type_named

__all__ = ["COVARIANCE_TYPES", "covariance_type_named"]
