"""Finding the sequences of a long table, and checking the order and spacing of its rows."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from bigmix.blocks.batches import Column
from bigmix.blocks.graphs import unique_name
from bigmix.blocks.plan import Edges, edges_of, merged, sizes
from bigmix.data.pandas_types import Zone
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.spelling import spelled_time
from bigmix.data.time.step import Spacing, Step, intervals
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Layout

_ROWS_PER_TASK = 1_000_000
_LONGEST_GAP = 2**40
"""In steps. A longer one is refused anyway, and must not overflow before that."""


class UnsortedError(BigmixError):
    """The rows are not by sequence and time."""


@dataclass(frozen=True)
class Sequences:
    edges: Integers
    """The first row of each sequence, followed by the total number of rows."""
    ids: Array
    spacing: Spacing
    missing_steps: MissingSteps | None = None
    step_edges: Integers | None = None
    """The edges once missing steps are put in."""


class _Part(NamedTuple):
    """The ids and the times of some consecutive rows, which may be Dask's delayed values."""

    ids: Array | None
    times: Array | None

    def picked(self, rows: list[int]) -> "_Part":
        return _Part(*(None if column is None else column[rows] for column in self))

    def followed_by(self, later: "_Part") -> "_Part":
        pairs = zip(self, later, strict=True)
        return _Part(
            *(None if first is None or second is None else np.concatenate([first, second]) for first, second in pairs)
        )


@dataclass(frozen=True)
class _Survey:
    """What some consecutive rows hold. Rows and steps count from the first."""

    starts: Integers
    """The rows, after the first, that begin a sequence."""
    ids: Array
    """The id of the first row, and of each of `starts`."""
    first_row: _Part
    last_row: _Part
    spacing: Spacing
    steps: Integers
    """The step of each of `starts`, and of the last row. It is empty if the layout has no step."""


def _remedy(layout: Layout) -> str:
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


def _hashable(ids: Array) -> Array:
    return ids.astype(object) if ids.dtype.kind in "ST" else ids


def _starts(ids: Array | None) -> Integers:
    """Find the rows, after the first, at which the id changes."""
    return np.empty(0, np.int64) if ids is None else np.flatnonzero(ids[1:] != ids[:-1]) + 1


def _advances(layout: Layout, first: int, ids: Array | None, times: Array, zone: Zone | None = None) -> Integers:
    """Count each row's steps since the row before. The first row's are `first`, and a new sequence's are one."""
    steps = Step.of(layout.step).count(times, layout.time)
    steps[_starts(ids) - 1] = 1
    is_fraction = np.isnan(steps)
    if is_fraction.any():
        row = is_fraction.argmax()
        raise BigmixError(
            f"From {layout.time}={spelled_time(times[row], zone)} to {spelled_time(times[row + 1], zone)} is not a "
            f"whole number of steps of {layout.step}. Round the times, or choose another step."
        )
    return np.append(first, np.minimum(steps, _LONGEST_GAP)).astype(np.int64)


def _require_rising(
    layout: Layout, zone: Zone | None, may_repeat: bool, first_row: int, ids: Array | None, times: Array, spans: Floats
) -> None:
    is_fault = spans < 0 if may_repeat else spans <= 0
    if not is_fault.any():
        return
    row = is_fault.argmax() + 1
    time = spelled_time(times[row], zone)
    owner = "" if ids is None else f" of {layout.sequence}={ids[row]}"
    if spans[row - 1] == 0:
        hint = "" if layout.sequence else " If the table holds several sequences, name their id with sequence."
        raise BigmixError(f"{layout.time}={time}{owner} is a duplicate: it occurs twice.{hint}")
    raise UnsortedError(
        f"The rows{owner} are not in time order: {layout.time}={time} in row {first_row + row} "
        f"follows {spelled_time(times[row - 1], zone)}. {_remedy(layout)}"
    )


def _survey(
    layout: Layout, zone: Zone | None, may_repeat: bool, first_row: int, ids: Array | None, times: Array | None
) -> _Survey:
    require_present(layout.sequence, ids, first_row)
    require_present(layout.time, times, first_row)
    starts = _starts(ids)

    spacing = Spacing()
    steps = np.empty(0, np.int64)
    if times is not None:
        spans = intervals(times, layout.time)
        spans[starts - 1] = np.nan
        _require_rising(layout, zone, may_repeat, first_row, ids, times, spans)
        spacing = Spacing.of(times, spans)
        if layout.step is not None:
            steps = np.cumsum(_advances(layout, 0, ids, times, zone))[np.append(starts, -1)]

    part = _Part(ids, times)
    run_ids = np.zeros(1) if ids is None else ids[np.append(0, starts)]
    return _Survey(starts, run_ids, part.picked([0]), part.picked([-1]), spacing, steps)


def _survey_or_disorder(
    layout: Layout, zone: Zone | None, may_repeat: bool, first_row: int, ids: Array | None, times: Array | None
) -> _Survey | UnsortedError:
    """Survey some rows. Return an `UnsortedError` instead of raising it, or a cluster would log a failed task."""
    try:
        return _survey(layout, zone, may_repeat, first_row, ids, times)
    except UnsortedError as error:
        return error


def _computed(tasks: Sequence[Delayed]) -> list[_Survey]:
    surveys = dask.compute(*tasks)
    errors = [survey for survey in surveys if isinstance(survey, UnsortedError)]
    if errors:
        raise errors[0]
    return list(surveys)


def _require_together(layout: Layout, ids: Array, rows: Integers) -> None:
    """Refuse an id that has several runs of rows. The runs have those `ids`, and begin at those `rows`."""
    hashable = _hashable(ids)
    comes_back = pd.Index(hashable, hashable.dtype).duplicated()
    if comes_back.any():
        run = comes_back.argmax()
        raise UnsortedError(
            f"{layout.sequence}={ids[run]} comes back in row {rows[run]}, after other sequences, but each "
            f"sequence's rows must be together. {_remedy(layout)}"
        )


def _lazy_surveys(
    layout: Layout, zone: Zone | None, may_repeat: bool, cuts: Edges, parts: Sequence[_Part]
) -> list[_Survey]:
    """Survey the parts in growing rounds, so that an unsorted table is refused before all its runs are gathered."""
    survey_later = dask.delayed(_survey_or_disorder)
    tasks = [
        survey_later(layout, zone, may_repeat, first_row, *part, dask_key_name=unique_name("find-sequences"))
        for first_row, part in zip(cuts[:-1], parts, strict=True)
    ]
    surveys = _computed(tasks[:4])
    while len(surveys) < len(tasks):
        rows = np.concatenate([survey.starts + first_row for survey, first_row in zip(surveys, cuts, strict=False)])
        _require_together(layout, np.concatenate([survey.ids[1:] for survey in surveys]), rows)
        surveys += _computed(tasks[len(surveys) : 4 * len(surveys)])
    return surveys


def _pieces(column: Column | None, cuts: Edges) -> Sequence[Array | None]:
    if isinstance(column, da.Array):
        return column.rechunk((sizes(cuts),)).to_delayed(optimize_graph=False)
    return [None if column is None else column[start:stop] for start, stop in pairwise(cuts)]


class _SurveyedTable:
    """A table's ids and times, cut into parts that are surveyed one by one."""

    def __init__(
        self, layout: Layout, ids: Column | None, times: Column | None, cuts: Edges, may_repeat: bool, zone: Zone | None
    ) -> None:
        self._layout = layout
        self._cuts = cuts
        self._is_lazy = isinstance(ids, da.Array) or isinstance(times, da.Array)
        self._parts = list(map(_Part, _pieces(ids, cuts), _pieces(times, cuts)))

        if self._is_lazy:
            self._surveys = _lazy_surveys(layout, zone, may_repeat, cuts, self._parts)
        else:
            placed_parts = zip(cuts[:-1], self._parts, strict=True)
            self._surveys = [_survey(layout, zone, may_repeat, first_row, *part) for first_row, part in placed_parts]

        self._surveys_at_cuts = []
        """For each cut between parts, a survey of the two rows on either side of it."""
        for cut, (before, after) in zip(cuts[1:-1], pairwise(self._surveys), strict=True):
            self._surveys_at_cuts.append(
                _survey(layout, zone, may_repeat, cut - 1, *before.last_row.followed_by(after.first_row))
            )

    @property
    def spacing(self) -> Spacing:
        return reduce(or_, (survey.spacing for survey in (*self._surveys, *self._surveys_at_cuts)))

    @property
    def _begin_sequences(self) -> list[bool]:
        """Whether each part begins with a new sequence."""
        return [True, *(len(survey.starts) > 0 for survey in self._surveys_at_cuts)]

    def _edges(self, origins: Sequence[int], inner_starts: Sequence[Integers], total: int) -> Integers:
        """Join the starts of sequences, which count from the origin of each part."""
        edges = []
        for origin, begins_sequence, starts in zip(origins, self._begin_sequences, inner_starts, strict=True):
            if begins_sequence:
                edges.append(np.array([origin]))
            edges.append(origin + starts)
        return np.concatenate([*edges, [total]]).astype(np.int64, copy=False)

    def row_edges(self) -> Integers:
        return self._edges(self._cuts[:-1], [survey.starts for survey in self._surveys], self._cuts[-1])

    def ids(self) -> Array:
        """List the id of each run of rows."""
        pairs = zip(self._surveys, self._begin_sequences, strict=True)
        return np.concatenate([survey.ids if begins_sequence else survey.ids[1:] for survey, begins_sequence in pairs])

    def _advances_of(self, part: _Part, first: int, n_rows: int) -> Column:
        if self._is_lazy:
            return da.from_delayed(dask.delayed(_advances, pure=True)(self._layout, first, *part), (n_rows,), np.int64)
        assert part.times is not None
        return _advances(self._layout, first, part.ids, part.times)

    def steps(self) -> tuple[MissingSteps, Integers]:
        """Place the rows among the steps, and give the edges of the sequences in steps."""
        first_advances = [1, *(int(survey.steps[-1]) for survey in self._surveys_at_cuts)]
        row_chunks = sizes(self._cuts)
        advances = np.concatenate(list(map(self._advances_of, self._parts, first_advances, row_chunks)))

        # A part's steps begin with the gap before its first row.
        origins = []
        step_chunks = []
        n_steps = 0
        for first, survey in zip(first_advances, self._surveys, strict=True):
            origins.append(n_steps + first - 1)
            step_chunks.append(first + int(survey.steps[-1]))
            n_steps += step_chunks[-1]

        step_edges = self._edges(origins, [survey.steps[:-1] for survey in self._surveys], n_steps)
        return MissingSteps(advances, row_chunks, step_chunks), step_edges


def _cuts(layout: Layout, n_rows: int, columns: Sequence[Column | None], chunks: Sequence[int] | None) -> Edges:
    """Cut the rows into parts. Missing steps go into each of the observations' `chunks`, so those then stay apart."""
    if chunks is not None and layout.step is not None:
        return edges_of(chunks)
    lazy = [column for column in columns if isinstance(column, da.Array)]
    if chunks is None:
        chunks = lazy[0].chunks[0] if lazy else [n_rows]
    (cuts,) = merged((edges_of(chunks),), _ROWS_PER_TASK, [0])
    return cuts


def find_sequences(
    layout: Layout,
    n_rows: int,
    ids: Column | None,
    times: Column | None,
    chunks: Sequence[int] | None = None,
    may_repeat: bool = False,
    zone: Zone | None = None,
) -> Sequences:
    """Read the ids and the times, and refuse rows out of order. `chunks` are the observations' along the rows."""
    if not n_rows:
        return Sequences(np.zeros(1, np.int64), np.empty(0, float if ids is None else ids.dtype), Spacing())

    table = _SurveyedTable(layout, ids, times, _cuts(layout, n_rows, [ids, times], chunks), may_repeat, zone)
    sequences = Sequences(table.row_edges(), table.ids(), table.spacing)
    _require_together(layout, sequences.ids, sequences.edges)
    if layout.step is None or sequences.spacing.is_empty:
        return sequences

    missing_steps, step_edges = table.steps()
    if step_edges[-1] > n_rows:
        return replace(sequences, missing_steps=missing_steps, step_edges=step_edges)
    return sequences


def time_order(layout: Layout, ids: Array | None, times: Array) -> Integers | None:
    """Find the order that sorts rows by sequence, as they first appear, then by time. Give None if they are sorted."""
    require_present(layout.sequence, ids, 0)
    require_present(layout.time, times, 0)
    codes = np.zeros(len(times), int) if ids is None else pd.factorize(_hashable(ids))[0]
    if len(codes) and codes[-1] == len(codes) - 1:  # Each row is a sequence.
        return None

    code_changes = np.diff(codes)
    if (code_changes >= 0).all():
        is_in_order = (intervals(times, layout.time) >= 0) | (code_changes > 0)
        if is_in_order.all():
            return None

    intervals(times[:2], layout.time)  # This refuses text, which would sort, but not as time does.
    by_time = np.argsort(times, kind="stable")
    return by_time[np.argsort(codes[by_time], kind="stable")]
