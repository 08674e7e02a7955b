"""The *tail* of a result of bigmix 0.2: a CRC of each of its latest entries, kept where coordinates left doubt."""

import zlib

import dask
import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.incoming import Incoming
from bigmix.streaming.repeats import Repeats, RepeatsInPlace

EARLIER_TAIL = "earlier_tail"
"""The note in which the tail is handed on once it no longer ends the result."""


def tail_of(result: StoredResult) -> list[int]:
    """The CRCs of the tail. Most results have none."""
    return result.notes.get("tail") or result.notes.get(EARLIER_TAIL, [])


def changed_in_tail(stored: StoredRows, repeats: Repeats | RepeatsInPlace) -> Integers:
    """The rows that repeat an entry of the tail with other values."""
    tail = tail_of(stored.result)
    if not tail:
        return np.empty(0, np.int64)
    rows = repeats.rows_repeating(_latest_positions(stored, len(tail)))
    if not len(rows):
        return rows
    return rows[~np.isin(_crcs(stored.incoming, rows), tail)]


def _latest_positions(stored: StoredRows, count: int) -> Integers:
    """The positions of the latest few entries that have no checksums: latest in time, if they have one."""
    stop = stored.result.n_without_checksums
    if stored.identity.layout.time is None:
        return np.arange(max(stop - count, 0), stop)
    keys = stored.keys.between(0, stop)
    assert keys.times is not None
    positions = np.empty(0, np.int64)
    times = np.empty(0, keys.times.dtype)
    for batch in keys.batches():
        positions = np.concatenate([positions, batch.start + np.arange(len(batch.times))])
        times = np.concatenate([times, batch.times])

        latest = np.argsort(times, kind="stable")[-count:]
        positions = positions[latest]
        times = times[latest]
    return positions


def _crcs(incoming: Incoming, rows: Integers) -> list[int]:
    """The CRC of each of those rows, as a tail has them."""
    source = incoming.whole.source
    axis = source.places.dims.index(str(incoming.dim))
    crcs = [0] * len(rows)
    for values in dask.compute(*(np.moveaxis(array, axis, 0)[rows] for array in source.arrays)):
        crcs = [zlib.crc32(entry, crc) for entry, crc in zip(_as_bytes(values), crcs, strict=True)]
    return crcs


def _as_bytes(values: Array) -> list[bytes]:
    """Each entry along the first axis."""
    if values.dtype.kind not in "biuf":
        return [str(entry.tolist()).encode() for entry in values]
    with np.errstate(over="ignore"):
        return [entry.tobytes() for entry in np.nan_to_num(values.astype(np.float32), nan=-0.125)]
