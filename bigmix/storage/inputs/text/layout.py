"""Where in a file its table is: the separator, the header, and a row of units."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, pairwise

from bigmix.errors import BigmixError, listing
from bigmix.storage.inputs.text import units
from bigmix.storage.inputs.text.cells import is_value
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import Record, blocks_of_lines
from bigmix.storage.inputs.text.sample import TextSample, best_sample
from bigmix.storage.location import Location

# The table must begin within this many characters, and some lines more.
_FIRST_CHARACTERS = 2**17
_MORE_LINES = 500
_ROWS_OF_ANOTHER_TABLE = 3
_NAME_OF_A_DATE = re.compile("(?i)dat[eu]|time|day|month|quarter|period")


@dataclass(frozen=True)
class TableLayout:
    separator: str
    names: list[str]
    """A name for each cell of a row. It is "" for a column with no name and no values."""
    units: dict[str, str]
    first_line: int
    """The number of the first line that may hold data."""
    typed: list[int]
    """The columns that hold numbers or dates in the first rows."""


def find_layout(file: Location, options: CsvOptions) -> TableLayout:
    """Read the beginning of a file, and find its table."""
    sample = best_sample(_first_lines(file, options), options)
    if options.header_line == 0:
        names = _names([""] * sample.width, sample.records)
        return TableLayout(sample.separator, names, units={}, first_line=1, typed=sample.typed)

    header = _named_header(sample) if options.header_line else _detected_header(sample)
    below = [record for record in sample.records if record.line > header.line]
    unit_rows = _unit_rows(below, sample)
    last_above_data = unit_rows[-1] if unit_rows else header
    data = [record for record in below if record.line > last_above_data.line]

    names = _names(sample.as_names(header) or header.cells, data)
    by_column = units.units_by_column(unit_rows[0], sample) if unit_rows else {}
    return TableLayout(
        separator=sample.separator,
        names=names,
        units={name: by_column[i] for i, name in enumerate(names) if i in by_column},
        first_line=last_above_data.line + last_above_data.n_lines,
        typed=[i for i in sample.typed if i < len(names)],
    )


def _first_lines(file: Location, options: CsvOptions) -> list[str]:
    """Read the lines within which the table must begin."""
    lines: list[str] = []
    n_wanted = None
    with closing(blocks_of_lines(file, options, _FIRST_CHARACTERS)) as blocks:
        for block in blocks:
            lines += block
            if n_wanted is None:
                n_wanted = len(lines) + _MORE_LINES + (options.header_line or 0)
            if len(lines) >= n_wanted:
                break

    if not any(line.strip() for line in lines):
        raise BigmixError("it is empty")
    if "\0" in lines[0]:
        raise UnicodeError("Text has no NUL.")  # `naming_faults` then asks for the encoding.
    return lines[:n_wanted]


def _named_header(sample: TextSample) -> Record:
    """Give the record that --header-line names. The sample begins there."""
    if not sample.records or sample.records[0].is_empty:
        raise BigmixError(f"line {sample.options.header_line}, which --header-line names, is empty")
    return sample.records[0]


def _detected_header(sample: TextSample) -> Record:
    """Choose the last possible header above the values, and refuse a file in which another line may be it."""
    headers = sample.possible_headers()
    if len(headers) > 1 and units.is_bracketed_units(headers[-1], sample):
        headers.pop()
    if not headers:
        raise BigmixError("no line looks like a header. Give its number with --header-line, or 0 if there is none")

    header = headers.pop()
    earlier_headers = [record for record in headers if not _is_title_of(record, header, sample)]
    if earlier_headers:
        raise _two_headers(earlier_headers[-1], header)
    later_headers = _later_headers(header, sample)
    if later_headers:
        raise _two_headers(header, later_headers[0])

    _require_no_data_above(header, sample)
    return header


def _two_headers(first: Record, second: Record) -> BigmixError:
    return BigmixError(
        f"lines {first.line} ({listing(first.cells, 3)}) and {second.line} ({listing(second.cells, 3)}) both look "
        "like the header. Choose with --header-line"
    )


def _is_title_of(record: Record, header: Record, sample: TextSample) -> bool:
    """Tell whether a record that may be a header is only a title above the true one."""
    if header.is_comment:  # Of two comments in a row, the second may be the units.
        return record.is_comment and record.line < header.line - 1

    is_narrower = len(record.cells) < len(header.cells) and bool(header.cells[-1])
    if is_narrower or sample.is_title(record):
        return True

    is_set_off = any(between.is_empty for between in sample.records if record.line < between.line < header.line)
    if sample.width == 1:
        return is_set_off and _is_sentence(record)

    # The record may be a key and its value, above a blank line. If the header has a word such as "date" above a column
    # of dates, it is surely the header: no row of data or of units would have that.
    names = sample.as_names(header) or []
    names_a_date = any(_NAME_OF_A_DATE.search(names[i]) for i in sample.typed if i not in sample.numeric)
    return is_set_off and names_a_date


def _is_sentence(record: Record) -> bool:
    return len(record.text.split()) > 3 or ": " in record.text


def _later_headers(header: Record, sample: TextSample) -> list[Record]:
    """List the possible headers that follow a blank line, and have values both above and below them.

    The table may begin at one of those, with only keys and their values before it.
    """
    if sample.width == 1:
        return []

    below = [record for record in sample.records if record.line > header.line]
    starts = [
        record
        for previous, record in pairwise(below)
        if previous.is_empty and sample.may_be_header(record) and not record.is_comment
    ]
    first_data_line = next((record.line for record in below if sample.has_values(record)), 0)
    last_data_line = next((record.line for record in reversed(below) if sample.has_values(record)), 0)
    return [record for record in starts if first_data_line < record.line < last_data_line]


def _require_no_data_above(header: Record, sample: TextSample) -> None:
    """Refuse another table above the header.

    A key with its value is a note. Several like rows with more values than that are a table.
    """

    def width_as_data(record: Record) -> int:
        """Give a record's number of cells, or 0 if it does not look like data."""
        n_values = sum(map(is_value, record.cells))
        is_data = n_values > 1 or (n_values == 1 and is_value(record.cells[0]))
        return len(record.cells) if is_data and not record.is_comment else 0

    above = [record for record in sample.records if record.line < header.line and not record.is_empty]
    for width, run in groupby(above, width_as_data):
        lines = [record.line for record in run]
        if width and len(lines) >= _ROWS_OF_ANOTHER_TABLE:
            raise BigmixError(
                f"lines {lines[0]} to {lines[-1]} look like data, but the header seems to be line {header.line}. "
                "Name the header with --header-line, or give each table a file"
            )


def _unit_rows(below: list[Record], sample: TextSample) -> list[Record]:
    """Give the row of units under the header, if there is one, and a data logger's row under that."""
    rows = [record for record in below if not record.is_blank][:2]
    if not rows:
        return []

    first = rows[0]
    is_bracketed = units.is_bracketed_units(first, sample)
    if not is_bracketed and not units.is_bare_units(first, sample):
        return []
    if not is_bracketed and not sample.options.header_line:
        raise BigmixError(
            f"line {first.line} ({listing(first.cells, 3)}) may hold units or names. "
            "Say which line has the names with --header-line"
        )
    return rows if units.is_sampling_row(rows[-1]) else [first]


def _names(header: list[str], data: list[Record]) -> list[str]:
    """Name the columns. One that has values but no name is called by its position."""
    rows = [record.cells for record in data if len(record.cells) == len(header)]
    names = list(header)
    for i, name in enumerate(header):
        if not name and any(row[i] for row in rows):
            names[i] = f"column_{i}"

    repeated = [name for name, count in Counter(names).items() if name and count > 1]
    if repeated:
        raise BigmixError(f"its header repeats {listing(repeated)}. Give each column its own name")
    if not any(names):
        raise BigmixError("it has only empty cells")
    return names
