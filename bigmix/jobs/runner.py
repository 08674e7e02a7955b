"""Running a job, or only checking it. The commands `fit` and `score` are jobs too."""

import math
import time
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import dask.array as da
import xarray as xr

from bigmix.api.model_files import load, open_model_file, save
from bigmix.api.scoring import outputs_to_store
from bigmix.api.select import select
from bigmix.blocks.hmm.strategy import choose_strategy
from bigmix.blocks.plan import block_bytes, largest_cell, plan_rows
from bigmix.blocks.source import Source
from bigmix.data.feature_source import require_kept
from bigmix.fitting.selection import Selection
from bigmix.groups.trainer import Progress
from bigmix.jobs import spec
from bigmix.jobs.cluster import scheduling
from bigmix.jobs.fit_step import FitStep, earlier_model, fitting_keywords
from bigmix.jobs.inputs import open_apart
from bigmix.jobs.score_step import ScoreStep
from bigmix.models import HMM, Model
from bigmix.models.spec import ModelSpec
from bigmix.posterior.hmm.forward import is_mixing
from bigmix.posterior.outputs import NO_REQUEST, Request
from bigmix.report.document import require_writable, write_report
from bigmix.storage.location import Location
from bigmix.storage.lock import locked
from bigmix.storage.model_file import require_model_path
from bigmix.storage.results.format import require_extensible
from bigmix.storage.results.target import Target
from bigmix.storage.results.writer import Writer, open_result
from bigmix.streaming.reading import growing_dim


class Report(Protocol):
    def __call__(self, text: str, done: int = 0, total: int | None = None, unit: str = "blocks", /) -> None: ...


class _Opened(NamedTuple):
    job: spec.Job
    """With its names as the input has them."""
    data: xr.Dataset
    model: Model | None
    """To score with, or to start from."""


def _open(job: spec.Job) -> _Opened:
    outputs = [Location.of(job.model)] * bool(job.fit)
    if job.score:
        outputs.append(Location.of(job.score.output))
        outputs[-1].require_apart(Location.of(job.model), "the model")
    if job.report is not None:
        outputs.append(Location.of(job.report))
        outputs[-1].require_apart(Location.of(job.model), "the model")
        if job.score:
            outputs[-1].require_apart(Location.of(job.score.output), "the scores")
    model = earlier_model(job.fit.start_from, Location.of(job.model)) if job.fit else load(job.model)
    job, data = open_apart(job, outputs, model)
    require_kept(data, (job.score and job.score.keep) or [])  # Before a fit, which may be long.
    if job.report is not None:
        require_writable(outputs[-1])
    return _Opened(job, data, model)


def _check_score_before_fit(options: spec.ScoreSection, fitting: FitStep) -> Request:
    """What can be checked with no model, so that a long fit is not followed by a refusal."""
    target = Target.of(options.output, options.overwrite)
    refusal = (
        f"This job would replace its model, and {target.location} already holds a result. Use overwrite to replace "
        "both, or leave out fit to score with the model as it is."
    )
    replace(target, overwrite=options.overwrite or not fitting.replaces_a_model).require_replaceable(
        None, lambda _: refusal
    )
    trainer, along = fitting.trainer, options.append_along
    kind = require_extensible(target.format) if along else target.format
    along_time = bool(along) and growing_dim(trainer.problem.observations, trainer.problem.kind, along).is_chain
    return outputs_to_store(trainer.problem.kind, options.outputs, kind, along_time)


def _report_fit(report: Report, fit: Any) -> None:
    if isinstance(fit, Progress):
        report("fitting", *fit, "groups")
    else:
        report(f"pass {fit.n_passes}: log-likelihood {fit.log_likelihood:,.2f}")


def run(job: spec.Job, report: Report, summary: dict[str, Any]) -> Model:
    """Do what is left of the job, and add to `summary` as each part ends."""
    job, data, model = _open(job)
    layout = job.keywords(spec.LayoutOptions)
    with ExitStack() as stack:
        model_lock = job.fit and stack.enter_context(locked(Location.of(job.model)))
        store_lock = job.score and stack.enter_context(locked(Location.of(job.score.output)))
        stack.enter_context(scheduling(job.cluster))
        summary["input"] = {"path": job.input, "sizes": dict(data.sizes)}
        if job.fit and model_lock:
            start = time.monotonic()
            fitting = FitStep(data, layout, job.fit, job.model, partial(_report_fit, report))
            if job.score:
                _check_score_before_fit(job.score, fitting)
            report("sampling, and choosing a start")
            model, done = fitting.run(model_lock)
            summary.update(_headline(done), fit={**done, "seconds": round(time.monotonic() - start, 3)})
        assert model is not None
        if job.score and store_lock:
            start, target = time.monotonic(), Target.of(job.score.output, job.score.overwrite)
            writer = Writer(target, store_lock, lambda done, total: report("scoring", done, total))
            writer.restore()
            done = (scoring := ScoreStep(model.scorer, data, layout, job.score)).run(writer)
            summary.update(_headline(done), score={**done, "seconds": round(time.monotonic() - start, 3)})
        if job.report is not None:
            report("writing the report")
            scores = open_result(job.score.output).assign_attrs(scoring.attributes) if job.score else None
            page, is_growing = Location.of(job.report), bool(job.score and job.score.append_along)
            written = write_report(open_model_file(job.model), scores, data, layout, page, is_growing)
            summary["report"] = written["output"]
    return model


def run_selection(
    options: spec.Select, output: str | None, cluster: spec.Cluster, report: Report
) -> tuple[Selection, dict[str, Any]]:
    target = None if output is None else Location.of(output)
    options, data = open_apart(options, [target] if target else [])
    keywords = {
        **options.keywords(spec.LayoutOptions),
        **options.keywords(spec.SelectOptions),
        **fitting_keywords(options, target, data),
    }
    if target:
        require_model_path(target)
    with locked(target) if target else nullcontext(), scheduling(cluster):
        report("sampling, and choosing starts")
        checkpoint = target.beside("checkpoint").url if target else None
        selection = select(
            data,
            options.n_components,
            callback=partial(_report_fit, report),
            checkpoint=checkpoint,
            **keywords,
        )
        if output:
            save(selection.best, output)
    return selection, {**selection.summary(), "output": output}


def _headline(done: dict[str, Any]) -> dict[str, Any]:
    return {key: done.get(key) for key in ("log_likelihood", "n_observations", "n_missing", "model_hash")}


def _blocks(source: Source, subject: Model | ModelSpec, size: int, request: Request, method: str) -> dict[str, Any]:
    cost = request.working_bytes_per_row(size, len(source.places.features))
    plan, of_hmm = plan_rows(source, cost), {}
    slab_rows, blocks = largest_cell(plan.slabs), plan.blocks
    if subject.kind == "hmm":
        strategy = choose_strategy(source, size, not isinstance(subject, HMM) or is_mixing(subject), request, method)
        slab_rows, blocks = largest_cell(strategy.plan.slabs), strategy.sequences.grid
        name = "boundaries" if strategy.tries_boundaries else strategy.join
        of_hmm = {"strategy": name, "n_reads": strategy.n_reads, "n_message_bytes": strategy.message_bytes}
    chunk = max(
        (math.prod(a.chunksize) * a.dtype.itemsize for a in source.arrays if isinstance(a, da.Array)), default=0
    )
    held = slab_rows * source.bytes_per_row + largest_cell(blocks) * cost
    return {
        "n_blocks": math.prod(len(edges) - 1 for edges in blocks),
        "observations_per_block": largest_cell(blocks),
        # Values are held twice while they are decoded or encoded.
        "estimated_memory_bytes_per_thread": 2 * (held + chunk) + (min(held, block_bytes()) if of_hmm else 0),
        **of_hmm,
    }


def dry_run(job: spec.Job) -> dict[str, Any]:
    """Check all that can be checked without reading observations, and give the plan."""
    job, data, model = _open(job)
    layout = job.keywords(spec.LayoutOptions)
    plan: dict[str, Any] = {"log_likelihood": None}
    appending = None
    with scheduling(job.cluster if job.cluster.workers is None else spec.Cluster()):
        if job.fit:
            fitting = FitStep(data, layout, job.fit, job.model)
            source, subject, size = (
                fitting.trainer.problem.observations.source,
                fitting.trainer.problem.subject,
                job.fit.size,
            )
            request = _check_score_before_fit(job.score, fitting) if job.score else NO_REQUEST
        else:
            assert job.score is not None
            assert model is not None
            scoring = ScoreStep(model.scorer, data, layout, job.score)
            source, subject, size = scoring.whole.source, model.scorer, model.n_components
            request = scoring.request
            appending = scoring.appending
    plan["input"] = {
        "path": job.input,
        "sizes": dict(data.sizes),
        "n_features": len(source.places.features) - ("the labels" in source.places.features),
        "n_observations": source.n_rows,
        "n_bytes": sum(array.nbytes for array in source.arrays),
    }
    if job.fit:
        plan["fit"] = {"output": job.model, **_blocks(source, subject, size, NO_REQUEST, job.fit.method)}
    if job.score:
        cost = request.result_bytes_per_row(size, plan["input"]["n_features"])
        sizes = {"variables": request.names, "n_bytes": cost * source.n_rows}
        plan["score"] = {
            "output": job.score.output,
            **sizes,
            **_blocks(source, subject, size, request, job.score.method),
        }
        if dim := job.score.append_along:
            plan["score"]["to_append"] = {dim: appending.n_new if appending else data[dim].size}
    if job.report is not None:
        plan["report"] = job.report
    return plan
