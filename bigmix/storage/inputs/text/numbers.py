"""How a column writes its numbers: which decimal mark, and which mark between thousands."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bigmix.storage.inputs.text.cells import all_match, matching
from bigmix.storage.inputs.text.options import CsvOptions

_SIGN = "[-+\u2212]?"
# Programs write a space or an apostrophe between thousands with any of these characters.
_LIKE_MARKS = {" ": "[ \u00a0\u202f]", "'": "['\u2019]"}
# A plain number is written as it would be printed.
_PLAIN_WHOLE = "0|-?[1-9][0-9]{0,14}"
_PLAIN = r"0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]"
_DIGITS_OF_A_FLOAT = 15
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Style:
    """A way to write numbers. `thousands` is empty if no mark stands between them."""

    decimal: str
    thousands: str = ""

    @property
    def _group_mark(self) -> str:
        return _LIKE_MARKS.get(self.thousands, re.escape(self.thousands))

    @property
    def pattern(self) -> str:
        """The pattern of any number in this style."""
        whole = "[0-9]+"
        if self.thousands:
            whole += f"|[1-9][0-9]{{0,2}}({self._group_mark}[0-9]{{3}})+"
        if self == Style(".", ","):
            whole += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # Lakhs and crores.
        point = re.escape(self.decimal)
        mantissa = f"({whole})({point}[0-9]*)?|{point}[0-9]+"
        return f"{_SIGN}(({mantissa})([eE][-+]?[0-9]+)?|(?i:inf|infinity))"

    def with_groups(self) -> "Style":
        """Give a style that allows a mark between thousands: this one's, or else the usual one for its decimal mark."""
        if self.thousands:
            return self
        return Style(self.decimal, "," if self.decimal == "." else ".")

    def plain(self, cells: pa.Array) -> pa.Array:
        """Respell cells of this style as Arrow and Python read numbers."""
        if self.thousands:
            cells = pc.replace_substring_regex(cells, self._group_mark, "")
        if self.decimal == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.utf8_ltrim(pc.replace_substring(cells, "\u2212", "-"), "+")


PLAIN_STYLE = Style(".")


def _styles(options: CsvOptions) -> list[Style]:
    """List the styles that the options allow, with the simplest first."""
    marks = ["", options.thousands] if options.thousands else ["", ",", ".", " ", "'"]
    styles = [Style(decimal, mark) for mark in marks for decimal in ".," if decimal != mark]
    return [style for style in styles if style.decimal != options.thousands]


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class TableMarks:
    """What a whole table says of the decimal mark."""

    proven: frozenset[str]
    """The marks of the columns that can be read in only one way."""
    separators: frozenset[str]


class Numbers:
    """The styles in which all of a column's cells are numbers. It is shown each batch, without the gaps."""

    def __init__(self, options: CsvOptions) -> None:
        self._options = options
        self.styles = _styles(options)
        self.is_whole = True
        self.respelled: str | None = None
        """The first cell that is spelled otherwise than its number would be printed, such as 1.10."""
        self.not_digits: str | None = None
        """The first whole number that is more than plain digits, such as +5 or 1,200."""
        self._marks: set[str] = set()
        """Which of the point and the comma the cells have."""
        self._fits_integer = True
        """Whether int64 keeps every whole number: none is too large, and none has a leading zero."""
        self._fits_float = True
        """Whether float64 keeps every digit of those integers."""

    def survey(self, cells: pa.Array) -> None:
        if not self.styles or all_match(cells, _PLAIN_WHOLE):
            return
        self.styles = [style for style in self.styles if self._fits(style, cells)]
        if not self.styles:
            return

        for mark in {".", ","} - self._marks:
            if pc.match_substring(cells, mark).true_count:
                self._marks.add(mark)
        self.respelled = self.respelled or _first_respelled(cells)
        if self.is_whole:
            self._survey_whole(cells)

    @staticmethod
    def _fits(style: Style, cells: pa.Array) -> bool:
        """Tell whether all cells have a style. A wrong one nearly always fails in the first few, so those go first."""
        return all_match(cells[:16], style.pattern) and all_match(cells, style.pattern)

    def _survey_whole(self, cells: pa.Array) -> None:
        """Learn whether the cells are whole numbers, and which types hold them.

        A cell such as 1,200 counts as whole for as long as one of the remaining styles reads it so.
        """
        readings = (style.plain(cells) for style in self.styles)
        digits = next((reading for reading in readings if all_match(reading, "-?[0-9]+")), None)
        if digits is None:
            self.is_whole = False
            return

        changed = cells.filter(pc.not_equal(cells, digits))
        if len(changed):
            self.not_digits = self.not_digits or changed[0].as_py()

        values = _cast(digits, pa.int64())
        n_with_leading_zero = matching(digits, "-?0[0-9]+").true_count
        if values is None or n_with_leading_zero:
            self._fits_integer = False
        elif max(pc.max(values).as_py(), -pc.min(values).as_py()) > _LARGEST_EXACT_FLOAT:
            self._fits_float = False

    @property
    def has_marks(self) -> bool:
        return bool(self._marks)

    @property
    def proven_mark(self) -> str | None:
        """The decimal mark, if the cells have it and can be read with no other."""
        decimals = {style.decimal for style in self.styles}
        if len(decimals) == 1 and decimals <= self._marks:
            return decimals.pop()
        return None

    def style_in(self, table: TableMarks) -> Style | None:
        """Settle the column's style, or give None if the cells are no numbers, or may be read in two ways."""
        decimal = self._decimal_in(table)
        style = next((style for style in self.styles if style.decimal == decimal), None)
        if style and style.thousands in (".", ",") and len(table.separators) > 1 and not self._options.thousands:
            return None  # The files come from different programs, so one's marks say nothing of another's.
        return style

    def _decimal_in(self, table: TableMarks) -> str | None:
        """Choose the decimal mark by the cells, the options and the other columns, or give None if it is in doubt."""
        requested = self._options.decimal
        decimals = {style.decimal for style in self.styles}
        if len(decimals) == 1:
            (decimal,) = decimals
            if requested:
                return requested
            # Between commas, and beside decimal points, "1,2" is more likely a list.
            is_list = decimal == "," and table.separators == {","} and "." in table.proven
            return None if is_list else decimal

        if not self._marks:
            return requested or "."
        return self._decimal_of_ambiguous(table)

    def _decimal_of_ambiguous(self, table: TableMarks) -> str | None:
        """Choose the decimal mark where each cell that has a mark is like 1,200 or 1.200."""
        requested = self._options.decimal
        if requested:
            # A model may have remembered it from a file of another kind, so the file must bear it out.
            is_borne_out = self._marks == {requested} or requested in table.proven
            return requested if is_borne_out else None

        if table.proven == {"."}:
            return "."
        if table.proven == {","} and (self._marks == {","} or table.separators == {";"}):
            return ","
        if not table.proven and self._marks == {"."} and ";" not in table.separators:
            return "."
        return None

    def type_in(self, style: Style, has_gaps: bool) -> pa.DataType:
        """Choose the type of the values. It is text for whole numbers that no type of number would keep."""
        if not self.is_whole or style.decimal in self._marks:
            return pa.float64()
        if not self._fits_integer or (has_gaps and not self._fits_float):
            return pa.string()
        return pa.float64() if has_gaps else pa.int64()


def as_numbers(cells: pa.Array, style: Style, kind: pa.DataType) -> pa.Array:
    """Convert cells of some style to a type."""
    if style == PLAIN_STYLE and kind != pa.string():  # Most such cells need no respelling.
        values = _cast(cells, kind)
        if values is not None:
            return values
    return style.plain(cells).cast(kind)


def _first_respelled(cells: pa.Array) -> str | None:
    """Find a cell that is spelled otherwise than its number would be printed. Two such ids may be one number."""
    not_plain = cells.filter(pc.invert(matching(cells, _PLAIN)))
    if len(not_plain):
        return not_plain[0].as_py()

    long = cells.filter(pc.greater(pc.binary_length(cells), _DIGITS_OF_A_FLOAT))
    values = _cast(long, pa.int64())
    if values is None:
        values = long.cast(pa.float64())
    rounded = long.filter(pc.not_equal(values.cast(pa.string()), long))
    return rounded[0].as_py() if len(rounded) else None
