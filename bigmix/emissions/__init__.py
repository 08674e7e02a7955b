"""The families of distributions that a component or a state can hold, and what a new one builds on."""

from bigmix.constraints import NonNegative, Simplex, Symmetric, parameter
from bigmix.emissions.base import Emission, Finding, Form, Rules, Tile
from bigmix.emissions.categorical import Categorical
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.gaussian_mixture import GaussianMixture
from bigmix.emissions.poisson import Poisson
from bigmix.emissions.product import Product
from bigmix.emissions.projected import Projected
from bigmix.errors import ObservationError

__all__ = [
    "Categorical",
    "Emission",
    "Finding",
    "Form",
    "Gaussian",
    "GaussianMixture",
    "NonNegative",
    "ObservationError",
    "Poisson",
    "Product",
    "Projected",
    "Rules",
    "Simplex",
    "Symmetric",
    "Tile",
    "parameter",
]
