"""Sorting more rows than memory holds, and putting results back into the first order.

A sample of the keys gives the first key of each sorted block. A shuffle brings each row to its block, which is then
sorted by itself, and kept: by Dask on a cluster, and otherwise in a scratch file.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd
from dask.task_spec import TaskRef

from bigmix.blocks.batches import Column
from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import Graph, active_client, add_call, add_constant, unique_name
from bigmix.blocks.keeping import kept, lazy_part
from bigmix.blocks.plan import Edges, block_bytes, edges_of, plan_rows, sizes
from bigmix.blocks.positions import uniforms
from bigmix.blocks.scratch import Arrays, OnLocalDisk
from bigmix.blocks.shuffle import add_shuffle
from bigmix.blocks.source import Places, Source
from bigmix.kernels.memory import Array, Integers

_SAMPLED_PER_BLOCK = 256
# A block is held in this many forms at once on its way through a shuffle.
_COPIES = 2
# The first parts of a sorted block. The bundles of columns follow them.
_CODES = 0
_TIMES = 1
_POSITIONS = 2
_FIRST_BUNDLE = 3


def _as_matrix(column: Column) -> Column:
    return column.reshape(len(column), math.prod(column.shape[1:])) if column.ndim != 2 else column


def _blocks_of(columns: Sequence[Column]) -> Blocks:
    source = Source(tuple(map(_as_matrix, columns)), Places(("row",), {}, ()))
    return Blocks(source, plan_rows(source, (_COPIES - 1) * source.bytes_per_row))


def _positions_in(block: Block) -> Integers:
    return block.corner[0] + np.arange(block.shape[0])


def _index(ids: Array) -> pd.Index:
    """Index some ids. Objects stay as they are: pandas would turn whole numbers beside a gap into floats."""
    return pd.Index(ids.astype(object), object) if ids.dtype.kind in "OSTU" else pd.Index(ids)


class _Survey(NamedTuple):
    ids: pd.Index
    """The distinct ids, in the order of their first rows."""
    sampled_ids: Array
    sampled_times: Array


def _survey(block: Block, share: float) -> _Survey:
    ids, times = (array[:, 0] for array in block.arrays)
    is_sampled = uniforms(_positions_in(block), 0) <= share
    return _Survey(_index(ids).unique(), ids[is_sampled], times[is_sampled])


def _joined_surveys(*surveys: _Survey) -> _Survey:
    return _Survey(
        surveys[0].ids.append([survey.ids for survey in surveys[1:]]).unique(),
        np.concatenate([survey.sampled_ids for survey in surveys]),
        np.concatenate([survey.sampled_times for survey in surveys]),
    )


@dataclass(frozen=True)
class _Splitters:
    """The key at which each sorted block but the first begins. An id's code is its place in `ids`."""

    ids: pd.Index
    codes: Integers
    times: Array

    @classmethod
    def of(cls, ids: Column, times: Column, rows_per_block: int, by_value: bool) -> Self:
        """Sample the keys, and choose those that cut the sorted sample into equal parts."""
        share = _SAMPLED_PER_BLOCK / rows_per_block
        survey = _blocks_of([ids, times]).map_reduce("sort-survey", partial(_survey, share=share), _joined_surveys)

        distinct_ids = survey.ids.sort_values() if by_value else survey.ids
        codes = distinct_ids.get_indexer(_index(survey.sampled_ids))
        order = np.lexsort([survey.sampled_times, codes])
        n_blocks = min(math.ceil(len(ids) / rows_per_block), len(order))
        chosen = order[np.arange(1, n_blocks) * len(order) // max(n_blocks, 1)]
        return cls(distinct_ids, codes[chosen], survey.sampled_times[chosen])

    @property
    def n_blocks(self) -> int:
        return len(self.codes) + 1

    def block_of(self, codes: Integers, times: Array) -> Integers:
        """Find each row's sorted block. Only a time's rank among the splitters counts, so a key is one integer."""
        levels = np.unique(self.times)

        def joint_key(codes: Integers, times: Array) -> Integers:
            return codes * (len(levels) + 1) + levels.searchsorted(times, "right")

        return joint_key(self.codes, self.times).searchsorted(joint_key(codes, times), "right")


def _pieces(columns: Sequence[Array], receivers: Integers, n_receivers: int) -> list[Arrays]:
    """Give each receiver its rows, in their order."""
    order = receivers.astype(np.min_scalar_type(n_receivers)).argsort(kind="stable")  # Narrow integers sort by radix.
    ordered = [column[order] for column in columns]
    cuts = [0, *np.bincount(receivers, minlength=n_receivers).cumsum()]
    return [{str(i): column[start:stop] for i, column in enumerate(ordered)} for start, stop in pairwise(cuts)]


def _joined_pieces(pieces: Sequence[Arrays]) -> list[Array]:
    return [np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]]


def _send_to_sort(block: Block, splitters: _Splitters, bundles: Sequence[Sequence[int]]) -> list[Arrays]:
    ids, times, *columns = block.arrays
    codes = splitters.ids.get_indexer(_index(ids[:, 0]))
    matrices = [np.concatenate([columns[i] for i in bundle], axis=1) for bundle in bundles]
    receivers = splitters.block_of(codes, times[:, 0])
    return _pieces([codes, times[:, 0], _positions_in(block), *matrices], receivers, splitters.n_blocks)


def _sorted_block(is_on_cluster: bool, pieces: Sequence[Arrays]) -> Sequence[Arrays] | OnLocalDisk:
    columns = _joined_pieces(pieces)
    order = np.lexsort([columns[_TIMES], columns[_CODES]])
    parts = [{"values": column[order]} for column in columns]
    return parts if is_on_cluster else OnLocalDisk(*parts)


def _length(block: Sequence[Arrays]) -> int:
    return len(block[_CODES]["values"])


def _values(part: int, block: Sequence[Arrays]) -> Array:
    return block[part]["values"]


def _bundles(columns: Sequence[Column]) -> list[list[int]]:
    """Group the columns by type. A group travels as one matrix, or a wide table would be countless tiny pieces."""
    by_type: dict[np.dtype, list[int]] = {}
    for i, column in enumerate(columns):
        by_type.setdefault(column.dtype, []).append(i)
    return list(by_type.values())


def _kept_type(column: Column) -> np.dtype:
    """Give the type that a column has after the sort. Scratch files turn text of no fixed width into objects."""
    return np.dtype(object) if column.dtype.kind == "T" else column.dtype


def _send_back(cuts: Edges, values: Array, positions: Integers) -> list[Arrays]:
    receivers = np.searchsorted(cuts, positions, "right") - 1
    return _pieces([positions, values], receivers, len(cuts) - 1)


def _placed(first_row: int, pieces: Sequence[Arrays]) -> Array:
    positions, values = _joined_pieces(pieces)
    result = np.empty_like(values)
    result[positions - first_row] = values
    return result


class _SortedBlocks(NamedTuple):
    """The blocks of a finished sort, which are kept on the workers or in scratch files."""

    graph: Graph
    tasks: list[TaskRef]
    lengths: list[int]

    @classmethod
    def of(cls, blocks: Blocks, splitters: _Splitters, bundles: Sequence[Sequence[int]]) -> Self:
        """Send each row to its block, and sort every block."""
        graph = blocks.new_graph()
        shared = [add_constant(graph, "splitters", splitters), add_constant(graph, "bundles", bundles)]
        split_name = unique_name("sort-split")
        senders = [blocks.add_task(graph, split_name, index, _send_to_sort, *shared) for index in blocks.regions]
        receivers = add_shuffle(graph, "sort", senders, splitters.n_blocks)

        name = unique_name("sort")
        is_on_cluster = active_client() is not None
        tasks = [add_call(graph, (name, i), _sorted_block, is_on_cluster, pieces) for i, pieces in enumerate(receivers)]
        held, lengths = kept(graph, tasks, _length)
        return cls(held, tasks, lengths)

    def part(self, number: int, dtype: np.dtype, *widths: int) -> da.Array:
        """Make a lazy array of one part of every block, such as the times."""
        return lazy_part(self.graph, self.tasks, self.lengths, partial(_values, number), dtype, widths)

    def unbundled(self, columns: Sequence[Column], bundles: Sequence[Sequence[int]]) -> list[da.Array]:
        """Cut the sorted bundles into columns again, in the order and the shapes of the input's `columns`."""
        by_position: dict[int, da.Array] = {}
        for number, bundle in enumerate(bundles, _FIRST_BUNDLE):
            edges = edges_of([math.prod(columns[i].shape[1:]) for i in bundle])
            matrix = self.part(number, _kept_type(columns[bundle[0]]), edges[-1])
            for i, (start, stop) in zip(bundle, pairwise(edges), strict=True):
                by_position[i] = matrix[:, start:stop].reshape(columns[i].shape)
        return [by_position[i] for i in range(len(columns))]


@dataclass(frozen=True)
class Sorted:
    """The rows of a lazy table, by id and then by time. Rows with equal keys keep their order."""

    ids: da.Array
    times: da.Array
    columns: list[da.Array]
    positions: da.Array
    """The place of each row in the input."""
    input_ids: Column
    input_times: Column

    @classmethod
    def of(cls, ids: Column | None, times: Column | None, columns: Sequence[Column], *, by_value: bool = False) -> Self:
        """Sort the columns by id and then by time. No id or time may be missing.

        The ids come in the order in which they first appear, or with `by_value` in the order of their values.
        """
        first_column = columns[0]
        chunks = first_column.chunks[:1] if isinstance(first_column, da.Array) else "auto"
        if ids is None:
            ids = da.zeros(len(first_column), dtype=np.int8, chunks=chunks)
        if times is None:
            times = da.arange(len(first_column), chunks=chunks)

        blocks = _blocks_of([ids, times, *columns])
        rows_per_block = max(1, block_bytes() // (_COPIES * blocks.source.bytes_per_row))
        splitters = _Splitters.of(ids, times, rows_per_block, by_value)
        bundles = _bundles(columns)
        sorted_blocks = _SortedBlocks.of(blocks, splitters, bundles)

        distinct_ids = da.from_array(splitters.ids.to_numpy(), -1, name=False)
        codes = sorted_blocks.part(_CODES, np.dtype(np.int64))
        return cls(
            ids=da.blockwise(np.take, "i", distinct_ids, "j", codes, "i", concatenate=True, dtype=distinct_ids.dtype),
            times=sorted_blocks.part(_TIMES, times.dtype),
            columns=sorted_blocks.unbundled(columns, bundles),
            positions=sorted_blocks.part(_POSITIONS, np.dtype(np.int64)),
            input_ids=ids,
            input_times=times,
        )

    def alike(self, column: Column) -> da.Array:
        """Sort one more column of the input into the same order."""
        return self.of(self.input_ids, self.input_times, [column]).columns[0]

    def restored(self, values: da.Array) -> da.Array:
        """Put a value for each sorted row back into the input's order."""
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        positions = self.positions.rechunk(values.chunks[:1])
        graph: Graph = {**values.__dask_graph__(), **positions.__dask_graph__()}
        other_axes = [0] * (values.ndim - 1)
        cuts = (*range(0, len(values), max(values.chunks[0])), len(values))

        name = unique_name("unsort-split")
        senders = []
        for i in range(values.numblocks[0]):
            block = TaskRef((values.name, i, *other_axes))
            senders.append(add_call(graph, (name, i), _send_back, cuts, block, TaskRef((positions.name, i))))
        name = unique_name("unsort")
        for i, receiver in enumerate(add_shuffle(graph, "unsort", senders, len(cuts) - 1)):
            add_call(graph, (name, i, *other_axes), _placed, cuts[i], receiver)
        return da.Array(graph, name, (sizes(cuts), *values.chunks[1:]), values.dtype)
