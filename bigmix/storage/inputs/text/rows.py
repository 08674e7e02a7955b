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


class Written(NamedTuple):
    """A column's cells before they are trimmed."""

    cells: pa.Array
    is_quoted: Array
    """It may be false for all, where no cell has padding."""

    @classmethod
    def bare(cls, cells: pa.Array) -> "Written":
        return cls(cells, np.zeros(len(cells), bool))

    @classmethod
    def of(cls, fields: list[Field]) -> "Written":
        cells = pa.array([cell.text for cell in fields], pa.string())
        return cls(cells, np.array([cell.is_quoted for cell in fields], bool))


@dataclass(frozen=True)
class Rows:
    file: Location
    lines: Integers
    columns: dict[str, pa.Array]
    """Text, which is null where a cell is empty."""
    written: dict[str, Written] = field(default_factory=dict)
    padded: frozenset[str] = frozenset()
    """The columns that trimming changed."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, is_chosen: Array) -> "Rows":
        if is_chosen.all():
            return self
        mask = pa.array(is_chosen)
        columns = {name: cells.filter(mask) for name, cells in self.columns.items()}
        written = {
            name: Written(cells.filter(mask), is_quoted[is_chosen]) for name, (cells, is_quoted) in self.written.items()
        }
        return Rows(self.file, self.lines[is_chosen], columns, written, self.padded)

    def cell(self, name: str, row: int) -> Cell:
        return Cell(self.columns[name][row].as_py(), self.place(row))

    def place(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.file}"


class TextFile:
    def __init__(self, location: Location, options: CsvOptions) -> None:
        self.location = location
        self._options = options
        with naming_faults(location, options):
            self.layout = find_layout(location, options)
        self.names = [name for name in self.layout.names if name]
        self._width = len(self.layout.names)

    def rows(self) -> Iterator[Rows]:
        with naming_faults(self.location, self._options):
            yield from filter(len, self._batches())

    def _batches(self) -> Iterator[Rows]:
        size = min(max(_LEAST_BLOCK, _BLOCK_PER_COLUMN * self._width), _MOST_BLOCK)
        waiting: list[str] = []
        first_line = 1
        for block in blocks_of_lines(self.location, self._options, size):
            waiting += block
            n_above = min(max(self.layout.first_line - first_line, 0), len(waiting))
            del waiting[:n_above]
            first_line += n_above
            lines = waiting[:-_LAST_LINES]
            if not lines:
                continue
            rows = self._split_by_arrow(lines, first_line)
            n_done = len(lines)
            if rows is None:
                parsed = parse(lines, first_line, self.layout.separator)
                if sum(map(len, parsed.unfinished)) > limits.CSV_LINE.most:
                    raise unclosed_quote(first_line + len(lines) - len(parsed.unfinished))
                rows = self._from_records(parsed.records)
                n_done -= len(parsed.unfinished)
            yield rows
            del waiting[:n_done]
            first_line += n_done
        parsed = parse(waiting, first_line, self.layout.separator)
        if parsed.unfinished:
            raise unclosed_quote(first_line + len(waiting) - len(parsed.unfinished))
        yield self._from_records(without_notes(parsed.records, self.layout, self._options))

    def _split_by_arrow(self, lines: list[str], first_line: int) -> Rows | None:
        """The quick way, where each line is plainly one row."""
        separator = self.layout.separator
        # A further row is lost if the last line leaves a quote open, and the count shows it.
        text = "".join([*lines, separator.join("0" * self._width), "\n"])
        if separator == " " or not separator.isascii() or ' "' in text or any(line[0] == "#" for line in lines):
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
        # Arrow does not tell whether spaces were inside quotes.
        return None if rows.padded and '"' in text else rows

    def _from_records(self, records: list[Record]) -> Rows:
        rows = []
        cells: list[str] = []
        for record in records:
            if record.n_lines > 1:
                require_paired_quotes(record, self.layout.separator)
            if self._is_row(record):
                rows.append(record)
                cells += self._cells_of(record)
        if has_padding(rows, self.layout.separator):
            fields = [cell for record in rows for cell in self._fields_of(record)]
            columns = [Written.of(fields[i :: self._width]) for i in range(self._width)]
        else:
            columns = [Written.bare(pa.array(cells[i :: self._width], pa.string())) for i in range(self._width)]
        return self._named(np.array([record.line for record in rows], np.int64), columns)

    def _fields_of(self, record: Record) -> list[Field]:
        """Of a record whose length `_cells_of` has accepted."""
        fields = [] if record.cells == ["\x1a"] else fields_of(record, self.layout.separator)
        empty = [Field("", is_quoted=False)] * (self._width - len(fields))
        return [*fields, *empty][: self._width]

    def _is_row(self, record: Record) -> bool:
        if record.is_blank:
            return self._width == 1
        if record.is_comment:  # In a column of text, "# 5" may be a value.
            return len(record.cells) == self._width and 0 not in self.layout.typed
        return True

    def _cells_of(self, record: Record) -> list[str]:
        cells = record.cells
        if record.is_empty:
            return [""] * self._width
        if len(cells) == self._width:
            return cells
        # A separator at the end of only some lines moves no cell.
        if not any(cells[self._width :]) and not any(self.layout.names[len(cells) :]):
            return [*cells, *[""] * self._width][: self._width]
        remedy = "Mend it, or give --separator or --header-line"
        if self.layout.separator == " ":
            remedy = "Between spaces, write NA for a gap, and put text with spaces in quotes"
        elif self._width == 1:
            remedy = "If its commas belong to numbers, give --decimal , or --thousands , or else mend it"
        raise BigmixError(
            f"line {record.line} ({record.text.strip()[:60]!r}) has {len(cells)} cells, "
            f"but the table has {self._width} columns. {remedy}"
        )

    def _named(self, lines: Integers, columns: list[Written]) -> Rows:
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
        return Rows(self.location, lines, named, written, frozenset(padded))
