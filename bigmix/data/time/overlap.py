"""Finding the stored row that each old row of an input repeats, by their ids and times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bigmix.data.time.ids import joined_ids, places_among
from bigmix.data.time.keys import Keys
from bigmix.kernels.memory import Array, Integers


@dataclass(frozen=True)
class Namesakes:
    """The stored rows that have the id and the time of some given row. Each such key has a number."""

    given_keys: Integers
    """For each given row."""
    stored_keys: Integers
    """For each of `positions`."""
    positions: Integers
    """In the store, rising."""


def _distinct_ids(keys: Keys) -> pd.Index:
    ids = pd.Index([])
    for batch in keys.batches():
        ids = joined_ids(ids, batch.ids).unique()
    return ids


def _as_index(times: Array) -> pd.Index:
    return pd.Index(times, times.dtype)


def find_namesakes(given: Keys, stored: Keys) -> Namesakes:
    """`given` is in memory. Of `stored`, only a batch and the namesakes ever are."""
    ids = _distinct_ids(given)
    times = _as_index(np.zeros(1, int) if given.times is None else given.times).unique()

    def numbered(keys: Keys) -> tuple[Integers, Integers]:
        """The positions of the rows whose id and time are both given, and the numbers of their keys."""
        positions = [np.empty(0, np.int64)]
        numbers = [np.empty(0, np.int64)]
        for batch in keys.batches():
            of_times = times.get_indexer(_as_index(batch.times))
            rows = np.flatnonzero(of_times >= 0)
            of_ids = places_among(ids, batch.ids[rows])
            rows = rows[of_ids >= 0]
            positions.append(batch.start + rows)
            numbers.append(of_ids[of_ids >= 0] * len(times) + of_times[rows])
        return np.concatenate(positions), np.concatenate(numbers)

    positions, stored_keys = numbered(stored)
    return Namesakes(numbered(given)[1], stored_keys, positions)


def _with_repeats_counted(columns: list[Array]) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.assign(repeat=table.groupby(list(table.columns), sort=False).cumcount())


def partners(given: list[Array], stored: list[Array]) -> Integers:
    """For each row of the `given` columns, the place of an equal row of the `stored` ones, or -1.

    No stored row is used twice. Equal rows pair off in their order.
    """
    wanted = _with_repeats_counted(given)
    offered = _with_repeats_counted(stored).assign(place=np.arange(len(stored[0])))
    return wanted.merge(offered, "left", on=list(wanted.columns))["place"].fillna(-1).to_numpy(np.int64, copy=True)
