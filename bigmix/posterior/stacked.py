"""Whole EM steps of many small models of one form at once. Each model is a row of points, from its `to_vector`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from bigmix.constraints import Simplex
from bigmix.emissions.base import Tile
from bigmix.emissions.stacks import Stack, stack_type
from bigmix.kernels.hmm.stacked import forward_backward
from bigmix.kernels.memory import Floats, Integers, aligned, lent, padded
from bigmix.kernels.normalise import normalise
from bigmix.kernels.runs import from_roots
from bigmix.kernels.simd import MAX_LANES
from bigmix.models import Model
from bigmix.posterior.rows import Rows

# The responsibilities of the models that take a step together stay in the second-level cache.
_ENTRIES_AT_ONCE = 70_000
# Beyond these, the general recursions are as fast.
_MOST_STATES, _MOST_CHAIN_ENTRIES = 16, 400_000


class Batch:
    """The arrays of a step of some models. The successor of one that the stack cannot estimate holds a NaN."""

    def __init__(self, stack: Stack, points: Floats, k: int, n_latent: int) -> None:
        self.stack, self.points, self.totals = stack, points, np.empty(len(points))
        self.images, self.scales = self._outputs = np.empty((2, *points.shape))
        self.occupancy = stack.counts.reshape(-1, k)
        self.probabilities, self.logs = np.empty((len(points), n_latent)), np.zeros((len(points), k))
        self._roots, self._root_scales = self._outputs[:, :, :n_latent].reshape(2, len(points), -1, k, copy=False)

    def load(self) -> None:
        from_roots(self.points, self.logs.shape[1], self.probabilities, self.logs)
        self.stack.load()
        self.totals.fill(0.0)

    def shares(self, tile: Tile, weights: Floats, factors: Floats) -> Floats:
        """The responsibilities times `factors`. The likelihoods go to the totals."""
        shares, log_density = lent("shares", self.logs.size, weights.size), lent("sums", len(self.logs), weights.size)
        self.stack.log_density(tile, shares)
        normalise(shares, self.logs.reshape(-1), factors, log_density)
        self.totals += np.einsum("sn,xn->s", log_density, weights)
        return shares

    def estimate(self, latent_counts: Floats) -> None:
        self._outputs.fill(0.0)
        self.stack.estimate(self.images, self.scales)
        counts = latent_counts.reshape(self._roots.shape)
        np.sqrt(counts / np.add.reduce(counts, 2, keepdims=True), out=self._roots)
        self._root_scales.fill(Simplex.step)


class StackedSteps(ABC):
    """Callers put the models in the first rows of `points`."""

    def __init__(self, like: Model, rows: Rows, tiles: Iterable[Tile], reg_covar: float) -> None:
        self.like, self._k, self._origin = like, like.n_components, like.to_vector()[0]
        self._tiles = [(replace(tile, values=aligned(tile.values)), aligned(rows.weights_of(tile))) for tile in tiles]
        n_at_once = max(1, _ENTRIES_AT_ONCE // max(self._k * self._tiles[0][1].size, len(self._origin)))
        self.points = points = np.empty((n_at_once, len(self._origin)))
        k, kind, start = self._k, stack_type(like.emission), sum(getattr(like, n).size for n in like.dimensions)
        assert kind is not None
        self._batch = cache(lambda n: Batch(kind(like.emission, points[:n], start, reg_covar), points[:n], k, start))

    @abstractmethod
    def _expect(self, batch: Batch) -> Floats:
        """The E-step. It gives the expected counts of the latent process."""

    @abstractmethod
    def _guessed_counts(self, batch: Batch, shares: Floats) -> Floats: ...

    def step(self, n_models: int) -> Batch:
        batch = self._batch(n_models)
        batch.load()
        batch.estimate(self._expect(batch))
        return batch

    @np.errstate(all="ignore")
    def points_of(self, shares: Floats, blur: Floats) -> Floats:
        """The M-steps from responsibilities (models, classes, rows), to which the emissions add `blur`."""
        batch = self._batch(len(shares))
        batch.points[:] = self._origin
        batch.load()
        for tile, weights in self._tiles:
            own = lent("shares", blur.size, weights.size)
            own[:, : len(tile.rows)], own[:, len(tile.rows) :] = shares.reshape(len(own), -1).take(tile.rows, 1), 0.0
            own += blur.reshape(-1, 1)
            batch.stack.accumulate(tile, np.multiply(own, weights, out=own))
        batch.estimate(self._guessed_counts(batch, shares))
        return batch.images.copy()


class _Mixtures(StackedSteps):
    def _expect(self, batch: Batch) -> Floats:
        for tile, weights in self._tiles:
            batch.stack.accumulate(tile, batch.shares(tile, weights, weights))
        return batch.occupancy

    def _guessed_counts(self, batch: Batch, shares: Floats) -> Floats:
        return batch.occupancy


class _Chains(StackedSteps):
    def __init__(self, like: Model, rows: Rows, edges: Integers, reg_covar: float) -> None:
        n, k = rows.n_rows, like.n_components
        super().__init__(like, rows, [rows.tile(np.arange(n))[0]], reg_covar)
        ((tile, weights),), self._edges, self._weights = self._tiles, edges, np.zeros(n)
        self._weights[tile.rows] = weights[0, : len(tile.rows)]
        self._is_real = aligned(np.sign(weights))
        steps, work = np.ones((n, padded(k, MAX_LANES))), np.zeros((3 * k + 3, padded(k, MAX_LANES)))
        spans = np.column_stack([edges[:-1], np.append(0, tile.rows + 1)[tile.rows.searchsorted(edges[1:])]])
        self._layout = tile.rows, spans[spans[:, 1] > spans[:, 0]], np.ones(n) if rows.weights is None else rows.weights
        self._scratch = aligned(steps), aligned(steps), np.empty((n, 1)), aligned(work)

    def _expect(self, batch: Batch) -> Floats:
        ((tile, weights),), k = self._tiles, self._k
        shares = batch.shares(tile, weights, self._is_real)
        for s, chain in enumerate(batch.probabilities.reshape(-1, k + 1, k)):
            batch.totals[s] += forward_backward(shares[s * k : (s + 1) * k], *self._layout, chain, *self._scratch)
        batch.stack.accumulate(tile, shares)
        return batch.probabilities

    def _guessed_counts(self, batch: Batch, shares: Floats) -> Floats:
        guess, each = self.like.latent_type.from_responsibilities, zip(shares, batch.occupancy, strict=True)
        vectors = [guess(own.T, self._weights, masses, self._edges).to_vector()[0] for own, masses in each]
        return np.reshape(vectors, (-1, self._k)) ** 2


def stacked_steps(like: Model, rows: Rows, edges: Integers | None, reg_covar: float) -> StackedSteps | None:
    """For models of this form, if they have a stack. `edges` cut the rows into an HMM's sequences."""
    if stack_type(like.emission) is None or like.latent.settings or like.effects:
        return None
    if edges is None:
        return _Mixtures(like, rows, rows.tiles(like.emission), reg_covar)
    k = like.n_components
    is_small = k <= _MOST_STATES and rows.n_rows * (rows.n_features + k) <= _MOST_CHAIN_ENTRIES
    return _Chains(like, rows, edges, reg_covar) if is_small else None
