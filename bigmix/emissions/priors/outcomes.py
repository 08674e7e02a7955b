"""Imagined outcomes of a choice, such as a category, a truth value, or whether an amount is zero."""

import numpy as np

from bigmix.kernels.memory import Floats
from bigmix.kernels.priors import UNSEEN_OUTCOMES
from bigmix.parameters import log_of, ratio


def pooled_outcomes(counts: Floats, n_rows: float, unit: float) -> Floats:
    """Imagine `n_rows` outcomes for each class, at the pooled shares of `counts` (classes, ..., outcomes).

    An outcome that no class has seen gets the same small probability in all, so that it says nothing of the class.
    `unit` is the weight of one observation.
    """
    totals = counts.sum(axis=0)
    n_unseen = (totals < UNSEEN_OUTCOMES * unit).sum(axis=-1, keepdims=True)
    lacking = np.maximum(UNSEEN_OUTCOMES * unit / np.maximum(n_unseen, 1) - totals, 0.0)
    filled = totals + lacking
    shares = filled / filled.sum(axis=-1, keepdims=True)

    sizes = counts.sum(axis=-1, keepdims=True)
    return n_rows * shares + lacking * ratio(sizes, sizes.sum(axis=0))


def unit_of_strength(strength: float) -> float:
    """Give the weight of one observation, as a prior of this strength takes it where it must suppose the unseen."""
    return min(strength, 1.0)


def with_complement(probabilities: Floats) -> Floats:
    """Put each probability and one less it along a new last axis."""
    return np.stack([probabilities, 1 - probabilities], axis=-1)


def penalty_at_logs(counts: Floats, log_probabilities: Floats) -> float:
    """Give the log-likelihood of outcomes that are counted along the last axis, less that at their own shares."""
    is_counted = counts > 0
    totals = counts.sum(axis=-1, keepdims=True).repeat(counts.shape[-1], axis=-1)
    counted = counts[is_counted]
    return float(counted @ (log_probabilities[is_counted] - np.log(counted) + np.log(totals[is_counted])))


def penalty_of(counts: Floats, probabilities: Floats) -> float:
    """Give the same for plain probabilities."""
    return penalty_at_logs(counts, log_of(probabilities))
