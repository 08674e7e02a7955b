"""The second stage of a fit: choose the models that EM on the whole data starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest

from bigmix.blocks.reservoir import draw_reservoir
from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.em import EMRun, EMSettings, collapsed
from bigmix.em.rounding import rounding_of
from bigmix.em.subsample import Reservoir
from bigmix.emissions.base import Form, Vocabulary
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.support.labelled import masked
from bigmix.emissions.support.preprocessing import Preprocessing
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.fitting.numbering import matched_to_all_labels
from bigmix.fitting.prepare import PreparedFit
from bigmix.fitting.problem import require_parameters
from bigmix.fitting.sample_search import Search, Start, reservoir_size
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.posterior.categories import recoded

# A model that a rough search found is polished to this share of `tol`.
_POLISH_TOLERANCE = 0.01


@dataclass(frozen=True)
class Candidate:
    """The EM runs for one form of model. The best of them becomes the fit."""

    runs: Sequence[EMRun]
    is_fresh: bool
    """Whether a search found the starts, so that their classes are in no particular order."""
    n_search_passes: int = 0
    """How many times the search read the data."""
    structural_counts: Mapping[str, int] = field(default_factory=dict)
    """The zeros in each parameter of a model to refine. Those that a fresh fit arrives at were free to differ."""
    mismatches: Sequence[str] = ()
    """For each run of a search, why its classes are not those of `align_to`; or an empty text."""
    reservoir: Reservoir | None = None
    """The rows that a search drew."""

    def mismatch_of(self, run: EMRun) -> str:
        return self.mismatches[self.runs.index(run)] if self.mismatches else ""

    @property
    def n_em_passes(self) -> int:
        return max(run.n_passes for run in self.runs)


def search(prepared: PreparedFit, vocabularies: Sequence[Vocabulary] = ()) -> list[Candidate | BigmixError]:
    """Return a candidate for each form, or the reason why it has none. A model to refine is its own candidate.

    `vocabularies` gives the categories of each feature, where they are to be more than those in the data.
    """
    problem = prepared.problem
    if isinstance(problem.subject, Model):
        run = EMRun(_suited_to_the_data(problem.subject, prepared), _settings_for(problem.subject, prepared))
        return [Candidate([run], is_fresh=False, structural_counts=run.model.structural_counts)]

    with problem.observations.source.places.naming_faults():
        sample_search = _sample_search(problem.subject, prepared, vocabularies)
        return [_candidate(form, sample_search, prepared) for form in problem.forms]


def polish(prepared: PreparedFit) -> Candidate:
    """Make the candidate that takes a model from another search to convergence. It is called in place of `search`."""
    problem = prepared.problem
    assert isinstance(problem.subject, Model)
    settings = replace(_settings_for(problem.subject, prepared), tol=problem.options.tol * _POLISH_TOLERANCE)
    run = AcceleratedEM(_suited_to_the_data(problem.subject, prepared), settings)
    return Candidate([run], is_fresh=True)


def with_new_floors(prepared: PreparedFit, candidate: Candidate) -> Candidate | None:
    """Start a refinement that has collapsed again, with the rounding of the new data, if that gives it new floors.

    A class may have come to sit at one exact value since the first fit. Only such a run pays for reading the rounding.
    A model that has neither a prior nor a rule for outliers, as a hand-built one, stays with plain EM.
    """
    model = prepared.problem.subject
    if candidate.is_fresh or not isinstance(model, Model) or model.schema is None:
        return None
    (run,) = candidate.runs
    is_plain = not (model.schema.prior or model.schema.sets_outliers_aside)
    if is_plain or run.settings.rules.reg_covar == 0 or not collapsed(run.findings):
        return None

    reservoir = _reservoir(prepared, preprocessing_of(model.emission), model.kind == "hmm")
    measured = rounding_of(reservoir.values, reservoir.weights) if len(reservoir.values) else ()
    known = run.settings.rules.rounding
    rounding = tuple(old or new for old, new in zip_longest(known, measured, fillvalue=0.0))
    if rounding == known:
        return None
    again = EMRun(_suited_to_the_data(model, prepared), run.settings.with_rounding(rounding))
    return replace(candidate, runs=[again], n_search_passes=run.n_passes + reservoir.n_passes)


def _settings_for(model: Model, prepared: PreparedFit) -> EMSettings:
    """Give the settings with the rounding that a fitted model remembers. A hand-built one gets plain EM."""
    return prepared.problem.options.settings.with_rounding(model.schema.rounding if model.schema else ())


def _suited_to_the_data(model: Model, prepared: PreparedFit) -> Model:
    """Adapt a model to the data's covariates, and make it heed any known labels."""
    problem = prepared.problem
    model = prepared.covariates.suited(model, problem.options.fixed_names)
    return model.of(model.latent, masked(model.emission, problem.observations.side_columns), model.schema)


def _reservoir(prepared: PreparedFit, preprocessing: Preprocessing, is_chain: bool) -> Reservoir:
    """Draw some of the rows, in one pass."""
    size = reservoir_size(len(preprocessing.reduced(prepared.is_categorical)))

    def draw() -> dict[str, object]:
        blocks = prepared.executor.blocks
        seed = prepared.problem.options.seed
        return draw_reservoir(blocks, size, seed, prepared.is_categorical, is_chain, preprocessing).record()

    return Reservoir.from_record(prepared.checkpoint.recall("sample", draw))


def _sample_search(spec: ModelSpec, prepared: PreparedFit, vocabularies: Sequence[Vocabulary]) -> Search:
    """Draw the rows that the search runs on."""
    problem = prepared.problem
    preprocessing = prepared.preprocessing
    reservoir = _reservoir(prepared, preprocessing, spec.kind == "hmm")
    if not len(reservoir.values):
        raise NoObservationsError
    if any(vocabularies):
        wanted = preprocessing.reduced(vocabularies)
        values = recoded(reservoir.values, reservoir.vocabularies, wanted)
        reservoir = replace(reservoir, values=values, vocabularies=wanted)
    return Search(spec, problem.observations.features, problem.options, reservoir, preprocessing, prepared.covariates)


def _candidate(form: Form, sample_search: Search, prepared: PreparedFit) -> Candidate | BigmixError:
    """Search for the starts of one form, and make their runs. An error of the search is returned, not raised."""
    observations = prepared.problem.observations
    options = prepared.problem.options
    try:
        observations.require_classes(form.n_components)
        start = Start(*prepared.checkpoint.recall("start", partial(sample_search.start, form)))
    except BigmixError as error:
        return error
    require_parameters(start.model, options)

    models = [start.model, *start.alternatives]
    n_passes = sample_search.reservoir.n_passes
    surrogate = None
    if start.surrogate_size is not None:
        surrogate = sample_search.reservoir.sample(start.surrogate_size)
        models, n_matching_passes = matched_to_all_labels(models, prepared)
        n_passes += n_matching_passes

    runs = [AcceleratedEM(model, sample_search.settings, surrogate, is_settled=surrogate is None) for model in models]
    return Candidate(
        runs, is_fresh=True, n_search_passes=n_passes, mismatches=start.mismatches, reservoir=sample_search.reservoir
    )
