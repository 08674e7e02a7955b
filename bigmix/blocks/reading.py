"""Reads that run inside the task that needs them.

A slab's chunks are computed by a private copy of their part of the input's graph. So a thousand small chunks cost the
scheduler one task, a read never runs ahead of its use, and reading a slab twice does not make Dask hold it in between.

Only reads of a store, and the slicing and arithmetic on their chunks, are copied. Any other task is the scheduler's,
and runs once: it may need its peers, as a shuffle does, or give its rows in another order each time. The scheduler also
keeps whatever many slabs need, such as an open store or a mean over all time.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from typing import NamedTuple

import dask
import dask.array as da
import dask.core
import numpy as np
from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, Layer
from dask.optimization import cull
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bigmix.blocks.graphs import READ, Graph, unique_name
from bigmix.blocks.source import Source
from bigmix.blocks.stored import Stored, plain
from bigmix.errors import BigmixError
from bigmix.faults import is_corruption, with_retries
from bigmix.kernels.memory import Array

Region = tuple[slice, ...]
Dependencies = Mapping[Hashable, Collection[Hashable]]
"""The keys that each task needs."""

# The prefixes of the layers that open an array or only rearrange its chunks. Blockwise layers are copied too.
_COPIED_LAYERS = (
    READ,
    "array-",
    "broadcast_to-",
    "concatenate-",
    "getitem-",
    "origin-",
    "original-",
    "overlap-",
    "rechunk-merge-",
    "reshape-",
    "stack-",
)
_MOST_FUSED_ARRAYS = 64


@dataclass(frozen=True)
class _Piece:
    """The part of a chunk that falls into a slab."""

    key: Hashable
    in_chunk: Region
    in_slab: Region


class _Overlap(NamedTuple):
    """Where a chunk and a slab overlap along one axis."""

    chunk: int
    in_chunk: slice
    in_slab: slice


def _overlaps(cuts: Sequence[int], span: slice) -> list[_Overlap]:
    overlaps = []
    for i in range(bisect_right(cuts, span.start) - 1, bisect_left(cuts, span.stop)):
        start = max(cuts[i], span.start)
        stop = min(cuts[i + 1], span.stop)
        if start < stop:
            overlaps.append(
                _Overlap(i, slice(start - cuts[i], stop - cuts[i]), slice(start - span.start, stop - span.start))
            )
    return overlaps


def _pieces(name: str, edges: Sequence[Sequence[int]], region: Region) -> Iterator[_Piece]:
    by_axis = [_overlaps(cuts, span) for cuts, span in zip(edges, region, strict=True)]
    for overlaps in product(*by_axis):
        index, in_chunk, in_slab = zip(*overlaps, strict=True)
        yield _Piece((name, *index), in_chunk, in_slab)


class _SlabArray(NamedTuple):
    """One array of a slab, and the pieces of chunks that fill it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: tuple[_Piece, ...]

    @classmethod
    def of(cls, array: da.Array, edges: Sequence[Sequence[int]], region: Region) -> "_SlabArray":
        with_features = (*region, slice(0, array.shape[-1]))
        shape = tuple(span.stop - span.start for span in with_features)
        return cls(shape, array.dtype, tuple(_pieces(array.name, edges, with_features)))


class _Assembly:
    """One array of a slab, filled as its chunks arrive so that each can be dropped at once."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.values = np.empty(shape, dtype)

    def place(self, piece: _Piece, chunk: Array) -> None:
        part = plain(chunk)[piece.in_chunk]
        # A view would keep the whole chunk alive, so a small part of one is copied.
        if part.shape == self.values.shape and 2 * part.size >= chunk.size:
            self.values = part
        else:
            self.values = self.values.astype(np.result_type(self.values, part), copy=False)
            self.values[piece.in_slab] = part


@dataclass(frozen=True)
class _ChunkReader:
    """Computes one slab's arrays, within the task that calls it."""

    graph: Graph
    """The private copy of the tasks that give the chunks."""
    outer_keys: tuple[Hashable, ...]
    """The values that those tasks take from the scheduler."""
    arrays: tuple[_SlabArray, ...]

    def __call__(self, outer_values: Sequence[object]) -> list[Array]:
        steps: Graph = {}
        assemblies = []
        for number, array in enumerate(self.arrays):
            assembly = _Assembly(array.shape, array.dtype)
            assemblies.append(assembly)
            for i, piece in enumerate(array.pieces):
                key = ("bigmix-place", number, i)
                steps[key] = Task(key, assembly.place, piece, TaskRef(piece.key))

        known = {key: DataNode(key, value) for key, value in zip(self.outer_keys, outer_values, strict=True)}
        dask.core.get({**self.graph, **known, **steps}, list(steps))
        return [assembly.values for assembly in assemblies]


def _read(
    where: str,
    region: Region,
    columns: Sequence[Array | int | None],
    chunks: _ChunkReader,
    stored: Sequence[Stored],
    *outer_values: object,
) -> list[Array]:
    """Read every column of a region. `where` describes the region for an error.

    Each item of `columns` says where one column comes from:

    - An array is the column itself, which was in memory.
    - An integer is its position in `stored`.
    - None stands for the next of the arrays that `chunks` computes.
    """

    def attempt() -> list[Array]:
        computed = iter(chunks(outer_values))
        arrays = []
        for column in columns:
            if column is None:
                arrays.append(next(computed))
            elif isinstance(column, int):
                arrays.append(stored[column].read(region))
            else:
                arrays.append(column)
        return arrays

    try:
        return with_retries(attempt)
    except Exception as error:
        if is_corruption(error):
            raise BigmixError(f"A chunk of the input is corrupt, within {where}: {error}. Restore it.") from error
        raise


def _may_be_copied(name: str, layer: Layer) -> bool:
    return isinstance(layer, Blockwise) or name.startswith(_COPIED_LAYERS)


class _InputGraph(NamedTuple):
    tasks: Graph
    scheduled: set[Hashable]
    """The keys that must not be copied."""


def _fused(arrays: Sequence[da.Array]) -> Graph:
    """Optimise the arrays as one graph. `dask.optimize` takes each alone, and so repeats a read that they share."""
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    fused = da.Array.__dask_optimize__(merged, [array.__dask_keys__() for array in arrays])
    # That drops the futures of a persisted array, though its tasks still refer to them.
    distributed = sys.modules.get("distributed")
    futures = [future for array in arrays for future in distributed.futures_of(array)] if distributed else []
    return {**{future.key: future for future in futures}, **fused}


def _input_graph(arrays: Sequence[da.Array]) -> _InputGraph:
    layers: dict[str, Layer] = {}
    for array in arrays:
        layers.update(array.__dask_graph__().layers)
    scheduled = {key for name, layer in layers.items() if not _may_be_copied(name, layer) for key in layer}

    # Fusing would hide the scheduler's tasks within others. Its time also grows with the square of the arrays.
    if not scheduled and len(arrays) <= _MOST_FUSED_ARRAYS:
        return _InputGraph(_fused(arrays), scheduled)
    return _InputGraph({key: task for layer in layers.values() for key, task in layer.items()}, scheduled)


def _private_keys(
    graph: Graph, needs: Dependencies, scheduled: set[Hashable], chunks_by_slab: Sequence[set[Hashable]], reach: int
) -> set[Hashable]:
    """Choose the tasks that slabs copy: the chunks themselves, and the work that at most `reach` slabs need."""
    slabs_needing: dict[Hashable, set[int]] = {}
    for slab, keys in enumerate(chunks_by_slab):
        for key in keys:
            slabs_needing.setdefault(key, set()).add(slab)
    chunk_keys = set(slabs_needing)

    # A task comes before its dependencies here, so all the slabs that need it are known by its turn.
    private = set()
    for key in reversed(dask.core.toposort(graph, dependencies=needs)):
        slabs = slabs_needing.pop(key, None)
        may_be_copied = key not in scheduled and dask.core.istask(graph[key])
        if slabs and may_be_copied and (len(slabs) <= reach or key in chunk_keys):
            private.add(key)
            for dependency in needs[key]:
                slabs_needing.setdefault(dependency, set()).update(slabs)
    return private


def _chunk_keys(arrays: Sequence[_SlabArray]) -> set[Hashable]:
    return {piece.key for array in arrays for piece in array.pieces}


def _reader_of(
    arrays: tuple[_SlabArray, ...], graph: Graph, needs: Dependencies, private: set[Hashable]
) -> _ChunkReader:
    """Copy the private tasks behind one slab's chunks, and note what they take from the scheduler."""
    copied: Graph = {}
    outer_keys: dict[Hashable, None] = {}
    pending = list(_chunk_keys(arrays))
    while pending:
        key = pending.pop()
        if key not in private:
            outer_keys[key] = None
        elif key not in copied:
            copied[key] = graph[key]
            pending.extend(needs[key])
    return _ChunkReader(copied, tuple(outer_keys), arrays)


def _chunk_readers(lazy: Sequence[da.Array], regions: Sequence[Region], reach: int) -> tuple[Graph, list[_ChunkReader]]:
    """Divide the arrays' graph into the scheduler's part, and a reader for each region."""
    if not lazy:
        return {}, [_ChunkReader({}, (), ())] * len(regions)

    edges = [[(0, *accumulate(chunks)) for chunks in array.chunks] for array in lazy]
    slabs = [
        tuple(_SlabArray.of(array, cuts, region) for array, cuts in zip(lazy, edges, strict=True)) for region in regions
    ]
    chunks_by_slab = [_chunk_keys(slab) for slab in slabs]

    tasks, scheduled = _input_graph(lazy)
    graph, needs = cull(tasks, list(set().union(*chunks_by_slab)))
    # A future stands in the graph as a reference to itself.
    needs = {key: [other for other in others if other != key] for key, others in needs.items()}
    private = _private_keys(graph, needs, scheduled, chunks_by_slab, reach)

    readers = [_reader_of(slab, graph, needs, private) for slab in slabs]
    outer_graph, _ = cull(graph, list({key for reader in readers for key in reader.outer_keys}))
    return outer_graph, readers


def slab_reads(source: Source, regions: Sequence[Region], reach: int) -> tuple[Graph, list[GraphNode]]:
    """Make the scheduler's graph, and for each region a node whose value is a function that reads every column there.

    Work that up to `reach` regions share is repeated in each, rather than held for them.
    """
    stored = DataNode(unique_name("stored"), tuple(source.stored.values()))
    stored_positions = {name: i for i, name in enumerate(source.stored)}
    lazy = [array for array in source.columns if isinstance(array, da.Array) and array.name not in stored_positions]
    outer_graph, readers = _chunk_readers(lazy, regions, reach)

    reads = []
    for region, reader in zip(regions, readers, strict=True):
        columns = [
            stored_positions.get(array.name) if isinstance(array, da.Array) else array[region]
            for array in source.columns
        ]
        spans = zip(source.places.dims, region, strict=True)
        where = ", ".join(f"{dim}={span.start}:{span.stop}" for dim, span in spans)
        outer_values = map(TaskRef, reader.outer_keys)
        reads.append(
            Task(None, partial, _read, where, region, DataNode(None, columns), reader, stored.ref(), *outer_values)
        )
    return {**outer_graph, stored.key: stored}, reads
