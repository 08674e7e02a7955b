"""Many groups of rows in memory, fitted at once in compiled code. That is for plain Gaussians and Poissons."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy

from bigmix.em.compiled.layout import layout_of
from bigmix.groups.batch import EXPECTED, Batch
from bigmix.kernels.em import loop
from bigmix.kernels.em.latent import LEAST_PROBABILITY
from bigmix.kernels.groups import search
from bigmix.kernels.groups.starts import N_UNIFORMS
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Model

_MOST_ITERATIONS = 100_000


@dataclass(frozen=True)
class Observed:
    """The rows of some groups that have a value and a weight, one group after another."""

    values: Floats
    """(features, rows)"""
    weights: Floats
    owners: Integers
    """Each row's group, from 0."""
    n_groups: int
    rows: Integers
    """Each one's place among all rows."""

    @cached_property
    def counts(self) -> Integers:
        return np.bincount(self.owners, minlength=self.n_groups)

    def sums(self, values: Any) -> Any:
        """Each by itself, so that no sum depends on the other groups."""
        sums, counts = np.zeros(self.n_groups), self.counts
        if len(values):
            sums[counts > 0] = np.add.reduceat(values, (counts.cumsum() - counts)[counts > 0], dtype=float)
        return sums

    def where(self, is_kept: Any) -> Self:
        if is_kept.all():
            return self
        return type(self)(
            self.values.compress(is_kept, 1),
            self.weights[is_kept],
            self.owners[is_kept],
            self.n_groups,
            self.rows[is_kept],
        )

    def of_groups(self, is_chosen: Array) -> Self:
        """Numbered afresh."""
        if is_chosen.all():
            return self
        own = self.where(is_chosen[self.owners])
        return replace(own, owners=(is_chosen.cumsum() - 1)[own.owners], n_groups=int(is_chosen.sum()))


class Fitted(NamedTuple):
    arrays: dict[str, Floats]
    log_likelihood: Floats
    is_converged: Array
    is_usual: Array
    """Where it is not, the rest means nothing."""


def _data(observed: Observed, values: Floats, weights: Floats, sequence_edges: Integers | None) -> search.GroupedRows:
    edges, rows = np.append(0, observed.counts.cumsum()), observed.rows
    if sequence_edges is None:
        return search.GroupedRows(values, weights, edges, rows[:0], np.empty((0, 2), np.int64), 0 * edges)
    sequences = sequence_edges.searchsorted(rows, "right") - 1
    lasts = np.flatnonzero(np.append(np.diff(sequences), 1))
    origins = sequence_edges[sequences[edges[:-1]]][observed.owners]
    spans = np.column_stack([sequence_edges[sequences[lasts]], rows[lasts] + 1]) - origins[lasts, None]
    return search.GroupedRows(values, weights, edges, rows - origins, spans, lasts.searchsorted(edges))


class _Units:
    """Each group's Gaussian features are standardised, so that one set of starts and floors suits all."""

    def __init__(self, like: Model, observed: Observed, weights: Floats) -> None:
        self.like, self._dims, n = like, like.emission.dimensions.get("covariances"), observed.counts
        self.centres, self.widths = np.zeros((2, observed.n_groups, len(observed.values)))
        self.values, self.widths[:] = observed.values.copy(), 1.0
        for i, column in enumerate(self.values if self._dims else ()):
            self.centres[:, i] = observed.sums(column * weights) / n
            column -= self.centres[:, i].repeat(n)
            self.widths[:, i] = np.sqrt(observed.sums(column**2 * weights) / n)
        if self._dims == ("component",):
            self.widths[:] = self.widths.max(axis=1, keepdims=True)
        if self._dims:
            self.values /= self.widths.T.repeat(n, 1)
            self.offsets = -n * np.log(self.widths).sum(axis=1)
        else:
            self.offsets = -observed.sums(scipy.special.gammaln(self.values + 1).sum(axis=0) * weights)

    @property
    def _squares(self) -> Floats:
        """What multiplies the covariances."""
        squares = self.widths[..., None] * self.widths[:, None] if "other_feature" in self._dims else self.widths**2
        squares = squares if "feature" in self._dims else squares[:, 0]
        return squares[:, None] if "component" in self._dims else squares

    def points_of(self, arrays: dict[str, Floats]) -> Floats:
        parts = [np.sqrt(arrays[name]) for name in (*self.like.dimensions, "rates") if name in arrays]
        if self._dims:
            parts += [
                (arrays["means"] - self.centres[:, None]) / self.widths[:, None],
                arrays["covariances"] / self._squares,
            ]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def arrays_of(self, points: Floats) -> dict[str, Floats]:
        shapes = {
            name: getattr(each, name).shape for each in (self.like, self.like.emission) for name in each.dimensions
        }
        parts = np.hsplit(points, np.cumsum([np.prod(shape) for shape in shapes.values()]))
        arrays = {name: part.reshape(-1, *shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)}
        for name in self.like.dimensions:
            arrays[name] = arrays[name] ** 2 / (arrays[name] ** 2).sum(axis=-1, keepdims=True) + LEAST_PROBABILITY
        if not self._dims:
            return arrays | dict.fromkeys(["rates", EXPECTED], arrays["rates"] ** 2)
        means = arrays["means"] * self.widths[:, None] + self.centres[:, None]
        covariances = arrays["covariances"] * self._squares
        covariances = (covariances + covariances.mT) / 2 if "other_feature" in self._dims else covariances
        return arrays | {"means": means, EXPECTED: means, "covariances": covariances}


def in_order(batch: Batch, ranks: list[int]) -> Batch:
    """Components numbered as `fresh_order` would, by their means of the features with those `ranks`."""
    order = np.lexsort(np.moveaxis(batch.arrays[EXPECTED][..., ranks[::-1]], 2, 0))
    arrays = dict(batch.arrays)
    for name, dims in batch.dims.items():
        for axis in (axis for axis, dim in enumerate(dims, 1) if dim in ("component", "state", "next_state")):
            others = [each for each in range(1, len(dims) + 1) if each != axis]
            arrays[name] = np.take_along_axis(arrays[name], np.expand_dims(order, others), axis)
    return replace(batch, arrays=arrays)


@np.errstate(all="ignore")  # What overflows is not usual.
def fit_at_once(
    like: Model,
    observed: Observed,
    sequence_edges: Integers | None,
    starts: dict[str, Floats] | None,
    max_iter: int,
    tol: float,
    seed: int,
    n_init: int | None,
) -> Fitted:
    """Of groups that have rows, and no gaps. With `starts` it is plain EM, and otherwise a search."""
    mean_weights = observed.sums(observed.weights) / observed.counts
    units = _Units(like, observed, weights := observed.weights / mean_weights.repeat(observed.counts))
    n, chances = observed.n_groups, np.random.default_rng(seed).random((n_init or search.MOST_STARTS, N_UNIFORMS))
    points = np.zeros((n, len(like.to_vector()[0]))) if starts is None else units.points_of(starts)
    n_starts = int(n_init or 0) if starts is None else search.FROM_GIVEN_POINTS
    settings = search.SearchSettings(
        n_starts, int(min(max_iter, _MOST_ITERATIONS)), float(tol), chances, np.minimum(1, 1 / mean_weights)
    )
    totals, stops = np.full(n, np.nan), np.zeros(n, np.int64)
    search.fit_groups(
        layout_of(like), _data(observed, units.values, weights, sequence_edges), settings, points, totals, stops
    )
    totals, arrays = (totals + units.offsets) * mean_weights, units.arrays_of(points)
    is_finite = np.isfinite(totals) & np.all(
        [np.isfinite(each).reshape(n, -1).all(axis=1) for each in arrays.values()], axis=0
    )
    return Fitted(
        arrays,
        totals,
        stops == loop.CONVERGED,
        (stops != loop.UNUSUAL) & is_finite & (units.widths > 1e-140).all(axis=1),
    )
