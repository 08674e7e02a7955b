"""What an emission says of a few linear combinations of its features."""

from typing import NamedTuple, Self

import numpy as np

from bigmix.kernels.memory import Floats

N_DRAWS = 2000
"""From each component, where its shape is known only by simulation."""


class Marginal(NamedTuple):
    """The M parts of each of K components, seen along N pairs of directions. Most families have one part."""

    weights: Floats
    """(K, M)"""
    means: Floats
    """(K, M, N), along the first directions."""
    covariances: Floats
    """(K, M, N), between each first direction and its second."""

    @classmethod
    def of_one_part(cls, means: Floats, covariances: Floats) -> Self:
        return cls(np.ones((len(means), 1)), means[:, None], np.broadcast_to(covariances, means.shape)[:, None])

    def total_covariances(self, swapped: "Marginal") -> Floats:
        """(K, N): within the parts, plus between them. `swapped` has the two directions the other way round."""
        weights = self.weights[..., None]
        first, second = (each.means - (weights * each.means).sum(axis=1, keepdims=True) for each in (self, swapped))
        return (weights * (self.covariances + first * second)).sum(axis=1)
