"""A scikit-learn estimator, so that trying bigmix is a change of one import."""

import warnings
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bigmix.api.fit import fit_mixture, refine
from bigmix.api.score import score
from bigmix.emissions import Gaussian
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.fit import Fit
from bigmix.models import Mixture
from bigmix.models.convert.sklearn import fitted_attributes, from_sklearn, inverse_of

__all__ = ["GaussianMixture"]

_STARTS = ("kmeans", "k-means++", "random", "random_from_data")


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
        return validate_data(self, x, skip_check_array=True, reset=options["reset"])

    def _start(self, x: Any, keywords: dict[str, Any]) -> Mixture:
        """The given parameters, and for the others those of a quick fit."""
        k, kind = self.n_components, self.covariance_type
        weights, means, covariances = self.weights_init, self.means_init, self.precisions_init
        if covariances is not None:
            shaped = np.zeros((k, x.shape[1]))
            covariances = inverse_of(Gaussian(shaped, covariances, kind).covariances, kind)
        if means is None or covariances is None:
            found: Any = fit_mixture(x, k, covariance_type=kind, n_init=1, seed=self._seed(), **keywords).model
            own = found.emission.covariances
            if means is None:
                means, weights = found.emission.means, found.weights if weights is None else weights
            elif kind != "tied":  # Its components are not in the order of the given means.
                own = np.broadcast_to(np.average(own, 0, found.weights), own.shape)
            covariances = own if covariances is None else covariances
        if np.shape(means) != (k, x.shape[1]):
            raise BigmixError(f"means_init must have the shape {k, x.shape[1]}, not {np.shape(means)}.")
        return Mixture(np.full(k, 1 / k) if weights is None else weights, Gaussian(means, covariances, kind))

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _show(self, fit: Fit) -> None:
        if self.verbose and not fit.n_passes % self.verbose_interval:
            print(f"Pass {fit.n_passes}: lower bound {fit.log_likelihood / fit.total_weight:.5f}")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Estimate the parameters by EM. A weight of 2 counts a row twice."""
        if self.init_params not in _STARTS:
            raise BigmixError(f"init_params must be one of {_STARTS}, not {self.init_params!r}.")
        goes_on = self.warm_start and hasattr(self, "converged_")
        x = self._checked(X, reset=not goes_on, ensure_min_samples=2)
        if not isinstance(sample_weight, da.Array | None):
            sample_weight = np.asarray(sample_weight, float)
            if sample_weight.shape != x.shape[:1]:
                raise BigmixError(f"sample_weight must have the shape {x.shape[:1]}, not {sample_weight.shape}.")
        keywords = {"reg_covar": self.reg_covar, "sample_weight": sample_weight, "tol": self.tol}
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
        is_cut = fit.stop_reason == "max_iter" and self.max_iter > 0
        for text in (*fit.warnings, *["EM did not converge. Raise max_iter or tol."] * is_cut):
            warnings.warn(text, ConvergenceWarning, stacklevel=2)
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
            return refine(self.model_, self._checked(data, reset=False), max_iter=0, sample_weight=sample_weight)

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
