"""A mixture over all blocks."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import dask.array as da

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import add_by_model, add_constant, lazy_output, unique_name
from bigmix.blocks.plan import plan_rows, sizes
from bigmix.blocks.source import Source
from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Array
from bigmix.models import Mixture
from bigmix.posterior.executor import Executor, InMemoryMixture
from bigmix.posterior.outputs import NO_REQUEST, Request


def _block_totals(block: Block, models: Sequence[Mixture], learn: bool) -> list[Statistics]:
    return InMemoryMixture(block.rows(models[0].emission.vocabularies)).totals(models, learn)


def _block_scores(block: Block, model: Mixture, request: Request) -> dict[str, Array]:
    return InMemoryMixture(block.rows(model.emission.vocabularies)).scores(model, request)


class MixtureExecutor(Executor):
    def __init__(self, source: Source, n_components: int) -> None:
        self._source = source
        self._n_components = n_components
        self.state: dict[str, bool] = {}
        """What a checkpoint keeps of an executor. It stays empty here, since no pass depends on an earlier one."""

    @cached_property
    def blocks(self) -> Blocks:
        """The blocks of a fit, whose tasks give only sums."""
        working_bytes = NO_REQUEST.working_bytes_per_row(self._n_components, 0)
        return Blocks(self._source, plan_rows(self._source, working_bytes))

    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        return self.blocks.map_reduce("totals", partial(_block_totals, models=tuple(models), learn=learn), add_by_model)

    def scores(self, model: Any, request: Request) -> dict[str, da.Array]:
        working_bytes = request.working_bytes_per_row(model.n_components, model.emission.n_features)
        blocks = Blocks(self._source, plan_rows(self._source, working_bytes))

        graph = blocks.new_graph()
        name = unique_name("score")
        shared_model = add_constant(graph, "model", model)
        tasks = {
            index: blocks.add_task(graph, name, index, _block_scores, shared_model, request) for index in blocks.regions
        }

        chunks = [sizes(edges) for edges in blocks.plan.blocks]
        return {output.name: lazy_output(graph, tasks, output, chunks, model) for output in request}
