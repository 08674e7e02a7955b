"""Gaussian mixtures and hidden Markov models for data larger than memory."""

import importlib.util
from typing import TYPE_CHECKING, Any

from bigmix.version import VERSION as __version__

if TYPE_CHECKING:
    from bigmix import plot
    from bigmix.api.fit import fit_hmm, fit_mixture, refine
    from bigmix.api.forecast import forecast
    from bigmix.api.impute import impute
    from bigmix.api.model_files import load, save
    from bigmix.api.open_data import open_data
    from bigmix.api.sample import sample
    from bigmix.api.score import log_likelihood, score
    from bigmix.api.select import select
    from bigmix.api.standard_errors import standard_errors
    from bigmix.data.results.table import to_table
    from bigmix.em.fit import Fit
    from bigmix.emissions import (
        Bernoulli,
        Categorical,
        Effects,
        Gamma,
        Gaussian,
        GaussianMixture,
        NegativeBinomial,
        Poisson,
        Product,
        Regression,
        StudentT,
        VonMises,
    )
    from bigmix.errors import BigmixError, BigmixWarning
    from bigmix.fitting.selection import Selection
    from bigmix.groups.array import ModelArray
    from bigmix.groups.group_fit import GroupFit
    from bigmix.models import HMM, Mixture
    from bigmix.models.convert.hmmlearn import from_hmmlearn, to_hmmlearn
    from bigmix.models.convert.sklearn import from_sklearn, to_sklearn
    from bigmix.posterior.outputs import Output
    from bigmix.storage.results.writer import write
    from bigmix.streaming.append import append
    from bigmix.streaming.filter import Filter

# Each is imported at its first use, since Dask, xarray and Numba take over a second.
_MODULES = {
    "streaming.append": ["append"],
    "streaming.filter": ["Filter"],
    "api.fit": ["fit_hmm", "fit_mixture", "refine"],
    "api.forecast": ["forecast"],
    "api.impute": ["impute"],
    "api.open_data": ["open_data"],
    "api.sample": ["sample"],
    "api.score": ["log_likelihood", "score"],
    "api.select": ["select"],
    "fitting.selection": ["Selection"],
    "api.standard_errors": ["standard_errors"],
    "emissions": [
        "Bernoulli",
        "Categorical",
        "Effects",
        "Gamma",
        "Gaussian",
        "GaussianMixture",
        "NegativeBinomial",
        "Poisson",
        "Product",
        "Regression",
        "StudentT",
        "VonMises",
    ],
    "errors": ["BigmixError", "BigmixWarning"],
    "em.fit": ["Fit"],
    "groups.group_fit": ["GroupFit"],
    "data.results.table": ["to_table"],
    "models": ["HMM", "Mixture"],
    "posterior.outputs": ["Output"],
    "groups.array": ["ModelArray"],
    "models.convert.hmmlearn": ["from_hmmlearn", "to_hmmlearn"],
    "models.convert.sklearn": ["from_sklearn", "to_sklearn"],
    "api.model_files": ["load", "save"],
    "storage.results.writer": ["write"],
}

__all__ = [
    "HMM",
    "Bernoulli",
    "BigmixError",
    "BigmixWarning",
    "Categorical",
    "Effects",
    "Filter",
    "Fit",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "GroupFit",
    "Mixture",
    "ModelArray",
    "NegativeBinomial",
    "Output",
    "Poisson",
    "Product",
    "Regression",
    "Selection",
    "StudentT",
    "VonMises",
    "__version__",
    "append",
    "fit_hmm",
    "fit_mixture",
    "forecast",
    "from_hmmlearn",
    "from_sklearn",
    "impute",
    "load",
    "log_likelihood",
    "open_data",
    "plot",
    "refine",
    "sample",
    "save",
    "score",
    "select",
    "standard_errors",
    "to_hmmlearn",
    "to_sklearn",
    "to_table",
    "write",
]


def __getattr__(name: str) -> Any:
    home = next((module for module, names in _MODULES.items() if name in names), None)
    if home is None and not (
        name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"bigmix.{name}")
    ):
        raise AttributeError(f"module 'bigmix' has no attribute {name!r}")
    module = importlib.import_module(f"bigmix.{home or name}")
    return globals().setdefault(name, getattr(module, name) if home else module)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
