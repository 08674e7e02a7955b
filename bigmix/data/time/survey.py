"""What some consecutive rows hold: where sequences begin, whether the times rise, and how far apart they are."""

import shlex
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.data.pandas_types import Zone
from bigmix.data.time.forgetting import LONG_GAP, Shortening
from bigmix.data.time.spacing import Spacing, tally_of
from bigmix.data.time.spelling import spelled_time
from bigmix.data.time.step import REMEDY, Step, intervals
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Layout

_LONGEST_GAP = 2**52
"""In steps. A longer one is not counted exactly, and must not overflow."""


class UnsortedError(BigmixError):
    """The rows are not by sequence and time."""


class KeyReading(NamedTuple):
    """How the ids and the times of rows are read."""

    layout: Layout
    """Its `step` is the one to count in. With none, the times are only measured."""
    zone: Zone | None = None
    may_repeat: bool = False
    """Whether a sequence may have a time twice."""
    may_offer_rows: bool = False
    """Whether it could, if each row were one step."""


class Part(NamedTuple):
    """The ids and the times of some consecutive rows, which may be Dask's delayed values."""

    ids: Array | None
    times: Array | None

    def picked(self, rows: list[int]) -> "Part":
        return Part(*(None if column is None else column[rows] for column in self))

    def followed_by(self, later: "Part") -> "Part":
        pairs = zip(self, later, strict=True)
        return Part(
            *(None if first is None or second is None else np.concatenate([first, second]) for first, second in pairs)
        )


@dataclass(frozen=True)
class Survey:
    """What some consecutive rows hold. Rows and steps count from the first."""

    n_rows: int
    starts: Integers
    """The rows, after the first, that begin a sequence."""
    ids: Array
    """The id of the first row, and of each of `starts`."""
    first_row: Part
    last_row: Part
    spacing: Spacing
    """It is measured only if there is no step."""
    gaps: "Gaps | None"
    """It is None if there is no step, or no gap."""

    def steps(self, shortening: Shortening) -> Integers:
        """Find the step of each of `starts`, and of the last row."""
        rows = np.append(self.starts, self.n_rows - 1)
        if self.gaps is None:
            return rows
        added_by_long = np.cumsum([0, *(shortening.of(self.gaps.long_advances) - 1)])
        return self.gaps.steps_without_long + added_by_long[self.gaps.long_rows.searchsorted(rows, "right")]


class Gaps(NamedTuple):
    """The gaps among some rows. The long ones are listed, since they are shortened once all have been counted."""

    tally: Integers
    """How many intervals are of each length."""
    steps_without_long: Integers
    """The step of each row that begins a sequence, and of the last row, as if there were no long gap."""
    long_rows: Integers
    """The rows that follow a long gap."""
    long_advances: Integers

    @classmethod
    def of(cls, advances: Integers, starts: Integers) -> "Gaps":
        is_long = advances > LONG_GAP
        steps = np.cumsum(np.where(is_long, 1, advances))[np.append(starts, -1)]
        within_sequences = np.delete(advances, np.append(0, starts))
        return cls(tally_of(within_sequences), steps, np.flatnonzero(is_long), advances[is_long])


def way_to_sort(layout: Layout) -> str:
    if layout.time is None:
        return "Name the variable that orders the rows with time, or give each run of rows an id of its own."
    names = {"sequence": layout.sequence, "time": layout.time}
    flags = [f"--{keyword} {shlex.quote(name)}" for keyword, name in names.items() if name]
    return f"Sort the table: bigmix ingest INPUT -o sorted.zarr {' '.join(flags)}"


def require_present(name: str | None, values: Array | None, first_row: int) -> None:
    """Refuse a missing id or time among the rows from `first_row` on."""
    if values is None:
        return
    is_missing = pd.isna(values)
    if values.dtype.kind in "OUT" and not is_missing.any():
        is_missing = values == ""
    if is_missing.any():
        raise BigmixError(
            f"{name!r} is missing in row {first_row + is_missing.argmax()}. Fill it in, or drop the row. "
            "In CSV, --text-columns keeps NA as text."
        )


def _starts(ids: Array | None) -> Integers:
    """Find the rows, after the first, at which the id changes."""
    return np.empty(0, np.int64) if ids is None else np.flatnonzero(ids[1:] != ids[:-1]) + 1


def advances_of(reading: KeyReading, first: int, ids: Array | None, times: Array) -> Integers:
    """Count each row's steps since the row before. The first row's are `first`, and a new sequence's are one."""
    layout = reading.layout
    step = Step.of(layout.step)
    steps = step.count(times, layout.time, reading.zone)
    steps[_starts(ids) - 1] = 1
    is_fraction = np.isnan(steps)
    if is_fraction.any():
        row = is_fraction.argmax()
        earlier, later = (spelled_time(time, reading.zone) for time in times[row : row + 2])
        raise BigmixError(
            f"The times are uneven: from {layout.time}={earlier} to {later} is not a whole number of steps of "
            f"{step.in_words()}. {REMEDY}"
        )
    return np.append(first, np.minimum(steps, _LONGEST_GAP)).astype(np.int64)


def _require_rising(reading: KeyReading, first_row: int, ids: Array | None, times: Array, spans: Floats) -> None:
    layout = reading.layout
    zone = reading.zone
    is_fault = spans < 0 if reading.may_repeat else spans <= 0
    if not is_fault.any():
        return
    row = is_fault.argmax() + 1
    time = spelled_time(times[row], zone)
    owner = "" if ids is None else f" of {layout.sequence}={ids[row]}"
    if spans[row - 1] == 0:
        hint = "" if layout.sequence else " If the table holds several sequences, name their id with sequence."
        if reading.may_offer_rows:
            hint += ' To count each row as one step, give step="row".'
        raise BigmixError(f"{layout.time}={time}{owner} is a duplicate: it occurs twice.{hint}")
    raise UnsortedError(
        f"The rows{owner} are not in time order: {layout.time}={time} in row {first_row + row} "
        f"follows {spelled_time(times[row - 1], zone)}. {way_to_sort(layout)}"
    )


def survey_of(reading: KeyReading, first_row: int, n_rows: int, ids: Array | None, times: Array | None) -> Survey:
    """Survey some rows, and refuse a key that is missing or out of order."""
    layout = reading.layout
    require_present(layout.sequence, ids, first_row)
    require_present(layout.time, times, first_row)
    starts = _starts(ids)

    spacing = Spacing()
    gaps = None
    has_intervals = len(starts) < n_rows - 1
    if times is not None and not has_intervals:
        intervals(times[:2], layout.time)  # This refuses text.
    elif times is not None:
        spans = intervals(times, layout.time)
        spans[starts - 1] = np.nan
        _require_rising(reading, first_row, ids, times, spans)
        if layout.step is None:
            spacing = Spacing.of(times, spans, reading.zone)
        else:
            advances = advances_of(reading, 0, ids, times)
            gaps = Gaps.of(advances, starts) if advances.max() > 1 else None

    part = Part(ids, times)
    run_ids = np.zeros(1) if ids is None else ids[np.append(0, starts)]
    return Survey(n_rows, starts, run_ids, part.picked([0]), part.picked([-1]), spacing, gaps)
