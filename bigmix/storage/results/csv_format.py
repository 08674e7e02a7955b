"""Results as one CSV file, joined from the blocks that the workers stored."""

import re
from typing import Any, cast

import xarray as xr

from bigmix.inference.outputs import OUTPUTS
from bigmix.labelled.tables import stacked_again
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.inputs.tables import arrow
from bigmix.storage.location import Location
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.table_plan import TableSink, plan_table, read_blocks

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
# The file has no room for a mark, so it is known by its header: all in quotes, with one of our variables.
_NAMES = "|".join([*OUTPUTS, "true_label", "probability"])
_HEADER = re.compile(rf'("[^"]*(""[^"]*)*",)*("({_NAMES})(_\d+)?"[,\n]|"residual_[^"]+"\n)'.encode())


def _coarsest(ledger: Ledger, field: Any) -> Any:
    """The type that shows a column of times with no needless zeros."""
    pa, compute = arrow()
    units = ["day", "second", "millisecond"][bool(field.type.tz) :]
    for block in read_blocks(ledger, [field.name]):
        times = block[0].cast(pa.timestamp(field.type.unit)).drop_null()
        units = [unit for unit in units if compute.floor_temporal(times, unit=unit).equals(times)]
    types = {
        "day": pa.date32(),
        "second": pa.timestamp("s", field.type.tz),
        "millisecond": pa.timestamp("ms", field.type.tz),
    }
    return types[units[0]] if units else field.type


def _as_text(column: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    pa, compute = arrow()
    if pa.types.is_binary(column.type):
        column = pa.array([cell and cell.decode(errors="backslashreplace") for cell in column.to_pylist()], pa.string())
    elif pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().map(str, na_action="ignore"), pa.string(), from_pandas=True)
    return compute.replace_substring_regex(column, _FORMULA, r"'\1") if pa.types.is_string(column.type) else column


class Csv(Format):
    name = "CSV"
    is_table = True
    keeps_attributes = False

    def plan(self, content: Content) -> WritePlan:
        return plan_table(content)

    def root(self, target: Location) -> Root | None:
        is_ours = target.exists() and not target.is_folder() and _HEADER.match(target.read(2**16))
        return {"attributes": {}} if is_ours else None

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        import pyarrow.csv

        sink = cast(TableSink, plan.parts[0].sink)
        pa, file = arrow()[0], ledger.store / "result"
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
