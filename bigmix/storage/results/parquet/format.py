"""The Parquet format. Blocks of rows are staged beside the folder, and become its parts at the commit."""

from collections.abc import Hashable
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from bigmix.data.results.table import stacked_again
from bigmix.data.tabular.forms import decoded_type, is_text
from bigmix.data.tabular.text import Kind
from bigmix.errors import BigmixError, listing
from bigmix.storage import moves
from bigmix.storage.inputs.finding import find_input
from bigmix.storage.inputs.parquet import open_parquet
from bigmix.storage.location import Location, Sync
from bigmix.storage.results.format import BATCH_STAGE, Damage, Extensible, Outline, Root, new_stage
from bigmix.storage.results.ledger import MARKER, Ledger
from bigmix.storage.results.parquet.commit import commit, read_root, remove_superseded
from bigmix.storage.results.parquet.parts import find_damage, part_name, parts_in, schema_of
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.tables.blocks import blocks_in, parquet_options, read_blocks, table_sink_of
from bigmix.storage.results.tables.plan import plan_table


class Parquet(Extensible):
    name = "Parquet"
    version = 2
    is_table = True

    # Writing

    def plan(self, content: Content) -> WritePlan:
        return plan_table(content)

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        blocks = blocks_in(ledger)
        if len(blocks) > 1 and not ledger.store.is_local:  # On object storage, several parts could not appear at once.
            blocks = [_joined_blocks(ledger)]
        parts = {part_name(0, number): block for number, block in enumerate(blocks)}

        folder = ledger.store / "result"
        folder.remove()
        commit(plan, ledger, root, parts, folder)
        return folder

    def upload(self, finished: Location, target: Location, work: str) -> None:
        # Mark the folder as being written. The marker is empty, since Polars would take any other file for a part.
        (target / MARKER).write(b"")
        # The old parts go last to first, so that a reader always sees the table as it was at some time.
        for name in reversed(parts_in(target)):
            (target / name).remove()
        target.remove(but=MARKER)

        # The one new part is the commit, and so comes after the parcels.
        moves.copy_folder(finished, target, but=("part-",))
        moves.move_file(finished / part_name(0), target / part_name(0))

    def tidy(self, target: Location) -> None:
        super().tidy(target)
        remove_superseded(target)

    # Appending

    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        schema = _stored_schema(target)
        plan = plan_table(content, schema)
        batch_columns = table_sink_of(plan).column_names
        lacking = [name for name in schema.names if name not in batch_columns]
        if lacking:
            raise BigmixError(
                f"Cannot append to {target}: it has the columns {listing(lacking)}, and the batch has not."
            )
        sizes = {**root["sizes"], str(dim): offset + content.results.sizes[dim]}
        return replace(plan, root={**root, "sizes": sizes, "commit": root["commit"] + 1})

    def stage_extension(self, target: Location, work: str) -> Ledger:
        return new_stage(target, BATCH_STAGE, work)

    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None:
        blocks = blocks_in(ledger)
        part = _joined_blocks(ledger) if len(blocks) > 1 else blocks[0]
        commit(plan, ledger, root, {part_name(root["commit"]): part}, target)

    # Reading

    def root(self, target: Location) -> Root | None:
        return read_root(target)

    def outline(self, root: Root) -> Outline:
        return Outline(root["sizes"], root["variables"], root["coordinates"])

    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        return {field.name: _kind_of(field.type) for field in _stored_schema(target)}

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        return find_damage(target, root, is_quick=is_quick)

    def open(self, target: Location) -> xr.Dataset:
        root = self.root(target) or {}
        table = open_parquet(find_input(target), lazily=True)
        return stacked_again(table).assign_attrs(root.get("attributes", {}))


def _stored_schema(target: Location) -> pa.Schema:
    return schema_of(target / parts_in(target)[-1])


def _joined_blocks(ledger: Ledger) -> Location:
    """Copy the staged blocks into one file."""
    file = ledger.folder / "joined"
    blocks = read_blocks(ledger)
    first = next(blocks)
    options = parquet_options(first.schema)
    with file.drafting(sync=Sync.CONTENT) as draft, pq.ParquetWriter(draft, first.schema, **options) as writer:
        for block in chain([first], blocks):
            writer.write_table(block)
    return file


def _kind_of(arrow_type: pa.DataType) -> Kind:
    if is_text(decoded_type(arrow_type)):
        return Kind.TEXT
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz is None:
        return Kind.TIMES_WITH_NO_ZONE
    if pa.types.is_integer(arrow_type):
        return Kind.WHOLE_NUMBERS
    return Kind.OTHER
