"""`Selection`: what `select` returns, and the comparison of fits that makes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bigmix.em.fit import Fit
from bigmix.emissions.noise import n_clusters_of
from bigmix.kernels.memory import Array, Floats

CRITERIA = ("bic", "aic", "held_out")
_DIMS = ("n_components", "covariance_type")
# The attributes of a fit that the table shows, each with its value for a form that could not be fitted.
_COLUMNS = {
    "log_likelihood": np.nan,
    "n_parameters": np.nan,
    "aic": np.nan,
    "bic": np.nan,
    "n_passes": np.nan,
    "converged": False,
    "collapsed": False,
    "model": None,
}


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Several fits, compared.

    Attributes
    ----------
    table : a Dataset on `n_components` and `covariance_type`, with each fit's figures and its `model`
    best : the `Fit` that `criterion` prefers. With `by`, the table has the groups' dimensions first and no models,
        and `best` is a `GroupFit` with the best size for each group.
    """

    table: xr.Dataset
    best: Any
    criterion: str

    def __getitem__(self, name: str) -> xr.DataArray:
        return self.table[name]

    def summary(self) -> dict[str, Any]:
        """Give the choice, the figures of the best fit, and those of every candidate, as plain values."""
        candidates = self.table.to_dataframe().reset_index()
        is_best = [model is self.best.model for model in candidates.pop("model")]
        best = candidates[is_best].iloc[0]
        return {
            "criterion": self.criterion,
            "n_components": int(best.n_components),
            "covariance_type": best.covariance_type,
            **self.best.summary(),
            "candidates": candidates.to_dict("records"),
        }

    def __repr__(self) -> str:
        shown = self.table[self.criterion].to_pandas().to_string(float_format="{:.2f}".format)
        heading = f"{self.criterion} of each candidate\n{shown}\n\nThe best is a {self.best.model!r}"
        return "\n".join([heading, *self.best.warnings, *self.best.notes])


def without_collapsed(criteria: Floats, is_collapsed: Array) -> Floats:
    """Make NaN of the criterion of each collapsed fit, whose likelihood is set by a floor and not by the data.

    The forms lie along the first axis. If all have collapsed, as with a constant feature, they can still be compared.
    """
    has_sound_fit = (~is_collapsed & ~np.isnan(criteria)).any(axis=0)
    return np.where(is_collapsed & has_sound_fit, np.nan, criteria)


def compare(
    fits: Mapping[int, Fit], held_out: Mapping[int, float], sizes: Sequence[int], types: Sequence[str], criterion: str
) -> Selection:
    """Tabulate fits and choose the best. The forms are every size with every type, numbered in that order.

    `fits` has those that could be fitted, and `held_out` their log-likelihoods on other data, if there was any.
    """
    shape = (len(sizes), len(types))
    columns = {}
    for name, missing in _COLUMNS.items():
        columns[name] = _column({form: getattr(fit, name) for form, fit in fits.items()}, missing, shape)
    if held_out:
        columns["held_out"] = _column(held_out, np.nan, shape)

    is_collapsed = columns["collapsed"].values.ravel()
    for name in ("aic", "bic"):
        values = without_collapsed(columns[name].values.ravel(), is_collapsed)
        columns[name] = xr.Variable(_DIMS, values.reshape(shape))

    values = columns[criterion].values.ravel()
    losses = -values if criterion == "held_out" else values
    best = fits[min((form for form in fits if not np.isnan(losses[form])), key=losses.item)]
    if len(sizes) > 1 and n_clusters_of(best.model.emission) == max(sizes):
        note = f"The best size, {max(sizes)}, is the largest that was tried, so a larger one may be better still."
        best = replace(best, notes=(*best.notes, note))

    coords = {"n_components": list(sizes), "covariance_type": list(types)}
    return Selection(xr.Dataset(columns, coords, {"criterion": criterion}), best, criterion)


def _column(values: Mapping[int, object], missing: float | bool | None, shape: tuple[int, int]) -> xr.Variable:
    """Arrange values by the numbers of their forms. The type of `missing` is the column's."""
    column = np.full(shape, missing)
    for form, value in values.items():
        column[divmod(form, shape[1])] = value
    return xr.Variable(_DIMS, column)
