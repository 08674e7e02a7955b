"""How a column writes its dates, and in which zone."""

import datetime
import re
import warnings
import zoneinfo
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from bigmix.storage.inputs.text.cells import DATE_LIKE, QUARTER, all_match, is_date
from bigmix.storage.inputs.text.options import CsvOptions

_ISO = "ISO8601"
_QUARTERS = "quarters"
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The formats of dates that are only digits, by their length."""
_FIRST_MONTHS = {"1": "-01", "2": "-04", "3": "-07", "4": "-10"}
"""The month with which each quarter begins."""
_LEAST_DIGITS_OF_A_DATE = 6
_OFFSET = r"[T :]\d\d[\d:.,]* ?(?:[AP]M ?)?(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
# Many zones share their offsets. These are tried first, as the names that most people know.
_KNOWN_ZONES = (
    "Europe/London Europe/Berlin Europe/Athens America/New_York America/Chicago America/Denver America/Los_Angeles "
    "Australia/Sydney Pacific/Auckland"
)


class _Offset(NamedTuple):
    """An offset from UTC that a file's clock had at some instant."""

    seconds_since_1970: int
    minutes: int


def _formats(first: str, options: CsvOptions) -> list[str]:
    """List the formats that a column may have, if this is its first cell."""
    if re.fullmatch("[0-9]+", first):
        return _formats_of_digits(first, options.date_format)

    requested = [options.date_format] if options.date_format else []
    if re.fullmatch(QUARTER, first):
        return [*requested, _QUARTERS]
    if re.match(r"\d{4}-\d\d($|-\d\d)", first):
        return [*requested, _ISO]
    if requested or not is_date(first):
        return requested
    return _guessed_formats(first, options.date_order)


def _formats_of_digits(digits: str, requested: str | None) -> list[str]:
    if requested:
        # A parser lets months and days have one digit, and so would take 202411 for the first of January.
        fits = len(digits) >= _LEAST_DIGITS_OF_A_DATE and len(digits) == _full_length(requested)
        return [requested] if fits else []
    if len(digits) in _COMPACT and digits.startswith(("19", "20")):
        return [_COMPACT[len(digits)]]
    return []


def _full_length(form: str) -> int:
    """Count the characters of a date in some format, if each field has all of its digits."""
    return len(re.sub("%.", "00", form.replace("%Y", "0000").replace("%j", "000")))


def _guessed_formats(cell: str, date_order: str | None) -> list[str]:
    """Ask pandas for a cell's format, with the day first, the month first, or both."""
    begins_with_year = cell[:4].isdigit()
    if begins_with_year or date_order == "mdy":
        day_first_choices = [False]
    elif date_order == "dmy":
        day_first_choices = [True]
    else:
        day_first_choices = [False, True]

    # pandas recognises a twelve-hour clock only if the hour is the same on a 24-hour clock, so it is shown 11 AM.
    morning = re.sub(r"(?i)\d\d?((:\d\d)+ ?)[AP]M", r"11\1AM", cell)
    with warnings.catch_warnings(action="ignore"):  # It warns where the cell allows only the other order.
        guesses = {guess_datetime_format(morning, dayfirst=choice) for choice in day_first_choices} - {None}

    # "May" is both a long name and a short one, so the later cells may have either kind.
    return sorted(guesses | {guess.replace("%B", "%b") for guess in guesses})


def _instants(cells: pa.Array, form: str) -> pa.Array | None:
    """Read cells as times, in UTC where they have an offset. Give None if some cell does not have the format."""
    if form == _ISO and not all_match(cells, DATE_LIKE):
        return None
    if form == _QUARTERS and not all_match(cells, QUARTER):
        return None
    if not all_match(cells, ".*[0-9].*"):  # pandas reads "now" in any format.
        return None

    text = cells.to_pandas()
    if form == _QUARTERS:
        text = text.str[:4] + text.str[-1].map(_FIRST_MONTHS).astype(text.dtype)
        form = "%Y-%m"
    try:
        times = pd.to_datetime(text, format=form, utc=True)
    except (ValueError, OverflowError, re.error):
        return None
    return pa.array(times.dt.tz_convert(None).dt.as_unit("us"))


def first_misfit(cells: pa.Array, forms: list[str]) -> int:
    """Find, by bisection, the row that rules out the last of the formats."""
    low = 0
    high = len(cells) - 1
    while low < high:
        middle = (low + high) // 2
        if any(_instants(cells[: middle + 1], form) is not None for form in forms):
            low = middle + 1
        else:
            high = middle
    return low


def _minutes(offset: str) -> int:
    """Read an offset such as +05:30 as minutes. Z, UTC and GMT are zero."""
    digits = offset[1:].replace(":", "")
    if not digits.isdigit():
        return 0
    minutes = 60 * int(digits[:2]) + int(digits[2:] or 0)
    return -minutes if offset[0] == "-" else minutes


class Dates:
    """The formats of dates that all of a column's cells have. It is shown each batch, without the gaps."""

    def __init__(self, first: str, options: CsvOptions) -> None:
        self.formats = _formats(first, options)
        self._requested = options.date_format
        self._n_digits = len(first) if first.isdigit() else None
        """The length that every cell must have, if the dates are only digits."""
        self._readings_differ = False
        """Whether two formats have read one cell as different dates."""
        self._has_local_times = False
        """Whether some cell has no offset from UTC."""
        self._offsets: set[_Offset] = set()
        """For each month and each offset, the first and the last instant that had it."""

    def survey(self, cells: pa.Array) -> None:
        if self.formats and self._n_digits and not all_match(cells, f"[0-9]{{{self._n_digits}}}"):
            self.formats = []

        readings = {form: _instants(cells, form) for form in self.formats}
        fitting = {form: instants for form, instants in readings.items() if instants is not None}
        self.formats = list(fitting)
        if fitting:
            first, *others = fitting.values()
            self._readings_differ |= not all(first.equals(other) for other in others)
            self._survey_offsets(cells, first)

    def _survey_offsets(self, cells: pa.Array, instants: pa.Array) -> None:
        """Keep enough of the cells' offsets to tell their zone."""
        has_offset = pc.match_substring_regex(cells, _OFFSET)
        self._has_local_times |= has_offset.false_count > 0
        if not has_offset.true_count:
            return

        times = instants.filter(has_offset).to_numpy()
        offsets = pc.extract_regex(cells.filter(has_offset), _OFFSET).field("offset").to_pandas()
        months = times.astype("M8[M]").astype(np.int64)
        seconds = pd.Series(times.astype("M8[s]").astype(np.int64))

        extremes = seconds.groupby([offsets, months]).agg(["min", "max"])
        for (offset, _), first, last in extremes.itertuples():
            minutes = _minutes(offset)
            self._offsets |= {_Offset(first, minutes), _Offset(last, minutes)}

    @property
    def is_ambiguous(self) -> bool:
        """Whether several formats fit and give different dates, and the user has chosen none of them."""
        return len(self.formats) > 1 and self._readings_differ and self._requested not in self.formats

    @property
    def mixes_zones(self) -> bool:
        """Whether some cells have an offset and others have none."""
        return bool(self.formats) and self._has_local_times and bool(self._offsets)

    @property
    def is_settled(self) -> bool:
        return bool(self.formats) and not self.is_ambiguous and not self.mixes_zones

    def arrow_type(self) -> pa.DataType:
        return pa.timestamp("us", _zone(sorted(self._offsets)))

    def convert(self, cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
        """Read cells in the settled format, or give None if one does not have it."""
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        instants = _instants(cells, self.formats[0])
        return None if instants is None else instants.cast(kind)


def _zone(offsets: list[_Offset]) -> str | None:
    """Name a zone whose clocks had these offsets, so that days begin at the file's midnight. Failing that, give UTC."""
    distinct = {offset.minutes for offset in offsets}
    if not distinct:
        return None
    if len(distinct) == 1:
        return _fixed_zone(distinct.pop())

    available = zoneinfo.available_timezones()
    for name in [*_KNOWN_ZONES.split(), *sorted(available)]:
        if name in available and "/" in name and _had_offsets(zoneinfo.ZoneInfo(name), offsets):
            return name
    return "UTC"


def _fixed_zone(minutes: int) -> str:
    if minutes == 0:
        return "UTC"
    sign = "-" if minutes < 0 else "+"
    hours, further_minutes = divmod(abs(minutes), 60)
    return f"{sign}{hours:02}:{further_minutes:02}"


def _had_offsets(zone: zoneinfo.ZoneInfo, offsets: list[_Offset]) -> bool:
    try:
        return all(
            datetime.datetime.fromtimestamp(seconds, zone).utcoffset() == datetime.timedelta(minutes=minutes)
            for seconds, minutes in offsets
        )
    except (ValueError, OverflowError):  # Beyond the years 1 to 9999.
        return False
