"""Finding the sequences of a long table, and checking the order and spacing of its rows."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from bigmix.blocks.graphs import unique_name
from bigmix.blocks.plan import Edges, edges_of, merged, sizes
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.step import Spacing, Step, intervals
from bigmix.errors import BigmixError, warn
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import Layout

_ROWS_PER_TASK = 1_000_000


class UnsortedError(BigmixError):
    """The rows are not by sequence and time."""


@dataclass(frozen=True)
class Sequences:
    edges: Integers
    """The first row of each sequence, and the number of rows."""
    ids: Array
    spacing: Spacing
    missing_steps: MissingSteps | None = None
    step_edges: Integers | None = None
    """`edges`, once missing steps are put in."""


@dataclass(frozen=True)
class _Survey:
    """Of some consecutive rows. Rows and steps count from the first."""

    starts: Integers
    """The rows, after the first, that begin a sequence."""
    names: Array
    """The id of the first row, and of each of `starts`."""
    ends: tuple[Any, Any]
    """The ids and times of the first and last rows."""
    spacing: Spacing
    steps: Integers
    """The step of each of `starts`, and of the last row."""


def _remedy(layout: Layout) -> str:
    flags = [
        f"--{key} {shlex.quote(name)}" for key, name in (("sequence", layout.sequence), ("time", layout.time)) if name
    ]
    if layout.time is None:
        return "Name the variable that orders the rows with time, or give each run of rows an id of its own."
    return f"Sort the table: bigmix ingest INPUT -o sorted.zarr {' '.join(flags)}"


def require_present(name: str | None, values: Array | None, first_row: int) -> None:
    if values is not None:
        is_missing = pd.isna(values)
        if values.dtype.kind in "OUT" and not is_missing.any():
            is_missing = values == ""
        for row in np.flatnonzero(is_missing)[:1]:
            raise BigmixError(
                f"{name!r} is missing in row {first_row + row}. Fill it in, or drop the row. "
                "In CSV, --text-columns keeps NA as text."
            )


def _hashable(ids: Array) -> Array:
    return ids.astype(object) if ids.dtype.kind in "ST" else ids


def _starts(ids: Array | None) -> Integers:
    return np.empty(0, np.int64) if ids is None else np.flatnonzero(ids[1:] != ids[:-1]) + 1


def _advances(layout: Layout, first: int, ids: Array | None, times: Array) -> Integers:
    """Each row's steps since the row before; the first row's are given."""
    steps = Step.of(layout.step).count(times, layout.time)
    steps[_starts(ids) - 1] = 1
    for row in np.flatnonzero(np.isnan(steps))[:1]:
        raise BigmixError(
            f"From {layout.time}={times[row]} to {times[row + 1]} is not a whole number of steps of {layout.step}. "
            "Round the times, or choose another step."
        )
    return np.append(first, np.minimum(steps, 2**40)).astype(np.int64)


def _survey(layout: Layout, may_repeat: bool, first_row: int, ids: Array | None, times: Array | None) -> _Survey:
    require_present(layout.sequence, ids, first_row)
    require_present(layout.time, times, first_row)
    starts = _starts(ids)
    spacing = Spacing()
    steps = np.empty(0, np.int64)
    if times is not None:
        gaps = intervals(times, layout.time)
        gaps[starts - 1] = np.nan
        for row in np.flatnonzero(gaps < 0 if may_repeat else gaps <= 0)[:1] + 1:
            owner = "" if ids is None else f" of {layout.sequence}={ids[row]}"
            if gaps[row - 1] == 0:
                hint = "" if layout.sequence else " If the table holds several sequences, name their id with sequence."
                raise BigmixError(f"{layout.time}={times[row]}{owner} is a duplicate: it occurs twice.{hint}")
            raise UnsortedError(
                f"The rows{owner} are not in time order: {layout.time}={times[row]} in row {first_row + row} "
                f"follows {times[row - 1]}. {_remedy(layout)}"
            )
        spacing = Spacing.of(times, gaps)
        if layout.step is not None:
            steps = np.cumsum(_advances(layout, 0, ids, times))[np.append(starts, -1)]
    ends = (None if ids is None else ids[[0, -1]]), (None if times is None else times[[0, -1]])
    return _Survey(starts, np.zeros(1) if ids is None else ids[np.append(0, starts)], ends, spacing, steps)


def _survey_or_disorder(*arguments: Any) -> _Survey | UnsortedError:
    """An unsorted table is no failure, for a cluster to log."""
    try:
        return _survey(*arguments)
    except UnsortedError as error:
        return error


def _survey_task(*arguments: Any) -> Delayed:
    return dask.delayed(_survey_or_disorder)(*arguments, dask_key_name=unique_name("find-sequences"))


def _surveys_of(tasks: Sequence[Delayed]) -> list[_Survey]:
    surveys = dask.compute(*tasks)
    disorder = next((survey for survey in surveys if isinstance(survey, UnsortedError)), None)
    if disorder is not None:
        raise disorder
    return list(surveys)


def _parts(column: Any, cuts: Edges) -> Any:
    if isinstance(column, da.Array):
        return column.rechunk((sizes(cuts),)).to_delayed(optimize_graph=False)
    return [None if column is None else column[start:stop] for start, stop in pairwise(cuts)]


def _stepped(layout: Layout, cuts: Edges, parts: Any, surveys: Any, joints: Any) -> tuple[MissingSteps, Integers]:
    firsts = [1, *(int(joint.steps[-1]) for joint in joints)]
    lengths = [first + int(survey.steps[-1]) for first, survey in zip(firsts, surveys, strict=True)]
    is_lazy = any(map(dask.is_dask_collection, parts[0]))
    call = dask.delayed(_advances, pure=True) if is_lazy else _advances
    found = [call(layout, first, *part) for first, part in zip(firsts, parts, strict=True)]
    advances = np.concatenate(
        [da.from_delayed(each, (n,), np.int64) if is_lazy else each for each, n in zip(found, sizes(cuts), strict=True)]
    )
    origins = np.cumsum([0, *lengths[:-1]]) + firsts - 1
    edges = [[0], *([origin] * len(joint.starts) for origin, joint in zip(origins[1:], joints, strict=True))]
    edges += [origin + survey.steps[:-1] for origin, survey in zip(origins, surveys, strict=True)]
    step_edges = np.sort(np.concatenate([*edges, [sum(lengths)]])).astype(np.int64)
    return MissingSteps(advances, sizes(cuts), lengths), step_edges


def _require_together(layout: Layout, names: Array, rows: Integers) -> None:
    for again in np.flatnonzero(pd.Index(_hashable(names), _hashable(names[:0]).dtype).duplicated())[:1]:
        raise UnsortedError(
            f"{layout.sequence}={names[again]} comes back in row {rows[again]}, after other sequences, but each "
            f"sequence's rows must be together. {_remedy(layout)}"
        )


def _computed(layout: Layout, tasks: Sequence[Any], cuts: Edges) -> list[_Survey]:
    """In ever larger groups. In an unsorted table every row may begin a run, and those must not all be gathered."""
    done = _surveys_of(tasks[:4])
    while len(done) < len(tasks):
        rows = np.concatenate([survey.starts + cut for survey, cut in zip(done, cuts, strict=False)])
        _require_together(layout, np.concatenate([survey.names[1:] for survey in done]), rows)
        done += _surveys_of(tasks[len(done) : 4 * len(done)])
    return done


def find_sequences(
    layout: Layout, n_rows: int, ids: Any, times: Any, chunks: Any = None, may_repeat: bool = False
) -> Sequences:
    """This reads `ids` and `times`, and either may be None. `chunks` are the observations' along the rows."""
    if not n_rows:
        return Sequences(np.zeros(1, np.int64), np.empty(0, ids.dtype if ids is not None else float), Spacing())
    lazy = [column.chunks[0] for column in (ids, times) if isinstance(column, da.Array)]
    cuts = edges_of(chunks or (lazy[0] if lazy else [n_rows]))
    (cuts,) = merged((cuts,), _ROWS_PER_TASK if chunks is None or layout.step is None else 1, [0])
    parts = list(zip(_parts(ids, cuts), _parts(times, cuts), strict=True))
    surveys = [
        (_survey_task if lazy else _survey)(layout, may_repeat, cut, *part)
        for cut, part in zip(cuts, parts, strict=False)
    ]
    surveys = _computed(layout, surveys, cuts) if lazy else surveys
    joints = []
    starts = [np.zeros(1, np.int64), surveys[0].starts]
    names = [surveys[0].names]
    for cut, (before, survey) in zip(cuts[1:], pairwise(surveys), strict=False):
        pairs = [
            None if a is None else np.concatenate([a[1:], b[:1]]) for a, b in zip(before.ends, survey.ends, strict=True)
        ]
        joints.append(_survey(layout, may_repeat, cut - 1, *pairs))
        starts += [joints[-1].starts + cut - 1, survey.starts + cut]
        names.append(survey.names[1 - len(joints[-1].starts) :])
    edges = np.concatenate([*starts, [n_rows]])
    found = np.concatenate(names)
    _require_together(layout, found, edges)
    spacing = reduce(or_, (survey.spacing for survey in (*surveys, *joints)))
    if layout.step is None or spacing.plain[0] == np.inf:
        return Sequences(edges, found, spacing)
    missing_steps, step_edges = _stepped(layout, cuts, parts, surveys, joints)
    return Sequences(edges, found, spacing, *((missing_steps, step_edges) if step_edges[-1] > n_rows else ()))


def warn_if_uneven(layout: Layout, spacing: Spacing, times: Any) -> None:
    if layout.step is None and not spacing.is_even:
        unit = "" if times.dtype.kind in "iuf" else " s"
        warn(
            f"{layout.time!r} is unevenly spaced: its intervals run from {spacing.plain[0]:g}{unit} to "
            f"{spacing.plain[1]:g}{unit}, and each counts as one step. Give step to turn gaps into missing steps."
        )


def time_order(layout: Layout, ids: Array | None, times: Array) -> Integers | None:
    """The order that sorts rows by sequence, as they first appear, then by time; None if they are sorted."""
    require_present(layout.sequence, ids, 0)
    require_present(layout.time, times, 0)
    codes = np.zeros(len(times), int) if ids is None else pd.factorize(_hashable(ids))[0]
    if codes[-1:].sum() == len(codes) - 1:  # Each row is a sequence.
        return None
    if (np.diff(codes) >= 0).all() and ((intervals(times, layout.time) >= 0) | (np.diff(codes) > 0)).all():
        return None
    intervals(times[:2], layout.time)  # Text would sort, but not as time does.
    by_time = np.argsort(times, kind="stable")
    return by_time[np.argsort(codes[by_time], kind="stable")]
