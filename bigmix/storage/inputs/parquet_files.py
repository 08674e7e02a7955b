"""One Parquet file: what its footer tells, and reading some columns of some of its row groups."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple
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


@contextmanager
def _opened(
    file: Location, metadata: pq.FileMetaData | None = None, int96_unit: str = "us"
) -> Iterator[pq.ParquetFile]:
    """A remote file reads nothing ahead. Arrow joins the ranges that it needs into few requests."""
    try:
        with pa.OSFile(file.url) if file.is_local else file.open(cache_type="none") as stream:
            options = {"pre_buffer": not file.is_local, "coerce_int96_timestamp_unit": int96_unit}
            yield pq.ParquetFile(stream, metadata=metadata, **options)
    except (pa.ArrowInvalid, OSError) as error:
        if isinstance(error, OSError) and (error.errno is not None or type(error) is not OSError):
            raise
        raise BigmixError(f"{file} is damaged, cut short or not Parquet: {error}. Restore it.") from None
    except ValueError as error:
        file.require_ranges(error)
        raise


def _n_leaves(kind: pa.DataType) -> int:
    """Parquet stores a nested column as one for each of its innermost fields."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return sum(_n_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


class ColumnFacts(NamedTuple):
    """What the footer tells of one column in a file."""

    n_values: int
    has_nulls: bool | None
    """None if it does not say."""
    is_int96: bool


@dataclass(frozen=True, eq=False)
class ParquetFile:
    """It carries its footer to the workers, where Arrow's own fragments would fetch it again for each task."""

    location: Location
    metadata: pq.FileMetaData
    schema: pa.Schema
    folder_values: Mapping[str, str | None]
    """By Hive's layout, in which a folder is called `name=value`."""

    @classmethod
    def at(cls, location: Location, root: Location) -> "ParquetFile":
        def read_footer() -> tuple[pq.FileMetaData, pa.Schema]:
            with _opened(location) as file:
                return file.metadata, file.schema_arrow

        folders = re.findall(r"/([^/=]+)=([^/]*)(?=/)", location.url.removeprefix(root.url))
        values = {unquote(name): None if value == _NO_PARTITION else unquote(value) for name, value in folders}
        return cls(location, *with_retries(read_footer), values)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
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
        starts = np.cumsum([0, *map(_n_leaves, self.schema.types)]).tolist()
        return dict(zip(self.schema.names, starts, strict=False))

    def facts(self, name: str) -> ColumnFacts:
        chunks = [group.column(self._first_leaves[name]) for group in self._groups if group.num_rows]
        n_values = sum(chunk.num_values for chunk in chunks)
        is_int96 = pa.types.is_timestamp(self.types[name]) and any(chunk.physical_type == "INT96" for chunk in chunks)
        statistics = [chunk.statistics for chunk in chunks]
        if all(each is not None and each.has_null_count for each in statistics):
            return ColumnFacts(n_values, any(each.null_count for each in statistics), is_int96)
        return ColumnFacts(n_values, None if self.schema.field(name).nullable else False, is_int96)

    def read(self, groups: Sequence[int], names: list[str], int96_unit: str = "us") -> pa.Table:
        def attempt() -> pa.Table:
            with _opened(self.location, self.metadata, int96_unit) as file:
                return file.read_row_groups(groups, names, use_threads=False, use_pandas_metadata=False)

        return with_retries(attempt)


@dataclass(frozen=True)
class RowGroups:
    """Consecutive ones of a file, as a partition of a table."""

    file: ParquetFile
    numbers: range
    rows: range
    """Within the file."""
    in_nanoseconds: frozenset[str] = field(default_factory=frozenset)
    """The INT96 times that need them. Others are read in microseconds, which reach beyond 2262."""

    def _implied(self, name: str) -> pa.Array:
        """A column that the file does not hold: pandas' counting index, or a folder's value."""
        counted = self.file.index.counted
        if counted is not None and counted.name == name:
            numbers = counted.numbers[self.rows.start : self.rows.stop]
            return pa.array(np.arange(numbers.start, numbers.stop, numbers.step))
        return pa.repeat(pa.scalar(self.file.folder_values.get(name), pa.string()), len(self.rows))

    def select(self, names: list[str]) -> pa.Table:
        columns = {name: self._implied(name) for name in names if name not in self.file.types}
        for unit in ("us", "ns"):
            stored = [
                name for name in names if name in self.file.types and (name in self.in_nanoseconds) == (unit == "ns")
            ]
            if stored:
                columns |= columns_of(self.file.read(self.numbers, stored, unit))
        return pa.table(columns)
