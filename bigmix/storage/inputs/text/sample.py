"""The first lines of a file, cut at the separator that makes a table of them."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice

from bigmix.errors import BigmixError
from bigmix.storage.inputs.text.cells import is_date, is_gap, is_number, is_value, is_word
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.records import Record, fitted_to, parse

_SEPARATORS = "\t;|,"  # A comma may be a decimal mark, so it comes last.
_SEPARATOR_LINE = re.compile(r"sep=.\s*")  # For Excel.
_COMMENTED_NAME = re.compile(r"# (\S+)")  # In "# of visits", the sign is a word.
_TYPICAL_ROWS = 30
_AGREEING_ROWS = 3
_WORDS_OF_A_PHRASE = 3


class TextSample:
    """A file's first records as one separator cuts them, and the shape of the table that they make.

    Titles stand above a table and notes below it, so the shape is judged from the last records that hold values.
    """

    def __init__(self, lines: list[str], separator: str, options: CsvOptions) -> None:
        self.separator = separator
        self.options = options
        first_line = options.header_line or 1
        self.records = parse(lines[first_line - 1 :], first_line, separator).records

        filled = [record for record in self.records if not record.is_empty and not record.is_comment]
        self.width = _usual_width(filled)
        """The number of cells in a row of the table."""
        self._typical = [record for record in filled if len(record.cells) == self.width][-_TYPICAL_ROWS:]

        self.numeric = self._columns_of(is_number)
        """The columns of numbers."""
        self.typed = self._columns_of(is_value)
        """The columns of numbers or dates."""
        self.used = {i for row in self._typical for i, cell in enumerate(row.cells) if cell}
        """The columns that are not empty."""
        self._has_row_names = self._first_cells_are_names(filled)

    def _columns_of(self, fits: Callable[[str], bool]) -> list[int]:
        """List the columns in which about half of the typical cells, or more, pass a test."""
        columns = []
        for i, column in enumerate(zip(*(row.cells for row in self._typical), strict=True)):
            present = [cell for cell in column if not is_gap(cell, self.options)]
            n_fitting = sum(map(fits, present))
            if n_fitting and 2 * n_fitting >= len(present) - 1:  # One of them may be the header.
                columns.append(i)
        return columns

    def _first_cells_are_names(self, records: list[Record]) -> bool:
        """Tell whether the first cells may be the names of the rows, as R writes them."""
        rows = self._typical
        first_cells = [row.cells[0] for row in rows]
        if len(set(first_cells)) < len(first_cells):
            return False

        begin_with_quotes = all(record.text.startswith('"') for record in [*records[:1], *rows])
        all_rows_are_typical = len(rows) == min(len(records) - 1, _TYPICAL_ROWS)
        if begin_with_quotes and all_rows_are_typical and len(records[0].cells) < self.width:
            return True

        # Without R's quotes, a further comma in each row may as well be a decimal mark.
        return self.separator != "," and self.width > 2 and not any(map(is_date, first_cells))

    def as_names(self, record: Record) -> list[str] | None:
        """Read a record as a header, with a cell for each column. Give None if it is too narrow or too wide."""
        cells = self._without_comment_sign(record)
        last_is_used = self.width - 1 in self.used
        if len(cells) == self.width - 1 and self._has_row_names and last_is_used:
            return ["", *cells]  # R writes no name above the names of rows.

        n_needed = max(self.used, default=0) + 1
        if len(cells) < n_needed or any(cells[self.width :]):
            return None
        return fitted_to(self.width, cells, "")

    def _without_comment_sign(self, record: Record) -> list[str]:
        """Give a record's cells without the sign by which NumPy makes a comment of its header."""
        cells = record.cells
        if self.separator == " " and record.text.startswith("#") and len(cells) > self.width:
            return cells[1:]
        if record.is_comment:
            commented = _COMMENTED_NAME.fullmatch(cells[0])
            if commented:
                return [commented[1], *cells[1:]]
        return cells

    def has_values(self, record: Record) -> bool:
        """Tell whether a record is a row of data, with a number or a date where the table has those."""
        cells = self.as_names(record)
        return cells is not None and not record.is_comment and any(is_value(cells[i]) for i in self.typed)

    def may_be_header(self, record: Record) -> bool:
        """Tell whether a record names each column but perhaps an index, with words where the rows have values."""
        names = self.as_names(record)
        if names is None or record.is_empty or not all(names[i] for i in self.used - {0}):
            return False

        above_values = [names[i] for i in self.typed if names[i]]
        if any(map(is_value, above_values)):
            return False
        return not above_values or any(is_word(name, self.options) for name in above_values)

    def possible_headers(self) -> list[Record]:
        """List the records above the first values that may be the header.

        A table of text alone has no values, so there the list ends at the first record that is no title.
        """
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
        """Tell whether a record is a comment or a sentence, and so no part of the table."""
        if record.is_comment or _SEPARATOR_LINE.fullmatch(record.text):
            return True
        if self.separator not in ",;" or self.width == 1:
            return False

        # In a sentence a space follows each comma, and in the table's rows none does.
        as_in_prose = self.separator + " "
        has_a_phrase = any(len(cell.split()) >= _WORDS_OF_A_PHRASE for cell in record.cells)
        if not has_a_phrase or record.text.count(as_in_prose) < self.width - 1:
            return False
        rows = [row for row in self.records if self.has_values(row)] or self.records[-1:]
        return not any(as_in_prose in row.text for row in rows[:_AGREEING_ROWS])

    @property
    def has_header(self) -> bool:
        if self.options.header_line:
            return bool(self.records) and self.as_names(self.records[0]) is not None
        return bool(self.possible_headers())


def _usual_width(records: list[Record]) -> int:
    """Give the width on which the last rows of data agree, or else the commonest among them."""
    if not records:
        return 1

    last_first = records[::-1]
    with_values = (record for record in last_first if any(map(is_value, record.cells)))
    rows = list(islice(with_values, _TYPICAL_ROWS)) or last_first[:_TYPICAL_ROWS]
    widths = [len(row.cells) for row in rows]

    last_rows_agree = len(set(widths[:_AGREEING_ROWS])) == 1
    if last_rows_agree and widths[0] > 1:
        return widths[0]
    commonest, _ = Counter(widths).most_common(1)[0]
    return commonest


def _may_be_one_column(sample: TextSample) -> bool:
    """Tell whether a sample that commas cut may instead be one name above numbers such as 1,5."""
    texts = [record.text.strip() for record in sample.records if not record.is_empty]
    if sample.separator != "," or "," in texts[0]:
        return False
    return all(re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)*", text) for text in texts[1:])


def _best_delimited_table(lines: list[str], options: CsvOptions) -> TextSample | None:
    """Cut the lines at each separator other than spaces, and choose among those that give several columns."""

    def merit(sample: TextSample) -> tuple[bool, bool]:
        if options.header_line:
            return sample.has_header, bool(sample.typed)
        return bool(sample.typed), sample.has_header

    text = "".join(lines)
    samples = [TextSample(lines, separator, options) for separator in _SEPARATORS if separator in text]
    return max((sample for sample in samples if sample.width > 1), key=merit, default=None)


def best_sample(lines: list[str], options: CsvOptions) -> TextSample:
    """Find the separator: a mark such as a comma, or else spaces, or else none, for a table of one column."""
    if options.separator_character:
        return TextSample(lines, options.separator_character, options)

    delimited = _best_delimited_table(lines, options)
    if delimited and delimited.has_header:
        return delimited

    spaced = TextSample(lines, " ", options)
    may_be_spaced = spaced.width > 1 and bool(spaced.numeric) and options.thousands != " "
    has_no_rival = delimited is None and not options.header_line
    if may_be_spaced and (spaced.has_header or has_no_rival):
        return spaced

    if delimited and not _may_be_one_column(delimited):
        return delimited

    # What remains is one column, which is cut at a separator that it does not have.
    if "," in (options.decimal, options.thousands):
        return TextSample(lines, ";", options)
    if delimited:
        raise BigmixError(
            "it may be one column of numbers with commas, or several with no header. Give --decimal , or --thousands , "
            "for the one, or --separator , and --header-line for the other"
        )
    return TextSample(lines, ",", options)
