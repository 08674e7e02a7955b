"""Starting models of several kinds, each made from a guess at the responsibilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from bigmix.em import clusters
from bigmix.em.em import weight_scale
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission, Rules, Statistics, Tile
from bigmix.emissions.base.optional import recentred_of
from bigmix.emissions.effects import Effects
from bigmix.emissions.labelled import matched_guess
from bigmix.emissions.parts import tiles_of
from bigmix.emissions.regression import most_slopes, regressions_in
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.logit import with_optional_effects

_NEWTON_STEPS, _MOST_SCORES = 3, 64


class Guess(NamedTuple):
    responsibilities: Floats
    """Responsibilities, (components, rows)."""
    softness: float = 0.0


def blur_of(masses: Floats, softness: Any) -> Floats:
    """What is added to each component's shares, so that nothing starts collapsed or at zero.

    It is in proportion to the component's own mass, or a rare cluster would be swamped.
    """
    return np.maximum(softness, 1e-4) * (masses / masses.sum(axis=-1, keepdims=True) + 1e-12)


@dataclass(frozen=True)
class Initialiser:
    """Makes models of one form."""

    kind: type[Model]
    neutral: Emission
    fixed: Mapping[str, Any]
    latent_settings: Mapping[str, str] = field(default_factory=dict)
    effects: Effects | None = None
    """Of the latent process, with slopes of zero."""

    def _statistics(self, emission: Emission, sample: Sample, shares: Floats) -> Statistics:
        statistics = emission.empty_statistics()
        for tile in sample.rows.tiles():
            weights = sample.rows.weights_of(tile).repeat(len(shares), axis=0)
            weights[:, : len(tile.rows)] *= shares[:, tile.rows]
            emission.accumulate(tile, weights, statistics)
        return statistics

    def _with_slopes(self, emission: Emission, sample: Sample, shares: Floats) -> Emission:
        """Where they have no closed form."""
        for _ in range(_NEWTON_STEPS * any(part.traits.takes_bold_steps for part, _ in regressions_in(emission))):
            emission = emission.updated(self._statistics(emission, sample, shares), Rules())[0]
        return emission

    def model_of(self, sample: Sample, guess: Guess) -> Model:
        """The M-step from a guess."""
        factor, has_outliers = weight_scale(sample.mean_weight), sample.has_outlier.any()
        weights = sample.observed_weights * factor
        matched = matched_guess(self.neutral, sample.extras, weights, guess.responsibilities)
        guess = guess._replace(responsibilities=matched)
        masses = np.einsum("kn,n->k", guess.responsibilities, weights) + weights.sum() * 1e-12
        blur = blur_of(masses, guess.softness)[:, None]
        if has_outliers:  # The least share of one would outweigh a whole cluster.
            is_ordinary = 2 * np.einsum("kn,n->k", guess.responsibilities, weights * sample.has_outlier) < masses
            blur = blur * is_ordinary[:, None] * ~sample.has_outlier
        latent = self.kind.latent_type.from_responsibilities(guess.responsibilities.T, weights, masses, sample.edges)
        latent = latent.replace(**self.latent_settings) if self.latent_settings else latent
        latent = with_optional_effects(latent, self.effects)
        emission, shares = self.neutral, (guess.responsibilities + blur) * factor
        statistics = self._statistics(emission, sample, shares)
        if has_outliers and (recentred := recentred_of(emission, statistics, Rules())):
            emission, statistics = recentred, self._statistics(recentred, sample, shares)
        emission = self._with_slopes(emission.updated(statistics, Rules(boldness=0.0))[0], sample, shares)
        return self.kind.of(latent, emission.softened() if has_outliers else emission).with_values(self.fixed)

    @cached_property
    def untrained(self) -> Model:
        """Every component the same, and nothing impossible."""
        latent = self.kind.latent_type.uniform(self.neutral.n_components)
        if self.latent_settings:
            latent = latent.replace(**self.latent_settings)
        return self.kind.of(with_optional_effects(latent, self.effects), self.neutral.softened())

    def with_residuals(self, sample: Sample) -> Sample:
        """Of one regression for all rows. Without it, starts would tell summer from winter."""
        if not regressions_in(self.neutral):
            return sample
        pooled, n = self.neutral.take(np.zeros(1, np.int64)), len(sample.values)
        shares = ~sample.has_outlier[None] * weight_scale(sample.mean_weight)
        pooled = pooled.updated(self._statistics(pooled, sample, shares), Rules())[0]
        pooled = self._with_slopes(pooled, sample, shares)
        residuals, scores = sample.values.copy(), []
        extras, rows = {name: column.T for name, column in sample.extras.items()}, np.arange(n)
        tiles = dict(tiles_of(pooled, Tile(sample.values.T, rows, True, extras=extras)))
        for regression, positions in regressions_in(pooled):
            unexplained = regression.residuals(tiles[regression])
            residuals[:, positions] = unexplained.values
            scores.append(unexplained.scores)
        return replace(sample, residuals=residuals, scores=np.hstack(scores)[:, :_MOST_SCORES])

    def _from_few_rows(self, sample: Sample, in_runs: bool, rng: np.random.Generator) -> Guess:
        """Each regression goes through a few rows of its own, which gives slopes that no clustering would."""
        rows = np.flatnonzero(sample.observed_weights)
        shares = np.zeros((self.neutral.n_components, len(sample.values)))
        size = min(3 * (2 + most_slopes(self.neutral) + self.neutral.n_features), len(rows) // len(shares) + 1)
        for own in shares:
            if in_runs and sample.edges is not None:
                own[rows.take(rng.integers(len(rows)) + np.arange(2 * size), mode="wrap")] = 1.0
            else:
                own[rng.choice(rows, size)] = 1.0
        return Guess(sample.responsibilities(self.model_of(sample, Guess(shares))), 0.2 * any(sample.vocabularies))

    def start(self, sample: Sample, number: int, rng: np.random.Generator) -> Guess:
        """Successive numbers vary the seeding, the softness and, for an HMM, how long states last."""
        k, weights = self.neutral.n_components, sample.observed_weights / sample.mean_weight
        if sample.scores is not None and number % 2:
            return self._from_few_rows(sample, number % 4 == 1, rng)
        points = sample.views[number // 2 % len(sample.views)]
        if self.fixed and number % 2 == 0:  # Fixed parameters may already tell the components apart.
            even = self.model_of(sample, Guess(np.full((k, len(weights)), 1 / k)))
            return Guess(sample.responsibilities(even) + 0.01 * rng.random((k, len(weights))))
        window = 1 if sample.edges is None else min((1, 1, 5, 1, 25, 1, 200)[number % 7], len(weights) // (3 * k) + 1)
        if window > 1:
            points = clusters.extended(scipy.ndimage.uniform_filter1d(points[:-2], window))
        if number < 3 or number % 12 == 6:  # The best kinds come first, since a costly search may try no other.
            centres = clusters.k_means(points, weights, k, 2 * k if number < 3 else k, rng)
        elif number % 3 == 0:
            centres = clusters.spread_seeds(points, weights, k, 1, rng)
        else:
            centres = points.take(clusters.draw(weights, k, rng), 1)
        softness = (
            0.2 if any(sample.vocabularies) or self.neutral.traits.starts_soft else (0.0, 0.0, 0.0, 0.1)[number % 4]
        )
        return Guess(clusters.members(points, centres), softness)
