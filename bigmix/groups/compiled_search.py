"""Many groups in memory, fitted at once in compiled code. This is for plain Gaussians and Poissons.

The kernel works on *points*: a model's parameters as one vector, with the square roots of its probabilities first.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np
import scipy

from bigmix.em.compiled.layout import layout_of
from bigmix.emissions.covariance import CovarianceType
from bigmix.emissions.gaussian import Gaussian
from bigmix.fitting.options import Options
from bigmix.groups.batch import EXPECTED
from bigmix.groups.rows import GroupRows
from bigmix.kernels.em import loop
from bigmix.kernels.em.latent import LEAST_PROBABILITY
from bigmix.kernels.groups import search
from bigmix.kernels.groups.starts import N_UNIFORMS
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Model

_MOST_ITERATIONS = 100_000
# A search stops at this share of `tol`. Its steps are cheap, and no pass on the whole data follows.
_SEARCH_TOL_FACTOR = 0.01
# A feature that varies less has a variance that underflows.
_LEAST_WIDTH = 1e-140

Arrays = Mapping[str, Floats]
"""Parameters by name, each with a first axis for the groups."""


class CompiledFits(NamedTuple):
    """The kernel's answer for each group."""

    arrays: Arrays
    log_likelihood: Floats
    is_converged: Array
    is_usual: Array
    """Whether the fit needed no floor and no warning. Where it is false, the rest means nothing."""


class _Units(Protocol):
    """Converts one family's values and parameters to the kernel's terms, and back."""

    values: Floats
    log_offsets: Floats
    """For each group, what the kernel's log-likelihood leaves out."""
    is_usual: Array

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        """Give the emission's parts of the points."""

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        """Give the emission's parameters and expected values, from its parts of the points."""


class _PoissonUnits:
    def __init__(self, rows: GroupRows, weights: Floats) -> None:
        self.values = rows.values.copy()
        self.log_offsets = -rows.sums(scipy.special.gammaln(self.values + 1).sum(axis=0) * weights)
        self.is_usual = np.ones(rows.n_groups, bool)

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        return [np.sqrt(arrays["rates"])]

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        rates = parts["rates"] ** 2
        return {"rates": rates, EXPECTED: rates}


class _GaussianUnits:
    """Standardises each group's features, so that one set of starts and floors suits all groups."""

    def __init__(self, rows: GroupRows, weights: Floats, structure: CovarianceType) -> None:
        self._structure = structure
        self.values = rows.values.copy()
        self._centres = np.empty((rows.n_groups, len(self.values)))
        self._widths = np.empty_like(self._centres)
        for i, feature in enumerate(self.values):
            self._centres[:, i] = rows.sums(feature * weights) / rows.counts
            feature -= self._centres[:, i].repeat(rows.counts)
            self._widths[:, i] = np.sqrt(rows.sums(feature**2 * weights) / rows.counts)
        if structure.is_spherical:
            # A sphere stays one only if all features are scaled alike.
            self._widths[:] = self._widths.max(axis=1, keepdims=True)

        self.values /= self._widths.T.repeat(rows.counts, axis=1)
        self.log_offsets = -rows.counts * np.log(self._widths).sum(axis=1)
        self.is_usual = self._widths.min(axis=1) > _LEAST_WIDTH

    def _covariance_scales(self) -> Floats:
        """Give the factors by which the covariances in the data's units exceed the kernel's."""
        if self._structure.is_spherical:
            scales = self._widths[:, 0] ** 2
        elif self._structure.layout.is_correlated:
            scales = self._widths[:, :, None] * self._widths[:, None, :]
        else:
            scales = self._widths**2
        return scales if self._structure.is_tied else scales[:, None]

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        means = (arrays["means"] - self._centres[:, None]) / self._widths[:, None]
        return [means, arrays["covariances"] / self._covariance_scales()]

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        means = parts["means"] * self._widths[:, None] + self._centres[:, None]
        covariances = parts["covariances"] * self._covariance_scales()
        if self._structure.layout.is_correlated:
            covariances = (covariances + covariances.mT) / 2
        return {"means": means, "covariances": covariances, EXPECTED: means}


def _units_for(template: Model, rows: GroupRows, weights: Floats) -> _Units:
    if isinstance(template.emission, Gaussian):
        return _GaussianUnits(rows, weights, template.emission.structure)
    return _PoissonUnits(rows, weights)


def _points_of(arrays: Arrays, template: Model, units: _Units) -> Floats:
    parts = [np.sqrt(arrays[name]) for name in template.dimensions]
    parts += units.to_kernel(arrays)
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _arrays_of(points: Floats, template: Model, units: _Units) -> Arrays:
    parts = {}
    start = 0
    for owner in (template, template.emission):
        for name in owner.dimensions:
            shape = getattr(owner, name).shape
            stop = start + math.prod(shape)
            parts[name] = points[:, start:stop].reshape(-1, *shape)
            start = stop

    arrays = units.from_kernel(parts)
    for name in template.dimensions:
        squares = parts[name] ** 2
        arrays[name] = squares / squares.sum(axis=-1, keepdims=True) + LEAST_PROBABILITY
    return arrays


def _kernel_data(
    rows: GroupRows, values: Floats, weights: Floats, sequence_edges: Integers | None
) -> search.GroupedRows:
    edges = np.append(0, rows.counts.cumsum())
    if sequence_edges is None:
        no_steps = np.empty(0, np.int64)
        no_spans = np.empty((0, 2), np.int64)
        return search.GroupedRows(values, weights, edges, no_steps, no_spans, np.zeros_like(edges))

    # Steps count from the start of a group's first sequence. A span ends at its sequence's last observed row.
    sequence_of_row = sequence_edges.searchsorted(rows.positions, "right") - 1
    sequence_starts = sequence_edges[sequence_of_row]
    origins = sequence_starts[edges[:-1]][rows.owners]
    steps = rows.positions - origins
    last_rows = np.flatnonzero(np.append(np.diff(sequence_of_row), 1))
    spans = np.column_stack([sequence_starts[last_rows] - origins[last_rows], steps[last_rows] + 1])
    return search.GroupedRows(values, weights, edges, steps, spans, last_rows.searchsorted(edges))


@np.errstate(all="ignore")  # A group that overflows is reported as not usual.
def fit_at_once(
    template: Model, rows: GroupRows, sequence_edges: Integers | None, starts: Arrays | None, options: Options
) -> CompiledFits:
    """Fit models of the template's form to groups that all have rows, and no gaps.

    With `starts` this is plain EM from them. Without, it is a search.
    """
    # The kernel's tolerances are in nats, so each group's weights are scaled to a mean of one.
    mean_weights = rows.sums(rows.weights) / rows.counts
    weights = rows.weights / mean_weights.repeat(rows.counts)
    units = _units_for(template, rows, weights)

    if starts is None:
        points = np.zeros((rows.n_groups, len(template.to_vector().point)))
        n_starts = int(options.n_init or search.AS_MANY_AS_NEEDED)
        tol = options.tol * _SEARCH_TOL_FACTOR
    else:
        points = _points_of(starts, template, units)
        n_starts = search.FROM_GIVEN_POINTS
        tol = options.tol
    settings = search.SearchSettings(
        n_starts=n_starts,
        max_iter=int(min(options.max_iter, _MOST_ITERATIONS)),
        tol=float(tol),
        uniforms=np.random.default_rng(options.seed).random((options.n_init or search.MOST_STARTS, N_UNIFORMS)),
        row_weights=np.minimum(1, 1 / mean_weights),
    )

    totals = np.full(rows.n_groups, np.nan)
    stops = np.zeros(rows.n_groups, np.int64)
    data = _kernel_data(rows, units.values, weights, sequence_edges)
    search.fit_groups(layout_of(template), data, settings, points, totals, stops)

    arrays = _arrays_of(points, template, units)
    log_likelihood = (totals + units.log_offsets) * mean_weights
    is_usual = (stops != loop.UNUSUAL) & units.is_usual & np.isfinite(log_likelihood)
    for values in arrays.values():
        is_usual &= np.isfinite(values).reshape(rows.n_groups, -1).all(axis=1)
    return CompiledFits(arrays, log_likelihood, stops == loop.CONVERGED, is_usual)
