"""Blocks that hold whole groups.

If the chunks cut the groups, one read saves each slab in scratch, in the groups' order; a block then takes its part of
every file. So memory is bounded, whatever the chunks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from bigmix.chunked.blocks import Block, Blocks, cells
from bigmix.chunked.graphs import Graph, add_call, add_constant, compute_each, unique_name
from bigmix.chunked.picking import values_at
from bigmix.chunked.plan import Plan, plan_rows, read_grid, rows_per_block, split
from bigmix.chunked.reading import Region
from bigmix.chunked.sorting import Folder, batches_of, path_in
from bigmix.chunked.source import Source
from bigmix.emissions.base import Vocabulary
from bigmix.inference.categories import decoded, encoded
from bigmix.kernels.memory import Array, Integers
from bigmix.models.groups import GROUP


class Members(NamedTuple):
    """The groups of one block, whose rows follow each other."""

    groups: Integers
    edges: Integers
    sequence_edges: Integers | None


class Part(NamedTuple):
    """The work of one task."""

    members: Members
    add_task: Callable[..., Any]
    """Given a graph, a key's name, a function and its further arguments. The function gets the flat columns first."""


def _flat(block: Block, vocabularies: Sequence[Vocabulary]) -> list[Array]:
    """The features as numbers, and then the side columns; each with the block's shape."""
    arrays = [each.reshape(*block.shape, -1) for each in encoded(block.arrays, vocabularies)]
    return [*arrays, *block.extras.values()]


def _on_block(block: Block, vocabularies: Sequence[Vocabulary], function: Any, *arguments: Any) -> Any:
    return function([each.reshape(-1, each.shape[-1]) for each in _flat(block, vocabularies)], *arguments)


def _save(block: Block, folder: Any, number: int, vocabularies: Sequence[Vocabulary], cuts: Integers | None) -> Any:
    """A table's rows are sorted by their blocks, which begin at the groups `cuts`. It gives where each begins."""
    columns, ends = _flat(block, vocabularies), None
    if cuts is not None:
        order = block.extras[GROUP][:, 0].argsort(kind="stable")
        columns, ends = [each[order] for each in columns], block.extras[GROUP][order, 0].searchsorted(cuts)
    for i, column in enumerate(columns):
        np.save(path_in(folder, f"{number}-{i}.npy"), np.ascontiguousarray(column))
    return ends


def _saved(folder: Any, number: int, i: int, part: Any) -> Array:
    return np.array(np.load(path_in(folder, f"{number}-{i}.npy"), mmap_mode="r")[part])


def _gather_array(
    folder: Any, slabs: Sequence[Region], region: Region, likes: Sequence[Array], function: Any, *arguments: Any
) -> Any:
    columns = [np.empty((*(span.stop - span.start for span in region), like.shape[-1]), like.dtype) for like in likes]
    for number, slab in enumerate(slabs):
        both = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(slab, region, strict=True)]
        if all(start < stop for start, stop in both):
            there, here = (
                tuple(slice(a - s.start, b - s.start) for (a, b), s in zip(both, each, strict=True))
                for each in (slab, region)
            )
            for i, column in enumerate(columns):
                column[here] = _saved(folder, number, i, there)
    return function([each.reshape(-1, each.shape[-1]) for each in columns], *arguments)


def _gather_table(folder: Any, ends: Integers, place: int, n_columns: int, function: Any, *arguments: Any) -> Any:
    """`ends` has the block's rows in each file. `place` is that of the groups' numbers among the columns."""
    parts = [(number, slice(*pair)) for number, pair in enumerate(ends) if pair[0] < pair[1]]
    columns = [np.concatenate([_saved(folder, number, i, part) for number, part in parts]) for i in range(n_columns)]
    order = columns[place][:, 0].argsort(kind="stable")
    return function([each[order] for each in columns], *arguments)


class Regrouped:
    """The parts of a source, and the groups that are too large for one."""

    def __init__(
        self, source: Source, vocabularies: Sequence[Vocabulary], in_time: bool, most_rows: int, most_groups: int
    ) -> None:
        self._source, self._vocabularies, self._in_time = source, tuple(vocabularies), in_time
        self._most_rows, self._most_groups = most_rows, most_groups
        self.parts: list[Part] = []
        self.large: list[tuple[int, Callable[[], Source]]] = []
        self.graph: Graph = {}
        self._folder: Any = None

    def _direct(self, blocks: Blocks, index: Any) -> Callable[..., Any]:
        return lambda graph, name, *rest: blocks.add_task(graph, name, index, _on_block, self._vocabularies, *rest)

    def _spill(self, cuts: Integers | None) -> tuple[Any, list[Region], list[Any]]:
        """The folder's node, each file's region, and what saving it gave. The first task to be added does this."""
        if self._folder is None:
            blocks, self._folder = Blocks(self._source, plan_rows(self._source, self._source.bytes_per_row)), Folder()
            graph, name = blocks.new_graph(), unique_name("regroup")
            folder, shared = add_constant(graph, "folder", self._folder), add_constant(graph, "cuts", cuts)
            tasks = [
                blocks.add_task(graph, name, i, _save, folder, n, self._vocabularies, shared)
                for n, i in enumerate(blocks.regions)
            ]
            self._spilled = (
                add_constant(self.graph, "folder", self._folder),
                list(blocks.regions.values()),
                compute_each(graph, tasks, None),
            )
        return self._spilled

    def of_array(self, n_dims: int) -> None:
        """Its first `n_dims` dimensions are the groups'."""
        source, axes = self._source, range(n_dims)
        shape, inner = source.shape[:n_dims], source.shape[n_dims:]
        n_rows, numbers = math.prod(inner), np.arange(math.prod(shape)).reshape(shape)
        if n_rows > self._most_rows:
            self.large = [(int(numbers[i]), lambda i=i: _taken(source, i, n_dims)) for i in np.ndindex(shape)]  # type: ignore[misc]
            return
        per_block = max(1, min(self._most_groups, self._most_rows // max(n_rows, 1))) * max(n_rows, 1)
        slabs = read_grid(source, max(rows_per_block(source, 0), n_rows), range(len(source.shape))[::-1], axes)
        is_whole = all(len(edges) == 2 for edges in slabs[n_dims:])
        grid = split(slabs if is_whole else tuple((0, size) for size in source.shape), per_block, axes)
        blocks = Blocks(source, Plan(slabs, grid)) if is_whole else None
        self.graph = blocks.new_graph() if blocks else {}
        likes = [
            np.empty((0, each.shape[-1]), "f4" if each.dtype == np.float32 and not any(self._vocabularies) else "f8")
            for each in source.columns
        ]

        def through_scratch(region: Region) -> Callable[..., Any]:
            def add(graph: Graph, name: str, *rest: Any) -> Any:
                folder, files, _ = self._spill(None)
                return add_call(
                    graph,
                    (name, *(s.start for s in region)),
                    _gather_array,
                    folder,
                    tuple(files),
                    region,
                    tuple(likes),
                    *rest,
                )

            return add

        for index, region in cells(grid):
            own = numbers[region[:n_dims]].ravel()
            edges = np.arange(len(own) + 1) * n_rows
            members = Members(own, edges, np.arange(0, edges[-1] + 1, max(inner[-1], 1)) if self._in_time else None)
            self.parts.append(Part(members, self._direct(blocks, index) if blocks else through_scratch(region)))

    def of_table(self, n_groups: int) -> None:
        """It has the side column of the groups' numbers."""
        source, counts, runs, last = self._source, np.zeros(n_groups, np.int64), list[Integers](), -1
        for _, (numbers,) in batches_of([source.extras[GROUP][:, 0]]):
            numbers = numbers.astype(np.int64)
            counts += np.bincount(numbers, minlength=n_groups)
            if sum(map(len, runs)) <= n_groups:
                runs.append(numbers[np.append(numbers[0] != last, numbers[1:] != numbers[:-1])])
            last = numbers[-1]
        is_together = sum(map(len, runs)) == n_groups
        groups = np.concatenate(runs) if is_together else np.arange(n_groups)
        edges, sequence_edges = np.append(0, counts[groups].cumsum()), source.sequence_edges
        if not is_together and sequence_edges is not None:
            owners = values_at(source.extras[GROUP][:, 0], sequence_edges[:-1])
            sequence_edges = np.append(0, np.diff(sequence_edges)[owners.argsort(kind="stable")].cumsum())
        if not is_together and source.first_lazy is None:
            order = np.asarray(source.extras[GROUP])[:, 0].argsort(kind="stable")
            source, is_together = _with_columns(source, [np.asarray(each)[order] for each in source.columns]), True
        cuts = [0]
        while cuts[-1] < n_groups:
            most = min(
                int(edges.searchsorted(edges[cuts[-1]] + self._most_rows, "right")) - 1, cuts[-1] + self._most_groups
            )
            cuts.append(max(most, cuts[-1] + 1))
        blocks = None
        if is_together:
            rows, is_large = edges[cuts], np.diff(edges[cuts]) > self._most_rows
            # Blocks that begin within the same stretch of rows share a read.
            stretches = rows[:-1] // max(
                rows_per_block(source, 0), source.first_lazy.chunksize[0] if source.first_lazy is not None else 0
            )
            is_first = np.append(True, (np.diff(stretches) > 0) | is_large[1:] | is_large[:-1])
            blocks = Blocks(source, Plan(((*rows[:-1][is_first].tolist(), int(rows[-1])),), (tuple(rows.tolist()),)), 2)
            self.graph = blocks.new_graph()

        def ends_of(i: int) -> Integers:
            return np.array([each[i : i + 2] for each in self._spill(np.array(cuts))[2]])

        def through_scratch(i: int) -> Callable[..., Any]:
            place, n = len(source.arrays) + list(source.extras).index(GROUP), len(source.columns)
            return lambda graph, name, *rest: add_call(
                graph, (name, i), _gather_table, self._spill(np.array(cuts))[0], ends_of(i), place, n, *rest
            )

        def whole(i: int, members: Members) -> Source:
            start = edges[cuts[i]]
            if is_together:
                columns = [each[start : start + members.edges[-1]] for each in source.columns]
            else:
                columns = _lazy_columns(ends_of(i), self._folder, source, self._vocabularies)
            places = replace(source.places, labels={}, sequences=None, is_rearranged=True)
            return replace(_with_columns(source, columns), sequence_edges=members.sequence_edges, places=places)

        for i, (first, stop) in enumerate(pairwise(cuts)):
            own = None
            if sequence_edges is not None:
                start, end = sequence_edges.searchsorted(edges[[first, stop]])
                own = sequence_edges[start : end + 1] - edges[first]
            members = Members(groups[first:stop], edges[first : stop + 1] - edges[first], own)
            if members.edges[-1] > self._most_rows:
                self.large.append((int(groups[first]), partial(whole, i, members)))
            else:
                self.parts.append(Part(members, self._direct(blocks, (i,)) if blocks else through_scratch(i)))


def _with_columns(source: Source, columns: Sequence[Any]) -> Source:
    n = len(source.arrays)
    return replace(
        source, arrays=tuple(columns[:n]), extras=dict(zip(source.extras, columns[n:], strict=True)), stored={}
    )


def _taken(source: Source, index: tuple[int, ...], n_dims: int) -> Source:
    places = replace(source.places, dims=source.places.dims[n_dims:])
    return replace(_with_columns(source, [each[index] for each in source.columns]), places=places, n_padded=0)


def _lazy_columns(ends: Integers, folder: Any, source: Source, vocabularies: Sequence[Vocabulary]) -> list[da.Array]:
    """A block that is one group, from scratch."""
    parts, columns = [(number, slice(*pair)) for number, pair in enumerate(ends.tolist()) if pair[0] < pair[1]], []
    for i, like in enumerate(source.columns):
        own, vocabularies = vocabularies[: like.shape[-1]], vocabularies[like.shape[-1] :]
        read = dask.delayed(lambda *given, own=own: decoded(_saved(*given).astype(float), own))
        dtype = object if any(own) else float
        columns.append(
            da.concatenate(
                [da.from_delayed(read(folder, n, i, s), (s.stop - s.start, like.shape[-1]), dtype) for n, s in parts]
            )
        )
    return columns


def with_groups_first(source: Source, dims: Sequence[str]) -> Source:
    """The other dimensions keep their order."""
    order = [*map(source.places.dims.index, dims), *(i for i, dim in enumerate(source.places.dims) if dim not in dims)]
    if order == sorted(order):
        return source
    columns: Any = [each.transpose(*order, len(order)) for each in source.columns]
    names = {old.name: new.name for old, new in zip(source.columns, columns, strict=True) if isinstance(old, da.Array)}
    stored = {
        names[name]: replace(each, axes=[*(each.axes[i] for i in order), *each.axes[len(order) :]])
        for name, each in source.stored.items()
        if name in names
    }
    places = replace(source.places, dims=tuple(source.places.dims[i] for i in order))
    return replace(_with_columns(source, columns), places=places, stored=stored)
