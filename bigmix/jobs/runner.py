"""Running a job. The commands `fit` and `score` are jobs too."""

import time
from contextlib import ExitStack
from functools import partial
from typing import Any, Protocol

import xarray as xr

from bigmix.api.model_files import open_model_file, save
from bigmix.api.select import select
from bigmix.em.fit import Fit
from bigmix.fitting.selection import Selection
from bigmix.groups.trainer import Progress
from bigmix.jobs import spec
from bigmix.jobs.cluster import scheduling
from bigmix.jobs.fit_step import FitStep, fitting_keywords
from bigmix.jobs.inputs import open_apart
from bigmix.jobs.preflight import check_score_before_fit, open_job
from bigmix.jobs.score_step import ScoreStep
from bigmix.models import Model
from bigmix.report.document import write_report
from bigmix.storage.location import Location
from bigmix.storage.lock import Confirm, locked
from bigmix.storage.model_file import require_model_path
from bigmix.storage.results.target import Target
from bigmix.storage.results.writer import Writer, open_result

_HEADLINE = ("log_likelihood", "n_observations", "n_missing", "model_hash")


class ShowProgress(Protocol):
    """Tells the user what is being done, and how much of it."""

    def __call__(self, text: str, done: int = 0, total: int | None = None, unit: str = "blocks", /) -> None: ...


def _show_fit(show_progress: ShowProgress, state: Fit | Progress) -> None:
    if isinstance(state, Progress):
        show_progress("fitting", state.n_done, state.n_groups, "groups")
    else:
        show_progress(f"pass {state.n_passes}: log-likelihood {state.log_likelihood:,.2f}")


class _JobRun:
    """The steps of one run. Each adds to the summary as it ends, so that a failed run's record tells how far it got."""

    def __init__(self, job: spec.Job, data: xr.Dataset, show_progress: ShowProgress, summary: dict[str, Any]) -> None:
        self._job = job
        self._data = data
        self._layout = job.keywords(spec.LayoutOptions)
        self._show_progress = show_progress
        self._summary = summary
        self._score_attributes: dict[str, Any] = {}

    def _record(self, step: str, figures: dict[str, Any], started: float) -> None:
        """Add a step's figures. The main ones of the latest step also stand at the top."""
        self._summary.update({key: figures.get(key) for key in _HEADLINE})
        self._summary[step] = {**figures, "seconds": round(time.monotonic() - started, 3)}

    def fit(self, options: spec.FitSection, confirm: Confirm) -> Model:
        started = time.monotonic()
        fitting = FitStep(self._data, self._layout, options, self._job.model, partial(_show_fit, self._show_progress))
        if self._job.score:
            check_score_before_fit(self._job.score, fitting)

        self._show_progress("sampling, and choosing a start")
        model, figures = fitting.run(confirm)
        self._record("fit", figures, started)
        return model

    def score(self, model: Model, options: spec.ScoreSection, confirm: Confirm) -> None:
        started = time.monotonic()
        target = Target.of(options.output, options.overwrite)
        writer = Writer(target, confirm, partial(self._show_progress, "scoring"))
        writer.restore()

        scoring = ScoreStep(model.scorer, self._data, self._layout, options)
        self._record("score", scoring.run(writer), started)
        self._score_attributes = scoring.attributes

    def report(self, path: str) -> None:
        self._show_progress("writing the report")
        scores = None
        is_growing = False
        if self._job.score:
            # Not every format stores the attributes.
            scores = open_result(self._job.score.output).assign_attrs(self._score_attributes)
            is_growing = bool(self._job.score.append_along)

        file = open_model_file(self._job.model)
        figures = write_report(file, scores, self._data, self._layout, Location.of(path), is_growing)
        self._summary["report"] = figures["output"]


def run(job: spec.Job, show_progress: ShowProgress, summary: dict[str, Any]) -> Model:
    """Do what is left of the job, and add to `summary` as each part ends."""
    job, data, model = open_job(job)
    steps = _JobRun(job, data, show_progress, summary)
    with ExitStack() as stack:
        # Both locks come first, so that a busy output is known before a cluster starts or a fit is made.
        if job.fit:
            model_lock = stack.enter_context(locked(Location.of(job.model)))
        if job.score:
            scores_lock = stack.enter_context(locked(Location.of(job.score.output)))
        stack.enter_context(scheduling(job.cluster))

        summary["input"] = {"path": job.input, "sizes": dict(data.sizes)}
        if job.fit:
            model = steps.fit(job.fit, model_lock)
        assert model is not None
        if job.score:
            steps.score(model, job.score, scores_lock)
        if job.report is not None:
            steps.report(job.report)
    return model


def run_selection(
    options: spec.Select, output: str | None, cluster: spec.Cluster, show_progress: ShowProgress
) -> Selection:
    """Compare the candidates, and save the best if there is an output."""
    target = None if output is None else Location.of(output)
    options, data = open_apart(options, [target] if target else [])
    keywords = {
        **options.keywords(spec.LayoutOptions),
        **options.keywords(spec.SelectOptions),
        **fitting_keywords(options, target, data),
    }

    with ExitStack() as stack:
        checkpoint = None
        if target:
            require_model_path(target)
            stack.enter_context(locked(target))
            checkpoint = target.beside("checkpoint").url
        stack.enter_context(scheduling(cluster))

        show_progress("sampling, and choosing starts")
        callback = partial(_show_fit, show_progress)
        selection = select(data, options.n_components, callback=callback, checkpoint=checkpoint, **keywords)
        if output:
            save(selection.best, output)
    return selection
