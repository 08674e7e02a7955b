"""Each column of a table in the view that its role in a call needs: exact, or as numbers."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import xarray as xr

from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.roles import Roles
from bigmix.data.tabular.table import ROW, column_origin, column_type, exact_view, number_views
from bigmix.data.tabular.text import Kind, text_origin, without_empty_rows
from bigmix.data.tabular.use import ColumnUse, in_their_case
from bigmix.data.time.step import Step, is_by_row
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import BLANK_WORDS, FAULT, INDEX, NUMBERS, RESPELLED, Label

Positions = Array | slice
Variables = Mapping[Hashable, xr.Variable]
Views = dict[Hashable, xr.Variable]


def is_a_table(dataset: xr.Dataset) -> bool:
    """Tell whether a Dataset was made of a table's columns."""
    return ROW in dataset.dims or INDEX in dataset.encoding or any(map(column_origin, dataset.variables.values()))


def with_wanted_case(dataset: xr.Dataset, names: Collection[str]) -> xr.Dataset:
    """Rename a table's columns to the letter case of `names`. In a grid, `t` and `T` may well be different things."""
    if all(name in dataset.variables for name in names) or not is_a_table(dataset):
        return dataset
    offered = [name for name in dataset.variables if isinstance(name, str)]
    renames = {column: name for name, column in in_their_case(names, offered).items() if column != name}
    renamed = dataset.rename(renames)
    if INDEX in dataset.encoding:
        index = {renames.get(key, key): renames.get(title, title) for key, title in dataset.encoding[INDEX].items()}
        renamed.encoding = {**dataset.encoding, INDEX: index}
    return renamed


def _as_in_fit(variable: xr.Variable, labels: Sequence[Label]) -> xr.Variable:
    """Read a column as text if the model's `labels` are text. A word such as NA is no gap if it is one of them."""
    column = text_origin(variable)
    if column is not None:
        kind = Kind.TEXT if isinstance(labels[-1], str) else Kind.OTHER
        variable = column.table.as_kind(column.name, variable.dims[0], kind)
    if BLANK_WORDS not in variable.attrs:
        return variable
    words = set(variable.attrs[BLANK_WORDS].split("\t")) - set(labels)
    attrs = {**variable.attrs, BLANK_WORDS: "\t".join(sorted(words))}
    return xr.Variable(variable.dims, variable.data, attrs, variable.encoding, fastpath=True)


def _exact_id(name: str, variable: xr.Variable) -> xr.Variable:
    variable = exact_view(variable)
    if RESPELLED in variable.attrs:
        raise BigmixError(
            f"{name!r} was read from text as numbers, so ids such as {variable.attrs[RESPELLED]!r} may have merged "
            "with others. Read the text again with that column in text_columns, or --text-columns."
        )
    return variable


def _exact_time(variable: xr.Variable, step: object) -> xr.Variable:
    column = text_origin(variable)
    if column is None:
        return exact_view(variable)
    is_duration = step is not None and not is_by_row(step) and Step.of(step).unit != "number"
    return column.table.times(column.name, variable.dims[0], is_duration and variable.dtype.kind in "if")


def _is_unread(variable: xr.Variable) -> bool:
    """Tell whether a variable is a table's column that has yet to be read as numbers."""
    if column_origin(variable) is None or FAULT in variable.attrs:
        return False
    return variable.chunks is not None or variable.dtype.kind not in "biuf"


def _key_views(variables: Variables, roles: Roles, time: str | None) -> Views:
    """Give the exact views of the ids and of the time."""
    views: Views = {}
    for name in roles.ids & variables.keys():
        if name in roles.known and text_origin(variables[name]) is not None:
            views[name] = _as_in_fit(variables[name], roles.known[name])
        else:
            views[name] = _exact_id(name, variables[name])
    if time in variables and time not in views:
        views[time] = _exact_time(variables[time], roles.step)
    return views


def _carried_views(dataset: xr.Dataset, roles: Roles, done: Collection[Hashable]) -> Views:
    """Give the exact views of the other columns that go into the results: those to keep, and the index."""
    variables = dataset.variables
    indexes = [name for name in dataset.coords if variables[name].dtype.kind not in "mM"]
    views: Views = {}
    for name in ({*roles.kept, *indexes} & variables.keys()).difference(done):
        view = exact_view(variables[name])
        views[name] = _exact_id(str(name), view) if name in roles.kept else view
    return views


def _value_views(variables: Variables, roles: Roles, done: Collection[Hashable]) -> Views:
    """Give the views of the features and of the side columns: as a model's categories, or as numbers."""
    views: Views = {}
    for name in (roles.known.keys() & variables.keys()).difference(done):
        if text_origin(variables[name]) or BLANK_WORDS in variables[name].attrs:
            views[name] = _as_in_fit(variables[name], roles.known[name])

    use = ColumnUse(roles.features, roles.others | roles.remembered)
    needed = use.needed([name for name in variables if isinstance(name, str)])
    left = [name for name in needed if name not in done and name not in views]
    unread = [name for name in left if _is_unread(variables[name])]
    views.update(number_views({name: variables[name] for name in unread}))
    return views


@dataclass(frozen=True)
class ColumnViews:
    """The variables of some data, in the views that a call needs."""

    dataset: xr.Dataset
    """Here ids and times are exact, and features and covariates are numbers."""
    exact: Mapping[Hashable, xr.Variable]
    """The columns that are carried into the results, where `dataset` has them otherwise."""
    original: xr.Dataset
    """Each column as it came."""

    @classmethod
    def of(cls, dataset: xr.Dataset, roles: Roles) -> "ColumnViews":
        time = roles.time
        if not time and (roles.is_chain or DEFAULT_TIME in roles.kept):
            time = DEFAULT_TIME
        if any(name in dataset.variables for name in (*roles.ids, time)):
            dataset = without_empty_rows(dataset)
        variables = dataset.variables

        keys = _key_views(variables, roles, time)
        carried = _carried_views(dataset, roles, done=keys)
        views = keys | _value_views(variables, roles, done=keys)

        changed = {name: view for name, view in views.items() if view is not variables[name]}
        exact = {name: view for name, view in carried.items() if view is not changed.get(name, variables[name])}
        return cls(dataset.assign(changed) if changed else dataset, exact, dataset)

    def only(self, positions: Mapping[Hashable, Positions]) -> "ColumnViews":
        """Pick some rows. The `original` keeps all of them."""
        exact = {name: variable.isel(positions, missing_dims="ignore") for name, variable in self.exact.items()}
        return ColumnViews(self.dataset.isel(positions), exact, self.original)

    def whole_numbers(self, name: Hashable) -> xr.Variable | None:
        """Give a column's exact whole numbers, of all rows, if a gap made floats of them. Long ones would merge."""
        variable = self.original.variables[name]
        if self.dataset.variables[name].dtype.kind != "f" or variable.ndim != 1 or text_origin(variable):
            return None
        exact = exact_view(variable)
        return exact if NUMBERS in exact.attrs and column_type(exact).is_whole else None
