"""The side columns that come from earlier steps: the lags, and whether there is an earlier step at all.

A sequence's *past* is what later steps need of it for those: if it has begun, a one or its group's number; and then
the next step's lags. It follows the forward message in a *filter state*, if the model needs it.
"""

from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from bigmix.blocks.picking import values_at
from bigmix.blocks.plan import sizes
from bigmix.blocks.source import Source
from bigmix.emissions.lags import LAGS
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.models.first_step import IS_FIRST
from bigmix.models.grouped import GroupedChain
from bigmix.models.groups import GROUP
from bigmix.models.terms import Terms, terms_of
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.scan import after_missing_steps


def _past_size(terms: Terms) -> int:
    return 1 + terms.lags * len(terms.lags_by_feature) if terms.need_the_past else 0


def states_at_start(model: HMM, count: int) -> Floats:
    messages = Recursions(model, "log").at_start(count).flat
    return np.hstack([messages, np.full((count, n), np.nan)]) if (n := _past_size(terms_of(model))) else messages


def states_after_gap(model: HMM, counts: int | Integers, states: Floats) -> Floats:
    """Across steps with no row: one count for all, or one each."""
    size, d, result = model.n_states + 3, model.emission.n_features, states.copy()
    chain, matrices = model.latent, None
    if isinstance(chain, GroupedChain):
        matrices = np.moveaxis(chain.of_groups("transition", states[..., size].ravel()), -1, 0)
    result[..., :size] = after_missing_steps(model, counts, states[..., :size], matrices)
    if (lags := states[..., size + 1 :]).size:
        places = np.broadcast_to(np.arange(lags.shape[-1]) - d * np.asarray(counts)[..., None], lags.shape)
        result[..., size + 1 :] = np.where(places < 0, np.nan, np.take_along_axis(lags, np.maximum(places, 0), -1))
    return result


def _region(block_info: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    spans = block_info[None]["array-location"][:-1] if block_info else [(0, size) for size in shape]
    return tuple(slice(*span) for span in spans)


def _lags(values: Array, orders: Integers, edges: Integers, pasts: Floats | None, block_info: Any = None) -> Array:
    """`values` (..., steps, features) begin with the steps before the block. `pasts` is (..., sequences, size)."""
    (*others, steps), p, d = _region(block_info, values.shape[:-1]), int(orders.max()), values.shape[-1]
    n = steps.stop - steps.start
    dtype = np.result_type(values.dtype, np.float32, *[] if pasts is None else [pasts.dtype])
    lags, n_before = np.full((*values.shape[:-2], n, p, d), np.nan, dtype), values.shape[-2] - n
    for lag in range(1, min(p, n + n_before - 1) + 1):
        lags[..., max(lag - n_before, 0) :, lag - 1, :] = values[..., max(n_before - lag, 0) : -lag, :]
    near = np.arange(edges.searchsorted(steps.start - p), min(edges.searchsorted(steps.stop), len(edges) - 1))
    for j in range(p):
        own = near[(edges[near] + j >= steps.start) & (edges[near] + j < np.minimum(edges[near + 1], steps.stop))]
        earlier = np.nan if pasts is None else pasts[tuple(others)][..., own, 1 : 1 + (p - j) * d]
        lags.reshape(*lags.shape[:-2], p * d)[..., edges[own] + j - steps.start, j * d :] = earlier
    lags[..., np.arange(p)[:, None] >= orders] = 0.0  # What no part needs must not make a step missing.
    return lags.reshape(*lags.shape[:-2], p * d)


def _are_first(shape: tuple[int, ...], edges: Integers, pasts: Floats | None, block_info: Any = None) -> Array:
    *others, steps = region = _region(block_info, shape)
    own = slice(*edges[:-1].searchsorted([steps.start, steps.stop]))
    is_new = np.ones(1) if pasts is None else np.isnan(pasts[tuple(others)][..., own, 0])
    flags = np.zeros((*is_new.shape[:-1], steps.stop - steps.start), np.float32)
    flags[..., edges[:-1][own] - steps.start] = is_new
    return np.broadcast_to(flags, [span.stop - span.start for span in region])[..., None]


def _lagged_values(source: Source, orders: Integers) -> Any:
    """The features side by side, with zeros for those, such as text, that have no lags."""
    each = np.split(orders, np.cumsum([array.shape[-1] for array in source.arrays]))
    parts = [
        a if own.any() else np.zeros_like(a, np.float32)
        for a, own in zip(source.arrays, each, strict=False)
        if len(own)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _lag_column(values: Any, orders: Integers, edges: Integers, pasts: Floats | None) -> Any:
    if not isinstance(values, da.Array) or not values.size:
        return _lags(np.asarray(values), orders, edges, pasts)
    axis, p, cuts = values.ndim - 2, int(orders.max()), [0]
    for cut in np.cumsum(values.chunks[axis]).tolist():  # Each chunk must hold all the lags of the next.
        cuts += [cut] * (cut - cuts[-1] >= p and values.shape[axis] - cut >= p)
    values = values.rechunk({axis: sizes((*cuts, values.shape[axis])), -1: -1})
    wider = da.overlap.overlap(values, {axis: (p, 0)}, "none") if len(cuts) > 1 else values
    meta = np.empty(
        (0,) * values.ndim, np.result_type(values.dtype, np.float32, *[] if pasts is None else [pasts.dtype])
    )
    chunks = (*values.chunks[:-1], (p * len(orders),))
    return wider.map_blocks(_lags, orders=orders, edges=edges, pasts=pasts, chunks=chunks, meta=meta)


def with_past(source: Source, terms: Terms, pasts: Floats | None = None) -> Source:
    """Of an HMM's rows in time order. `pasts` are those of its sequences, if some may have begun earlier."""
    edges, like = source.sequence_edges, source.first_lazy
    if edges is None:
        edges, pasts = np.array([0, source.shape[-1]]), None if pasts is None else pasts[..., None, :]
    if terms.lags:
        orders = np.array(terms.lags_by_feature)
        source = source.with_extra(LAGS, _lag_column(_lagged_values(source, orders), orders, edges, pasts))
        source = replace(source, stored={})  # Or each chunk would be read once more.
    if terms.is_varying and (like is None or not like.size):
        return source.with_extra(IS_FIRST, _are_first(source.shape, edges, pasts))
    if terms.is_varying and like is not None:
        given = {"shape": (), "edges": edges, "pasts": pasts, "chunks": (*like.chunks[:-1], (1,))}
        return source.with_extra(
            IS_FIRST, da.map_blocks(_are_first, **given, meta=np.empty((0,) * like.ndim, np.float32))
        )
    return source


def entering(model: HMM, source: Source, states: Any) -> tuple[Source, Any]:
    """The source as it goes on from some filter states, and their forward messages."""
    if states is None or not _past_size(terms := terms_of(model)):
        return source, states
    size = model.n_states + 3
    return with_past(source, terms, np.asarray(states[..., size:])), states[..., :size]


def leaving(model: HMM, source: Source, messages: Any) -> Any:
    """The filter states after a source's steps, given their forward messages."""
    if not _past_size(terms := terms_of(model)):
        return messages

    def last(column: Any) -> Any:
        edges = source.sequence_edges
        found = column[..., -1, :] if edges is None else values_at(column, edges[1:] - 1)
        return found.reshape(*messages.shape[:-1], found.shape[-1])

    parts = [messages, np.ones((*messages.shape[:-1], 1))]
    if terms.is_grouped and source.n_rows:
        parts[1] = last(source.extras[GROUP])
    if terms.lags and source.n_rows:
        values = last(_lagged_values(source, np.array(terms.lags_by_feature)))
        parts += [values, last(source.extras[LAGS])[..., : -values.shape[-1]]][: 1 + (terms.lags > 1)]
    elif terms.lags:
        parts[1] = np.full((*messages.shape[:-1], _past_size(terms)), np.nan)
    if not isinstance(messages, da.Array):
        return np.concatenate(parts, axis=-1)
    alike = [da.asarray(part).rechunk((*messages.chunks[:-1], -1)) for part in parts]
    return da.concatenate(alike, -1).rechunk({-1: -1})
