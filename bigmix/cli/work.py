"""`bigmix fit`, `score` and `run`: three ways to describe a job."""

import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any

from typer import Argument, Option

from bigmix.cli import flags
from bigmix.cli.display import show
from bigmix.cli.flags import with_flags
from bigmix.cli.progress import progress
from bigmix.jobs import spec
from bigmix.redaction import redacted_url

Values = dict[str, Any]
DATA = (spec.LayoutOptions, spec.ReadingOptions)


def _stem(path: str) -> str:
    """For the name of a suggested output, into which no part of a query may get."""
    return PurePosixPath(redacted_url(path)).stem


def _scoring(model: str, input: str) -> list[str]:
    """The command that scores what was fitted. The model remembers its layout and how its files are read."""
    return ["score", model, input, "-o", f"{_stem(model)}-scores.zarr"]


def _do(values: Values, part: str, as_json: bool) -> None:
    from bigmix.jobs import runner

    summary: Values = {}
    with progress() as report:
        model = runner.run(spec.checked(spec.Job, values), report, summary)
    if part == "fit":
        show(summary[part], as_json, model, _scoring(values["model"], values["input"]))
    else:
        path, scores = values["model"], values["score"]["output"]
        then = ["report", path, scores, "-o", f"{_stem(path)}.html"]
        show(summary[part], as_json, then=[] if scores.endswith(".csv") else then)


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
    _do({**data, "input": input, "model": output, "fit": fit, "cluster": cluster}, "fit", as_json)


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
    _do({**data, "input": input, "model": output, "fit": fit, "cluster": cluster}, "fit", as_json)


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
    _do(
        {**data, "input": input, "model": model, "score": {**options, "output": output}, "cluster": cluster},
        "score",
        as_json,
    )


def run(
    job_file: Annotated[str, Argument(metavar="JOB", help="A YAML job file.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Check everything and print the plan; write nothing.")] = False,
    date: Annotated[
        datetime.datetime | None, Option(formats=["%Y-%m-%d"], help="The run's date; by default today, in UTC.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Run a job file. Whatever stops it, the same command finishes the work."""
    from bigmix.jobs import runner
    from bigmix.jobs.job_file import read_job
    from bigmix.jobs.outcome import recorded
    from bigmix.storage.location import Location

    job = read_job(job_file, (date or datetime.datetime.now(datetime.UTC)).date())
    if dry_run:
        show(runner.dry_run(job), as_json)
        return
    folder = (
        Location.of(job.records)
        if job.records
        else Location.of(job.score.output if job.score else job.model).parent / "runs"
    )
    with recorded(folder, job.model_dump(exclude_defaults=True)) as record, progress() as report:
        model = runner.run(job, report, record)
    shown = record if as_json else {key: record.get(key) for key in ("input", "fit", "score", "report", "record")}
    show(shown, as_json, model)


@with_flags(options=(spec.IngestOptions, spec.ReadingOptions))
def ingest(input: flags.Input, output: flags.StoreOutput, *, as_json: flags.Json = False, options: Values) -> None:
    """Convert any input to well-chunked Zarr, sorting a long table on the way."""
    from bigmix.jobs import ingest as ingesting
    from bigmix.storage.lock import locked
    from bigmix.storage.results.target import Target
    from bigmix.storage.results.writer import Writer

    checked = spec.checked(spec.Ingest, {**options, "input": input, "output": output})
    target = Target.of(output, checked.overwrite)
    with locked(target.location) as confirm, progress() as report:
        report("reading")
        summary = ingesting.ingest(checked, Writer(target, confirm, lambda done, total: report("writing", done, total)))
    show(summary, as_json)


@with_flags(options=(*DATA, spec.SelectOptions, spec.FitOptions, spec.ChainOptions), cluster=(spec.Cluster,))
def select(
    input: flags.Input,
    n_components: Annotated[str, Option("--n-components", "-k", help="The sizes to compare, as 1-6 or 2,4,8.")],
    output: Annotated[str | None, Option("--output", "-o", help="The file for the best model.")] = None,
    *,
    as_json: flags.Json = False,
    options: Values,
    cluster: Values,
) -> None:
    """Compare sizes and covariance types, sharing each read of the data."""
    from bigmix.jobs import runner

    checked = spec.checked(spec.Select, {**options, "input": input, "n_components": n_components})
    with progress() as report:
        selection, summary = runner.run_selection(checked, output, spec.checked(spec.Cluster, cluster), report)
    show(summary, as_json, selection, _scoring(output, input) if output else ())
