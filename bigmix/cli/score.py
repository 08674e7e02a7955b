"""`bigmix score`."""

from typing import Annotated

import typer

from bigmix.cli import options as o
from bigmix.cli.display import progress, show
from bigmix.errors import BigmixError
from bigmix.jobs.cluster import scheduling
from bigmix.labelled import scoring
from bigmix.models.outputs import chosen_outputs
from bigmix.storage.inputs import open_input
from bigmix.storage.location import Location
from bigmix.storage.model_file import load
from bigmix.storage.writer import publish


def score(
    model: o.ModelPath,
    input: o.Input,
    output: o.StoreOutput,
    outputs: Annotated[str | None, typer.Option(help="The result variables, as a,b.")] = None,
    overwrite: o.Overwrite = False,
    variables: o.Variables = None,
    feature_dim: o.FeatureDim = None,
    time: o.Time = None,
    sequence: o.Sequence = None,
    method: o.Method = "scaled",
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Score data with a model, and write the results to Zarr."""
    target, fitted = Location.of(output), load(model)
    if target.overlaps(Location.of(input)):
        raise BigmixError(f"The output {target} would replace or change the input. Choose another path.")
    names = list(chosen_outputs(fitted, o.names(outputs)))
    with scheduling(workers, scheduler), progress() as report:
        results = scoring.score(
            fitted,
            open_input(input),
            outputs=[*names, "log_density"],
            variables=o.names(variables),
            feature_dim=feature_dim,
            time=time,
            sequence=sequence,
            method=method,
        )
        summary = publish(
            results[names],
            target,
            overwrite=overwrite,
            tally_only=None if "log_density" in names else results["log_density"],
            progress=lambda done, total: report("scoring", done, total),
        )
    show({**summary, "variables": names, "sizes": dict(results[names].sizes), "output": output}, as_json)
