"""The outcome of a fit with `by`."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.groups.array import ModelArray, models_of
from bigmix.groups.batch import Batch, joined
from bigmix.kernels.memory import Array, Floats, Integers

REASONS = {
    "converged": "converged",
    "max_iter": "stopped at max_iter",
    "decreased": "stopped where a step lowered the likelihood",
    "collapsed": "have a component that collapsed",
    "empty": "are empty",
    "too_few": "have fewer rows than components",
    "constant": "are constant",
    "infinite": "hold an infinite value",
    "invalid": "hold a value or a weight that the model cannot take",
    "failed": "could not be fitted",
}
"""Files hold their positions. Groups with one of the first four have a model."""
CODES = {reason: i for i, reason in enumerate(REASONS)}
FIGURES = ("reason", "log_likelihood", "n_observations", "total_weight", "n_parameters")


class Progress(NamedTuple):
    """What the callback of a fit with `by` is given."""

    n_done: int
    n_groups: int


@dataclass(frozen=True)
class Outcome:
    """Of some groups, for one form."""

    groups: Integers
    figures: Floats
    """(groups, `FIGURES`)"""
    batches: Sequence[Batch]
    faults: Sequence[tuple[int, str]] = ()
    """The first group that raised an error, if any did, with its message."""

    @classmethod
    def joined(cls, each: Iterable[Self]) -> Self:
        each = list(each)
        groups, figures = (np.concatenate([getattr(part, name) for part in each]) for name in ("groups", "figures"))
        order, faults = groups.argsort(), sorted(tuple(fault) for part in each for fault in part.faults)[:1]
        return cls(groups[order], figures[order], joined(batch for part in each for batch in part.batches), faults)  # type: ignore[arg-type]

    def where(self, is_kept: Array) -> Self:
        """Of an outcome of all the groups."""
        batches = [batch.take(is_kept[batch.groups]) for batch in self.batches]
        return replace(
            self,
            groups=self.groups[is_kept],
            figures=self.figures[is_kept],
            batches=batches,
            faults=[f for f in self.faults if is_kept[f[0]]],
        )

    def record(self) -> list[Any]:
        return [self.groups, self.figures, [batch.record() for batch in self.batches], list(self.faults)]

    @classmethod
    def from_record(cls, record: Sequence[Any]) -> Self:
        return cls(record[0], record[1], [Batch.from_record(each) for each in record[2]], record[3])

    def column(self, name: str) -> Floats:
        return self.figures[:, FIGURES.index(name)]

    def criterion(self, name: str) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            cost = 2.0 if name == "aic" else np.log(self.column("total_weight"))
            return cost * self.column("n_parameters") - 2 * self.column("log_likelihood")


class GroupFit:
    """A fitted model for each group, and how each fit went.

    Attributes
    ----------
    model : the `ModelArray`
    log_likelihood, converged, stop_reason, n_observations, n_parameters, n_components, aic, bic : DataArrays over the
        groups. A group whose `stop_reason` is "converged", "max_iter", "decreased" or "collapsed" has a model. One that
        is "empty", "too_few", "constant", "infinite", "invalid" or "failed" has none.
    warnings : one, which sums up the groups that did not converge; or none
    """

    def __init__(self, model: ModelArray, outcome: Outcome) -> None:
        self.model, self._models, self._outcome = model, models_of(model), outcome

    def _labelled(self, name: str, values: Array) -> xr.DataArray:
        return self._models.groups.labelled(values).rename(name)

    def _figure(self, name: str, dtype: type = float) -> xr.DataArray:
        return self._labelled(name, self._outcome.column(name).astype(dtype))

    @cached_property
    def _codes(self) -> Integers:
        return self._outcome.column("reason").astype(np.int64)

    log_likelihood = cached_property(lambda self: self._figure("log_likelihood"))
    n_observations = cached_property(lambda self: self._figure("n_observations", int))
    n_parameters = cached_property(lambda self: self._figure("n_parameters"))
    aic = cached_property(lambda self: self._labelled("aic", self._outcome.criterion("aic")))
    bic = cached_property(lambda self: self._labelled("bic", self._outcome.criterion("bic")))
    converged = cached_property(lambda self: self._labelled("converged", self._codes == CODES["converged"]))
    stop_reason = cached_property(lambda self: self._labelled("stop_reason", np.array(list(REASONS))[self._codes]))

    @cached_property
    def n_components(self) -> xr.DataArray:
        """0 for a group with no model."""
        sizes = np.array([*(batch.like.n_components for batch in self._models.batches), 0])
        return self._labelled("n_components", sizes[self._models.places[0]])

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        return tuple(filter(None, [troubles(self._outcome, self._models.groups)]))

    def summary(self) -> dict[str, Any]:
        """The figures of all groups together, as plain values."""
        counts, has_model = np.bincount(self._codes, minlength=len(REASONS)).tolist(), self._codes < CODES["empty"]
        return {
            "log_likelihood": float(np.nansum(self._outcome.column("log_likelihood"))),
            "n_observations": int(self._outcome.column("n_observations")[has_model].sum()),
            "n_groups": len(self._codes),
            "stop_reasons": {reason: count for reason, count in zip(REASONS, counts, strict=True) if count},
            "warnings": list(self.warnings),
        }

    def stored_figures(self) -> Mapping[str, xr.Variable]:
        flags = {"flag_values": np.arange(len(REASONS), dtype=np.int32), "flag_meanings": " ".join(REASONS)}
        stored = {
            name: getattr(self, name).variable.astype(float)
            for name in ("log_likelihood", "n_observations", "aic", "bic")
        }
        return stored | {"stop_reason": self._figure("reason", np.int32).assign_attrs(flags).variable}

    def __repr__(self) -> str:
        figures = self.summary()
        counts = ", ".join(f"{count:,} {reason}" for reason, count in figures["stop_reasons"].items())
        heading = f"Fit: log-likelihood {figures['log_likelihood']:,.2f} on {figures['n_observations']:,} observations"
        return f"{heading}; {counts}\n{self.model!r}"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def count_by_size(fit: GroupFit) -> pd.Series:
    """Of the groups that have a model."""
    return fit.n_components.to_series().value_counts().sort_index().drop(0, errors="ignore")


def troubles(outcome: Outcome, groups: Any) -> str:
    """In words; empty if every group converged."""
    codes, parts = outcome.column("reason"), []
    for reason, words in list(REASONS.items())[1:]:
        if len(own := np.flatnonzero(codes == CODES[reason])):
            parts.append(f"{len(own):,} {words} ({reason}; the first is {groups.place_of(own[0])})")
    faults = "".join(f" At {groups.place_of(group)}: {text}" for group, text in outcome.faults)
    return f"Of {groups.size:,} groups, {'; '.join(parts)}. See stop_reason.{faults}" if parts else ""
