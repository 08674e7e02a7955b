"""The side columns that come from earlier steps, and what a filter carries for them.

A *filter state* is a sequence's forward message and then, if the model has such columns, its *past*. The past begins
with a *mark*: NaN until the sequence has begun, and then the number of its model, or one. What each column carries
follows. This layout is stored with results.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import dask.array as da
import numpy as np

from bigmix.blocks.picking import values_at
from bigmix.blocks.plan import sizes
from bigmix.blocks.source import Source
from bigmix.emissions.base.side_columns import PastColumn, SideColumn, StepBlock, carrying
from bigmix.kernels.hmm.messages import stored_width
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.posterior.hmm.stored import after_missing_steps, stored_at_start

MaybeLazy: TypeAlias = Array | da.Array
States = TypeVar("States", Floats, MaybeLazy | None)

_NO_FEATURES = np.empty(0)


def _spans(columns: Iterable[SideColumn]) -> dict[PastColumn, slice]:
    """Find the columns that come from earlier steps, and where in a past each has its numbers."""
    spans = {}
    start = 1
    for column in columns:
        if isinstance(column, PastColumn):
            spans[column] = slice(start, start + column.n_carried)
            start += column.n_carried
    return spans


def past_size(model: HMM) -> int:
    """Count the numbers that follow the forward message in a filter state."""
    return max((span.stop for span in _spans(model.side_columns).values()), default=0)


def states_at_start(model: HMM, count: int) -> Floats:
    """Make the filter states of sequences that have not begun."""
    messages = stored_at_start(model, count)
    size = past_size(model)
    return np.hstack([messages, np.full((count, size), np.nan)]) if size else messages


def states_after_gap(model: HMM, counts: int | Integers, states: Floats) -> Floats:
    """Move filter states across steps that have no row: one count for all, or one for each."""
    size = stored_width(model.n_states)
    moved = states.copy()
    pasts = moved[..., size:]

    marks = pasts[..., 0] if pasts.shape[-1] else np.zeros(pasts.shape[:-1])
    matrices = model.latent.transitions_across_gaps(marks.ravel())
    moved[..., :size] = after_missing_steps(model, counts, states[..., :size], matrices)

    for column, span in _spans(model.side_columns).items():
        pasts[..., span] = column.carried_after_gap(pasts[..., span], counts)
    return moved


def with_past(source: Source, columns: Iterable[SideColumn], pasts: Floats | None = None) -> Source:
    """Add those of the columns that come from earlier steps, to an HMM's rows in time order.

    `pasts` are those of its sequences, if some may have begun earlier.
    """
    spans = _spans(columns)
    if not spans:
        return source
    edges = source.sequence_edges
    if edges is None:  # Each position of the other dimensions holds one sequence.
        edges = np.array([0, source.shape[-1]])
        pasts = None if pasts is None else pasts[..., None, :]

    for column, span in spans.items():
        maker = _Maker(column, span, edges, pasts)
        if column.reach:
            values = maker.from_features(_features_for(column, source))
            source = replace(source, stored={})  # With the quicker reads, each chunk would be read once more.
        else:
            values = maker.from_positions(source)
        source = source.with_extra(column, values)
    return source


def _features_for(column: PastColumn, source: Source) -> MaybeLazy:
    """Lay the features side by side, with zeros for those, such as text, whose past the column does not need."""
    parts = [
        array if any(column.reach_by_feature[span]) else np.zeros_like(array, np.float32)
        for array, span in zip(source.arrays, source.feature_spans, strict=True)
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


@dataclass(frozen=True)
class _Maker:
    """Builds the values of one column that comes from earlier steps, a block at a time."""

    column: PastColumn
    span: slice
    """The column's place in a past."""
    edges: Integers
    pasts: Floats | None
    """The past of each sequence, as (..., sequences, numbers). It is None if they all begin here."""

    def _of_region(self, region: list[tuple[int, int]], features: Array) -> Array:
        shape = tuple(stop - start for start, stop in region)
        *other_dims, (first_step, _) = region
        if self.pasts is None:
            return self.column.of_steps(StepBlock(shape, first_step, self.edges, features, None, None))
        pasts = self.pasts[tuple(slice(*bounds) for bounds in other_dims)]
        has_begun = ~np.isnan(pasts[..., 0])
        return self.column.of_steps(
            StepBlock(shape, first_step, self.edges, features, has_begun, pasts[..., self.span])
        )

    def _of_whole(self, shape: tuple[int, ...], features: Array = _NO_FEATURES) -> Array:
        return self._of_region([(0, size) for size in shape], features)

    def _of_block(self, features: Array = _NO_FEATURES, block_info: Mapping | None = None) -> Array:
        assert block_info is not None
        return self._of_region(block_info[None]["array-location"][:-1], features)

    def from_positions(self, source: Source) -> MaybeLazy:
        """Make a column that needs no feature, without reading any."""
        like = source.first_lazy
        if like is None or not like.size:
            return self._of_whole(source.shape)
        chunks = (*like.chunks[:-1], (self.column.width,))
        return da.map_blocks(self._of_block, chunks=chunks, meta=np.empty((0,) * like.ndim, np.float32))

    def from_features(self, features: MaybeLazy) -> MaybeLazy:
        if not isinstance(features, da.Array) or not features.size:
            return self._of_whole(features.shape[:-1], np.asarray(features))

        time = features.ndim - 2
        reach = self.column.reach
        features = features.rechunk({time: _no_shorter_than(reach, features.chunks[time]), -1: -1})
        with_earlier = features
        if features.numblocks[time] > 1:
            with_earlier = da.overlap.overlap(features, {time: (reach, 0)}, "none")

        dtype = np.result_type(features.dtype, np.float32 if self.pasts is None else self.pasts.dtype)
        chunks = (*features.chunks[:-1], (self.column.width,))
        return with_earlier.map_blocks(self._of_block, chunks=chunks, meta=np.empty((0,) * features.ndim, dtype))


def _no_shorter_than(least: int, chunks: tuple[int, ...]) -> tuple[int, ...]:
    """Join short chunks, since each must hold all the earlier steps that the next one needs."""
    length = sum(chunks)
    cuts = [0]
    for cut in np.cumsum(chunks).tolist():
        if cut - cuts[-1] >= least and length - cut >= least:
            cuts.append(cut)
    return sizes((*cuts, length))


def entering(model: HMM, source: Source, states: States) -> tuple[Source, States]:
    """Split filter states in two: add their pasts to the source as side columns, and give their forward messages."""
    if states is None or not past_size(model):
        return source, states
    size = stored_width(model.n_states)
    return with_past(source, model.side_columns, np.asarray(states[..., size:])), states[..., :size]


def leaving(model: HMM, source: Source, messages: MaybeLazy) -> MaybeLazy:
    """Make the filter states after a source's steps, given their forward messages."""
    if not past_size(model):
        return messages
    parts = [messages, *_pasts_after(model, source, messages.shape[:-1])]
    if not isinstance(messages, da.Array):
        return np.concatenate(parts, axis=-1)
    alike = [da.asarray(part).rechunk((*messages.chunks[:-1], -1)) for part in parts]
    return da.concatenate(alike, -1).rechunk({-1: -1})


def _pasts_after(model: HMM, source: Source, shape: tuple[int, ...]) -> list[MaybeLazy]:
    """Give the marks, and then what each column carries. `shape` is that of the sequences."""
    carriers = carrying(model.side_columns)
    if not source.n_rows:
        return [np.full((*shape, past_size(model)), np.nan if carriers else 1.0)]

    def at_last_steps(values: MaybeLazy) -> MaybeLazy:
        edges = source.sequence_edges
        last = values[..., -1, :] if edges is None else values_at(values, edges[1:] - 1)
        return last.reshape(*shape, last.shape[-1])

    marks = [at_last_steps(values) for column, values in source.extras.items() if column.picks_model]
    parts = marks[:1] or [np.ones((*shape, 1))]
    for column in carriers:
        features = at_last_steps(_features_for(column, source))
        parts.append(column.carried_after(features, at_last_steps(source.extras[column])))
    return parts
