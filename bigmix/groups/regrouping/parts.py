"""What a regrouping gives: parts that are each the work of one task, and the groups that no task could hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from dask.task_spec import TaskRef

from bigmix.blocks.batches import Column
from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import Graph, Index
from bigmix.blocks.source import Source
from bigmix.emissions.base import Vocabulary
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.categories import encoded


class Capacity(NamedTuple):
    """The most that one part holds."""

    n_rows: int
    n_groups: int


class Members(NamedTuple):
    """The groups of one part. Each group's rows follow each other."""

    numbers: Integers
    edges: Integers
    """The first row of each group, and then the number of rows."""
    sequence_edges: Integers | None
    """The same for the sequences of an HMM."""


class Reader(Protocol):
    """A way to get one part's rows into a task."""

    def add_task(self, graph: Graph, name: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        """Add the task `function(columns, *arguments)`.

        The columns are the features as numbers and then the side columns, each of the shape (rows, some numbers).
        """


class GroupPart(NamedTuple):
    """The work of one task."""

    members: Members
    reader: Reader


class LargeGroup(NamedTuple):
    """A group that no task could hold. It is fitted out of core."""

    number: int
    make_source: Callable[[], Source]


@dataclass(frozen=True)
class Regrouped:
    graph: Graph = field(default_factory=dict)
    """What the parts' tasks need. They are to be added to it."""
    parts: Sequence[GroupPart] = ()
    large: Sequence[LargeGroup] = ()


@dataclass(frozen=True)
class BlockReader:
    """Reads a part that is one block of the source."""

    blocks: Blocks
    index: Index
    vocabularies: tuple[Vocabulary, ...]

    def add_task(self, graph: Graph, name: str, function: Callable[..., object], *arguments: object) -> TaskRef:
        return self.blocks.add_task(graph, name, self.index, _call_on_block, self.vocabularies, function, *arguments)


def block_readers(blocks: Blocks, vocabularies: Sequence[Vocabulary]) -> list[Reader]:
    return [BlockReader(blocks, index, tuple(vocabularies)) for index in blocks.regions]


def _call_on_block(
    block: Block, vocabularies: Sequence[Vocabulary], function: Callable[..., object], *arguments: object
) -> object:
    return function(flattened(numeric_columns(block, vocabularies)), *arguments)


def numeric_columns(block: Block, vocabularies: Sequence[Vocabulary]) -> list[Array]:
    """Give the features as numbers, and then the side columns. Each has the shape (*block.shape, some numbers)."""
    features = [array.reshape(*block.shape, -1) for array in encoded(block.arrays, vocabularies)]
    return [*features, *block.extras.values()]


def flattened(columns: Sequence[Array]) -> list[Array]:
    return [column.reshape(-1, column.shape[-1]) for column in columns]


def with_columns(source: Source, columns: Sequence[Column]) -> Source:
    """Replace all of `source.columns`."""
    n_arrays = len(source.arrays)
    extras = dict(zip(source.extras, columns[n_arrays:], strict=True))
    return replace(source, arrays=tuple(columns[:n_arrays]), extras=extras, stored={})


def sequence_edges_within(sequence_edges: Integers | None, start: int, stop: int) -> Integers | None:
    """Give the edges of the sequences that fill the rows from `start` to `stop`, counted from `start`."""
    if sequence_edges is None:
        return None
    first, last = sequence_edges.searchsorted([start, stop])
    return sequence_edges[first : last + 1] - start
