"""A scikit-learn estimator, so that trying bigmix is a change of one import."""

import warnings
from typing import Any, Self

import dask.array as da
import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bigmix.api.fit import fit_mixture, refine
from bigmix.api.score import score
from bigmix.em.em import require_number
from bigmix.em.fit import Fit
from bigmix.emissions import Gaussian
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.models import Mixture
from bigmix.models.convert.sklearn import fitted_attributes, from_sklearn, inverse_of

__all__ = ["GaussianMixture"]

_STARTS = ("kmeans", "k-means++", "random", "random_from_data")


def _with_sizes(values: Any) -> Any:
    """A Dask array that was filtered does not know its chunks' lengths."""
    return values.copy().compute_chunk_sizes() if isinstance(values, da.Array) and np.isnan(values.size) else values


def _weights_for(x: Any, weights: Any) -> Any:
    if weights is None:
        return None
    weights = _with_sizes(weights) if isinstance(weights, da.Array) else np.asarray(weights, float)
    if weights.shape != x.shape[:1]:
        raise BigmixError(f"sample_weight must have the shape {x.shape[:1]}, not {weights.shape}.")
    return weights


class GaussianMixture(mixture.GaussianMixture):
    """scikit-learn's `GaussianMixture`, with its arguments, defaults and attributes, computed by bigmix.

    It also takes NaN as missing, `sample_weight`, and Dask arrays, for which the predictions are lazy. With
    `n_init=None` and `reg_covar=None`, bigmix chooses them. The starts are bigmix's whatever `init_params` says.
    `n_iter_` counts the steps on all rows that follow the start, and `lower_bound_` is that of the fitted parameters.

    Examples
    --------
    >>> from bigmix.sklearn import GaussianMixture
    >>> estimator = GaussianMixture(2, random_state=0).fit([[0.0], [1.0], [float("nan")], [10.0], [11.0]])
    >>> estimator.means_.round(2).tolist()
    [[0.5], [10.5]]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.array_api_support = True, False
        return tags

    @property
    def model_(self) -> Mixture:
        """The bigmix model. It is made from the fitted attributes, so it follows changes to them."""
        check_is_fitted(self)
        return from_sklearn(self)

    def _checked(self, x: Any, **options: Any) -> Any:
        if not isinstance(x, da.Array):
            return validate_data(self, x, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", **options)
        if x.ndim != 2:
            raise BigmixError(f"X must have two dimensions, rows and features; not {x.ndim}.")
        return validate_data(self, _with_sizes(x), skip_check_array=True, reset=options["reset"])

    def _start(self, x: Any, keywords: dict[str, Any]) -> Mixture:
        """The given parameters, and for the others those of a short fit's nearest components."""
        k, kind, means = self.n_components, self.covariance_type, self.means_init
        if means is not None and np.shape(means) != (k, x.shape[1]):
            raise BigmixError(f"means_init must have the shape {k, x.shape[1]}, not {np.shape(means)}.")
        given = {"weights": self.weights_init, "means": means, "covariances": self.precisions_init}
        if self.precisions_init is not None:
            checked = Gaussian(np.zeros((k, x.shape[1])), self.precisions_init, kind)
            given["covariances"] = inverse_of(checked.covariances, kind)
        if any(each is None for each in given.values()):
            short = {"covariance_type": kind, "n_init": 1, "max_iter": 0, "seed": self._seed(), **keywords}
            found: Any = fit_mixture(x, k, **short).model
            if means is not None:
                found = found.take(linear_sum_assignment(cdist(means, found.emission.means, "sqeuclidean"))[1])
            own = found.to_dataset()
            given = {name: own[name].values if each is None else each for name, each in given.items()}
        return Mixture(given["weights"], Gaussian(given["means"], given["covariances"], kind))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _show(self, fit: Fit) -> None:
        if self.verbose and not fit.n_passes % self.verbose_interval:
            print(f"Pass {fit.n_passes}: lower bound {fit.log_likelihood / fit.total_weight:.5f}")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the parameters by EM. A weight of 2 counts a row twice."""
        if self.init_params not in _STARTS:
            raise BigmixError(f"init_params must be one of {_STARTS}, not {self.init_params!r}.")
        require_number("verbose", int(self.verbose), 0, whole=True)
        require_number("verbose_interval", self.verbose_interval, 1, whole=True)
        if not isinstance(self.warm_start, bool | np.bool_):
            raise BigmixError(f"warm_start must be True or False, not {self.warm_start!r}.")
        goes_on = self.warm_start and hasattr(self, "converged_")
        x = self._checked(X, reset=not goes_on, ensure_min_samples=2)
        keywords = {"reg_covar": self.reg_covar, "sample_weight": _weights_for(x, sample_weight), "tol": self.tol}
        steps = {**keywords, "max_iter": self.max_iter, "callback": self._show if self.verbose else None}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BigmixWarning)  # They come below, under scikit-learn's category.
            if goes_on or any(each is not None for each in (self.weights_init, self.means_init, self.precisions_init)):
                fit = refine(self.model_ if goes_on else self._start(x, keywords), x, **steps)
            else:
                search = {"covariance_type": self.covariance_type, "n_init": self.n_init, "seed": self._seed()}
                fit = fit_mixture(x, self.n_components, **search, **steps)
        self.__dict__.update(fitted_attributes(fit.model))
        history = (fit.history.log_likelihood.values / fit.total_weight).tolist()
        self.lower_bounds_, self.lower_bound_ = (history[1:] or history)[: self.max_iter], history[-1]
        self.converged_, self.n_iter_ = fit.converged, len(self.lower_bounds_)
        if self.verbose:
            print(repr(fit).partition("\n")[0])
        is_cut = fit.stop_reason == "max_iter" and self.max_iter > 0
        if texts := [*fit.warnings, *["EM did not converge. Raise max_iter or tol."] * is_cut]:
            warnings.warn(" ".join(texts), ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and give each row's label."""
        return self.fit(X, y, sample_weight).predict(X)

    def _output(self, data: Any, name: str, method: str) -> Any:
        model, x = self.model_, self._checked(data, reset=False)
        return score(model, x, outputs=name)[name].data if isinstance(x, da.Array) else getattr(model, method)(x)

    def predict(self, X: Any) -> Any:
        """Each row's likeliest component, or -1 if it has no value."""
        return self._output(X, "label", "predict").astype(np.intp)

    def predict_proba(self, X: Any) -> Any:
        """Each component's responsibility for each row."""
        return self._output(X, "responsibility", "predict_proba")

    def score_samples(self, X: Any) -> Any:
        """Each row's log-density."""
        return self._output(X, "log_density", "score_samples")

    def _totals(self, data: Any, sample_weight: Any) -> Fit:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BigmixWarning)  # No fit is made.
            model, x = self.model_, self._checked(data, reset=False)
            return refine(model, x, max_iter=0, sample_weight=_weights_for(x, sample_weight))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density of the rows that have a value."""
        totals = self._totals(X, sample_weight)
        return totals.log_likelihood / totals.total_weight

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Akaike's information criterion; lower is better."""
        return self._totals(X, sample_weight).aic

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion; lower is better."""
        return self._totals(X, sample_weight).bic
