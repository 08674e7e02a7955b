"""Finding the sequences of a long table, and where its rows lie among their steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from bigmix.blocks.batches import Column
from bigmix.blocks.graphs import unique_name
from bigmix.blocks.plan import Edges, edges_of, merged, sizes
from bigmix.data.time.forgetting import GapRule, Shortening
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.spacing import Spacing, tally_of
from bigmix.data.time.step import intervals
from bigmix.data.time.survey import (
    KeyReading,
    Part,
    Survey,
    UnsortedError,
    advances_of,
    require_present,
    survey_of,
    way_to_sort,
)
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import Layout

_ROWS_PER_TASK = 1_000_000


@dataclass(frozen=True)
class Steps:
    """The steps of some sequences that have gaps."""

    missing: MissingSteps
    edges: Integers
    """The first step of each sequence, followed by the total number of steps."""
    n_skipped: Array
    """For each sequence, the steps that were left out of its long gaps."""
    n_shortened: int
    """The number of those gaps."""
    tally: Integers
    """How many intervals are of each length."""


@dataclass(frozen=True)
class Sequences:
    edges: Integers
    """The first row of each sequence, followed by the total number of rows."""
    ids: Array
    spacing: Spacing
    """It is measured only if there is no step."""
    steps: Steps | None = None
    """It is None if each row is one step."""


def _hashable(ids: Array) -> Array:
    return ids.astype(object) if ids.dtype.kind in "ST" else ids


def _survey_or_disorder(
    reading: KeyReading, first_row: int, n_rows: int, ids: Array | None, times: Array | None
) -> Survey | UnsortedError:
    """Survey some rows. Return an `UnsortedError` instead of raising it, or a cluster would log a failed task."""
    try:
        return survey_of(reading, first_row, n_rows, ids, times)
    except UnsortedError as error:
        return error


def _computed(tasks: Sequence[Delayed]) -> list[Survey]:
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
            f"sequence's rows must be together. {way_to_sort(layout)}"
        )


def _lazy_surveys(reading: KeyReading, cuts: Edges, parts: Sequence[Part]) -> list[Survey]:
    """Survey the parts in growing rounds, so that an unsorted table is refused before all its runs are gathered."""
    survey_later = dask.delayed(_survey_or_disorder)
    whole_reading = dask.delayed(reading, traverse=False)
    tasks = [
        survey_later(whole_reading, start, stop - start, *part, dask_key_name=unique_name("find-sequences"))
        for (start, stop), part in zip(pairwise(cuts), parts, strict=True)
    ]
    surveys = _computed(tasks[:4])
    while len(surveys) < len(tasks):
        rows = np.concatenate([survey.starts + first_row for survey, first_row in zip(surveys, cuts, strict=False)])
        _require_together(reading.layout, np.concatenate([survey.ids[1:] for survey in surveys]), rows)
        surveys += _computed(tasks[len(surveys) : 4 * len(surveys)])
    return surveys


def _pieces(column: Column | None, cuts: Edges) -> Sequence[Array | None]:
    if isinstance(column, da.Array):
        return column.rechunk((sizes(cuts),)).to_delayed(optimize_graph=False)
    return [None if column is None else column[start:stop] for start, stop in pairwise(cuts)]


class _SurveyedTable:
    """A table's ids and times, cut into parts that are surveyed one by one."""

    def __init__(self, reading: KeyReading, ids: Column | None, times: Column | None, cuts: Edges) -> None:
        self._reading = reading
        self._cuts = cuts
        self._is_lazy = isinstance(ids, da.Array) or isinstance(times, da.Array)
        self._parts = list(map(Part, _pieces(ids, cuts), _pieces(times, cuts)))

        if self._is_lazy:
            self._surveys = _lazy_surveys(reading, cuts, self._parts)
        else:
            self._surveys = [survey_of(reading, 0, cuts[-1], *self._parts[0])]

        self._surveys_at_cuts = []
        """For each cut between parts, a survey of the two rows on either side of it."""
        for cut, (before, after) in zip(cuts[1:-1], pairwise(self._surveys), strict=True):
            self._surveys_at_cuts.append(survey_of(reading, cut - 1, 2, *before.last_row.followed_by(after.first_row)))

    @property
    def spacing(self) -> Spacing:
        return reduce(or_, (survey.spacing for survey in (*self._surveys, *self._surveys_at_cuts)))

    @property
    def has_gaps(self) -> bool:
        return any(survey.gaps is not None for survey in (*self._surveys, *self._surveys_at_cuts))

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

    def _advances_of(self, part: Part, first: int, n_rows: int) -> Column:
        if not self._is_lazy:
            assert part.times is not None
            return advances_of(self._reading, first, part.ids, part.times)
        reading = dask.delayed(self._reading, pure=True, traverse=False)
        return da.from_delayed(dask.delayed(advances_of, pure=True)(reading, first, *part), (n_rows,), np.int64)

    def _tally(self) -> Integers:
        total = tally_of(np.empty(0, np.int64))
        for survey in (*self._surveys, *self._surveys_at_cuts):
            if survey.gaps is None:
                total[1] += survey.n_rows - 1 - len(survey.starts)
            else:
                total += survey.gaps.tally
        return total

    def _long_gaps(self) -> tuple[Integers, Integers]:
        """List the rows that follow a long gap, and their advances."""
        surveys = (*self._surveys, *self._surveys_at_cuts)
        first_rows = (*self._cuts[:-1], *(cut - 1 for cut in self._cuts[1:-1]))
        placed = [(first, survey.gaps) for first, survey in zip(first_rows, surveys, strict=True) if survey.gaps]
        rows = np.concatenate([first + gaps.long_rows for first, gaps in placed])
        return rows, np.concatenate([gaps.long_advances for _, gaps in placed])

    def steps(self, rule: GapRule, chunks: Sequence[int] | None) -> Steps:
        """Place the rows among the steps. `chunks` are the observations' along the rows."""
        long_rows, long_advances = self._long_gaps()
        shortening = rule.shortening(self._cuts[-1], long_advances)
        row_edges = self.row_edges()
        owners = row_edges.searchsorted(long_rows, "right") - 1
        skipped = long_advances - shortening.of(long_advances)
        n_skipped = np.bincount(owners, skipped, len(row_edges) - 1)

        first_advances = [1, *(int(survey.steps(Shortening())[-1]) for survey in self._surveys_at_cuts)]
        row_chunks = sizes(self._cuts)
        advances = np.concatenate(list(map(self._advances_of, self._parts, first_advances, row_chunks)))

        # A part's steps begin with the gap before its first row.
        origins = []
        inner_starts = []
        step_chunks = []
        n_steps = 0
        for first, survey in zip(shortening.of(np.array(first_advances)).tolist(), self._surveys, strict=True):
            steps = survey.steps(shortening)
            origins.append(n_steps + first - 1)
            inner_starts.append(steps[:-1])
            step_chunks.append(first + int(steps[-1]))
            n_steps += step_chunks[-1]

        if chunks is not None and not self._is_lazy:
            row_cuts = _cuts_at(chunks)
            row_chunks = sizes(row_cuts)
            step_chunks = np.add.reduceat(shortening.of(advances), row_cuts[:-1]).tolist()
        missing = MissingSteps(advances, shortening, row_chunks, step_chunks)
        step_edges = self._edges(origins, inner_starts, n_steps)
        return Steps(missing, step_edges, n_skipped, int(np.count_nonzero(skipped)), self._tally())


def _cuts_at(chunks: Sequence[int]) -> Edges:
    return edges_of([size for size in chunks if size])


def _cuts(layout: Layout, n_rows: int, columns: Sequence[Column | None], chunks: Sequence[int] | None) -> Edges:
    """Cut lazy keys into parts. Missing steps go into each of the observations' `chunks`, so those then stay apart."""
    lazy = [column for column in columns if isinstance(column, da.Array)]
    if not lazy:
        return (0, n_rows)
    if chunks is not None and layout.step is not None:
        return _cuts_at(chunks)
    (cuts,) = merged((_cuts_at(chunks or lazy[0].chunks[0]),), _ROWS_PER_TASK, [0])
    return cuts


def find_sequences(
    reading: KeyReading,
    n_rows: int,
    ids: Column | None,
    times: Column | None,
    chunks: Sequence[int] | None = None,
    rule: GapRule | None = None,
) -> Sequences:
    """Read the ids and the times, and refuse rows out of order. `chunks` are the observations' along the rows."""
    if not n_rows:
        return Sequences(np.zeros(1, np.int64), np.empty(0, float if ids is None else ids.dtype), Spacing())

    table = _SurveyedTable(reading, ids, times, _cuts(reading.layout, n_rows, [ids, times], chunks))
    edges = table.row_edges()
    run_ids = table.ids()
    if len(run_ids) > 1:
        _require_together(reading.layout, run_ids, edges)
    steps = table.steps(rule or GapRule(), chunks) if table.has_gaps else None
    return Sequences(edges, run_ids, table.spacing, steps)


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
