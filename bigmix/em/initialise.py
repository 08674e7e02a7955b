"""Starting models of several kinds, each made from a guess at the responsibilities."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.em import clusters
from bigmix.em.em import weight_scale
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission, Rules, Statistics, Tile
from bigmix.emissions.base.optional import recentred_of
from bigmix.emissions.regression import most_slopes, regressions_in
from bigmix.emissions.support.effects import Effects
from bigmix.emissions.support.labelled import matched_guess
from bigmix.emissions.support.parts import tiles_of
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.latent import LatentProcess

_NEWTON_STEPS = 3
_MOST_SCORES = 64

# Successive starts go round these. An HMM's start clusters the moving averages of so many steps.
_WINDOWS = (1, 1, 5, 1, 25, 1, 200)
_SOFTNESS = (0.0, 0.0, 0.0, 0.1)
# Where a feature has few values, a cluster of rows may lack one, and EM would be slow to learn it.
_SOFTNESS_FOR_FEW_VALUES = 0.2
_LEAST_SOFTNESS = 1e-4


class Guess(NamedTuple):
    responsibilities: Floats
    """(components, rows)"""
    softness: float = 0.0
    """How far the responsibilities are blurred, so that each component gets a share of every row. See `blur_of`."""


def blur_of(masses: Floats, softness: Floats | float) -> Floats:
    """Give what is added to each component's responsibilities, so that nothing starts collapsed or at zero.

    It is in proportion to the component's mass, or a rare cluster would be swamped.
    """
    return np.maximum(softness, _LEAST_SOFTNESS) * (masses / masses.sum(axis=-1, keepdims=True) + 1e-12)


def _statistics(emission: Emission, sample: Sample, responsibilities: Floats) -> Statistics:
    statistics = emission.empty_statistics()
    for tile in sample.rows.tiles():
        weights = sample.rows.weights_of(tile).repeat(len(responsibilities), axis=0)
        weights[:, : len(tile.rows)] *= responsibilities[:, tile.rows]
        emission.accumulate(tile, weights, statistics)
    return statistics


def _stepped(emission: Emission, sample: Sample, responsibilities: Floats) -> Emission:
    successor, _ = emission.updated(_statistics(emission, sample, responsibilities), Rules())
    return successor


def _with_slopes(emission: Emission, sample: Sample, responsibilities: Floats) -> Emission:
    """Take a few Newton steps, if some slopes have no closed form."""
    if any(regression.traits.takes_bold_steps for regression, _ in regressions_in(emission)):
        for _ in range(_NEWTON_STEPS):
            emission = _stepped(emission, sample, responsibilities)
    return emission


def _centres(points: Floats, weights: Floats, k: int, number: int, rng: np.random.Generator) -> Floats:
    """Choose centres in the way of start `number`. The best ways come first, since a costly search may try no other."""
    if number < 3:
        return clusters.k_means(points, weights, k, 2 * k, rng)
    if number % 12 == 6:
        return clusters.k_means(points, weights, k, k, rng)
    if number % 3 == 0:
        return clusters.spread_seeds(points, weights, k, 1, rng)
    return points.take(clusters.draw(weights, k, rng), axis=1)


@dataclass(frozen=True)
class Initialiser:
    """Makes starting models of one form."""

    kind: type[Model]
    neutral: Emission
    """Equal components that roughly fit the data."""
    fixed: Mapping[str, ArrayLike]
    latent_settings: Mapping[str, str] = field(default_factory=dict)
    effects: Effects | None = None
    """The covariates of the latent process, with slopes of zero, if it has any."""

    def _in_form(self, latent: LatentProcess) -> LatentProcess:
        """Give a plain latent process the ties and the covariates of this form."""
        if self.latent_settings:
            latent = latent.replace(**self.latent_settings)
        return self.kind.latent_with(latent, self.effects)

    @cached_property
    def untrained(self) -> Model:
        """A model of this form in which every component is the same, and nothing is impossible."""
        latent = self.kind.latent_type.uniform(self.neutral.n_components)
        return self.kind.of(self._in_form(latent), self.neutral.softened())

    def _emission_from(self, sample: Sample, responsibilities: Floats, has_outliers: bool, rules: Rules) -> Emission:
        emission = self.neutral
        statistics = _statistics(emission, sample, responsibilities)
        if has_outliers:  # A component may lie so far from the neutral centre that its sums have no digits left.
            recentred = recentred_of(emission, statistics, rules)
            if recentred is not None:
                emission = recentred
                statistics = _statistics(emission, sample, responsibilities)
        emission, _ = emission.updated(statistics, rules)
        emission = _with_slopes(emission, sample, responsibilities)
        return emission.softened()  # A zero in a start would pass for one by design, which no prior lifts.

    def model_of(self, sample: Sample, guess: Guess, rounding: tuple[float, ...] = ()) -> Model:
        """Take the M-step from a guess, with the floors of the features' `rounding`."""
        factor = weight_scale(sample.mean_weight)
        weights = sample.observed_weights * factor
        responsibilities = matched_guess(self.neutral, sample.extras, weights, guess.responsibilities)
        masses = np.einsum("kn,n->k", responsibilities, weights) + weights.sum() * 1e-12
        latent = self.kind.latent_type.from_responsibilities(responsibilities.T, weights, masses, sample.edges)

        blur = blur_of(masses, guess.softness)[:, None]
        has_outliers = bool(sample.has_outlier.any())
        if has_outliers:  # The least part of an outlier would outweigh a whole cluster.
            outlying_masses = np.einsum("kn,n->k", responsibilities, weights * sample.has_outlier)
            is_ordinary = 2 * outlying_masses < masses
            blur = blur * is_ordinary[:, None] * ~sample.has_outlier
        rules = Rules(boldness=0.0, rounding=rounding)
        emission = self._emission_from(sample, (responsibilities + blur) * factor, has_outliers, rules)
        return self.kind.of(self._in_form(latent), emission).with_values(self.fixed)

    def with_residuals(self, sample: Sample) -> Sample:
        """Give the sample the residuals of one regression for all rows, or starts would tell summer from winter."""
        if not regressions_in(self.neutral):
            return sample
        responsibilities = ~sample.has_outlier[None] * weight_scale(sample.mean_weight)
        pooled = _stepped(self.neutral.take(np.zeros(1, np.int64)), sample, responsibilities)
        pooled = _with_slopes(pooled, sample, responsibilities)

        extras = {column: values.T for column, values in sample.extras.items()}
        whole = Tile(sample.values.T, np.arange(len(sample.values)), has_gaps=True, extras=extras)
        tiles = dict(tiles_of(pooled, whole))
        residuals = sample.values.copy()
        scores = []
        for regression, positions in regressions_in(pooled):
            unexplained = regression.residuals(tiles[regression])
            residuals[:, positions] = unexplained.values
            scores.append(unexplained.scores)
        return replace(sample, residuals=residuals, scores=np.hstack(scores)[:, :_MOST_SCORES])

    def _from_few_rows(self, sample: Sample, in_runs: bool, rng: np.random.Generator) -> Guess:
        """Put each component's regression through a few rows, which gives slopes that no clustering would."""
        k = self.neutral.n_components
        rows = np.flatnonzero(sample.observed_weights)
        n_coefficients = 2 + most_slopes(self.neutral) + self.neutral.n_features
        size = min(3 * n_coefficients, len(rows) // k + 1)
        memberships = np.zeros((k, len(sample.values)))
        for membership in memberships:
            if in_runs and sample.is_of_sequences:
                chosen = rows.take(rng.integers(len(rows)) + np.arange(2 * size), mode="wrap")
            else:
                chosen = rng.choice(rows, size)
            membership[chosen] = 1.0
        model = self.model_of(sample, Guess(memberships))
        softness = _SOFTNESS_FOR_FEW_VALUES if any(sample.vocabularies) else 0.0
        return Guess(sample.responsibilities(model), softness)

    def _from_fixed_values(self, sample: Sample, rng: np.random.Generator) -> Guess:
        """Guess from the fixed parameters, which may already tell the components apart. A little noise breaks ties."""
        shape = (self.neutral.n_components, len(sample.values))
        model = self.model_of(sample, Guess(np.full(shape, 1 / self.neutral.n_components)))
        return Guess(sample.responsibilities(model) + 0.01 * rng.random(shape))

    def _from_clusters(self, sample: Sample, number: int, rng: np.random.Generator) -> Guess:
        k = self.neutral.n_components
        points = sample.views[number // 2 % len(sample.views)]
        if sample.is_of_sequences:
            window = min(_WINDOWS[number % len(_WINDOWS)], len(sample.values) // (3 * k) + 1)
            if window > 1:
                moving_averages = scipy.ndimage.uniform_filter1d(clusters.coordinates_of(points), window)
                points = clusters.extended(moving_averages)
        centres = _centres(points, sample.observed_weights / sample.mean_weight, k, number, rng)

        softness = _SOFTNESS[number % len(_SOFTNESS)]
        if any(sample.vocabularies) or self.neutral.traits.starts_soft:
            softness = _SOFTNESS_FOR_FEW_VALUES
        return Guess(clusters.members(points, centres), softness)

    def start(self, sample: Sample, number: int, rng: np.random.Generator) -> Guess:
        """Make a guess. Successive numbers vary the seeding, the softness and, for an HMM, how long states last."""
        if sample.is_of_regression and number % 2 == 1:
            return self._from_few_rows(sample, in_runs=number % 4 == 1, rng=rng)
        if self.fixed and number % 2 == 0:
            return self._from_fixed_values(sample, rng)
        return self._from_clusters(sample, number, rng)
