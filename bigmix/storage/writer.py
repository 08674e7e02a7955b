"""Writing results to Zarr, so that a reader sees nothing, the old result or the whole new one."""

import json
import os
from collections.abc import Callable
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.storage.blueprint import ROOT, draw_up, json_safe
from bigmix.storage.chunk_tasks import write_chunks
from bigmix.storage.location import Location, PathLike
from bigmix.version import VERSION

FORMAT_VERSION = 1


def result_attributes(location: Location) -> dict[str, Any] | None:
    """The root attributes of the bigmix result there, if there is one."""
    try:
        attributes = json.loads((location / ROOT).read())["attributes"]
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    return attributes if attributes.get("bigmix_format") == "result" else None


def _require_free(target: Location, overwrite: bool) -> None:
    if not target.exists() or (target.fs.isdir(target.url) and not target.fs.ls(target.url)):
        return
    if result_attributes(target) is None:
        raise BigmixError(f"{target} exists and is not a bigmix result, so it is never replaced. Choose another path.")
    if not overwrite:
        raise BigmixError(f"{target} already holds a result. Use overwrite to replace it.")


def publish(
    results: xr.Dataset,
    target: Location,
    *,
    overwrite: bool = False,
    tally_only: xr.DataArray | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[str, Any]:
    """`write`, returning the summary. `tally_only` is a log-density to sum but not to store."""
    _require_free(target, overwrite)
    blueprint = draw_up(results)
    stage, old = target.beside("partial"), target.beside("replaced")
    stage.remove()
    try:
        summary = write_chunks(blueprint, stage, tally_only, progress)
        for key, content in {**blueprint.chunks, **blueprint.documents}.items():
            (stage / key).write(content)
        blueprint.root["attributes"].update(
            bigmix_format="result",
            bigmix_format_version=FORMAT_VERSION,
            bigmix_version=VERSION,
            bigmix_summary=json.dumps(json_safe(summary)),
        )
        (stage / ROOT).write(json.dumps(blueprint.root).encode())
    except BaseException:
        stage.remove()
        raise
    if target.exists():
        old.remove()
        os.rename(target.url, old.url)
    os.rename(stage.url, target.url)
    old.remove()
    return summary


def write(results: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute `results` and store them as Zarr. A reader never sees a partial result.

    Parameters
    ----------
    overwrite : replace an earlier bigmix result; nothing else is ever replaced
    """
    if isinstance(results, xr.DataArray) and results.name is not None:
        results = results.to_dataset()
    if not isinstance(results, xr.Dataset):
        raise BigmixError(f"results must be a Dataset or a named DataArray, not a {type(results).__name__}.")
    publish(results, Location.of(path), overwrite=overwrite)
