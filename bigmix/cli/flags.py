"""Flags made from the sections of the job schema, so that both always have the same words."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

from pydantic.fields import FieldInfo
from typer import Argument, Option

from bigmix.jobs.spec import Section

Input = Annotated[str, Argument(metavar="INPUT", help="A Zarr store, or NetCDF, Parquet or CSV files.")]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A model file.")]
ModelOutput = Annotated[str, Option("--output", "-o", help="The model file to write.")]
StoreOutput = Annotated[str, Option("--output", "-o", help="The result to write: .parquet, .csv, .nc, or else Zarr.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier bigmix result.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]

Command = Callable[..., None]
Values = dict[str, Any]
"""The values of some flags by name, before the job schema has checked them."""

# Each heading of --help lists its sections, without the suffix Options, or single flags that leave their section.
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


def joined(repeats: list[str]) -> str:
    """Read the values of a repeated flag as one list, so that `--keep a --keep b` is `--keep a,b`."""
    return ",".join(repeats)


def _parsed_type(field: FieldInfo) -> type:
    """Typer parses plain booleans and numbers, and collects the repeats of a list or mapping. The rest is text."""
    types = set(get_args(field.annotation) or [field.annotation]) - {type(None)}
    if any(get_origin(option) in (list, dict) for option in (field.annotation, *types)):
        return list[str]
    for plain in (bool, int, float):
        if types == {plain}:
            return plain
    return str


def _flag(section: type[Section], name: str) -> inspect.Parameter:
    """Declare one option of a section as the parameter from which Typer makes a flag."""
    field = section.model_fields[name]
    word = name.replace("_", "-")
    spelling = f"--{word}/--no-{word}" if field.default is True else f"--{word}"
    panel = _PANELS.get(name) or _PANELS[section.__name__.removesuffix("Options")]
    option = Option(spelling, help=field.description, rich_help_panel=panel)
    parsed_type: Any = _parsed_type(field)  # No type checker can follow an annotation that is made at run time.
    annotation = Annotated[parsed_type | None, option]
    default = [field.default] if parsed_type == list[str] and field.default else field.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _for_schema(value: object) -> object:
    """Give a flag's value as a job file would spell it."""
    return joined(value) if isinstance(value, list) else value


def with_flags(**groups: tuple[type[Section], ...]) -> Callable[[Command], Command]:
    """Give a command the flags of some sections. It gets each group's values as one dictionary."""

    def decorate(command: Command) -> Command:
        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name not in groups]
        names_by_group = {}
        for group, sections in groups.items():
            flags = [_flag(section, name) for section in sections for name in section.model_fields]
            parameters += flags
            names_by_group[group] = [flag.name for flag in flags]

        @wraps(command)
        def with_grouped_values(**values: object) -> None:
            grouped = {}
            for group, names in names_by_group.items():
                grouped[group] = {name: _for_schema(values.pop(name)) for name in names}
            command(**values, **grouped)

        vars(with_grouped_values)["__signature__"] = inspect.Signature(parameters)
        with_grouped_values.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_grouped_values

    return decorate
