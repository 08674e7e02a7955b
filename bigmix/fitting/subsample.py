"""Data in memory that stands for the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.emissions.base import Statistics, Vocabulary
from bigmix.inference import mixture
from bigmix.inference.hmm import e_step, posteriors
from bigmix.inference.hmm.forward import ForwardPass, Recursion
from bigmix.inference.hmm.posteriors import Segments
from bigmix.inference.rows import Rows
from bigmix.kernels.memory import Array, Floats, Integers

WINDOW = 500
"""The steps of a sequence that are drawn together."""
# A longer gap between two sampled steps is shortened to this; by then a chain has moved on.
_LONGEST_GAP = 100
_CATEGORY_AXES = 16
# The field behind each key of a checkpoint.
_RECORD = {
    key: key for key in ["values", "weights", "keys", "positions", "sequences", "vocabularies", "is_whole", "n_passes"]
}


@dataclass(frozen=True)
class Sample:
    values: Floats
    """(rows, features), with categories as their positions. Only an HMM's has rows that are missing."""
    weights: Floats
    """How many observations each row stands for."""
    vocabularies: Sequence[Vocabulary]
    is_whole: bool
    edges: Integers | None = None
    """For an HMM, the cuts between stretches of steps."""

    @cached_property
    def rows(self) -> Rows:
        return Rows([self.values], None if (self.weights == 1).all() else self.weights)

    @cached_property
    def observed_weights(self) -> Floats:
        return np.where(np.isnan(self.values).all(axis=1), 0.0, self.weights)

    @cached_property
    def points(self) -> Floats:
        """The rows in a space where distances mean something: numbers standardised, gaps at the mean."""
        columns = []
        for column, vocabulary in zip(self.values.T, self.vocabularies, strict=True):
            if vocabulary is None:
                columns.append(_standardised(column, self.weights)[:, None])
                continue
            size = len(vocabulary)
            corners = (
                np.eye(size)
                if size <= _CATEGORY_AXES
                else np.random.default_rng(0).normal(0, 0.25, (size, _CATEGORY_AXES))
            )
            columns.append(np.vstack([corners, corners.mean(axis=0)])[np.fmin(column, size).astype(np.intp)])
        return np.hstack(columns)

    def _chain(self, model: Any) -> tuple[ForwardPass, Segments, Floats, Floats]:
        recursion, segments = Recursion(model, "scaled"), Segments.whole(self.edges)  # type: ignore[arg-type]
        return (
            ForwardPass(recursion, self.rows),
            segments,
            recursion.first_pasts(len(segments)),
            recursion.last_futures(len(segments)),
        )

    def evaluate(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        if self.edges is None:
            return [mixture.totals(model, self.rows, learn) for model in models]
        return [e_step.totals(*self._chain(model), learn) for model in models]

    def shares(self, model: Any) -> Floats:
        """The responsibilities, (rows, components); zero where there are none."""
        if model.kind == "mixture":
            found = mixture.scores(model, Rows([self.values]), ["responsibility"])
        else:
            found = posteriors.scores(*self._chain(model), ["responsibility"])
        return np.nan_to_num(found["responsibility"])


def _standardised(column: Floats, weights: Floats) -> Floats:
    is_there = ~np.isnan(column)
    if not is_there.any() or np.nanmin(column) == np.nanmax(column):
        return np.zeros(len(column))
    offsets = np.where(is_there, column - np.average(column[is_there], weights=weights[is_there]), 0.0)
    offsets /= np.abs(offsets).max()  # Their squares might overflow.
    return offsets / np.sqrt(np.average(offsets[is_there] ** 2, weights=weights[is_there]))


def _canonical(values: Floats, weights: Floats, vocabularies: Sequence[Vocabulary]) -> Sample:
    """Distinct rows with summed weights, in an order that rows, columns and units do not change."""
    distinct, inverse = np.unique(np.where(np.isnan(values), np.inf, values), axis=0, return_inverse=True)
    distinct = np.where(np.isinf(distinct), np.nan, distinct)
    weights = np.asarray(np.bincount(inverse.reshape(-1), weights), np.float64)
    scores = np.column_stack([_standardised(column, weights) for column in distinct.T])
    order = np.argsort((scores + np.sin(scores) / 3).sum(axis=1), kind="stable")
    return Sample(distinct[order], weights[order], vocabularies, True)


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

    def record(self) -> dict[str, Any]:
        return {key: getattr(self, field) for key, field in _RECORD.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Reservoir":
        return cls(**{_RECORD[key]: value for key, value in record.items()})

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
        if self.sequences is None:
            return (
                _canonical(values, weights, self.vocabularies)
                if is_whole
                else Sample(values, weights, self.vocabularies, False)
            )
        gaps, is_new = np.diff(self.positions[is_drawn]), np.diff(self.sequences[is_drawn]) > 0
        if not is_whole:
            # An extreme within a drawn stretch is one of its steps; any other is a stretch of its own.
            windows, is_ordinary = self.positions[is_drawn] // WINDOW, self.keys[is_drawn] > 0
            is_inside = np.isin(windows, windows[is_ordinary])
            weights = np.where(is_inside, self.weights[is_drawn] * (weights / self.weights[is_drawn]).max(), weights)
            is_new |= np.where(
                is_inside[1:] & is_inside[:-1], np.diff(windows) > 1, (gaps > 3) | (is_inside[1:] != is_inside[:-1])
            )
        steps = np.cumsum(np.append(0, np.where(is_new, 1, np.minimum(gaps, _LONGEST_GAP))))
        filled = np.full((steps[-1] + 1, values.shape[1]), np.nan)
        filled[steps] = values
        edges = np.concatenate([[0], steps[1:][is_new], [len(filled)]])
        return Sample(
            filled, np.repeat(weights[np.append(True, is_new)], np.diff(edges)), self.vocabularies, is_whole, edges
        )
