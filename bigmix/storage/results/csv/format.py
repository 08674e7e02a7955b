"""Results as one CSV file, joined from the blocks that the workers stored."""

import re
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import xarray as xr

from bigmix.data.tables import stacked_again
from bigmix.data.tabular.forms import Cells, Form, is_bytes, is_text, is_uuid, stored, stored_type
from bigmix.errors import BigmixError, listing
from bigmix.posterior.outputs import OUTPUTS
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.objects import bytes_as_text
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.tables.plan import TableSink, plan_table, read_blocks

_NUMBER = r"^[-+][0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _header_pattern() -> bytes:
    """The file has no room for a mark, so it is known by its header: all in quotes, with one of our variables."""
    names = "|".join([*OUTPUTS, "true_label", "probability"])
    by_feature = "|".join(name for name, output in OUTPUTS.items() if output.per == "feature")
    return rf"""("[^"]*(""[^"]*)*",)*("({names})(_\d+)?"[,\n]|"({by_feature})_[^"]+"\n)""".encode()


def _has_whole_minutes(times: pa.ChunkedArray) -> bool:
    """Whether their offsets from UTC have. Arrow writes no seconds of one, though old local times have them."""
    offsets = pc.subtract(pc.local_timestamp(times), times.cast(pa.timestamp(times.type.unit)))
    return not (offsets.to_numpy() % np.timedelta64(1, "m")).astype(bool).any()


def _coarsest(ledger: Ledger, field: pa.Field) -> pa.DataType:
    """The type that shows a column of times with no needless zeros."""
    zone = field.type.tz
    units = ["second", "millisecond"] if zone else ["day", "second", "millisecond"]
    for block in read_blocks(ledger, [field.name]):
        if zone and not _has_whole_minutes(block[0].drop_null()):
            zone = "UTC"
        times = block[0].cast(pa.timestamp(block[0].type.unit)).drop_null()
        units = [unit for unit in units if pc.floor_temporal(times, unit=unit).equals(times)]
    types = {"day": pa.date32(), "second": pa.timestamp("s", zone), "millisecond": pa.timestamp("ms", zone)}
    return types[units[0]] if units else pa.timestamp(field.type.unit, zone)


def _as_text(column: Cells) -> Cells:
    """An apostrophe keeps a spreadsheet from running text as a formula. A number with a sign is none."""
    if is_uuid(column.type):
        column = pa.array(Form("", column.type).exact(column), pa.string())
    column = stored(column)
    if is_bytes(column.type):
        column = pa.array([None if cell is None else bytes_as_text(cell) for cell in column.to_pylist()], pa.string())
    elif pa.types.is_duration(column.type):
        return pa.array(column.to_pandas().map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if not is_text(column.type):
        return column
    return pc.if_else(
        pc.match_substring_regex(column, _NUMBER), column, pc.replace_substring_regex(column, _FORMULA, r"'\1")
    )


class Csv(Format):
    name = "CSV"
    is_table = True
    keeps_attributes = False

    def plan(self, content: Content) -> WritePlan:
        plan = plan_table(content)
        schema = cast(TableSink, plan.parts[0].sink).schema
        nested = [field.name for field in schema if pa.types.is_nested(stored_type(field.type))]
        if nested:
            raise BigmixError(
                f"CSV cannot hold {listing(nested)}, whose cells have parts. Write to Parquet, or drop it."
            )
        return plan

    def root(self, target: Location) -> Root | None:
        is_ours = target.exists() and not target.is_folder() and re.match(_header_pattern(), target.read(2**16))
        return {"attributes": {}} if is_ours else None

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        sink = cast(TableSink, plan.parts[0].sink)
        file = ledger.store / "result"
        types = [_coarsest(ledger, each) if pa.types.is_timestamp(each.type) else each.type for each in sink.schema]
        names = _as_text(pa.array(sink.schema.names)).to_pylist()
        with file.drafting() as path, path.open("wb") as out:
            for number, block in enumerate(read_blocks(ledger)):
                columns = [_as_text(column.cast(kind)) for column, kind in zip(block.columns, types, strict=True)]
                if len(columns) == 1 and columns[0].null_count:  # Readers skip blank lines.
                    columns = [columns[0].cast(pa.string()).fill_null("")]
                pyarrow.csv.write_csv(
                    pa.table(columns, names), out, pyarrow.csv.WriteOptions(include_header=not number)
                )
        return file

    def open(self, target: Location) -> xr.Dataset:
        return stacked_again(open_input(target))
