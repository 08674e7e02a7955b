"""A scikit-learn estimator, so that trying bigmix is a change of one import."""

import warnings
from typing import Any, Self

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bigmix.api.fit import fit_mixture, refine
from bigmix.api.score import score
from bigmix.em.em import require_number
from bigmix.em.fit import Fit
from bigmix.emissions import Gaussian
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Mixture
from bigmix.models.convert.sklearn import fitted_attributes, from_sklearn, gaussian_in, inverse_of

__all__ = ["GaussianMixture"]

_STARTS = ("kmeans", "k-means++", "random", "random_from_data")
# scikit-learn's default suits features of about unit variance. It is over a hundredth of a variance below the second.
_DEFAULT_REG_COVAR = 1e-6
_SMALL_VARIANCE = 1e-4


def _with_sizes(values: da.Array) -> da.Array:
    """Find the lengths of the chunks, which a Dask array that was filtered does not know."""
    if np.isnan(values.size):
        return values.copy().compute_chunk_sizes()
    return values


def _weights_for(x: Array | da.Array, sample_weight: ArrayLike | None) -> Floats | da.Array | None:
    if sample_weight is None:
        return None
    weights = _with_sizes(sample_weight) if isinstance(sample_weight, da.Array) else np.asarray(sample_weight, float)
    if weights.shape != x.shape[:1]:
        raise BigmixError(f"sample_weight must have the shape {x.shape[:1]}, not {weights.shape}.")
    return weights


def _has_small_variance(model: Mixture) -> bool:
    gaussian = gaussian_in(model)
    has_matrices = gaussian.covariance_type in ("full", "tied")
    variances = gaussian.covariances.diagonal(0, -2, -1) if has_matrices else gaussian.covariances
    return bool(variances.min() < _SMALL_VARIANCE + _DEFAULT_REG_COVAR)


def _least_variance(x: Array | da.Array, weights: Floats | da.Array | None) -> float:
    """Find the least variance of a feature that varies, or infinity if none does."""
    values = x.astype(np.float64)
    if weights is not None:
        values = np.where(weights[:, None] > 0, values, np.nan)
    variances, largest = da.compute(np.nanvar(values, axis=0), np.nanmax(np.abs(values), axis=0))
    does_vary = np.sqrt(variances) > 1e-12 * largest
    return float(variances[does_vary].min(initial=np.inf))


def _nearest_first(model: Mixture, means: ArrayLike) -> Mixture:
    """Renumber the components, so that each is near the mean of its number."""
    distances = cdist(means, gaussian_in(model).means, "sqeuclidean")
    _, order = linear_sum_assignment(distances)
    return model.take(order)


class GaussianMixture(mixture.GaussianMixture):
    """scikit-learn's `GaussianMixture`, with its arguments, defaults and attributes, computed by bigmix.

    It also takes NaN as missing, `sample_weight`, and Dask arrays, for which the predictions are lazy. With
    `n_init=None` and `reg_covar=None`, bigmix chooses them. The starts are bigmix's whatever `init_params` says.
    Where a feature's variance is below 1e-4, the default `reg_covar` shrinks with it.
    `n_iter_` counts the steps on all rows that follow the start, and `lower_bound_` is that of the fitted parameters.

    Examples
    --------
    >>> from bigmix.sklearn import GaussianMixture
    >>> estimator = GaussianMixture(2, random_state=0).fit([[0.0], [1.0], [float("nan")], [10.0], [11.0]])
    >>> estimator.means_.round(2).tolist()
    [[0.5], [10.5]]
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.array_api_support = False
        return tags

    @property
    def model_(self) -> Mixture:
        """The bigmix model. It is made from the fitted attributes, so it follows changes to them."""
        check_is_fitted(self)
        return from_sklearn(self)

    def _checked(self, x: ArrayLike, *, reset: bool = False, min_rows: int = 1) -> Array | da.Array:
        """Validate the data as scikit-learn does, without computing a Dask array."""
        if not isinstance(x, da.Array):
            return validate_data(
                self,
                x,
                reset=reset,
                dtype=[np.float64, np.float32],
                ensure_all_finite="allow-nan",
                ensure_min_samples=min_rows,
            )
        if x.ndim != 2:
            raise BigmixError(f"X must have two dimensions, rows and features; not {x.ndim}.")
        return validate_data(self, _with_sizes(x), skip_check_array=True, reset=reset)

    def _require_valid_options(self) -> None:
        """Check the options that bigmix's own fit never sees."""
        if self.init_params not in _STARTS:
            raise BigmixError(f"init_params must be one of {_STARTS}, not {self.init_params!r}.")
        require_number("verbose", int(self.verbose), 0, whole=True)
        require_number("verbose_interval", self.verbose_interval, 1, whole=True)
        if not isinstance(self.warm_start, bool | np.bool_):
            raise BigmixError(f"warm_start must be True or False, not {self.warm_start!r}.")

    @property
    def _has_initial_values(self) -> bool:
        return any(values is not None for values in (self.weights_init, self.means_init, self.precisions_init))

    def _start(self, x: Array | da.Array, keywords: dict[str, Any]) -> Mixture:
        """Make a model of the initial values. A short fit's nearest components supply those that are not given."""
        shape = (self.n_components, x.shape[1])
        weights = self.weights_init
        means = self.means_init
        if means is not None and np.shape(means) != shape:
            raise BigmixError(f"means_init must have the shape {shape}, not {np.shape(means)}.")

        covariances = None
        if self.precisions_init is not None:
            # Precisions must meet the same conditions as covariances, which a Gaussian checks.
            precisions = Gaussian(np.zeros(shape), self.precisions_init, self.covariance_type).covariances
            covariances = inverse_of(precisions, self.covariance_type)

        if weights is None or means is None or covariances is None:
            short_fit = self._fresh_fit(x, 1, {**keywords, "max_iter": 0})
            guess = short_fit.model if means is None else _nearest_first(short_fit.model, means)
            if weights is None:
                weights = guess.weights
            if means is None:
                means = gaussian_in(guess).means
            if covariances is None:
                covariances = gaussian_in(guess).covariances
        return Mixture(weights, Gaussian(means, covariances, self.covariance_type))

    def _fresh_fit(self, x: Array | da.Array, n_init: int | None, keywords: dict[str, Any]) -> Fit:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return fit_mixture(
            x, self.n_components, covariance_type=self.covariance_type, n_init=n_init, seed=seed, **keywords
        )

    def _fit_with(
        self, reg_covar: float | None, x: Array | da.Array, weights: Floats | da.Array | None, is_warm: bool
    ) -> Fit:
        shared: dict[str, Any] = {
            "reg_covar": reg_covar,
            "sample_weight": weights,
            "tol": self.tol,
            "prior": None,
            "outliers": "keep",
        }
        keywords = {**shared, "max_iter": self.max_iter, "callback": self._print_progress if self.verbose else None}
        if is_warm:
            return refine(self.model_, x, **keywords)
        if self._has_initial_values:
            return refine(self._start(x, shared), x, **keywords)
        return self._fresh_fit(x, self.n_init, keywords)

    def _print_progress(self, fit: Fit) -> None:
        if fit.n_passes % self.verbose_interval == 0:
            print(f"Pass {fit.n_passes}: lower bound {fit.log_likelihood / fit.total_weight:.5f}")

    def _set_fitted_attributes(self, fit: Fit) -> None:
        self.__dict__.update(fitted_attributes(fit.model))
        history = (fit.history.log_likelihood.values / fit.total_weight).tolist()
        # The first entry is the start's. It counts as a step only if no other follows.
        steps = history[1:] or history
        self.lower_bounds_ = steps[: self.max_iter]
        self.lower_bound_ = history[-1]
        self.converged_ = fit.converged
        self.n_iter_ = len(self.lower_bounds_)

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate the parameters by EM. A weight of 2 counts a row twice."""
        self._require_valid_options()
        is_warm = self.warm_start and hasattr(self, "converged_")
        x = self._checked(X, reset=not is_warm, min_rows=2)
        weights = _weights_for(x, sample_weight)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BigmixWarning)  # They come below, under scikit-learn's category.
            fit = self._fit_with(self.reg_covar, x, weights, is_warm)
            # The data can have a small variance only if a component has, so most fits need no other read.
            if self.reg_covar == _DEFAULT_REG_COVAR and _has_small_variance(fit.model):
                least_variance = _least_variance(x, weights)
                if least_variance < _SMALL_VARIANCE:
                    fit = self._fit_with(_DEFAULT_REG_COVAR * least_variance, x, weights, is_warm)

        self._set_fitted_attributes(fit)
        if self.verbose:
            print(repr(fit).partition("\n")[0])

        messages = list(fit.warnings)
        if fit.stop_reason == "max_iter" and self.max_iter > 0:
            messages.append("EM did not converge. Raise max_iter or tol.")
        if messages:
            warnings.warn(" ".join(messages), ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array | da.Array:
        """Fit, and give each row's label."""
        return self.fit(X, y, sample_weight).predict(X)

    def _output(self, data: ArrayLike, output: str, method: str) -> Array | da.Array:
        """Give a lazy output of `score` for a Dask array, and otherwise call the model's quicker method."""
        model = self.model_
        x = self._checked(data)
        if isinstance(x, da.Array):
            return score(model, x, outputs=output)[output].data
        return getattr(model, method)(x)

    def predict(self, X: ArrayLike) -> Array | da.Array:
        """Each row's likeliest component, or -1 if it has no value."""
        return self._output(X, "label", "predict").astype(np.intp)

    def predict_proba(self, X: ArrayLike) -> Array | da.Array:
        """Each component's responsibility for each row."""
        return self._output(X, "responsibility", "predict_proba")

    def score_samples(self, X: ArrayLike) -> Array | da.Array:
        """Each row's log-density."""
        return self._output(X, "log_density", "score_samples")

    def _totals(self, data: ArrayLike, sample_weight: ArrayLike | None) -> Fit:
        """Sum the likelihood in one pass, which is a fit of no steps."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BigmixWarning)  # They are about fitting.
            model = self.model_
            x = self._checked(data)
            return refine(model, x, max_iter=0, outliers="keep", sample_weight=_weights_for(x, sample_weight))

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows that have a value."""
        totals = self._totals(X, sample_weight)
        return totals.log_likelihood / totals.total_weight

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion; lower is better."""
        return self._totals(X, sample_weight).aic

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion; lower is better."""
        return self._totals(X, sample_weight).bic
