"""Starting models of several kinds, each made from a guess at the responsibilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Rules, Statistics
from bigmix.fitting.em import weight_scale
from bigmix.fitting.subsample import Sample
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Model


def _distances(points: Floats, centres: Floats) -> Floats:
    """Squared, (points, centres)."""
    products = np.einsum("nd,kd->nk", points, -2 * centres, optimize=True)
    return np.maximum(products + (centres**2).sum(axis=1) + np.einsum("nd,nd->n", points, points)[:, None], 0.0)


def _draw(chances: Floats, count: int, rng: np.random.Generator) -> Integers:
    sums = np.cumsum(chances)
    return np.minimum(np.searchsorted(sums, rng.random(count) * sums[-1], side="right"), len(sums) - 1)


def _spread_seeds(points: Floats, weights: Floats, k: int, n_tries: int, rng: np.random.Generator) -> Floats:
    """k-means++, keeping the best of `n_tries` for each seed."""
    nearest = np.full(len(points), np.inf)
    seeds: list[int] = []
    for _ in range(k):
        chances = weights * nearest if seeds and (weights * nearest).any() else weights
        tries = _draw(chances, n_tries if seeds else 1, rng)
        reached = np.minimum(_distances(points, points[tries]), nearest[:, None])
        best = np.einsum("n,nk->k", weights, reached).argmin()
        nearest = reached[:, best]
        seeds.append(tries[best])
    return points[seeds]


def _clusters(points: Floats, weights: Floats, centres: Floats, n_rounds: int) -> Floats:
    """Hard responsibilities, after some rounds of k-means."""
    for _ in range(n_rounds + 1):
        members = np.eye(len(centres))[_distances(points, centres).argmin(axis=1)]
        masses = np.einsum("n,nk->k", weights, members)[:, None]
        sums = np.einsum("nk,nd->kd", members * weights[:, None], points, optimize=True)
        centres = np.divide(sums, masses, out=centres.copy(), where=masses > 0)
    return members


@dataclass(frozen=True)
class Initialiser:
    """Makes models of one form."""

    kind: type[Model]
    neutral: Emission
    fixed: Mapping[str, Any]
    latent_settings: Mapping[str, str] = field(default_factory=dict)

    def _statistics(self, emission: Emission, sample: Sample, shares: Floats) -> Statistics:
        statistics = emission.empty_statistics()
        for tile in sample.rows.tiles():
            weights = sample.rows.weights_of(tile).repeat(shares.shape[1], axis=0)
            weights[:, : len(tile.rows)] *= shares[tile.rows].T
            emission.accumulate(tile, weights, statistics)
        return statistics

    def model_of(self, sample: Sample, shares: Floats, softness: float = 0.0) -> Model:
        """The M-step from responsibilities (rows, components), blurred so that nothing starts collapsed or at zero."""
        factor = weight_scale(sample.weights.mean())
        weights, has_outliers = sample.observed_weights * factor, sample.has_outlier.any()
        masses = np.einsum("n,nk->k", weights, shares) + weights.sum() * 1e-12
        # In proportion to its own mass, or a rare cluster would be swamped.
        blur = max(softness, 1e-4) * masses / weights.sum()
        if has_outliers:  # The least share of one would outweigh a whole cluster.
            is_ordinary = 2 * np.einsum("n,nk->k", weights * sample.has_outlier, shares) < masses
            blur = blur * is_ordinary * ~sample.has_outlier[:, None]
        emission, shares_now = self.neutral, (shares + blur) * factor
        statistics = self._statistics(emission, sample, shares_now)
        if has_outliers and (recentred := emission.recentred(statistics, Rules())):
            emission, statistics = recentred, self._statistics(recentred, sample, shares_now)
        emission = emission.updated(statistics, Rules())[0]
        latent = self.kind.latent_type.from_responsibilities(shares, weights, masses, sample.edges)
        latent = latent.replace(**self.latent_settings) if self.latent_settings else latent
        return self.kind.of(latent, emission.softened() if has_outliers else emission).with_values(self.fixed)

    def untrained(self) -> Model:
        """Every component the same, and nothing impossible."""
        return self.kind.of(self.kind.latent_type.uniform(self.neutral.n_components), self.neutral.softened())

    def start(self, sample: Sample, number: int, rng: np.random.Generator) -> Model:
        """Successive numbers vary the seeding, the softness and, for an HMM, how long states last."""
        k, points, weights = self.neutral.n_components, sample.points, sample.observed_weights
        if self.fixed and number % 2 == 0:  # Fixed parameters may already tell the components apart.
            even = self.model_of(sample, np.full((len(points), k), 1 / k))
            return self.model_of(sample, sample.shares(even) + 0.01 * rng.random((len(points), k)))
        window = 1 if sample.edges is None else min((1, 1, 5, 1, 25, 1, 200)[number % 7], len(points) // (3 * k) + 1)
        if window > 1:
            points = scipy.ndimage.uniform_filter1d(points, window, axis=0)
        if number % 3 == 2:
            centres, n_rounds = points[_draw(weights, k, rng)], 0
        else:
            n_tries, n_rounds = (2 + int(np.log(k)), 3) if number % 3 == 0 else (1, 0)
            centres = _spread_seeds(points, weights, k, n_tries, rng)
        softness = 0.2 if any(sample.vocabularies) else (0.0, 0.0, 0.0, 0.1)[number % 4]
        return self.model_of(sample, _clusters(points, weights, centres, n_rounds), softness)
