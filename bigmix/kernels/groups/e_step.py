"""The E-step of one small model on one group's rows, which are in the lanes.

It does the work of the kernels for tiles, but pads less and never returns to Python, which a few hundred rows notice.
"""

from typing import NamedTuple

from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import as_routine, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.em.stack import POISSON, PointLayout, Stack
from bigmix.kernels.hmm.stacked import forward_backward
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.products import add_row_products
from bigmix.kernels.simd import LANES, MAX_LANES, fill, fma, maximum, total, where

_forward_backward = as_routine(forward_backward)

# With no weights, one log serves the product of the densities of so many rows.
_ROWS_PER_LOG = 256


class Group(NamedTuple):
    """The observed rows of one group."""

    values: Floats
    """(features, columns), padded."""
    n_rows: int
    weights: Floats
    """(1, columns); zero for padding."""
    is_weighted: bool
    steps: Integers
    """For an HMM, each row's step."""
    spans: Integers
    """For an HMM, each sequence's first step, and one past its last that is observed."""
    step_weights: Floats
    """For an HMM, each sequence's weight, at its first step."""


class GroupScratch(NamedTuple):
    responsibilities: Floats
    """(components, columns). The log-densities are here first."""
    offsets: Floats
    """(padded features + 1, columns): the rows' offsets from one mean."""
    second_by_feature: Floats
    """A view of the stack's second moments, with a row for each padded feature of each whole matrix."""
    chain: Floats
    """A view of the stack's probabilities, with a row for each distribution."""
    emitted: Floats
    alpha: Floats
    rescalings: Floats
    chain_work: Floats
    """The last five are those of `forward_backward`."""


@step
def scratch_for(layout: PointLayout, stack: Stack, group: Group) -> GroupScratch:
    k = layout.n_components
    width = group.values.shape[1]
    n_steps = len(group.step_weights)
    padded_features = (layout.n_features + 3) // 4 * 4
    padded_states = (k + MAX_LANES - 1) // MAX_LANES * MAX_LANES
    emitted = scratch(n_steps, padded_states)
    emitted[:] = 1.0
    return GroupScratch(
        responsibilities=scratch(k, width),
        offsets=scratch(padded_features + 1, width),
        second_by_feature=stack.second.reshape(-1, padded_features if layout.factor_order.size else layout.n_features),
        chain=stack.probabilities.reshape(-1, k),
        emitted=emitted,
        alpha=scratch(n_steps, padded_states),
        rescalings=scratch(n_steps, 1),
        chain_work=scratch(3 * k + 3, padded_states),
    )


@bare_step
def _log_densities(layout: PointLayout, stack: Stack, values: Floats, solved: Floats, out: Floats) -> None:
    """Give the log-densities plus the log-weights. A Poisson's lack the term that no parameter changes."""
    factors = stack.factors
    for k in range(layout.n_components):
        constant = stack.constants[k] + at(stack.log_weights, 0, k)
        p = 0
        for i in range(layout.n_features):
            mean = at(stack.means, k, i)
            n_earlier = i if layout.factor_order.size else 0
            factor = at(factors, k, p + n_earlier)
            for c in range(0, values.shape[1], LANES):
                x = load(values, i, c)
                so_far = load(out, k, c) if i else fill(constant)
                if layout.family == POISSON:
                    store(out, k, c, fma(x, factor, so_far))
                    continue
                x -= mean
                for j in range(n_earlier):
                    x = fma(load(solved, j, c), at(factors, k, p + j), x)
                store(solved, i, c, x)
                store(out, k, c, fma(x * x, -0.5 * factor * factor, so_far))
            p += n_earlier + 1


@bare_step
def _normalise(layout: PointLayout, group: Group, tile: Floats) -> float:
    """Turn log-densities into responsibilities, and give the log-likelihood. A mixture's get their rows' weights."""
    k = layout.n_components
    sums = fill(0.0)
    product = fill(1.0)
    for c in range(0, tile.shape[1], LANES):
        weight = load(group.weights, 0, c)
        peak = load(tile, 0, c)
        for j in range(1, k):
            peak = maximum(load(tile, j, c), peak)
        mass = fill(0.0)
        for j in range(k):
            density = exp(load(tile, j, c) - peak)
            store(tile, j, c, density)
            mass += density
        scale = (where(weight > 0.0, 1.0, 0.0) if layout.is_chain else weight) / mass
        for j in range(k):
            store(tile, j, c, load(tile, j, c) * scale)
        sums = fma(peak, weight, sums)
        product *= where(weight > 0.0, mass, 1.0)
        if group.is_weighted or c % _ROWS_PER_LOG == 0:
            sums = fma(log(product), weight if group.is_weighted else fill(1.0), sums)
            product = fill(1.0)
    return total(sums + log(product))


@bare_step
def _moments(layout: PointLayout, stack: Stack, values: Floats, work: GroupScratch) -> None:
    offsets = work.offsets
    width = values.shape[1]
    size = len(offsets) - 1
    is_matrix = layout.factor_order.size > 0
    for k in range(layout.n_components):
        for i in range(layout.n_features):
            centre = 0.0 if layout.family == POISSON else at(stack.means, k, i)
            count = fill(0.0)
            linear = fill(0.0)
            square = fill(0.0)
            for c in range(0, width, LANES):
                x = load(values, i, c) - centre
                weight = load(work.responsibilities, k, c)
                count += weight
                linear = fma(x, weight, linear)
                square = fma(x * weight, x, square)
                if layout.factor_order.size > 1:
                    store(offsets, i, c, x)
                    store(offsets, size, c, x * weight)
            stack.counts[k] = total(count)
            store(stack.first, k, i, total(linear))
            for j in range(0, i if is_matrix else 0, 4):
                add_row_products(offsets, size, offsets, j, width, work.second_by_feature, k * size + i)
            store(stack.second, k, i * (size + 1) if is_matrix else i, total(square))


@bare_step
def e_step(layout: PointLayout, stack: Stack, group: Group, work: GroupScratch) -> None:
    """Fill the log-likelihood and the sums of a stack of one model."""
    _log_densities(layout, stack, group.values, work.offsets, work.responsibilities)
    log_likelihood = _normalise(layout, group, work.responsibilities)
    if layout.is_chain:
        log_likelihood += _forward_backward(
            work.responsibilities,
            group.steps,
            group.spans,
            group.step_weights,
            work.chain,
            work.emitted,
            work.alpha,
            work.rescalings,
            work.chain_work,
        )
    stack.log_likelihoods[0] = log_likelihood
    _moments(layout, stack, group.values, work)
