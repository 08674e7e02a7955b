"""The prior of a stack's Gaussians, as `emissions/covariance/priors.py` has it for one model.

A class *borrows* some imagined rows that have a target covariance. The weak prior also has a *light* part, which
imagines half a row at the harmonic mean of the class's covariance and the data's variances.
"""

import math

from bigmix.kernels import priors
from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import step
from bigmix.kernels.em.stack import GAUSSIAN, MODEL_PRIOR, POOLED_PRIOR, WEAK_PRIOR, PointLayout, Stack, StepRules
from bigmix.kernels.loads import add_to, at, load, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES, fma

_rows_for_covariance = step(priors.rows_for_covariance)
_trust_in_size = step(priors.trust_in_size)

_LOG_TWO_PI = math.log(2 * math.pi)
_LOG_FOUR = math.log(4)
_ROUNDING = 1e-12
# One log serves many factors, until their product leaves this range.
_LEAST_PRODUCT = 1e-50
_GREATEST_PRODUCT = 1e50


@bare_step
def _light_rows(layout: PointLayout, rules: StepRules) -> float:
    has_light_part = rules.prior == WEAK_PRIOR and layout.family == GAUSSIAN and layout.n_components > 1
    return priors.WEAK_ROWS * rules.unit if has_light_part else 0.0


@bare_step
def _anchor_variances(layout: PointLayout, stack: Stack, model: int, total: float) -> bool:
    """Find the data's variances, from those within the classes and between them, and give whether they have moved.

    They move only if the data has gaps.
    """
    have_moved = False
    first_row = model * layout.n_components
    end_row = first_row + layout.n_components
    for i in range(layout.n_features):
        centre = 0.0
        for row in range(first_row, end_row):
            centre += stack.counts[row] * (at(stack.means, row, i) + at(stack.first, row, i))
        centre /= total
        scatter = 0.0
        for row in range(first_row, end_row):
            offset = at(stack.means, row, i) + at(stack.first, row, i) - centre
            scatter += at(stack.scatters, row, i) + stack.counts[row] * offset * offset
        variance = scatter / total
        if not abs(variance - at(stack.anchors.variances, model, i)) < _ROUNDING * variance:
            store(stack.anchors.variances, model, i, variance)
            have_moved = True
    return have_moved


@bare_step
def _aim_at_pooled(layout: PointLayout, stack: Stack, model: int, row: int, total: float) -> None:
    """Give a class the covariance within all classes as its target."""
    for entry in range(layout.entries.shape[1]):
        scatter = 0.0
        for k in range(layout.n_components):
            scatter += at(stack.scatters, model * layout.n_components + k, entry)
        store(stack.anchors.targets, row, entry, scatter / total)


@bare_step
def _anchor_weakly(layout: PointLayout, rules: StepRules, stack: Stack, model: int, row: int, total: float) -> None:
    """Let a class borrow the rows that its covariance lacks, at the pooled shape and partly at its own size."""
    d = layout.n_features
    unit = rules.unit
    targets = stack.anchors.targets
    count = stack.counts[row]
    needed = _rows_for_covariance(d if layout.factor_order.size else 1) * unit
    pooled_rows = total - (layout.n_components - 1) * unit
    lacking = (needed - pooled_rows) / layout.n_components if layout.is_tied else needed - count
    store(stack.anchors.rows, row, 0, max(lacking, 0.0))
    if lacking > 0:
        _aim_at_pooled(layout, stack, model, row, total)
        trust = 0.0 if layout.is_tied else _trust_in_size(count / unit)
        size = 1 - trust
        for i in range(d if trust > 0 else 0):
            size += trust * at(stack.scatters, row, i) / (count * at(targets, row, i) * d)
        trust_in_correlations = min(max(pooled_rows / needed, 0.0), 1.0)
        for entry in range(layout.entries.shape[1]):
            factor = size if entry < d else size * trust_in_correlations
            store(targets, row, entry, factor * at(targets, row, entry))


@bare_step
def anchor_gaussians(layout: PointLayout, rules: StepRules, stack: Stack, model: int, total: float) -> bool:
    """Anchor the prior on the shifts and scatters of an E-step, and give whether its light part has changed.

    The counts sum to `total`.
    """
    has_changed = rules.prior == WEAK_PRIOR and _anchor_variances(layout, stack, model, total)
    for k in range(layout.n_components):
        row = model * layout.n_components + k
        if rules.prior == WEAK_PRIOR:
            _anchor_weakly(layout, rules, stack, model, row, total)
        elif rules.prior == POOLED_PRIOR:
            store(stack.anchors.rows, row, 0, rules.strength)
            _aim_at_pooled(layout, stack, model, row, total)
        else:
            store(stack.anchors.rows, row, 0, rules.strength * rules.reference.shares[k])
            for entry in range(layout.entries.shape[1]):
                store(stack.anchors.targets, row, entry, at(rules.reference.covariances, k, entry))
    return has_changed


@bare_step
def _solve(system: Floats, d: int) -> float:
    """Turn [A | B] into [I | inv(A) B] by Gauss-Jordan elimination, and give the log-determinant of A."""
    log_determinant = 0.0
    product = 1.0
    for pivot in range(d):
        value = at(system, pivot, pivot)
        product *= value if value > 0 else math.nan
        if not _LEAST_PRODUCT < product < _GREATEST_PRODUCT:
            log_determinant += math.log(product)
            product = 1.0
        first = pivot // LANES * LANES
        for j in range(first, system.shape[1], LANES):
            store(system, pivot, j, load(system, pivot, j) * (1 / value))
        for i in range(d):
            factor = 0.0 if i == pivot else -at(system, i, pivot)
            for j in range(first, system.shape[1], LANES):
                store(system, i, j, fma(load(system, pivot, j), factor, load(system, i, j)))
    return log_determinant + math.log(product)


@bare_step
def _log_determinant(layout: PointLayout, stack: Stack, row: int) -> float:
    """Read that of a class's covariance from the constant of its density."""
    return -2 * stack.constants[row] - layout.n_features * _LOG_TWO_PI


@bare_step
def _light_penalty_of_row(layout: PointLayout, stack: Stack, model: int) -> float:
    """Give the light part's penalty for each imagined row, and leave the harmonic means in the stack."""
    d = layout.n_features
    system = stack.system
    is_matrix = layout.entries.shape[1] > d
    log_variances = 0.0
    for i in range(d if is_matrix else 0):
        log_variances += math.log(at(stack.anchors.variances, model, i))

    total = 0.0
    product = 1.0
    for k in range(layout.n_components):
        row = model * layout.n_components + k
        if is_matrix:
            for entry in range(layout.entries.shape[1]):
                i = at(layout.entries, 0, entry)
                j = at(layout.entries, 1, entry)
                own = at(stack.points, model, at(layout.entry_places, k, entry))
                store(system, i, j, own + at(stack.anchors.variances, model, i) if entry < d else own)
                store(system, i, d + j, own)
            total += _log_determinant(layout, stack, row) + log_variances + d * _LOG_FOUR - 2 * _solve(system, d)
            for entry in range(layout.entries.shape[1]):
                i = max(at(layout.entries, 0, entry), at(layout.entries, 1, entry))
                j = min(at(layout.entries, 0, entry), at(layout.entries, 1, entry))
                store(
                    stack.harmonic_means, row, entry, 2 * at(stack.anchors.variances, model, i) * at(system, i, d + j)
                )
        else:
            for i in range(d):
                own = at(stack.points, model, at(layout.entry_places, k, i))
                inverse_sum = 1 / (own + at(stack.anchors.variances, model, i))
                harmonic_mean = 2 * own * (at(stack.anchors.variances, model, i) * inverse_sum)
                store(stack.harmonic_means, row, i, harmonic_mean)
                product *= 2 * harmonic_mean * inverse_sum
                if product < _LEAST_PRODUCT:
                    total += math.log(product)
                    product = 1.0
    return (total + math.log(product)) / 2


@bare_step
def _offset(layout: PointLayout, rules: StepRules, stack: Stack, model: int, k: int, i: int) -> float:
    """Give how far the imagined rows' mean lies from a class's. Only those of a model have a mean of their own."""
    offset = 0.0
    if rules.prior == MODEL_PRIOR:
        place = layout.n_latent + k * layout.n_features + i
        offset = at(rules.reference.means, k, i) - at(stack.points, model, place)
    return offset


@bare_step
def _divergence(layout: PointLayout, rules: StepRules, stack: Stack, model: int, k: int) -> float:
    """Give the Kullback-Leibler divergence of a class from the Gaussian of its imagined rows."""
    d = layout.n_features
    system = stack.system
    targets = stack.anchors.targets
    row = model * layout.n_components + k
    total = _log_determinant(layout, stack, row) - d
    is_matrix = layout.entries.shape[1] > d
    for i in range(0 if is_matrix else d):
        spread = at(targets, row, i) + _offset(layout, rules, stack, model, k, i) ** 2
        total += spread / at(stack.points, model, at(layout.entry_places, k, i)) - math.log(at(targets, row, i))

    # The first solve is for the target's determinant, and the second for the trace.
    for solve in range(2 if is_matrix else 0):
        for entry in range(layout.entries.shape[1]):
            i = at(layout.entries, 0, entry)
            j = at(layout.entries, 1, entry)
            own = at(stack.points, model, at(layout.entry_places, k, entry))
            offsets = _offset(layout, rules, stack, model, k, i) * _offset(layout, rules, stack, model, k, j)
            store(system, i, j, own if solve else at(targets, row, entry))
            store(system, i, d + j, at(targets, row, entry) + offsets)
        log_determinant = _solve(system, d)
        total -= 0.0 if solve else log_determinant
    for i in range(d if is_matrix else 0):
        total += at(system, i, d + i)
    return total / 2


@bare_step
def light_penalty(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> float:
    """Give the penalty of the prior's light part, if it has one. The M-step needs it to have been found."""
    n_rows = _light_rows(layout, rules)
    return n_rows * _light_penalty_of_row(layout, stack, model) if n_rows > 0 else 0.0


@bare_step
def borrowed_penalty(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> float:
    """Give the penalty of the rows that a model's classes borrow."""
    penalty = 0.0
    for k in range(layout.n_components):
        borrowed = at(stack.anchors.rows, model * layout.n_components + k, 0)
        if borrowed > 0:
            penalty -= borrowed * _divergence(layout, rules, stack, model, k)
    return penalty


@bare_step
def add_imagined_rows(layout: PointLayout, rules: StepRules, stack: Stack, model: int, k: int) -> float:
    """Add the prior's rows to a class's shift and scatter, and give their weight."""
    row = model * layout.n_components + k
    light = _light_rows(layout, rules)
    borrowed = at(stack.anchors.rows, row, 0)
    for entry in range(layout.entries.shape[1] if light > 0 else 0):
        add_to(stack.scatters, row, entry, light * at(stack.harmonic_means, row, entry))
    for entry in range(layout.entries.shape[1] if borrowed > 0 else 0):
        add_to(stack.scatters, row, entry, borrowed * at(stack.anchors.targets, row, entry))

    if rules.prior == MODEL_PRIOR:
        pull = borrowed / (borrowed + stack.counts[row])
        for entry in range(layout.entries.shape[1]):
            i = at(layout.entries, 0, entry)
            j = at(layout.entries, 1, entry)
            left = _offset(layout, rules, stack, model, k, i) - at(stack.first, row, i)
            right = _offset(layout, rules, stack, model, k, j) - at(stack.first, row, j)
            add_to(stack.scatters, row, entry, pull * stack.counts[row] * (left * right))
        for i in range(layout.n_features):
            add_to(stack.first, row, i, pull * (_offset(layout, rules, stack, model, k, i) - at(stack.first, row, i)))
    return light + borrowed
