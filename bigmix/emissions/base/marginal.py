"""What an emission says of a few linear combinations of its features."""

from typing import NamedTuple, Self

import numpy as np

from bigmix.kernels.memory import Floats

N_DRAWS = 2000
"""The number of draws from each component, where its shape is known only by simulation."""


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
        """Build it from `means` and `covariances` of shape (K, N)."""
        weights = np.ones((len(means), 1))
        return cls(weights, means[:, None], np.broadcast_to(covariances, means.shape)[:, None])

    def total_covariances(self, swapped: "Marginal") -> Floats:
        """Add the covariance within the parts to that between them, (K, N).

        `swapped` is the same marginal with the two directions the other way round.
        """
        weights = self.weights[..., None]
        first = self.means - (weights * self.means).sum(axis=1, keepdims=True)
        second = swapped.means - (weights * swapped.means).sum(axis=1, keepdims=True)
        return (weights * (self.covariances + first * second)).sum(axis=1)
