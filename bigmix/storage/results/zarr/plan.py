"""What a Dataset will be in Zarr."""

import json
import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer as AnyBuffer
from zarr.buffer.cpu import Buffer
from zarr.storage import MemoryStore, StorePath

from bigmix.blocks.reading import Region
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.storage.location import Sync
from bigmix.storage.results.encoding import encoded, json_safe, storable
from bigmix.storage.results.ledger import PRIVATE, Ledger, Written
from bigmix.storage.results.plan import Content, Part, Unit, WritePlan, identity

ROOT = "zarr.json"

# Coordinates get chunks of at least the first length, so that they have room to grow.
_COORDINATE_CHUNKS = (1024, 2**20)


@dataclass(frozen=True)
class ZarrSink:
    metadata: Mapping[str, Any]
    """Zarr's metadata object of each variable that is stored."""

    def _write_chunk(self, ledger: Ledger, name: str, region: Region, values: Array) -> Written:
        """Zarr only encodes it, in memory. So a chunk that holds committed rows is replaced whole, and synced first."""
        encoded_chunks: dict[str, AnyBuffer] = {}
        path = StorePath(MemoryStore(encoded_chunks))
        array = zarr.Array(zarr.AsyncArray(self.metadata[name], path, {"write_empty_chunks": True}))
        places = [divmod(span.start or 0, length) for span, length in zip(region, array.chunks, strict=True)]
        key = array.metadata.encode_chunk_key(tuple(index for index, _ in places))
        file = ledger.store / name / key
        if any(offset for _, offset in places):
            with suppress(FileNotFoundError):  # Zarr leaves out a chunk that holds only its fill value.
                encoded_chunks[key] = Buffer.from_bytes(file.read())
        array[region] = values
        (chunk,) = encoded_chunks.values()
        file.write(chunk.as_numpy_array().data, sync=Sync.CONTENT, like=ledger.store / ROOT)
        return ledger.written(file, len(chunk))

    def __call__(self, ledger: Ledger, unit: Unit, values: Mapping[str, Array]) -> list[Written]:
        names = sorted(values.keys() & self.metadata.keys())
        return [self._write_chunk(ledger, name, unit.regions[name], values[name]) for name in names]


def _chunked(variable: xr.Variable, least: Mapping[Hashable, int]) -> xr.Variable:
    if variable.chunks and variable.size:
        # Two tasks that shared a stored chunk would lose values, so each gets whole ones.
        chunks = tuple(max(least.get(dim, 1), *each) for dim, each in variable.chunksizes.items())
        variable = variable.copy(data=variable.data.rechunk(chunks))
        variable.encoding["chunks"] = chunks
        return variable
    variable = variable.compute()
    if variable.ndim > 1 and least.keys() & variable.dims:
        variable.encoding["chunks"] = tuple(max(size, least.get(dim, 1)) for dim, size in variable.sizes.items())
    elif variable.ndim == 1:
        shortest = max(_COORDINATE_CHUNKS[0], least.get(variable.dims[0], 1))
        variable.encoding["chunks"] = (min(max(variable.size, shortest), _COORDINATE_CHUNKS[1]),)
    return variable


def _template(
    dataset: xr.Dataset, store: MemoryStore, group: str | None, least: Mapping[Hashable, int]
) -> dict[str, xr.Variable]:
    """Store all but the lazy values, and give the lazy variables by their paths."""
    variables = {
        str(name): _chunked(encoded(str(name), variable), least) for name, variable in dataset.variables.items()
    }
    # A list of coordinates is stored with spaces between, so a name with one is kept as a variable.
    names = {str(name) for name in dataset.coords if [str(name)] == str(name).split() or name in dataset.dims}
    coords = xr.Coordinates({name: each for name, each in variables.items() if name in names}, indexes={})
    template = xr.Dataset(
        {name: each for name, each in variables.items() if name not in names}, coords, json_safe(dataset.attrs)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        # A chunk that is left out could not be told from one that is lost.
        options: dict[str, Any] = {"zarr_format": 3, "write_empty_chunks": True}
        template.to_zarr(store, group=group, compute=False, consolidated=group is None, **options)
    return {f"{group}/{name}" if group else name: each for name, each in variables.items() if each.chunks}


def _require_round_trip(results: xr.Dataset, store: MemoryStore) -> None:
    unusual = [name for name, c in results.coords.items() if c.dtype.kind not in "biuf" and not c.chunks]
    # Nanoseconds, xarray's default, do not reach far dates.
    units = {name: np.datetime_data(c.dtype)[0] for name, c in results.coords.items() if c.dtype.kind == "M"}
    decoders: Any = {name: xr.coders.CFDatetimeCoder(time_unit=unit) for name, unit in units.items()}  # type: ignore[arg-type]
    stored = xr.open_zarr(store, chunks=None, decode_times=decoders) if unusual else results
    for name in unusual:
        found = stored.variables[name].values
        given = results.variables[name].values
        if not ((found == given) | (pd.isna(found) & pd.isna(given))).all():
            raise BigmixError(
                f"The coordinate {name!r} would not come back from Zarr as it is. Fill its gaps, convert it or drop it."
            )


def plan_zarr(content: Content) -> WritePlan:
    memory: dict[str, Any] = {}
    store = MemoryStore(memory)
    given = storable(content.results)
    # A single number has no chunks to write, so it is computed here, once. Optimising would drop annotations.
    scalars = {str(name): given.variables[name] for name in given.data_vars if given.variables[name].chunks == ()}
    results = given.assign(dask.compute(scalars, optimize_graph=False)[0]) if scalars else given
    every = {str(name): each for part in (results, content.summarised) if part for name, each in part.variables.items()}
    try:
        lazy = _template(results, store, None, content.least_chunks)
        _require_round_trip(results, store)
        root = json.loads(memory[ROOT].to_bytes())
        for group, dataset in {PRIVATE: xr.Dataset(), **content.private}.items():
            lazy |= _template(dataset := storable(dataset), store, group, {})
            every |= {f"{group}/{name}".removeprefix(f"{PRIVATE}/"): each for name, each in dataset.variables.items()}
    except BigmixError:
        raise
    except (TypeError, ValueError, NotImplementedError, OverflowError, KeyError) as error:
        raise BigmixError(f"These results cannot be stored in Zarr: {error}") from error
    files = {key: value.to_bytes() for key, value in memory.items() if key != ROOT}
    sink = ZarrSink({name: zarr.open_array(store, path=name, mode="r").metadata for name in lazy})
    lazy |= {name: _chunked(variable, content.least_chunks) for name, variable in content.for_summary.items()}
    eager = [encoded(name, each).values for name, each in sorted(every.items()) if not each.chunks]
    known = identity(every | scalars, eager, root["attributes"], sorted(map(str, results.data_vars)))
    return WritePlan([Part(lazy, sink)], files, root, *known)
