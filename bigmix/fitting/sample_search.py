"""From the rows that one pass drew to the model that EM on the whole data starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigmix.em.alternatives import alternatives_to
from bigmix.em.em import EMSettings
from bigmix.em.initialise import Initialiser
from bigmix.em.noise_search import NoiseSearch
from bigmix.em.restarts import cost_per_row
from bigmix.em.rounding import rounding_of
from bigmix.em.schedule import best_of_restarts
from bigmix.em.subsample import WHOLE_ROWS, Reservoir, Sample
from bigmix.emissions.base import Emission, Form
from bigmix.emissions.covariance import has_matrix_per_component
from bigmix.emissions.noise import WithNoise
from bigmix.emissions.support.labelled import masked, unmasked
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.errors import BigmixError, ObservationError
from bigmix.fitting.covariates import Covariates
from bigmix.fitting.numbering import numbered_start
from bigmix.fitting.options import Options
from bigmix.models import MODEL_KINDS, Model
from bigmix.models.spec import ModelSpec
from bigmix.posterior.rows import Rows
from bigmix.schema import Feature

# The bounds of the reservoir, the rows that one pass draws.
_FEWEST_ROWS = 2000
_MOST_ROWS = 100_000
_MOST_VALUES = 2_500_000
# The fewest and the most rows of the small sample. An HMM's states may last for many windows.
_SMALL_ROWS = {"mixture": (3000, 12_000), "hmm": (25_000, 25_000)}
# The small sample has at least this many rows for each class.
_ROWS_PER_CLASS = 40
# The multiply-adds of one EM step on the large sample.
_LARGE_STEP = 6e8


def reservoir_size(n_features: int) -> int:
    """Choose how many rows the pass for the samples draws."""
    return max(min(_MOST_ROWS, _MOST_VALUES // n_features), _FEWEST_ROWS)


class Start(NamedTuple):
    """What the search on a sample hands to EM on the whole data."""

    model: Model
    alternatives: Sequence[Model] = ()
    """Models that the sample cannot tell from the best."""
    surrogate_size: int | None = None
    """The size of the sample that stands in for the data between passes, or None if the search saw all of it."""
    mismatches: Sequence[str] = ()
    """For the model and then each alternative, why its classes are not those of `align_to`; or an empty text."""


@dataclass(frozen=True)
class Search:
    """Restarts on samples of a reservoir. A small sample screens many starts, and a large one finishes the best.

    The reservoir's values, and so the models, have the reduced features of the preprocessing.
    """

    spec: ModelSpec
    features: Sequence[Feature]
    """The features of the data, before the preprocessing."""
    options: Options
    reservoir: Reservoir
    preprocessing: Preprocessing
    covariates: Covariates

    def start(self, form: Form) -> Start:
        """Run the restarts for one form, and return the best."""
        options = self.options
        small_size = self._small_size(form)
        small = self.reservoir.sample(small_size)
        initialiser = self._initialiser(small, form)

        affordable_size = _LARGE_STEP // cost_per_row(initialiser.neutral, small)
        large_size = int(np.clip(affordable_size, 2 * small_size, _MOST_ROWS))
        surrogate_size = None
        # A large sample that is not all of the data later stands in for it, and need be no more than a quarter.
        if not self.reservoir.is_all_in(large_size):
            large_size = int(min(large_size, max(self._n_rows / 4, small_size)))
            surrogate_size = large_size

        has_one_sample = small.is_whole or options.n_init == 1
        large = small if has_one_sample else self.reservoir.sample(large_size)
        if not _has_valid_values(large, initialiser.neutral):
            # The first pass over the data finds the value again, and can name its place.
            return Start(initialiser.untrained)
        small = initialiser.with_residuals(small)
        large = small if has_one_sample else initialiser.with_residuals(large)

        if options.noise:
            model = self._noise_search(initialiser).best(small, large)
        else:
            model = best_of_restarts(
                initialiser, small, large, self._n_rows, self.settings, options.seed, options.n_init
            )
        is_decided = options.noise or options.n_init == 1 or small.speaks_for(self._n_rows)
        alternatives = [] if is_decided else alternatives_to(model, initialiser, large, self.settings)
        numbered = [
            numbered_start(start, small, self.features, self.preprocessing, options) for start in (model, *alternatives)
        ]
        return Start(
            model=numbered[0].model,
            alternatives=[alternative.model for alternative in numbered[1:]],
            surrogate_size=surrogate_size,
            mismatches=[start.mismatch for start in numbered],
        )

    @cached_property
    def settings(self) -> EMSettings:
        """The settings of EM, with the rounding of the data."""
        return self.options.settings.with_rounding(rounding_of(self.reservoir.values, self.reservoir.weights))

    @cached_property
    def _n_rows(self) -> float:
        """An estimate of how many observed rows the whole data has."""
        return self.reservoir.n_rows(reservoir_size(self.reservoir.values.shape[1]))

    def _small_size(self, form: Form) -> int:
        """Take a tenth of the data, within bounds and enough for each class; or all, if that is not much more."""
        fewest, most = _SMALL_ROWS[self.spec.kind]
        wanted = max(self._n_rows / 10, fewest)
        if has_matrix_per_component(form.covariance_type):
            n_features = self.reservoir.values.shape[1]
            wanted = max(wanted, 4 * form.n_components * n_features)
        size = int(max(min(wanted, most), _ROWS_PER_CLASS * form.n_components))

        not_much_more = max(2 * size, WHOLE_ROWS)
        return size if self._n_rows > not_much_more else not_much_more

    def _initialiser(self, sample: Sample, form: Form) -> Initialiser:
        k = form.n_components
        effects = self.covariates.of_classes((k, k) if self.spec.kind == "hmm" else (k,))
        neutral = masked(self._neutral(sample, form), sample.extras)
        kind = MODEL_KINDS[self.spec.kind]
        return Initialiser(kind, neutral, self.options.fixed_values, self.options.latent_settings, effects)

    def _noise_search(self, initialiser: Initialiser) -> NoiseSearch:
        """Put the noise on the box of the data. The reservoir has the same, since it holds the extremes."""
        values = self.reservoir.values
        neutral = WithNoise(unmasked(initialiser.neutral), np.nanmin(values, axis=0), np.nanmax(values, axis=0))
        if neutral.has_no_width.any():
            feature = self.preprocessing.reduced(self.features)[int(neutral.has_no_width.argmax())]
            raise BigmixError(
                f"The feature {str(feature)!r} does not vary, so the box of the noise has no volume. Leave it out."
            )
        effects = self.covariates.of_classes((neutral.n_components,))
        return NoiseSearch(initialiser, neutral, effects, self.settings, self.options.seed, self.options.n_init)

    def _neutral(self, sample: Sample, form: Form) -> Emission:
        """Make an emission of equal components that roughly fits the sample, or say why none can be fitted."""
        features = self.preprocessing.reduced(self.features)
        without_values = np.flatnonzero(np.isnan(sample.values).all(axis=0)).tolist()
        empty = [features[i] for i in without_values]
        if empty:
            raise BigmixError(
                f"The feature {str(empty[0])!r} has no observed value. Leave it out, with variables or a selection."
            )
        if sample.edges is None and len(sample.values) < form.n_components:
            raise BigmixError(
                f"There are more components ({form.n_components}) "
                f"than distinct observations ({len(sample.values)}). Fit fewer."
            )
        neutral = self.spec.neutral(features, sample.without_outliers, self.reservoir.vocabularies, form)
        return self.covariates.regressed(neutral)


def _has_valid_values(sample: Sample, emission: Emission) -> bool:
    try:
        for tile in Rows([sample.values], sample.extras).tiles():
            emission.check(tile)
    except ObservationError:
        return False
    return True
