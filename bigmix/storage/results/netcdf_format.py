"""Results as one NetCDF-4 file, copied chunk by chunk from the Zarr store that the workers wrote."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr

from bigmix.chunked.blocks import cells
from bigmix.errors import BigmixError, import_extra
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr_format import Zarr


def _attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    """NetCDF has text, numbers and lists of numbers."""

    def is_plain(value: Any) -> bool:
        return isinstance(value, str) or all(
            type(each) in (int, float) for each in (value if type(value) is list else [value])
        )

    return {key: each if is_plain(each) else json.dumps(each) for key, each in given.items() if key != "_FillValue"}


def _new_file(path: Any, root: Root, **options: Any) -> Any:
    """With every variable defined."""
    file = import_extra("netCDF4", "netcdf", "Writing NetCDF").Dataset(path, "w", **options)
    try:
        file.setncatts(_attributes(root["attributes"]))
        for dim, size in Zarr().outline(root).sizes.items():
            file.createDimension(dim, size)
        for name, array in root["consolidated_metadata"]["metadata"].items():
            kind, dims = array["data_type"], array.get("dimension_names") or ()
            kind = "string" if isinstance(kind, dict) else kind
            stored = {"string": str, "bool": "i1"}.get(kind, kind)
            variable = file.createVariable(name, stored, dims, fill_value=kind.startswith("float") and np.nan)
            variable.setncatts(_attributes(array["attributes"]) | ({"dtype": "bool"} if kind == "bool" else {}))
            variable.set_auto_maskandscale(False)
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        file.close()
        raise BigmixError(f"These results cannot be stored in NetCDF: {error}") from None
    return file


class NetCdf(Format):
    name = "NetCDF"

    def plan(self, content: Content) -> WritePlan:
        plan = Zarr().plan(content)
        _new_file("trial", plan.root, memory=0).close()
        return plan

    def root(self, target: Location) -> Root | None:
        if not target.exists() or target.is_folder() or target.read(4) != b"\x89HDF":
            return None
        with open_input(target) as dataset:
            attributes = {
                key: each.item() if isinstance(each, np.generic) else each for key, each in dataset.attrs.items()
            }
        return {"attributes": attributes} if attributes.get("bigmix_format") == "result" else None

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store = Zarr().finish(plan, ledger, root).zarr_store(read_only=True)
        result = ledger.store / "_bigmix" / "result"
        with result.drafting() as path, _new_file(path, root) as file:
            for name, variable in file.variables.items():
                array = zarr.open_array(store, path=name, mode="r")
                grid = tuple(
                    (*range(0, size, step), size) for size, step in zip(array.shape, array.chunks, strict=True)
                )
                for _, region in cells(grid):
                    values = np.asarray(array[region])
                    variable[region or ...] = (
                        values.astype(str).astype(object)
                        if values.dtype.kind == "S"
                        else values.astype(object if variable.dtype is str else variable.dtype)
                    )
        return result
