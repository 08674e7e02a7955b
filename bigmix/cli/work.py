"""The commands that run a job: `fit`, `score`, `run`, `ingest` and `select`."""

import datetime
import gc
import importlib
from functools import cache, partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from bigmix.cli import flags
from bigmix.cli.display import show
from bigmix.cli.flags import Values, with_flags
from bigmix.cli.progress import progress
from bigmix.jobs import spec
from bigmix.redaction import redacted_url

if TYPE_CHECKING:
    from bigmix.models import Model

DATA = (spec.LayoutOptions, spec.ReadingOptions)


def _stem(path: str) -> str:
    """Give the stem for a suggested output's name, which must hold no part of a URL's query."""
    return PurePosixPath(redacted_url(path)).stem


def _scoring(model: str, input: str) -> list[str]:
    """Give the command that scores what was fitted. The model remembers its layout and how its files are read."""
    return ["score", model, input, "-o", f"{_stem(model)}-scores.zarr"]


def _reporting(model: str, scores: str) -> list[str]:
    """Give the command that reports on scores. None is suggested for CSV, which does not record its model."""
    if scores.lower().endswith(".csv"):
        return []
    return ["report", model, scores, "-o", f"{_stem(model)}.html"]


@cache
def _load_libraries() -> None:
    """Import what a job needs, and keep it from the garbage collector.

    The modules live until the process ends. Searching them for garbage would take a quarter of a small job's time.
    """
    gc.disable()
    try:
        importlib.import_module("bigmix.jobs.runner")
        gc.freeze()
    finally:
        gc.enable()


def _run_job(job: Values, summary: Values) -> "Model":
    """Check and run a job that flags describe, and fill in its summary."""
    _load_libraries()
    from bigmix.jobs import runner

    with progress() as show_progress:
        return runner.run(spec.checked(spec.Job, job), show_progress, summary)


def _fit(job: Values, as_json: bool) -> None:
    summary: Values = {}
    model = _run_job(job, summary)
    show(summary["fit"], as_json, model, then=_scoring(job["model"], job["input"]))


@with_flags(data=DATA, fit=(spec.StartOptions, spec.FitOptions, spec.InferenceOptions), cluster=(spec.Cluster,))
def fit_mixture(
    input: flags.Input,
    n_components: Annotated[int, Option("--n-components", "-k", help="The number of components.")],
    output: flags.ModelOutput,
    *,
    as_json: flags.Json = False,
    data: Values,
    fit: Values,
    cluster: Values,
) -> None:
    """Fit a mixture by EM."""
    fit = {**fit, "kind": "mixture", "n_components": n_components}
    _fit({**data, "input": input, "model": output, "fit": fit, "cluster": cluster}, as_json)


@with_flags(
    data=DATA,
    fit=(spec.StartOptions, spec.FitOptions, spec.ChainOptions, spec.InferenceOptions),
    cluster=(spec.Cluster,),
)
def fit_hmm(
    input: flags.Input,
    n_states: Annotated[int, Option("--n-states", "-k", help="The number of states.")],
    output: flags.ModelOutput,
    *,
    as_json: flags.Json = False,
    data: Values,
    fit: Values,
    cluster: Values,
) -> None:
    """Fit a hidden Markov model by Baum-Welch."""
    fit = {**fit, "kind": "hmm", "n_states": n_states}
    _fit({**data, "input": input, "model": output, "fit": fit, "cluster": cluster}, as_json)


@with_flags(data=DATA, options=(spec.ScoreOptions,), cluster=(spec.Cluster,))
def score(
    model: flags.ModelPath,
    input: flags.Input,
    output: flags.StoreOutput,
    *,
    as_json: flags.Json = False,
    data: Values,
    options: Values,
    cluster: Values,
) -> None:
    """Score data with a model, and write the results."""
    job = {**data, "input": input, "model": model, "score": {**options, "output": output}, "cluster": cluster}
    summary: Values = {}
    _run_job(job, summary)
    show(summary["score"], as_json, then=_reporting(model, output))


def run(
    job_file: Annotated[str, Argument(metavar="JOB", help="A YAML job file.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and print the plan; write nothing.")] = False,
    date: Annotated[
        datetime.datetime | None, Option(formats=["%Y-%m-%d"], help="The run's date; by default today, in UTC.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Run a job file. Whatever stops it, the same command finishes the work."""
    _load_libraries()
    from bigmix.jobs import runner
    from bigmix.jobs.job_file import read_job
    from bigmix.jobs.outcome import recorded, records_folder

    moment = date or datetime.datetime.now(datetime.UTC)
    job = read_job(job_file, moment.date())
    if dry_run:
        from bigmix.jobs.dry_run import plan_of

        show(plan_of(job), as_json)
        return

    with recorded(records_folder(job), job.model_dump(exclude_defaults=True)) as record, progress() as show_progress:
        model = runner.run(job, show_progress, record)
    brief = {key: record.get(key) for key in ("input", "fit", "score", "report", "record")}
    show(record if as_json else brief, as_json, model)


@with_flags(options=(spec.IngestOptions, spec.ReadingOptions))
def ingest(input: flags.Input, output: flags.StoreOutput, *, as_json: flags.Json = False, options: Values) -> None:
    """Convert any input to well-chunked Zarr, sorting a long table on the way."""
    from bigmix.jobs import ingest as ingesting
    from bigmix.storage.lock import locked
    from bigmix.storage.results.target import Target
    from bigmix.storage.results.writer import Writer

    checked = spec.checked(spec.Ingest, {**options, "input": input, "output": output})
    target = Target.of(output, checked.overwrite)
    with locked(target.location) as confirm, progress() as show_progress:
        show_progress("reading")
        writer = Writer(target, confirm, partial(show_progress, "writing"))
        summary = ingesting.ingest(checked, writer)
    show(summary, as_json)


@with_flags(options=(*DATA, spec.SelectOptions, spec.FitOptions, spec.ChainOptions), cluster=(spec.Cluster,))
def select(
    input: flags.Input,
    n_components: Annotated[list[str], Option("--n-components", "-k", help="The sizes to compare, as 1-6 or 2,4,8.")],
    output: Annotated[str | None, Option("--output", "-o", help="The file for the best model.")] = None,
    *,
    as_json: flags.Json = False,
    options: Values,
    cluster: Values,
) -> None:
    """Compare sizes and covariance types, sharing each read of the data."""
    _load_libraries()
    from bigmix.jobs import runner

    checked = spec.checked(spec.Select, {**options, "input": input, "n_components": flags.joined(n_components)})
    cluster_options = spec.checked(spec.Cluster, cluster)
    with progress() as show_progress:
        selection = runner.run_selection(checked, output, cluster_options, show_progress)
    summary = {**selection.summary(), "output": output}
    show(summary, as_json, selection, then=_scoring(output, input) if output else ())
