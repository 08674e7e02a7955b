"""Twins: two classes with the same distribution, which are really one."""

from functools import cache

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import sort_keys_of
from bigmix.emissions.noise import without_noise
from bigmix.kernels.memory import Floats
from bigmix.models import HMM, Model

TWIN_DISTANCE = 0.02
"""Two components are the same if they differ by less than this share of a large step."""


def twins_in(emission: Emission) -> tuple[int, int] | None:
    """Find two components that are the same, if there are any."""
    emission = without_noise(emission)
    keys = sort_keys_of(emission)
    if len(keys) < 2:
        return None

    @cache
    def vector_of(k: int) -> tuple[Floats, Floats]:
        return emission.take(np.array([k])).to_vector()

    # Building a component is dear, so only those with close means are compared in full.
    widths = emission.vector_scales().get("means", np.zeros(0))
    reach = np.abs(keys).max(axis=0)
    if np.shape(widths) == keys.shape:
        reach = reach + widths.max(axis=0)
    for first in range(len(keys) - 1):
        is_near = (np.abs(keys[first + 1 :] - keys[first]) <= TWIN_DISTANCE * reach).all(axis=1)
        for second in (first + 1 + np.flatnonzero(is_near)).tolist():
            point, scales = vector_of(first)
            other, _ = vector_of(second)
            if (np.abs(point - other) < TWIN_DISTANCE * scales).all():
                return first, second
    return None


def _differ_in_moves(model: Model, first: int, second: int) -> bool:
    """Whether two states lead to the others at different rates, so that a chain can use both."""
    if not isinstance(model, HMM):
        return False
    moves = np.delete(model.transition[[first, second]], [first, second], axis=1)
    return bool((np.ptp(np.sqrt(moves), axis=0) > TWIN_DISTANCE).any())


def has_idle_twin(model: Model) -> bool:
    """Whether a class could be merged with its twin at no loss."""
    twins = twins_in(model.emission)
    return twins is not None and not _differ_in_moves(model, *twins)


def twin_warnings(model: Model) -> list[str]:
    """Give the warning about a model's twins, if it has any."""
    twins = twins_in(model.emission)
    if twins is None:
        return []
    noun = model.class_dim
    same = f"{noun.capitalize()}s {twins[0]} and {twins[1]} have the same distribution"
    if _differ_in_moves(model, *twins):
        return [f"{same}, and differ only in their moves. Take them as one regime, or fit fewer {noun}s."]
    return [f"{same}, so the data does not tell them apart. Fit fewer {noun}s."]
