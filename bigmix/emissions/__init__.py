"""The families of distributions that a component or a state can hold, and what a new one builds on."""

from bigmix.constraints import NonNegative, Simplex, Symmetric, parameter
from bigmix.emissions import gaussian_regression, poisson_regression  # noqa: F401  They register themselves.
from bigmix.emissions.base import Emission, Finding, Form, Rules, Tile
from bigmix.emissions.bernoulli import Bernoulli
from bigmix.emissions.categorical import Categorical
from bigmix.emissions.effects import Effects
from bigmix.emissions.gamma import Gamma
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.gaussian_mixture import GaussianMixture
from bigmix.emissions.negative_binomial import NegativeBinomial
from bigmix.emissions.poisson import Poisson
from bigmix.emissions.product import Product
from bigmix.emissions.projected import Projected
from bigmix.emissions.regression import Regression
from bigmix.emissions.side_columns import SideColumn
from bigmix.emissions.student_t import StudentT
from bigmix.emissions.von_mises import VonMises
from bigmix.errors import ObservationError

__all__ = [
    "Bernoulli",
    "Categorical",
    "Effects",
    "Emission",
    "Finding",
    "Form",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "NegativeBinomial",
    "NonNegative",
    "ObservationError",
    "Poisson",
    "Product",
    "Projected",
    "Regression",
    "Rules",
    "SideColumn",
    "Simplex",
    "StudentT",
    "Symmetric",
    "Tile",
    "VonMises",
    "parameter",
]
