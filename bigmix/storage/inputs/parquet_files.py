"""One Parquet file: what its footer tells, and reading some columns of some of its row groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.data.tabular.forms import columns_of
from bigmix.data.tabular.table import PandasIndex
from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.storage.location import Location

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# Arrow learns pandas' type for periods only when it first converts some.
pa.array(pd.PeriodIndex([], freq="D").array)


def values_in_folders(file: Location, root: Location) -> dict[str, str | None]:
    """Give the values that folders called `name=value` add to a file's rows, by Hive's layout."""
    values = {}
    for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", file.url.removeprefix(root.url)):
        values[unquote(name)] = None if value == _NO_PARTITION else unquote(value)
    return values


def _stream(file: Location) -> pa.NativeFile | BinaryIO:
    """Open a file for Arrow. A remote one reads nothing ahead, since Arrow joins its ranges into few requests."""
    if file.is_local:
        return pa.OSFile(file.url)
    return file.open(cache_type="none")


def _is_from_system(error: Exception) -> bool:
    """Tell whether an error is a fault of the disk or the network.

    For damaged content Arrow raises an OSError too, but a bare one: it is of no subclass, and has no errno.
    """
    return isinstance(error, OSError) and (error.errno is not None or type(error) is not OSError)


@contextmanager
def _opened(
    file: Location, metadata: pq.FileMetaData | None = None, int96_unit: str = "us"
) -> Iterator[pq.ParquetFile]:
    """Open a file, and refuse it by name if it proves damaged while it is read."""
    try:
        with _stream(file) as stream:
            yield pq.ParquetFile(
                stream, metadata=metadata, pre_buffer=not file.is_local, coerce_int96_timestamp_unit=int96_unit
            )
    except (pa.ArrowInvalid, OSError) as error:
        if _is_from_system(error):
            raise
        raise BigmixError(f"{file} is damaged, cut short or not Parquet: {error}. Restore it.") from None
    except ValueError as error:
        file.raise_if_about_ranges(error)
        raise


def _n_leaves(kind: pa.DataType) -> int:
    """Count the columns in which Parquet stores a type: one for each of its innermost fields."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if not kind.num_fields:
        return 1
    return sum(_n_leaves(kind.field(i).type) for i in range(kind.num_fields))


class ColumnFacts(NamedTuple):
    """What the footer tells of one column in a file."""

    n_values: int
    has_nulls: bool | None
    """It is None if the footer does not say."""
    is_int96: bool


@dataclass(frozen=True, eq=False)
class ParquetFile:
    """A file with its footer.

    It carries the footer to the workers, where Arrow's fragments would fetch it again for each task.
    """

    location: Location
    metadata: pq.FileMetaData
    schema: pa.Schema
    folder_values: Mapping[str, str | None]
    """The values that its folders' names add to each of its rows."""

    @classmethod
    def at(cls, location: Location, root: Location) -> "ParquetFile":
        """Read the footer of a file of the table in the folder `root`."""

        def attempt() -> "ParquetFile":
            with _opened(location) as file:
                return cls(location, file.metadata, file.schema_arrow, values_in_folders(location, root))

        return with_retries(attempt)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leave out the cached properties, some of which cannot be pickled."""
        return ParquetFile, (self.location, self.metadata, self.schema, self.folder_values)

    @cached_property
    def index(self) -> PandasIndex:
        return PandasIndex.of(self.schema, self.metadata.num_rows)

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(zip(self.schema.names, self.schema.types, strict=True))

    @cached_property
    def _groups(self) -> list[pq.RowGroupMetaData]:
        return [self.metadata.row_group(i) for i in range(self.metadata.num_row_groups)]

    @property
    def group_lengths(self) -> list[int]:
        return [group.num_rows for group in self._groups]

    @cached_property
    def _first_leaves(self) -> dict[str, int]:
        """The number of each column's first leaf, by which the footer describes it."""
        starts = np.cumsum([0, *map(_n_leaves, self.schema.types)]).tolist()
        return dict(zip(self.schema.names, starts, strict=False))

    def facts(self, name: str) -> ColumnFacts:
        chunks = [group.column(self._first_leaves[name]) for group in self._groups if group.num_rows]
        n_values = sum(chunk.num_values for chunk in chunks)
        is_int96 = pa.types.is_timestamp(self.types[name]) and any(chunk.physical_type == "INT96" for chunk in chunks)
        return ColumnFacts(n_values, self._has_nulls(name, chunks), is_int96)

    def _has_nulls(self, name: str, chunks: Sequence[pq.ColumnChunkMetaData]) -> bool | None:
        summaries = [chunk.statistics for chunk in chunks]
        if all(summary is not None and summary.has_null_count for summary in summaries):
            return any(summary.null_count for summary in summaries)
        if not self.schema.field(name).nullable:
            return False
        return None

    def read(self, groups: Sequence[int], names: list[str], int96_unit: str = "us") -> pa.Table:
        def attempt() -> pa.Table:
            with _opened(self.location, self.metadata, int96_unit) as file:
                return file.read_row_groups(groups, names, use_threads=False, use_pandas_metadata=False)

        return with_retries(attempt)


@dataclass(frozen=True)
class RowGroups:
    """Some consecutive row groups of a file, which are one partition of a table."""

    file: ParquetFile
    numbers: range
    rows: range
    """The positions of their rows within the file."""
    in_nanoseconds: frozenset[str] = field(default_factory=frozenset)
    """The INT96 columns that need nanoseconds. Others are read in microseconds, which reach beyond 2262."""

    def _implied(self, name: str) -> pa.Array:
        """Make a column that the file does not hold: pandas' counting index, or a folder's value."""
        counted = self.file.index.counted
        if counted is not None and counted.name == name:
            numbers = counted.numbers[self.rows.start : self.rows.stop]
            return pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
        return pa.repeat(pa.scalar(self.file.folder_values.get(name), pa.string()), len(self.rows))

    def select(self, names: list[str]) -> pa.Table:
        columns = {name: self._implied(name) for name in names if name not in self.file.types}

        stored = [name for name in names if name in self.file.types]
        in_microseconds = [name for name in stored if name not in self.in_nanoseconds]
        in_nanoseconds = [name for name in stored if name in self.in_nanoseconds]
        if in_microseconds:
            columns |= columns_of(self.file.read(self.numbers, in_microseconds, "us"))
        if in_nanoseconds:
            columns |= columns_of(self.file.read(self.numbers, in_nanoseconds, "ns"))
        return pa.table(columns)
