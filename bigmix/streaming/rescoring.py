"""Changed values in entries that have no checksums, because a plain `score` or an earlier bigmix stored them."""

import zlib
from collections.abc import Hashable
from typing import cast

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.blocks.picking import values_at
from bigmix.data.results import name_in
from bigmix.data.time.timeline import Timeline
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.outputs import Request
from bigmix.storage.results.plan import SUMMARISED
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming import grid_tables
from bigmix.streaming.identity import Identity
from bigmix.streaming.incoming import Given, Rows, as_run
from bigmix.streaming.stretches import Stretches

_TOLERANCE = 1e-4
"""Of a score, absolute and relative. It allows for values that have been through float32."""
EARLIER_TAIL = "earlier_tail"
"""The note in which the tail is handed on once it no longer ends the result."""


def tail_of(result: StoredResult) -> list[int]:
    """Bigmix 0.2 kept a CRC of each of the latest entries, where coordinates left doubt."""
    return result.notes.get("tail") or result.notes.get(EARLIER_TAIL, [])


def _crcs(given: Given, rows: Integers) -> list[int]:
    """As a tail has them."""
    source = given.whole.source
    axis = source.places.dims.index(str(given.dim))
    crcs = [0] * len(rows)
    for values in dask.compute(*(np.moveaxis(array, axis, 0)[rows] for array in source.arrays)):
        if values.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                entries = [entry.tobytes() for entry in np.nan_to_num(values.astype(np.float32), nan=-0.125)]
        else:
            entries = [str(entry.tolist()).encode() for entry in values]
        crcs = [zlib.crc32(entry, crc) for entry, crc in zip(entries, crcs, strict=True)]
    return crcs


def _latest(identity: Identity, stop: int, count: int) -> Integers:
    """The positions of the latest few of the first `stop` stored entries: in time, if they have one."""
    if identity.layout.time is None:
        return np.arange(max(stop - count, 0), stop)
    keys = identity.stored_keys.between(0, stop)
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


def _changed_in_tail(identity: Identity, result: StoredResult, rows: Rows, positions: Rows) -> Integers:
    tail = tail_of(result)
    if not tail:
        return np.empty(0, np.int64)
    in_tail = _latest(identity, result.n_without_checksums, len(tail))
    if isinstance(rows, slice) or isinstance(positions, slice):
        rows = np.sort(in_tail)
    else:
        rows = rows[np.isin(positions, in_tail)]
    return rows[~np.isin(_crcs(identity.given, rows), tail)] if len(rows) else rows


def _entries_at(stored: xr.Variable, dim: Hashable, positions: Rows) -> Array | da.Array:
    """With `dim` first."""
    values = stored.transpose(dim, ...).data
    if isinstance(positions, slice):
        return values[positions]
    order = np.argsort(positions)
    run = as_run(positions[order])
    rising = values[run] if isinstance(run, slice) else values_at(values, run)
    return rising if (np.diff(positions) > 0).all() else rising[np.argsort(order)]


def _changed_in_score(
    given: Given, result: StoredResult, rows: Rows, positions: Rows, stretches: Stretches | None
) -> Integers:
    """Score the rows again, and compare one output with the stored one."""
    results = result.dataset
    # In a table, the rows' dimension has a name of its own.
    dim = results[result.outline.variables[0]].dims[0] if result.format.is_table else result.dim
    names = [name for name in result.outline.variables if dim in results[name].dims]
    name = str(SUMMARISED if SUMMARISED in names else max(names, key=lambda name: results[name].dtype.kind == "f"))
    stored = results.variables[name]

    observations = given.observed(rows if isinstance(rows, slice) else as_run(rows))
    first = stretches.first_messages(cast(Timeline, observations.timeline)) if stretches else None
    scores = score_observations(
        given.scoring.model, observations, Request.named(name), given.scoring.method, first
    ).variables[name]
    others = [other for other in stored.dims if other != dim] if not result.format.is_table else [...]
    again = scores.transpose(name_in(scores.dims, given.dim), *others).data
    is_close = da.isclose(again, _entries_at(stored, dim, positions), _TOLERANCE, _TOLERANCE, equal_nan=True)
    changed = da.flatnonzero(~is_close.all(axis=tuple(range(1, is_close.ndim)))).compute()
    return changed if isinstance(rows, slice) else rows[changed]


def _changed_in_chain(identity: Identity, result: StoredResult, rows: Integers, positions: Integers) -> Integers:
    layout = identity.layout
    # An array's chain runs in the order that it is given, so its steps must be in the stored one.
    is_out_of_order = layout.sequence is None and (np.diff(positions) < 0).any()
    if is_out_of_order and (layout.time is None or identity.is_axis):
        return _changed_in_tail(identity, result, rows, positions)
    if len(rows) == result.n_without_checksums:
        stretches = None
        are_usable = np.ones(len(rows), bool)
    elif layout.time is None and layout.sequence is not None:
        return _changed_in_tail(identity, result, rows, positions)
    else:
        stretches = Stretches(identity, result, rows, positions)
        are_usable = stretches.are_usable
    changed = _changed_in_tail(identity, result, rows[~are_usable], positions[~are_usable])
    if are_usable.any():
        rescored = _changed_in_score(identity.given, result, rows[are_usable], positions[are_usable], stretches)
        changed = np.concatenate([changed, rescored])
    return changed


def _changed_in_table_of_grid(identity: Identity, result: StoredResult, rows: Rows, positions: Rows) -> Integers:
    given = identity.given
    # A chain can be scored again only from its first step, since the table gives no filter back.
    has_the_past = (
        not given.is_chain or isinstance(positions, slice) or np.array_equal(positions, range(len(positions)))
    )
    if not (has_the_past and grid_tables.can_compare(result)):
        return _changed_in_tail(identity, result, rows, positions)
    observations = given.observed(rows if isinstance(rows, slice) else as_run(rows))
    scores = score_observations(given.scoring.model, observations, Request.named(SUMMARISED), given.scoring.method)
    densities = scores.variables[SUMMARISED].transpose(result.dim, ...)
    changed = np.flatnonzero(grid_tables.have_moved(densities, result, positions))
    return np.union1d(
        changed if isinstance(rows, slice) else rows[changed], _changed_in_tail(identity, result, rows, positions)
    )


def _earliest_first(identity: Identity, rows: Integers) -> Integers:
    """A change shows in a chain's later scores too, and it is the first that a refusal should name."""
    rows = np.sort(rows)
    if identity.layout.time is None:
        return rows
    return rows[np.argsort(np.asarray(identity.keys.at(rows).times), kind="stable")]


def changed_without_checksums(identity: Identity, rows: Rows, positions: Rows) -> Integers:
    """Of the input's `rows`, which repeat the stored entries at `positions`. Slices stand for all such entries."""
    given = identity.given
    result = identity.result
    assert result is not None
    if result.format.is_table and len(given.whole.dims) > 1:
        changed = _changed_in_table_of_grid(identity, result, rows, positions)
    elif isinstance(rows, slice) or isinstance(positions, slice) or not given.is_chain:
        changed = _changed_in_score(given, result, rows, positions, None)
    else:
        changed = _changed_in_chain(identity, result, rows, positions)
    return _earliest_first(identity, changed)
