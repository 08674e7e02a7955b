"""How the fits of some groups went, as arrays that are cheap to send, store and join."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bigmix.em.criteria import Evidence
from bigmix.em.fit import Fit
from bigmix.em.twins import twin_warnings
from bigmix.errors import BigmixError, NoObservationsError, ObservationError
from bigmix.groups.batch import ModelBatch, merged
from bigmix.groups.index import GroupIndex
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.storage import records
from bigmix.storage.location import Location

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
"""Why a group's fit stopped, and how a warning says so. A group with one of the first four was fitted."""

CODES = {reason: code for code, reason in enumerate(REASONS)}
"""Files hold these, so a new reason goes last."""


class Figures(NamedTuple):
    """The figures of some groups' fits, with one entry for each group. They are NaN where it was not fitted."""

    numbers: Integers
    """The groups' numbers."""
    codes: Integers
    """The reasons why the fits stopped, as in `CODES`."""
    n_observations: Integers
    n_outliers: Integers
    log_likelihood: Floats
    total_weight: Floats
    n_parameters: Floats
    has_twins: Array
    """Whether a search ended with two classes of the same distribution."""

    @classmethod
    def without_models(cls, numbers: Integers, codes: Integers, n_observations: Integers) -> "Figures":
        unknown = np.full(len(numbers), np.nan)
        return cls(
            numbers=numbers,
            codes=codes,
            n_observations=n_observations,
            n_outliers=np.zeros_like(numbers),
            log_likelihood=unknown,
            total_weight=unknown,
            n_parameters=unknown,
            has_twins=np.zeros(len(numbers), bool),
        )

    def take(self, which: Array) -> "Figures":
        """Keep some of the groups, chosen by their positions or by a mask."""
        return Figures._make(column[which] for column in self)

    def stopped_for(self, reason: str) -> Array:
        return self.codes == CODES[reason]

    @property
    def is_fitted(self) -> Array:
        return self.codes <= CODES["collapsed"]

    @property
    def _evidence(self) -> Evidence:
        return Evidence(self.log_likelihood, self.n_parameters, self.n_observations, self.total_weight)

    @property
    def aic(self) -> Floats:
        return self._evidence.aic

    @property
    def bic(self) -> Floats:
        return self._evidence.bic


class Fault(NamedTuple):
    """An error that ended one group's fit."""

    number: int
    message: str


@dataclass(frozen=True)
class Outcome:
    """The fits of some groups, for one form of model."""

    figures: Figures
    batches: Sequence[ModelBatch] = ()
    fault: Fault | None = None
    """The error of the first group that raised one."""

    @classmethod
    def of_fit(cls, number: int, fit: Fit) -> Self:
        reason = "collapsed" if fit.collapsed else fit.stop_reason
        figures = Figures(
            numbers=np.array([number]),
            codes=np.array([CODES[reason]]),
            n_observations=np.array([fit.n_observations]),
            n_outliers=np.array([fit.n_outliers]),
            log_likelihood=np.array([fit.log_likelihood], float),
            total_weight=np.array([fit.total_weight], float),
            n_parameters=np.array([fit.n_parameters], float),
            has_twins=np.array([any(text in fit.warnings for text in twin_warnings(fit.model))]),
        )
        return cls(figures, [ModelBatch.of(fit.model, number)])

    @classmethod
    def of_error(cls, number: int, error: BigmixError) -> Self:
        figures = Figures.without_models(np.array([number]), np.array([CODES[error.reason]]), np.array([0]))
        if isinstance(error, NoObservationsError):
            return cls(figures)
        # A row's place within its group would mean nothing to the user.
        message = f"a value {error.problem}" if isinstance(error, ObservationError) else str(error)
        return cls(figures, fault=Fault(number, message))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Join the outcomes of different groups, in the order of their numbers."""
        columns = zip(*(part.figures for part in parts), strict=True)
        figures = Figures._make(np.concatenate(column) for column in columns)
        batches = merged(batch for part in parts for batch in part.batches)
        first_fault = min((part.fault for part in parts if part.fault), default=None)
        return cls(figures.take(figures.numbers.argsort()), batches, first_fault)

    def where(self, is_kept: Array) -> Self:
        """Keep some groups of an outcome that has them all."""
        batches = [batch.take(is_kept[batch.numbers]) for batch in self.batches]
        fault = self.fault if self.fault and is_kept[self.fault.number] else None
        return type(self)(self.figures.take(is_kept), batches, fault)

    def renumbered(self, new_numbers: Integers, n_groups: int) -> Self:
        """Move an outcome that has all its groups to an index of `n_groups`. The groups that it gains are empty."""
        figures = self.figures._replace(numbers=new_numbers)
        batches = [batch.renumbered(new_numbers) for batch in self.batches]
        fault = self.fault and self.fault._replace(number=int(new_numbers[self.fault.number]))

        absent = np.setdiff1d(np.arange(n_groups), new_numbers, assume_unique=True)
        empty = Figures.without_models(absent, np.full(len(absent), CODES["empty"]), np.zeros_like(absent))
        return self.joined([type(self)(figures, batches, fault), type(self)(empty)])

    def falling_back_on(self, earlier: Sequence[ModelBatch]) -> Self:
        """In an outcome that has all groups, give those that could not be fitted their earlier models."""
        kept = [batch.take(~self.figures.is_fitted[batch.numbers]) for batch in earlier]
        return replace(self, batches=merged([*self.batches, *kept]))

    def troubles(self, index: GroupIndex) -> str:
        """Sum up the groups that did not converge, in an outcome that has them all. It is empty if there are none."""
        phrases = []
        for reason, words in REASONS.items():
            numbers = np.flatnonzero(self.figures.stopped_for(reason))
            if reason != "converged" and len(numbers):
                phrases.append(f"{len(numbers):,} {words} ({reason}; the first is {index.describe(numbers[0])})")
        if not phrases:
            return ""

        text = f"Of {index.size:,} groups, {'; '.join(phrases)}. See stop_reason."
        n_kept = sum(len(batch) for batch in self.batches) - self.figures.is_fitted.sum()
        if n_kept:
            text += f" The earlier model is kept for {n_kept:,} of them."
        if self.fault:
            text += f" At {index.describe(self.fault.number)}: {self.fault.message}"
        return text

    def outliers_in_words(self, index: GroupIndex) -> str:
        """Sum up the rows that were set aside, in an outcome that has all groups. It is empty if there are none."""
        numbers = np.flatnonzero(self.figures.n_outliers)
        if not len(numbers):
            return ""
        n_rows = self.figures.n_outliers.sum()
        return (
            f"Wild rows were set aside as outliers: {n_rows:,} in {len(numbers):,} of the groups, "
            f'first in {index.describe(numbers[0])}. See n_outliers. To fit such rows too, give outliers="keep".'
        )

    def twins_in_words(self, index: GroupIndex) -> str:
        """Sum up the groups that have twins, in an outcome that has all groups. It is empty if there are none."""
        numbers = np.flatnonzero(self.figures.has_twins)
        if not len(numbers):
            return ""
        return (
            f"Two classes have the same distribution in {len(numbers):,} of the groups, first in "
            f"{index.describe(numbers[0])}. To give each group only the classes that it needs, use select with by."
        )

    def record(self) -> dict[str, Any]:
        """Give the outcome as a checkpoint stores it."""
        return {"figures": self.figures, "batches": [batch.record() for batch in self.batches], "fault": self.fault}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        batches = [ModelBatch.from_record(batch) for batch in record["batches"]]
        fault = Fault(*record["fault"]) if record["fault"] else None
        return cls(Figures(*record["figures"]), batches, fault)


def read_outcomes(file: Location | None) -> list[Outcome] | None:
    """Read what an earlier run kept in a checkpoint's file, or give None."""
    stored = None if file is None else records.read(file)
    if stored is None:
        return None
    return [Outcome.from_record(record) for record in stored]


def write_outcomes(file: Location | None, outcomes: Sequence[Outcome]) -> None:
    if file is not None:
        file.write(records.dumps([outcome.record() for outcome in outcomes]))
