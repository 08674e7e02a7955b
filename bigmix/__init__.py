"""Gaussian mixtures and hidden Markov models for data larger than memory."""

from bigmix import plot
from bigmix.api.fit import fit_hmm, fit_mixture, refine
from bigmix.api.forecast import forecast
from bigmix.api.impute import impute
from bigmix.api.sample import sample
from bigmix.api.score import log_likelihood, score
from bigmix.api.select import Selection, select
from bigmix.emissions import Categorical, Gaussian, GaussianMixture, Poisson, Product
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.fit import Fit
from bigmix.models import HMM, Mixture
from bigmix.models.convert import from_hmmlearn, from_sklearn, to_hmmlearn, to_sklearn
from bigmix.storage.model_file import load, save
from bigmix.storage.results.writer import write
from bigmix.version import VERSION as __version__

__all__ = [
    "HMM",
    "BigmixError",
    "BigmixWarning",
    "Categorical",
    "Fit",
    "Gaussian",
    "GaussianMixture",
    "Mixture",
    "Poisson",
    "Product",
    "Selection",
    "__version__",
    "fit_hmm",
    "fit_mixture",
    "forecast",
    "from_hmmlearn",
    "from_sklearn",
    "impute",
    "load",
    "log_likelihood",
    "plot",
    "refine",
    "sample",
    "save",
    "score",
    "select",
    "to_hmmlearn",
    "to_sklearn",
    "write",
]
