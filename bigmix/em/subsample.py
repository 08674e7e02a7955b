"""Data in memory that stands for the whole."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bigmix.em.clusters import coordinates_of, extended
from bigmix.em.robust import may_have_outliers, outliers_at_median, standardised
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import Extras, SideColumn, has_evidence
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


def _category_axes(codes: Floats, n_categories: int) -> Floats:
    """Put each category at a corner of its own, and a missing one in the middle. Gives (axes, rows)."""
    if n_categories <= _CATEGORY_AXES:
        corners = np.eye(n_categories)
    else:
        corners = np.random.default_rng(0).normal(0, 0.25, (n_categories, _CATEGORY_AXES))
    places = np.vstack([corners, corners.mean(axis=0)])
    return places[np.fmin(codes, n_categories).astype(np.intp)].T


@dataclass(frozen=True)
class Sample:
    """Weighted rows on which starts are made and restarts run."""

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
    n_repeats: int = 0
    """How many rows have been merged into equal ones, which took their weights."""

    @property
    def is_of_sequences(self) -> bool:
        """Whether its rows are steps in time, as an HMM needs them."""
        return self.edges is not None

    @property
    def is_of_regression(self) -> bool:
        """Whether it has the residuals of a regression."""
        return self.scores is not None

    @cached_property
    def rows(self) -> Rows:
        extras = dict(self.extras)
        if (self.weights != 1).any():
            extras[WEIGHT] = self.weights[:, None]
        return Rows([self.values], extras)

    @cached_property
    def executor(self) -> Executor:
        if self.edges is None:
            return InMemoryMixture(self.rows)
        return InMemoryHmm(self.rows, self.edges)

    def take(self, rows: Integers, weights: Floats) -> "Sample":
        """Take some observed rows, as independent observations with these weights."""
        extras = {column: values[rows] for column, values in self.extras.items()}
        n_repeats = max(self.n_rows - len(self.values), 0) * len(rows) // len(self.values)
        part = Sample(self.values[rows], weights, self.vocabularies, is_whole=False, extras=extras, n_repeats=n_repeats)
        # This fills the part's cached properties, so that an outlier there is one that is an outlier here.
        vars(part).update(observed_weights=weights, has_outlier=self.has_outlier[rows])
        return part

    def speaks_for(self, n_rows: float) -> bool:
        """Whether data of this size is unlikely to tell apart clusters that the sample cannot."""
        return n_rows < 12 * len(self.values)

    @cached_property
    def _columns(self) -> Floats:
        """The values as (features, rows), since NumPy is slow along a short last axis."""
        return self.values.T.copy()

    @cached_property
    def observed_weights(self) -> Floats:
        """The weights, with zero for each row that has no value and of whose class nothing is known."""
        is_known = has_evidence({column: values.T for column, values in self.extras.items()}, len(self.values))
        return np.where(np.isnan(self._columns).all(axis=0) & ~is_known, 0.0, self.weights)

    @cached_property
    def mean_weight(self) -> float:
        return float(self.observed_weights.sum() / max(np.count_nonzero(self.observed_weights), 1))

    @cached_property
    def n_rows(self) -> int:
        """The number of observed rows, with those that were merged. Whole weights from one up count as repeats."""
        weights = self.observed_weights[self.observed_weights > 0]
        if weights.min(initial=np.inf) == 1 and (weights == np.round(weights)).all() and self.is_whole:
            return int(weights.sum())
        return max(len(weights) + self.n_repeats, 1)

    @cached_property
    def row_weight(self) -> float:
        """The mean weight of those rows."""
        return float(self.observed_weights.sum() / self.n_rows)

    @cached_property
    def without_outliers(self) -> Floats:
        """The values, with each outlier replaced by its feature's median."""
        columns = self._columns.copy()
        for i in np.flatnonzero(may_have_outliers(columns)).tolist():
            if not self.vocabularies[i]:
                columns[i] = outliers_at_median(columns[i])
        return columns.T

    @cached_property
    def has_outlier(self) -> Array:
        """Whether each row holds an outlier."""
        return ((self._columns != self.without_outliers.T) & ~np.isnan(self._columns)).any(axis=0)

    @cached_property
    def points(self) -> Floats:
        """The rows as k-means takes them, where distances mean something: numbers standardised, gaps at the mean."""
        if self.residuals is not None:
            return replace(self, values=self.residuals, residuals=None).points
        standard_scores = standardised(self._columns, self.without_outliers.T, self.weights)
        if not any(self.vocabularies):
            return extended(standard_scores)
        axes = [
            standard_scores[i] if vocabulary is None else _category_axes(self._columns[i], len(vocabulary))
            for i, vocabulary in enumerate(self.vocabularies)
        ]
        return extended(np.vstack(axes))

    @property
    def coordinates(self) -> Floats:
        """The `points` without the two rows that k-means adds, (axes, rows)."""
        return coordinates_of(self.points)

    @cached_property
    def views(self) -> list[Floats]:
        """The `points` for successive starts. Regressions may differ in level, in slope or in spread."""
        if self.residuals is None or self.scores is None:
            return [self.points]
        raw_values = replace(self, residuals=None).points
        slopes = extended(np.tanh(3 * standardised(self.scores.T, self.scores.T, self.weights)))
        spreads = extended(np.log(np.abs(self.coordinates) + 0.01))
        return [self.points, raw_values, slopes, spreads, slopes]

    def responsibilities(self, model: Model) -> Floats:
        """Give a model's responsibilities, (components, rows). They are zero for a row that has none."""
        executor = self.executor
        if model.kind == "mixture":  # It takes the rows as independent, even if the sample is an HMM's.
            executor = InMemoryMixture(Rows([self.values], self.extras))
        responsibilities = executor.scores(model, Request.named("responsibility"))["responsibility"]
        return np.fmax(responsibilities.T, 0.0, order="C")


def _canonical(sample: Sample) -> Sample:
    """Give the distinct rows with summed weights, in an order that depends on neither the data's order nor units."""
    columns = np.hstack([sample.values, *sample.extras.values()]).T.copy()
    # The key is an arbitrary function of a row, on which distinct rows seldom agree.
    keys = np.sqrt(np.abs(standardised(columns, columns, sample.weights) + np.pi)).sum(axis=0)
    order = keys.argsort()
    weights = sample.weights[order]
    if not np.diff(keys[order]).all():  # Equal rows have equal keys, but so may others.
        comparable = np.nan_to_num(columns, nan=np.inf)
        order = np.lexsort([*comparable[::-1], keys])
        differs_from_previous = (comparable[:, order[1:]] != comparable[:, order[:-1]]).any(axis=0)
        firsts = np.flatnonzero(np.append(True, differs_from_previous))
        weights = np.add.reduceat(sample.weights[order], firsts)
        order = order[firsts]
    extras = {column: values[order] for column, values in sample.extras.items()}
    n_repeats = len(sample.values) - len(order)
    return Sample(sample.values[order], weights, sample.vocabularies, is_whole=True, extras=extras, n_repeats=n_repeats)


def _with_missing_steps(values: Floats, steps: Integers) -> Floats:
    """Put each row at its step, with NaN between."""
    spread = np.full((steps[-1] + 1, values.shape[1]), np.nan)
    spread[steps] = values
    return spread


class _Draw(NamedTuple):
    is_drawn: Array
    weights: Floats
    """Of every row of the reservoir: its weight, over its chance of being drawn."""


@dataclass(frozen=True)
class Reservoir:
    """The rows that one pass drew, in the order of their positions. Each smaller sample of them is a fair one too."""

    values: Floats
    weights: Floats
    keys: Floats
    """Each row's random key. Rows with the least keys are drawn first.

    The extremes of each feature have a key of zero, and are always drawn.
    """
    positions: Integers
    sequences: Integers | None
    """For an HMM, each row's sequence."""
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
        """Estimate the number of observed rows in the data, from a sample of this size."""
        draw = self._draw(len(self.keys) if self.is_whole else size)
        return float((draw.weights / self.weights)[draw.is_drawn].sum())

    def _draw(self, size: int) -> _Draw:
        """Draw by priority sampling. An HMM's windows all have the same chance, whatever their weights."""
        if self.is_all_in(size):
            return _Draw(np.ones(len(self.keys), bool), self.weights)
        threshold = np.sort(self.keys[self.keys > 0])[:size].max(initial=0.0)
        priorities = self.weights if self.sequences is None else 1.0
        chances = np.where(self.keys > 0, np.minimum(1.0, threshold * priorities), 1.0)
        return _Draw(self.keys <= threshold, self.weights / chances)

    def sample(self, size: int) -> Sample:
        """Draw a sample of about this many rows."""
        is_drawn, weights = self._draw(size)
        rows = Sample(
            self.values[is_drawn],
            weights[is_drawn],
            self.vocabularies,
            is_whole=self.is_whole and bool(is_drawn.all()),
            extras={column: values[is_drawn] for column, values in self.extras.items()},
        )
        if self.sequences is not None:
            return self._as_sequences(rows, is_drawn, self.sequences[is_drawn])
        return _canonical(rows) if rows.is_whole else rows

    def _as_sequences(self, rows: Sample, is_drawn: Array, sequences: Integers) -> Sample:
        """Lay the drawn rows out in time, with a cut between sequences and between windows that are apart."""
        positions = self.positions[is_drawn]
        gaps = np.diff(positions)
        is_cut = np.diff(sequences) > 0
        weights = rows.weights
        if not rows.is_whole:
            # An extreme within a drawn window is one of its steps; any other is a window of its own.
            windows = positions // WINDOW
            is_inside = np.isin(windows, windows[self.keys[is_drawn] > 0])
            data_weights = self.weights[is_drawn]
            inverse_window_chance = (weights / data_weights).max()
            weights = np.where(is_inside, data_weights * inverse_window_chance, weights)

            # Neighbouring windows stay joined, and so do extremes outside them that are a few steps apart.
            are_both_inside = is_inside[1:] & is_inside[:-1]
            is_one_inside = is_inside[1:] != is_inside[:-1]
            is_cut |= np.where(are_both_inside, np.diff(windows) > 1, (gaps > 3) | is_one_inside)

        strides = np.where(is_cut, 1, np.minimum(gaps, _LONGEST_GAP))
        steps = np.cumsum(np.append(0, strides))
        edges = np.concatenate([[0], steps[1:][is_cut], [steps[-1] + 1]])
        sequence_weights = weights[np.append(True, is_cut)]
        return replace(
            rows,
            values=_with_missing_steps(rows.values, steps),
            weights=np.repeat(sequence_weights, np.diff(edges)),
            edges=edges,
            extras={column: _with_missing_steps(values, steps) for column, values in rows.extras.items()},
        )
