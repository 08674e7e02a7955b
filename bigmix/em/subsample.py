"""Data in memory that stands for the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.em.clusters import extended
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.side_columns import Extras, SideColumn, has_evidence
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Model
from bigmix.posterior.executor import Executor, InMemoryHmm, InMemoryMixture
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import WEIGHT, Rows

WINDOW = 500
"""The steps of a sequence that are drawn together."""
WHOLE_ROWS = 6000
"""Data of no more rows is never sampled."""
# A longer gap between two sampled steps is shortened to this; by then a chain has moved on.
_LONGEST_GAP = 100
_CATEGORY_AXES = 16
# In median absolute deviations. A value beyond it is an outlier, and has no say in a centre or a scale.
_OUTLYING = 50


@dataclass(frozen=True)
class Sample:
    values: Floats
    """(rows, features), with categories as their positions. Only an HMM's has rows that are missing."""
    weights: Floats
    """How many observations each row stands for."""
    vocabularies: Sequence[Vocabulary]
    is_whole: bool
    edges: Integers | None = None
    """For an HMM, the cuts between windows of steps."""
    extras: Extras = field(default_factory=dict)
    """Side columns other than the weights, each (rows, some numbers)."""
    residuals: Floats | None = None
    """Where there are covariates: the values, less what one regression for all rows expects."""
    scores: Floats | None = None
    """The residuals times the covariates, which tell the rows of a steeper slope from those of a gentler one."""

    @cached_property
    def rows(self) -> Rows:
        return Rows(
            [self.values], {**self.extras, **({} if (self.weights == 1).all() else {WEIGHT: self.weights[:, None]})}
        )

    @cached_property
    def executor(self) -> Executor:
        return InMemoryMixture(self.rows) if self.edges is None else InMemoryHmm(self.rows, self.edges)

    def take(self, rows: Integers, weights: Floats) -> "Sample":
        """Some observed rows, as independent observations with these weights. What is an outlier here is one there."""
        extras = {name: column[rows] for name, column in self.extras.items()}
        part = Sample(self.values[rows], weights, self.vocabularies, False, None, extras)
        vars(part).update(observed_weights=weights, has_outlier=self.has_outlier[rows])
        return part

    def speaks_for(self, n_rows: float) -> bool:
        """Much more data may tell apart clusters that the sample cannot."""
        return n_rows < 12 * len(self.values)

    @cached_property
    def _columns(self) -> Floats:
        """(features, rows): NumPy is slow along a short last axis."""
        return self.values.T.copy()

    @cached_property
    def observed_weights(self) -> Floats:
        is_known = has_evidence({column: values.T for column, values in self.extras.items()}, len(self.values))
        return np.where(np.isnan(self._columns).all(axis=0) & ~is_known, 0.0, self.weights)

    @cached_property
    def mean_weight(self) -> float:
        return float(self.observed_weights.sum() / max(np.count_nonzero(self.observed_weights), 1))

    @cached_property
    def without_outliers(self) -> Floats:
        """The values, with each outlier replaced by its feature's median."""
        result = self._columns.copy()
        for i in np.flatnonzero(_may_have_outliers(self._columns)).tolist():
            result[i] = result[i] if self.vocabularies[i] else _without_outliers(result[i])
        return result.T

    @cached_property
    def has_outlier(self) -> Array:
        return ((self._columns != self.without_outliers.T) & ~np.isnan(self._columns)).any(axis=0)

    @cached_property
    def points(self) -> Floats:
        """The rows as k-means takes them, where distances mean something: numbers standardised, gaps at the mean."""
        if self.residuals is not None:
            return replace(self, values=self.residuals, residuals=None).points
        numbers, axes = _standardised(self._columns, self.without_outliers.T, self.weights), []
        if not any(self.vocabularies):
            return extended(numbers)
        for column, number, vocabulary in zip(self._columns, numbers, self.vocabularies, strict=True):
            if vocabulary is None:
                axes.append(number)
                continue
            size = len(vocabulary)
            corners = (
                np.eye(size)
                if size <= _CATEGORY_AXES
                else np.random.default_rng(0).normal(0, 0.25, (size, _CATEGORY_AXES))
            )
            axes.extend(np.vstack([corners, corners.mean(axis=0)])[np.fmin(column, size).astype(np.intp)].T)
        return extended(np.array(axes))

    @cached_property
    def views(self) -> list[Floats]:
        """The `points` for successive starts. Regressions may differ in level, in slope or in spread."""
        if self.residuals is None or self.scores is None:
            return [self.points]
        plain, scores = replace(self, residuals=None).points, self.scores.T
        slopes = extended(np.tanh(3 * _standardised(scores, scores, self.weights)))
        return [self.points, plain, slopes, extended(np.log(np.abs(self.points[:-2]) + 0.01)), slopes]

    def responsibilities(self, model: Model) -> Floats:
        """The responsibilities, (components, rows); zero where there are none."""
        executor = InMemoryMixture(Rows([self.values], self.extras)) if model.kind == "mixture" else self.executor
        return np.fmax(executor.scores(model, Request.named("responsibility"))["responsibility"].T, 0.0, order="C")


@np.errstate(all="ignore")
def _may_have_outliers(columns: Floats) -> Array:
    """A quick test of all features at once: the nearer quartile is no farther than the median deviation."""
    ranked, n = np.sort(columns), columns.shape[1]
    least, low, median, high, most = ranked.take([0, n // 4, n // 2, 3 * n // 4, -1], axis=1).T
    reach = np.maximum(most - median, median - least) / _OUTLYING
    return (ranked[:, 1:] == ranked[:, :-1]).any(axis=1) | ~(2 * reach < np.minimum(median - low, high - median))


def _without_outliers(column: Floats) -> Floats:
    there = np.sort(column[~np.isnan(column)])
    there = there[np.append(True, there[1:] > there[:-1])[: len(there)]]  # Most may be one value, such as a fill value.
    if len(there) < 2:
        return column
    median, middle = there[len(there) // 2], len(there) // 2
    typical = np.partition(np.abs(there - median), middle)[middle]
    return np.where(np.abs(column - median) / _OUTLYING > typical, median, column)


@np.errstate(all="ignore")
def _standardised(columns: Floats, like: Floats, weights: Floats) -> Floats:
    """Each row, by the mean and deviation of that of `like`. Gaps and constants become zero."""
    gaps, shares = np.isnan(like).nonzero(), weights / weights.max()
    low, high = np.fmin.reduce(like, 1, keepdims=True), np.fmax.reduce(like, 1, keepdims=True)
    masses = shares.sum() - np.bincount(gaps[0], shares[gaps[1]], len(like))
    offsets = like - low
    offsets *= (unit := 0.5 / (high / 2 - low / 2))  # Squares of the values might overflow.
    offsets[gaps] = 0.0
    offsets -= (means := (np.einsum("dn,n->d", offsets, shares) / masses)[:, None])
    offsets[gaps] = 0.0
    deviations = np.sqrt(np.einsum("dn,n->d", np.square(offsets, out=offsets), shares) / masses)[:, None]
    scores = np.subtract(columns, low + means / unit, out=offsets)
    scores *= unit / deviations
    scores[np.isnan(scores)] = 0.0
    return scores.clip(-1e8, 1e8, out=scores)  # More would take the digits of running sums.


def _canonical(sample: Sample) -> Sample:
    """Distinct rows with summed weights, in an order that rows, columns and units do not change."""
    columns = np.hstack([sample.values, *sample.extras.values()]).T.copy()
    scores = _standardised(columns, columns, sample.weights)
    keys = np.sqrt(np.abs(scores + np.pi)).sum(axis=0)
    order = keys.argsort()
    weights = sample.weights[order]
    if not np.diff(keys[order]).all():  # Equal rows have equal keys, but so may others.
        columns = np.nan_to_num(columns, nan=np.inf)
        order = np.lexsort([*columns[::-1], keys])
        firsts = np.flatnonzero(np.append(True, (columns[:, order[1:]] != columns[:, order[:-1]]).any(axis=0)))
        order, weights = order[firsts], np.add.reduceat(sample.weights[order], firsts)
    extras = {name: column[order] for name, column in sample.extras.items()}
    return Sample(sample.values[order], weights, sample.vocabularies, True, None, extras)


@dataclass(frozen=True)
class Reservoir:
    """The rows that one pass drew, by position. Each smaller sample of them is a fair one too."""

    values: Floats
    weights: Floats
    keys: Floats
    """Rows with the least are drawn first. The extremes of each feature have zero, and are always drawn."""
    positions: Integers
    sequences: Integers | None
    vocabularies: Sequence[Vocabulary]
    is_whole: bool
    n_passes: int
    extras: Extras = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        """Return the fields by name, for a checkpoint."""
        record = {member.name: getattr(self, member.name) for member in fields(self)}
        return record | {"extras": {column.record(): values for column, values in self.extras.items()}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Reservoir":
        extras = {SideColumn.from_record(key): values for key, values in record["extras"].items()}
        return replace(cls(**record), extras=extras)

    def is_all_in(self, size: int) -> bool:
        """Whether a sample of this size is the whole data."""
        return self.is_whole and int(np.count_nonzero(self.keys)) <= size

    def n_rows(self, size: int) -> float:
        """About as many as the data has observed, judged by a sample of this size."""
        is_drawn, weights = self._drawn(len(self.keys) if self.is_whole else size)
        return float((weights / self.weights)[is_drawn].sum())

    def _drawn(self, size: int) -> tuple[Array, Floats]:
        """Priority sampling: a row's weight is its own, over its chance of being drawn."""
        if self.is_all_in(size):
            return np.ones(len(self.keys), bool), self.weights
        threshold = np.sort(self.keys[self.keys > 0])[:size][-1:].sum()
        chances = np.minimum(1.0, threshold * (self.weights if self.sequences is None else 1.0))
        return self.keys <= threshold, self.weights / np.where(self.keys > 0, chances, 1.0)

    def sample(self, size: int) -> Sample:
        is_drawn, weights = self._drawn(size)
        values, weights, is_whole = self.values[is_drawn], weights[is_drawn], self.is_whole and bool(is_drawn.all())
        extras = {name: column[is_drawn] for name, column in self.extras.items()}
        if self.sequences is None:
            sample = Sample(values, weights, self.vocabularies, False, None, extras)
            return _canonical(sample) if is_whole else sample
        gaps, is_new = np.diff(self.positions[is_drawn]), np.diff(self.sequences[is_drawn]) > 0
        if not is_whole:
            # An extreme within a drawn window is one of its steps; any other is a window of its own.
            windows, is_ordinary = self.positions[is_drawn] // WINDOW, self.keys[is_drawn] > 0
            is_inside = np.isin(windows, windows[is_ordinary])
            weights = np.where(is_inside, self.weights[is_drawn] * (weights / self.weights[is_drawn]).max(), weights)
            is_new |= np.where(
                is_inside[1:] & is_inside[:-1], np.diff(windows) > 1, (gaps > 3) | (is_inside[1:] != is_inside[:-1])
            )
        steps = np.cumsum(np.append(0, np.where(is_new, 1, np.minimum(gaps, _LONGEST_GAP))))
        edges = np.concatenate([[0], steps[1:][is_new], [steps[-1] + 1]])

        def filled(columns: Floats) -> Floats:
            result = np.full((edges[-1], columns.shape[1]), np.nan)
            result[steps] = columns
            return result

        weights = np.repeat(weights[np.append(True, is_new)], np.diff(edges))
        extras = {k: filled(v) for k, v in extras.items()}
        return Sample(filled(values), weights, self.vocabularies, is_whole, edges, extras)
