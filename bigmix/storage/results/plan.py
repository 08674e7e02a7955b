"""What is to be stored, worked out in memory before anything is."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import dask.array as da
import xarray as xr
from dask.task_spec import TaskRef

from bigmix.blocks.reading import Region
from bigmix.data.results.labelling import before_narrowing
from bigmix.kernels.memory import Array
from bigmix.storage.fingerprint import digest, fingerprint, snapshot_of
from bigmix.storage.location import Document, Location
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.objects import require_distinct_as_text
from bigmix.storage.snapshot import Snapshot

SUMMARISED = "log_density"
"""The variable that a result's summary is made from."""
EXACT = "_bigmix_log_density"
"""The log-densities in float64, from which the summary is made if they are stored in float32."""
WEIGHTS = "_bigmix_weights"
"""The rows' weights in the summary."""

Chunks = Mapping[Hashable, tuple[int, ...]]
"""The lengths of the chunks along some dimensions."""


@dataclass(frozen=True)
class Content:
    """What a write is to store, in any format."""

    results: xr.Dataset
    summarised: xr.Dataset = field(default_factory=xr.Dataset)
    """Variables that the summary needs and the results lack. They are computed, but not stored."""
    private: Mapping[str, xr.Dataset] = field(default_factory=dict)
    """What is stored out of readers' sight, by the path of its group."""
    least_chunks: Mapping[Hashable, int] = field(default_factory=dict)
    """The least length of a chunk along a dimension that will grow, since the first write settles the chunks."""

    def __post_init__(self) -> None:
        for name, coordinate in self.results.coords.variables.items():
            require_distinct_as_text(str(name), coordinate)

    @property
    def for_summary(self) -> dict[str, xr.Variable]:
        """The variables that the summary needs beside the stored ones."""
        variables = {str(name): array.variable for name, array in self.summarised.items() if array.size}
        if SUMMARISED in self.results:
            exact = before_narrowing(self.results.variables[SUMMARISED])
            if exact is not None and exact.size:
                variables[EXACT] = exact
        return variables


@dataclass(frozen=True)
class WriteUnit:
    """What one task writes: one chunk of each of some variables."""

    number: int
    regions: dict[str, Region]
    """The place of every variable's chunk in the store."""


class EncodedFile(NamedTuple):
    """A file that is ready to be written."""

    file: Location
    content: memoryview
    like: Location | None = None
    """The file whose permissions it takes, if not the one that it replaces."""


Sink = Callable[[Ledger, WriteUnit, Mapping[str, Array]], list[EncodedFile]]
"""Encodes a unit's values as files, on a worker. It writes nothing."""


class _CutAlike(NamedTuple):
    """Variables whose chunks have the same edges. One task writes a chunk of each, since one task made them."""

    names: list[str]
    cuts: Chunks
    """Only the dimensions that have several chunks."""


@dataclass(frozen=True)
class WriteStream:
    """Variables that are still to compute, and the sink that encodes them."""

    lazy: dict[str, xr.Variable]
    sink: Sink
    offsets: Mapping[Hashable, int] = field(default_factory=dict)
    """Where the variables begin in the store."""
    shared_chunks: Chunks | None = None
    """The chunks of the units, if every unit needs all the variables."""

    def units(self, first_number: int) -> Iterator[tuple[WriteUnit, list[TaskRef]]]:
        """Give every unit, with the tasks that compute its chunks."""
        number = first_number
        for names, cuts in self._groups():
            spans_by_dim = {dim: self._spans(dim, lengths) for dim, lengths in cuts.items()}
            for position in product(*(range(len(lengths)) for lengths in cuts.values())):
                indexes = dict(zip(cuts, position, strict=True))
                spans = {dim: spans_by_dim[dim][index] for dim, index in indexes.items()}
                regions = {name: self._region(name, spans) for name in names}
                chunks = [self._chunk(name, indexes) for name in names]
                yield WriteUnit(number, regions), chunks
                number += 1

    def _spans(self, dim: Hashable, lengths: tuple[int, ...]) -> list[slice]:
        """Place chunks of these lengths along a dimension of the store."""
        edges = accumulate(lengths, initial=self.offsets.get(dim, 0))
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def _groups(self) -> list[_CutAlike]:
        groups: dict[tuple[tuple[Hashable, tuple[int, ...]], ...], list[str]] = {}
        for name, variable in sorted(self.lazy.items()):
            chunks = variable.chunksizes if self.shared_chunks is None else self.shared_chunks
            cuts = tuple((dim, lengths) for dim, lengths in chunks.items() if len(lengths) > 1)
            groups.setdefault(cuts, []).append(name)
        return [_CutAlike(names, dict(cuts)) for cuts, names in groups.items()]

    def _region(self, name: str, spans: Mapping[Hashable, slice]) -> Region:
        """Along a dimension that is not cut, a chunk reaches from the offset to the end."""
        return tuple(spans.get(dim, slice(self.offsets.get(dim), None)) for dim in self.lazy[name].dims)

    def _chunk(self, name: str, indexes: Mapping[Hashable, int]) -> TaskRef:
        variable = self.lazy[name]
        position = [indexes.get(dim, 0) for dim in variable.dims]
        return TaskRef((variable.data.name, *position))


@dataclass(frozen=True)
class WritePlan:
    streams: Sequence[WriteStream]
    """The first holds the results. A table has a second, for its private groups."""
    files: dict[str, bytes]
    """Zarr's documents, and the chunks that are known already, by their paths."""
    root: Document
    """The document that describes the whole. It has `attributes`."""
    fingerprint: str | None
    """A digest of the values, if their source can be told."""
    sources: Snapshot
    """The stores and files that the values are read from."""

    @property
    def work(self) -> str:
        """A digest of the values, and of how their computing is cut up. Only the same work can be resumed."""
        cuts = {name: variable.chunks for stream in self.streams for name, variable in stream.lazy.items()}
        return digest([self.fingerprint, cuts, self.streams[0].offsets])[:20]


class Provenance(NamedTuple):
    """Where the values of a plan come from."""

    fingerprint: str | None
    sources: Snapshot


def provenance_of(variables: Mapping[str, xr.Variable], eager: Sequence[Array], *facts: object) -> Provenance:
    """Take the fingerprint of some variables, and list the files that they are read from.

    `eager` holds the values of those in memory, as they will be stored. `facts` are further JSON values to hash.
    """
    ordered = sorted(variables.items())
    lazy = [variable.data for _, variable in ordered if isinstance(variable.data, da.Array)]
    described = [(name, variable.dims, variable.shape, json_safe(variable.attrs)) for name, variable in ordered]
    sources = snapshot_of(lazy)
    return Provenance(fingerprint([*lazy, *eager], described, *facts, snapshot=sources), sources)
