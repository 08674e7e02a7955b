"""Fitting without the wild rows, which are counted and named in a warning."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from bigmix.blocks.source import SetAside, Source
from bigmix.blocks.wild_rows import passes_to_set_aside, without_outliers
from bigmix.em.fit import Fit
from bigmix.em.wild_values import Screen
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.regression import at_centre
from bigmix.errors import BigmixError, ObservationError
from bigmix.fitting.problem import FitProblem
from bigmix.models import Model
from bigmix.storage.checkpoint import Checkpoint

_LABEL = "outliers"
_REMEDY = 'If it is a fill value, set it to NaN. To fit such rows too, give outliers="keep".'

Value = TypeVar("Value")


def _screen_of_model(model: Model) -> Screen:
    """Say which features of a model can have wild values."""
    families = (family_of(model.emission, i)[0] for i in range(model.emission.n_features))
    return Screen.of([at_centre(family).traits for family in families])


def screen_of_fitted(model: Model) -> Screen | None:
    """Give the screen that a model was fitted with, if any."""
    if model.schema is None or not model.schema.sets_outliers_aside:
        return None
    return _screen_of_model(model)


def screen_of(problem: FitProblem) -> Screen | None:
    """Say which features can have wild values, or give None if the problem keeps its outliers."""
    if not problem.options.sets_outliers_aside:
        return None
    if isinstance(problem.subject, Model):
        return _screen_of_model(problem.subject)
    return Screen.of([family.traits for family in problem.subject.families(problem.observations.features)])


def _in_words(rows: SetAside) -> str:
    if rows.n_outliers == 1:
        return f"1 wild row was set aside as an outlier. {rows.first} {_REMEDY}"
    return f"{rows.n_outliers:,} wild rows were set aside as outliers. This is the first. {rows.first} {_REMEDY}"


def solved_without_outliers(problem: FitProblem, checkpoint: Checkpoint, solve: Callable[[FitProblem], Value]) -> Value:
    """Call `solve` on the problem, with its wild rows set aside if its options say so."""
    screen = screen_of(problem)
    if screen is None:
        return solve(problem)

    def solve_on(source: Source) -> Value:
        try:
            return solve(replace(problem, observations=replace(problem.observations, source=source)))
        except BigmixError as error:
            rows = source.set_aside
            if rows is not None and rows.n_outliers and not isinstance(error, ObservationError):
                error.args = (f"{error} {_in_words(rows)}",)  # That may be why the other rows will not do.
            raise

    source = problem.observations.source
    stored = checkpoint.first(_LABEL)
    if stored is not None:
        return solve_on(replace(source, set_aside=SetAside(*stored)))
    return without_outliers(source, screen, solve_on, notify=partial(checkpoint.begin_with, _LABEL))


def with_outliers_counted(fit: Fit, source: Source) -> Fit:
    """Count the rows that were set aside as outliers, and warn of them. The passes have counted them as missing."""
    rows = source.set_aside
    if rows is None:
        return fit
    warnings = [_in_words(rows)] if rows.n_outliers else []
    return replace(
        fit,
        n_passes=fit.n_passes + passes_to_set_aside(source),
        n_missing=fit.n_missing - rows.n_outliers,
        n_outliers=rows.n_outliers,
        warnings=(*warnings, *fit.warnings),
    )
