"""From data to fits: a pass for the moments if they are needed, one for the sample, the restarts, then EM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from bigmix import limits
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.executor import executor_for
from bigmix.blocks.plan import plan_rows
from bigmix.blocks.reservoir import draw_reservoir
from bigmix.blocks.wide import observed_features
from bigmix.data.containers import Data
from bigmix.data.features import match_features
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.em import NO_OBSERVATIONS, EMRun, passes, require_number
from bigmix.em.fit import Fit, fit_of_run
from bigmix.em.ordering import fresh_order
from bigmix.em.rivals import best_of, stop_the_beaten
from bigmix.em.subsample import Reservoir
from bigmix.emissions.base import Form, Vocabulary
from bigmix.emissions.covariance import covariance_type_named
from bigmix.emissions.labelled import Labelled, best_order
from bigmix.emissions.projected import Projected, Projection
from bigmix.errors import BigmixError, listing
from bigmix.fitting.covariates import Covariates, measure
from bigmix.fitting.options import Options, by_of
from bigmix.fitting.reduction import Reduction
from bigmix.keywords import require_known
from bigmix.models import HMM, Model
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec
from bigmix.models.terms import terms_of
from bigmix.parameters import names_of
from bigmix.posterior.categories import recoded
from bigmix.posterior.executor import Executor
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location

if TYPE_CHECKING:
    from bigmix.storage.snapshot import Snapshot
from bigmix.fitting.search import Search, reservoir_size


class _Candidate(NamedTuple):
    runs: Sequence[EMRun]
    """Rivals for one form."""
    warnings: Sequence[str] = ()
    projection: Projection | None = None
    """The runs' models are of the projected features."""
    n_earlier_passes: int = 0

    @property
    def n_passes(self) -> int:
        return max(run.n_passes for run in self.runs)

    def on_the_data(self, model: Model) -> Model:
        return model.replace(emission=Projected.of(model.emission, self.projection)) if self.projection else model


@dataclass(frozen=True)
class Trainer:
    """Fits one model for each of `forms`, sharing every read; or, with none, refines `subject`."""

    subject: Model | ModelSpec
    observations: Observations
    options: Options
    forms: Sequence[Form] = ()
    n_earlier_passes: int = 0
    is_group: bool = False
    """Whether the data is one of many groups, whose models must have the same features and `vocabularies`."""
    vocabularies: Sequence[Vocabulary] = ()
    is_polish: bool = False
    """Whether the subject is what a search found, so that this is the end of a fresh fit."""

    @classmethod
    def of(
        cls, subject: Model | ModelSpec, data: Data, sizes_and_types: list[tuple[int, str]], keywords: Mapping[str, Any]
    ) -> Self:
        """A keyword is a layout's, one of the `Options`, or a family's own."""
        own = subject.fit_options if isinstance(subject, ModelSpec) else {}
        groups = LayoutKeywords.__annotations__, [field.name for field in fields(Options)], own
        require_known(keywords, [name for names in groups for name in names])
        layout, general, given = (
            cast(Any, {key: keywords[key] for key in names if key in keywords}) for names in groups
        )
        options = Options(**general)
        for size, covariance_type in sizes_and_types:
            require_number("n_states" if subject.kind == "hmm" else "n_components", size, 1, whole=True)
            limits.COMPONENTS.require(size)
            covariance_type_named(covariance_type)
        if options.initial is not None and subject.kind != "hmm":
            raise BigmixError("initial is the start of an HMM, and a mixture has none.")
        subject = _tied(subject, options)
        terms = options.terms(subject.kind)
        if isinstance(subject, ModelSpec):
            subject = replace(subject, has_pca=options.pca is not None, terms=terms)
        elif terms and terms != replace(terms_of(subject), categories=None, lags_by_feature=()):
            raise BigmixError(
                "The model to start from has other covariates or lags than these. Leave them out, or fit afresh."
            )
        forms = [Form(int(size), kind, options.n_mix, own | given) for size, kind in sizes_and_types]
        observations = observe(data, layout, subject, labels=options.labels, by=by_of(options.by))
        observations.require_classes(
            subject.n_components if isinstance(subject, Model) else max(size for size, _ in sizes_and_types)
        )
        return cls(subject, observations, options, forms)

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

    def tied(self, model: Model) -> Model:
        return _tied(model, self.options)

    @cached_property
    def _reduction(self) -> Reduction:
        assert isinstance(self.subject, ModelSpec)
        features = self.observations.features
        is_real = [family.is_continuous for family in self.subject.families(features)]
        return Reduction(features, is_real, self.options.standardize, self.options.pca)

    @cached_property
    def snapshot(self) -> "Snapshot":
        from bigmix.storage.fingerprint import snapshot_of  # It imports Zarr, which a fit in memory need not wait for.

        return snapshot_of(self.observations.source.inputs)

    @cached_property
    def _input_identity(self) -> str | None:
        from bigmix.storage.fingerprint import fingerprint

        return fingerprint(self.observations.source.inputs, snapshot=self.snapshot)

    def identity(self, *facts: Any) -> str | None:
        """Of the input, whose stores are listed once, and of some JSON values; None if the input cannot be told."""
        from bigmix.storage.fingerprint import digest

        return self._input_identity and digest([self._input_identity, facts])

    def fingerprint(self) -> str | None:
        """The checkpoint's key."""
        subject = model_hash(self.subject) if isinstance(self.subject, Model) else self.subject.record()
        forms = [
            {
                "n_components": form.n_components,
                "covariance_type": form.covariance_type,
                "n_mix": form.n_mix,
                **form.options,
            }
            for form in self.forms
        ]
        return self.identity(subject, self.observations.schema.record(version=1), forms, self.options.record())

    def _projection(self, blocks: Blocks, is_categorical: Sequence[bool]) -> tuple[dict[str, Any], int]:
        projection, n_passes = self._reduction.projection(
            blocks, lambda size: draw_reservoir(blocks, size, 0, is_categorical, False, None)
        )
        return {name: getattr(projection, name) for name in projection.argument_names}, n_passes

    def _covariates(self, blocks: Blocks, is_categorical: Sequence[bool], checkpoint: Checkpoint) -> Covariates:
        given = self.observations.terms, self.observations.features
        measured = checkpoint.recall("covariates", partial(measure, blocks, is_categorical, *given)) if given[0] else ()
        return Covariates.of(*given, measured)

    def _search(self, spec: ModelSpec, executor: Any, checkpoint: Checkpoint) -> list[_Candidate | BigmixError]:
        options, blocks, projection, n_passes = self.options, executor.blocks, None, 0
        is_categorical = [family.takes_categories for family in spec.families(self.observations.features)]
        covariates = self._covariates(blocks, is_categorical, checkpoint)
        if self._reduction:
            arguments, n_passes = checkpoint.recall("projection", partial(self._projection, blocks, is_categorical))
            projection = Projection(**arguments)
        size = reservoir_size(projection.n_reduced if projection else len(is_categorical))
        draw = partial(draw_reservoir, blocks, size, options.seed, is_categorical, self.kind == "hmm", projection)
        reservoir = Reservoir.from_record(checkpoint.recall("sample", lambda: draw().record()))
        if not len(reservoir.values):
            raise BigmixError(NO_OBSERVATIONS)
        if any(self.vocabularies):
            shared = projection.reduced(self.vocabularies) if projection else self.vocabularies
            reservoir = replace(
                reservoir, values=recoded(reservoir.values, reservoir.vocabularies, shared), vocabularies=shared
            )
        search = Search(spec, self.observations.features, options, reservoir, projection, covariates)
        n_passes += bool(spec.terms)

        def candidate(form: Form) -> _Candidate | BigmixError:
            try:
                self.observations.require_classes(form.n_components)
                model, warnings, size, *rivals = checkpoint.recall("start", partial(search.start, form))
            except BigmixError as error:
                return error
            require_parameters(model, options)
            guide, starts = reservoir.sample(size) if size else None, [model, *rivals]
            found = _Candidate([], warnings, projection, reservoir.n_passes + n_passes + self.n_earlier_passes)
            if size and self.observations.n_labelled and not options.fixed_values:
                starts = checkpoint.recall("matched", partial(_matched_to_labels, starts, found, executor))
                found = found._replace(n_earlier_passes=found.n_earlier_passes + 1)
            return found._replace(runs=[AcceleratedEM(each, options.settings, guide, not size) for each in starts])

        return [candidate(form) for form in self.forms]

    def _from_model(self, model: Model, executor: Any, checkpoint: Checkpoint) -> _Candidate:
        require_parameters(model, options := self.options)
        start, has_labels = model.with_values(options.fixed_values), bool(self.observations.n_labelled)
        if has_covariates := bool(self.observations.terms):
            is_categorical = [each is not None for each in start.emission.vocabularies] + [False] * has_labels
            covariates = self._covariates(executor.blocks, is_categorical, checkpoint)
            start = covariates.suited(start, options.settings.rules.fixed)
        start = start.of(start.latent, Labelled(start.emission)) if has_labels else start
        settings = replace(options.settings, tol=options.tol / 100) if self.is_polish else options.settings
        return _Candidate(
            [(AcceleratedEM if self.is_polish else EMRun)(start, settings)], n_earlier_passes=int(has_covariates)
        )

    def _fit(self, candidate: _Candidate) -> Fit:
        run, options = best_of(candidate.runs), self.options
        order = list(range(run.model.n_components))
        is_numbered = options.align_to is not None or options.fixed_values or self.observations.n_labelled
        if (isinstance(self.subject, ModelSpec) or self.is_polish) and not is_numbered:
            order = fresh_order(candidate.on_the_data(run.model).emission, self.observations.features).tolist()
        fit = fit_of_run(run, candidate.n_earlier_passes + candidate.n_passes - run.n_passes, order)
        model = fit.model.finished() if isinstance(self.subject, ModelSpec) else fit.model
        if isinstance(model.emission, Labelled):
            model, projection = model.replace(emission=model.emission.inner), candidate.projection
            candidate = candidate._replace(projection=projection and projection.without_last())
        model = candidate.on_the_data(model).replace(schema=self.observations.schema.for_size(model.n_components))
        notes = model.latent.notes(self.observations.source.n_sequences, options.settings.rules.fixed)
        return replace(
            fit, model=model, warnings=(*fit.warnings, *candidate.warnings), notes=tuple(notes), labels=options.labels
        )

    @property
    def _may_have_land(self) -> bool:
        """Whether the features are the cells of maps, of which some may have no value at all."""
        if not isinstance(self.subject, ModelSpec) or self.n_earlier_passes or self.is_group:
            return False
        is_stacked = self.subject.has_pca and len(self.observations.features[0].coordinates) > 1
        return bool(self.observations.schema.grid) or is_stacked or self._reduction.is_wide

    def _without_land(self, checkpoint: Checkpoint) -> "Trainer":
        source = self.observations.source
        are_observed = checkpoint.recall("observed", lambda: observed_features(Blocks(source, plan_rows(source, 0))))
        with_values = {feature.variable for feature in compress(self.observations.features, are_observed)}
        for name in self.observations.arrays.keys() - with_values:
            raise BigmixError(f"There are no values of {name!r}. Leave it out." if name else NO_OBSERVATIONS)
        return replace(self, observations=self.observations.with_features(are_observed), n_earlier_passes=1)

    def run(self, checkpoint: Checkpoint) -> list[Fit | BigmixError]:
        """For each form its fit, or why it cannot be started. If none can, the first reason is raised."""
        if self._may_have_land:
            return self._without_land(checkpoint).run(checkpoint)
        source, subject, options = self.observations.source, self.subject, self.options
        size = subject.n_components if isinstance(subject, Model) else max(form.n_components for form in self.forms)
        with source.places.naming_faults():
            executor = executor_for(source, subject, size, options.method)
            executor.blocks.keep_if_small()
            if isinstance(subject, ModelSpec):
                candidates = self._search(subject, executor, checkpoint)
            else:
                candidates = [self._from_model(subject, executor, checkpoint)]
            running = [each for each in candidates if isinstance(each, _Candidate)]
            if not running:
                raise cast(BigmixError, candidates[0])
            totals = checkpoint.remembering(
                lambda models, learn: executor.totals(list(map(running[0].on_the_data, models)), learn), executor.state
            )
            for _ in passes([run for each in running for run in each.runs], totals):
                for each in running:
                    stop_the_beaten(each.runs)
                if options.callback is not None:
                    options.callback(self._fit(max(running, key=lambda each: each.n_passes)))
        return [self._fit(each) if isinstance(each, _Candidate) else each for each in candidates]

    def fits(self) -> list[Any]:
        """`run`, with the checkpoint that the options name."""
        folder = self.options.checkpoint
        if folder is None:
            return self.run(Checkpoint())
        checkpoint = Checkpoint(Location.of(folder), self.fingerprint())
        with self.snapshot.watching(checkpoint.discard):
            fits = self.run(checkpoint)
        checkpoint.discard()
        return fits


def _tied(subject: Any, options: Options) -> Any:
    """With the start that the options ask for."""
    if options.initial is None or not isinstance(subject, HMM):
        return subject
    return subject.replace(**{"initial": subject.initial} | options.latent_settings)


def _matched_to_labels(starts: Sequence[Model], candidate: _Candidate, executor: Executor) -> list[Model]:
    """A sample may hold too few labels to number the classes. One pass counts how all of them agree."""
    counting = [
        candidate.on_the_data(each.replace(emission=each.emission.replace(is_enforced=False))) for each in starts
    ]
    agreements = (totals["emission"]["agreement"] for totals in executor.totals(counting, True))
    return [start.take(best_order(agreement)) for start, agreement in zip(starts, agreements, strict=True)]


def require_parameters(model: Model, options: Options) -> None:
    known = {name for path in model.parameter_counts for name in names_of(path)}
    if unknown := sorted(options.settings.rules.fixed - known):
        raise BigmixError(
            f"fixed names {listing(unknown)}, but the parameters are {listing(list(model.parameter_counts))}."
        )
