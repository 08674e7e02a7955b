"""The plan of a job: its sizes, blocks and memory, found without reading observations."""

import math
from typing import Any, NamedTuple

import dask.array as da
import xarray as xr

from bigmix.blocks.hmm.strategy import choose_strategy
from bigmix.blocks.plan import block_bytes, largest_cell, plan_rows
from bigmix.blocks.source import Source
from bigmix.jobs import spec
from bigmix.jobs.cluster import scheduling
from bigmix.jobs.fit_step import FitStep
from bigmix.jobs.preflight import check_score_before_fit, open_job
from bigmix.jobs.score_step import ScoreStep
from bigmix.models import HMM, Model
from bigmix.models.spec import ModelSpec
from bigmix.posterior.hmm.forward import is_mixing
from bigmix.posterior.outputs import NO_REQUEST, Request


class _Workload(NamedTuple):
    """What decides the cost of a job's passes."""

    source: Source
    subject: Model | ModelSpec
    n_classes: int
    request: Request
    """The outputs of the scoring step."""
    n_new: int | None = None
    """The length that an append would add, if it is known."""


def _workload_of(job: spec.Job, data: xr.Dataset, model: Model | None) -> _Workload:
    """Make the job's first step without running it, and describe its work. Making a step checks its options."""
    layout = job.keywords(spec.LayoutOptions)
    if job.fit:
        fitting = FitStep(data, layout, job.fit, job.model)
        problem = fitting.trainer.problem
        request = check_score_before_fit(job.score, fitting) if job.score else NO_REQUEST
        return _Workload(problem.observations.source, problem.subject, job.fit.size, request)

    assert job.score is not None
    assert model is not None
    scoring = ScoreStep(model.scorer, data, layout, job.score)
    n_new = scoring.appending.n_new if scoring.appending else None
    return _Workload(scoring.whole.source, model.scorer, model.n_components, scoring.request, n_new)


def _largest_chunk_bytes(source: Source) -> int:
    lazy_arrays = [array for array in source.arrays if isinstance(array, da.Array)]
    return max((math.prod(array.chunksize) * array.dtype.itemsize for array in lazy_arrays), default=0)


def _is_stepwise(subject: Model | ModelSpec) -> bool:
    """Tell whether an HMM's chain has a matrix for each step, or will have once it is fitted."""
    if isinstance(subject, ModelSpec):
        return bool(subject.covariate_spec.of_classes)
    return isinstance(subject, HMM) and subject.latent.constant_moves() is None


def _pass_plan(workload: _Workload, request: Request, method: str) -> dict[str, Any]:
    """Describe the blocks of one pass, and estimate its memory."""
    source = workload.source
    subject = workload.subject
    working_bytes_per_row = request.working_bytes_per_row(workload.n_classes, len(source.places.features))
    plan = plan_rows(source, working_bytes_per_row)
    blocks = plan.blocks

    chain_figures = {}
    if subject.kind == "hmm":
        may_mix = not isinstance(subject, HMM) or is_mixing(subject)
        strategy = choose_strategy(
            source, workload.n_classes, may_mix, request, method, is_stepwise=_is_stepwise(subject)
        )
        plan = strategy.plan
        blocks = strategy.sequences.grid
        chain_figures = {
            "strategy": "boundaries" if strategy.tries_boundaries else strategy.join,
            "n_reads": strategy.n_reads,
            "n_message_bytes": strategy.message_bytes,
        }

    held_bytes = largest_cell(plan.slabs) * source.bytes_per_row + largest_cell(blocks) * working_bytes_per_row
    # Values are held twice while they are decoded or encoded.
    memory = 2 * (held_bytes + _largest_chunk_bytes(source))
    if subject.kind == "hmm":
        memory += min(held_bytes, block_bytes())
    return {
        "n_blocks": math.prod(len(edges) - 1 for edges in blocks),
        "observations_per_block": largest_cell(blocks),
        "estimated_memory_bytes_per_thread": memory,
        **chain_figures,
    }


def _score_plan(options: spec.ScoreSection, workload: _Workload, data: xr.Dataset) -> dict[str, Any]:
    source = workload.source
    bytes_per_row = workload.request.result_bytes_per_row(workload.n_classes, len(source.places.features))
    plan = {
        "output": options.output,
        "variables": workload.request.names,
        "n_bytes": bytes_per_row * source.n_rows,
        **_pass_plan(workload, workload.request, options.method),
    }
    dim = options.append_along
    if dim:
        plan["to_append"] = {dim: data[dim].size if workload.n_new is None else workload.n_new}
    return plan


def plan_of(job: spec.Job) -> dict[str, Any]:
    """Check all that can be checked without reading observations, and give the plan."""
    job, data, model = open_job(job)
    # An existing cluster is checked, but no local one is started.
    with scheduling(job.cluster if job.cluster.workers is None else spec.Cluster()):
        workload = _workload_of(job, data, model)

    source = workload.source
    plan: dict[str, Any] = {"log_likelihood": None}
    plan["input"] = {
        "path": job.input,
        "sizes": dict(data.sizes),
        "n_features": len(source.places.features),
        "n_observations": source.n_rows,
        "n_bytes": sum(array.nbytes for array in source.arrays),
    }
    if job.fit:
        plan["fit"] = {"output": job.model, **_pass_plan(workload, NO_REQUEST, job.fit.method)}
    if job.score:
        plan["score"] = _score_plan(job.score, workload, data)
    if job.report is not None:
        plan["report"] = job.report
    return plan
