"""The E-step of a stack of models on a sample, by the ordinary kernels for tiles."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bigmix.em.compiled.components import Components, components_of
from bigmix.em.compiled.layout import layout_for_tiles
from bigmix.em.compiled.rules import step_rules
from bigmix.em.em import EMSettings
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Tile
from bigmix.kernels.em import loop
from bigmix.kernels.em.stack import NO_PRIOR, POISSON
from bigmix.kernels.hmm.stacked import forward_backward
from bigmix.kernels.memory import Floats, Integers, aligned, lent, padded
from bigmix.kernels.normalise import normalise
from bigmix.kernels.simd import MAX_LANES
from bigmix.models import Model

# The responsibilities of the models that take a step together stay in the second-level cache.
_ENTRIES_AT_ONCE = 70_000
# Under a prior no rate starts at zero, where it would stay.
_LEAST_ROOT = 1e-30


class _WeightedTile(NamedTuple):
    tile: Tile
    weights: Floats
    """(1, columns); zero for padding."""


class StackEStep(ABC):
    """A sample's tiles, and a stack with room for `capacity` models of the same form as `like`."""

    def __init__(self, like: Model, sample: Sample, tiles: Iterable[Tile], settings: EMSettings) -> None:
        rows = sample.rows
        self.like = like
        self.layout = layout_for_tiles(like, settings.rules.reg_covar or 0.0)
        self.rules = step_rules(like, self.layout, settings, sample.mean_weight)
        self._origin = like.to_vector()[0]
        # The rows reuse their memory for the next tile, so each is copied.
        self._tiles = [
            _WeightedTile(replace(tile, values=aligned(tile.values)), aligned(rows.weights_of(tile))) for tile in tiles
        ]
        entries_of_model = max(like.n_components * self._tiles[0].weights.size, len(self._origin))
        self.capacity = max(1, _ENTRIES_AT_ONCE // entries_of_model)
        self.stack = loop.allocate_stack(self.layout, self.capacity, len(self._origin))
        self._views: dict[int, Components] = {}
        """The components of the first models of the stack, by the number of those models."""

    @abstractmethod
    def expect(self, n_models: int) -> None:
        """Take the E-step of the first models of the stack, which have been loaded."""

    @abstractmethod
    def _guess_latent_counts(self, responsibilities: Floats) -> None:
        """Put in the stack whatever the latent M-step needs beside the components' counts."""

    def _components(self, n_models: int) -> Components:
        if n_models not in self._views:
            self._views[n_models] = components_of(self.layout, self.stack, n_models)
        components = self._views[n_models]
        components.refresh()
        return components

    def _responsibilities(self, components: Components, n_models: int, part: _WeightedTile, factors: Floats) -> Floats:
        """Give a tile's responsibilities times `factors`, and add its log-likelihoods to the stack's."""
        responsibilities = lent("responsibilities", n_models * self.layout.n_components, part.weights.size)
        log_densities = lent("sums", n_models, part.weights.size)
        components.log_density(part.tile, responsibilities)
        normalise(responsibilities, self.stack.log_weights[:n_models].reshape(-1), factors, log_densities)
        self.stack.log_likelihoods[:n_models] += np.einsum("sn,xn->s", log_densities, part.weights)
        return responsibilities

    @np.errstate(all="ignore")
    def points_from(self, responsibilities: Floats, blur: Floats) -> Floats:
        """Take the M-steps from responsibilities (models, classes, rows), with no prior. The emissions add `blur`."""
        n_models = len(responsibilities)
        self.stack.points[:n_models] = self._origin
        loop.load_points(self.layout, self.stack, n_models)
        components = self._components(n_models)
        by_component = responsibilities.reshape(blur.size, -1)
        for tile, weights in self._tiles:
            blurred = lent("responsibilities", blur.size, weights.size)
            blurred[:, : len(tile.rows)] = by_component.take(tile.rows, axis=1)
            blurred[:, len(tile.rows) :] = 0.0
            blurred += blur.reshape(-1, 1)
            blurred *= weights
            components.accumulate(tile, blurred)
        self._guess_latent_counts(responsibilities)
        loop.estimate_points(self.layout, self.rules._replace(prior=NO_PRIOR), self.stack, n_models)
        points = self.stack.next_points[:n_models]
        if self.layout.family == POISSON and self.rules.prior != NO_PRIOR:
            return np.maximum(points, _LEAST_ROOT)
        return points.copy()


class _MixtureEStep(StackEStep):
    def expect(self, n_models: int) -> None:
        components = self._components(n_models)
        for part in self._tiles:
            components.accumulate(part.tile, self._responsibilities(components, n_models, part, part.weights))

    def _guess_latent_counts(self, responsibilities: Floats) -> None:
        """A mixture's weights need only the components' counts."""


class _ChainEStep(StackEStep):
    """The whole sample is one tile, since the recursions need all of a sequence."""

    def __init__(self, like: Model, sample: Sample, edges: Integers, settings: EMSettings) -> None:
        rows = sample.rows
        n_steps = rows.n_rows
        super().__init__(like, sample, [rows.tile(np.arange(n_steps))[0]], settings)
        tile, weights = self._tiles[0]
        self._edges = edges
        self._is_real_column = aligned(np.sign(weights))
        self._step_weights = np.ones(n_steps) if rows.weights is None else rows.weights
        self._observed_weights = np.zeros(n_steps)
        self._observed_weights[tile.rows] = weights[0, : len(tile.rows)]

        # The recursions run from the start of each sequence to its last observed step, if it has one.
        observed_ends = np.append(0, tile.rows + 1)[tile.rows.searchsorted(edges[1:])]
        spans = np.column_stack([edges[:-1], observed_ends])
        self._spans = spans[observed_ends > edges[:-1]]

        width = padded(like.n_components, MAX_LANES)
        self._emitted = aligned(np.ones((n_steps, width)))
        self._alpha = aligned(self._emitted)
        self._rescalings = np.empty((n_steps, 1))
        self._work = aligned(np.zeros((3 * like.n_components + 3, width)))

    def expect(self, n_models: int) -> None:
        k = self.layout.n_components
        part = self._tiles[0]
        components = self._components(n_models)
        responsibilities = self._responsibilities(components, n_models, part, self._is_real_column)
        # A chain is its start, and then the rows of its transitions. The kernel puts their expected counts there.
        chains = self.stack.probabilities.reshape(-1, k + 1, k)
        for model in range(n_models):
            self.stack.log_likelihoods[model] += forward_backward(
                responsibilities[model * k : (model + 1) * k],
                part.tile.rows,
                self._spans,
                self._step_weights,
                chains[model],
                self._emitted,
                self._alpha,
                self._rescalings,
                self._work,
            )
        components.accumulate(part.tile, responsibilities)

    def _guess_latent_counts(self, responsibilities: Floats) -> None:
        masses = self.stack.counts.reshape(-1, self.layout.n_components)
        for model, guess in enumerate(responsibilities):
            chain = self.like.latent_type.from_responsibilities(
                guess.T, self._observed_weights, masses[model], self._edges
            )
            roots, _ = chain.to_vector()  # A vector holds probabilities as their square roots.
            self.stack.probabilities[model] = roots**2


def e_step_on(sample: Sample, like: Model, settings: EMSettings) -> StackEStep:
    """Make the E-step of mixtures or of HMMs, as the sample is of rows or of sequences."""
    if sample.edges is None:
        return _MixtureEStep(like, sample, sample.rows.tiles(like.emission), settings)
    return _ChainEStep(like, sample, sample.edges, settings)
