"""`bigmix simulate`."""

from functools import partial
from typing import Annotated

import typer

from bigmix.cli import flags
from bigmix.cli.display import show
from bigmix.cli.progress import progress
from bigmix.errors import BigmixError
from bigmix.jobs import spec

_DEFAULT_SIZE = "100000"
_SIZE_HELP = "A number of observations, or lengths such as time=100,lat=90."


def _lengths(flag: str, text: str) -> dict[str, int]:
    """Read `time=100,lat=90`. A bare number is the length of the dimension `observation`."""
    lengths = {}
    for item in text.split(","):
        if not item.strip():
            continue
        name, _, length = item.rpartition("=")
        dim = name.strip() or "observation"
        if dim in lengths:
            raise BigmixError(
                f"{flag} gives {dim!r} two lengths in {text!r}. Give one for each, as in time=100,lat=90."
            )
        try:
            lengths[dim] = int(length)
        except ValueError:
            raise BigmixError(f"{flag} takes a number, or lengths such as time=100,lat=90; not {text!r}.") from None
    return lengths


@flags.with_flags(cluster=(spec.Cluster,))
def simulate(
    output: flags.StoreOutput,
    model: Annotated[str | None, typer.Argument(help="A model file. Without one, a random Gaussian mixture.")] = None,
    size: Annotated[list[str] | None, typer.Option(help=_SIZE_HELP, show_default=_DEFAULT_SIZE)] = None,
    chunks: Annotated[list[str] | None, typer.Option(help="Chunk lengths, such as time=10.")] = None,
    masked: Annotated[float, typer.Option(min=0, max=1, help="The share of cells left blank at all times.")] = 0.0,
    n_components: Annotated[int, typer.Option("--n-components", "-k", min=1, help="Of the random mixture.")] = 3,
    n_features: Annotated[int, typer.Option(min=1, help="Of the random mixture.")] = 4,
    covariates: Annotated[str | None, typer.Option(help="An input that holds those that the model needs.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of every random choice.")] = 0,
    overwrite: flags.Overwrite = False,
    as_json: flags.Json = False,
    *,
    cluster: flags.Values,
) -> None:
    """Write simulated data, with its true labels."""
    from bigmix.api.model_files import load
    from bigmix.api.sample import sample
    from bigmix.jobs.cluster import scheduling
    from bigmix.jobs.simulation import random_mixture, with_blank_cells
    from bigmix.storage.lock import locked
    from bigmix.storage.results.plan import Content
    from bigmix.storage.results.target import Target
    from bigmix.storage.results.writer import Writer, open_result

    truth = load(model) if model else random_mixture(n_components, n_features, seed)
    data = sample(
        truth,
        covariates=open_result(covariates) if covariates else None,
        size=_lengths("--size", flags.joined(size or [_DEFAULT_SIZE])),
        chunks=_lengths("--chunks", flags.joined(chunks or [])),
        seed=seed,
    )
    if masked:
        data = with_blank_cells(data, masked, seed)

    target = Target.of(output, overwrite)
    with (
        locked(target.location) as confirm,
        scheduling(spec.checked(spec.Cluster, cluster)),
        progress() as show_progress,
    ):
        writer = Writer(target, confirm, partial(show_progress, "simulating"))
        writer.publish(target.format.plan(Content(data)))

    summary = {"log_likelihood": None, "variables": list(data.data_vars), "sizes": dict(data.sizes), "output": output}
    fitting = ["fit", truth.kind, output, "-k", str(truth.n_components), "-o", "model.nc"]
    show(summary, as_json, truth, then=fitting)
