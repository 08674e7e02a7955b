"""The roles that a call gives to the data's variables, by their names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.side_columns.data_column import DataColumn
from bigmix.data.tabular.use import ColumnUse
from bigmix.data.time.step import is_by_row
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.models import Model
from bigmix.models.spec import ModelSpec
from bigmix.schema import Label, Layout


def _names(*values: object) -> frozenset[str]:
    """Pick the keywords' values that name a variable. The others are None, or arrays."""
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
    """The variables' roles in a call. They are known before a table is opened, so its other columns stay unread."""

    features: frozenset[str] | None = None
    """The variables that hold the features, or None if they are not named."""
    others: frozenset[str] = frozenset()
    """The covariates, weights and labels that are named."""
    keys: frozenset[str] = frozenset()
    """The ids and the time that are named."""
    remembered: frozenset[str] = frozenset()
    """What a model was fitted with, and uses where the data has it."""
    ids: frozenset[str] = frozenset()
    """The ids of sequences and of groups, whether named or remembered."""
    time: str | None = None
    step: object = None
    """The keyword as it came. It tells whether times in text are durations."""
    kept: frozenset[str] = frozenset()
    """The variables to carry into the results."""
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
        all_columns = [*subject.side_columns, *columns] if subject else [*columns]

        ids = [*by]
        others = [*also]
        for column in all_columns:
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
            known=_known_values(model, all_columns),
        )

    @property
    def use(self) -> ColumnUse:
        """Which columns a reader must give, which it should if they are there, and which must be exact."""
        required = None if self.features is None else self.features | self.others | self.keys | self.kept
        exact = self.ids | self.kept | {self.time or DEFAULT_TIME}
        seeks_dates = self.is_chain and self.time in (None, DEFAULT_TIME) and not is_by_row(self.step)
        return ColumnUse(required, self.remembered | {DEFAULT_TIME}, exact, seeks_dates)

    @property
    def named(self) -> frozenset[str]:
        """Every name that has a role."""
        return (self.features or frozenset()) | self.others | self.keys | self.kept | self.remembered
