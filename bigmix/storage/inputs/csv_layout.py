"""Where a CSV file's table is. DuckDB's sniffer splits numbers at decimal commas, and takes titles for headers."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from bigmix.errors import BigmixError, listing, warn
from bigmix.storage.inputs.csv_columns import ANY_BLANKS, BLANKS, DATE_LIKE, NUMBER_LIKE, CsvOptions

_is_number = re.compile(f"{NUMBER_LIKE}|-?inf").fullmatch


class CsvLayout(NamedTuple):
    separator: str
    names: list[str]  # Empty for a column with no name and no values.
    lines_before_data: int


class _Split:
    """The first lines of a file, cut at one separator. Whatever is above the table, the last rows are in it."""

    def __init__(self, lines: list[str], separator: str, options: CsvOptions) -> None:
        self.lines, self.separator = lines, separator
        self.blanks = {*ANY_BLANKS, *map(str.lower, options.na_values or ())}
        plain = [line.lstrip("# \t").rstrip().replace("\t", " ") for line in lines] if separator == " " else lines
        reader = csv.reader(plain, delimiter=separator, skipinitialspace=True)
        # By the number of their last line.
        self.rows = dict((reader.line_num, [c.strip() for c in row]) for row in reader if "".join(row).strip())  # noqa: C402
        rows = [row for line, row in self.rows.items() if not lines[line - 1].startswith("#")]
        usual = [(w, 2 * n > len(last)) for last in (rows[-30:], rows[-3:]) for w, n in Counter(map(len, last)).items()]
        self.width = next((width for width, is_usual in usual if is_usual and width > 1), 1)
        for row in self.rows.values() if separator == " " else ():  # R writes no name above the names of rows.
            row[:0] = [""] * (len(row) == self.width - 1 > 1 and not any(map(_is_number, row)))
        self.table = {line: row for line, row in self.rows.items() if len(row) == self.width}
        columns = list(zip(*[row for row in rows if len(row) == self.width][-30:], strict=True))
        self.dated = [i for i, column in enumerate(columns) if re.fullmatch(DATE_LIKE, column[len(column) // 2])]
        cells = [[bool(_is_number(c)) for c in column if c.lower() not in self.blanks] for column in columns]
        self.numeric = [i for i, each in enumerate(cells) if 2 * sum(each) >= max(1, len(each) - 1)]

    def numbers(self, line: int) -> list[str]:
        """What stands in the columns of numbers; a date counts as one. The first may lack a name, as an index does."""
        dates = ["0" for i in self.dated if re.fullmatch(DATE_LIKE, self.table[line][i])]
        return dates + [self.table[line][i].lower() for i in self.numeric if i or self.table[line][i]]

    def headers(self) -> list[int]:
        used = [i for i, column in enumerate(zip(*self.table.values(), strict=True)) if any(column)]
        found, missing = [], self.blanks - {*ANY_BLANKS} | {*BLANKS}
        for line, row in self.table.items():
            cells = self.numbers(line)
            if (others := [c for c in cells if c != "inf"]) and not any(
                _is_number(c) or c in self.blanks for c in others
            ):
                cells = others  # Among names, it is short for inflation.
            if all(row[i] for i in used[1:] or used) and not any(_is_number(c) or c in missing for c in cells):
                found.append(line)
            is_data = any(map(_is_number, cells)) and all(_is_number(c) or c in self.blanks for c in cells)
            if (is_data and not self.lines[line - 1].startswith("#")) or (found and not self.numeric):
                break
        return found

    def header(self) -> int:
        if not (found := self.headers()):
            raise BigmixError("no line looks like a header. Give its number with --header-line, or 0 if there is none")
        if (last := found[-1]) - 1 in found and self.width > 1:
            if all(re.fullmatch(r"[(\[].*[)\]]", cell) for cell in self.numbers(last)):  # They are units.
                return last - 1
            # These tell a note or a title from a header.
            if not any(mark in self.lines[last - 2] and mark not in self.lines[last - 1] for mark in ("#", ", ")):
                raise BigmixError(f"lines {last - 1} and {last} both look like the header. Choose with --header-line")
        return last


def _best_split(lines: list[str], options: CsvOptions) -> _Split:
    """A comma may be a decimal mark, so any other separator that fits comes first."""
    if separator := {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator or "", options.separator):
        if len(separator) != 1:
            raise BigmixError(f"--separator must be one character, 'tab' or 'space'; not {separator!r}")
        return _Split(lines, separator, options)
    *splits, spaced = (_Split(lines, each, options) for each in "\t;|, " if each in ", " + "".join(lines))
    is_spaced = spaced.width > 1 and spaced.numeric and options.thousands != " "
    is_named = is_spaced and spaced.headers()
    if fitting := [each for each in splits if each.width > 1 and (not is_named or each.headers())]:
        best = max(fitting, key=lambda each: bool(each.numeric))
        first, *rest = map(",".join, best.rows.values())
        if best.separator == "," and "," not in first and all(re.fullmatch(r"-?\d+(,\d+)?", row) for row in rest):
            raise BigmixError("it may be one column with decimal commas. If so, give --separator ';' --decimal ','")
        return best
    return spaced if is_named or (is_spaced and options.header_line == 0) else splits[-1]


def find_layout(lines: list[str], options: CsvOptions) -> CsvLayout:
    if not "".join(lines).strip():
        raise BigmixError("it is empty")
    split = _best_split(lines, options)
    if (line := split.header() if options.header_line is None else options.header_line) and line not in split.rows:
        raise BigmixError(f"line {line}, which --header-line names, is empty")
    header = split.rows[line] if line else [""] * split.width
    while line and line + 1 in split.table and (words := {*split.numbers(line + 1)} - split.blanks):
        if any(map(_is_number, words)):
            break
        warn(f"Line {(line := line + 1)} has no numbers, and is passed over as units: {listing(split.table[line])}.")
    data = [row for number, row in split.rows.items() if number > line]
    names = [name or f"column_{i}" * any(any(row[i : i + 1]) for row in data) for i, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise BigmixError(f"its header repeats {listing(repeated)}. Give each column its own name")
    return CsvLayout(split.separator, names, line)
