"""From data to fits: a pass for the moments if they are needed, one for the sample, the race, then EM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from bigmix.chunked.executor import passes_over
from bigmix.chunked.moments import moments
from bigmix.chunked.reservoir import draw_reservoir
from bigmix.emissions.base import Form
from bigmix.emissions.projected import Projected, Projection
from bigmix.errors import BigmixError, listing
from bigmix.fitting.acceleration import AcceleratedEM
from bigmix.fitting.em import NO_OBSERVATIONS, EMRun, passes
from bigmix.fitting.fit import Fit, fit_of_run
from bigmix.fitting.subsample import Reservoir
from bigmix.labelled.features import match_features
from bigmix.labelled.observations import Observations
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec
from bigmix.parameters import names_of
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.fingerprint import digest, fingerprint
from bigmix.training.options import Callback, Options
from bigmix.training.reduction import Reduction
from bigmix.training.search import Search, reservoir_size


@dataclass(frozen=True)
class Trainer:
    """Fits one model for each of `forms`, sharing every read; or, with none, refines `subject`."""

    subject: Model | ModelSpec
    observations: Observations
    options: Options
    forms: Sequence[Form] = ()

    def __post_init__(self) -> None:
        options = self.options
        if isinstance(self.subject, ModelSpec):
            self._reduction  # noqa: B018  It checks its options.
            if options.settings.rules.fixed and not options.fixed_values:
                raise BigmixError("A fresh fit has no values to hold. Give fixed as {name: values}, or use refine.")
            if options.align_to is not None:
                match_features(options.align_to.features, self.observations.features)

    @property
    def kind(self) -> str:
        return self.subject.kind

    @cached_property
    def _reduction(self) -> Reduction:
        assert isinstance(self.subject, ModelSpec)
        features = self.observations.features
        is_real = [family.is_continuous for family in self.subject.families(features)]
        return Reduction(features, is_real, self.options.standardize, self.options.pca)

    @cached_property
    def _input_identity(self) -> str | None:
        return fingerprint(self.observations.source.inputs)

    def identity(self, *facts: Any) -> str | None:
        """Of the input, whose stores are listed once, and of some JSON values; None if the input cannot be told."""
        return self._input_identity and digest([self._input_identity, facts])

    def fingerprint(self) -> str | None:
        """The checkpoint's key. These names are file format, so a new one is left out while it has its default."""
        subject, options = self.subject, self.options
        start = model_hash(subject) if isinstance(subject, Model) else {"kind": subject.kind, "family": subject.family}
        forms = [
            {"n_components": f.n_components, "covariance_type": f.covariance_type, "n_mix": f.n_mix} for f in self.forms
        ]
        record = {
            "max_iter": options.max_iter,
            "tol": options.tol,
            "reg_covar": options.reg_covar,
            "fixed": {
                name: np.asarray(options.fixed_values.get(name)).tolist() for name in options.settings.rules.fixed
            },
            "pseudo_count": options.pseudo_count,
            "method": options.method,
            "seed": options.seed,
            "n_mix": options.n_mix,
            "standardize": options.standardize,
            "pca": options.pca,
            "align_to": options.align_to and model_hash(options.align_to),
        }
        return self.identity(start, self.observations.schema.record(), forms, record)

    def _runs(self, blocks: Any, checkpoint: Checkpoint, is_lenient: bool) -> tuple[list[Any], Projection | None, int]:
        """For each form its run and warnings, or its error; the projection; and the passes made."""
        assert isinstance(self.subject, ModelSpec)
        options, reduction, projection = self.options, self._reduction, None
        if any(each is not None for each in reduction.joint):
            projection = reduction.projection(checkpoint.recall("moments", partial(moments, blocks, reduction.joint)))
        is_categorical = [family.takes_categories for family in self.subject.families(self.observations.features)]
        size = reservoir_size(projection.n_reduced if projection else len(is_categorical))
        draw = partial(draw_reservoir, blocks, size, options.seed, is_categorical, self.kind == "hmm", projection)
        reservoir = Reservoir.from_record(checkpoint.recall("sample", lambda: draw().record()))
        if not len(reservoir.values):
            raise BigmixError(NO_OBSERVATIONS)
        search = Search(self.subject, self.observations.features, options, reservoir, projection)
        entries: list[Any] = []
        for form in self.forms:
            try:
                model, warnings, size = checkpoint.recall("start", partial(search.start, form))
            except BigmixError as error:
                if not is_lenient:
                    raise
                entries.append(error)
                continue
            _require_known(model, options)
            entries.append((AcceleratedEM(model, options.settings, reservoir.sample(size) if size else None), warnings))
        return entries, projection, reservoir.n_passes + (projection is not None)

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
                entries, projection, n_passes = [(EMRun(start, self.options.settings), [])], None, 0
            else:
                entries, projection, n_passes = self._runs(read.blocks, checkpoint, is_lenient)

            def with_projection(model: Model) -> Model:
                return model.replace(emission=Projected.of(model.emission, projection)) if projection else model

            def fit_of(run: EMRun, warnings: list[str]) -> Fit:
                fit = fit_of_run(run, n_passes)
                return replace(
                    fit, model=with_projection(fit.model).replace(schema=schema), warnings=(*fit.warnings, *warnings)
                )

            running = [entry for entry in entries if isinstance(entry, tuple)]
            evaluate = checkpoint.remembering(
                lambda models, learn: read(list(map(with_projection, models)), learn), read.memory
            )
            for _ in passes([run for run, _ in running], evaluate):
                if callback is not None:
                    callback(fit_of(*max(running, key=lambda entry: entry[0].n_passes)))
        return [fit_of(*entry) if isinstance(entry, tuple) else entry for entry in entries]


def _require_known(model: Model, options: Options) -> None:
    known = {name for path in model.parameter_counts for name in names_of(path)}
    if unknown := sorted(options.settings.rules.fixed - known):
        raise BigmixError(
            f"fixed names {listing(unknown)}, but the parameters are {listing(list(model.parameter_counts))}."
        )
