"""Cutting an array into new blocks through scratch files, for threads, whose rechunking would hold all of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Block, Blocks, cells
from bigmix.blocks.graphs import Graph, add_call, add_constant, unique_name
from bigmix.blocks.plan import Grid
from bigmix.blocks.reading import Region
from bigmix.blocks.scratch import Arrays
from bigmix.blocks.shuffle import add_shuffle
from bigmix.emissions.base import Vocabulary
from bigmix.groups.regrouping.parts import Reader, flattened, numeric_columns


@dataclass(frozen=True)
class _PieceReader:
    """Puts a new block together from the pieces that the old blocks sent to it."""

    pieces: TaskRef
    """One piece from each old block. It is empty if the two do not overlap."""
    old_regions: TaskRef
    region: Region

    def add_task(self, graph: Graph, name: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        key = (name, *(span.start for span in self.region))
        return add_call(graph, key, _call_on_pieces, self.pieces, self.old_regions, self.region, function, *arguments)


def shuffled_readers(graph: Graph, blocks: Blocks, grid: Grid, vocabularies: Sequence[Vocabulary]) -> list[Reader]:
    """Add the tasks that send `blocks` to the cells of `grid`, and give a reader for each cell."""
    new_regions = [region for _, region in cells(grid)]
    targets = add_constant(graph, "regions", new_regions)
    name = unique_name("regroup-split")
    senders = [
        blocks.add_task(graph, name, index, _cut_into_pieces, region, tuple(vocabularies), targets)
        for index, region in blocks.regions.items()
    ]

    receivers = add_shuffle(graph, "regroup", senders, len(new_regions))
    old_regions = add_constant(graph, "regions", list(blocks.regions.values()))
    return [_PieceReader(pieces, old_regions, region) for pieces, region in zip(receivers, new_regions, strict=True)]


def _overlap(region: Region, other: Region) -> Region | None:
    """Find the part of `region` that lies in `other`, counted from the start of `region`."""
    spans = []
    for span, other_span in zip(region, other, strict=True):
        start = max(span.start, other_span.start)
        stop = min(span.stop, other_span.stop)
        if start >= stop:
            return None
        spans.append(slice(start - span.start, stop - span.start))
    return tuple(spans)


def _cut_into_pieces(
    block: Block, region: Region, vocabularies: Sequence[Vocabulary], new_regions: Sequence[Region]
) -> list[Arrays]:
    columns = numeric_columns(block, vocabularies)
    pieces: list[Arrays] = []
    for new_region in new_regions:
        overlap = _overlap(region, new_region)
        if overlap is None:
            pieces.append({})
        else:
            pieces.append({str(i): column[overlap] for i, column in enumerate(columns)})
    return pieces


def _call_on_pieces(
    pieces: Sequence[Arrays],
    old_regions: Sequence[Region],
    region: Region,
    function: Callable[..., object],
    *arguments: object,
) -> object:
    shape = [span.stop - span.start for span in region]
    first_piece = next(piece for piece in pieces if piece)
    columns = {name: np.empty((*shape, values.shape[-1]), values.dtype) for name, values in first_piece.items()}
    for piece, old_region in zip(pieces, old_regions, strict=True):
        for name, values in piece.items():
            columns[name][_overlap(region, old_region)] = values
    return function(flattened(list(columns.values())), *arguments)
