"""An E-step's blocks joined at their boundaries, with one read and no messages."""

from collections import defaultdict
from collections.abc import Sequence

from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import Index, add_by_model, add_call, add_constant, add_tree, unique_name
from bigmix.blocks.hmm.plan import SequenceBlock, SequencePlan
from bigmix.emissions.base import Statistics
from bigmix.posterior.hmm.boundaries import PartialEStep, joined, partial_e_step
from bigmix.posterior.hmm.forward import Recursions

# It is small, since partial E-steps wait in memory with the rows of their halos.
_FAN_IN = 4


def _partial_e_step(data: Block, block: SequenceBlock, models: Sequence[Recursions]) -> PartialEStep | None:
    return partial_e_step(models, data.rows(models[0].model.emission.vocabularies), block.segments)


def _totals_of(column: PartialEStep | None) -> list[Statistics] | None:
    return None if column is None else column.totals


def _add_unless_failed(*parts: list[Statistics] | None) -> list[Statistics] | None:
    finished = [part for part in parts if part is not None]
    return add_by_model(*finished) if len(finished) == len(parts) else None


def totals_by_boundaries(
    blocks: Blocks, sequences: SequencePlan, models: Sequence[Recursions]
) -> list[Statistics] | None:
    """Compute each model's E-step. It gives None if some burn-in did not converge."""
    graph = blocks.new_graph()
    name = unique_name("interior")
    shared_models = add_constant(graph, "models", tuple(models))

    columns: dict[Index, list[TaskRef]] = defaultdict(list)
    for index, block in sequences.blocks.items():
        columns[index[:-1]].append(blocks.add_task(graph, name, index, _partial_e_step, block, shared_models))

    totals = []
    for number, column in enumerate(columns.values()):
        whole = add_tree(graph, column, joined, shared_models, fan_in=_FAN_IN)
        totals.append(add_call(graph, (f"totals-{name}", number), _totals_of, whole))
    return blocks.compute(graph, add_tree(graph, totals, _add_unless_failed))
