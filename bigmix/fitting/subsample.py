"""Data in memory that stands for the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.emissions.base import Vocabulary
from bigmix.inference.executor import Executor, InMemoryHmm, InMemoryMixture
from bigmix.inference.rows import WEIGHT, Rows
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Model

WINDOW = 500
"""The steps of a sequence that are drawn together."""
# A longer gap between two sampled steps is shortened to this; by then a chain has moved on.
_LONGEST_GAP = 100
_CATEGORY_AXES = 16
# In median absolute deviations. A value beyond it is an outlier, and has no say in a centre or a scale.
_OUTLYING = 50
# What a checkpoint calls the fields of a `Reservoir`.
_RECORD_KEYS = "values", "weights", "keys", "positions", "sequences", "vocabularies", "is_whole", "n_passes", "extras"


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
    extras: Mapping[str, Floats] = field(default_factory=dict)
    """Side columns other than the weights, each (rows, some numbers)."""

    @cached_property
    def rows(self) -> Rows:
        return Rows(
            [self.values], {**self.extras, **({} if (self.weights == 1).all() else {WEIGHT: self.weights[:, None]})}
        )

    @cached_property
    def executor(self) -> Executor:
        return InMemoryMixture(self.rows) if self.edges is None else InMemoryHmm(self.rows, self.edges)

    def take(self, rows: Integers, weights: Floats) -> "Sample":
        """Some rows, as independent observations with these weights."""
        extras = {name: column[rows] for name, column in self.extras.items()}
        return Sample(self.values[rows], weights, self.vocabularies, False, None, extras)

    @cached_property
    def observed_weights(self) -> Floats:
        return np.where(np.isnan(self.values).all(axis=1), 0.0, self.weights)

    @cached_property
    def without_outliers(self) -> Floats:
        """The values, with each outlier replaced by its feature's median."""
        each = zip(self.values.T, self.vocabularies, strict=True)
        return np.column_stack([column if vocabulary else _without_outliers(column) for column, vocabulary in each])

    @cached_property
    def has_outlier(self) -> Array:
        return np.count_nonzero(np.abs(self.values - self.without_outliers) > 0, axis=1) > 0

    @cached_property
    def points(self) -> Floats:
        """The rows in a space where distances mean something: numbers standardised, gaps at the mean."""
        columns = []
        for column, ordinary, vocabulary in zip(self.values.T, self.without_outliers.T, self.vocabularies, strict=True):
            if vocabulary is None:
                columns.append(_standardised(column, ordinary, self.weights)[:, None])
                continue
            size = len(vocabulary)
            corners = (
                np.eye(size)
                if size <= _CATEGORY_AXES
                else np.random.default_rng(0).normal(0, 0.25, (size, _CATEGORY_AXES))
            )
            columns.append(np.vstack([corners, corners.mean(axis=0)])[np.fmin(column, size).astype(np.intp)])
        return np.hstack(columns)

    def shares(self, model: Model) -> Floats:
        """The responsibilities, (rows, components); zero where there are none."""
        executor = InMemoryMixture(Rows([self.values], self.extras)) if model.kind == "mixture" else self.executor
        return np.nan_to_num(executor.scores(model, ["responsibility"])["responsibility"])


def _without_outliers(column: Floats) -> Floats:
    there = np.unique(column[~np.isnan(column)])  # Most values may be one and the same, such as a fill value.
    if len(there) < 2:
        return column
    median = there[len(there) // 2]
    deviations = np.sort(np.abs(there[there != median] - median))
    return np.where(np.abs(column - median) / _OUTLYING > deviations[(len(deviations) - 1) // 2], median, column)


def _standardised(column: Floats, like: Floats, weights: Floats) -> Floats:
    """By the mean and deviation of `like`."""
    is_there = ~np.isnan(column)
    if not is_there.any() or np.nanmin(like) == np.nanmax(like):
        return np.zeros(len(column))
    shares = weights[is_there] / weights[is_there].max()
    mean = np.average(like[is_there], weights=shares)
    reach = np.nanmax(np.abs(like - mean))  # Squares might overflow.
    deviation = np.sqrt(np.average(((like[is_there] - mean) / reach) ** 2, weights=shares))
    with np.errstate(over="ignore"):  # Farther outliers would take the digits of running sums.
        return np.clip(np.where(is_there, (column - mean) / reach / deviation, 0.0), -1e8, 1e8)


def _canonical(sample: Sample) -> Sample:
    """Distinct rows with summed weights, in an order that rows, columns and units do not change."""
    columns = np.hstack([sample.values, *sample.extras.values()])
    _, distinct, inverse = np.unique(np.nan_to_num(columns, nan=np.inf), True, True, axis=0)
    weights = np.asarray(np.bincount(inverse.reshape(-1), sample.weights), np.float64)
    scores = np.column_stack([_standardised(column, column, weights) for column in columns[distinct].T])
    order = np.argsort((scores + np.sin(scores) / 3).sum(axis=1), kind="stable")
    return replace(sample.take(distinct[order], weights[order]), is_whole=True)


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
    extras: Mapping[str, Floats] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        values = [getattr(self, each.name) for each in fields(self)]
        return dict(zip(_RECORD_KEYS if self.extras else _RECORD_KEYS[:-1], values, strict=False))

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Reservoir":
        return cls(*(record[key] for key in _RECORD_KEYS if key in record))

    def _drawn(self, size: int) -> tuple[Array, Floats]:
        """Priority sampling: a row's weight is its own, over its chance of being drawn."""
        ordinary = self.keys[self.keys > 0]
        if self.is_whole and len(ordinary) <= size:
            return np.ones(len(self.keys), bool), self.weights
        threshold = np.sort(ordinary)[:size][-1:].sum()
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

        weights, extras = (
            np.repeat(weights[np.append(True, is_new)], np.diff(edges)),
            {k: filled(v) for k, v in extras.items()},
        )
        return Sample(filled(values), weights, self.vocabularies, is_whole, edges, extras)
