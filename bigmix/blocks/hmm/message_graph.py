"""What both ways of passing messages between blocks share: the work on a block, and the graph's bookkeeping.

Every task that passes something on gives a dictionary of what it saved, by `entry`. A task is handed
the dictionaries that hold what it needs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dask.base import tokenize
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.graphs import Index, add_constant
from bigmix.blocks.hmm.plan import SequenceBlock, shifted
from bigmix.blocks.hmm.strategy import Strategy
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.scratch import Saved, Scratch
from bigmix.emissions.base import Vocabulary
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.rows import Rows

SavedItems = dict[str, Saved]


def item_name(kind: str, index: Index) -> str:
    """A "forward" or a "backward" entry holds the messages that enter the block with that index.

    A "first" entry holds those from which the sequences that begin in a table's block go on.
    """
    return " ".join([kind, *map(str, index)])


def merged_items(given: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for each in given for name, value in each.items()}


def saved_messages(
    scratch: Scratch, messages: Iterable[ForwardMessages | BackwardMessages], for_rerun: bool = False
) -> Saved:
    return scratch.save({str(i): each.values for i, each in enumerate(messages)}, for_rerun=for_rerun)


@dataclass(frozen=True)
class Work:
    """What a pass wants of each block."""

    models: tuple[Recursions, ...]
    finish: Callable[[ForwardPass, Segments, ForwardMessages, BackwardMessages], Any]
    """Gives one model's result, and carries its messages across the block."""
    needs_backward: bool
    only_ends: bool = False
    """Whether only the blocks in which a sequence ends have results."""
    is_sum: bool = False
    """Whether a block's result is each model's totals. Otherwise it is one model's arrays, by name."""
    saved_outputs: tuple[str, ...] = ()
    """The outputs, if the strategy `saves_step_outputs`."""

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self.models[0].model.emission.vocabularies


class BlockMessages:
    """Each model's messages for all segments of a block: those that have reached it, or else the first or last."""

    def __init__(self, work: Work, block: SequenceBlock, entries: SavedItems) -> None:
        self.work, self.block, self.segments, self._entries = work, block, block.segments, entries

    def _arrived(self, kind: str, which: slice, ends: Sequence[Callable[[int], Any]], wrap: type) -> list[Any]:
        saved = self._entries.get(item_name(kind, self.block.index))
        arrived = [] if saved is None else [wrap(values) for values in saved.load().values()]
        if arrived and len(arrived[0]) == len(self.segments):
            return arrived
        messages = [end(len(self.segments)) for end in ends]
        for own, sent in zip(messages, arrived, strict=False):
            own[which] = sent
        return messages

    @cached_property
    def forward(self) -> list[ForwardMessages]:
        starts = [each.at_start for each in self.work.models]
        messages = self._arrived("forward", self.block.entering, starts, ForwardMessages)
        if (first := self._entries.get(item_name("first", self.block.index))) is not None:
            messages[0][self.block.beginning] = ForwardMessages(first.load()["0"])
        return messages

    @cached_property
    def backward(self) -> list[BackwardMessages]:
        return self._arrived(
            "backward", self.block.leaving, [each.at_end for each in self.work.models], BackwardMessages
        )

    def runs(self, rows: Rows) -> list[tuple[ForwardPass, ForwardMessages]]:
        return [
            (ForwardPass(each, rows), forward) for each, forward in zip(self.work.models, self.forward, strict=True)
        ]

    def finish(self, rows: Rows) -> Any:
        each = zip(self.runs(rows), self.backward, strict=True)
        results = [self.work.finish(run, self.segments, forward, backward) for (run, forward), backward in each]
        return results if self.work.is_sum else results[0]

    def save_forward(self, scratch: Scratch) -> SavedItems:
        """Once the forward messages have crossed the block."""
        leaving = (each[self.block.leaving] for each in self.forward)
        return {item_name("forward", shifted(self.block.index, 1)): saved_messages(scratch, leaving, True)}

    def save_backward(self, scratch: Scratch) -> SavedItems:
        return {item_name("backward", shifted(self.block.index, -1)): saved_messages(scratch, self.backward, True)}


class MessageGraph:
    """One pass's graph, as a strategy builds it."""

    def __init__(self, blocks: Blocks, strategy: Strategy, work: Work) -> None:
        self.blocks, self.strategy, self.work, self.graph = blocks, strategy, work, blocks.new_graph()
        plan = tokenize(
            strategy.join, strategy.sequences.grid, strategy.stages, work.needs_backward, work.saved_outputs
        )
        self.scratch = Scratch(plan, block_bytes() // 512)
        self.constants = add_constant(self.graph, "work", work), add_constant(self.graph, "scratch", self.scratch)
        """Every task's `Work` and `Scratch`."""
        self.producers: dict[str, TaskRef] = {}
        """The task that gives each entry."""
        self.results: dict[Index, TaskRef] = {}

    def add_producer(self, task: TaskRef, kind: str, indices: Iterable[Index]) -> None:
        self.producers.update({item_name(kind, index): task for index in indices})

    def producers_of(self, kinds: Sequence[str], indices: Iterable[Index]) -> list[TaskRef]:
        names = (item_name(kind, index) for index in indices for kind in kinds)
        return list(
            {self.producers[name].key: self.producers[name] for name in names if name in self.producers}.values()
        )
