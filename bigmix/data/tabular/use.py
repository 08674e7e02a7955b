"""Which columns of a table a call needs, and in which view."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bigmix.data.pandas_types import DEFAULT_TIME


def in_their_case(names: Iterable[str], offered: Collection[str]) -> dict[str, str]:
    """Map each name to the column that it means, and leave out a name that means none.

    A name means the column that is spelled exactly so. Failing that, it means a column that differs only in letter
    case, if there is just one such column and none of the other `names` spells it exactly.
    """
    by_folded: dict[str, list[str]] = {}
    for column in offered:
        by_folded.setdefault(column.casefold(), []).append(column)

    wanted = set(names)
    matches = {}
    for name in wanted:
        candidates = by_folded.get(name.casefold(), [])
        if name in candidates:
            matches[name] = name
        elif len(candidates) == 1 and candidates[0] not in wanted:
            matches[name] = candidates[0]
    return matches


@dataclass(frozen=True)
class ColumnUse:
    """The columns that a call needs. By default it needs all, each in its exact view."""

    required: frozenset[str] | None = None
    """It is None if the features are not named, so that any column may be one."""
    optional: frozenset[str] = frozenset()
    """The columns that are used if the table has them."""
    exact: frozenset[str] | None = None
    """The columns that must not be shown as floats. None stands for all."""
    seeks_dates: bool = False
    """Whether a table's columns of dates are read, since one may be a chain's time."""

    def needed(self, columns: Collection[str], dates: Iterable[str] = ()) -> list[str]:
        """List those of a table's columns that must be read. `dates` names those that hold dates."""
        if self.required is None:
            return list(columns)
        if len(in_their_case(self.required, columns)) < len(self.required):
            # A required column is absent. The features may then go by position, or an error must list the columns.
            return list(columns)

        used = set(in_their_case(self.required | self.optional, columns).values())
        if self.seeks_dates and not in_their_case([DEFAULT_TIME], columns):
            used.update(dates)
        return [column for column in columns if column in used]

    def exact_among(self, columns: Collection[str], also: Iterable[str] = ()) -> set[str] | None:
        """Give those of a table's columns that need their exact view, and `also` some more. None stands for all."""
        if self.exact is None:
            return None
        return {*in_their_case(self.exact, columns).values(), *also}


ALL_COLUMNS = ColumnUse()
AS_NUMBERS = ColumnUse(exact=frozenset())
