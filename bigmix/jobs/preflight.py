"""What a job checks before it does any work. A dry run makes the same checks."""

from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from bigmix.api.model_files import load
from bigmix.api.scoring import outputs_to_store
from bigmix.data.feature_source import require_kept
from bigmix.jobs import spec
from bigmix.jobs.fit_step import FitStep, earlier_model
from bigmix.jobs.inputs import open_apart
from bigmix.models import Model
from bigmix.posterior.outputs import Request
from bigmix.report.document import require_writable
from bigmix.storage.location import Location
from bigmix.storage.results.format import require_extensible
from bigmix.storage.results.target import Target
from bigmix.streaming.reading import growing_dim


class OpenedJob(NamedTuple):
    job: spec.Job
    """The job, with its names as the input has them."""
    data: xr.Dataset
    model: Model | None
    """The model to score with, or to start from."""


def _separate_outputs(job: spec.Job) -> list[Location]:
    """List what the job writes, and refuse an output that would replace the model or the scores."""
    model = Location.of(job.model)
    outputs = []
    if job.fit:
        outputs.append(model)
    if job.score:
        scores = Location.of(job.score.output)
        scores.require_apart(model, "the model")
        outputs.append(scores)
    if job.report is not None:
        page = Location.of(job.report)
        page.require_apart(model, "the model")
        if job.score:
            page.require_apart(scores, "the scores")
        outputs.append(page)
    return outputs


def open_job(job: spec.Job) -> OpenedJob:
    """Open a job's input and model, and check its paths and names before a fit, which may be long."""
    outputs = _separate_outputs(job)
    model = earlier_model(job.fit.start_from, Location.of(job.model)) if job.fit else load(job.model)
    job, data = open_apart(job, outputs, model)
    require_kept(data, job.kept_variables)
    if job.report is not None:
        require_writable(Location.of(job.report))
    return OpenedJob(job, data, model)


def check_score_before_fit(options: spec.ScoreSection, fitting: FitStep) -> Request:
    """Check what needs no model, so that a long fit is not followed by a refusal. Give the outputs to compute."""
    # If the fit replaces no model, an earlier result may be this job's own. The scoring step decides that.
    may_hold_a_result = options.overwrite or not fitting.replaces_a_model
    target = replace(Target.of(options.output, options.overwrite), overwrite=may_hold_a_result)
    refusal = (
        f"This job would replace its model, and {target.location} already holds a result. Use overwrite to replace "
        "both, or leave out fit to score with the model as it is."
    )
    target.require_replaceable(None, lambda _: refusal)

    problem = fitting.trainer.problem
    if not options.append_along:
        return outputs_to_store(problem.kind, options.outputs, target.format, False)
    extensible_format = require_extensible(target.format)
    grows_in_time = growing_dim(problem.observations, problem.kind, options.append_along).is_chain
    return outputs_to_store(problem.kind, options.outputs, extensible_format, grows_in_time)
