"""Results as a folder of Parquet files.

Readers take every such file there, so an append adds exactly one with rows, last of all. That is its commit. All else
is made in a stage beside the folder, and the root and the private groups arrive as parcels.
"""

import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import chain
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from bigmix.data.tables import stacked_again
from bigmix.data.tabular.forms import decoded_type, is_text
from bigmix.data.tabular.text import Kind
from bigmix.errors import BigmixError, listing
from bigmix.storage.inputs.finding import find_input
from bigmix.storage.inputs.parquet import open_parquet
from bigmix.storage.location import Location, Sync
from bigmix.storage.results.format import BATCH_STAGE, Damage, Extensible, Outline, Root, new_stage
from bigmix.storage.results.ledger import MARKER, PRIVATE, Ledger, is_being_written
from bigmix.storage.results.parquet import parcel
from bigmix.storage.results.parquet import parts as parquet_parts
from bigmix.storage.results.parquet.parts import Listed, commit_of, list_parts, part_name, parts_in, schema_of
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.tables.plan import TableSink, blocks_in, parquet_options, plan_table, read_blocks
from bigmix.storage.results.zarr.plan import ROOT

_ROOT_NAME = re.compile(r"result-(\d{6})\.(json|parquet)")
_ROOT_IN_PARCEL = "result.json"


def _root_name(commit: int) -> str:
    return f"result-{commit:06}{parcel.SUFFIX}"


def _committed_root(folder: Location) -> str | None:
    """The name of the last root whose commit has a part. If there is none, the first root has lost its parts."""
    roots = [name for name in (folder / PRIVATE).names() if _ROOT_NAME.fullmatch(name)]
    if not roots:
        return None
    commits = {commit_of(part) for part in parts_in(folder)}
    committed = [name for name in roots if int(name.removeprefix("result-").partition(".")[0]) in commits]
    if committed:
        return committed[-1]
    return None if not commits and is_being_written(folder) else roots[0]


def _joined(ledger: Ledger) -> Location:
    file = ledger.folder / "joined"
    blocks = read_blocks(ledger)
    first = next(blocks)
    options = parquet_options(first.schema)
    with file.drafting(sync=Sync.CONTENT) as path, pq.ParquetWriter(path, first.schema, **options) as out:
        for block in chain([first], blocks):
            out.write_table(block)
    return file


def _files_below(folder: Location) -> Iterator[tuple[str, bytes]]:
    return ((path, (folder / path).read()) for path in sorted(folder.sizes()) if "/." not in f"/{path}")


def _planned_groups(plan: WritePlan, ledger: Ledger) -> dict[str, Iterator[tuple[str, bytes]]]:
    """The files of each private group: those that the plan holds, and the chunks that the workers stored."""
    known: dict[str, dict[str, bytes]] = {}
    for path, content in sorted(plan.files.items()):
        name, _, inner = path.removeprefix(f"{PRIVATE}/").partition("/")
        if inner:
            known.setdefault(name, {})[inner] = content
    return {name: chain(files.items(), _files_below(ledger.store / PRIVATE / name)) for name, files in known.items()}


def _unpacked_groups(folder: Location) -> list[str]:
    """Those of version 1."""
    names = [name for name in (folder / PRIVATE).names() if "." not in name]
    return [name for name in names if (folder / PRIVATE / name / ROOT).exists()]


def _deliver(plan: WritePlan, ledger: Ledger, root: Root, parts: dict[str, Location], folder: Location) -> None:
    """Move the parcels into `folder`, and when they are safe there, the parts."""
    earlier = parts_in(folder)
    like = folder / earlier[-1] if earlier else None
    schema = schema_of(next(iter(parts.values())))
    groups = _planned_groups(plan, ledger)
    is_version_1 = bool(earlier) and "parts" not in root
    listed = list_parts(folder, earlier) if is_version_1 else root.get("parts", {})
    root = {
        **root,
        "parts": listed | {name: Listed.of(file) for name, file in parts.items()},
        "parcels": [f"{PRIVATE}/{name}{parcel.SUFFIX}" for name in groups],
    }

    if is_version_1:
        groups = {name: _files_below(folder / PRIVATE / name) for name in _unpacked_groups(folder)} | groups
    parcels = {f"{PRIVATE}/{name}{parcel.SUFFIX}": files for name, files in groups.items()}
    parcels[f"{PRIVATE}/{_root_name(root['commit'])}"] = iter([(_ROOT_IN_PARCEL, json.dumps(root).encode())])
    for path, files in parcels.items():
        parcel.pack(ledger.folder / "parcel", schema, files)
        (ledger.folder / "parcel").move_file(folder / path, sync=Sync.CONTENT, like=like)
    folder.sync_folders(parcels)

    for name, file in parts.items():
        file.move_file(folder / name, sync=Sync.CONTENT, like=like)
    folder.sync_folders(parts)


def _kind_of(kind: pa.DataType) -> Kind:
    if is_text(decoded_type(kind)):
        return Kind.TEXT
    if pa.types.is_timestamp(kind) and kind.tz is None:
        return Kind.TIMES_WITH_NO_ZONE
    return Kind.WHOLE_NUMBERS if pa.types.is_integer(kind) else Kind.OTHER


class Parquet(Extensible):
    name = "Parquet"
    version = 2
    is_table = True

    def plan(self, content: Content) -> WritePlan:
        return plan_table(content)

    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        schema = schema_of(target / parts_in(target)[-1])
        plan = plan_table(content, schema)
        sink = cast(TableSink, plan.parts[0].sink)
        offered = {title for _, titles in sink.variables.values() for title in titles}
        if lacking := [name for name in schema.names if name not in offered]:
            raise BigmixError(
                f"Cannot append to {target}: it has the columns {listing(lacking)}, and the batch has not."
            )
        sizes = {**root["sizes"], str(dim): offset + content.results.sizes[dim]}
        return replace(plan, root={**root, "sizes": sizes, "commit": root["commit"] + 1})

    def root(self, target: Location) -> Root | None:
        name = _committed_root(target)
        if name is None:
            return None
        if not name.endswith(parcel.SUFFIX):
            return (target / PRIVATE / name).read_json()
        files = parcel.unpack(target / PRIVATE / name)
        return json.loads(files[_ROOT_IN_PARCEL]) if files else None

    def outline(self, root: Root) -> Outline:
        return Outline(root["sizes"], root["variables"], root["coordinates"])

    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        return {field.name: _kind_of(field.type) for field in schema_of(target / parts_in(target)[-1])}

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        return parquet_parts.damage(target, root, is_quick=is_quick)

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        """On object storage the parts could not appear at once, so there is only one."""
        blocks = blocks_in(ledger)
        if len(blocks) > 1 and not ledger.store.is_local:
            blocks = [_joined(ledger)]
        folder = ledger.store / "result"
        folder.remove()
        _deliver(plan, ledger, root, {part_name(0, number): block for number, block in enumerate(blocks)}, folder)
        return folder

    def stage_extension(self, target: Location, work: str) -> Ledger:
        return new_stage(target, BATCH_STAGE, work)

    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None:
        blocks = blocks_in(ledger)
        part = _joined(ledger) if len(blocks) > 1 else blocks[0]
        _deliver(plan, ledger, root, {part_name(root["commit"]): part}, target)

    def tidy(self, target: Location) -> None:
        """Once a root of version 2 is committed, all that version 1 kept is in parcels."""
        super().tidy(target)
        committed = _committed_root(target)
        if committed is None:
            return
        folder = target / PRIVATE
        is_packed = committed.endswith(parcel.SUFFIX)
        names = [name for name in folder.names() if name != committed]
        stale = [
            name for name in names if _ROOT_NAME.fullmatch(name) or (is_packed and not name.endswith(parcel.SUFFIX))
        ]
        for name in stale:
            (folder / name).remove()
        # An old root that came back after a power cut would hide the loss of the last part.
        folder.sync_folders(stale)

    def upload(self, finished: Location, target: Location, work: str) -> None:
        (target / MARKER).write(b"")  # Empty, so that Polars passes over it.
        for name in parts_in(target)[::-1]:  # What is left is always a table that once was whole.
            (target / name).remove()
        target.remove(but=MARKER)
        finished.copy_to(target, but=("part-",))
        (finished / part_name(0)).move_file(target / part_name(0))

    def open(self, target: Location) -> xr.Dataset:
        root = self.root(target) or {}
        return stacked_again(open_parquet(find_input(target), lazily=True)).assign_attrs(root.get("attributes", {}))
