"""Zarr stores: xarray's, those without names of dimensions, and zipped ones."""

import warnings
import zipfile
from functools import partial
from typing import Any

import dask.array as da
import xarray as xr
import zarr

from bigmix.data.missing.absent_chunks import with_absent_chunks_as
from bigmix.data.missing.marks import has_zero_fill
from bigmix.data.missing.masking import auxiliaries
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.storage.inputs.datasets import chosen_group, with_any_times
from bigmix.storage.location import Location
from bigmix.storage.names import with_true_names
from bigmix.storage.parallel import in_parallel

_ROOTS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(location: Location) -> bool:
    return any((location / name).exists() for name in _ROOTS)


def zipped_zarr(file: Location) -> Location | None:
    """The store that an archive holds, at its top or in a folder."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        folders = [
            folder for folder, _, name in (path.rpartition("/") for path in archive.namelist()) if name in _ROOTS
        ]
    return Location(f"zip://{min(folders, key=len)}::{file.url}") if folders else None


def _dims(array: zarr.Array) -> Any:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return names if len(names) == array.ndim and None not in names else None  # type: ignore[arg-type, operator]


def _without_names(arrays: dict[str, zarr.Array]) -> xr.Dataset:
    """The axes mean what they do in NumPy. Arrays of other sizes along them get dimensions of their own."""
    sizes: dict[str, int] = {}
    variables = {}
    for name, array in sorted(arrays.items(), key=lambda item: (-item[1].size, item[0])):
        dims = [*(f"dim_{i}" for i in range(array.ndim - 2)), "time" if array.ndim > 2 else "row", DEFAULT_FEATURE_DIM]
        dims = [d if sizes.setdefault(d, n) == n else f"{d}_{n}" for d, n in zip(dims, array.shape, strict=False)]
        encoding = {"chunks": array.chunks, "dtype": array.dtype, "fill_value": array.fill_value}
        variables[name] = xr.Variable(_dims(array) or dims, da.from_zarr(array), dict(array.attrs), encoding)
    return xr.Dataset(variables)


def _is_stale(store: Any, arrays: list[zarr.Array]) -> bool:
    """Whether an array has changed its shape since the metadata was consolidated."""
    return any(
        in_parallel(lambda array: zarr.open_array(store, path=array.path, mode="r").shape != array.shape, arrays)
    )


def _holds_data(array: zarr.Array) -> bool:
    """Neither a single number nor a dimension's coordinate."""
    return array.ndim > 0 and list(_dims(array) or ()) != [array.basename]


def _arrays_below(group: zarr.Group) -> list[zarr.Array]:
    return [each for _, each in group.members(max_depth=None) if isinstance(each, zarr.Array)]


def _open_group(location: Location, node: Any, group: str | None) -> xr.Dataset:
    store = node.store
    options: dict[str, Any] = {}  # No more than is needed: they are part of the Dask names by which work is recognised.
    is_result = node.attrs.get("bigmix_format") == "result"  # Its root is the commit, so that alone counts.
    if node.metadata.consolidated_metadata and not is_result and _is_stale(store, _arrays_below(node)):
        node = zarr.open_group(store, mode="r", use_consolidated=False)
        options["consolidated"] = False
    if group is not None or not (is_result or any(map(_holds_data, node.array_values()))):
        filled = {each.path.rpartition("/")[0] or "/" for each in _arrays_below(node) if _holds_data(each)}
        if path := chosen_group(location, group, sorted(filled)):
            node = node[path]
            options["group"] = path
    if any(_dims(array) is None for array in node.array_values()):
        try:
            return xr.open_zarr(store, **options)  # NCZarr keeps the names elsewhere.
        except KeyError:
            return _without_names(dict(node.arrays()))
    if node.metadata.zarr_format == 2:
        raw = xr.open_zarr(store, decode_cf=False, chunks=None, create_default_indexes=False, **options)
        if plain := [name for name, variable in raw.variables.items() if has_zero_fill(variable)]:
            options["mask_and_scale"] = dict.fromkeys(plain, False)
    return with_any_times(partial(xr.open_zarr, store, **options))


def _open_node(location: Location, group: str | None) -> xr.Dataset:
    node = zarr.open(location.zarr_store(read_only=True), mode="r")
    if isinstance(node, zarr.Group):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated|Object at .* not recognized")
            return _open_group(location, node, group)
    if node.ndim and _dims(node) and is_zarr(location.parent):
        return _open_node(location.parent, None)[[location.url.rpartition("/")[2]]]
    return _without_names({"value": node})


def open_zarr(location: Location, group: str | None, absent_chunks: str | None = None) -> xr.Dataset:
    dataset = with_true_names(_open_node(location, group))
    return with_absent_chunks_as(dataset.set_coords(auxiliaries(dataset)), absent_chunks)
