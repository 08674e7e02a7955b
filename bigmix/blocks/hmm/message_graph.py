"""What both ways of passing messages between blocks share: the work on a block, and the graph's bookkeeping.

A task that passes something on saves it, and gives a dictionary of those *items* by their names. A task is handed the
dictionaries that hold what it needs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

from dask.base import tokenize
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.graphs import Index, add_constant
from bigmix.blocks.hmm.plan import SequenceBlock, next_in_time, previous_in_time
from bigmix.blocks.hmm.strategy import Strategy
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.scratch import Saved, Scratch
from bigmix.emissions.base import Statistics, Vocabulary
from bigmix.kernels.memory import Array
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.hmm.stored import from_stored
from bigmix.posterior.rows import Rows

Kind = Literal["first", "forward", "backward", "transfers", "deferred", "pointers", "log_density", "results"]
"""What an item holds. "forward" and "backward" are the messages that enter its block, and "first" the stored ones
from which the sequences that begin there go on. The rest are what earlier work on the block has left."""

SavedItems = dict[str, Saved]
Result = Statistics | dict[str, Array]
"""One model's totals or outputs."""

_Value = TypeVar("_Value")
_Messages = TypeVar("_Messages", ForwardMessages, BackwardMessages)

# Arrays larger than this share of a block wait on disk.
_BLOCKS_PER_ITEM_IN_MEMORY = 512


def item_name(kind: Kind, index: Index) -> str:
    return " ".join([kind, *map(str, index)])


def merged_items(dictionaries: Iterable[Mapping[str, _Value]]) -> dict[str, _Value]:
    return {name: value for items in dictionaries for name, value in items.items()}


def saved_messages(
    scratch: Scratch, of_models: Iterable[ForwardMessages | BackwardMessages], for_rerun: bool = False
) -> Saved:
    """Save each model's messages as one item."""
    return scratch.save({str(i): messages.values for i, messages in enumerate(of_models)}, for_rerun=for_rerun)


def loaded_messages(saved: Saved, direction: type[_Messages]) -> list[_Messages]:
    """Load each model's messages from such an item."""
    return [direction(values) for values in saved.load().values()]


@dataclass(frozen=True)
class BlockWork:
    """What a pass wants of each block."""

    models: tuple[Recursions, ...]
    finish: Callable[[ForwardPass, Segments, ForwardMessages, BackwardMessages], Result]
    """It gives one model's result, and carries its messages across the block."""
    needs_backward: bool
    only_ends: bool = False
    """Whether only the blocks in which a sequence ends have results."""
    is_sum: bool = False
    """Whether a block's result is a list of each model's totals. Otherwise it is one model's arrays, by name."""
    saved_outputs: tuple[str, ...] = ()
    """The quantities needed, if the strategy `saves_step_outputs`."""

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self.models[0].model.emission.vocabularies

    def has_results_in(self, block: SequenceBlock) -> bool:
        return block.has_ends or not self.only_ends


class BlockMessages:
    """Each model's messages for all segments of a block.

    A segment that has been sent none gets the message with which a sequence starts, or ends.
    """

    def __init__(self, work: BlockWork, block: SequenceBlock, items: SavedItems) -> None:
        self.work = work
        self.block = block
        self.segments = block.segments
        self._items = items

    def item(self, kind: Kind) -> Saved | None:
        """The block's item of this kind, if it has been handed one."""
        return self._items.get(item_name(kind, self.block.index))

    def _messages(
        self, kind: Kind, direction: type[_Messages], receivers: slice, blank: Callable[[Recursions, int], _Messages]
    ) -> list[_Messages]:
        """Give the messages of this kind to the `receivers` among the segments, and `blank` ones to the rest."""
        saved = self.item(kind)
        arrived = [] if saved is None else loaded_messages(saved, direction)
        if arrived and len(arrived[0]) == len(self.segments):
            return arrived
        of_models = [blank(recursions, len(self.segments)) for recursions in self.work.models]
        for messages, sent in zip(of_models, arrived, strict=False):
            messages[receivers] = sent
        return of_models

    @cached_property
    def forward(self) -> list[ForwardMessages]:
        of_models = self._messages("forward", ForwardMessages, self.block.entering, Recursions.at_start)
        first = self.item("first")
        if first is not None:
            of_models[0][self.block.beginning] = from_stored(self.work.models[0].model, first.load()["stored"])
        return of_models

    @cached_property
    def backward(self) -> list[BackwardMessages]:
        return self._messages("backward", BackwardMessages, self.block.leaving, Recursions.at_end)

    def runs(self, rows: Rows) -> list[tuple[ForwardPass, ForwardMessages]]:
        """Set each model's recursions up on the block's rows, and pair them with their forward messages."""
        runs = [ForwardPass(recursions, rows) for recursions in self.work.models]
        return list(zip(runs, self.forward, strict=True))

    def finish(self, rows: Rows) -> list[Result]:
        """Give each model's result."""
        return [
            self.work.finish(run, self.segments, forward, backward)
            for (run, forward), backward in zip(self.runs(rows), self.backward, strict=True)
        ]

    def save_forward(self, scratch: Scratch) -> SavedItems:
        """Save the forward messages for the next block, once they have crossed this one."""
        leaving = [messages[self.block.leaving] for messages in self.forward]
        name = item_name("forward", next_in_time(self.block.index))
        return {name: saved_messages(scratch, leaving, for_rerun=True)}

    def save_backward(self, scratch: Scratch) -> SavedItems:
        """Save the backward messages for the block before, once they have crossed this one."""
        name = item_name("backward", previous_in_time(self.block.index))
        return {name: saved_messages(scratch, self.backward, for_rerun=True)}


class MessageGraph:
    """One pass's graph, as a strategy builds it."""

    def __init__(self, blocks: Blocks, strategy: Strategy, work: BlockWork) -> None:
        self.blocks = blocks
        self.strategy = strategy
        self.work = work
        self.graph = blocks.new_graph()

        plan = (strategy.join, strategy.sequences.grid, strategy.stages, work.needs_backward, work.saved_outputs)
        self.scratch = Scratch(tokenize(*plan), block_bytes() // _BLOCKS_PER_ITEM_IN_MEMORY)
        self.constants = (add_constant(self.graph, "work", work), add_constant(self.graph, "scratch", self.scratch))
        """Every task's `BlockWork` and `Scratch`."""
        self.results: dict[Index, TaskRef] = {}
        """The task that gives each block's result."""
        self._producers: dict[str, TaskRef] = {}

    def add_producer(self, task: TaskRef, kind: Kind, indices: Iterable[Index]) -> None:
        """Note that a task gives these blocks' items of one kind."""
        self._producers.update({item_name(kind, index): task for index in indices})

    def has_producer(self, kind: Kind, index: Index) -> bool:
        return item_name(kind, index) in self._producers

    def producers_of(self, kinds: Sequence[Kind], indices: Iterable[Index]) -> list[TaskRef]:
        """List the tasks that give any of these blocks' items of these kinds, each once."""
        names = (item_name(kind, index) for index in indices for kind in kinds)
        tasks = (self._producers[name] for name in names if name in self._producers)
        return list({task.key: task for task in tasks}.values())
