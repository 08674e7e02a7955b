"""Which columns of a table a call needs, and in which view."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass


def in_their_case(names: Iterable[str], offered: Collection[str]) -> dict[str, str]:
    """The column that each name means, where there is one: its own, or else the only one in another letter case."""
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
    """By default every column is needed, exactly."""

    required: frozenset[str] | None = None
    """None if the features are not named, so that any column may be one."""
    optional: frozenset[str] = frozenset()
    """Those that are used where the table has them."""
    exact: frozenset[str] | None = None
    """Those that must not be shown as floats. None is all."""

    def needed(self, columns: Collection[str]) -> list[str]:
        """All of them if a required one is not there: the features may go by position, or an error must list them."""
        if self.required is None or len(in_their_case(self.required, columns)) < len(self.required):
            return list(columns)
        used = set(in_their_case(self.required | self.optional, columns).values())
        return [column for column in columns if column in used]

    def exact_among(self, columns: Collection[str]) -> set[str] | None:
        return None if self.exact is None else set(in_their_case(self.exact, columns).values())


ALL_COLUMNS = ColumnUse()
AS_NUMBERS = ColumnUse(exact=frozenset())
