"""The NetCDF format. The workers write a Zarr store, which is then copied into the file."""

import numpy as np

from bigmix.errors import BigmixError
from bigmix.storage.location import Location
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.netcdf.copying import copy_store, import_h5netcdf, require_definable
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr.format import Zarr

_HDF5_MAGIC = b"\x89HDF"


class NetCdf(Format):
    name = "NetCDF"

    def plan(self, content: Content) -> WritePlan:
        plan = Zarr().plan(content)
        require_definable(plan.root)
        return plan

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store = Zarr().finish(plan, ledger, root).zarr_store(read_only=True)
        file = ledger.store / PRIVATE / "result"
        with file.drafting() as draft:
            copy_store(store, root, draft)
        return file

    def root(self, target: Location) -> Root | None:
        if not target.exists() or target.is_folder() or target.read(len(_HDF5_MAGIC)) != _HDF5_MAGIC:
            return None
        with target.open() as stream:
            try:
                with import_h5netcdf().File(stream, "r") as file:
                    stored = dict(file.attrs)
            except OSError as error:
                if error.errno is not None:  # The fault is the system's, and not the file's.
                    raise
                raise BigmixError(f"Cannot open {target}: {error}. Remove it, or choose another path.") from None

        attributes = {key: value.item() if isinstance(value, np.generic) else value for key, value in stored.items()}
        if attributes.get("bigmix_format") != "result":
            return None
        return {"attributes": attributes}
