"""`bigmix info`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bigmix.cli import flags
from bigmix.cli.display import show
from bigmix.jobs import spec

if TYPE_CHECKING:
    import xarray as xr


def _describe_variable(array: "xr.DataArray") -> dict[str, object]:
    chunks = array.encoding.get("preferred_chunks")
    return {"dims": list(array.dims), "dtype": str(array.dtype), "chunks": chunks and list(chunks.values())}


def _show_model(path: str, as_json: bool) -> None:
    from bigmix.api.model_files import open_model_file
    from bigmix.models.serialise import model_hash

    file = open_model_file(path)
    summary = {
        "kind": file.model.kind,
        "n_components": file.model.n_components,
        "features": list(map(str, file.model.scorer.features)),
        "model_hash": model_hash(file.model.scorer),
        "log_likelihood": None,
        **(file.fit or {}),
        **file.errors_as_lists,
    }
    show(summary, as_json, file.model)


def _show_dataset(dataset: "xr.Dataset", as_json: bool) -> None:
    from bigmix.storage.results.summary import summary_of

    summary = {
        "kind": dataset.attrs.get("bigmix_format", "input"),
        "sizes": dict(dataset.sizes),
        "n_bytes": dataset.nbytes,
        "model_hash": dataset.attrs.get("bigmix_model_hash"),
        "log_likelihood": None,
        **summary_of(dataset.attrs),
    }
    if as_json:
        summary["variables"] = {name: _describe_variable(array) for name, array in dataset.data_vars.items()}
    show(summary, as_json, dataset.drop_attrs())


@flags.with_flags(reading=(spec.ReadingOptions,))
def info(
    path: Annotated[str, typer.Argument(help="A model file, a result or an input.")],
    as_json: flags.Json = False,
    *,
    reading: flags.Values,
) -> None:
    """Describe a model, a result or an input."""
    from bigmix.storage.results.writer import open_result

    dataset = open_result(path, **spec.checked(spec.ReadingOptions, reading).model_dump())
    if dataset.attrs.get("bigmix_format") == "model":
        _show_model(path, as_json)
    else:
        _show_dataset(dataset, as_json)
