"""Finding the sequences of a long table, and checking the order of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from bigmix.chunked.plan import edges_of, merged, sizes
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.labelled.clock import intervals
from bigmix.schema import Layout

_ROWS_PER_TASK = 2_000_000


@dataclass(frozen=True)
class _Survey:
    """Of some consecutive rows."""

    starts: Integers
    """The rows, after the first, that begin a sequence."""
    names: Array
    """The id of the first row, and of each of `starts`."""
    ends: tuple[Any, Any]
    """The ids and times of the first and last rows."""


def _remedy(layout: Layout) -> str:
    flags = "".join(
        f" --{key} {value}" for key, value in (("sequence", layout.sequence), ("time", layout.time)) if value
    )
    return f"Sort the table: bigmix ingest INPUT -o sorted.zarr{flags}"


def _require_present(name: str | None, values: Array | None, first_row: int) -> None:
    if values is not None:
        is_missing = pd.isna(values) | (values == "" if values.dtype.kind in "OUT" else False)
        for row in np.flatnonzero(is_missing)[:1]:
            raise BigmixError(f"{name!r} is missing in row {first_row + row}. Fill it in, or drop the row.")


def _survey(layout: Layout, first_row: int, ids: Array | None, times: Array | None) -> _Survey:
    _require_present(layout.sequence, ids, first_row)
    _require_present(layout.time, times, first_row)
    starts = np.empty(0, np.int64) if ids is None else np.flatnonzero(ids[1:] != ids[:-1]) + 1
    if times is not None:
        gaps = intervals(times, layout.time)
        gaps[starts - 1] = np.nan
        for row in np.flatnonzero(gaps <= 0)[:1] + 1:
            owner = "" if ids is None else f" of {layout.sequence}={ids[row]}"
            if gaps[row - 1] == 0:
                hint = "" if layout.sequence else " If the table holds several sequences, name their id with sequence."
                raise BigmixError(f"{layout.time}={times[row]}{owner} is a duplicate: it occurs twice.{hint}")
            raise BigmixError(
                f"The rows{owner} are not in time order: {layout.time}={times[row]} in row {first_row + row} "
                f"follows {times[row - 1]}. {_remedy(layout)}"
            )
    names = np.zeros(1) if ids is None else ids[np.append(0, starts)]
    return _Survey(starts + first_row, names, (_outer(ids), _outer(times)))


def _outer(values: Array | None) -> Array | None:
    return None if values is None else values[[0, -1]]


def _survey_in_parts(layout: Layout, n_rows: int, columns: Sequence[Any]) -> tuple[Integers, list[_Survey]]:
    lazy = [column for column in columns if isinstance(column, da.Array)]
    if not lazy:
        return np.zeros(1, np.int64), [_survey(layout, 0, *columns)]
    (cuts,) = merged((edges_of(lazy[0].chunks[0]),), _ROWS_PER_TASK, [0])
    parts = [
        column.rechunk((sizes(cuts),)).to_delayed()
        if isinstance(column, da.Array)
        else [None if column is None else column[a:b] for a, b in pairwise(cuts)]
        for column in columns
    ]
    tasks = [dask.delayed(_survey)(layout, *each) for each in zip(cuts, *parts, strict=False)]
    return np.array(cuts[:-1]), list(dask.compute(*tasks))


def find_sequences(layout: Layout, n_rows: int, ids: Any, times: Any) -> tuple[Integers, Array]:
    """The edges and the id of each sequence. This reads `ids` and `times`, and either may be None."""
    if not n_rows:
        return np.zeros(1, np.int64), np.empty(0, ids.dtype if ids is not None else float)
    firsts, surveys = _survey_in_parts(layout, n_rows, (ids, times))
    starts, names = [np.zeros(1, np.int64), surveys[0].starts], [surveys[0].names]
    for first, before, survey in zip(firsts[1:], surveys, surveys[1:], strict=False):
        joint = [
            None if a is None else np.concatenate([a[1:], b[:1]]) for a, b in zip(before.ends, survey.ends, strict=True)
        ]
        begins = _survey(layout, first - 1, *joint).starts
        starts += [begins, survey.starts]
        names.append(survey.names[1 - len(begins) :])
    edges, found = np.concatenate([*starts, [n_rows]]), np.concatenate(names)
    for again in np.flatnonzero(pd.Series(found.astype(object) if found.dtype.kind in "ST" else found).duplicated())[
        :1
    ]:
        raise BigmixError(
            f"{layout.sequence}={found[again]} comes back in row {edges[again]}, after other sequences, but each "
            f"sequence's rows must be together. {_remedy(layout)}"
        )
    return edges, found


def time_order(layout: Layout, ids: Array | None, times: Array) -> Integers | None:
    """The order that sorts rows by sequence, as they first appear, then by time; None if they are sorted."""
    _require_present(layout.sequence, ids, 0)
    _require_present(layout.time, times, 0)
    codes = (
        np.zeros(len(times), int)
        if ids is None
        else pd.factorize(ids.astype(object) if ids.dtype.kind in "ST" else ids)[0]
    )
    if (np.diff(codes) >= 0).all() and ((intervals(times, layout.time) >= 0) | (np.diff(codes) > 0)).all():
        return None
    by_time = np.argsort(times, kind="stable")
    return by_time[np.argsort(codes[by_time], kind="stable")]
