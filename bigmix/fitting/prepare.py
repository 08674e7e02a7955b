"""The first stage of a fit: learn what must be known of the data before any model meets it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.counters import refusing_counters
from bigmix.blocks.executor import executor_for
from bigmix.blocks.hmm.executor import HmmExecutor
from bigmix.blocks.mixture import MixtureExecutor
from bigmix.blocks.patchy_covariates import CovariateGaps
from bigmix.blocks.plan import plan_rows
from bigmix.blocks.reservoir import draw_reservoir
from bigmix.blocks.wide import observed_features
from bigmix.em.subsample import Reservoir
from bigmix.emissions.projected import with_preprocessing
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.fitting.covariates import Covariates
from bigmix.fitting.problem import FitProblem, require_parameters
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class PreparedFit:
    """A problem, with the means to read its data and what the first passes found."""

    problem: FitProblem
    executor: MixtureExecutor | HmmExecutor
    checkpoint: Checkpoint
    is_categorical: Sequence[bool]
    """For each feature, whether its values are categories."""
    covariates: Covariates
    covariate_gaps: CovariateGaps
    preprocessing: Preprocessing
    """The later stages work with models of this step's reduced features."""
    n_passes: int
    """How many times this stage read the data."""

    def on_the_data(self, model: Model) -> Model:
        """Turn a model of the reduced features into one of the data's features."""
        emission = with_preprocessing(model.emission, self.preprocessing)
        return model if emission is model.emission else model.of(model.latent, emission)


def prepare(problem: FitProblem, checkpoint: Checkpoint) -> PreparedFit:
    """Leave out the cells of maps that have no value, then measure the covariates and find the preprocessing."""
    source = refusing_counters(problem.observations.source, problem.possible_counters)
    problem = replace(problem, observations=replace(problem.observations, source=source))
    if not _may_have_empty_features(problem):
        return prepare_with_all_features(problem, checkpoint)
    prepared = prepare_with_all_features(_without_empty_features(problem, checkpoint), checkpoint)
    return replace(prepared, n_passes=prepared.n_passes + 1)


def prepare_with_all_features(problem: FitProblem, checkpoint: Checkpoint) -> PreparedFit:
    """Prepare a fit whose model must have every feature of the data, even one with no value."""
    subject = problem.subject
    source = problem.observations.source
    learns_moves = problem.kind == "hmm" and "transition_slopes" not in problem.options.fixed_names
    gaps = CovariateGaps.of(source) if learns_moves else CovariateGaps()
    source = gaps.watching(source)
    with source.places.naming_faults():
        executor = executor_for(source, subject, problem.largest_size, problem.options.method)
        executor.blocks.keep_if_small()
        if isinstance(subject, Model):
            require_parameters(subject, problem.options)
            problem = replace(problem, subject=subject.with_values(problem.options.fixed_values))

        is_categorical = _are_categorical(problem)
        covariates = Covariates.measure(
            problem.observations.covariate_spec,
            problem.observations.features,
            executor.blocks,
            is_categorical,
            checkpoint,
        )
        draw = partial(_draw_raw_rows, executor.blocks, is_categorical)
        preprocessing, n_passes = problem.reduction.find(executor.blocks, draw, checkpoint)
    n_passes += covariates.n_passes
    return PreparedFit(problem, executor, checkpoint, is_categorical, covariates, gaps, preprocessing, n_passes)


def _may_have_empty_features(problem: FitProblem) -> bool:
    """Whether the features of a fresh fit are the cells of maps, such as those of an ocean with its land."""
    if not isinstance(problem.subject, ModelSpec):
        return False
    return bool(problem.observations.schema.grid) or problem.reduction.is_of_maps


def _without_empty_features(problem: FitProblem, checkpoint: Checkpoint) -> FitProblem:
    observations = problem.observations
    source = observations.source
    is_observed = checkpoint.recall("observed", lambda: observed_features(Blocks(source, plan_rows(source, 0))))

    observed_variables = {feature.variable for feature in compress(observations.features, is_observed)}
    empty = [name for name in observations.arrays if name not in observed_variables]
    if empty and not empty[0]:  # A bare array has no name, and no other variable beside it.
        raise NoObservationsError
    if empty:
        raise BigmixError(f"There are no values of {empty[0]!r}. Leave it out.")
    watched = replace(observations, source=replace(source, watch=None))  # This pass has done the watch's work.
    return replace(problem, observations=watched.with_features(is_observed))


def _are_categorical(problem: FitProblem) -> list[bool]:
    if isinstance(problem.subject, ModelSpec):
        return [family.traits.takes_categories for family in problem.subject.families(problem.observations.features)]
    return [vocabulary is not None for vocabulary in problem.subject.emission.vocabularies]


def _draw_raw_rows(blocks: Blocks, is_categorical: Sequence[bool], size: int) -> Reservoir:
    """Draw independent rows of the data's own features. The seed is fixed, so that no seed changes the axes."""
    return draw_reservoir(blocks, size, 0, is_categorical, in_time=False)
