"""The latent process of a stack. A point begins with the square roots of one or more rows of K probabilities."""

import math

from bigmix.kernels.bare import bare_step
from bigmix.kernels.em.stack import MODEL_PRIOR, NO_PRIOR, WEAK_PRIOR, PointLayout, Stack, StepRules
from bigmix.kernels.loads import add_to, at, store
from bigmix.kernels.priors import WEAK_ROWS

LEAST_PROBABILITY = 1e-60
"""This is added to every probability, so that nothing is impossible and no recursion needs logs."""
ROOT_SCALE = 0.5
"""A large step of a square root, as `constraints.NonNegative` has it."""


@bare_step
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


@bare_step
def _anchor_like_model(layout: PointLayout, rules: StepRules, stack: Stack, model: int, total: float) -> None:
    k = layout.n_components
    first_weight = rules.strength
    if layout.is_chain:
        n_sequences = 0.0
        for j in range(k):
            n_sequences += at(stack.probabilities, model, j)
        first_weight = max(rules.one_imagined, rules.strength * n_sequences / total)
    for row in range(layout.n_latent // k):
        weight = rules.strength * rules.reference.shares[row - 1] if row else first_weight
        for p in range(row * k, row * k + k):
            store(stack.anchors.outcomes, model, p, weight * rules.reference.probabilities[p])


@bare_step
def _anchor_chain(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> None:
    """Imagine first states, and moves, by each state's share of the data's steps."""
    k = layout.n_components
    outcomes = stack.anchors.outcomes
    weak_rows = WEAK_ROWS * rules.unit
    total = 0.0
    for j in range(k):
        visits = weak_rows
        for row in range(k + 1):
            visits += at(stack.probabilities, model, row * k + j)
        store(outcomes, model, j, visits)
        total += visits
    for j in range(k):
        share = at(outcomes, model, j) / total
        store(outcomes, model, j, rules.one_imagined * share)
        for row in range(1, k + 1):
            store(outcomes, model, row * k + j, weak_rows / k if rules.prior == WEAK_PRIOR else rules.strength * share)


@bare_step
def anchor_latent(layout: PointLayout, rules: StepRules, stack: Stack, model: int, total: float) -> None:
    """Anchor the prior on the counts of an E-step, which sum to `total`."""
    if rules.prior == MODEL_PRIOR:
        _anchor_like_model(layout, rules, stack, model, total)
    elif layout.is_chain:
        _anchor_chain(layout, rules, stack, model)
    else:
        of_each_class = WEAK_ROWS * rules.unit if rules.prior == WEAK_PRIOR else rules.strength
        for j in range(layout.n_components):
            store(stack.anchors.outcomes, model, j, of_each_class)


@bare_step
def latent_penalty(layout: PointLayout, stack: Stack, model: int) -> float:
    """Give the log-likelihood of the imagined outcomes, less that at their own shares."""
    k = layout.n_components
    penalty = 0.0
    for row in range(layout.n_latent // k):
        mass = 0.0
        total = 0.0
        for p in range(row * k, row * k + k):
            mass += at(stack.points, model, p) ** 2
            total += at(stack.anchors.outcomes, model, p)
        for p in range(row * k, row * k + k):
            count = at(stack.anchors.outcomes, model, p)
            if count > 0:
                probability = at(stack.points, model, p) ** 2 / mass + LEAST_PROBABILITY
                penalty += count * math.log(probability * total / count)
    return penalty


@bare_step
def estimate_latent(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> None:
    """The M-step of one model: each row of expected and imagined counts, divided by its sum."""
    k = layout.n_components
    if not layout.is_chain:
        for j in range(k):
            store(stack.probabilities, model, j, stack.counts[model * k + j])
    if rules.prior != NO_PRIOR:
        for p in range(layout.n_latent):
            add_to(stack.probabilities, model, p, at(stack.anchors.outcomes, model, p))
    for row in range(layout.n_latent // k):
        first = row * k
        mass = 0.0
        for p in range(first, first + k):
            mass += at(stack.probabilities, model, p)
        for p in range(first, first + k):
            store(stack.next_points, model, p, math.sqrt(at(stack.probabilities, model, p) / mass))
            store(stack.scales, model, p, ROOT_SCALE)
