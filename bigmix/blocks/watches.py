"""Several watches on one source."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.source import Source, Watch


def with_watch(source: Source, watch: Watch) -> Source:
    """Add a watch to a source. One that it has already concludes first."""
    if source.watch is None:
        return replace(source, watch=watch)
    both = (source.watch, watch)
    return replace(source, watch=Watch(partial(_of_block, both), partial(_combine, both), partial(_conclude, both)))


def _of_block(watches: Sequence[Watch], block: Block) -> list[object]:
    return [watch.of_block(block) for watch in watches]


def _combine(watches: Sequence[Watch], *parts: Sequence[object]) -> list[object]:
    return [watch.combine(*results) for watch, *results in zip(watches, *parts, strict=True)]


def _conclude(watches: Sequence[Watch], blocks: Blocks, results: Sequence[object]) -> None:
    for watch, result in zip(watches, results, strict=True):
        watch.conclude(blocks, result)
