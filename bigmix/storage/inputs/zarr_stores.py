"""Zarr stores: xarray's, those without names of dimensions, and zipped ones."""

import warnings
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import xarray as xr
import zarr
from zarr.abc.store import Store

from bigmix.data.missing.absent_chunks import with_absent_chunks_as
from bigmix.data.missing.marks import has_zero_fill
from bigmix.data.missing.masking import auxiliaries
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM
from bigmix.storage.inputs.datasets import chosen_group, open_decoding_times
from bigmix.storage.location import Location
from bigmix.storage.names import with_true_names
from bigmix.storage.parallel import in_parallel

_ROOTS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr(location: Location) -> bool:
    return any((location / name).exists() for name in _ROOTS)


def zipped_zarr(file: Location) -> Location | None:
    """Find the store that an archive holds, at its top or in a folder."""
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        paths = archive.namelist()

    folders = []
    for path in paths:
        folder, _, name = path.rpartition("/")
        if name in _ROOTS:
            folders.append(folder)
    if not folders:
        return None
    return Location(f"zip://{min(folders, key=len)}::{file.url}")


def _stored_dims(array: zarr.Array) -> Sequence[str] | None:
    """Give the names of an array's dimensions, or None unless the store names them all."""
    names: Any = getattr(array.metadata, "dimension_names", None)  # It is JSON from the store.
    names = names or array.attrs.get("_ARRAY_DIMENSIONS", ())
    if len(names) != array.ndim or None in names:
        return None
    return names


def _numpy_dims(ndim: int) -> list[str]:
    """Name the axes by what they mean in a NumPy array."""
    if ndim <= 2:
        return ["row", DEFAULT_FEATURE_DIM][:ndim]
    leading = [f"dim_{i}" for i in range(ndim - 2)]
    return [*leading, "time", DEFAULT_FEATURE_DIM]


def _dataset_of_unnamed(arrays: dict[str, zarr.Array]) -> xr.Dataset:
    """Make a Dataset of arrays that may lack the names of their dimensions.

    The largest array sets the size of each dimension. An array of another size along it gets a further dimension.
    """
    sizes: dict[str, int] = {}
    variables = {}
    for name in sorted(arrays, key=lambda name: (-arrays[name].size, name)):
        array = arrays[name]
        dims = []
        for dim, size in zip(_numpy_dims(array.ndim), array.shape, strict=True):
            sizes.setdefault(dim, size)
            dims.append(dim if size == sizes[dim] else f"{dim}_{size}")

        encoding = {"chunks": array.chunks, "dtype": array.dtype, "fill_value": array.fill_value}
        variables[name] = xr.Variable(_stored_dims(array) or dims, da.from_zarr(array), dict(array.attrs), encoding)
    return xr.Dataset(variables)


def _is_stale(group: zarr.Group) -> bool:
    """Tell whether an array has changed its shape since the metadata was consolidated."""

    def has_changed(array: zarr.Array) -> bool:
        return zarr.open_array(group.store, path=array.path, mode="r").shape != array.shape

    return any(in_parallel(has_changed, _arrays_below(group)))


def _holds_data(array: zarr.Array) -> bool:
    """Tell whether an array is more than a single number or a dimension's coordinate."""
    return array.ndim > 0 and list(_stored_dims(array) or ()) != [array.basename]


def _arrays_below(group: zarr.Group) -> list[zarr.Array]:
    return [member for _, member in group.members(max_depth=None) if isinstance(member, zarr.Array)]


def _groups_with_data(root: zarr.Group) -> list[str]:
    folders = {array.path.rpartition("/")[0] for array in _arrays_below(root) if _holds_data(array)}
    return sorted(folder or "/" for folder in folders)


def _filled_with_zero(store: Store, options: Mapping[str, Any]) -> list[Hashable]:
    """List the variables with Zarr's default fill value. xarray would take each of their zeros for a missing value."""
    raw = xr.open_zarr(store, decode_cf=False, chunks=None, create_default_indexes=False, **options)
    return [name for name, variable in raw.variables.items() if has_zero_fill(variable)]


def _open_group(location: Location, root: zarr.Group, group: str | None) -> xr.Dataset:
    """Open the group that is named, or else the one that holds data."""
    store = root.store
    # xarray's keywords are part of the Dask names by which work is recognised, so none is passed without need.
    options: dict[str, Any] = {}

    # A result's consolidated metadata is never stale: its arrays are longer only by an append that is not committed.
    is_result = root.attrs.get("bigmix_format") == "result"
    if root.metadata.consolidated_metadata and not is_result and _is_stale(root):
        root = zarr.open_group(store, mode="r", use_consolidated=False)
        options["consolidated"] = False

    node = root
    is_in_root = group is None and (is_result or any(map(_holds_data, root.array_values())))
    path = None if is_in_root else chosen_group(location, group, _groups_with_data(root))
    if path:
        member = root[path]
        assert isinstance(member, zarr.Group)
        node = member
        options["group"] = path

    if any(_stored_dims(array) is None for array in node.array_values()):
        try:
            return xr.open_zarr(store, **options)  # NCZarr keeps the names elsewhere.
        except KeyError:
            return _dataset_of_unnamed(dict(node.arrays()))

    if node.metadata.zarr_format == 2:
        unmasked = _filled_with_zero(store, options)
        if unmasked:
            options["mask_and_scale"] = dict.fromkeys(unmasked, False)
    return open_decoding_times(partial(xr.open_zarr, store, **options))


def _open_node(location: Location, group: str | None) -> xr.Dataset:
    """Open a group or a single array."""
    node = zarr.open(location.zarr_store(read_only=True), mode="r")
    if isinstance(node, zarr.Group):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated|Object at .* not recognized")
            return _open_group(location, node, group)

    if node.ndim and _stored_dims(node) and is_zarr(location.parent):  # The group has the array's coordinates.
        return _open_node(location.parent, None)[[location.name]]
    return _dataset_of_unnamed({"value": node})


def open_zarr(location: Location, group: str | None, absent_chunks: str | None = None) -> xr.Dataset:
    dataset = with_true_names(_open_node(location, group))
    return with_absent_chunks_as(dataset.set_coords(auxiliaries(dataset)), absent_chunks)
