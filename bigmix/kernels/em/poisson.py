"""The Poisson components of a stack. A point holds the square roots of their rates."""

import math

from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import as_routine
from bigmix.kernels.em.latent import ROOT_SCALE
from bigmix.kernels.em.stack import MODEL_PRIOR, NO_PRIOR, WEAK_PRIOR, PointLayout, Stack, StepRules
from bigmix.kernels.loads import at, store
from bigmix.kernels.priors import UNSEEN_OUTCOMES, WEAK_OUTCOMES
from bigmix.kernels.rates import LEAST_RATE, estimate_rates

_estimate_rates = as_routine(estimate_rates)


@bare_step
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


@bare_step
def anchor_poissons(layout: PointLayout, rules: StepRules, stack: Stack, model: int, total: float) -> None:
    """Anchor the prior on the sums of an E-step, whose counts sum to `total`: it imagines rows, and their events."""
    d = layout.n_features
    first_row = model * layout.n_components
    for i in range(d):
        n_events = 0.0
        for k in range(layout.n_components):
            n_events += at(stack.first, first_row + k, i)
        lacking = max(UNSEEN_OUTCOMES * rules.one_imagined - n_events, 0.0)
        pooled_rate = (n_events + lacking) / total
        for k in range(layout.n_components):
            row = first_row + k
            if rules.prior == MODEL_PRIOR:
                rows = rules.strength * rules.reference.shares[k]
                events = rows * at(rules.reference.means, k, i)
            else:
                rows = (
                    WEAK_OUTCOMES * rules.unit / max(pooled_rate, 1.0) if rules.prior == WEAK_PRIOR else rules.strength
                )
                events = rows * pooled_rate + lacking * stack.counts[row] / total
            store(stack.anchors.rows, row, i, rows)
            store(stack.anchors.targets, row, i, events if at(stack.means, row, i) > 0 else 0.0)


@bare_step
def poissons_penalty(layout: PointLayout, stack: Stack, model: int) -> float:
    """Give the log-likelihood of the imagined events, less that at their own rates."""
    penalty = 0.0
    for k in range(layout.n_components):
        row = model * layout.n_components + k
        for i in range(layout.n_features):
            expected = at(stack.anchors.rows, row, i) * at(stack.means, row, i)
            events = at(stack.anchors.targets, row, i)
            penalty += events - expected
            if events > 0:
                penalty += events * math.log(expected / events)
    return penalty


@bare_step
def _estimate_with_prior(layout: PointLayout, stack: Stack, row: int) -> None:
    """Replace a class's rates by their estimates. A feature with fewer imagined rows is missing in the rest."""
    n_imagined = 0.0
    for i in range(layout.n_features):
        n_imagined = max(n_imagined, at(stack.anchors.rows, row, i))
    for i in range(layout.n_features):
        n_missing = n_imagined - at(stack.anchors.rows, row, i)
        events = at(stack.first, row, i) + at(stack.anchors.targets, row, i) + n_missing * at(stack.means, row, i)
        store(stack.means, row, i, events / (stack.counts[row] + n_imagined))


@bare_step
def estimate_poissons(layout: PointLayout, rules: StepRules, stack: Stack, model: int) -> None:
    """The M-step of one model, from its sums to its next point."""
    d = layout.n_features
    first_row = model * layout.n_components
    if rules.prior == NO_PRIOR:
        _estimate_rates(stack.counts, stack.first, stack.means, first_row, first_row + layout.n_components)
    for k in range(layout.n_components):
        if rules.prior != NO_PRIOR:
            _estimate_with_prior(layout, stack, first_row + k)
        for i in range(d):
            place = layout.n_latent + k * d + i
            store(stack.next_points, model, place, math.sqrt(at(stack.means, first_row + k, i)))
            store(stack.scales, model, place, ROOT_SCALE)
