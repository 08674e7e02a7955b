"""What the fits of all groups share, and the ordinary fit of one group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bigmix.blocks.source import Source
from bigmix.data.observations import Observations
from bigmix.em.compiled.eligibility import Reach, reach_of
from bigmix.em.fit import Fit
from bigmix.emissions.base import Form, Vocabulary
from bigmix.errors import BigmixError
from bigmix.fitting.outliers import solved_without_outliers
from bigmix.fitting.prepare import prepare_with_all_features
from bigmix.fitting.problem import FitProblem, with_initial
from bigmix.fitting.reference import start_from
from bigmix.fitting.search import polish, search
from bigmix.fitting.trainer import fit_candidates
from bigmix.groups.batch import ModelBatch
from bigmix.groups.outcome import Outcome
from bigmix.groups.placement import NO_MODEL
from bigmix.groups.side_columns import GROUP
from bigmix.models import MODEL_KINDS, Model
from bigmix.models.prior import reference_of
from bigmix.models.spec import ModelSpec, spec_of
from bigmix.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class GroupTask:
    """A problem without its rows, which travels to the workers and is solved there for each group."""

    problem: FitProblem
    vocabularies: Sequence[Vocabulary]
    """The categories of the whole data, so that all groups' models have the same."""
    refines_an_array: bool
    """Whether each group starts from its own model. The problem's subject is then one of those models."""

    @property
    def forms(self) -> Sequence[Form | None]:
        """The forms to fit. A model that is refined keeps its own, and None stands for that."""
        return self.problem.forms or [None]

    @cached_property
    def shared_start(self) -> Model | None:
        """The model from which a group starts if it has none of its own. Without one it is fitted afresh."""
        subject = self.problem.subject
        if isinstance(subject, ModelSpec):
            return None
        if not self.refines_an_array:
            return subject
        reference = reference_of(self.problem.options.prior)
        if reference is None:
            return None
        spec, (form,), _ = spec_of(subject)
        return start_from(reference, spec, form, self.problem.options)

    def template(self, form: Form | None) -> Model | None:
        """Give a model of that form if the compiled search can fit such models, and otherwise None."""
        options = self.problem.options
        # The kernel knows only the model. These ask for steps before or after EM.
        if options.align_to or options.noise or options.standardize or options.pca is not None:
            return None
        if self.problem.observations.side_columns:
            return None

        model = self._any_model(form)
        if model is None or reach_of(model, options.settings) is Reach.NONE:
            return None
        return model

    def _any_model(self, form: Form | None) -> Model | None:
        """Make a model of that form without seeing any data, which only some families allow."""
        subject = self.problem.subject
        if isinstance(subject, Model):
            return subject
        if subject.family not in ("gaussian", "poisson") or form is None:
            return None
        features = self.problem.observations.features
        emission = subject.neutral(features, np.ones((1, len(features))), self.vocabularies, form)
        model_type = MODEL_KINDS[subject.kind]
        return model_type.of(model_type.latent_type.uniform(form.n_components), emission)

    def start_in(self, batch: ModelBatch, position: int) -> Model:
        """Make the model from which one group's ordinary fit goes on."""
        return batch.model_in(self.problem.schema_for(batch.representative.n_components), position)

    def fit_one(self, number: int, source: Source, form: Form | None, starts: Sequence[ModelBatch]) -> Outcome:
        """Fit one group as if it were the whole data. `starts` holds its own model, if it has one."""

        def solve(problem: FitProblem) -> list[Fit | BigmixError]:
            prepared = prepare_with_all_features(problem, Checkpoint())
            return fit_candidates(prepared, search(prepared, self.vocabularies))

        try:
            problem = self._problem_of(number, source, form, starts)
            (fit,) = solved_without_outliers(problem, Checkpoint(), solve)
        except BigmixError as error:
            return Outcome.of_error(number, error)
        assert isinstance(fit, Fit)
        return Outcome.of_fit(number, fit)

    def polish_one(self, number: int, source: Source, start: Model) -> Outcome:
        """End one group's fresh fit, from a start that the compiled search has found."""
        try:
            prepared = prepare_with_all_features(self._refining(start, source), Checkpoint())
            (fit,) = fit_candidates(prepared, [polish(prepared)])
        except BigmixError as error:
            return Outcome.of_error(number, error)
        assert isinstance(fit, Fit)
        return Outcome.of_fit(number, fit)

    def _problem_of(self, number: int, source: Source, form: Form | None, starts: Sequence[ModelBatch]) -> FitProblem:
        subject = self.problem.subject
        if isinstance(subject, ModelSpec):
            assert form is not None
            return replace(self.problem, observations=self._observations(source), forms=[form])
        for batch in starts:
            (position,) = batch.positions_of(np.array([number]))
            if position != NO_MODEL:
                return self._refining(self.start_in(batch, position), source)
        if self.shared_start is not None:
            return self._refining(self.shared_start, source)

        # The array lacks this group, so it is fitted afresh in the form of the others.
        spec, forms, keywords = spec_of(subject)
        options = replace(self.problem.options, **keywords, fixed=self.problem.options.fixed_values or None)
        return FitProblem(spec, self._observations(source), options, forms)

    def _refining(self, start: Model, source: Source) -> FitProblem:
        options = self.problem.options
        return FitProblem(with_initial(start, options), self._observations(source), options)

    def _observations(self, source: Source) -> Observations:
        return replace(self.problem.observations, source=source.with_extra(GROUP, None))
