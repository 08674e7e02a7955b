"""From the rows that one pass drew to the model that EM on the whole data starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigmix.data.features import match_features
from bigmix.em.alternatives import alternatives_to
from bigmix.em.initialise import Initialiser
from bigmix.em.ordering import aligned_order, fresh_order
from bigmix.em.restarts import cost_per_row
from bigmix.em.schedule import best_of_restarts
from bigmix.em.subsample import WHOLE_ROWS, Reservoir, Sample
from bigmix.emissions.base import Emission, Form
from bigmix.emissions.preprocessing import Preprocessing
from bigmix.emissions.projected import with_preprocessing
from bigmix.errors import BigmixError, ObservationError
from bigmix.fitting.covariates import Covariates
from bigmix.fitting.options import Options
from bigmix.kernels.memory import Integers
from bigmix.models import MODEL_KINDS, Model
from bigmix.models.serialise import model_hash
from bigmix.models.spec import LABELS, ModelSpec
from bigmix.posterior.categories import recoded
from bigmix.posterior.rows import Rows
from bigmix.schema import Feature

_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 100_000, 2_500_000, 2000
# The least and the most, of the sample that restarts run on. An HMM's states may last for many windows.
_RESTART_ROWS = {"mixture": (3000, 12_000), "hmm": (25_000, 25_000)}
# The multiply-adds of one EM step on the large sample.
_LARGE_STEP = 6e8


def reservoir_size(n_features: int) -> int:
    return max(min(_MOST_ROWS, _MOST_VALUES // n_features), _FEWEST_ROWS)


def _suits(emission: Emission, sample: Sample) -> bool:
    try:
        for tile in Rows([sample.values], sample.extras).tiles():
            emission.check(tile)
    except ObservationError:
        return False
    return True


class Start(NamedTuple):
    """What the search on a sample hands to EM on the whole data."""

    model: Model
    alternatives: Sequence[Model] = ()
    """Models that the sample cannot tell from the best."""
    warnings: Sequence[str] = ()
    surrogate_size: int | None = None
    """The size of the sample that stands in for the data between passes, or None if the search saw all of it."""


@dataclass(frozen=True)
class Search:
    """The reservoir's values, and the models that start from it, are those after the preprocessing."""

    spec: ModelSpec
    features: Sequence[Feature]
    options: Options
    reservoir: Reservoir
    preprocessing: Preprocessing
    covariates: Covariates

    def _neutral(self, sample: Sample, form: Form) -> Emission:
        features = self.preprocessing.reduced(self.features)
        is_empty = np.isnan(sample.values).all(axis=0) & np.array([each != LABELS for each in features])
        for i in np.flatnonzero(is_empty)[:1]:
            raise BigmixError(
                f"The feature {str(features[i])!r} has no observed value. Leave it out, with variables or a selection."
            )
        if sample.edges is None and len(sample.values) < form.n_components:
            raise BigmixError(
                f"There are more components ({form.n_components}) "
                f"than distinct observations ({len(sample.values)}). Fit fewer."
            )
        neutral = self.spec.neutral(features, sample.without_outliers, self.reservoir.vocabularies, form)
        return self.covariates.regressed(neutral)

    def _order(self, emission: Emission, sample: Sample) -> Integers:
        earlier = self.options.align_to
        whole = with_preprocessing(emission, self.preprocessing)
        if earlier is None:
            return fresh_order(whole, self.features)
        columns = match_features(earlier.features, self.features)
        values = self.preprocessing.invert(sample.values)[:, columns]
        values = recoded(values, [whole.vocabularies[i] for i in columns], earlier.emission.vocabularies)
        return aligned_order(emission, sample, earlier.emission, values)

    def _numbered(self, model: Model, sample: Sample) -> Model:
        """Fixed values that tell components apart have numbered them already."""
        if self.features[-1] == LABELS:
            return model
        if self.options.align_to is None and not self.options.fixed_values:  # The finished fit is numbered.
            return model
        ordered, fixed = model.take(self._order(model.emission, sample)), self.options.fixed_values
        return model if fixed and model_hash(ordered.with_values(fixed)) != model_hash(ordered) else ordered

    @cached_property
    def _n_rows(self) -> float:
        return self.reservoir.n_rows(reservoir_size(self.reservoir.values.shape[1]))

    def _small_size(self, form: Form) -> int:
        """A tenth of the data within bounds, and enough for each class; or all of it, if that is not much more."""
        n_rows, (least, most), k = self._n_rows, _RESTART_ROWS[self.spec.kind], form.n_components
        for_covariances = 4 * k * self.reservoir.values.shape[1] * (form.covariance_type == "full")
        size = int(max(min(max(n_rows / 10, least, for_covariances), most), 40 * k))
        return size if n_rows > max(2 * size, WHOLE_ROWS) else max(2 * size, WHOLE_ROWS)

    def start(self, form: Form) -> Start:
        """Run the restarts for one form, and return the best."""
        n_rows, size = self._n_rows, self._small_size(form)
        small = self.reservoir.sample(size)
        kind, options = MODEL_KINDS[self.spec.kind], self.options
        effects = self.covariates.of_classes((form.n_components,) * (2 if self.spec.kind == "hmm" else 1))
        initialiser = Initialiser(
            kind, self._neutral(small, form), options.fixed_values, options.latent_settings, effects
        )
        large_size = int(np.clip(_LARGE_STEP // cost_per_row(initialiser.neutral, small), 2 * size, _MOST_ROWS))
        is_whole = self.reservoir.is_all_in(large_size)
        large_size = large_size if is_whole else int(min(large_size, max(n_rows / 4, size)))
        large = small if small.is_whole or options.n_init == 1 else self.reservoir.sample(large_size)
        if not _suits(initialiser.neutral, large):  # The first pass finds the value again, and can name its place.
            return Start(initialiser.untrained)
        is_one, small = large is small, initialiser.with_residuals(small)
        large = small if is_one else initialiser.with_residuals(large)
        model, warnings = best_of_restarts(
            initialiser, (small, large), n_rows, options.settings, options.seed, options.n_init
        )
        is_decided = options.n_init == 1 or small.speaks_for(n_rows)
        alternatives = [] if is_decided else alternatives_to(model, initialiser, large, options.settings)
        first, *others = (self._numbered(each, small) for each in (model, *alternatives))
        return Start(first, others, warnings, None if is_whole else large_size)
