"""`bigmix fit`."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from bigmix.cli import options as o
from bigmix.cli.display import progress, show
from bigmix.errors import BigmixError
from bigmix.fitting.em import DEFAULT_MAX_ITER, DEFAULT_TOL
from bigmix.fitting.fit import Fit
from bigmix.jobs.cluster import scheduling
from bigmix.labelled.training import fit_hmm, fit_mixture
from bigmix.storage.inputs import open_input
from bigmix.storage.location import Location
from bigmix.storage.model_file import require_file_path, save

app = typer.Typer(no_args_is_help=True, help="Fit a model, and save it.")


def _run(
    function: Callable[..., Fit],
    input: str,
    size: int,
    output: str,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    target = Location.of(output)
    require_file_path(target)
    if target.overlaps(Location.of(input)):
        raise BigmixError(f"The output {target} would replace or change the input. Choose another path.")
    data = open_input(input)
    with scheduling(workers, scheduler), progress() as report:
        report("sampling, and choosing a start")
        fit = function(
            data,
            size,
            callback=lambda f: report(f"pass {f.n_passes}: log-likelihood {f.log_likelihood:.6f}"),
            **keywords,
        )
    save(fit, output)
    show({**fit.summary(), "output": output}, as_json, fit.model)


@app.command()
def mixture(
    input: o.Input,
    n_components: Annotated[int, typer.Option("--n-components", "-k", help="The number of components.")],
    output: o.ModelOutput,
    variables: o.Variables = None,
    feature_dim: o.FeatureDim = None,
    family: o.Family = "gaussian",
    covariance_type: o.CovarianceType = "full",
    seed: o.Seed = 0,
    max_iter: o.MaxIter = DEFAULT_MAX_ITER,
    tol: o.Tol = DEFAULT_TOL,
    reg_covar: o.RegCovar = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Fit a mixture by EM."""
    _run(
        fit_mixture,
        input,
        n_components,
        output,
        workers,
        scheduler,
        as_json,
        variables=o.names(variables),
        feature_dim=feature_dim,
        family=family,
        covariance_type=covariance_type,
        seed=seed,
        max_iter=max_iter,
        tol=tol,
        reg_covar=reg_covar,
    )


@app.command()
def hmm(
    input: o.Input,
    n_states: Annotated[int, typer.Option("--n-states", "-k", help="The number of states.")],
    output: o.ModelOutput,
    variables: o.Variables = None,
    feature_dim: o.FeatureDim = None,
    time: o.Time = None,
    sequence: o.Sequence = None,
    method: o.Method = "scaled",
    family: o.Family = "gaussian",
    covariance_type: o.CovarianceType = "full",
    seed: o.Seed = 0,
    max_iter: o.MaxIter = DEFAULT_MAX_ITER,
    tol: o.Tol = DEFAULT_TOL,
    reg_covar: o.RegCovar = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    as_json: o.Json = False,
) -> None:
    """Fit a hidden Markov model by Baum-Welch."""
    _run(
        fit_hmm,
        input,
        n_states,
        output,
        workers,
        scheduler,
        as_json,
        variables=o.names(variables),
        feature_dim=feature_dim,
        family=family,
        time=time,
        sequence=sequence,
        method=method,
        covariance_type=covariance_type,
        seed=seed,
        max_iter=max_iter,
        tol=tol,
        reg_covar=reg_covar,
    )
