"""Which rows of an input are new, by their ids and times, and the proof that all others are stored already."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from bigmix.kernels.memory import Array, Integers
from bigmix.labelled.time.ends import Ends, Keys, late_step, require_alike
from bigmix.labelled.time.sequences import require_present
from bigmix.schema import Layout

Steps = Iterator[tuple[Integers, Array]]
"""Batches of rows, each with its sequence's place among the ends, and its time."""


def are_old(layout: Layout, ends: Ends, ids: pd.Index, times: Array) -> tuple[Integers, Array]:
    """The places of the rows' sequences, and whether each row is no later than its sequence's last."""
    assert ends.times is not None
    require_alike(layout.time, ends.times, times)
    places = ends.places(layout, ids)
    old = places >= 0
    old[old] = ~(times[old] > ends.times[places[old]])
    return places, old


def _checksums(steps: Steps, count: int, dtype: np.dtype) -> Array:
    """For each sequence, a sum of hashes, which no order of its rows changes."""
    sums = np.zeros(count, np.uint64)
    for places, times in steps:
        # The hash of zero is zero, which would count for nothing.
        np.add.at(sums, places, pd.util.hash_array(times.astype(dtype)) | np.uint64(1))
    return sums


def _require_stored(layout: Layout, ends: Ends, old: Callable[[], Steps], stored: Keys, firsts: Array) -> None:
    """`firsts` has the time of each sequence's first old row. Rows are compared only where the sums differ."""
    assert ends.times is not None
    count, are_given = len(ends.ids), np.zeros(len(ends.ids), bool)

    def marked() -> Steps:
        for places, times in old():
            are_given[places] = True
            yield places, times

    def in_store(wanted: Array) -> Steps:
        for _, ids, times in stored.batches():
            places = ends.places(layout, ids)
            rows = np.flatnonzero(wanted[places] & (times >= firsts[places]))
            yield places[rows], times[rows]

    given = _checksums(marked(), count, firsts.dtype)
    if not (differ := given != _checksums(in_store(are_given), count, firsts.dtype)).any():
        return
    left: Counter[tuple[int, object]] = Counter()
    for places, times in in_store(differ):
        left.update(zip(places.tolist(), times.astype(firsts.dtype).tolist(), strict=True))
    known = set(left)
    for places, times in old():
        places, times = places[differ[places]], times[differ[places]].astype(firsts.dtype)
        for row, step in enumerate(zip(places.tolist(), times.tolist(), strict=True)):
            left[step] -= 1
            if left[step] < 0:
                fault = ", and is in the input twice" if step in known else ", and is not in the store"
                raise late_step(layout, ends.ids[places[row]], times[row], ends.times[places[row]], fault)


def new_rows(layout: Layout, ends: Ends, given: Keys, stored: Callable[[], Keys]) -> Integers:
    """The store is read only if the input has old rows."""
    assert ends.times is not None
    found, firsts = [np.empty(0, np.int64)], None
    for start, ids, times in given.batches():
        require_present(layout.sequence, ids.to_numpy(), start)
        require_present(layout.time, times, start)
        places, old = are_old(layout, ends, ids, times)
        found.append(start + np.flatnonzero(~old))
        if old.any():
            firsts = ends.times.astype(np.result_type(ends.times, times)) if firsts is None else firsts
            np.minimum.at(firsts, places[old], times[old])

    def old_steps() -> Steps:
        for _, ids, times in given.batches():
            places, old = are_old(layout, ends, ids, times)
            yield places[old], times[old]

    if firsts is not None:
        _require_stored(layout, ends, old_steps, stored(), firsts)
    return np.concatenate(found)
