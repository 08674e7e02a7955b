"""Names with commas in them, which a flag such as --variables cuts apart before the columns are known."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class _Name(NamedTuple):
    text: str
    n_pieces: int


def _pieces_of(name: str) -> tuple[str, ...]:
    return tuple(piece.strip().casefold() for piece in name.split(",") if piece.strip())


def rejoined(pieces: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Join the pieces of each name that was cut at its commas.

    "depth" and "m" become "depth, m" if that is a column, unless both of them are columns too.
    """
    by_pieces: dict[tuple[str, ...], list[str]] = {}
    for column in columns:
        by_pieces.setdefault(_pieces_of(column), []).append(column)
    most_pieces = max(map(len, by_pieces), default=1)

    names = []
    start = 0
    while start < len(pieces):
        name = _first_name(pieces[start : start + max(most_pieces, 1)], by_pieces)
        names.append(name.text)
        start += name.n_pieces
    return names


def _first_name(pieces: Sequence[str], columns_by_pieces: Mapping[tuple[str, ...], list[str]]) -> _Name:
    """Find the longest column that the pieces begin with. Failing that, the first piece is a name by itself."""
    folded = tuple(piece.casefold() for piece in pieces)
    for n_pieces in range(len(pieces), 1, -1):
        run = folded[:n_pieces]
        columns = columns_by_pieces.get(run, [])
        are_all_columns = all((piece,) in columns_by_pieces for piece in run)
        if len(columns) == 1 and not are_all_columns:
            return _Name(columns[0], n_pieces)
    return _Name(pieces[0], 1)
