"""What a CSV column holds, judged from all of its cells, and its values."""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bigmix.errors import import_extra

USUAL_BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
# In a column of text these may be values.
EXTRA_BLANKS = (
    *USUAL_BLANKS,
    "none",
    "nil",
    "nat",
    "missing",
    "-",
    "--",
    "\u2013",
    "\u2014",
    ".",
    "..",
    "?",
    "n.a.",
    "\\n",
)
# Digits with what people put around and between them: signs, currencies, marks and spaces.
NUMBER_LIKE = (
    "[-+\u2212(<>~$\u20ac\u00a3 ]*[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f]*"
    "([eE][-+]?[0-9]+)?[ \u00a0]?[-%$\u20ac\u00a3)*]?"
)
_DATE_LIKE = (
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}.*|\d{4}-\d\d"
    r"|\d{1,2}[- ][A-Za-z]{3,9}\.?[- ]\d{2,4}.*|[A-Za-z]{3,9}\.? \d{1,2},? \d{4}.*"
)


@dataclass(frozen=True)
class CsvOptions:
    separator: str | None = None
    header_line: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    date_format: str | None = None
    na_values: list[str] | None = None
    text_columns: list[str] | None = None


def arrow() -> tuple[Any, Any]:
    return tuple(import_extra(name, "tables", "Reading tables") for name in ("pyarrow", "pyarrow.compute"))  # type: ignore[return-value]


class Column:
    """Shown every batch of cells once through `survey`, it then knows how to `convert` them."""

    def __init__(self, name: str, options: CsvOptions) -> None:
        self.name, self._options = name, options
        self._kinds = [] if name in (options.text_columns or ()) else ["integer", "number", "boolean", "date"]
        self._is_declared_text = not self._kinds
        self._formats: list[str] | None = None
        self._n_present = self._n_number_like = self._n_blank = 0
        self._odd: dict[str, str] = {}

    def _without(self, cells: Any, blanks: tuple[str, ...]) -> Any:
        pa, pc = arrow()
        own = [value.lower() for value in self._options.na_values or ()]
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array([*blanks, *own])), None, cells)

    def _digits(self, cells: Any) -> Any:
        """As Arrow reads numbers. A mark in the wrong place is left, so that the cast fails."""
        pc, decimal, thousands = arrow()[1], self._options.decimal, self._options.thousands
        cells = pc.utf8_ltrim(pc.replace_substring(cells, "\u2212", "-"), "+")
        if thousands:
            mark = "[ \u00a0\u202f]" if thousands == " " else re.escape(thousands)
            is_grouped = pc.match_substring_regex(cells, rf"^-?\d{{1,3}}({mark}\d{{3}})+($|[^\d])")
            cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, mark, ""), cells)
        return pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".") if decimal == "," else cells

    def _candidate_formats(self, cell: str) -> list[str]:
        if self._options.date_format:
            return [self._options.date_format]
        if re.fullmatch(_DATE_LIKE, cell) is None:
            return []
        if re.match(r"\d{4}-\d\d($|-\d\d)", cell):
            return ["ISO8601"]
        orders = {"dmy": [True], "mdy": [False], None: [False, True]}[self._options.date_order]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            guesses = {guess_datetime_format(cell, dayfirst=first and not cell[:4].isdigit()) for first in orders}
        return sorted(guess for guess in guesses if guess)

    def _dates(self, cells: Any, pattern: str) -> Any:
        pa, _ = arrow()
        dates = pd.to_datetime(cells.to_pandas(), format=pattern, utc=True)
        return pa.array(dates.dt.tz_convert(None).dt.as_unit("us"))

    def _as(self, kind: str, cells: Any) -> Any:
        pa, pc = arrow()
        if kind == "boolean":
            return pc.cast(pc.cast(pc.utf8_lower(cells), pa.bool_()), pa.float64() if self._n_blank else pa.int64())
        if kind == "date":
            return self._dates(cells, (self._formats or ["ISO8601"])[0])
        return pc.cast(self._digits(cells), pa.int64() if kind == "integer" else pa.float64())

    def _fits(self, kind: str, cells: Any) -> bool:
        if kind == "date":
            if self._formats is None:
                self._formats = self._candidate_formats(cells[0].as_py())
            self._formats = [pattern for pattern in self._formats if _works(self._dates, cells, pattern)]
            return bool(self._formats)
        # A float would merge ids that are too long for an integer.
        is_too_long = kind == "number" and "integer" not in self._kinds and _all_match(cells, r"-?\d{19,}")
        return not is_too_long and _works(self._as, kind, cells)

    def survey(self, cells: Any) -> None:
        pc = arrow()[1]
        present = self._without(cells, EXTRA_BLANKS).drop_null()
        self._n_blank += len(cells) - len(present)
        if not len(present):
            return
        self._n_present += len(present)
        self._odd.setdefault("first", present[0].as_py())
        for kind in list(self._kinds):
            if (
                kind in self._kinds
                and not (kind == "number" and "integer" in self._kinds)
                and not self._fits(kind, present)
            ):
                self._kinds.remove(kind)
        if "number" in self._kinds:
            self._n_number_like += len(present)
            self._kinds = [kind for kind in self._kinds if kind in ("integer", "number")]
        elif not self._kinds:
            self._n_number_like += pc.sum(pc.match_substring_regex(present, f"^(?:{NUMBER_LIKE})$")).as_py()
            is_odd = pc.invert(pc.match_substring_regex(self._digits(present), r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"))
            for cell in present.filter(is_odd)[:1]:
                self._odd.setdefault("number", cell.as_py())

    @property
    def fault(self) -> str | None:
        """Why a column that seems to hold numbers or dates is left as text."""
        start, first, odd = f"The column {self.name!r}", self._odd.get("first", ""), self._odd.get("number")
        if self._kinds == ["date"] and len(self._formats or ()) > 1:
            return (
                f"{start} has dates such as {first!r}, with the day or the month first. Give --date-order dmy or mdy."
            )
        if self._kinds or self._is_declared_text:
            return None
        as_text = "If it is text, name it in --text-columns."
        if re.fullmatch(_DATE_LIKE, first):
            return f"{start} has dates such as {first!r}, but not all in one known form. Give --date-format. {as_text}"
        if odd is None or 2 * self._n_number_like < self._n_present:
            return None
        remedy = (
            "Give --decimal or --thousands."
            if re.fullmatch(r"[-+]?\d[\d.,'\u2019\s]+", odd)
            else "If that means missing, add it to --na-values."
        )
        return f"{start} holds numbers, but also {odd!r}. {remedy} {as_text}"

    def convert(self, cells: Any) -> Any:
        if not self._kinds or self.fault:
            return self._without(cells, ("",) if self._is_declared_text else USUAL_BLANKS)
        kind = "number" if self._kinds[0] == "integer" and self._n_blank else self._kinds[0]
        return self._as(kind, self._without(cells, EXTRA_BLANKS))


def _works(function: Any, *arguments: Any) -> bool:
    try:
        function(*arguments)
    except ValueError:
        return False
    return True


def _all_match(cells: Any, pattern: str) -> bool:
    pc = arrow()[1]
    return pc.all(pc.match_substring_regex(cells, f"^{pattern}$")).as_py()
