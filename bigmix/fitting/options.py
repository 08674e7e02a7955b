"""The keywords of the fitting calls."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.data.observations import LayoutKeywords
from bigmix.em.em import EMSettings, require_number
from bigmix.emissions.base import Rules
from bigmix.emissions.support.effects import as_terms
from bigmix.errors import BigmixError
from bigmix.fitting.reduction import Pca, ReductionOptions
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.models import Model
from bigmix.models.prior import PriorKeyword, prior_record, require_prior
from bigmix.models.prior_rules import rule_of
from bigmix.models.scorable import require_model
from bigmix.models.serialise import model_hash
from bigmix.posterior.hmm.forward import require_method
from bigmix.storage.location import PathLike

_COVARIATES = ("covariates", "transition_covariates", "weight_covariates")

Callback = Callable[[Any], object]
"""It is called with the `Fit` so far, or in a fit of groups with the progress."""
Names = str | Sequence[str] | None
Fixed = str | Collection[str] | Mapping[str, ArrayLike] | None
"""The names of the parameters to hold, or their values by name."""


def by_of(by: object) -> tuple[str, ...]:
    """Check the keyword `by`, and give its names."""
    return as_terms("by", by)


class RefineKeywords(LayoutKeywords, total=False):
    """The keywords of `refine`."""

    max_iter: int
    tol: float
    reg_covar: float | None
    fixed: Fixed
    prior: PriorKeyword
    outliers: str | None
    pseudo_count: float
    method: str
    initial: str | None
    labels: ArrayLike | None
    by: Names
    callback: Callback | None
    checkpoint: PathLike | None


class FitKeywords(RefineKeywords, total=False):
    """The keywords of a fresh fit."""

    seed: int
    n_init: int | None
    n_mix: int
    noise: bool
    standardize: bool
    pca: Pca
    align_to: Model | None
    covariates: Names
    lags: int
    transition_covariates: Names
    weight_covariates: Names


@dataclass(frozen=True)
class Options:
    """The keywords above with their defaults, other than those of the layout. Making it checks them."""

    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    reg_covar: float | None = None
    fixed: Fixed = None
    prior: PriorKeyword = "weak"
    outliers: str | None = None
    pseudo_count: float = 0.0
    method: str = "scaled"
    initial: str | None = None
    labels: ArrayLike | None = None
    by: Names = None
    seed: int = 0
    n_init: int | None = None
    n_mix: int = 2
    noise: bool = False
    standardize: bool = False
    pca: Pca = None
    align_to: Model | None = None
    covariates: Names = None
    lags: int = 0
    transition_covariates: Names = None
    weight_covariates: Names = None
    callback: Callback | None = None
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        require_number("seed", self.seed, 0, whole=True)
        require_number("n_mix", self.n_mix, 1, whole=True)
        limits.COMPONENTS.require(self.n_mix)
        if self.n_init is not None:
            require_number("n_init", self.n_init, 1, whole=True)
            limits.STARTS.require(self.n_init)
        require_method(self.method)
        if not isinstance(self.noise, bool | np.bool):
            raise BigmixError(f"noise must be True or False, not {self.noise!r}.")
        if not isinstance(self.outliers, str | None) or self.outliers not in (None, "set_aside", "keep"):
            raise BigmixError(f"outliers must be 'set_aside' or 'keep', not {self.outliers!r}.")
        require_prior(self.prior)

        if not isinstance(self.initial, str | None) or self.initial not in (None, "free", "stationary", "uniform"):
            raise BigmixError(f"initial must be 'free', 'stationary' or 'uniform', not {self.initial!r}.")
        if self.align_to is not None:
            require_model(self.align_to)
            if self.labels is not None:
                raise BigmixError("align_to cannot be used with labels, which number the components already.")

        if not isinstance(self.fixed, Collection | None):
            raise BigmixError(f"fixed must name parameters, or map their names to values; not {self.fixed!r}.")
        self.settings  # noqa: B018  Making them checks the remaining numbers.
        if self.fixed_names & self.latent_settings.keys():
            raise BigmixError(f"initial cannot be both fixed and {self.initial}.")

    @property
    def sets_outliers_aside(self) -> bool:
        return self.outliers == "set_aside"

    @property
    def reduction(self) -> ReductionOptions:
        return ReductionOptions(self.standardize, self.pca)

    @property
    def latent_settings(self) -> dict[str, str]:
        """The parameters of the latent process that are tied to the others, each with the word for its tie."""
        return {} if self.initial in (None, "free") else {"initial": str(self.initial)}

    @property
    def fixed_names(self) -> frozenset[str]:
        if self.fixed is None:
            return frozenset()
        return frozenset([self.fixed] if isinstance(self.fixed, str) else self.fixed)

    @property
    def fixed_values(self) -> Mapping[str, ArrayLike]:
        return self.fixed if isinstance(self.fixed, Mapping) else {}

    @cached_property
    def settings(self) -> EMSettings:
        """The options that the EM loop reads."""
        rules = Rules(self.reg_covar, self.fixed_names, self.pseudo_count)
        return EMSettings(self.max_iter, self.tol, rules, rule_of(self.prior))

    @cached_property
    def prior_record(self) -> dict[str, Any]:
        """The prior as a fitted model remembers it."""
        return prior_record(self.prior)

    def record(self) -> dict[str, object]:
        """Give all that decides a fit's result, for a checkpoint's key."""
        return {
            "max_iter": self.max_iter,
            "tol": self.tol,
            "reg_covar": self.reg_covar,
            "fixed": {name: np.asarray(self.fixed_values.get(name)).tolist() for name in self.fixed_names},
            "pseudo_count": self.pseudo_count,
            "method": self.method,
            "initial": self.initial,
            "seed": self.seed,
            "n_init": self.n_init,
            "n_mix": self.n_mix,
            "standardize": self.standardize,
            "pca": self.pca,
            "align_to": self.align_to and model_hash(self.align_to),
            "lags": int(self.lags),
            **{name: as_terms(name, getattr(self, name)) for name in _COVARIATES},
            **({"noise": True} if self.noise else {}),
            **({"outliers": self.outliers} if self.sets_outliers_aside else {}),
            **({"prior": self.prior_record} if self.prior_record else {}),
        }
