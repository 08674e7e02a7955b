"""Gaussian mixtures and hidden Markov models for data larger than memory."""

from bigmix import plot
from bigmix.emissions import Categorical, Gaussian, GaussianMixture, Poisson, Product
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.fit import Fit
from bigmix.labelled.forecasting import forecast
from bigmix.labelled.imputing import impute
from bigmix.labelled.scoring import log_likelihood, score
from bigmix.labelled.simulating import sample
from bigmix.models import HMM, Mixture
from bigmix.models.peers import from_hmmlearn, from_sklearn, to_hmmlearn, to_sklearn
from bigmix.storage.model_file import load, save
from bigmix.storage.writer import write
from bigmix.training.calls import fit_hmm, fit_mixture, refine
from bigmix.training.selection import Selection, select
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
