"""What a CSV column holds, judged from all of its cells, and its values."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bigmix.kernels.memory import Array
from bigmix.storage.inputs.tables import arrow, to_numpy

BLANKS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>")
# In a column of text, the rest of these may be values.
ANY_BLANKS = (*BLANKS, *"none nil nat missing - -- \u2013 \u2014 . .. ? n.a. \\n".split())  # noqa: SIM905
# Digits with what people put around and between them: signs, currencies, marks and spaces.
NUMBER_LIKE = "[-+\u2212(<>~$€£ ]*[.,]?[0-9][0-9.,'\u2019 \u00a0\u202f]*([eE][-+]?[0-9]+)?[ \u00a0]?[-%$€£)*]?"
_PADDING = (r"^0\d", r"\.\d*[1-9]0+$")
_NUMBERS = ("int64", "float64")
_QUARTER = r"(\d{4})[- ]?[Qq]([1-4])"
_MONTH = r"[A-Za-z]{3,9}\.?"
DATE_LIKE = rf"\d{{1,4}}([-/.])\d\d?\1\d.*|\d{{4}}-\d\d|\d\d?[- ]{_MONTH}[- ]\d\d.*|{_MONTH} \d\d?,? \d{{4}}.*"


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


class Column:
    """Shown every batch of cells once through `survey`, it then knows how to `convert` them."""

    def __init__(self, name: str, options: CsvOptions) -> None:
        self.name, self._options, self._is_text = name, options, name in (options.text_columns or ())
        self._kinds = [] if self._is_text else [*_NUMBERS]  # Arrow's types, or formats of dates, that still fit.
        self._own_blanks = [value.lower() for value in options.na_values or ()]
        self._n_present, self._n_number_like, self._first, self._odd, self._has_gaps = 0, 0, "", "", False
        self._padded = dict.fromkeys(_PADDING, "")

    def _without(self, cells: Any, blanks: tuple[str, ...]) -> Any:
        pa, pc = arrow()
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array([*blanks, *self._own_blanks])), None, cells)

    def _digits(self, cells: Any) -> Any:
        """As Arrow reads numbers. A mark in the wrong place is left, so that the cast fails."""
        pc, decimal, thousands = arrow()[1], self._options.decimal, self._options.thousands
        cells = pc.utf8_ltrim(pc.replace_substring(cells, "\u2212", "-"), "+")
        if thousands:
            mark = "[ \u00a0\u202f]" if thousands == " " else re.escape(thousands)
            is_grouped = pc.match_substring_regex(cells, rf"^-?\d{{1,3}}({mark}\d{{3}})+($|[^\d])")
            cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, mark, ""), cells)
        return pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".") if decimal == "," else cells

    def _date_formats(self) -> list[str]:
        if not self._options.date_format and re.fullmatch(_QUARTER, self._first):
            return ["quarter"]
        cell, orders = self._first, {"dmy": [True], "mdy": [False], None: [False, True]}[self._options.date_order]
        if self._options.date_format or not re.fullmatch(DATE_LIKE, cell):
            return [self._options.date_format] if self._options.date_format else []
        with warnings.catch_warnings(action="ignore"):
            guesses = {guess_datetime_format(cell, dayfirst=first and not cell[:4].isdigit()) for first in orders}
        return ["ISO8601"] if re.match(r"\d{4}-\d\d($|-\d\d)", cell) else sorted(guesses - {None})

    def _as(self, kind: str, cells: Any) -> Any:
        """None if some cell is no such thing."""
        with suppress(ValueError, re.error):
            if kind == "bool":
                return arrow()[1].utf8_lower(cells).cast(kind).cast("float64" if self._has_gaps else "int64")
            if kind in _NUMBERS:
                return self._digits(cells).cast(kind)
            text = cells.to_pandas()
            if kind == "quarter":
                parts, kind = text.str.extract(f"^{_QUARTER}$"), "%Y-%m"
                months = parts[1].map({"1": "-01", "2": "-04", "3": "-07", "4": "-10"}).astype(parts[0].dtype)
                text = (parts[0] + months).fillna(text)
            dates = pd.to_datetime(text, format=kind, utc=True)
            return arrow()[0].array(dates.dt.tz_convert(None).dt.as_unit("us"))
        return None

    def numbers(self, cells: Any) -> Array:
        """Empty, unless the column and all of these cells are numbers."""
        values = self._as("float64", self._without(cells, ANY_BLANKS)) if "float64" in self._kinds else None
        return np.empty(0) if values is None else to_numpy(values)

    def survey(self, cells: Any) -> None:
        pc, present = arrow()[1], self._without(cells, ANY_BLANKS).drop_null()
        self._has_gaps |= len(present) < len(cells)
        if not len(present):
            return
        if not self._n_present and self._kinds:
            self._first = present[0].as_py()
            # A float would merge ids that are too long for an integer.
            is_long = not pc.match_substring_regex(present, r"^-?\d{19,}$").false_count
            self._kinds = [*_NUMBERS[: 1 if is_long else 2], "bool", *self._date_formats()]
        fitting = (kind for kind in self._kinds if self._as(kind, present) is not None)
        kind, self._n_present = next(fitting, None), self._n_present + len(present)
        others = {"int64": [each for each in self._kinds if each == "float64"], "float64": []}.get(kind or "", fitting)
        self._kinds = [kind, *others] if kind else []
        self._n_number_like += len(present) * (kind in _NUMBERS)
        for pattern in (each for each in _PADDING if kind in _NUMBERS and not self._padded[each]):
            self._padded[pattern] = "".join(present.filter(pc.match_substring_regex(present, pattern))[:1].to_pylist())
        if kind is None:
            self._n_number_like += pc.match_substring_regex(present, f"^(?:{NUMBER_LIKE})$").true_count
            is_number = pc.match_substring_regex(self._digits(present), r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
            self._odd = self._odd or "".join(present.filter(pc.invert(is_number))[:1].to_pylist())

    @property
    def padded(self) -> str:
        """A cell that loses leading zeros, or else trailing ones, if the column is read as numbers."""
        return next(filter(None, self._padded.values()), "") if self._kinds else ""

    @property
    def fault(self) -> str | None:
        """Why a column that seems to hold numbers or dates is left as text."""
        start, as_text = f"The column {self.name!r}", "If it is text, name it in --text-columns."
        dates = f"{start} has dates such as {self._first!r}"
        if len(self._kinds) > 1 and self._kinds[0] not in _NUMBERS:
            return f"{dates}, with the day or the month first. Give --date-order dmy or mdy."
        if self._kinds or self._is_text:
            return None
        if re.fullmatch(DATE_LIKE, self._first):
            return f"{dates}, but not all in one known form. Give --date-format. {as_text}"
        if not self._odd or 2 * self._n_number_like < self._n_present:
            return None
        has_marks = re.fullmatch(r"[-+]?\d[\d.,'\u2019\s]+", self._odd)
        remedy = "Give --decimal or --thousands." if has_marks else "If that means missing, add it to --na-values."
        if has_marks and self._options.decimal == ",":  # A model may have remembered it.
            remedy = f"It was read with a decimal comma. {remedy}"
        return f"{start} holds numbers, but also {self._odd!r}. {remedy} {as_text}"

    def convert(self, cells: Any) -> Any:
        if not self._kinds or self.fault:
            return self._without(cells, ("",) if self._is_text else BLANKS)
        kind = self._kinds[-1] if self._has_gaps else self._kinds[0]  # Whole numbers with gaps become real.
        return self._as(kind, self._without(cells, ANY_BLANKS))
