"""Many groups in memory, fitted at once in compiled code. This is for plain Gaussians and Poissons.

The kernel works on *points*: a model's parameters as one vector, with the square roots of its probabilities first.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmix.em.compiled.layout import layout_of
from bigmix.em.compiled.rules import step_rules
from bigmix.em.twins import TWIN_DISTANCE
from bigmix.fitting.options import Options
from bigmix.groups.batch import ROUNDING
from bigmix.groups.rows import GroupRows
from bigmix.groups.units import Arrays, Units, units_for
from bigmix.kernels.em import loop
from bigmix.kernels.em.latent import LEAST_PROBABILITY, ROOT_SCALE
from bigmix.kernels.em.stack import GAUSSIAN, WEAK_PRIOR, PointLayout
from bigmix.kernels.exact import NEAR_FLOOR
from bigmix.kernels.groups import search
from bigmix.kernels.groups.starts import N_UNIFORMS
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.priors import observation_weight
from bigmix.models import Model
from bigmix.models.prior import reference_of

_MOST_ITERATIONS = 100_000
# A search stops at this share of `tol`. Its steps are cheap, and no pass on the whole data follows.
_SEARCH_TOL_FACTOR = 0.01


class CompiledFits(NamedTuple):
    """The kernel's answer for each group."""

    arrays: Arrays
    rounding: Floats
    """The steps of the features. They are all zero unless a class rests on their floor, or did so before."""
    log_likelihood: Floats
    is_converged: Array
    has_twins: Array
    is_usual: Array
    """Whether the fit needed no warning. Where it is false, the rest means nothing."""


def _points_of(arrays: Arrays, template: Model, units: Units) -> Floats:
    parts = [np.sqrt(arrays[name]) for name in template.dimensions]
    parts += units.to_kernel(arrays)
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def _arrays_of(points: Floats, template: Model, units: Units) -> Arrays:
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


def _have_twins(points: Floats, layout: PointLayout) -> Array:
    """Find the models in which two components are the same, as `em.twins` would."""
    k = layout.n_components
    d = layout.n_features
    components = points[:, layout.n_latent : layout.n_latent + k * d].reshape(-1, k, d)
    scales = np.full(components.shape, ROOT_SCALE)
    if layout.family == GAUSSIAN:
        covariances = points[:, layout.entry_places]
        widths = np.sqrt(covariances[..., :d])
        components = np.dstack([components, covariances])
        scales = np.dstack([widths, 2 * widths[..., layout.entries[0]] * widths[..., layout.entries[1]]])

    have_twins = np.zeros(len(points), bool)
    for first in range(k - 1):
        distances = np.abs(components[:, first + 1 :] - components[:, [first]]) / scales[:, [first]]
        have_twins |= (distances < TWIN_DISTANCE).all(axis=2).any(axis=1)
    return have_twins


def _have_exact_classes(points: Floats, layout: PointLayout, floors: Floats) -> Array:
    if not floors.any():
        return np.zeros(len(points), bool)
    variances = points[:, layout.entry_places[:, : layout.n_features]]
    return np.asarray((variances <= NEAR_FLOOR * floors[:, None]).any(axis=(1, 2)))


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


def _kernel_rules(
    template: Model, layout: PointLayout, units: Units, floors: Floats, mean_weights: Floats, options: Options
) -> search.GroupRules:
    """Give each group's rules, for its scaled features and weights."""
    rules = step_rules(template, layout, options.settings, mean_weight=1.0)
    distinct, positions = np.unique(mean_weights, return_inverse=True)
    unit_weights = np.array([observation_weight(weight) / weight for weight in distinct.tolist()])[positions]
    return search.GroupRules(
        rounding_floors=floors,
        prior=rules.prior,
        units=unit_weights,
        strengths=rules.strength / mean_weights,
        ones_imagined=unit_weights if rules.prior == WEAK_PRIOR else rules.one_imagined / mean_weights,
        reference=units.scaled_reference(rules.reference, layout),
    )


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
    units = units_for(template, rows, weights, reference_of(options.prior))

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
    layout = layout_of(template)
    steps = np.zeros((rows.n_groups, layout.n_features))
    if options.reg_covar != 0:
        steps = units.find_rounding() if starts is None else starts.get(ROUNDING, steps)
    floors = units.floors_of(steps)
    rules = _kernel_rules(template, layout, units, floors, mean_weights, options)
    search.fit_groups(layout, rules, data, settings, points, totals, stops)

    arrays = _arrays_of(points, template, units)
    log_likelihood = (totals + units.log_offsets) * mean_weights
    is_usual = (stops != loop.UNUSUAL) & units.is_usual & np.isfinite(log_likelihood)
    for values in arrays.values():
        is_usual &= np.isfinite(values).reshape(rows.n_groups, -1).all(axis=1)
    has_twins = np.zeros(rows.n_groups, bool)
    if starts is None:
        steps = steps * _have_exact_classes(points, layout, floors)[:, None]
        has_twins = _have_twins(points, layout)
        # On rounded data, twins may have beaten classes at exact values, which an ordinary search prefers.
        is_usual &= ~(has_twins & floors.any(axis=1))
    return CompiledFits(arrays, steps, log_likelihood, stops == loop.CONVERGED, has_twins, is_usual)
