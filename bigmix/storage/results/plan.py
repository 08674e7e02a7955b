"""What is to be stored, worked out in memory before anything is."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any

import dask.array as da
import xarray as xr
from dask.task_spec import TaskRef

from bigmix.blocks.reading import Region
from bigmix.data.results import before_narrowing
from bigmix.kernels.memory import Array
from bigmix.storage.fingerprint import digest, fingerprint, snapshot_of
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.ledger import Ledger, Written
from bigmix.storage.results.objects import require_distinct_as_text
from bigmix.storage.snapshot import Snapshot

SUMMARISED = "log_density"
EXACT = "_bigmix_log_density"
"""Its float64 values, where float32 ones are stored."""
WEIGHTS = "_bigmix_weights"


@dataclass(frozen=True)
class Content:
    results: xr.Dataset
    summarised: xr.Dataset = field(default_factory=xr.Dataset)
    """Computed for the summary, but not stored."""
    private: Mapping[str, xr.Dataset] = field(default_factory=dict)
    """Stored out of readers' sight, by the path of its group."""
    least_chunks: Mapping[Hashable, int] = field(default_factory=dict)
    """Along a dimension that will grow, since the first write settles the chunks."""

    def __post_init__(self) -> None:
        for name, coordinate in self.results.coords.variables.items():
            require_distinct_as_text(str(name), coordinate)

    @property
    def for_summary(self) -> dict[str, xr.Variable]:
        found = {str(name): array.variable for name, array in self.summarised.items() if array.size}
        exact = before_narrowing(self.results.variables[SUMMARISED]) if SUMMARISED in self.results else None
        return found | ({EXACT: exact} if exact is not None and exact.size else {})


@dataclass(frozen=True)
class Unit:
    """The chunks, one of each of some variables, that one task writes."""

    number: int
    regions: dict[str, Region]


Sink = Callable[[Ledger, Unit, Mapping[str, Array]], list[Written]]
"""Stores a unit's values, on a worker, and gives the files."""


@dataclass(frozen=True)
class Part:
    """Variables that are still to compute, and go the same way."""

    lazy: dict[str, xr.Variable]
    sink: Sink
    offsets: Mapping[Any, int] = field(default_factory=dict)
    """Where they begin in the store."""
    shared_chunks: Mapping[Hashable, tuple[int, ...]] | None = None
    """If every unit needs all the variables. Otherwise those that are cut alike go together, as one task made them."""

    def units(self, first: int) -> Iterator[tuple[Unit, list[TaskRef]]]:
        groups: dict[Any, list[str]] = {}
        for name, variable in sorted(self.lazy.items()):
            own = variable.chunksizes if self.shared_chunks is None else self.shared_chunks
            groups.setdefault(tuple((dim, each) for dim, each in own.items() if len(each) > 1), []).append(name)
        for cuts, names in groups.items():
            edges = {dim: tuple(accumulate(chunks, initial=self.offsets.get(dim, 0))) for dim, chunks in cuts}
            dims = {name: self.lazy[name].dims for name in names}
            for position in product(*(range(len(chunks)) for _, chunks in cuts)):
                index = dict(zip(edges, position, strict=True))
                spans = {dim: slice(*edges[dim][i : i + 2]) for dim, i in index.items()}
                regions = {n: tuple(spans.get(d, slice(self.offsets.get(d), None)) for d in dims[n]) for n in names}
                keys = [(self.lazy[n].data.name, *(index.get(dim, 0) for dim in dims[n])) for n in names]
                yield Unit(first, regions), [TaskRef(key) for key in keys]
                first += 1


@dataclass(frozen=True)
class WritePlan:
    parts: Sequence[Part]
    files: dict[str, bytes]
    """Zarr's documents, and the chunks that are known already, by their paths."""
    root: dict[str, Any]
    """The document that describes the whole. It has `attributes`."""
    fingerprint: str | None
    """Of the values, if their source can be told."""
    sources: Snapshot
    """The stores and files that the values are read from."""

    @property
    def work(self) -> str:
        """Of the values, and of how their computing is cut up."""
        cuts = {name: variable.chunks for part in self.parts for name, variable in part.lazy.items()}
        return digest([self.fingerprint, cuts, self.parts[0].offsets])[:20]


def identity(variables: Mapping[str, xr.Variable], eager: Sequence[Array], *facts: Any) -> tuple[str | None, Snapshot]:
    """The fingerprint and the sources. `eager` holds the values that are in memory, as they are stored."""
    ordered = sorted(variables.items())
    arrays = [variable.data for _, variable in ordered if isinstance(variable.data, da.Array)]
    described = [(name, variable.dims, variable.shape, json_safe(variable.attrs)) for name, variable in ordered]
    sources = snapshot_of(arrays)
    return fingerprint([*arrays, *eager], described, *facts, snapshot=sources), sources
