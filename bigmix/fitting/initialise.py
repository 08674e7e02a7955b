"""Starting models of several kinds, each made from a guess at the responsibilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Rules, Statistics
from bigmix.fitting import clusters
from bigmix.fitting.em import weight_scale
from bigmix.fitting.subsample import Sample
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.latent import LatentProcess


class Guess(NamedTuple):
    shares: Floats
    """Responsibilities, (components, rows)."""
    softness: float = 0.0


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
            weights = sample.rows.weights_of(tile).repeat(len(shares), axis=0)
            weights[:, : len(tile.rows)] *= shares[:, tile.rows]
            emission.accumulate(tile, weights, statistics)
        return statistics

    def blurred(self, sample: Sample, guess: Guess) -> tuple[LatentProcess, Floats]:
        """The process, and responsibilities for the emission, such that nothing starts collapsed or at zero."""
        factor, shares = weight_scale(sample.mean_weight), guess.shares
        weights = sample.observed_weights * factor
        masses = np.einsum("kn,n->k", shares, weights) + weights.sum() * 1e-12
        # In proportion to its own mass, or a rare cluster would be swamped.
        blur = max(guess.softness, 1e-4) * masses[:, None] / weights.sum()
        if sample.has_outlier.any():  # The least share of one would outweigh a whole cluster.
            is_ordinary = 2 * np.einsum("kn,n->k", shares, weights * sample.has_outlier) < masses
            blur = blur * is_ordinary[:, None] * ~sample.has_outlier
        latent = self.kind.latent_type.from_responsibilities(shares.T, weights, masses, sample.edges)
        return latent.replace(**self.latent_settings) if self.latent_settings else latent, (shares + blur) * factor

    def model_of(self, sample: Sample, guess: Guess) -> Model:
        """The M-step from a guess."""
        (latent, shares), emission, has_outliers = self.blurred(sample, guess), self.neutral, sample.has_outlier.any()
        statistics = self._statistics(emission, sample, shares)
        if has_outliers and (recentred := emission.recentred(statistics, Rules())):
            emission, statistics = recentred, self._statistics(recentred, sample, shares)
        emission = emission.updated(statistics, Rules())[0]
        return self.kind.of(latent, emission.softened() if has_outliers else emission).with_values(self.fixed)

    def untrained(self) -> Model:
        """Every component the same, and nothing impossible."""
        return self.kind.of(self.kind.latent_type.uniform(self.neutral.n_components), self.neutral.softened())

    def start(self, sample: Sample, number: int, rng: np.random.Generator) -> Guess:
        """Successive numbers vary the seeding, the softness and, for an HMM, how long states last."""
        k, points, weights = self.neutral.n_components, sample.points, sample.observed_weights / sample.mean_weight
        if self.fixed and number % 2 == 0:  # Fixed parameters may already tell the components apart.
            even = self.model_of(sample, Guess(np.full((k, len(weights)), 1 / k)))
            return Guess(sample.shares(even) + 0.01 * rng.random((k, len(weights))))
        window = 1 if sample.edges is None else min((1, 1, 5, 1, 25, 1, 200)[number % 7], len(weights) // (3 * k) + 1)
        if window > 1:
            points = clusters.extended(scipy.ndimage.uniform_filter1d(points[:-2], window))
        if number % 3 == 0:
            n_seeds = k if number % 2 else 2 * k
            seeds = clusters.spread_seeds(points, weights, n_seeds, 2 + int(np.log(k)), rng)
            centres, masses = clusters.lloyd(points, weights, seeds, 2)
            centres = clusters.lloyd(points, weights, clusters.merged(centres, masses, k), 1)[0]
        elif number % 3 == 1:
            centres = clusters.spread_seeds(points, weights, k, 1, rng)
        else:
            centres = points[:, clusters.draw(weights, k, rng)]
        softness = 0.2 if any(sample.vocabularies) else (0.0, 0.0, 0.0, 0.1)[number % 4]
        return Guess(clusters.members(points, centres), softness)
