"""What a cell looks like. The patterns mean the same to Python and to Arrow."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bigmix.storage.inputs.text.options import CsvOptions

BLANKS = ("na", "n/a", "#n/a", "nan", "null", "<na>")
"""The words that mean a missing value in any column of features, even one of text."""
GAPS = (*BLANKS, "none", "nil", "nat", "missing", "-", "--", "\u2013", "\u2014", ".", "..", "?", "n.a.", "\\n")
"""The words that mean a missing value among numbers and dates. In text, a word such as "none" may be a value."""

# Digits with what people put around and between them: signs, currencies, marks and spaces.
NUMBER_LIKE = "[-+\u2212(<>~$€£ ]*[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f]*([eE][-+]?[0-9]+)?[ \u00a0]?[-%$€£)*]?"
QUARTER = r"(\d{4})[- ]?[Qq]([1-4])"
_MONTH = r"[A-Za-z]{3,9}\.?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?",
    rf"\d\d?[- ]{_MONTH}[- ]\d\d(\d\d)?",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
DATE_LIKE = rf"({'|'.join(_DAYS)})([T ,_].*)?|\d{{4}}-\d\d|{QUARTER}"

_NUMBER = re.compile(NUMBER_LIKE)
_DATE = re.compile(DATE_LIKE)


class Cell(NamedTuple):
    """A cell that a message may have to point to."""

    text: str
    place: str


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def is_value(cell: str) -> bool:
    """Tell whether a cell looks like a number or a date."""
    return is_number(cell) or is_date(cell)


def is_gap(cell: str, options: CsvOptions) -> bool:
    return not cell or cell.lower() in GAPS or cell.lower() in options.missing_words


def is_word(cell: str, options: CsvOptions) -> bool:
    """Tell whether a cell is something that a column of numbers or dates cannot hold."""
    return not (is_value(cell) or is_gap(cell, options) or cell.lower().lstrip("+-") in ("inf", "infinity"))


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    """Tell for each cell whether all of it matches a pattern."""
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def all_match(cells: pa.Array, pattern: str) -> bool:
    return matching(cells, pattern).false_count == 0


def among(cells: pa.Array, words: list[str]) -> pa.Array:
    """Tell for each cell whether it is one of some lower-case words, in any letter case."""
    return pc.is_in(pc.utf8_lower(cells), pa.array(words, pa.string()))
