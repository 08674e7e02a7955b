"""The latent process of a stack. A point begins with the square roots of one or more rows of K probabilities."""

import math

from bigmix.kernels.compiler import step
from bigmix.kernels.em.stack import PointLayout, Stack
from bigmix.kernels.loads import at, store

LEAST_PROBABILITY = 1e-60
"""This is added to every probability, so that nothing is impossible and no recursion needs logs."""
ROOT_SCALE = 0.5
"""A large step of a square root, as `constraints.NonNegative` has it."""


@step
def unpack_latent(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """Fill the probabilities and the log-weights from the points."""
    k = layout.n_components
    for model in range(n_models):
        for row in range(layout.n_latent // k):
            first = row * k
            mass = 0.0
            for p in range(first, first + k):
                mass += at(stack.points, model, p) ** 2
            for p in range(first, first + k):
                probability = at(stack.points, model, p) ** 2 / mass + LEAST_PROBABILITY
                store(stack.probabilities, model, p, probability)
                if not layout.is_chain:
                    store(stack.log_weights, model, p, math.log(probability))


@step
def estimate_latent(layout: PointLayout, stack: Stack, n_models: int) -> None:
    """The M-step: each row of expected counts, divided by its sum."""
    k = layout.n_components
    for model in range(n_models):
        if not layout.is_chain:
            for j in range(k):
                store(stack.probabilities, model, j, stack.counts[model * k + j])
        for row in range(layout.n_latent // k):
            first = row * k
            mass = 0.0
            for p in range(first, first + k):
                mass += at(stack.probabilities, model, p)
            for p in range(first, first + k):
                store(stack.next_points, model, p, math.sqrt(at(stack.probabilities, model, p) / mass))
                store(stack.scales, model, p, ROOT_SCALE)
