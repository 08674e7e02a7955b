"""Opening a command's input: only the columns that it needs, read as its model's were."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import xarray as xr

from bigmix.data.column_views import with_wanted_case
from bigmix.data.roles import Roles
from bigmix.emissions.support.covariates import period_in
from bigmix.groups.array import ModelArray
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.schema import Schema
from bigmix.storage.inputs.finding import InputFiles, find_input
from bigmix.storage.inputs.names import rejoined
from bigmix.storage.inputs.opening import open_files, opening
from bigmix.storage.location import Location

Options = TypeVar("Options", bound=spec.Section)
InputOptions = TypeVar("InputOptions", bound=spec.Input)

_COVARIATES = ("covariates", "transition_covariates", "weight_covariates")
_LISTS_OF_NAMES = ("variables", "keep", "by", *_COVARIATES)


def with_whole_names(options: Options, columns: Iterable[object]) -> Options:
    """Rejoin the names of columns that hold a comma, since a flag cuts its list at every one."""
    columns = [str(column) for column in columns]
    changes: dict[str, object] = {}
    for key, value in options:
        if isinstance(value, spec.Section):
            changes[key] = with_whole_names(value, columns)
        elif key in _LISTS_OF_NAMES and value:
            changes[key] = rejoined(value, columns)
    return options.model_copy(update=changes)


def _other_columns(fit: spec.FitOptions) -> list[str | None]:
    """List the columns of a fit's labels and covariates. A cycle needs none, since it comes from the time."""
    terms = [term for key in _COVARIATES for term in getattr(fit, key) or ()]
    covariates = [term for term in terms if period_in(term) is None]
    return [fit.labels, *covariates]


def _roles(options: spec.Input, model: Model | None) -> Roles:
    """Say what each column that the options or the model name is for."""
    layout = options.keywords(spec.LayoutOptions)
    keep: list[str] = []
    fit: spec.Section | None = options  # A selection has the options of its fits among its own.
    if isinstance(options, spec.Job):
        keep = options.kept_variables
        fit = options.fit

    if isinstance(fit, spec.FitOptions):
        return Roles.of(layout, model, keep, fit.by or (), _other_columns(fit))
    return Roles.of(layout, model, keep, (), ())


def find_apart(source: Location, outputs: Sequence[Location]) -> InputFiles:
    """Find an input's files, and refuse outputs that would replace one of them, also through a link."""
    with opening(source):
        input_files = find_input(source)
    for file in input_files.files:
        for output in outputs:
            output.require_apart(file)
            output.require_apart(Location.of(file.url))
    return input_files


def open_apart(
    options: InputOptions, outputs: Sequence[Location], model: Model | ModelArray | None = None
) -> tuple[InputOptions, xr.Dataset]:
    """Open an input, after checking that no output would replace it.

    Give the options, in which the names that a flag has cut at a comma are joined again, and the data.
    """
    source = Location.of(options.input)
    input_files = find_apart(source, outputs)

    scorer = None if model is None else model.scorer
    remembered = scorer.schema if scorer and scorer.schema else Schema(())
    feature_dim = options.feature_dim or remembered.layout.feature_dim
    reading = options.keywords(spec.ReadingOptions)
    with opening(source):
        data = open_files(input_files, reading, remembered.reading, feature_dim, _roles(options, scorer).use)

    options = with_whole_names(options, data.variables)
    return options, with_wanted_case(data, _roles(options, scorer).named)
