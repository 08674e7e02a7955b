"""The roles that a call gives to a table's columns, and each column in the view that its role needs."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import xarray as xr

from bigmix.data.data_column import DataColumn
from bigmix.data.frames import DEFAULT_TIME
from bigmix.data.tabular.table import ROW, column_origin, column_type, exact_view, number_views
from bigmix.data.tabular.text import Kind, text_origin, without_empty_rows
from bigmix.data.tabular.use import ColumnUse, in_their_case
from bigmix.data.time.step import Step
from bigmix.emissions.side_columns import SideColumn
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import BLANK_WORDS, FAULT, INDEX, NUMBERS, RESPELLED, Label, Layout

Positions = Array | slice


def _names(*values: object) -> frozenset[str]:
    """Pick those that are text. A keyword may also be None, or an array."""
    return frozenset(name for name in values if isinstance(name, str))


def _known_values(model: Model | None, columns: Iterable[SideColumn]) -> dict[str, Sequence[Label]]:
    """Collect the categories and the ids that a model has met, by variable."""
    if model is None:
        return {}
    known: dict[str, Sequence[Label]] = {}
    for feature, vocabulary in zip(model.features, model.emission.vocabularies, strict=True):
        if vocabulary and feature.variable is not None:
            known[feature.variable] = vocabulary
    for column in columns:
        known |= column.known_values
    return {name: values for name, values in known.items() if len(values)}


def _named_features(variables: object, subject: Model | ModelSpec | None) -> frozenset[str]:
    """Take the keyword's variables, or else the subject's."""
    if isinstance(variables, str):
        return frozenset([variables])
    if isinstance(variables, Iterable) and variables:
        return _names(*variables)
    if isinstance(subject, Model):
        return _names(*(feature.variable for feature in subject.features))
    return _names(*(subject.variables or ())) if subject else frozenset()


@dataclass(frozen=True)
class Roles:
    features: frozenset[str] | None = None
    """None if they are not named."""
    others: frozenset[str] = frozenset()
    """The covariates, weights and labels that are named."""
    keys: frozenset[str] = frozenset()
    """The ids and the time that are named."""
    remembered: frozenset[str] = frozenset()
    """What a model was fitted with, and uses where the data has it."""
    ids: frozenset[str] = frozenset()
    time: str | None = None
    step: object = None
    kept: frozenset[str] = frozenset()
    is_chain: bool = False
    known: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    """The values that a model has seen in some columns."""

    @classmethod
    def of(
        cls,
        keywords: Mapping[str, object],
        subject: Model | ModelSpec | None,
        keep: Iterable[str] = (),
        by: Iterable[str] = (),
        also: Iterable[object] = (),
        columns: Iterable[SideColumn] = (),
    ) -> "Roles":
        """Gather the roles from the layout's `keywords`, and from the side columns of the subject and of the call.

        A job, which has no side columns yet, names its ids in `by`, and its other variables in `also`.
        """
        model = subject if isinstance(subject, Model) else None
        remembered = model.schema.layout if model and model.schema else Layout()
        columns = [*(subject.side_columns if subject else ()), *columns]

        ids = [*by]
        others = [*also]
        for column in columns:
            exact = column.ids if isinstance(column, DataColumn) else ()
            ids += exact
            others += [name for name in column.variables if name not in exact]

        time = keywords.get("time") or remembered.time
        return cls(
            features=_named_features(keywords.get("variables"), subject) or None,
            others=_names(keywords.get("sample_weight"), *others),
            keys=_names(keywords.get("time"), keywords.get("sequence"), *ids),
            remembered=_names(remembered.time, remembered.sequence, remembered.sample_weight),
            ids=_names(keywords.get("sequence") or remembered.sequence, *ids),
            time=time if isinstance(time, str) else None,
            step=remembered.step if keywords.get("step") is None else keywords["step"],
            kept=frozenset(keep),
            is_chain=subject is not None and subject.kind == "hmm",
            known=_known_values(model, columns),
        )

    @property
    def use(self) -> ColumnUse:
        required = None if self.features is None else self.features | self.others | self.keys | self.kept
        exact = self.ids | self.kept | {self.time or DEFAULT_TIME}
        return ColumnUse(required, self.remembered | {DEFAULT_TIME}, exact)

    @property
    def named(self) -> frozenset[str]:
        return (self.features or frozenset()) | self.others | self.keys | self.kept | self.remembered


def _is_a_table(dataset: xr.Dataset) -> bool:
    return ROW in dataset.dims or INDEX in dataset.encoding or any(map(column_origin, dataset.variables.values()))


def with_wanted_case(dataset: xr.Dataset, names: Collection[str]) -> xr.Dataset:
    """With a table's columns called as `names` has them. In a grid, `t` and `T` may well be different things."""
    if all(name in dataset.variables for name in names) or not _is_a_table(dataset):
        return dataset
    offered = [name for name in dataset.variables if isinstance(name, str)]
    renames = {column: name for name, column in in_their_case(names, offered).items() if column != name}
    renamed = dataset.rename(renames)
    if INDEX in dataset.encoding:
        index = {renames.get(key, key): renames.get(title, title) for key, title in dataset.encoding[INDEX].items()}
        renamed.encoding = {**dataset.encoding, INDEX: index}
    return renamed


def _like_known(variable: xr.Variable, labels: Sequence[Label]) -> xr.Variable:
    """Text or not, as the model has it. A word such as NA is no gap where it is one of the model's categories."""
    if column := text_origin(variable):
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
    is_duration = step is not None and Step.of(step).unit != "number"
    return column.table.times(column.name, variable.dims[0], is_duration and variable.dtype.kind in "if")


def _is_numpys_number(variable: xr.Variable) -> bool:
    return variable.chunks is None and variable.dtype.kind in "biuf"


@dataclass(frozen=True)
class Columns:
    dataset: xr.Dataset
    """With ids and times exact, and features and covariates as numbers."""
    exact: Mapping[Hashable, xr.Variable]
    """Of the columns that are carried into the results, where `dataset` has them otherwise."""
    given: xr.Dataset
    """With the same rows, and each column as it came."""

    @classmethod
    def of(cls, dataset: xr.Dataset, roles: Roles) -> "Columns":
        time = roles.time or (DEFAULT_TIME if roles.is_chain or DEFAULT_TIME in roles.kept else None)
        if any(name in dataset.variables for name in (*roles.ids, time)):
            dataset = without_empty_rows(dataset)
        variables = dataset.variables

        views: dict[Hashable, xr.Variable] = {}
        for name in roles.ids & variables.keys():
            is_known = name in roles.known and text_origin(variables[name]) is not None
            views[name] = (
                _like_known(variables[name], roles.known[name]) if is_known else _exact_id(name, variables[name])
            )
        if time in variables and time not in views:
            views[time] = _exact_time(variables[time], roles.step)
        indexes = [name for name in dataset.coords if variables[name].dtype.kind not in "mM"]
        carried = ({*roles.kept, *indexes} & variables.keys()) - views.keys()
        exact = {name: exact_view(variables[name]) for name in carried}
        exact |= {name: _exact_id(name, exact[name]) for name in carried if name in roles.kept}

        for name in (roles.known.keys() & variables.keys()) - views.keys():
            if text_origin(variables[name]) or BLANK_WORDS in variables[name].attrs:
                views[name] = _like_known(variables[name], roles.known[name])
        as_numbers = ColumnUse(roles.features, roles.others | roles.remembered)
        needed = as_numbers.needed([name for name in variables if isinstance(name, str)])
        unread = [name for name in needed if name not in views and not _is_numpys_number(variables[name])]
        views |= number_views({name: variables[name] for name in unread if FAULT not in variables[name].attrs})

        changed = {name: view for name, view in views.items() if view is not variables[name]}
        exact = {name: view for name, view in exact.items() if view is not changed.get(name, variables[name])}
        return cls(dataset.assign(changed) if changed else dataset, exact, dataset)

    def only(self, positions: Mapping[Hashable, Positions]) -> "Columns":
        exact = {name: variable.isel(positions, missing_dims="ignore") for name, variable in self.exact.items()}
        return Columns(self.dataset.isel(positions), exact, self.given)

    def whole_numbers(self, name: Hashable) -> xr.Variable | None:
        """Of all rows, if a gap made floats of them. As categories, long ones would then merge."""
        variable = self.given.variables[name]
        if self.dataset.variables[name].dtype.kind != "f" or variable.ndim != 1 or text_origin(variable):
            return None
        exact = exact_view(variable)
        return exact if NUMBERS in exact.attrs and column_type(exact).is_whole else None
