"""Names with commas in them, which a flag such as --variables cuts apart before the columns are known."""

from collections.abc import Iterable, Sequence


def _pieces_of(name: str) -> tuple[str, ...]:
    return tuple(piece.strip().casefold() for piece in name.split(",") if piece.strip())


def rejoined(pieces: Sequence[str], columns: Iterable[str]) -> list[str]:
    """Neighbouring pieces become one name again, where that is a column and they are not all columns themselves."""
    by_pieces: dict[tuple[str, ...], list[str]] = {}
    for column in columns:
        by_pieces.setdefault(_pieces_of(column), []).append(column)
    longest = max(map(len, by_pieces), default=1)
    names = []
    start = 0
    while start < len(pieces):
        name = pieces[start]
        length = 1
        for stop in range(min(start + longest, len(pieces)), start + 1, -1):
            run = tuple(piece.casefold() for piece in pieces[start:stop])
            matches = by_pieces.get(run, [])
            if len(matches) == 1 and not all((piece,) in by_pieces for piece in run):
                name = matches[0]
                length = stop - start
                break
        names.append(name)
        start += length
    return names
