"""The shape of a gamma distribution, and the mean deviance from which it is estimated.

The *deviance* of an amount x about the mean m is x/m - 1 - log(x/m).
"""

import numpy as np

from bigmix.emissions.support.special import stirling_error, stirling_slope
from bigmix.kernels.memory import Floats

MOST_SHAPE = 1e12


def expected_deviance(shapes: Floats) -> Floats:
    """Give log a - ψ(a), which is the mean of x/m - 1 - log(x/m) at the shape a."""
    return 0.5 / shapes - stirling_slope(shapes)


def shapes_of(deviances: Floats) -> Floats:
    """Invert `expected_deviance`, by secants in 1/a, in which it is nearly straight."""
    d = np.maximum(deviances, 0.5 / MOST_SHAPE)
    inverse = 12 * d / (3 - d + np.sqrt((d - 3) ** 2 + 24 * d))  # A first guess, within two per cent.
    for _ in range(3):
        here, near = expected_deviance(1 / np.multiply.outer([1, 1 + 1e-6], inverse))
        inverse = inverse * (1 + 1e-6 * (d - here) / (near - here))
    return 1 / inverse


def mean_log_density(shapes: Floats, deviances: Floats) -> Floats:
    """Give the part of some amounts' mean log-density that depends on the parameters, given their mean deviance."""
    return 0.5 * np.log(shapes) - stirling_error(shapes) - shapes * deviances
