"""Where a CSV file's table is: its separator, and its header among the lines above the data."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from bigmix.errors import BigmixError, listing
from bigmix.storage.inputs.csv_columns import EXTRA_BLANKS, NUMBER_LIKE, USUAL_BLANKS

_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    names: list[str]
    """Empty for a column with no name and no values."""
    lines_before_data: int


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold anything, by the number of their last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return dict((reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip())  # noqa: C402


def _width(rows: dict[int, list[str]]) -> tuple[int, float]:
    """The usual number of cells in a row, and the share of rows that have it."""
    width, count = Counter(len(row) for row in reversed(rows.values())).most_common(1)[0]
    return width, count / len(rows)


def _is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER_LIKE, cell) is not None


def _separator(lines: list[str]) -> str:
    """A comma may be a decimal mark or part of a title, so any other that fits comes first."""
    fits = {each: _width(rows) for each in _SEPARATORS if (rows := _rows(lines, each))}
    return next((each for each, (width, share) in fits.items() if width > 1 and share > 0.5), ",")


def _header_line(rows: dict[int, list[str]], width: int) -> int:
    table = {line: row for line, row in rows.items() if len(row) == width}
    columns = list(zip(*table.values(), strict=True))
    used = [i for i, column in enumerate(columns) if any(column)]
    numeric = [
        i
        for i in used
        if 2 * sum(map(_is_number, columns[i])) >= max(1, sum(c.lower() not in EXTRA_BLANKS for c in columns[i]) - 1)
    ]
    # The first column alone may lack a name, as an index does.
    full = [line for line, row in table.items() if all(row[i] for i in used[1:] or used)]

    def is_header(line: int) -> bool:
        cells = [table[line][i] for i in numeric if i or table[line][i]]
        return not any(_is_number(cell) or cell.lower() in USUAL_BLANKS for cell in cells)

    if not numeric and full:
        return full[0]
    data = [
        line
        for line in table
        if any(_is_number(table[line][i]) for i in numeric)
        and all(_is_number(table[line][i]) or table[line][i].lower() in EXTRA_BLANKS for i in numeric)
    ]
    headers = [line for line in full if is_header(line) and (not data or line < data[0])]
    if (
        len(headers) > 1
        and width > 1
        and headers[-1] == headers[-2] + 1
        and not re.match("#|.* .* ", " ".join(table[headers[-2]][:1]))
    ):
        raise BigmixError(
            f"lines {headers[-2]} and {headers[-1]} both look like the header. Choose one with --header-line"
        )
    if not headers:
        raise BigmixError(
            "no line looks like a header of names. Give its number with --header-line, or 0 if there is none"
        )
    return headers[-1]


def find_layout(lines: list[str], separator: str | None, header_line: int | None) -> CsvLayout:
    """From the first lines of a file."""
    if not "".join(lines).strip():
        raise BigmixError("it is empty")
    separator = {None: _separator(lines), "tab": "\t", "\\t": "\t"}.get(separator, separator) or ","
    if len(separator) != 1:
        raise BigmixError(f"--separator must be one character, or 'tab'; not {separator!r}")
    rows = _rows(lines, separator)
    width = _width(rows)[0] if rows else 1
    first, *rest = list(rows.values()) or [[]]
    if (
        len(first) == 1 < width
        and separator == ","
        and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(row)) for row in rest)
    ):
        raise BigmixError("it may be one column with decimal commas. If so, give --separator ';' --decimal ','")
    line = _header_line(rows, width) if header_line is None else header_line
    if line and line not in rows:
        raise BigmixError(f"line {line}, which --header-line names, is empty")
    header = rows[line] if line else [""] * width
    data = [row for number, row in rows.items() if number > line]
    names = [
        name or f"column_{i}" * any(row[i : i + 1] not in ([], [""]) for row in data) for i, name in enumerate(header)
    ]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BigmixError(f"its header repeats {listing(repeated)}. Give each column its own name")
    return CsvLayout(separator, names, line)
