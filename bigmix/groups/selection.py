"""`select` with `by`: the best size and covariance type for each group."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.fitting.contest import Contest
from bigmix.fitting.selection import Selection, without_collapsed
from bigmix.groups.group_fit import GroupFit
from bigmix.groups.outcome import Figures, Outcome
from bigmix.kernels.memory import Array, Integers


class GroupSelection(Selection):
    """A selection whose `best` is a `GroupFit`, and whose table has the groups' dimensions first."""

    def _count_by_size(self) -> pd.Series:
        """Count the groups that have a model of each size."""
        counts = self.best.n_components.to_series().value_counts()
        return counts.sort_index().drop(0, errors="ignore")

    def summary(self) -> dict[str, Any]:
        counts = {str(size): int(count) for size, count in self._count_by_size().items()}
        return {"criterion": self.criterion, "groups_by_size": counts, **self.best.summary()}

    def __repr__(self) -> str:
        counts = self._count_by_size().rename("groups").to_frame().to_string()
        return f"{self.criterion} chose\n{counts}\n\n{self.best!r}"


def select_in_groups(
    outcomes: Sequence[Outcome], contest: Contest, fit_of: Callable[[Outcome], GroupFit]
) -> GroupSelection:
    """Keep each group's best form. `outcomes` has one for each form, and `fit_of` makes the fit of the winners."""
    sizes = contest.sizes
    types = contest.types
    criterion = contest.criterion
    by_form = [_table_entries(outcome.figures) for outcome in outcomes]
    columns = {name: np.array([entries[name] for entries in by_form]) for name in by_form[0]}
    for name in ("aic", "bic"):
        columns[name] = without_collapsed(columns[name], columns["collapsed"])

    best_form = _best_forms(columns[criterion], np.repeat(sizes, len(types)))
    best = fit_of(Outcome.joined([outcome.where(best_form == i) for i, outcome in enumerate(outcomes)]))

    variables = {
        name: best.model.index.labelled(values.T.reshape(-1, len(sizes), len(types)), "n_components", "covariance_type")
        for name, values in columns.items()
    }
    table = xr.Dataset(variables).assign_coords(n_components=list(sizes), covariance_type=list(types))
    return GroupSelection(table.assign_attrs(criterion=criterion), best, criterion)


def _table_entries(figures: Figures) -> dict[str, Array]:
    return {
        "log_likelihood": figures.log_likelihood,
        "n_parameters": figures.n_parameters,
        "aic": figures.aic,
        "bic": figures.bic,
        "converged": figures.stopped_for("converged"),
        "collapsed": figures.stopped_for("collapsed"),
    }


def _best_forms(scores: Array, sizes: Integers) -> Integers:
    """Choose a form for each group, from arrays of (forms, groups).

    A form that has a model comes first, and then the lowest score. The smallest size breaks a tie: where
    no form could be fitted, it says best why.
    """
    has_no_model = np.isnan(scores)
    most_decisive_first = [has_no_model, np.nan_to_num(scores, nan=np.inf), sizes[:, None]]
    keys = np.broadcast_arrays(*reversed(most_decisive_first))
    return np.lexsort(keys, axis=0)[0]
