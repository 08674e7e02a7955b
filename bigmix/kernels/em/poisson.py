"""The Poisson components of a stack. A point holds the square roots of their rates."""

import math

from bigmix.kernels.compiler import as_routine, step
from bigmix.kernels.em.latent import ROOT_SCALE
from bigmix.kernels.em.stack import PointLayout, Stack
from bigmix.kernels.loads import at, store
from bigmix.kernels.rates import LEAST_RATE, estimate_rates

_estimate_rates = as_routine(estimate_rates)


@step
def unpack_poissons(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """Fill the means with the rates, the factors with their logs, and the constants with their negated sums."""
    d = layout.n_features
    for model in range(n_models):
        for k in range(layout.n_components):
            row = model * layout.n_components + k
            constant = 0.0
            for i in range(d):
                rate = at(stack.points, model, layout.n_latent + k * d + i) ** 2
                store(stack.means, row, i, rate)
                store(stack.factors, row, i, math.log(max(rate, LEAST_RATE)))
                constant -= rate
            stack.constants[row] = constant


@step
def estimate_poissons(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """The M-step, from the sums to the next points."""
    d = layout.n_features
    for model in range(n_models):
        first_row = model * layout.n_components
        _estimate_rates(stack.counts, stack.first, stack.means, first_row, first_row + layout.n_components)
        for k in range(layout.n_components):
            for i in range(d):
                place = layout.n_latent + k * d + i
                store(stack.next_points, model, place, math.sqrt(at(stack.means, first_row + k, i)))
                store(stack.scales, model, place, ROOT_SCALE)
