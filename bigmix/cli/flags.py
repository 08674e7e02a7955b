"""Flags made from the sections of the job schema, so that both always have the same words."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args

from typer import Argument, Option

from bigmix.jobs.spec import Section

Input = Annotated[str, Argument(metavar="INPUT", help="A Zarr store, or NetCDF, Parquet or CSV files.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[str, Option("--output", "-o", help="The model file to write.")]
StoreOutput = Annotated[str, Option("--output", "-o", help="The result to write: .parquet, .csv, .nc, or else Zarr.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier bigmix result.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]

Command = Callable[..., None]

# The headings of --help: for a section's flags, or for one that belongs elsewhere.
_HEADINGS = {
    "Layout of the data": "Layout",
    "Reading files": "Reading",
    "Model": "Fit Start Chain",
    "Covariates": "covariates lags transition_covariates weight_covariates",
    "Search": "n_init seed max_iter tol start_from fixed align_to",
    "Comparison": "Select",
    "Results": "Score Inference Ingest",
    "Cluster": "Cluster",
}
_PANELS = {name: heading for heading, names in _HEADINGS.items() for name in names.split()}


def _flags(section: type[Section]) -> list[inspect.Parameter]:
    flags = []
    for name, field in section.model_fields.items():
        kinds = set(get_args(field.annotation) or [field.annotation]) - {type(None)}
        kind: Any = kinds.pop() if len(kinds) == 1 and kinds <= {bool, int, float} else str
        flag = f"--{name.replace('_', '-')}"
        flag += f"/--no-{flag[2:]}" if field.default is True else ""
        panel = _PANELS.get(name) or _PANELS[section.__name__.removesuffix("Options")]
        annotation = Annotated[kind | None, Option(flag, help=field.description, rich_help_panel=panel)]
        flags.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation)
        )
    return flags


def with_flags(**groups: tuple[type[Section], ...]) -> Callable[[Command], Command]:
    """Give a command the flags of some sections. It gets each group's values as one dictionary."""

    def decorate(command: Command) -> Command:
        own = [each for name, each in inspect.signature(command).parameters.items() if name not in groups]
        flags = {group: [flag for each in sections for flag in _flags(each)] for group, sections in groups.items()}

        @wraps(command)
        def gathered(**values: Any) -> None:
            grouped = {group: {flag.name: values.pop(flag.name) for flag in each} for group, each in flags.items()}
            command(**values, **grouped)

        parameters = [*own, *(flag for each in flags.values() for flag in each)]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gathered

    return decorate
