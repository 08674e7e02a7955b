"""Names that Zarr cannot hold, such as `wind (m/s)`. A store escapes them as a URL does, and says that it did."""

import re
from urllib.parse import quote

import xarray as xr

_TRUE_NAME = "bigmix_name"
# Each name is a folder's, and Zarr takes either slash for the step into a group.
_SLASHES = re.compile(r"[/\\]")
_SLASHES_AND_ESCAPES = re.compile(r"[/\\%]")


def with_escaped_names(dataset: xr.Dataset) -> xr.Dataset:
    """Rename the variables whose names have a slash, and keep the true names as attributes."""
    dataset = dataset.copy()
    escaped_names = {}
    for name, variable in dataset.variables.items():
        if isinstance(name, str) and _SLASHES.search(name):
            variable.attrs[_TRUE_NAME] = name
            escaped_names[name] = _escaped(name)
    return dataset.rename(escaped_names)


def with_true_names(dataset: xr.Dataset) -> xr.Dataset:
    """Undo `with_escaped_names`. A variable that has been renamed since it was stored keeps its new name."""
    true_names = {}
    for name, variable in dataset.variables.items():
        true_name = variable.attrs.get(_TRUE_NAME)
        if isinstance(true_name, str) and _escaped(true_name) == name:
            true_names[name] = true_name
    return dataset.rename(true_names) if true_names else dataset


def _escaped(name: str) -> str:
    return _SLASHES_AND_ESCAPES.sub(lambda match: quote(match[0], safe=""), name)
