"""Results as a folder of Parquet files.

Readers take every such file there, so an append adds exactly one, last of all. That is its commit.
"""

import json
import os
import re
from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from typing import cast

import pyarrow.parquet as pq
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.faults import with_retries
from bigmix.labelled.tables import stacked_again
from bigmix.storage.inputs.finding import find_input
from bigmix.storage.inputs.parquet import open_parquet
from bigmix.storage.location import Location
from bigmix.storage.results.format import Extensible, Outline, Root, write_files
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.table_plan import TableSink, blocks_in, parquet_options, plan_table, read_blocks


def _part_name(commit: int, number: int = 0) -> str:
    return f"part-{commit:06}-{number:06}.parquet"


def _parts(folder: Location) -> list[str]:
    return [name for name in folder.names() if re.fullmatch(r"part-\d{6}-\d+\.parquet", name)]


def _root_file(folder: Location, commit: int) -> Location:
    return folder / PRIVATE / f"result-{commit:06}.json"


def _joined(ledger: Ledger, file: Location) -> None:
    blocks = read_blocks(ledger)
    first = next(blocks)
    with file.drafting() as path, pq.ParquetWriter(path, first.schema, **parquet_options(first.schema)) as out:
        for block in chain([first], blocks):
            out.write_table(block)


def _move(file: Location, place: Location) -> None:
    if file.is_local:
        os.replace(file.url, place.url)
    else:
        with_retries(lambda: place.fs.cp_file(file.path, place.path))


class Parquet(Extensible):
    name = "Parquet"
    is_table = True

    def plan(self, content: Content) -> WritePlan:
        return plan_table(content)

    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        with (target / _parts(target)[-1]).open() as stream:
            plan = plan_table(content, schema := pq.read_schema(stream))
        sink = cast(TableSink, plan.parts[0].sink)
        offered = {title for _, titles in sink.variables.values() for title in titles}
        if lacking := [name for name in schema.names if name not in offered]:
            raise BigmixError(
                f"Cannot append to {target}: it has the columns {listing(lacking)}, and the batch has not."
            )
        sizes = {**root["sizes"], str(dim): offset + content.results.sizes[dim]}
        return replace(plan, root={**root, "sizes": sizes, "commit": root["commit"] + 1})

    def root(self, target: Location) -> Root | None:
        parts = _parts(target)
        return _root_file(target, int(parts[-1].split("-")[1])).read_json() if parts else None

    def outline(self, root: Root) -> Outline:
        return Outline(root["sizes"], root["variables"], root["coordinates"])

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store, commit, blocks = ledger.store, root["commit"], blocks_in(ledger)
        write_files(plan, store)
        _root_file(store, commit).write(json.dumps(root).encode())
        if len(blocks) > 1 and (commit or not store.is_local):
            _joined(ledger, ledger.folder / "joined")
            _move(ledger.folder / "joined", store / _part_name(commit))
        else:  # A rerun finds only those that are not moved yet.
            for block in blocks:
                _move(block, store / _part_name(commit, int(block.url.rpartition("/")[2].partition(".")[0])))
        if commit:
            _root_file(store, commit - 1).remove()
        return store

    def upload(self, finished: Location, target: Location, work: str) -> None:
        Ledger(target, f"copy-{work}").open()
        for name in _parts(target)[::-1]:  # What is left is always a result that once was whole.
            (target / name).remove()
        target.remove(but=f"{PRIVATE}/writing.json")
        finished.copy_to(target, but=("part-", f"{PRIVATE}/ledger/", f"{PRIVATE}/writing.json"))
        _move(finished / _part_name(0), target / _part_name(0))

    def open(self, target: Location) -> xr.Dataset:
        root = self.root(target) or {}
        return stacked_again(open_parquet(find_input(target), lazily=True)).assign_attrs(root.get("attributes", {}))
