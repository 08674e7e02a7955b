"""Opening a command's input: only the columns that it needs, read as its model's were."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import xarray as xr

from bigmix.data.column_views import with_wanted_case
from bigmix.data.roles import Roles
from bigmix.emissions.support.covariates import period_in
from bigmix.groups.array import ModelArray
from bigmix.jobs import spec
from bigmix.models import Model
from bigmix.schema import Schema
from bigmix.storage.inputs.finding import Found, find_input
from bigmix.storage.inputs.names import rejoined
from bigmix.storage.inputs.opening import open_found, opening
from bigmix.storage.location import Location

Options = TypeVar("Options", bound=spec.Section)
InputOptions = TypeVar("InputOptions", bound=spec.Input)

_COVARIATES = ("covariates", "transition_covariates", "weight_covariates")
_LISTS_OF_NAMES = ("variables", "keep", "by", *_COVARIATES)


def with_whole_names(options: Options, columns: Iterable[object]) -> Options:
    """A flag cuts its list at every comma, also within a column's name."""
    columns = [str(column) for column in columns]
    changes: dict[str, object] = {}
    for key, value in options:
        if isinstance(value, spec.Section):
            changes[key] = with_whole_names(value, columns)
        elif key in _LISTS_OF_NAMES and value:
            changes[key] = rejoined(value, columns)
    return options.model_copy(update=changes)


class _Named(NamedTuple):
    """The columns that a fit names beside those of the layout."""

    by: Sequence[str] = ()
    others: Sequence[str | None] = ()


def _named_by(fit: spec.FitOptions) -> _Named:
    terms = [term for key in _COVARIATES for term in getattr(fit, key) or ()]
    return _Named(fit.by or (), [fit.labels, *(term for term in terms if period_in(term) is None)])


def _roles(options: spec.Input, model: Model | None) -> Roles:
    fit = options.fit if isinstance(options, spec.Job) else options
    named = _named_by(fit) if isinstance(fit, spec.FitOptions) else _Named()
    score = options.score if isinstance(options, spec.Job) else None
    keep = (score and score.keep) or ()
    return Roles.of(options.keywords(spec.LayoutOptions), model, keep, named.by, named.others)


def find_apart(source: Location, outputs: Sequence[Location]) -> Found:
    """Refuse outputs that would replace a file of the input, also through a link."""
    with opening(source):
        found = find_input(source)
    for file in found.files:
        for output in outputs:
            output.require_apart(file)
            output.require_apart(Location.of(file.url))
    return found


def open_apart(
    options: InputOptions, outputs: Sequence[Location], model: Model | ModelArray | None = None
) -> tuple[InputOptions, xr.Dataset]:
    """The options with their names made whole, and the input."""
    source = Location.of(options.input)
    found = find_apart(source, outputs)
    model = None if model is None else model.scorer
    known = model.schema if model and model.schema else Schema(())
    feature_dim = options.feature_dim or known.layout.feature_dim
    with opening(source):
        given = options.keywords(spec.ReadingOptions)
        data = open_found(found, given, known.reading, feature_dim, _roles(options, model).use)

    options = with_whole_names(options, data.variables)
    return options, with_wanted_case(data, _roles(options, model).named)
