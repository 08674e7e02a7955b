"""What a Dataset will be in Zarr, worked out in memory before anything is stored."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask
import dask.array as da
import pandas as pd
import xarray as xr
import zarr
from zarr.storage import MemoryStore

from bigmix.errors import BigmixError
from bigmix.storage.fingerprint import digest, fingerprint
from bigmix.storage.location import Location
from bigmix.storage.results.encoding import encoded, json_safe, storable
from bigmix.storage.results.ledger import PRIVATE

ROOT = "zarr.json"

# Coordinates get chunks of at least the first length, so that they have room to grow.
_COORDINATE_CHUNKS = (1024, 2**20)


@dataclass(frozen=True)
class WritePlan:
    lazy: dict[str, xr.Variable]
    """What is still to compute, by its path in the store: encoded, and cut at the stored chunks."""
    metadata: dict[str, Any]
    """Zarr's metadata object of each of them that is stored."""
    chunks: dict[str, bytes]
    """The stored form of every other variable."""
    documents: dict[str, bytes]
    """Each array's zarr.json."""
    root: dict[str, Any]
    """The group's zarr.json, with the arrays' documents consolidated into it."""
    fingerprint: str | None
    """Of the values, if their source can be told."""
    sources: Sequence[Location]
    """The stores and files that the values are read from."""
    offsets: Mapping[Any, int] = field(default_factory=dict)
    """Where the lazy variables begin in the store."""

    @property
    def work(self) -> str:
        """Of the values, and of how their computing is cut up."""
        cuts = {name: variable.chunks for name, variable in self.lazy.items()}
        return digest([self.fingerprint, cuts, 0, self.offsets])[
            :20
        ]  # With the 0, version 1's ledgers keep their names.


def _chunked(variable: xr.Variable) -> xr.Variable:
    if variable.chunks and variable.size:
        # Two tasks that shared a stored chunk would lose values, so each gets whole ones.
        return variable.copy(data=variable.data.rechunk(tuple(max(1, *chunks) for chunks in variable.chunks)))
    variable = variable.compute()
    if variable.ndim == 1:
        variable.encoding["chunks"] = (min(max(variable.size, _COORDINATE_CHUNKS[0]), _COORDINATE_CHUNKS[1]),)
    return variable


def _template(dataset: xr.Dataset, store: MemoryStore, group: str | None) -> dict[str, xr.Variable]:
    """Store all but the lazy values, and give the lazy variables by their paths."""
    variables = {str(name): _chunked(encoded(str(name), variable)) for name, variable in dataset.variables.items()}
    # A list of coordinates is stored with spaces between, so a name with one is kept as a variable.
    names = {str(name) for name in dataset.coords if [str(name)] == str(name).split() or name in dataset.dims}
    coords = xr.Coordinates({name: each for name, each in variables.items() if name in names}, indexes={})
    template = xr.Dataset(
        {name: each for name, each in variables.items() if name not in names}, coords, json_safe(dataset.attrs)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        template.to_zarr(store, group=group, compute=False, zarr_format=3, consolidated=group is None)
    return {f"{group}/{name}" if group else name: each for name, each in variables.items() if each.chunks}


def _require_round_trip(results: xr.Dataset, store: MemoryStore) -> None:
    unusual = [name for name, c in results.coords.items() if c.dtype.kind not in "biuf" and not c.chunks]
    stored = xr.open_zarr(store, chunks=None) if unusual else results
    for name in unusual:
        found, given = stored.variables[name].values, results.variables[name].values
        if not ((found == given) | (pd.isna(found) & pd.isna(given))).all():
            raise BigmixError(
                f"The coordinate {name!r} would not come back from Zarr as it is. Fill its gaps, convert it or drop it."
            )


def plan_write(
    results: xr.Dataset, summarised: xr.Dataset | None = None, private: xr.Dataset | None = None
) -> WritePlan:
    """`summarised` is computed for the summary but not stored; `private` is stored out of readers' sight."""
    memory: dict[str, Any] = {}
    store, given = MemoryStore(memory), storable(results)
    # A single number has no chunks to write, so it is computed here, once. Optimising would drop annotations.
    scalars = {str(name): given.variables[name] for name in given.data_vars if given.variables[name].chunks == ()}
    results = given.assign(dask.compute(scalars, optimize_graph=False)[0]) if scalars else given
    try:
        lazy = _template(results, store, None)
        _require_round_trip(results, store)
        root = json.loads(memory[ROOT].to_bytes())
        lazy |= _template(private or xr.Dataset(), store, PRIVATE)
    except BigmixError:
        raise
    except (TypeError, ValueError, NotImplementedError, OverflowError, KeyError) as error:
        raise BigmixError(f"These results cannot be stored in Zarr: {error}") from error
    stored = {key: value.to_bytes() for key, value in memory.items() if key != ROOT}
    documents = {key: stored.pop(key) for key in list(stored) if key.endswith(f"/{ROOT}")}
    metadata = {name: zarr.open_array(store, path=name, mode="r").metadata for name in lazy}
    lazy |= {str(name): _chunked(array.variable) for name, array in (summarised or {}).items() if array.size}
    every = {
        str(name): each for part in (results, summarised, private) if part for name, each in part.variables.items()
    }
    arrays = [each.data for _, each in sorted((every | scalars).items()) if isinstance(each.data, da.Array)]
    facts = [(name, each.dims, each.shape, json_safe(each.attrs)) for name, each in sorted(every.items())]
    eager = [encoded(name, each).values for name, each in sorted(every.items()) if not each.chunks]
    sources: list[Location] = []
    identity = fingerprint(
        [*arrays, *eager], facts, root["attributes"], sorted(map(str, results.data_vars)), sources=sources
    )
    return WritePlan(lazy, metadata, stored, documents, root, identity, sources)
