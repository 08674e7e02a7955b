"""The rows that priors imagine for Gaussians.

Rows that tell only of a covariance lie about their class's own mean. Their sums are `prior_counts` and `prior_scatter`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bigmix.emissions.base import Imagined, Statistics, Together
from bigmix.emissions.covariance.factors import Factors
from bigmix.emissions.covariance.layouts import CovarianceLayout
from bigmix.emissions.covariance.moments import moments_of
from bigmix.emissions.covariance.types import CovarianceType
from bigmix.kernels.memory import Floats
from bigmix.kernels.priors import WEAK_ROWS, rows_for_covariance, trust_in_size


class Normals(Protocol):
    """What these priors read of a `Gaussian`."""

    means: Floats

    @property
    def structure(self) -> CovarianceType: ...

    @property
    def factors(self) -> Factors: ...

    @property
    def centres(self) -> Floats: ...


def _times(stack: Floats, factors: Floats) -> Floats:
    """Multiply each covariance of a stack by a number."""
    return (stack.T * factors).T


def _for_each_component(stack: Floats, n_components: int) -> Floats:
    if len(stack) == n_components:
        return stack
    return np.broadcast_to(stack, (n_components, *stack.shape[1:]))


def stack_in(layout: CovarianceLayout, normals: Normals) -> Floats:
    """Give each component's covariance in a layout that may not be its own. Diagonals drop the correlations."""
    own_layout = normals.structure.layout
    stack = _for_each_component(normals.factors.stack, len(normals.means))
    return stack if layout is own_layout else layout.from_diagonals(own_layout.diagonals(stack))


def _log_determinants(normals: Normals) -> Floats:
    return -2 * normals.factors.constants - normals.means.shape[1] * math.log(2 * math.pi)


def _divergences(scatters: Floats, log_determinants: Floats, normals: Normals) -> Floats:
    """Give the Kullback-Leibler divergence of each component from some rows.

    The rows have these mean `scatters` about the component's mean, and these log-determinants of their covariance.
    """
    layout = normals.structure.layout
    traces = layout.diagonals(layout.divided(stack_in(layout, normals), scatters)).sum(axis=1)
    return (traces - normals.means.shape[1] + _log_determinants(normals) - log_determinants) / 2


class Widening(Imagined[Normals]):
    """Rows at the harmonic mean of a class's own covariance and the data's `variances`.

    They widen a class by no more than their share of it, however narrow it is. They are the tangent of a proper prior:
    the penalty is minus twice their `count` times the Bhattacharyya distance between the two.
    """

    def __init__(self, layout: CovarianceLayout, variances: Floats, count: float) -> None:
        self._layout = layout
        self._of_data = layout.from_diagonals(variances[None])
        self._log_determinant = np.log(variances).sum()
        self._count = count

    def statistics(self, holder: Normals) -> Statistics:
        stack = holder.factors.stack
        harmonic = 2 * self._layout.symmetric_product(self._of_data, self._layout.divided(stack + self._of_data, stack))
        k = len(holder.means)
        return {
            "prior_counts": np.full(k, self._count),
            "prior_scatter": self._count * _for_each_component(harmonic, k),
        }

    def penalty(self, holder: Normals) -> float:
        of_average = self._layout.log_determinants((holder.factors.stack + self._of_data) / 2)
        return self._count / 2 * float((_log_determinants(holder) + self._log_determinant - 2 * of_average).sum())


class CovarianceRows(Imagined[Normals]):
    """So many rows of each class, with the `covariances` of a stack."""

    def __init__(self, layout: CovarianceLayout, covariances: Floats, counts: Floats) -> None:
        self._covariances = _for_each_component(covariances, len(counts))
        self._log_determinants = layout.log_determinants(covariances)
        self._counts = counts

    def statistics(self, holder: Normals) -> Statistics:
        return {"prior_counts": self._counts, "prior_scatter": _times(self._covariances, self._counts)}

    def penalty(self, holder: Normals) -> float:
        return -float(self._counts @ _divergences(self._covariances, self._log_determinants, holder))


@dataclass(frozen=True)
class GaussianRows(Imagined[Normals]):
    """So many rows of each class of `reference`, with exactly its means and covariances."""

    reference: Normals
    counts: Floats

    def _scatters_about(self, points: Floats, layout: CovarianceLayout) -> Floats:
        return stack_in(layout, self.reference) + layout.outer(self.reference.means - points)

    def statistics(self, holder: Normals) -> Statistics:
        layout = holder.structure.layout
        scatters = _times(self._scatters_about(holder.centres, layout), self.counts)
        second = layout.empty_moments(*holder.means.shape)
        second[tuple(map(slice, scatters.shape))] = scatters  # The sums may be padded.
        first = _times(self.reference.means - holder.centres, self.counts)
        return {"counts": self.counts, "first": first, "second": second}

    def penalty(self, holder: Normals) -> float:
        scatters = self._scatters_about(holder.means, holder.structure.layout)
        return -float(self.counts @ _divergences(scatters, _log_determinants(self.reference), holder))


class _Spreads(NamedTuple):
    """How the data spreads within the classes, and as a whole."""

    counts: Floats
    variances: Floats
    """Those of each class, (components, features)."""
    within: Floats
    """The pooled covariance within classes, as a stack of one."""
    total_variances: Floats
    """(features,)"""
    floor: Floats
    """The least variances, (1, features)."""


def _spreads_of(normals: Normals, statistics: Statistics) -> _Spreads:
    layout = normals.structure.layout
    moments = moments_of(statistics, normals.centres, layout, normals.structure.is_tied)
    shares = moments.counts / moments.counts.sum()
    within = np.einsum("k,k...->...", shares, moments.covariances)[None]

    means = normals.centres + moments.shifts
    total_variances = layout.diagonals(within)[0] + shares @ (means - shares @ means) ** 2
    floor = moments.floor.min(axis=0, keepdims=True)
    variances = layout.diagonals(moments.covariances)
    return _Spreads(moments.counts, variances, within, np.maximum(total_variances, floor[0]), floor)


def _borrowed_rows(structure: CovarianceType, spreads: _Spreads, unit: float) -> CovarianceRows | None:
    """Make up the rows that each class lacks for its covariance, if any does, from the pooled covariance."""
    layout = structure.layout
    k, n_features = spreads.variances.shape
    n_needed = rows_for_covariance(n_features if layout.is_correlated else 1)
    n_rows = spreads.counts / unit
    n_pooled = n_rows.sum() - (k - 1)  # Each further mean uses up a row.
    n_lacking = np.full(k, (n_needed - n_pooled) / k) if structure.is_tied else n_needed - n_rows
    if (n_lacking <= 0).all():
        return None

    # Even all classes together may have too few rows for the correlations.
    uncorrelated = layout.from_diagonals(layout.diagonals(spreads.within))
    within = uncorrelated + np.clip(n_pooled / n_needed, 0, 1) * (spreads.within - uncorrelated)
    pooled = layout.floored(within, spreads.floor).stack

    # One size takes fewer rows to learn than a whole shape, and a tight class should stay tight.
    own_sizes = np.maximum(spreads.variances / layout.diagonals(pooled), 0).mean(axis=1)
    trust = 0.0 if structure.is_tied else np.array([trust_in_size(count) for count in n_rows.tolist()])
    covariances = _times(_for_each_component(pooled, k), 1 - trust + trust * own_sizes)
    floored = layout.floored(covariances, np.broadcast_to(spreads.floor, (k, n_features))).stack
    return CovarianceRows(layout, floored, unit * np.maximum(n_lacking, 0))


def weak_covariances(normals: Normals, statistics: Statistics, unit: float) -> Imagined[Normals]:
    """Imagine the weak prior's rows, given a Gaussian's sums and the weight of one observation."""
    spreads = _spreads_of(normals, statistics)
    parts: list[Imagined[Normals]] = []
    if len(normals.means) > 1:  # A single class is the data, and has nothing else to be drawn towards.
        parts.append(Widening(normals.structure.layout, spreads.total_variances, WEAK_ROWS * unit))
    borrowed = _borrowed_rows(normals.structure, spreads, unit)
    if borrowed is not None:
        parts.append(borrowed)
    return Together(*parts)


def pooled_covariances(normals: Normals, statistics: Statistics, strength: float) -> Imagined[Normals]:
    """Imagine `strength` rows of each class, at the pooled covariance within classes."""
    layout = normals.structure.layout
    spreads = _spreads_of(normals, statistics)
    pooled = layout.floored(spreads.within, spreads.floor).stack
    return CovarianceRows(layout, pooled, np.full(len(normals.means), strength))
