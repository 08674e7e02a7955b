"""A mixture over all blocks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import dask.array as da

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import add_constant, add_each, add_tree, compute, lazy_output, unique_name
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
        self._source, self._n_components = source, n_components
        self.state: dict[str, bool] = {}

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(self._source, plan_rows(self._source, NO_REQUEST.working_bytes_per_row(self._n_components, 0)))

    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        graph, name = self.blocks.new_graph(), unique_name("totals")
        shared = add_constant(graph, "models", tuple(models))
        partial = [self.blocks.add_task(graph, name, i, _block_totals, shared, learn) for i in self.blocks.regions]
        return compute(graph, add_tree(graph, partial, add_each))

    def scores(self, model: Any, request: Request) -> dict[str, da.Array]:
        cost = request.working_bytes_per_row(model.n_components, model.emission.n_features)
        blocks = Blocks(self._source, plan_rows(self._source, cost))
        graph, name = blocks.new_graph(), unique_name("score")
        shared = add_constant(graph, "model", model)
        tasks = {i: blocks.add_task(graph, name, i, _block_scores, shared, request) for i in blocks.regions}
        chunks = [sizes(edges) for edges in blocks.plan.blocks]
        return {output.name: lazy_output(graph, tasks, output, chunks, model) for output in request}
