"""The outcome of a fit."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.em.collapse import collapse_warning, collapses
from bigmix.em.criteria import Evidence
from bigmix.em.em import EMRun
from bigmix.emissions.base import Finding
from bigmix.models import Model
from bigmix.models.leaves import leaves_of
from bigmix.parameters import names_of

M = TypeVar("M", bound=Model)
STORED_HISTORY = "history_log_likelihood"
_SUMMARY_FIGURES = (
    "log_likelihood",
    "aic",
    "bic",
    "stop_reason",
    "converged",
    "n_passes",
    "n_observations",
    "n_missing",
    "n_outliers",
    "total_weight",
)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[M]):
    """A fitted model, and how the fit went.

    Attributes
    ----------
    model : the parameters
    log_likelihood : the total over the data, of that very model
    history : `log_likelihood` by `iteration` on the whole data; iteration 0 is the start
    stop_reason : "converged", "max_iter", or "decreased" if a step lowered the likelihood, in
        which case `model` is the one before that step
    n_passes : reads of the whole data
    n_observations, n_missing : observations used, and skipped for having no value
    n_outliers : wild rows that were set aside, which have no part in the model or in any other figure
    total_weight : the sum of the observations' weights. `aic` and `bic` scale up weights that average below one.
    n_parameters : the free parameters, without those that were fixed and the structural zeros of the start
    collapsed : whether a component has collapsed. A class at one exact value has not.
    warnings : outliers, and collapsed, empty and twin components, in words
    notes : advice that is no warning
    mismatch : why the classes are not those of `align_to`. Only a losing candidate of `select` can have one.
    fixed, labels, sample_weight : as the fit was given them; `standard_errors` goes by these
    """

    model: M
    log_likelihood: float
    history: xr.Dataset
    stop_reason: str
    n_passes: int
    n_observations: int
    n_missing: int
    total_weight: float
    n_parameters: int
    collapsed: bool
    warnings: tuple[str, ...]
    n_outliers: int = 0
    notes: tuple[str, ...] = ()
    fixed: frozenset[str] = frozenset()
    labels: Any = None
    sample_weight: ArrayLike | None = None
    mismatch: str = ""

    @property
    def converged(self) -> bool:
        return self.stop_reason == "converged"

    @property
    def healthy(self) -> bool:
        """Whether no component has collapsed."""
        return not self.collapsed

    @property
    def _evidence(self) -> Evidence:
        return Evidence(self.log_likelihood, self.n_parameters, self.n_observations, self.total_weight)

    @property
    def aic(self) -> float:
        return float(self._evidence.aic)

    @property
    def bic(self) -> float:
        return float(self._evidence.bic)

    def summary(self) -> dict[str, Any]:
        """Give the figures of the fit, as plain values."""
        figures = {name: getattr(self, name) for name in _SUMMARY_FIGURES}
        figures["warnings"] = list(self.warnings)
        if self.notes:
            figures["notes"] = list(self.notes)
        return figures

    def stored_figures(self) -> dict[str, xr.Variable]:
        """Give the arrays that a model file keeps beside the parameters."""
        return {STORED_HISTORY: self.history["log_likelihood"].variable}

    def _heading(self) -> str:
        return (
            f"Fit: log-likelihood {self.log_likelihood:,.2f} on {self.n_observations:,} observations, "
            f"{self.stop_reason} after {self.n_passes} passes"
        )

    def __repr__(self) -> str:
        return "\n".join([self._heading(), repr(self.model), *self.warnings, *self.notes])

    def _repr_html_(self) -> str:
        remarks = "".join(map(_paragraph, [*self.warnings, *self.notes]))
        return _paragraph(self._heading()) + self.model._repr_html_() + remarks


def _paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def is_fixed(model: Model, fixed: frozenset[str], path: str) -> bool:
    """Whether `fixed` names the parameter at this path. The latent process has first claim on a bare name."""
    short_names = fixed - model.dimensions.keys()
    return path in fixed or not names_of(path).isdisjoint(short_names)


@lru_cache(16)
def _blank_history(length: int) -> xr.Dataset:
    """Building a Dataset takes ten times as long as copying one, which a small fit would notice."""
    return xr.Dataset({"log_likelihood": ("iteration", np.zeros(length))}, {"iteration": np.arange(length)})


def _collapses_of(run: EMRun) -> list[Finding]:
    """Find the run's collapses. Weights with a whole total are taken for counts of rows."""
    weight = float(run.totals["weight"])
    n_rows = max(int(run.totals["observed"]), int(weight) if weight.is_integer() and weight < 2**53 else 0)
    return collapses(run.findings, n_rows)


def _warnings(run: EMRun, order: list[int], names: Sequence[str]) -> tuple[str, ...]:
    """Word the findings of a run. All collapses share one warning, and a class at one exact value needs none."""
    noun = run.model.class_dim
    flat = _collapses_of(run)
    warnings = [collapse_warning(flat, noun, order, names)] if flat else []
    for finding in run.findings:
        if finding.kind not in ("collapsed", "exact"):
            warnings.append(f"{noun.capitalize()} {order.index(finding.component)} {finding.text}.")
    return tuple(warnings)


def _n_unseen(model: Model, fixed: frozenset[str], n_observations: int) -> int:
    """Count the emission's free values that stand for nothing in the data, and so are no parameters of the fit."""
    count = 0
    for leaf in leaves_of(model.emission, prefix="emission."):
        for name, values, constraint in leaf.holder.declared():
            if not is_fixed(model, fixed, leaf.prefix + name):
                count += constraint.n_unseen(values, n_observations)
    return count


def fit_of_run(run: EMRun, n_passes: int, order: list[int], names: Sequence[str], structural: Mapping[str, int]) -> Fit:
    """Report a run, whose components the fit numbers in this `order`, and whose features have these `names`.

    `n_passes` counts all the fit's reads, and `structural` the zeros in each parameter that it was given.
    """
    fixed = run.settings.rules.fixed
    counts = run.model.parameter_counts.items()
    n_free = sum(max(n - structural.get(path, 0), 0) for path, n in counts if not is_fixed(run.model, fixed, path))
    n_free -= _n_unseen(run.model, fixed, int(run.totals["observed"]))
    n_free += run.model.latent.n_further_parameters(run.totals)
    return Fit(
        model=run.model if order == sorted(order) else run.model.take(np.array(order)),
        log_likelihood=run.history[-1],
        history=_blank_history(len(run.history)).copy(data={"log_likelihood": run.history}),
        stop_reason=run.stop_reason or "running",
        n_passes=n_passes,
        n_observations=int(run.totals["observed"]),
        n_missing=int(run.totals["missing"]),
        total_weight=float(run.totals["weight"]),
        n_parameters=n_free,
        collapsed=bool(_collapses_of(run)),
        fixed=fixed,
        warnings=_warnings(run, order, names),
    )
