"""The first lines of a file, cut at the separator that makes a table of them."""

import re
from collections import Counter
from collections.abc import Callable

from bigmix.errors import BigmixError
from bigmix.storage.inputs.text.cells import is_date, is_gap, is_number, is_value, is_word
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import Record, parse

_SEPARATORS = "\t;|,"  # A comma may be a decimal mark, so it comes last.
_SEPARATOR_LINE = re.compile(r"sep=.\s*")  # For Excel.
_COMMENTED_NAME = re.compile(r"# (\S+)")  # In "# of visits", the sign is a word.
_TYPICAL_ROWS = 30
_AGREEING_ROWS = 3
_WORDS_OF_A_PHRASE = 3


class Sample:
    """Titles stand above a table and notes below it, so its shape is judged from the last records that hold values."""

    def __init__(self, lines: list[str], separator: str, options: CsvOptions) -> None:
        self.separator = separator
        self.options = options
        first_line = options.header_line or 1
        self.records = parse(lines[first_line - 1 :], first_line, separator).records
        filled = [record for record in self.records if not record.is_empty and not record.is_comment]
        self.width = _usual_width(filled)
        self._typical = [record.cells for record in filled if len(record.cells) == self.width][-_TYPICAL_ROWS:]
        self.numeric = self._columns_of(is_number)
        self.typed = self._columns_of(is_value)
        """The columns of numbers or dates."""
        self.used = {i for cells in self._typical for i, cell in enumerate(cells) if cell}
        self._has_row_names = self._first_cells_are_names(filled)

    def _columns_of(self, fits: Callable[[str], bool]) -> list[int]:
        columns = []
        for i, column in enumerate(zip(*self._typical, strict=True)):
            present = [cell for cell in column if not is_gap(cell, self.options)]
            n_fitting = sum(map(fits, present))
            if n_fitting and 2 * n_fitting >= len(present) - 1:  # One of them may be the header.
                columns.append(i)
        return columns

    def _first_cells_are_names(self, records: list[Record]) -> bool:
        """R quotes them. Without quotes, a further comma in each row may as well be a decimal mark."""
        rows = [record for record in records if len(record.cells) == self.width][-_TYPICAL_ROWS:]
        firsts = [row.cells[0] for row in rows]
        if len(set(firsts)) < len(firsts):
            return False
        is_all_quoted = all(record.text.startswith('"') for record in [*records[:1], *rows])
        if is_all_quoted and len(rows) == min(len(records) - 1, _TYPICAL_ROWS) and len(records[0].cells) < self.width:
            return True
        return self.separator != "," and self.width > 2 and not any(map(is_date, firsts))

    def as_names(self, record: Record) -> list[str] | None:
        """One for each column, if the record is as wide as the table."""
        cells = record.cells
        if self.separator == " " and record.text.startswith("#") and len(cells) > self.width:
            cells = cells[1:]  # NumPy writes its header as a comment.
        elif record.is_comment and (commented := _COMMENTED_NAME.fullmatch(cells[0])):
            cells = [commented[1], *cells[1:]]
        if len(cells) == self.width - 1 and self._has_row_names and self.width - 1 in self.used:
            return ["", *cells]  # R writes no name above the names of rows.
        n_needed = max(self.used, default=0) + 1
        if len(cells) < n_needed or any(cells[self.width :]):
            return None
        return [*cells, *[""] * self.width][: self.width]

    def has_values(self, record: Record) -> bool:
        cells = self.as_names(record)
        return cells is not None and not record.is_comment and any(is_value(cells[i]) for i in self.typed)

    def may_be_header(self, record: Record) -> bool:
        """It names each column but perhaps an index, and has words where the others have values."""
        names = self.as_names(record)
        if names is None or record.is_empty or not all(names[i] for i in self.used - {0}):
            return False
        above_values = [names[i] for i in self.typed if names[i]]
        if any(map(is_value, above_values)):
            return False
        return not above_values or any(is_word(name, self.options) for name in above_values)

    def possible_headers(self) -> list[Record]:
        """Those above the first values. A table of text alone has only its first."""
        headers = []
        for record in self.records:
            if self.has_values(record):
                break
            if self.may_be_header(record):
                headers.append(record)
                if not self.typed and not self.is_title(record):
                    break
        return headers

    def is_title(self, record: Record) -> bool:
        """A comment, or a sentence: its commas are followed by spaces, and those of the table are not."""
        if record.is_comment or _SEPARATOR_LINE.fullmatch(record.text):
            return True
        if self.separator not in ",;" or self.width == 1:
            return False
        in_prose = self.separator + " "
        has_a_phrase = any(len(cell.split()) >= _WORDS_OF_A_PHRASE for cell in record.cells)
        if not has_a_phrase or record.text.count(in_prose) < self.width - 1:
            return False
        rows = [row for row in self.records if self.has_values(row)] or self.records[-1:]
        return not any(in_prose in row.text for row in rows[:_AGREEING_ROWS])

    @property
    def has_header(self) -> bool:
        if self.options.header_line:
            return bool(self.records) and self.as_names(self.records[0]) is not None
        return bool(self.possible_headers())


def _usual_width(records: list[Record]) -> int:
    with_values: list[Record] = []
    for record in reversed(records):
        if any(map(is_value, record.cells)):
            with_values.append(record)
        if len(with_values) == _TYPICAL_ROWS:
            break
    widths = [len(record.cells) for record in with_values or records[::-1][:_TYPICAL_ROWS]]
    if len(set(widths[:_AGREEING_ROWS])) == 1 and widths[0] > 1:
        return widths[0]
    return Counter(widths).most_common(1)[0][0] if widths else 1


def _may_be_one_column(sample: Sample) -> bool:
    """One name above numbers such as 1,5."""
    texts = [record.text.strip() for record in sample.records if not record.is_empty]
    if sample.separator != "," or "," in texts[0]:
        return False
    return all(re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)*", text) for text in texts[1:])


def best_sample(lines: list[str], options: CsvOptions) -> Sample:
    if options.separator_character:
        return Sample(lines, options.separator_character, options)
    text = "".join(lines)
    samples = [Sample(lines, separator, options) for separator in _SEPARATORS if separator in text]
    tables = [sample for sample in samples if sample.width > 1]
    if options.header_line:
        best = max(tables, key=lambda sample: (sample.has_header, bool(sample.typed)), default=None)
    else:
        best = max(tables, key=lambda sample: (bool(sample.typed), sample.has_header), default=None)
    if best and best.has_header:
        return best

    spaced = Sample(lines, " ", options)
    is_spaced = spaced.width > 1 and bool(spaced.numeric) and options.thousands != " "
    if is_spaced and (spaced.has_header or not (best or options.header_line)):
        return spaced
    commas_are_in_numbers = "," in (options.decimal, options.thousands)
    if best and not _may_be_one_column(best):
        return best
    if best and not commas_are_in_numbers:
        raise BigmixError(
            "it may be one column of numbers with commas, or several with no header. Give --decimal , or --thousands , "
            "for the one, or --separator , and --header-line for the other"
        )
    return Sample(lines, ";" if commas_are_in_numbers else ",", options)
