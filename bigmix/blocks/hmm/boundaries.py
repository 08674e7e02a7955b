"""An E-step's blocks joined at their boundaries, with one read and no messages."""

from collections.abc import Sequence

from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import Index, add_call, add_constant, add_each, add_tree, compute, unique_name
from bigmix.blocks.hmm.plan import SequenceBlock, SequencePlan
from bigmix.emissions.base import Statistics
from bigmix.posterior.hmm.boundaries import PartialEStep, joined, partial_e_step
from bigmix.posterior.hmm.forward import Recursions

Totals = list[Statistics] | None


def _of_block(data: Block, block: SequenceBlock, models: Sequence[Recursions]) -> PartialEStep | None:
    return partial_e_step(models, data.rows(models[0].model.emission.vocabularies), block.segments)


def _totals_of(column: PartialEStep | None) -> Totals:
    return None if column is None else column.totals


def _add_all(*parts: Totals) -> Totals:
    return None if any(part is None for part in parts) else add_each(*parts)  # type: ignore[arg-type]


def totals_by_boundaries(blocks: Blocks, sequences: SequencePlan, models: Sequence[Recursions]) -> Totals:
    """None if some burn-in did not converge."""
    graph, name = blocks.new_graph(), unique_name("interior")
    shared = add_constant(graph, "models", tuple(models))
    columns: dict[Index, list[TaskRef]] = {}
    for index, block in sequences.blocks.items():
        columns.setdefault(index[:-1], []).append(blocks.add_task(graph, name, index, _of_block, block, shared))
    # A small fan-in, since partial E-steps wait in memory with the rows of their halos.
    whole = [add_tree(graph, column, joined, shared, fan_in=4) for column in columns.values()]
    totals = [add_call(graph, (f"totals-{name}", i), _totals_of, column) for i, column in enumerate(whole)]
    return compute(graph, add_tree(graph, totals, _add_all))
