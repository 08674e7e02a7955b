"""The rows of one file as batches of trimmed text, each row with its line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.storage.inputs.text.cells import Cell
from bigmix.storage.inputs.text.layout import find_layout
from bigmix.storage.inputs.text.notes import without_notes
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import (
    Field,
    Record,
    blocks_of_lines,
    fields_of,
    fitted_to,
    has_padding,
    naming_faults,
    parse,
    require_paired_quotes,
    unclosed_quote,
)
from bigmix.storage.location import Location

_LEAST_BLOCK = 2**22
_MOST_BLOCK = 2**25
_BLOCK_PER_COLUMN = 2**14  # Each column of each batch has a fixed cost, so wide tables take larger blocks.
_LAST_LINES = 200  # Notes below the table must begin within these.
_EMPTY_FIELD = Field("", is_quoted=False)


class Written(NamedTuple):
    """A column's cells before they are trimmed."""

    cells: pa.Array
    is_quoted: Array
    """Whether each cell was in quotes. That matters only for padding, so where there is none it may be all false."""

    @classmethod
    def bare(cls, cells: pa.Array) -> "Written":
        """Take cells of which none counts as quoted."""
        return cls(cells, np.zeros(len(cells), bool))

    def where(self, is_chosen: Array, mask: pa.Array) -> "Written":
        """Choose some cells. `mask` is `is_chosen` as Arrow's array, which all the columns share."""
        return Written(self.cells.filter(mask), self.is_quoted[is_chosen])

    @classmethod
    def of(cls, fields: list[Field]) -> "Written":
        cells = pa.array([cell.text for cell in fields], pa.string())
        return cls(cells, np.array([cell.is_quoted for cell in fields], bool))


@dataclass(frozen=True)
class TextRows:
    """A batch of a file's rows."""

    file: Location
    lines: Integers
    columns: dict[str, pa.Array]
    """The trimmed text, which is null where a cell is empty."""
    written: dict[str, Written] = field(default_factory=dict)
    padded: frozenset[str] = frozenset()
    """The columns that trimming changed."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, is_chosen: Array) -> "TextRows":
        if is_chosen.all():
            return self
        mask = pa.array(is_chosen)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        written = {name: column.where(is_chosen, mask) for name, column in self.written.items()}
        return TextRows(self.file, self.lines[is_chosen], columns, written, self.padded)

    def cell(self, name: str, row: int) -> Cell:
        return Cell(self.columns[name][row].as_py(), self.place(row))

    def place(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.file}"


class TextFile:
    """One file whose layout is known, and whose rows can be read any number of times."""

    def __init__(self, location: Location, options: CsvOptions) -> None:
        self.location = location
        self._options = options
        with naming_faults(location, options):
            self.layout = find_layout(location, options)
        self.names = [name for name in self.layout.names if name]
        self._width = len(self.layout.names)

    def rows(self) -> Iterator[TextRows]:
        """Read the rows in batches, none of which is empty."""
        with naming_faults(self.location, self._options):
            yield from filter(len, self._batches())

    def _batches(self) -> Iterator[TextRows]:
        block_size = min(max(_LEAST_BLOCK, _BLOCK_PER_COLUMN * self._width), _MOST_BLOCK)
        waiting: list[str] = []
        first_line = 1  # The number of the first of the waiting lines.

        for block in blocks_of_lines(self.location, self._options, block_size):
            waiting += block
            n_above_data = min(max(self.layout.first_line - first_line, 0), len(waiting))
            del waiting[:n_above_data]
            first_line += n_above_data

            lines = waiting[:-_LAST_LINES]  # The last ones go on waiting, since they may be notes.
            if lines:
                rows, n_lines = self._split(lines, first_line)
                yield rows
                del waiting[:n_lines]
                first_line += n_lines

        parsed = parse(waiting, first_line, self.layout.separator)
        if parsed.unfinished:
            raise unclosed_quote(first_line + len(waiting) - len(parsed.unfinished))
        yield self._from_records(without_notes(parsed.records, self.layout, self._options))

    def _split(self, lines: list[str], first_line: int) -> tuple[TextRows, int]:
        """Cut lines into rows, and tell how many lines that used. A record with an open quote is left for later."""
        rows = self._split_by_arrow(lines, first_line)
        if rows is not None:
            return rows, len(lines)

        parsed = parse(lines, first_line, self.layout.separator)
        n_lines = len(lines) - len(parsed.unfinished)
        if sum(map(len, parsed.unfinished)) > limits.CSV_LINE.most:
            raise unclosed_quote(first_line + n_lines)
        return self._from_records(parsed.records), n_lines

    def _split_by_arrow(self, lines: list[str], first_line: int) -> TextRows | None:
        """Cut lines the quick way, or give None unless each line is plainly one row."""
        separator = self.layout.separator
        # If the last line leaves a quote open, that swallows the sentinel, and the number of rows shows it.
        sentinel_row = separator.join("0" * self._width) + "\n"
        text = "".join([*lines, sentinel_row])
        arrow_takes_separator = separator != " " and separator.isascii()
        has_comments = any(line[0] == "#" for line in lines)
        if not arrow_takes_separator or has_comments or ' "' in text:
            return None

        content = text.encode()
        keys = [str(i) for i in range(self._width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=keys),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(lines) + 1:
            return None

        columns = [Written.bare(column.combine_chunks()[:-1]) for column in table.columns]
        rows = self._named(np.arange(first_line, first_line + len(lines)), columns)
        if rows.padded and '"' in text:  # Arrow does not tell whether the spaces were inside quotes.
            return None
        return rows

    def _from_records(self, records: list[Record]) -> TextRows:
        """Make rows of records that the csv module has cut."""
        rows = []
        cells: list[str] = []
        for record in records:
            if record.n_lines > 1:
                require_paired_quotes(record, self.layout.separator)
            if self._is_row(record):
                rows.append(record)
                cells += self._cells_of(record)

        # The cells are listed row after row, so a column is a slice with the width as its step.
        if has_padding(rows, self.layout.separator):
            fields = [cell for record in rows for cell in self._fields_of(record)]
            columns = [Written.of(fields[i :: self._width]) for i in range(self._width)]
        else:
            columns = [Written.bare(pa.array(cells[i :: self._width], pa.string())) for i in range(self._width)]
        return self._named(np.array([record.line for record in rows], np.int64), columns)

    def _fields_of(self, record: Record) -> list[Field]:
        """Give an untrimmed cell for each column, from a record whose length `_cells_of` has accepted."""
        is_end_of_file = record.cells == ["\x1a"]
        fields = [] if is_end_of_file else fields_of(record, self.layout.separator)
        return fitted_to(self._width, fields, _EMPTY_FIELD)

    def _is_row(self, record: Record) -> bool:
        if record.is_blank:  # With one column, a blank line is a missing value.
            return self._width == 1
        if record.is_comment:  # In a column of text, "# 5" may be a value.
            return len(record.cells) == self._width and 0 not in self.layout.typed
        return True

    def _cells_of(self, record: Record) -> list[str]:
        """Give a trimmed cell for each column, or refuse a record of another width."""
        cells = record.cells
        if record.is_empty:
            return [""] * self._width
        if len(cells) == self._width:
            return cells
        # A separator at the end of only some lines moves no cell.
        has_surplus_values = any(cells[self._width :])
        lacks_named_columns = any(self.layout.names[len(cells) :])
        if not has_surplus_values and not lacks_named_columns:
            return fitted_to(self._width, cells, "")

        remedy = "Mend it, or give --separator or --header-line"
        if self.layout.separator == " ":
            remedy = "Between spaces, write NA for a gap, and put text with spaces in quotes"
        elif self._width == 1:
            remedy = "If its commas belong to numbers, give --decimal , or --thousands , or else mend it"
        raise BigmixError(
            f"line {record.line} ({record.text.strip()[:60]!r}) has {len(cells)} cells, "
            f"but the table has {self._width} columns. {remedy}"
        )

    def _named(self, lines: Integers, columns: list[Written]) -> TextRows:
        """Trim the columns and name them. A column with no name must be empty, and is dropped."""
        named = {}
        written = {}
        padded = set()
        for name, column in zip(self.layout.names, columns, strict=True):
            cells = pc.utf8_trim_whitespace(column.cells)
            is_empty = pc.equal(cells, "")
            if name:
                named[name] = pc.if_else(is_empty, None, cells) if is_empty.true_count else cells
                written[name] = column
                if not cells.equals(column.cells):
                    padded.add(name)
            elif is_empty.false_count:
                row = pc.index(is_empty, False).as_py()
                raise BigmixError(f"line {lines[row]} has {cells[row].as_py()!r} in a column with no name. Give it one")
        return TextRows(self.location, lines, named, written, frozenset(padded))
