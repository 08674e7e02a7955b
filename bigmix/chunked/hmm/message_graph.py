"""The graph that passes messages between the blocks of sequences, and finishes each block."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import getitem
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from bigmix.chunked.blocks import Block, Index, unique_name
from bigmix.chunked.graphs import add_call, add_constant
from bigmix.chunked.hmm.plan import ALL, Cut, SequencePlan, message_bytes
from bigmix.chunked.plan import block_bytes, largest_cell
from bigmix.inference.hmm.e_step import sweep
from bigmix.inference.hmm.forward import ForwardPass, Recursion
from bigmix.inference.hmm.posteriors import Segments
from bigmix.inference.hmm.scan import scan, scan_back, transfers
from bigmix.kernels.memory import Floats

Work = Callable[[Block, ForwardPass, Segments, Floats, Floats], Any]
"""Finishes a block for one recursion, given its pasts and futures, and carries them across."""


@dataclass(frozen=True)
class Message:
    """For some of a block's segments, what each recursion knows of the steps before or after."""

    which: slice
    pasts: Sequence[Floats] = ()
    futures: Sequence[Floats] = ()


def _set_up(
    block: Block, cut: Cut, recursions: Sequence[Recursion], given: Sequence[Message]
) -> list[tuple[ForwardPass, Segments, Floats, Floats]]:
    rows, segments = block.rows(recursions[0].model.emission.vocabularies), cut.segments(block)
    pasts = [recursion.first_pasts(len(segments)) for recursion in recursions]
    futures = [recursion.last_futures(len(segments)) for recursion in recursions]
    for message in given:
        for own, sent in (*zip(pasts, message.pasts, strict=False), *zip(futures, message.futures, strict=False)):
            own[message.which] = sent
    return [(ForwardPass(r, rows), segments, p, f) for r, p, f in zip(recursions, pasts, futures, strict=True)]


def _sweep(block: Block, cut: Cut, recursions: Sequence[Recursion], *given: Message) -> Message:
    runs = _set_up(block, cut, recursions, given)
    for runner, segments, pasts, _ in runs:
        sweep(runner, *segments.bounds, pasts)
    return Message(ALL, [run[2] for run in runs])


def _finish(
    block: Block, cut: Cut, recursions: Sequence[Recursion], work: Work, *given: Message
) -> tuple[Any, Message]:
    runs = _set_up(block, cut, recursions, given)
    return [work(block, *run) for run in runs], Message(ALL, [run[2] for run in runs], [run[3] for run in runs])


def _results(block: Block, *arguments: Any) -> Any:
    return _finish(block, *arguments)[0]


def _onward(finished: tuple[Any, Message], backward: bool) -> Message:
    return replace(finished[1], pasts=()) if backward else replace(finished[1], futures=())


def _nothing(*_: Any) -> Message:
    return Message(ALL)


def _transfers(block: Block, cut: Cut, recursions: Sequence[Recursion]) -> Message:
    """Of the segments that cross an edge of the block, in the place of pasts."""
    runs = _set_up(block, cut, recursions, ())
    starts, stops = runs[0][1].bounds
    begins, ends = np.zeros((2, len(starts)), bool)
    begins[cut.beginning], ends[cut.ending] = True, True
    return Message(ALL, [transfers(run[0], starts[~(begins & ends)], stops[~(begins & ends)]) for run in runs])


def _scan(
    recursions: Sequence[Recursion], which: Sequence[slice], opening: Message, *reduced: Message
) -> list[Message]:
    """One message for each block. If the last block's transfer is left out, they hold no futures."""
    each = []
    for i, recursion in enumerate(recursions):
        chain = [block.pasts[i][segments] for block, segments in zip(reduced, which, strict=False)]
        pasts = scan(recursion, opening.pasts[i] if opening.pasts else recursion.first_pasts(len(chain[0])), chain)
        each.append(scan_back(recursion, pasts, chain) if len(chain) == len(which) else [(past,) for past in pasts])
    return [Message(segments, *zip(*both, strict=True)) for segments, *both in zip(which, *each, strict=True)]


class MessageGraph:
    """One graph over the blocks. `results[index]` is the list of `work`'s results, one for each recursion.

    Without `looks_ahead` no futures are passed. With `only_ends`, blocks in which no sequence ends
    are not finished. `openings` replaces the model's start, by column of blocks. `milestones` is that of an `Origin`.
    """

    def __init__(
        self,
        chains: SequencePlan,
        recursions: Sequence[Recursion],
        work: Work,
        *,
        looks_ahead: bool,
        only_ends: bool = False,
        openings: Callable[[Any, Index], TaskRef] | None = None,
    ) -> None:
        self.graph = chains.blocks.new_graph()
        self.results: dict[Index, TaskRef] = {}
        self.milestones: dict[Any, Any] = {}
        self._chains, self._work, self._looks_ahead, self._only_ends = chains, work, looks_ahead, only_ends
        self._recursions = add_constant(self.graph, "recursions", tuple(recursions))
        self._message_bytes = sum(message_bytes(recursion.model.n_states) for recursion in recursions)
        self._name = unique_name("finish")
        self._pasts = {i: [openings(self.graph, i[:-1])] if openings else [] for i in chains.cuts if i[-1] == 0}
        if chains.by_transfers:
            self._add_scans()
        else:
            for columns in chains.column_groups():
                self._add_sweeps(columns)

    def _add(self, name: str, index: Index, function: Callable[..., Any], *arguments: Any, gate: Any = ()) -> TaskRef:
        cut = self._chains.cuts[index]
        return self._chains.blocks.add_task(
            self.graph, name, index, function, cut, self._recursions, *arguments, read_after=gate
        )

    def _add_scans(self) -> None:
        name, scans = unique_name("transfer"), unique_name("scan")
        given: dict[Index, list[Any]] = {index: list(self._pasts.get(index, ())) for index in self._chains.cuts}
        gates: dict[Index, dict[TaskRef, None]] = {}
        for number, chain in enumerate(self._chains.crossings()):
            indices, which = zip(*chain, strict=True)
            reduced = [self._add(name, i, _transfers) for i in (indices if self._looks_ahead else indices[:-1])]
            self.milestones.update(dict.fromkeys(task.key for task in reduced))
            (opening,) = self._pasts.get(indices[0]) or [Message(ALL)]
            scanned = add_call(self.graph, (scans, number), _scan, self._recursions, which, opening, *reduced)
            for position, index in enumerate(indices):
                given[index].append(Task(None, getitem, scanned, position))
                gates.setdefault(self._chains.blocks.slab_of(index), {})[scanned] = None
        for index, cut in self._chains.cuts.items():
            if not self._only_ends or cut.has_ends:
                # A shared read waits for every scan that its blocks need, or it would be held for the last.
                gate = list(gates.get(self._chains.blocks.slab_of(index), ()))
                self.results[index] = self._add(self._name, index, _results, self._work, *given[index], gate=gate)

    def _add_forward(self, columns: Sequence[Index], times: range, after: Sequence[TaskRef] = ()) -> None:
        """Sweep `times`, but not before `after`. A shared read waits until the sweep is near it."""
        name = unique_name("forward")
        wait = [add_call(self.graph, unique_name("wait"), _nothing, *after)] if after else []
        for t in times:
            gate = [ref for c in columns for ref in self._pasts[*c, max(t - 1, times[0])]] + wait
            for column in columns:
                entering = self._pasts[*column, t] + wait
                self._pasts[*column, t + 1] = [self._add(name, (*column, t), _sweep, *entering, gate=gate)]
                if not after:
                    self.milestones[self._pasts[*column, t + 1][0].key] = None

    def _add_finishing(self, columns: Sequence[Index], times: range, handed: list[list[TaskRef]]) -> None:
        """Finish `times` in order. `handed` lists, by time, the messages that the columns hand on."""
        name = unique_name("finish")
        for t in times:
            gate = handed[-2] if len(handed) > 1 else [ref for c in columns for ref in self._pasts.get((*c, t), ())]
            onward = []
            for number, column in enumerate(columns):
                index = (*column, t)
                given = self._pasts.get(index, []) + ([handed[-1][number]] if handed else [])
                both = self._add(name, index, _finish, self._work, *given, gate=gate)
                self.results[index] = add_call(self.graph, (self._name, *index), getitem, both, 0)
                onward.append(add_call(self.graph, (f"message-{name}", *index), _onward, both, self._looks_ahead))
                self.milestones[onward[-1].key] = both.key
            handed.append(onward)

    def _add_sweeps(self, columns: Sequence[Index]) -> None:
        times = self._chains.times
        if self._looks_ahead or self._only_ends:
            self._add_forward(columns, times[:-1])
        if not self._looks_ahead:
            self._add_finishing(columns, times[-1:] if self._only_ends else times, [])
            return
        # If all the pasts would be too much to hold, keep every n-th, and work out the rest again.
        held = largest_cell(self._chains.blocks.plan.slabs[:-1]) * len(times) * self._message_bytes
        run = len(times) if held <= 2 * block_bytes() else math.ceil(math.sqrt(len(times)))
        handed: list[list[TaskRef]] = []
        for first in reversed(times[::run]):
            part = times[first : first + run]
            if handed:
                self._add_forward(columns, part[:-1], handed[-1])
            self._add_finishing(columns, part[::-1], handed)
