"""The blocks of rows that the workers store in a stage, each as a Parquet file."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.data.results.table import flat_columns
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import EncodedFile, WritePlan, WriteUnit
from bigmix.storage.results.tables.cells import cells_for

_SUFFIX = ".rows"
"""It is not .parquet, so that no reader takes a block for a part of the result."""


class ParquetOptions(TypedDict):
    use_dictionary: list[str]
    compression: dict[str, str]


def parquet_options(schema: pa.Schema) -> ParquetOptions:
    """Compress all columns but those of real numbers, which hardly shrink, and would take most of the time."""
    compressed = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return {"use_dictionary": compressed, "compression": dict.fromkeys(compressed, "snappy")}


def blocks_in(ledger: Ledger) -> list[Location]:
    """List the staged blocks in the order of their rows."""
    names = [name for name in ledger.folder.names() if name.endswith(_SUFFIX)]
    names.sort(key=lambda name: int(name.removesuffix(_SUFFIX)))
    return [ledger.folder / name for name in names]


def read_blocks(ledger: Ledger, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Read the staged blocks, one at a time."""
    return (pq.ParquetFile(pa.BufferReader(file.read())).read(columns) for file in blocks_in(ledger))


class VariableLayout(NamedTuple):
    """How a variable lies in a table. One with a dimension beside the rows' has several columns."""

    dims: tuple[Hashable, ...]
    column_names: list[str]


@dataclass(frozen=True)
class TableSink:
    """Flattens the chunks of a unit into a block of rows, and encodes it."""

    schema: pa.Schema
    row_dims: tuple[Hashable, ...]
    layouts: Mapping[str, VariableLayout]
    source_types: Mapping[str, pa.DataType | None]
    """The type that each column had in its input, if that was a table."""

    @property
    def column_names(self) -> set[str]:
        """The columns that the variables give. For a batch, the schema is the stored one, and may have others."""
        return {name for layout in self.layouts.values() for name in layout.column_names}

    def __call__(self, ledger: Ledger, unit: WriteUnit, values: Mapping[str, Array]) -> list[EncodedFile]:
        columns = self._columns(values)
        cells = [cells_for(field, columns[field.name], self.source_types.get(field.name)) for field in self.schema]
        table = pa.table(cells, schema=self.schema)

        block = ledger.folder / f"{unit.number:06}{_SUFFIX}"
        content = BytesIO()
        pq.write_table(table, content, **parquet_options(self.schema))
        return [EncodedFile(block, content.getbuffer())]

    def _columns(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Flatten one chunk of each variable into the table's columns."""
        # A variable may lack some of the rows' dimensions, so the block's shape is gathered from all of them.
        row_sizes = dict.fromkeys(self.row_dims, 0)
        for name, layout in self.layouts.items():
            for dim, size in zip(layout.dims, np.shape(values[name]), strict=True):
                if dim in row_sizes:
                    row_sizes[dim] = size

        columns: dict[str, Array] = {}
        for name, layout in self.layouts.items():
            flat = flat_columns(np.asarray(values[name]), layout.dims, row_sizes)
            columns.update(zip(layout.column_names, flat, strict=True))
        return columns


def table_sink_of(plan: WritePlan) -> TableSink:
    """Give the sink of a plan that `plan_table` made."""
    sink = plan.streams[0].sink
    assert isinstance(sink, TableSink)
    return sink
