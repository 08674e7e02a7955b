"""One EM step of one small model, as a point of `to_vector`, on one group's rows. Rows are in the lanes."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.compiler import as_routine, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.gaussian import stacked
from bigmix.kernels.hmm.stacked import forward_backward
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.products import add_row_products
from bigmix.kernels.runs import from_roots
from bigmix.kernels.simd import LANES, MAX_LANES, fill, fma, maximum, total, where

_unpack, _estimate = as_routine(stacked.unpack), as_routine(stacked.estimate)
_forward_backward, _from_roots = as_routine(forward_backward), as_routine(from_roots)


class Form(NamedTuple):
    k: int
    is_chain: bool
    is_poisson: bool
    n_latent: int
    """The length of the part of a point that comes before the emission."""
    places: Integers
    order: Integers
    entries: Integers
    entry_places: Integers
    least: Floats
    """These five are the tables of `unpack` and `estimate`. A factor's `order` is row after row."""


class Group(NamedTuple):
    values: Floats
    """(features, columns), padded."""
    n_rows: int
    weights: Floats
    """(1, columns); zero for padding."""
    is_weighted: bool
    steps: Integers
    spans: Integers
    step_weights: Floats
    """These three are those of `forward_backward`."""


class Work(NamedTuple):
    shares: Floats
    offsets: Floats
    probabilities: Floats
    logs: Floats
    means: Floats
    packed: Floats
    constants: Floats
    counts: Floats
    first: Floats
    second: Floats
    square: Floats
    emitted: Floats
    alpha: Floats
    scales: Floats
    of_chain: Floats


@step
def work_for(form: Form, group: Group) -> Work:
    (d, width), k, n_steps = group.values.shape, form.k, len(group.step_weights)
    size, states = (d + 3) // 4 * 4, (k + MAX_LANES - 1) // MAX_LANES * MAX_LANES
    emitted = scratch(n_steps, states)
    emitted[:] = 1.0
    return Work(
        scratch(k, width), scratch(size + 1, width), scratch(1, form.n_latent), scratch(1, k),
        scratch(k, d), scratch(k, form.order.size or d), np.zeros(k),
        np.zeros(k), scratch(k, d), scratch(k, size * size if form.order.size else d), scratch(d, d),
        emitted, scratch(n_steps, states), scratch(n_steps, 1), scratch(3 * k + 3, states),
    )  # fmt: skip


@step
def _densities(form: Form, values: Floats, work: Work) -> None:
    """With the log-weights. A Poisson's lack the term that no parameter changes."""
    (d, width), shares, solved, packed = values.shape, work.shares, work.offsets, work.packed
    for k in range(form.k):
        constant, p = work.constants[k] + at(work.logs, 0, k), 0
        for i in range(d):
            mean, n_earlier = at(work.means, k, i), i if form.order.size else 0
            factor = at(packed, k, p + n_earlier)
            for c in range(0, width, LANES):
                x, so_far = load(values, i, c), load(shares, k, c) if i else fill(constant)
                if form.is_poisson:
                    store(shares, k, c, fma(x, factor, so_far))
                    continue
                x -= mean
                for j in range(n_earlier):
                    x = fma(load(solved, j, c), at(packed, k, p + j), x)
                store(solved, i, c, x)
                store(shares, k, c, fma(x * x, -0.5 * factor * factor, so_far))
            p += n_earlier + 1


@step
def _normalise(k: int, group: Group, is_chain: bool, shares: Floats) -> float:
    """Gives the log-likelihood. A mixture's shares get their rows' weights."""
    sums, product = fill(0.0), fill(1.0)
    for c in range(0, shares.shape[1], LANES):
        peak, mass, weight = load(shares, 0, c), fill(0.0), load(group.weights, 0, c)
        for j in range(1, k):
            peak = maximum(load(shares, j, c), peak)
        for j in range(k):
            share = exp(load(shares, j, c) - peak)
            store(shares, j, c, share)
            mass += share
        scale, sums = (where(weight > 0.0, 1.0, 0.0) if is_chain else weight) / mass, fma(peak, weight, sums)
        for j in range(k):
            store(shares, j, c, load(shares, j, c) * scale)
        product *= where(weight > 0.0, mass, 1.0)
        if group.is_weighted or not c % 256:  # One log serves many rows.
            sums, product = fma(log(product), weight if group.is_weighted else fill(1.0), sums), fill(1.0)
    return total(sums + log(product))


@step
def _moments(form: Form, values: Floats, work: Work) -> None:
    (d, width), offsets, size = values.shape, work.offsets, len(work.offsets) - 1
    second = work.second.reshape(-1, size if form.order.size else d)
    second[:] = 0.0
    for k in range(form.k):
        for i in range(d):
            mean, count, linear, square = at(work.means, k, i), fill(0.0), fill(0.0), fill(0.0)
            for c in range(0, width, LANES):
                x, share = load(values, i, c) - mean, load(work.shares, k, c)
                count, linear, square = count + share, fma(x, share, linear), fma(x * share, x, square)
                if form.order.size > 1:
                    store(offsets, i, c, x)
                    store(offsets, size, c, x * share)
            work.counts[k], work.first[k, i] = total(count), total(linear)
            for j in range(0, i if form.order.size else 0, 4):
                add_row_products(offsets, size, offsets, j, width, second, k * size + i)
            store(work.second, k, i * (size + 1) if form.order.size else i, total(square))


@step
def em_step(form: Form, group: Group, work: Work, point: Floats, image: Floats, scales: Floats) -> float:
    """From a point (1, size) to its successor, which has a NaN if the step is not an ordinary one.

    Gives the log-likelihood.
    """
    k, d, start = form.k, len(group.values), form.n_latent
    _from_roots(point, k, work.probabilities, work.logs)
    if form.is_poisson:
        for j in range(k):
            work.constants[j] = 0.0
            for i in range(d):
                rate = point[0, start + j * d + i] ** 2
                work.packed[j, i], work.constants[j] = np.log(max(rate, 1e-300)), work.constants[j] - rate
    else:
        _unpack(point, start, form.places, form.order, 0.0, work.square, work.means, work.packed, work.constants)
    _densities(form, group.values, work)
    log_likelihood = _normalise(k, group, form.is_chain, work.shares)
    if form.is_chain:
        chain, given = work.probabilities.reshape(k + 1, k), (group.steps, group.spans, group.step_weights)
        log_likelihood += _forward_backward(
            work.shares, *given, chain, work.emitted, work.alpha, work.scales, work.of_chain
        )
    _moments(form, group.values, work)
    image[:], scales[:] = 0.0, 0.0
    if form.is_poisson:
        for j in range(k):
            for i in range(d):
                image[0, start + j * d + i] = np.sqrt(work.first[j, i] / work.counts[j])
                scales[0, start + j * d + i] = 0.5
    else:
        sums = work.counts, work.first, work.second, work.means, work.constants
        _estimate(*sums, form.entries, form.entry_places, form.least, 0.0, start, image, scales)
    for first in range(0, start, k):
        counts = work.probabilities[0, first : first + k] if form.is_chain else work.counts
        mass = counts.sum()
        for j in range(k):
            image[0, first + j], scales[0, first + j] = np.sqrt(counts[j] / mass), 0.5
    return log_likelihood
