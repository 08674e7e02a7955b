"""The last stage of a fit: turn a candidate's best run into the `Fit` that the user gets."""

from collections.abc import Sequence
from dataclasses import replace

from bigmix.em.alternatives import best_of
from bigmix.em.em import EMRun
from bigmix.em.fit import Fit, fit_of_run
from bigmix.em.twins import twin_warnings
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.support.labelled import unmasked
from bigmix.fitting.numbering import final_order
from bigmix.fitting.outliers import with_outliers_counted
from bigmix.fitting.prepare import PreparedFit
from bigmix.fitting.search import Candidate
from bigmix.fitting.unrecorded import unrecorded_pairs
from bigmix.models import Model
from bigmix.models.spec import ModelSpec


def finish(prepared: PreparedFit, candidate: Candidate) -> Fit:
    """Number the classes of the best run's model, and give it the data's features and schema."""
    problem = prepared.problem
    run = best_of(candidate.runs)
    n_passes = prepared.n_passes + candidate.n_search_passes + candidate.n_em_passes
    order = final_order(run.model, prepared) if candidate.is_fresh else list(range(run.model.n_components))
    names = _reduced_names(run.model, prepared) if run.findings else ()
    fit = fit_of_run(run, n_passes, order, names, candidate.structural_counts)
    fit = with_outliers_counted(fit, problem.observations.source)

    rounding = _rounding_to_keep(run, candidate)
    unrecorded = _unrecorded(fit.model, prepared, candidate)
    model = _for_the_user(fit.model, prepared, rounding, unrecorded)
    if problem.observations.timeline is not None:
        problem.observations.timeline.require_gaps_forgotten(model)
    notes: list[str] = []
    if problem.options.settings.prior is None:  # A prior mends what the notes would warn of.
        notes = model.latent.notes(problem.observations.source.n_sequences, problem.options.fixed_names)
    warnings = fit.warnings
    # Labels and fixed values may make two classes alike on purpose.
    if candidate.is_fresh and problem.options.labels is None and not problem.options.fixed_names:
        warnings = (*warnings, *twin_warnings(fit.model))
    return replace(
        fit,
        model=model,
        warnings=warnings,
        notes=tuple(notes),
        mismatch=candidate.mismatch_of(run),
        labels=problem.options.labels,
        sample_weight=problem.sample_weight,
    )


def _reduced_names(model: Model, prepared: PreparedFit) -> Sequence[str]:
    """Name the features that the model's families see."""
    names = [str(feature) for feature in prepared.problem.observations.features]
    return preprocessing_of(prepared.on_the_data(model).emission).reduced_names(names)


def _rounding_to_keep(run: EMRun, candidate: Candidate) -> tuple[float, ...]:
    """Give the rounding if later fits need it, which is once a class has come to rest on its floor."""
    is_needed = not candidate.is_fresh or any(finding.kind == "exact" for finding in run.findings)
    return run.settings.rules.rounding if is_needed else ()


def _unrecorded(model: Model, prepared: PreparedFit, candidate: Candidate) -> tuple[tuple[int, int], ...]:
    """Find where a class's parameters rest on no data. Fits with fixed values or principal axes are not examined."""
    is_learnt = not prepared.problem.options.fixed_names and prepared.preprocessing.keeps_features_apart
    if candidate.reservoir is None or not is_learnt:
        return ()
    return unrecorded_pairs(model, candidate.reservoir)


def _for_the_user(
    model: Model, prepared: PreparedFit, rounding: tuple[float, ...], unrecorded: tuple[tuple[int, int], ...]
) -> Model:
    """Remove what served only the fit, and put the preprocessing and the schema into the model."""
    problem = prepared.problem
    if isinstance(problem.subject, ModelSpec):
        model = model.finished()
    model = model.of(model.latent, unmasked(model.emission))
    schema = replace(problem.schema_for(model.n_components), rounding=rounding, unrecorded=unrecorded)
    return prepared.on_the_data(model).replace(schema=schema)
