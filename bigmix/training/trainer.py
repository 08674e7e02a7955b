"""From data to fits: a pass for the moments if they are needed, one for the sample, the race, then EM."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigmix.chunked.moments import moments
from bigmix.chunked.sampling import draw_pool, recoded
from bigmix.emissions.contract import Emission, Form
from bigmix.emissions.projected import Projected, Projection
from bigmix.errors import BigmixError, listing
from bigmix.fitting.acceleration import Accelerated
from bigmix.fitting.em import NO_OBSERVATIONS, Ascent, passes
from bigmix.fitting.fit import Fit, outcome
from bigmix.fitting.labels import aligned_order, fresh_order
from bigmix.fitting.race import cost_per_row, race
from bigmix.fitting.sample import Pool, Sample
from bigmix.fitting.starts import Starter
from bigmix.labelled.blank import Blank
from bigmix.labelled.features import match_features
from bigmix.labelled.observations import Observations
from bigmix.labelled.scoring import passes_over
from bigmix.models import Model
from bigmix.models.encoding import model_hash
from bigmix.models.rows import Rows
from bigmix.parameters import names_of
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.identity import fingerprint
from bigmix.training.options import Callback, Options
from bigmix.training.reduction import Reduction

_POOL_ROWS, _POOL_VALUES = 100_000, 2_500_000
_RACE_ROWS = {"mixture": 12_000, "hmm": 25_000}
# The multiply-adds of one EM step on the large sample.
_LARGE_STEP = 6e8


@dataclass(frozen=True)
class Trainer:
    """Fits one model for each of `forms`, sharing every read; or, with none, refines `subject`."""

    subject: Model | Blank
    observations: Observations
    options: Options
    forms: Sequence[Form] = ()

    def __post_init__(self) -> None:
        options = self.options
        if isinstance(self.subject, Blank):
            self._reduction  # noqa: B018  It checks its options.
            if options.settings.rules.fixed and not options.fixed_values:
                raise BigmixError("A fresh fit has no values to hold. Give fixed as {name: values}, or use refine.")
            if options.align_to is not None:
                match_features(options.align_to.features, self.observations.features)

    @property
    def kind(self) -> str:
        return self.subject.kind

    @property
    def _reduction(self) -> Reduction:
        assert isinstance(self.subject, Blank)
        features = self.observations.features
        is_real = [family.is_continuous for family in self.subject.families(features)]
        return Reduction(features, is_real, self.options.standardize, self.options.pca)

    def fingerprint(self) -> str | None:
        subject = model_hash(self.subject) if isinstance(self.subject, Model) else asdict(self.subject)
        options = {**vars(self.options), "align_to": self.options.align_to and model_hash(self.options.align_to)}
        options["fixed"] = {
            name: np.asarray(self.options.fixed_values.get(name)).tolist() for name in self.options.settings.rules.fixed
        }
        facts = subject, asdict(self.observations.schema), list(map(asdict, self.forms)), options
        return fingerprint(self.observations.source.inputs, facts)

    def _neutral(self, pool: Pool, sample: Sample, form: Form, projection: Projection | None) -> Emission:
        assert isinstance(self.subject, Blank)
        features = self.observations.features
        features = projection.reduced(features, lambda first, _: first) if projection else features
        for i in np.flatnonzero(np.isnan(sample.values).all(axis=0))[:1]:
            raise BigmixError(
                f"The feature {str(features[i])!r} has no observed value. Leave it out, with variables or a selection."
            )
        if sample.edges is None and len(sample.values) < form.n_components:
            raise BigmixError(
                f"There are more components ({form.n_components}) "
                f"than distinct observations ({len(sample.values)}). Fit fewer."
            )
        return self.subject.neutral(features, sample.values, pool.vocabularies, form)

    def _order(self, emission: Emission, sample: Sample, projection: Projection | None) -> Any:
        earlier, features = self.options.align_to, self.observations.features
        whole = Projected.of(emission, projection) if projection else emission
        if earlier is None:
            return np.arange(emission.n_components) if self.options.fixed_values else fresh_order(whole, features)
        columns = match_features(earlier.features, features)
        values = (projection.invert(sample.values) if projection else sample.values)[:, columns]
        values = recoded(values, [whole.vocabularies[i] for i in columns], earlier.emission.vocabularies)
        return aligned_order(emission, sample.values, sample.weights, earlier.emission, values)

    def _start(self, pool: Pool, form: Form, projection: Projection | None) -> tuple[Model, list[str], int]:
        """The race's winner, its warnings, and the size of the sample that is to guide it."""
        size = max(_RACE_ROWS[self.kind], 40 * form.n_components)
        small = pool.sample(size)
        starter = Starter(self._neutral(pool, small, form, projection), self.options.fixed_values)
        cost = cost_per_row(
            form.n_components, starter.neutral.n_parameters + form.n_components**2 * (self.kind == "hmm")
        )
        large_size = int(np.clip(_LARGE_STEP // cost, 2 * size, _POOL_ROWS))
        large = small if small.is_whole else pool.sample(large_size)
        for tile in Rows([large.values]).tiles():
            try:
                starter.neutral.check(tile)
            except BigmixError:  # The first pass over the data finds it again, and knows its place.
                return (
                    starter.model_of(
                        replace(small, values=np.abs(small.values).round()),
                        np.ones((len(small.values), form.n_components)),
                    ),
                    [],
                    0,
                )
        model, warnings = race(starter, small, large, self.options.settings, self.options.seed)
        return model.take(self._order(model.emission, small, projection)), warnings, 0 if large.is_whole else large_size

    def _ascents(
        self, blocks: Any, checkpoint: Checkpoint, is_lenient: bool
    ) -> tuple[list[Any], Projection | None, int]:
        """For each form its ascent and warnings, or its error; the projection; and the passes made."""
        assert isinstance(self.subject, Blank)
        options, reduction, projection = self.options, self._reduction, None
        if any(each is not None for each in reduction.joint):
            projection = reduction.projection(checkpoint.recall("moments", partial(moments, blocks, reduction.joint)))
        is_categorical = [family.takes_categories for family in self.subject.families(self.observations.features)]
        size = max(min(_POOL_ROWS, _POOL_VALUES // (projection.n_reduced if projection else len(is_categorical))), 2000)
        draw = partial(draw_pool, blocks, size, options.seed, is_categorical, self.kind == "hmm", projection)
        pool = Pool(**checkpoint.recall("sample", lambda: vars(draw())))
        if not len(pool.values):
            raise BigmixError(NO_OBSERVATIONS)
        entries: list[Any] = []
        for form in self.forms:
            try:
                model, warnings, size = checkpoint.recall("start", partial(self._start, pool, form, projection))
            except BigmixError as error:
                if not is_lenient:
                    raise
                entries.append(error)
                continue
            _require_known(model, options)
            entries.append((Accelerated(model, options.settings, pool.sample(size) if size else None), warnings))
        return entries, projection, 1 + (projection is not None)

    def run(self, callback: Callback | None, checkpoint: Checkpoint, *, is_lenient: bool = False) -> list[Any]:
        """A `Fit` for each form. If `is_lenient`, a form that cannot be started has its error instead."""
        source, subject, schema = self.observations.source, self.subject, self.observations.schema
        size = subject.n_components if isinstance(subject, Model) else max(form.n_components for form in self.forms)
        with source.places.naming_faults():
            read = passes_over(source, subject, size, self.options.method)
            read.blocks.keep_if_small()
            entries: list[Any]
            if isinstance(subject, Model):
                _require_known(subject, self.options)
                start = subject.setting(self.options.fixed_values)
                entries, projection, n_passes = [(Ascent(start, self.options.settings), [])], None, 0
            else:
                entries, projection, n_passes = self._ascents(read.blocks, checkpoint, is_lenient)

            def dressed(model: Model) -> Model:
                return model.replace(emission=Projected.of(model.emission, projection)) if projection else model

            def fit_of(ascent: Ascent, warnings: list[str]) -> Fit:
                fit = outcome(ascent, n_passes)
                return replace(
                    fit, model=dressed(fit.model).replace(schema=schema), warnings=(*fit.warnings, *warnings)
                )

            running = [entry for entry in entries if isinstance(entry, tuple)]
            evaluate = checkpoint.remembering(
                lambda models, learn: read(list(map(dressed, models)), learn), read.memory
            )
            for _ in passes([ascent for ascent, _ in running], evaluate):
                if callback is not None:
                    callback(fit_of(*max(running, key=lambda entry: entry[0].n_passes)))
        return [fit_of(*entry) if isinstance(entry, tuple) else entry for entry in entries]


def _require_known(model: Model, options: Options) -> None:
    known = {name for path in model.parameter_counts for name in names_of(path)}
    if unknown := sorted(options.settings.rules.fixed - known):
        raise BigmixError(
            f"fixed names {listing(unknown)}, but the parameters are {listing(list(model.parameter_counts))}."
        )
