"""Finding the stored row that each old row of an input repeats, by their ids and times."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.data.time.ids import joined_ids, places_among
from bigmix.data.time.keys import Keys
from bigmix.kernels.memory import Array, Integers


@dataclass(frozen=True)
class Namesakes:
    """The stored rows that have the id and the time of some incoming row. A key is a number for an id and a time."""

    incoming_keys: Integers
    """The key of each incoming row."""
    stored_keys: Integers
    """The key of each of those stored rows."""
    positions: Integers
    """The positions of those rows in the result, which rise."""


class _Numbered(NamedTuple):
    positions: Integers
    keys: Integers


def _distinct_ids(keys: Keys) -> pd.Index:
    ids = pd.Index([])
    for batch in keys.batches():
        ids = joined_ids(ids, batch.ids).unique()
    return ids


def _as_index(times: Array) -> pd.Index:
    return pd.Index(times, times.dtype)


def _numbered(keys: Keys, ids: pd.Index, times: pd.Index) -> _Numbered:
    """Find the rows whose id is among `ids` and whose time is among `times`, and number each pair of the two."""
    positions = [np.empty(0, np.int64)]
    numbers = [np.empty(0, np.int64)]
    for batch in keys.batches():
        time_numbers = times.get_indexer(_as_index(batch.times))
        with_time = np.flatnonzero(time_numbers >= 0)
        id_numbers = places_among(ids, batch.ids[with_time])
        has_id = id_numbers >= 0

        with_both = with_time[has_id]
        positions.append(batch.start + with_both)
        numbers.append(id_numbers[has_id] * len(times) + time_numbers[with_both])
    return _Numbered(np.concatenate(positions), np.concatenate(numbers))


def find_namesakes(incoming: Keys, stored: Keys) -> Namesakes:
    """Match keys in memory against stored ones, of which only one batch and the matches are ever held."""
    ids = _distinct_ids(incoming)
    # Rows with no times all count as being at time zero.
    times = _as_index(np.zeros(1, int) if incoming.times is None else incoming.times).unique()
    matches = _numbered(stored, ids, times)
    return Namesakes(_numbered(incoming, ids, times).keys, matches.keys, matches.positions)


def _with_repeats_counted(columns: list[Array]) -> pd.DataFrame:
    """Make a table of the columns, with one more that counts the equal rows before each."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.assign(repeat=table.groupby(list(table.columns), sort=False).cumcount())


def partners(incoming: list[Array], stored: list[Array]) -> Integers:
    """For each row of the `incoming` columns, give the place of an equal row of the `stored` ones, or -1.

    No stored row is used twice. Equal rows pair off in their order.
    """
    wanted = _with_repeats_counted(incoming)
    offered = _with_repeats_counted(stored).assign(place=np.arange(len(stored[0])))
    pairs = wanted.merge(offered, how="left", on=list(wanted.columns))
    return pairs["place"].fillna(-1).to_numpy(np.int64, copy=True)
