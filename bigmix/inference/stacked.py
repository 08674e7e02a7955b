"""Whole EM steps of many small models of one form at once. Each model is a row of points, from its `to_vector`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.emissions.stacks import Stack, stack_like
from bigmix.inference.rows import Rows
from bigmix.kernels.hmm.stacked import LEAST_PROBABILITY, forward_backward
from bigmix.kernels.memory import Floats, Integers, aligned, lent, padded
from bigmix.kernels.normalise import normalise
from bigmix.kernels.simd import MAX_LANES
from bigmix.models import Model

# The responsibilities of the models that take a step together stay in the second-level cache.
_ENTRIES_AT_ONCE = 70_000
# Beyond these, the general recursions are as fast.
_MOST_STATES, _MOST_CHAIN_ENTRIES = 16, 400_000


class Step(NamedTuple):
    """Of each model."""

    log_likelihood: Floats
    occupancy: Floats
    images: Floats
    """The successors. One that the stack cannot estimate holds a NaN."""
    scales: Floats


class StackedSteps(ABC):
    def __init__(self, like: Model, stack: Stack, rows: Rows, tiles: Any) -> None:
        self._like, self._stack, self._k = like, stack, like.n_components
        self._tiles = [(replace(tile, values=aligned(tile.values)), aligned(rows.weights_of(tile))) for tile in tiles]
        self.n_at_once = max(1, _ENTRIES_AT_ONCE // (self._k * self._tiles[0][0].values.shape[1]))

    @abstractmethod
    def _expect(self, points: Floats) -> tuple[Floats, Floats]:
        """The E-step: it fills the stack's sums, and gives the likelihoods and the latent counts (models, rows, K)."""

    def _normalised(self, tile: Tile, log_weights: Floats, weights: Floats, of_shares: Floats) -> tuple[Floats, Floats]:
        shares = lent("shares", log_weights.size, weights.size)
        log_density = lent("log_density", len(log_weights), weights.size)
        self._stack.log_density(tile, shares)
        normalise(shares, log_weights.reshape(-1), of_shares, log_density)
        return shares, np.einsum("sn,n->s", log_density, weights[0])

    @np.errstate(all="ignore")
    def step(self, points: Floats) -> Step:
        self._stack.load(points)
        log_likelihood, counts = self._expect(points)
        images, scales = np.zeros((2, *points.shape))
        self._stack.estimate(images, scales)
        images[:, : counts[0].size] = np.sqrt(counts / counts.sum(axis=2, keepdims=True)).reshape(len(points), -1)
        scales[:, : counts[0].size] = 0.5
        return Step(log_likelihood, self._stack.statistics["counts"].reshape(-1, self._k), images, scales)

    @np.errstate(all="ignore")
    def point_of(self, latent: Floats, shares: Floats) -> Floats:
        """A latent process's vector, and then the emission's M-step from responsibilities (components, rows)."""
        self._stack.load(self._like.to_vector()[0][None])
        for tile, weights in self._tiles:
            weights = weights.repeat(self._k, axis=0)
            weights[:, : len(tile.rows)] *= shares.take(tile.rows, axis=1)
            self._stack.accumulate(tile, weights)
        images, scales = np.zeros((2, 1, len(self._like.to_vector()[0])))
        self._stack.estimate(images, scales)
        images[0, : len(latent)] = latent
        return images[0]


class _Mixtures(StackedSteps):
    def _expect(self, points: Floats) -> tuple[Floats, Floats]:
        squares = points[:, : self._k] ** 2
        log_weights, log_likelihood = np.log(squares / squares.sum(axis=1, keepdims=True)), 0.0
        for tile, weights in self._tiles:
            shares, totals = self._normalised(tile, log_weights, weights, weights)
            self._stack.accumulate(tile, shares)
            log_likelihood = totals + log_likelihood
        return log_likelihood, self._stack.statistics["counts"].reshape(-1, 1, self._k)  # type: ignore[return-value]


class _Chains(StackedSteps):
    def __init__(self, like: Model, stack: Stack, rows: Rows, edges: Integers) -> None:
        n, k = rows.n_rows, like.n_components
        super().__init__(like, stack, rows, [rows.tile(np.arange(n))[0]])
        self._sequences = edges, np.ones(n) if rows.weights is None else rows.weights
        self._is_real = aligned(np.sign(self._tiles[0][1]))
        steps, work = np.ones((n, padded(k, MAX_LANES))), np.zeros((3 * k + 3, padded(k, MAX_LANES)))
        self._buffers = aligned(steps), aligned(steps), np.empty((n, 1)), aligned(work)

    def _expect(self, points: Floats) -> tuple[Floats, Floats]:
        ((tile, weights),), k = self._tiles, self._k
        squares = points[:, : k * (k + 1)].reshape(-1, k + 1, k) ** 2
        chains = np.maximum(squares / squares.sum(axis=2, keepdims=True), LEAST_PROBABILITY)
        shares, log_likelihood = self._normalised(tile, np.zeros((len(points), k)), weights, self._is_real)
        for s, chain in enumerate(chains):
            own = shares[s * k : (s + 1) * k]
            log_likelihood[s] += forward_backward(own, tile.rows, *self._sequences, chain, *self._buffers)
        self._stack.accumulate(tile, shares)
        return log_likelihood, chains


def stacked_steps(like: Model, rows: Rows, edges: Integers | None, reg_covar: float) -> StackedSteps | None:
    """For models of this form, if they have a stack. `edges` cut the rows into an HMM's sequences."""
    k, stack = like.n_components, stack_like(like.emission, len(like.latent.to_vector()[0]), reg_covar)
    if stack is None or like.latent.settings:
        return None
    if edges is None:
        return _Mixtures(like, stack, rows, rows.tiles(like.emission))
    is_small = k <= _MOST_STATES and rows.n_rows * (rows.n_features + k) <= _MOST_CHAIN_ENTRIES
    return _Chains(like, stack, rows, edges) if is_small else None
