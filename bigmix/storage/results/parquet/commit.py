"""The commits of a Parquet result.

Readers take every Parquet file in the folder, so an append adds exactly one with rows, last of all. That is its commit.
Its root and its private groups arrive before it, as parcels. A root counts only once its commit has a part.

Version 1 of the format has no parcels: its root is a JSON file, and its private groups are folders.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from bigmix.storage import moves
from bigmix.storage.location import Location, Sync
from bigmix.storage.results.format import Root
from bigmix.storage.results.ledger import PRIVATE, Ledger, is_being_written
from bigmix.storage.results.parquet import parcel
from bigmix.storage.results.parquet.parcel import PackedFile
from bigmix.storage.results.parquet.parts import PartStamp, commit_of, parts_in, schema_of, stamp_parts
from bigmix.storage.results.plan import WritePlan
from bigmix.storage.results.zarr.documents import ROOT

_ROOT_NAME = re.compile(r"result-(?P<commit>\d{6})\.(json|parquet)")
_ROOT_IN_PARCEL = "result.json"


def read_root(folder: Location) -> Root | None:
    """Read the root of the last commit, if there is one."""
    name = _committed_root_name(folder)
    if name is None:
        return None
    file = folder / PRIVATE / name
    if not name.endswith(parcel.SUFFIX):
        return file.read_json()
    files = parcel.unpack(file)
    return json.loads(files[_ROOT_IN_PARCEL]) if files else None


def _committed_root_name(folder: Location) -> str | None:
    """Name the root that describes the result: the last one whose commit has a part."""
    matches = map(_ROOT_NAME.fullmatch, (folder / PRIVATE).names())
    commits_by_root = {match.string: int(match["commit"]) for match in matches if match}
    if not commits_by_root:
        return None

    commits_with_parts = {commit_of(part) for part in parts_in(folder)}
    committed = [name for name, number in commits_by_root.items() if number in commits_with_parts]
    if committed:
        return committed[-1]
    if not commits_with_parts and is_being_written(folder):  # An upload has not yet reached its commit.
        return None
    return next(iter(commits_by_root))  # The first root has lost its parts, and the check for damage will say so.


def commit(plan: WritePlan, ledger: Ledger, root: Root, parts: Mapping[str, Location], folder: Location) -> None:
    """Commit to the result in `folder`. `parts` has the staged files with rows, by the names that they will get.

    The parcels are moved in and synced first, so that no part is ever there without its root.
    """
    earlier_parts = parts_in(folder)
    parcels = _parcels_for(plan, ledger, root, parts, folder, earlier_parts)
    like = folder / earlier_parts[-1] if earlier_parts else None  # New files take its permissions.

    schema = schema_of(next(iter(parts.values())))
    staged_parcel = ledger.folder / "parcel"
    for path, files in parcels.items():
        parcel.pack(staged_parcel, schema, files)
        moves.move_file(staged_parcel, folder / path, sync=Sync.CONTENT, like=like)
    folder.sync_folders(parcels)

    for name, file in parts.items():
        moves.move_file(file, folder / name, sync=Sync.CONTENT, like=like)
    folder.sync_folders(parts)


def _parcels_for(
    plan: WritePlan,
    ledger: Ledger,
    root: Root,
    parts: Mapping[str, Location],
    folder: Location,
    earlier_parts: list[str],
) -> dict[str, Iterable[PackedFile]]:
    """Give the content of each parcel of a commit, by the parcel's path.

    There is one for each private group, and a last one for the root, which lists all the parts and the new parcels.
    """
    groups = _planned_groups(plan, ledger)
    new_parcels = [_parcel_path(name) for name in groups]

    earlier_stamps = root.get("parts", {})
    is_version_1 = bool(earlier_parts) and "parts" not in root
    if is_version_1:  # This commit upgrades it.
        earlier_stamps = stamp_parts(folder, earlier_parts)
        groups = _groups_of_version_1(folder) | groups

    new_stamps = {name: PartStamp.of(file) for name, file in parts.items()}
    new_root = {**root, "parts": earlier_stamps | new_stamps, "parcels": new_parcels}

    parcels = {_parcel_path(name): files for name, files in groups.items()}
    parcels[_parcel_path(f"result-{root['commit']:06}")] = [PackedFile(_ROOT_IN_PARCEL, json.dumps(new_root).encode())]
    return parcels


def remove_superseded(folder: Location) -> None:
    """Remove the roots of other commits. In a result that has parcels, remove also what version 1 kept outside them."""
    committed = _committed_root_name(folder)
    if committed is None:
        return
    has_parcels = committed.endswith(parcel.SUFFIX)

    def is_superseded(name: str) -> bool:
        if _ROOT_NAME.fullmatch(name):
            return name != committed
        return has_parcels and not name.endswith(parcel.SUFFIX)

    private = folder / PRIVATE
    superseded = [name for name in private.names() if is_superseded(name)]
    for name in superseded:
        (private / name).remove()
    # An old root that came back after a power cut would hide the loss of the last part.
    private.sync_folders(superseded)


def _parcel_path(name: str) -> str:
    return f"{PRIVATE}/{name}{parcel.SUFFIX}"


def _is_hidden(path: str) -> bool:
    return any(name.startswith(".") for name in path.split("/"))


def _files_below(folder: Location) -> Iterator[PackedFile]:
    """Read the files that are not hidden, one at a time."""
    paths = [path for path in sorted(folder.sizes()) if not _is_hidden(path)]
    return (PackedFile(path, (folder / path).read()) for path in paths)


def _planned_groups(plan: WritePlan, ledger: Ledger) -> dict[str, Iterable[PackedFile]]:
    """Give the files of each private group: those that the plan holds, and the chunks that the workers stored."""
    planned: dict[str, list[PackedFile]] = {}
    for path, content in sorted(plan.files.items()):
        group, _, path_in_group = path.removeprefix(f"{PRIVATE}/").partition("/")
        if path_in_group:
            planned.setdefault(group, []).append(PackedFile(path_in_group, content))
    return {group: chain(files, _files_below(ledger.store / PRIVATE / group)) for group, files in planned.items()}


def _groups_of_version_1(folder: Location) -> dict[str, Iterable[PackedFile]]:
    private = folder / PRIVATE
    groups = [name for name in private.names() if "." not in name and (private / name / ROOT).exists()]
    return {group: _files_below(private / group) for group in groups}
