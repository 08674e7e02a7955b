"""The keywords of the fitting calls."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigmix import limits
from bigmix.data.observations import LayoutKeywords
from bigmix.em.em import EMSettings, require_number
from bigmix.emissions.base import Rules
from bigmix.emissions.effects import as_terms
from bigmix.errors import BigmixError
from bigmix.fitting.reduction import Pca, ReductionOptions
from bigmix.keywords import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.models import Model
from bigmix.models.base import require_model
from bigmix.models.serialise import model_hash
from bigmix.posterior.hmm.forward import require_method
from bigmix.storage.location import PathLike

_COVARIATES = ("covariates", "transition_covariates", "weight_covariates")

Callback = Callable[[Any], object]


def by_of(by: Any) -> tuple[str, ...]:
    return as_terms("by", by)


class RefineKeywords(LayoutKeywords, total=False):
    max_iter: int
    tol: float
    reg_covar: float | None
    fixed: str | Collection[str] | Mapping[str, Any] | None
    pseudo_count: float
    method: str
    initial: str | None
    labels: Any
    by: str | Sequence[str] | None
    callback: Callback | None
    checkpoint: PathLike | None


class FitKeywords(RefineKeywords, total=False):
    seed: int
    n_init: int | None
    n_mix: int
    standardize: bool
    pca: Pca
    align_to: Model | None
    covariates: str | Sequence[str] | None
    lags: int
    transition_covariates: str | Sequence[str] | None
    weight_covariates: str | Sequence[str] | None


@dataclass(frozen=True)
class Options:
    """The defaults of the keywords above, but for the layout."""

    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    reg_covar: float | None = None
    fixed: Any = None
    pseudo_count: float = 0.0
    method: str = "scaled"
    initial: str | None = None
    labels: Any = None
    by: Any = None
    seed: int = 0
    n_init: int | None = None
    n_mix: int = 2
    standardize: bool = False
    pca: Pca = None
    align_to: Model | None = None
    covariates: Any = None
    lags: int = 0
    transition_covariates: Any = None
    weight_covariates: Any = None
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
        if not isinstance(self.initial, str | None) or self.initial not in (None, "free", "stationary", "uniform"):
            raise BigmixError(f"initial must be 'free', 'stationary' or 'uniform', not {self.initial!r}.")
        if self.align_to is not None:
            require_model(self.align_to)
        if self.align_to is not None and self.labels is not None:
            raise BigmixError("align_to cannot be used with labels, which number the components already.")
        if not isinstance(self.fixed, Collection | None):
            raise BigmixError(f"fixed must name parameters, or map their names to values; not {self.fixed!r}.")
        if self.settings.rules.fixed & self.latent_settings.keys():  # Making the settings checks the rest.
            raise BigmixError(f"initial cannot be both fixed and {self.initial}.")

    @property
    def reduction(self) -> ReductionOptions:
        return ReductionOptions(self.standardize, self.pca)

    @property
    def latent_settings(self) -> dict[str, str]:
        return {} if self.initial in (None, "free") else {"initial": str(self.initial)}

    @property
    def fixed_values(self) -> Mapping[str, Any]:
        return self.fixed if isinstance(self.fixed, Mapping) else {}

    @property
    def settings(self) -> EMSettings:
        names = frozenset([self.fixed] if isinstance(self.fixed, str) else () if self.fixed is None else self.fixed)
        return EMSettings(self.max_iter, self.tol, Rules(self.reg_covar, names, self.pseudo_count))

    def record(self) -> dict[str, Any]:
        """Give all that decides a fit's result, for a checkpoint's key."""
        return {
            "max_iter": self.max_iter,
            "tol": self.tol,
            "reg_covar": self.reg_covar,
            "fixed": {name: np.asarray(self.fixed_values.get(name)).tolist() for name in self.settings.rules.fixed},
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
        }
