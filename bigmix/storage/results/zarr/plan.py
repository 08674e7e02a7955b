"""What a Dataset will be in Zarr.

xarray writes a template of it into memory: the documents, and the values that are known already. The lazy values are
left to the workers.
"""

import json
import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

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
from bigmix.storage.location import Document
from bigmix.storage.results.encoding import encoded, json_safe, storable
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import Content, EncodedFile, WritePlan, WriteStream, WriteUnit, provenance_of
from bigmix.storage.results.zarr.documents import ROOT

_SHORTEST_COORDINATE_CHUNK = 1024
"""It gives a short coordinate room to grow."""
_LONGEST_COORDINATE_CHUNK = 2**20


@dataclass(frozen=True)
class ZarrSink:
    """Encodes chunks as files of the arrays' folders."""

    metadata: Mapping[str, Any]
    """Zarr's metadata object, whose class is not public, for each variable that is stored."""

    def __call__(self, ledger: Ledger, unit: WriteUnit, values: Mapping[str, Array]) -> list[EncodedFile]:
        names = sorted(values.keys() & self.metadata.keys())
        return [self._encode_chunk(ledger, name, unit.regions[name], values[name]) for name in names]

    def _encode_chunk(self, ledger: Ledger, name: str, region: Region, values: Array) -> EncodedFile:
        """Have Zarr encode a chunk in memory, so that one with committed rows is replaced whole, and synced first."""
        memory: dict[str, AnyBuffer] = {}
        path = StorePath(MemoryStore(memory))
        array = zarr.Array(zarr.AsyncArray(self.metadata[name], path, {"write_empty_chunks": True}))

        starts = [span.start or 0 for span in region]
        position = tuple(start // length for start, length in zip(starts, array.chunks, strict=True))
        key = array.metadata.encode_chunk_key(position)
        file = ledger.store / name / key

        follows_stored_values = any(start % length for start, length in zip(starts, array.chunks, strict=True))
        if follows_stored_values:
            with suppress(FileNotFoundError):  # Zarr leaves out a chunk that holds only its fill value.
                memory[key] = Buffer.from_bytes(file.read())
        array[region] = values

        (chunk,) = memory.values()
        return EncodedFile(file, chunk.as_numpy_array().data, like=ledger.store / ROOT)


class _Template(NamedTuple):
    """A store without its lazy values."""

    root: Document
    files: dict[str, bytes]
    """The other documents, and the chunks that are known already, by their paths."""
    private: dict[str, xr.Dataset]
    """The private groups, as they are stored."""
    lazy: dict[str, xr.Variable]
    """The variables that are left to the workers, by their paths."""
    sink: ZarrSink


def plan_zarr(content: Content) -> WritePlan:
    """Plan a store: write its template in memory, and take the fingerprint of all that it will hold."""
    results = storable(content.results)
    scalars = _lazy_scalars(results)
    results = _with_computed(results, scalars)
    template = _template_of(results, content)

    summarised = {name: _chunked(variable, content.least_chunks) for name, variable in content.for_summary.items()}
    stream = WriteStream(template.lazy | summarised, template.sink)

    variables = _variables_to_identify(results, content.summarised, template.private)
    eager = [encoded(name, variable).values for name, variable in sorted(variables.items()) if not variable.chunks]
    names = sorted(map(str, results.data_vars))
    # The computed scalars count by their lazy form, which tells where they came from.
    provenance = provenance_of(variables | scalars, eager, template.root["attributes"], names)
    return WritePlan([stream], template.files, template.root, provenance.fingerprint, provenance.sources)


def _lazy_scalars(results: xr.Dataset) -> dict[str, xr.Variable]:
    return {str(name): results.variables[name] for name in results.data_vars if results.variables[name].chunks == ()}


def _with_computed(results: xr.Dataset, scalars: dict[str, xr.Variable]) -> xr.Dataset:
    """A single number has no chunks to write, so it is computed here, once."""
    if not scalars:
        return results
    (computed,) = dask.compute(scalars, optimize_graph=False)  # Optimising would drop annotations.
    return results.assign(computed)


def _template_of(results: xr.Dataset, content: Content) -> _Template:
    """Write the results and the content's private groups into memory, all but their lazy values."""
    memory: dict[str, AnyBuffer] = {}
    store = MemoryStore(memory)
    try:
        lazy = _write_template(results, store, None, content.least_chunks)
        _require_round_trip(results, store)
        root = json.loads(memory[ROOT].to_bytes())  # Before the private groups are there, so that it lists none.

        private = {}
        for group, dataset in {PRIVATE: xr.Dataset(), **content.private}.items():
            private[group] = storable(dataset)
            lazy |= _write_template(private[group], store, group, {})
    except BigmixError:
        raise
    except (TypeError, ValueError, NotImplementedError, OverflowError, KeyError) as error:
        raise BigmixError(f"These results cannot be stored in Zarr: {error}") from error

    files = {path: buffer.to_bytes() for path, buffer in memory.items() if path != ROOT}
    sink = ZarrSink({name: zarr.open_array(store, path=name, mode="r").metadata for name in lazy})
    return _Template(root, files, private, lazy, sink)


def _variables_to_identify(
    results: xr.Dataset, summarised: xr.Dataset, private: Mapping[str, xr.Dataset]
) -> dict[str, xr.Variable]:
    """Give all that the fingerprint covers, under the names that it hashes."""
    variables: dict[str, xr.Variable] = {}
    for dataset in (results, summarised):
        if dataset.data_vars:
            variables |= {str(name): variable for name, variable in dataset.variables.items()}
    for group, dataset in private.items():
        for name, variable in dataset.variables.items():
            variables[f"{group}/{name}".removeprefix(f"{PRIVATE}/")] = variable
    return variables


def _chunked(variable: xr.Variable, least_chunks: Mapping[Hashable, int]) -> xr.Variable:
    """Choose a variable's stored chunks, and put them into its encoding."""
    if variable.chunks and variable.size:
        # Two tasks that shared a stored chunk would lose values, so each gets whole ones.
        chunks = tuple(max(least_chunks.get(dim, 1), *lengths) for dim, lengths in variable.chunksizes.items())
        variable = variable.copy(data=variable.data.rechunk(chunks))
        variable.encoding["chunks"] = chunks
        return variable

    variable = variable.compute()
    may_grow = any(dim in least_chunks for dim in variable.dims)
    if variable.ndim == 1:
        length = max(variable.size, _SHORTEST_COORDINATE_CHUNK, least_chunks.get(variable.dims[0], 1))
        variable.encoding["chunks"] = (min(length, _LONGEST_COORDINATE_CHUNK),)
    elif may_grow:
        variable.encoding["chunks"] = tuple(max(size, least_chunks.get(dim, 1)) for dim, size in variable.sizes.items())
    return variable


def _write_template(
    dataset: xr.Dataset, store: MemoryStore, group: str | None, least_chunks: Mapping[Hashable, int]
) -> dict[str, xr.Variable]:
    """Store all but the lazy values, and give the lazy variables by their paths."""
    variables = {
        str(name): _chunked(encoded(str(name), variable), least_chunks) for name, variable in dataset.variables.items()
    }
    # A list of coordinates is stored with spaces between, so a name with one is kept as a variable.
    coord_names = {str(name) for name in dataset.coords if _is_one_word(str(name)) or name in dataset.dims}
    coords = {name: variable for name, variable in variables.items() if name in coord_names}
    data_vars = {name: variable for name, variable in variables.items() if name not in coord_names}
    template = xr.Dataset(data_vars, xr.Coordinates(coords, indexes={}), json_safe(dataset.attrs))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        template.to_zarr(
            store,
            group=group,
            compute=False,
            consolidated=group is None,
            zarr_format=3,
            write_empty_chunks=True,  # A chunk that is left out could not be told from one that is lost.
        )
    prefix = f"{group}/" if group else ""
    return {f"{prefix}{name}": variable for name, variable in variables.items() if variable.chunks}


def _is_one_word(name: str) -> bool:
    return name.split() == [name]


def _require_round_trip(results: xr.Dataset, store: MemoryStore) -> None:
    """Read the coordinates of times and text back from the template, and refuse one that has changed."""
    coords = results.coords.variables
    to_check = [name for name, coord in coords.items() if coord.dtype.kind not in "biuf" and not coord.chunks]
    if not to_check:
        return

    # Nanoseconds, xarray's default, do not reach far dates.
    units = {name: np.datetime_data(coord.dtype)[0] for name, coord in coords.items() if coord.dtype.kind == "M"}
    decoders = {name: xr.coders.CFDatetimeCoder(time_unit=unit) for name, unit in units.items()}  # type: ignore[arg-type]
    stored = xr.open_zarr(store, chunks=None, decode_times=decoders)

    changed = [name for name in to_check if not _are_same(stored.variables[name].values, coords[name].values)]
    if changed:
        raise BigmixError(
            f"The coordinate {changed[0]!r} would not come back from Zarr as it is. "
            "Fill its gaps, convert it or drop it."
        )


def _are_same(stored: Array, original: Array) -> bool:
    are_gaps = pd.isna(stored) & pd.isna(original)
    return bool(((stored == original) | are_gaps).all())
