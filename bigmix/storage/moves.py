"""Moving finished files and folders into place. The syncs are those of a write to a `Location`."""

import errno
import os
import shutil
from pathlib import Path

from bigmix.faults import with_retries
from bigmix.storage import disk
from bigmix.storage.location import Location, Sync
from bigmix.storage.parallel import in_parallel


def move_file(file: Location, place: Location, *, sync: Sync = Sync.ALL, like: Location | None = None) -> None:
    """Replace `place` as `place.write` would. On object storage, which cannot rename, the file is copied."""
    if not file.is_local:
        with_retries(lambda: place.fs.cp_file(file.path, place.path))
        return

    folder = Path(place.url).parent
    disk.make_folder(folder, is_private=False, is_synced=sync is Sync.ALL)
    example = Path((like or place).url)
    disk.permissions_for(example, folder, is_folder=False).give_to(Path(file.url))

    try:
        os.replace(file.url, place.url)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with place.drafting(sync=Sync.CONTENT, like=like) as draft:  # The folder is a separate mount.
            shutil.copyfile(file.url, draft)
    if sync is Sync.ALL:
        disk.sync_folder(folder)


def move_folder(folder: Location, place: Location, aside: Location) -> None:
    """Move a folder on a disk. What was at `place` goes `aside`, and the folder takes its permissions."""
    new = Path(folder.url)
    old = Path(place.url)
    if old.is_dir():
        disk.copy_inner_permissions(old, new)
    disk.permissions_for(old, old.parent, is_folder=True).give_to(new)
    in_parallel(disk.sync_folder, [Path(inner) for inner, _, _ in os.walk(new)])

    if old.exists():
        rename(place, aside)
    rename(folder, place)


def rename(old: Location, new: Location) -> None:
    """Give a file or a folder on a disk a name that is free."""
    os.replace(old.url, new.url)
    disk.sync_folder(Path(new.url).parent)


def copy_folder(folder: Location, place: Location, but: tuple[str, ...]) -> None:
    """Copy a remote folder on its server, except for the paths that start with one of `but`."""

    def copy_object(path: str) -> None:
        with_retries(lambda: folder.fs.cp_file((folder / path).path, (place / path).path))

    in_parallel(copy_object, folder.paths_below(but))
