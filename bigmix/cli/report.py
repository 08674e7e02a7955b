"""`bigmix report`."""

from typing import Annotated

from typer import Argument, Option

from bigmix.cli import flags
from bigmix.cli.display import show
from bigmix.errors import BigmixError
from bigmix.jobs import spec


@flags.with_flags(options=(spec.LayoutOptions, spec.ReadingOptions), cluster=(spec.Cluster,))
def report(
    model: flags.ModelPath,
    output: Annotated[str, Option("--output", "-o", help="The HTML file to write.")],
    scores: Annotated[str | None, Argument(metavar="[SCORES]", help="A result of this model.")] = None,
    named_scores: Annotated[str | None, Option("--scores", help="The same as SCORES.")] = None,
    input: Annotated[str | None, Option("--input", help="The data, to draw a sample and a series of.")] = None,
    as_json: flags.Json = False,
    *,
    options: flags.Values,
    cluster: flags.Values,
) -> None:
    """Write one self-contained HTML page about a model and its scores."""
    from bigmix.api.model_files import open_model_file
    from bigmix.jobs.cluster import scheduling
    from bigmix.jobs.inputs import open_apart
    from bigmix.report.document import require_writable, write_report
    from bigmix.storage.location import Location
    from bigmix.storage.results.writer import open_result

    if scores is not None and named_scores is not None:
        raise BigmixError("The scores are given twice. Give either SCORES or --scores.")
    scores_path = named_scores if scores is None else scores

    target = Location.of(output)
    target.require_apart(Location.of(model), "the model")
    if scores_path is not None:
        target.require_apart(Location.of(scores_path), "the scores")

    file = open_model_file(model)
    data = None
    layout = {}
    if input is not None:
        input_options = spec.checked(spec.Input, {**options, "input": input})
        input_options, data = open_apart(input_options, [target], file.model)
        layout = input_options.keywords(spec.LayoutOptions)

    require_writable(target)
    results = None if scores_path is None else open_result(scores_path)
    with scheduling(spec.checked(spec.Cluster, cluster)):
        summary = write_report(file, results, data, layout, target)
    show(summary, as_json)
