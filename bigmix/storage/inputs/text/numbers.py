"""How a column writes its numbers: which decimal mark, and which mark between thousands."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bigmix.storage.inputs.text.cells import all_match, matching
from bigmix.storage.inputs.text.options import CsvOptions

_SIGN = "[-+\u2212]?"
_LIKE_MARKS = {" ": "[ \u00a0\u202f]", "'": "['\u2019]"}
_PLAIN_WHOLE = "0|-?[1-9][0-9]{0,14}"
_PLAIN = r"0|-?[1-9][0-9]*|-?(0|[1-9][0-9]*)\.[0-9]*[1-9]"
_DIGITS_OF_A_FLOAT = 15
_LARGEST_EXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Style:
    decimal: str
    thousands: str = ""

    @property
    def _group_mark(self) -> str:
        return _LIKE_MARKS.get(self.thousands, re.escape(self.thousands))

    @property
    def pattern(self) -> str:
        whole = "[0-9]+"
        if self.thousands:
            whole += f"|[1-9][0-9]{{0,2}}({self._group_mark}[0-9]{{3}})+"
        if self == Style(".", ","):
            whole += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # Lakhs and crores.
        point = re.escape(self.decimal)
        return f"{_SIGN}((({whole})({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?|(?i:inf|infinity))"

    def with_groups(self) -> "Style":
        return Style(self.decimal, self.thousands or {".": ",", ",": "."}[self.decimal])

    def plain(self, cells: pa.Array) -> pa.Array:
        """As Arrow and Python read numbers."""
        if self.thousands:
            cells = pc.replace_substring_regex(cells, self._group_mark, "")
        if self.decimal == ",":
            cells = pc.replace_substring(cells, ",", ".")
        return pc.utf8_ltrim(pc.replace_substring(cells, "\u2212", "-"), "+")


PLAIN_STYLE = Style(".")


def _styles(options: CsvOptions) -> list[Style]:
    """The simplest first."""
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
    """Shown each batch of a column's cells, without gaps, it keeps the styles in which all of them are numbers."""

    def __init__(self, options: CsvOptions) -> None:
        self._options = options
        self.styles = _styles(options)
        self.is_whole = True
        self.respelled: str | None = None
        self.not_digits: str | None = None
        """A whole number with a plus or a mark, which even its digits as text would not keep."""
        self._marks: set[str] = set()
        self._fits_integer = True
        self._fits_float = True

    def survey(self, cells: pa.Array) -> None:
        if not self.styles or all_match(cells, _PLAIN_WHOLE):
            return
        self.styles = [style for style in self.styles if self._fits(style, cells)]
        if not self.styles:
            return
        self._marks |= {mark for mark in {".", ","} - self._marks if pc.match_substring(cells, mark).true_count}
        self.respelled = self.respelled or _first_respelled(cells)
        if self.is_whole:
            self._survey_whole(cells)

    @staticmethod
    def _fits(style: Style, cells: pa.Array) -> bool:
        return all_match(cells[:16], style.pattern) and all_match(cells, style.pattern)

    def _survey_whole(self, cells: pa.Array) -> None:
        """1,200 counts as whole for as long as some style makes it so."""
        readings = (style.plain(cells) for style in self.styles)
        digits = next((reading for reading in readings if all_match(reading, "-?[0-9]+")), None)
        if digits is None:
            self.is_whole = False
            return
        changed = cells.filter(pc.not_equal(cells, digits))
        if len(changed):
            self.not_digits = self.not_digits or changed[0].as_py()
        values = _cast(digits, pa.int64())
        if values is None or matching(digits, "-?0[0-9]+").true_count:
            self._fits_integer = False
        elif max(pc.max(values).as_py(), -pc.min(values).as_py()) > _LARGEST_EXACT_FLOAT:
            self._fits_float = False

    @property
    def has_marks(self) -> bool:
        return bool(self._marks)

    @property
    def proven_mark(self) -> str | None:
        decimals = {style.decimal for style in self.styles}
        return decimals.pop() if len(decimals) == 1 and decimals <= self._marks else None

    def style_in(self, table: TableMarks) -> Style | None:
        """None if the cells are no numbers, or may be read in two ways."""
        decimal = self._decimal_in(table)
        style = next((style for style in self.styles if style.decimal == decimal), None)
        if style and style.thousands in (".", ",") and len(table.separators) > 1 and not self._options.thousands:
            return None  # The files come from different programs, so one's marks say nothing of another's.
        return style

    def _decimal_in(self, table: TableMarks) -> str | None:
        given = self._options.decimal
        decimals = {style.decimal for style in self.styles}
        if len(decimals) == 1:
            (decimal,) = decimals
            # Between commas, and beside decimal points, "1,2" is more likely a list.
            is_list = decimal == "," and table.separators == {","} and "." in table.proven
            return given or (None if is_list else decimal)
        if not self._marks:
            return given or "."
        # Each cell is like 1,200 or 1.200.
        if given:  # A model may have remembered it from a file of another kind.
            return given if self._marks == {given} or given in table.proven else None
        if table.proven == {"."}:
            return "."
        if table.proven == {","}:
            return "," if self._marks == {","} or table.separators == {";"} else None
        return "." if self._marks == {"."} and not table.proven and ";" not in table.separators else None

    def type_in(self, style: Style, has_gaps: bool) -> pa.DataType:
        """Text, for whole numbers that a number would not keep."""
        if not self.is_whole or style.decimal in self._marks:
            return pa.float64()
        if not self._fits_integer or (has_gaps and not self._fits_float):
            return pa.string()
        return pa.float64() if has_gaps else pa.int64()


def as_numbers(cells: pa.Array, style: Style, kind: pa.DataType) -> pa.Array:
    is_ready = style == PLAIN_STYLE and kind != pa.string()
    values = _cast(cells, kind) if is_ready else None
    return style.plain(cells).cast(kind) if values is None else values


def _first_respelled(cells: pa.Array) -> str | None:
    """A cell that its number would not give back, so that another cell may have the same number."""
    odd = cells.filter(pc.invert(matching(cells, _PLAIN)))
    if len(odd):
        return odd[0].as_py()
    long = cells.filter(pc.greater(pc.binary_length(cells), _DIGITS_OF_A_FLOAT))
    values = _cast(long, pa.int64())
    if values is None:
        values = long.cast(pa.float64())
    odd = long.filter(pc.not_equal(values.cast(pa.string()), long))
    return odd[0].as_py() if len(odd) else None
