"""The prior on a Student t's degrees of freedom n.

It is normal in log(1 + 2/n), which is zero for the Gaussian, and of which a row tells about as much at any n.
"""

from typing import Protocol

import numpy as np

from bigmix.emissions.base import Imagined
from bigmix.emissions.priors.spreads import lacking_rows
from bigmix.emissions.support.pulls import Pull, Pulled
from bigmix.kernels.memory import Floats
from bigmix.kernels.priors import WEAK_ROWS

_USUAL_DEGREES = 10.0


class HasDegrees(Protocol):
    degrees_of_freedom: Floats


def _heaviness(holder: HasDegrees) -> Floats:
    return np.log1p(2 / holder.degrees_of_freedom)


def drawn_to_degrees(inverse_degrees: Floats, counts: Floats | float, n_features: int) -> Imagined[HasDegrees]:
    """Draw each component's degrees towards one over `inverse_degrees`, about as `counts` rows would."""
    near_gaussian = n_features * (n_features + 2) / 8
    # However many features a row has, it tells no more than its precision would.
    of_precision = (1 + 0.5 / np.maximum(inverse_degrees, 1e-100)) ** 2 / 2
    pull = Pull(counts * np.minimum(near_gaussian, of_precision), np.log1p(2 * inverse_degrees))
    return Pulled(_heaviness, pull)


def weak_degrees(counts: Floats, n_features: int, unit: float) -> Imagined[HasDegrees]:
    """Keep a class with few rows from tails so heavy that it could close in on one of them."""
    n_rows = WEAK_ROWS * unit + lacking_rows(counts, unit)
    return drawn_to_degrees(np.full(len(counts), 1 / _USUAL_DEGREES), n_rows, n_features)
