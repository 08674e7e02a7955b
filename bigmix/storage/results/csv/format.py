"""The CSV format. The file is joined from the blocks of rows that the workers stored."""

import re

import pyarrow as pa
import pyarrow.csv
import xarray as xr

from bigmix.data.results.table import stacked_again
from bigmix.data.tabular.forms import Cells, stored_type
from bigmix.errors import BigmixError, listing
from bigmix.posterior.outputs import OUTPUTS
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.csv.text import coarsest_type, writable
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.tables.blocks import read_blocks, table_sink_of
from bigmix.storage.results.tables.plan import plan_table

_HEADER_BYTES = 2**16


class Csv(Format):
    name = "CSV"
    is_table = True
    keeps_attributes = False

    def plan(self, content: Content) -> WritePlan:
        plan = plan_table(content)
        nested = [field.name for field in table_sink_of(plan).schema if pa.types.is_nested(stored_type(field.type))]
        if nested:
            raise BigmixError(
                f"CSV cannot hold {listing(nested)}, whose cells have parts. Write to Parquet, or drop it."
            )
        return plan

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        schema = table_sink_of(plan).schema
        types = [_written_type(field, ledger) for field in schema]
        header = writable(pa.array(schema.names)).to_pylist()

        file = ledger.store / "result"
        with file.drafting() as draft, draft.open("wb") as stream:
            for number, block in enumerate(read_blocks(ledger)):
                table = pa.table(_written_columns(block, types), header)
                options = pyarrow.csv.WriteOptions(include_header=number == 0)
                pyarrow.csv.write_csv(table, stream, options)
        return file

    def root(self, target: Location) -> Root | None:
        """The file has no room for a mark, so a result is known by its header."""
        if not target.exists() or target.is_folder():
            return None
        is_result = re.match(_header_pattern(), target.read(_HEADER_BYTES))
        return {"attributes": {}} if is_result else None

    def open(self, target: Location) -> xr.Dataset:
        return stacked_again(open_input(target))


def _header_pattern() -> bytes:
    """Make the pattern of a header that bigmix wrote: its names are in quotes, and one of them is an output's."""
    outputs = "|".join([*OUTPUTS, "true_label", "probability"])
    outputs_by_feature = "|".join(name for name, output in OUTPUTS.items() if output.per == "feature")

    any_column = r'"[^"]*(""[^"]*)*",'
    output_column = rf'"({outputs})(_\d+)?"[,\n]'
    last_feature_column = rf'"({outputs_by_feature})_[^"]+"\n'
    return f"({any_column})*({output_column}|{last_feature_column})".encode()


def _written_type(field: pa.Field, ledger: Ledger) -> pa.DataType:
    """Choose the type in which a column is written. For times, all the staged blocks are read to find the unit."""
    if not pa.types.is_timestamp(field.type):
        return field.type
    return coarsest_type(field.type, (block[0] for block in read_blocks(ledger, [field.name])))


def _written_columns(block: pa.Table, types: list[pa.DataType]) -> list[Cells]:
    columns = [writable(column.cast(arrow_type)) for column, arrow_type in zip(block.columns, types, strict=True)]
    if len(columns) == 1 and columns[0].null_count:  # A lone gap would be a blank line, which readers skip.
        return [columns[0].cast(pa.string()).fill_null("")]
    return columns
