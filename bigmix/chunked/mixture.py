"""A mixture over all blocks."""

from collections.abc import Sequence

import dask.array as da

from bigmix.chunked.blocks import Block, Blocks, unique_name
from bigmix.chunked.graphs import add_constant, add_each, add_tree, compute, lazy_item
from bigmix.chunked.plan import plan_rows, sizes
from bigmix.chunked.source import Source
from bigmix.emissions.base import Statistics
from bigmix.inference import mixture
from bigmix.inference.imputation import imputed
from bigmix.inference.outputs import IMPUTED, OUTPUTS
from bigmix.kernels.memory import Array
from bigmix.models import Mixture


def _block_totals(block: Block, models: Sequence[Mixture], learn: bool) -> list[Statistics]:
    rows = block.rows(models[0].emission.vocabularies)
    return [mixture.totals(model, rows, learn) for model in models]


class MixturePasses:
    """Each call is one read of the data, and gives the totals of every model."""

    def __init__(self, source: Source, n_components: int) -> None:
        # A pass keeps nothing per row; a byte per component stands for its share of the time.
        self.blocks = Blocks(source, plan_rows(source, n_components))
        self.memory: dict[str, bool] = {}

    def __call__(self, models: Sequence[Mixture], learn: bool) -> list[Statistics]:
        graph, name = self.blocks.new_graph(), unique_name("totals")
        shared = add_constant(graph, "models", tuple(models))
        partial = [self.blocks.add_task(graph, name, i, _block_totals, shared, learn) for i in self.blocks.regions]
        return compute(graph, add_tree(graph, partial, add_each))


def _block_scores(block: Block, model: Mixture, outputs: Sequence[str]) -> dict[str, Array]:
    rows = block.rows(model.emission.vocabularies)
    results = mixture.scores(model, rows, ["responsibility"] if IMPUTED in outputs else outputs)
    if IMPUTED in outputs:
        results = {IMPUTED: imputed(model.emission, rows, results["responsibility"])}
    return {name: values.reshape(block.shape + values.shape[1:]) for name, values in results.items()}


def mixture_scores(model: Mixture, source: Source, outputs: Sequence[str]) -> dict[str, da.Array]:
    cost = sum(OUTPUTS[name].bytes_per_row(model.n_components, model.emission.n_features) for name in outputs)
    blocks = Blocks(source, plan_rows(source, max(cost, model.n_components)))
    graph, name = blocks.new_graph(), unique_name("score")
    shared = add_constant(graph, "model", model)
    tasks = {i: blocks.add_task(graph, name, i, _block_scores, shared, tuple(outputs)) for i in blocks.regions}
    chunks = [sizes(edges) for edges in blocks.plan.blocks]
    extra = {"class": [(model.n_components,)], "feature": [(model.emission.n_features,)], "observation": []}
    return {
        name: lazy_item(graph, tasks, name, chunks + extra[OUTPUTS[name].per], OUTPUTS[name].dtype) for name in outputs
    }
