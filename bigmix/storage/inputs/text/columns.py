"""What a column holds, judged from all of its cells, and its values."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from bigmix.errors import BigmixError
from bigmix.schema import BLANK_WORDS, FAULT, NUMBERS, RESPELLED
from bigmix.storage.inputs.text.cells import BLANKS, GAPS, NUMBER_LIKE, Cell, all_match, among, is_date, matching
from bigmix.storage.inputs.text.dates import Dates, first_misfit
from bigmix.storage.inputs.text.numbers import Numbers, Style, TableMarks, as_numbers
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.rows import TextRows, Written

_FLAG = "(?i:true|false|0|1)"
_HEXADECIMAL = re.compile("0[xX][0-9a-fA-F]+")
_ADDRESS = re.compile(r"\d+(\.\d+){2,}")
_IF_TEXT = "If it is text, name it in --text-columns."


@dataclass(frozen=True)
class Column:
    """A column whose type is settled."""

    name: str
    gaps: list[str]
    """The words that become null, in lower case."""
    read: Callable[[pa.Array], pa.Array | None] = lambda cells: cells
    """It converts trimmed cells, and gives None or raises if one does not fit."""
    attributes: dict[str, str | int] = field(default_factory=dict)
    style: Style | None = None
    """It is None unless the column holds numbers."""
    is_text: bool = False

    def without_gaps(self, cells: pa.Array) -> pa.Array:
        if not self.gaps:
            return cells
        return pc.if_else(among(cells, self.gaps), None, cells)

    def values(self, cells: pa.Array) -> pa.Array:
        """Convert a batch of cells, as the file spells them, to the column's type. Text keeps its spaces."""
        if self.is_text and not self.gaps:
            return cells
        trimmed = pc.utf8_trim_whitespace(cells)
        if self.is_text:
            return pc.if_else(among(trimmed, self.gaps), None, cells)

        try:
            values = self.read(self.without_gaps(trimmed))
        except pa.ArrowInvalid:
            values = None
        if values is None:
            raise BigmixError(f"The column {self.name!r} changed while it was read. Run again once its file is whole.")
        return values


def _flags_as_numbers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return pc.utf8_lower(cells).cast(pa.bool_()).cast(kind)


class ColumnSurvey:
    """What is known of one column so far. It is shown every row once, and then says what the column is."""

    def __init__(self, name: str, options: CsvOptions) -> None:
        self.name = name
        self.numbers = Numbers(options)
        self._options = options
        self._dates: Dates | None = None
        self._is_flags = True
        """Whether every cell so far is true, false, 0 or 1."""
        self._has_gaps = False
        self._gap_words: set[str] = set()
        """The words for a gap that the column has, as they are spelled."""
        self._first_padded: str | None = None
        """The first cell with padding inside its quotes."""
        self._n_present = 0
        self._n_number_like = 0

        # These cells are examples for messages.
        self._first: Cell | None = None
        self._first_with_mark: Cell | None = None
        self._first_non_number: Cell | None = None
        self._first_non_date: Cell | None = None

    def survey(self, rows: TextRows) -> None:
        if self._options.is_text(self.name):
            return

        cells = rows.columns[self.name]
        is_word_for_gap = among(cells, [*GAPS, *self._options.missing_words])
        self._gap_words.update(cells.filter(is_word_for_gap).unique().to_pylist())
        if self.name in rows.padded:
            self._survey_padding(rows.written[self.name], is_word_for_gap)

        is_present = pc.and_not(cells.is_valid(), is_word_for_gap)
        self._has_gaps |= is_present.false_count > 0
        if not is_present.true_count:
            return

        present = TextRows(rows.file, rows.lines, {self.name: cells}).where(is_present.to_numpy(zero_copy_only=False))
        self._n_present += len(present)
        self._first = self._first or present.cell(self.name, 0)
        self._is_flags = self._is_flags and all_match(present.columns[self.name], _FLAG)
        self._survey_numbers(present)
        self._survey_dates(present)

    def _survey_padding(self, written: Written, is_word_for_gap: pa.Array) -> None:
        """Note the spellings that trimming hides: padded words for a gap, and spaces inside quotes."""
        self._gap_words.update(written.cells.filter(is_word_for_gap).unique().to_pylist())

        quoted = written.cells.filter(written.is_quoted)
        trimmed = pc.utf8_trim_whitespace(quoted)
        if pc.equal(trimmed, "").true_count:
            self._gap_words.add("")
        padded = quoted.filter(pc.not_equal(quoted, trimmed))
        if len(padded):
            self._first_padded = self._first_padded or padded[0].as_py()

    def _survey_numbers(self, present: TextRows) -> None:
        cells = present.columns[self.name]
        earlier_styles = self.numbers.styles
        self.numbers.survey(cells)

        if self.numbers.styles:
            self._n_number_like += len(cells)
            if self._first_with_mark is None and self.numbers.has_marks:
                row = pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py()
                self._first_with_mark = present.cell(self.name, row)
            return

        self._n_number_like += matching(cells, NUMBER_LIKE).true_count
        if earlier_styles:  # This batch has the cell that ruled out the last style.
            first_misfits = [pc.index(matching(cells, style.pattern), False).as_py() for style in earlier_styles]
            self._first_non_number = present.cell(self.name, max(first_misfits))

    def _survey_dates(self, present: TextRows) -> None:
        cells = present.columns[self.name]
        if self._dates is None:
            self._dates = Dates(cells[0].as_py(), self._options)

        earlier_formats = self._dates.formats
        self._dates.survey(cells)
        if earlier_formats and not self._dates.formats and not self.numbers.styles:
            self._first_non_date = present.cell(self.name, first_misfit(cells, earlier_formats))

    def settle(self, marks: TableMarks, is_time: bool = False) -> Column:
        """Decide what the column is: dates, numbers, flags or text, in that order of preference."""
        if self._options.is_text(self.name):
            return Column(self.name, self._options.missing_words, is_text=True)
        gaps = sorted({word.strip().lower() for word in self._gap_words})

        # Digits such as 20240120 are a date only if a format says so, or if the column is used as the time.
        prefers_dates = is_time or self._options.date_format or not self.numbers.styles
        dates = self._dates
        if dates and dates.is_settled and prefers_dates:
            return Column(self.name, gaps, partial(dates.convert, kind=dates.arrow_type()))

        style = self.numbers.style_in(marks)
        if style:
            return self._of_numbers(style, gaps)
        if self._is_flags:
            return self._of_flags(gaps)
        return self._of_text()

    def _of_flags(self, gaps: list[str]) -> Column:
        kind = pa.float64() if self._has_gaps else pa.int64()
        attributes: dict[str, str | int] = {}
        example = self._first_non_number or self._first
        if example:
            attributes[RESPELLED] = example.text
        return Column(self.name, gaps, partial(_flags_as_numbers, kind=kind), attributes)

    def _of_numbers(self, style: Style, gaps: list[str]) -> Column:
        kind = self.numbers.type_in(style, self._has_gaps)
        attributes: dict[str, str | int] = {}
        respelled = self.numbers.respelled
        if kind == pa.string():
            attributes[NUMBERS] = 1
            respelled = self.numbers.not_digits
        example = respelled or self._first_padded
        if example:
            attributes[RESPELLED] = example
        return Column(self.name, gaps, partial(as_numbers, style=style, kind=kind), attributes, style)

    def _of_text(self) -> Column:
        """Make a column of text. If it looks like faulty dates or numbers, its attributes say what is wrong."""
        missing = self._options.missing_words
        attributes: dict[str, str | int] = {}
        blank_words = set(BLANKS) - set(missing)
        blanks = sorted(word for word in self._gap_words if word.strip().lower() in blank_words)
        if blanks:
            attributes[BLANK_WORDS] = "\t".join(blanks)

        fault = self._fault_of_dates() or self._fault_of_numbers()
        if fault:
            attributes[FAULT] = f"The column {self.name!r} {fault}"
        return Column(self.name, missing, attributes=attributes, is_text=True)

    def _fault_of_dates(self) -> str | None:
        """Say why a column that begins with a date was not read as dates."""
        if self._dates is None or self._first is None or not is_date(self._first.text):
            return None

        dates = f"has dates such as {self._first.text!r} ({self._first.place})"
        if self._dates.is_ambiguous:
            return f"{dates}, with the day or the month first. Give --date-order dmy or mdy."
        if self._dates.mixes_zones:
            return f"{dates}, some with an offset from UTC and some without. Give each one, or none. {_IF_TEXT}"

        misfit = self._first_non_date
        if misfit is None or misfit == self._first:
            return f"{dates}, in a form that may be read in several ways. Give it with --date-format. {_IF_TEXT}"
        return (
            f"{dates}, but also {misfit.text!r} ({misfit.place}). Write them in one form, and give it "
            f"with --date-format; or, if that means missing, add it to --na-values. {_IF_TEXT}"
        )

    def _fault_of_numbers(self) -> str | None:
        """Say why a column in which most cells look like numbers was not read as numbers."""
        culprit = self._first_with_mark if self.numbers.styles else self._first_non_number
        if culprit is None or 2 * self._n_number_like < self._n_present:
            return None
        begins_with_address = culprit == self._first and _ADDRESS.fullmatch(culprit.text)
        if begins_with_address or _HEXADECIMAL.fullmatch(culprit.text):
            return None  # These are codes, not misspelled numbers.

        where = f"{culprit.text!r} ({culprit.place})"
        comma_note = "It was read with a decimal comma. " if self._options.decimal == "," else ""
        if self.numbers.styles:
            doubt = "whose mark may stand before decimals or between thousands"
            return f"holds numbers such as {where}, {doubt}. {comma_note}Give --decimal or --thousands. {_IF_TEXT}"

        if re.fullmatch(r"[-+]?\d[\d.,'\u2019\s]+", culprit.text):
            remedy = f"{comma_note}Write them all alike, or give --decimal or --thousands."
        elif re.fullmatch(NUMBER_LIKE, culprit.text):
            remedy = "Save them as plain numbers; or, if that means missing, add it to --na-values."
        else:
            remedy = "If that means missing, add it to --na-values."
        return f"holds numbers, but also {where}. {remedy} {_IF_TEXT}"
