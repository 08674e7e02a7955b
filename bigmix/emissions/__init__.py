"""The families of distributions that a component or a state can hold, and what a new one builds on."""

from bigmix.constraints import Constraint, NonNegative, Positive, Probability, Reciprocal, Simplex, Symmetric, parameter
from bigmix.emissions import gaussian_regression, poisson_regression  # noqa: F401  They register themselves.
from bigmix.emissions.base import Emission, Finding, Form, Imagined, Rules, Tile, Traits
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import (
    Conditional,
    Imputing,
    Recentring,
    RowDistributions,
    Sortable,
    Summarised,
    Titled,
)
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.base.tails import KnowsLogDensities, KnowsTails
from bigmix.emissions.bernoulli import Bernoulli
from bigmix.emissions.categorical import Categorical
from bigmix.emissions.covariance import DIAGONALS, MATRICES, CovarianceType, PooledCovarianceType, StructuredGaussian
from bigmix.emissions.gamma import Gamma
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.gaussian_mixture import GaussianMixture
from bigmix.emissions.negative_binomial import NegativeBinomial
from bigmix.emissions.poisson import Poisson
from bigmix.emissions.product import Product
from bigmix.emissions.projected import Projected
from bigmix.emissions.regression import Regression
from bigmix.emissions.student_t import StudentT
from bigmix.emissions.support.effects import Effects
from bigmix.emissions.support.independent import Linear, Outcomes, PerFeature
from bigmix.emissions.von_mises import VonMises
from bigmix.errors import ObservationError

__all__ = [
    "DIAGONALS",
    "MATRICES",
    "Bernoulli",
    "Categorical",
    "Conditional",
    "Constraint",
    "CovarianceType",
    "Effects",
    "Emission",
    "Finding",
    "Form",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Imagined",
    "Imputing",
    "KnowsLogDensities",
    "KnowsTails",
    "Linear",
    "LogDensityDistribution",
    "Marginal",
    "NegativeBinomial",
    "NonNegative",
    "ObservationError",
    "Outcomes",
    "PerFeature",
    "Poisson",
    "PooledCovarianceType",
    "Positive",
    "Probability",
    "Product",
    "Projected",
    "Recentring",
    "Reciprocal",
    "Regression",
    "RowDistributions",
    "Rules",
    "SideColumn",
    "Simplex",
    "Sortable",
    "StructuredGaussian",
    "StudentT",
    "Summarised",
    "Symmetric",
    "Tile",
    "Titled",
    "Traits",
    "VonMises",
    "parameter",
]
