"""Reads that run inside the task that needs them.

A slab's chunks are computed by a private copy of their part of the input's graph. So a thousand small chunks cost the
scheduler one task, a read never runs ahead of its use, and reading a slab twice does not make Dask hold it in between.

Only reads of a store, and the slicing and arithmetic on their chunks, are copied. Any other task is the scheduler's,
and runs once: it may need its peers, as a shuffle does, or give its rows in another order each time. So is what many
slabs need, such as an open store or a mean over all time.
"""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, product
from typing import Any, NamedTuple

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

# How the names begin of the layers, beside the blockwise ones, that open an array or only rearrange its chunks.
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


def _pieces(name: str, edges: Sequence[Sequence[int]], region: Region) -> Iterator[_Piece]:
    by_axis = []
    for cuts, span in zip(edges, region, strict=True):
        touched = range(bisect_right(cuts, span.start) - 1, bisect_left(cuts, span.stop))
        bounds = [(i, max(cuts[i], span.start), min(cuts[i + 1], span.stop)) for i in touched]
        by_axis.append(
            [(i, slice(a - cuts[i], b - cuts[i]), slice(a - span.start, b - span.start)) for i, a, b in bounds if a < b]
        )
    for combination in product(*by_axis):
        index, in_chunk, in_slab = zip(*combination, strict=True)
        yield _Piece((name, *index), in_chunk, in_slab)


class _SlabArray(NamedTuple):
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

    def place(self, piece: _Piece, chunk: Any) -> None:
        part = plain(chunk)[piece.in_chunk]
        if part.shape == self.values.shape and 2 * part.size >= chunk.size:
            self.values = part
        else:
            self.values = self.values.astype(np.result_type(self.values, part), copy=False)
            self.values[piece.in_slab] = part


@dataclass(frozen=True)
class _ChunkReader:
    graph: Graph
    outer_keys: tuple[Hashable, ...]
    arrays: tuple[_SlabArray, ...]

    def __call__(self, outer_values: Sequence[Any]) -> list[Array]:
        steps = {}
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
    *outer_values: Any,
) -> list[Array]:
    """Each of `columns` is an array at hand, a place in `stored`, or None for the next of `chunks`."""

    def attempt() -> list[Array]:
        computed = iter(chunks(outer_values))
        return [
            next(computed) if each is None else stored[each].read(region) if isinstance(each, int) else each
            for each in columns
        ]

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
    """As one graph. `dask.optimize` takes each array alone, and so repeats a read that several of them share."""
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
    if not scheduled and 0 < len(arrays) <= _MOST_FUSED_ARRAYS:
        return _InputGraph(_fused(arrays), scheduled)
    return _InputGraph({key: task for layer in layers.values() for key, task in layer.items()}, scheduled)


def _private_keys(
    graph: Graph, needs: Mapping[Any, Any], scheduled: set[Hashable], wanted: list[set[Any]], reach: int
) -> set[Any]:
    """Of the tasks that may be copied: those that at most `reach` slabs need, and the chunks themselves."""
    users: dict[Any, set[int]] = {}
    for slab, keys in enumerate(wanted):
        for key in keys:
            users.setdefault(key, set()).add(slab)
    chunks = set(users)
    private = set()
    for key in reversed(dask.core.toposort(graph, dependencies=needs)):
        slabs = users.pop(key, None)
        may_be_copied = key not in scheduled and dask.core.istask(graph[key])
        if slabs and may_be_copied and (len(slabs) <= reach or key in chunks):
            private.add(key)
            for dependency in needs[key]:
                users.setdefault(dependency, set()).update(slabs)
    return private


def slab_reads(source: Source, regions: Sequence[Region], reach: int) -> tuple[Graph, list[GraphNode]]:
    """The outer graph, and for each region a node whose value is a function that reads its part of every column.

    Work that up to `reach` regions share is repeated in each, rather than held for them.
    """
    places = {name: i for i, name in enumerate(source.stored)}
    stored = DataNode(unique_name("stored"), tuple(source.stored.values()))
    lazy = [array for array in source.columns if isinstance(array, da.Array) and array.name not in places]
    tasks, scheduled = _input_graph(lazy)
    edges = [[(0, *accumulate(chunks)) for chunks in array.chunks] for array in lazy]
    layouts = [
        tuple(_SlabArray.of(array, cuts, region) for array, cuts in zip(lazy, edges, strict=True)) for region in regions
    ]
    wanted = [{piece.key for array in layout for piece in array.pieces} for layout in layouts]
    graph, needs = cull(tasks, list(set().union(*wanted)))
    # A future stands in the graph as a reference to itself.
    needs = {key: [other for other in others if other != key] for key, others in needs.items()}
    private = _private_keys(graph, needs, scheduled, wanted, reach)

    reads = []
    all_outer = set[Hashable]()
    for region, layout, keys in zip(regions, layouts, wanted, strict=True):
        inner = {}
        outer = {}
        pending = list(keys)
        while pending:
            key = pending.pop()
            if key not in private:
                outer[key] = TaskRef(key)
            elif key not in inner:
                inner[key] = graph[key]
                pending.extend(needs[key])
        all_outer.update(outer)
        columns = [places.get(array.name) if isinstance(array, da.Array) else array[region] for array in source.columns]
        where = ", ".join(
            f"{dim}={span.start}:{span.stop}" for dim, span in zip(source.places.dims, region, strict=True)
        )
        reader = _ChunkReader(inner, tuple(outer), layout)
        arguments = (where, region, DataNode(None, columns), reader, stored.ref(), *outer.values())
        reads.append(Task(None, partial, _read, *arguments))
    outer_graph, _ = cull(graph, list(all_outer))
    return {**outer_graph, stored.key: stored}, reads
