"""How a column writes its dates, and in which zone."""

import datetime
import re
import warnings
import zoneinfo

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
_LEAST_DIGITS_OF_A_DATE = 6
_OFFSET = r"[T :]\d\d[\d:.,]* ?(?:[AP]M ?)?(?P<offset>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
# Many zones share their offsets. These are tried first, as the names that most people know.
_KNOWN_ZONES = (
    "Europe/London Europe/Berlin Europe/Athens America/New_York America/Chicago America/Denver America/Los_Angeles "
    "Australia/Sydney Pacific/Auckland"
)


def _formats(first: str, options: CsvOptions) -> list[str]:
    """Those that a column may have, if this is its first cell."""
    given = [options.date_format] if options.date_format else []
    if re.fullmatch("[0-9]+", first):
        if given:
            return given if _LEAST_DIGITS_OF_A_DATE <= len(first) == _full_length(given[0]) else []
        return [_COMPACT[len(first)]] if len(first) in _COMPACT and first[:2] in ("19", "20") else []
    if re.fullmatch(QUARTER, first):
        return [*given, _QUARTERS]
    if re.match(r"\d{4}-\d\d($|-\d\d)", first):
        return [*given, _ISO]
    if given or not is_date(first):
        return given
    return _guessed_formats(first, options.date_order)


def _full_length(form: str) -> int:
    """A parser lets months and days have one digit, and so would take 202411 for the first of January."""
    return len(re.sub("%.", "00", form.replace("%Y", "0000").replace("%j", "000")))


def _guessed_formats(cell: str, date_order: str | None) -> list[str]:
    day_first = {"dmy": [True], "mdy": [False], None: [False, True]}[date_order]
    if cell[:4].isdigit():
        day_first = [False]
    # pandas finds a twelve-hour clock only where it agrees with the other.
    morning = re.sub(r"(?i)\d\d?((:\d\d)+ ?)[AP]M", r"11\1AM", cell)
    with warnings.catch_warnings(action="ignore"):  # It warns where the cell allows only the other order.
        guesses = {guess_datetime_format(morning, dayfirst=choice) for choice in day_first} - {None}
    # "May" is a month's short name and its long one.
    return sorted(guesses | {guess.replace("%B", "%b") for guess in guesses})


def _instants(cells: pa.Array, form: str) -> pa.Array | None:
    """In UTC where they have an offset. None if some cell does not have this form."""
    if form in (_ISO, _QUARTERS) and not all_match(cells, QUARTER if form == _QUARTERS else DATE_LIKE):
        return None
    if not all_match(cells, ".*[0-9].*"):  # pandas reads "now" in any format.
        return None
    text = cells.to_pandas()
    if form == _QUARTERS:
        text = text.str[:4] + text.str[-1].map({"1": "-01", "2": "-04", "3": "-07", "4": "-10"}).astype(text.dtype)
        form = "%Y-%m"
    try:
        times = pd.to_datetime(text, format=form, utc=True)
    except (ValueError, OverflowError, re.error):
        return None
    return pa.array(times.dt.tz_convert(None).dt.as_unit("us"))


def first_misfit(cells: pa.Array, forms: list[str]) -> int:
    """The first row by which no format is left, found by halving."""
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
    digits = offset[1:].replace(":", "")
    if not digits.isdigit():
        return 0
    minutes = 60 * int(digits[:2]) + int(digits[2:] or 0)
    return -minutes if offset[0] == "-" else minutes


class Dates:
    """Shown each batch of a column's cells, without gaps, it keeps the formats that all of them have."""

    def __init__(self, first: str, options: CsvOptions) -> None:
        self.formats = _formats(first, options)
        self._given = options.date_format
        self._n_digits = len(first) if first.isdigit() else None
        self._readings_differ = False
        self._has_local_times = False
        self._samples: set[tuple[int, int]] = set()
        """Seconds since 1970 with their offsets in minutes: the first and the last of each month and offset."""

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
        has_offset = pc.match_substring_regex(cells, _OFFSET)
        self._has_local_times |= has_offset.false_count > 0
        if not has_offset.true_count:
            return
        times = instants.filter(has_offset).to_numpy()
        offsets = pc.extract_regex(cells.filter(has_offset), _OFFSET).field("offset").to_pandas()
        seconds = pd.Series(times.astype("M8[s]").astype(np.int64))
        ends = seconds.groupby([offsets, times.astype("M8[M]").astype(np.int64)]).agg(["min", "max"])
        for (offset, _), first, last in ends.itertuples():
            self._samples |= {(first, _minutes(offset)), (last, _minutes(offset))}

    @property
    def is_ambiguous(self) -> bool:
        return len(self.formats) > 1 and self._readings_differ and self._given not in self.formats

    @property
    def mixes_zones(self) -> bool:
        return bool(self.formats) and self._has_local_times and bool(self._samples)

    @property
    def is_settled(self) -> bool:
        return bool(self.formats) and not self.is_ambiguous and not self.mixes_zones

    def arrow_type(self) -> pa.DataType:
        return pa.timestamp("us", _zone(sorted(self._samples)))

    def convert(self, cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), kind)
        instants = _instants(cells, self.formats[0])
        return None if instants is None else instants.cast(kind)


def _zone(samples: list[tuple[int, int]]) -> str | None:
    """One whose clocks showed these offsets, so that days begin at the file's midnight. Failing that, UTC."""
    offsets = {minutes for _, minutes in samples}
    if not offsets:
        return None
    if offsets == {0}:
        return "UTC"
    if len(offsets) == 1:
        (minutes,) = offsets
        return f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    available = zoneinfo.available_timezones()
    for name in [*_KNOWN_ZONES.split(), *sorted(available)]:
        if name in available and "/" in name and _shows(zoneinfo.ZoneInfo(name), samples):
            return name
    return "UTC"


def _shows(zone: zoneinfo.ZoneInfo, samples: list[tuple[int, int]]) -> bool:
    try:
        return all(
            datetime.datetime.fromtimestamp(seconds, zone).utcoffset() == datetime.timedelta(minutes=minutes)
            for seconds, minutes in samples
        )
    except (ValueError, OverflowError):  # Beyond the years 1 to 9999.
        return False
