"""The groups and arrays that a result keeps for its next append.

Each is a Zarr node: a folder in a Zarr result, and a parcel in a Parquet result since its version 2.
"""

from dataclasses import dataclass

import dask.array as da
import xarray as xr
import zarr
from zarr.abc.store import Store
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore

from bigmix.errors import BigmixError
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.parquet import parcel
from bigmix.storage.results.zarr.documents import ROOT
from bigmix.storage.results.zarr.format import open_group


@dataclass(frozen=True)
class PrivateState:
    """Reads and removes a result's private nodes by name, in whichever form they are stored."""

    result: Location

    def names(self) -> list[str]:
        return sorted({name.removesuffix(parcel.SUFFIX) for name in (self.result / PRIVATE).names()})

    def has(self, name: str) -> bool:
        return self._parcel(name).exists() or (self._folder(name) / ROOT).exists()

    def group(self, name: str) -> xr.Dataset:
        if not self._parcel(name).exists():
            return open_group(self.result, f"{PRIVATE}/{name}")
        return xr.open_zarr(self._unpacked(name), chunks=None, create_default_indexes=False, consolidated=False).load()

    def array(self, name: str) -> xr.Variable:
        """Open an array, with its values in a Dask array."""
        if self._parcel(name).exists():
            array = zarr.open_array(self._unpacked(name), mode="r")
            values = da.from_array(array[...], array.chunks)  # A fingerprint knows an array, but no store in memory.
        else:
            array = zarr.open_array(self.result.zarr_store(read_only=True), path=f"{PRIVATE}/{name}", mode="r")
            values = da.from_zarr(array)
        return xr.Variable(array.metadata.dimension_names, values)  # type: ignore[union-attr]

    def remove(self, name: str) -> None:
        self._folder(name).remove()
        self._parcel(name).remove()

    def _folder(self, name: str) -> Location:
        return self.result / PRIVATE / name

    def _parcel(self, name: str) -> Location:
        return self.result / PRIVATE / f"{name}{parcel.SUFFIX}"

    def _unpacked(self, name: str) -> Store:
        files = parcel.unpack(self._parcel(name))
        if files is None:
            raise BigmixError(f"{self._parcel(name)} is damaged. Put it back, or use overwrite to start again.")
        return MemoryStore({path: Buffer.from_bytes(content) for path, content in files.items()}, read_only=True)
