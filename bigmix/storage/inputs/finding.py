"""Finding the stores or files that a path or a pattern names, and their format."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs

from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.storage.inputs.netcdf import SIGNATURES
from bigmix.storage.inputs.parquet_files import values_in_folders
from bigmix.storage.inputs.zarr_stores import is_zarr, zipped_zarr
from bigmix.storage.location import Location
from bigmix.storage.parallel import in_parallel

# What people keep beside a table's files. Any other file there may be a part of it.
_NOTE_SUFFIX = re.compile(r"(?i)\.(md|rst|html|pdf|json|ya?ml|toml|crc|log)$")
# The name of data may begin as a note's does, like licenses.csv. `_is_readme_or_licence` tells them apart.
_NOTE_START = re.compile(r"(?i)readme|licen[cs]e")
_DATA_SUFFIX = re.compile(
    r"(?i)\.([ctp]sv|tab|dat|jsonl|ndjson|xlsx?|ods|parq|pq|arrow|feather|orc|avro|nc4?|h5|npy|gz|bz2|xz|zst|zip)$"
)
_WILDCARD = re.compile(r"[*?[]")
# The logs of tables whose folders may hold files that were deleted or never committed. Only the log tells which.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}


class InputFiles(NamedTuple):
    """The files or stores of one input."""

    format: str
    files: list[Location]
    """They are in the order of their names."""
    root: Location
    """The folders below this one may hold a table's values in their names."""


class _File(NamedTuple):
    format: str
    location: Location
    archive: Location | None = None
    """The zip file, if `location` is a store inside one."""

    @property
    def url(self) -> str:
        """The name by which it was reached."""
        return (self.archive or self.location).url

    @property
    def true_url(self) -> str:
        """Its name with all links resolved."""
        is_local = (self.archive or self.location).is_local
        return os.path.realpath(self.url) if is_local else self.url


def _natural_order(file: Location) -> tuple[list[int | str], str]:
    """Give a key by which part-10 follows part-9. The name itself decides between 007 and 7."""
    pieces = re.split(r"([0-9]+)", file.url)  # Every second piece is a number.
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], file.url


def _identified(file: Location) -> _File:
    """Tell a file's format by its first bytes. What has no known signature is taken for text."""
    signature = file.read(4)
    if signature == b"PK\x03\x04":
        store = zipped_zarr(file)
        if store is not None:
            return _File("Zarr", store, archive=file)
    if signature in SIGNATURES:
        return _File("NetCDF", file)
    if signature == b"PAR1":
        return _File("Parquet", file)
    return _File("CSV", file)


def _kind_of_logged_table(folder: Location) -> str | None:
    for log, kind in _LOGS.items():
        if (folder / log).exists():
            return kind
    if any(name.endswith(".metadata.json") for name in (folder / "metadata").names()):
        return "Iceberg"
    return None


def _table_roots(folder: Location) -> Iterator[Location]:
    """Give the folder, and those above it of which it may be a partition."""
    yield folder
    while re.search(r"/(data|[^/]*=[^/]*)$", folder.url):
        folder = folder.parent
        yield folder


def _require_no_log(folder: Location) -> None:
    for root in _table_roots(folder):
        kind = _kind_of_logged_table(root)
        if kind:
            raise BigmixError(
                f"{root} is a table of {kind}, whose folder may also hold rows that were deleted or never committed. "
                "Open it with its own library, and give bigmix that Arrow, Polars or DuckDB table; or export it to "
                "plain Parquet."
            )


def _broken_link(path: str | Location) -> BigmixError:
    return BigmixError(f"{path} is a link to nothing. Mend it, or remove it.")


def _require_no_broken_link(folder: Location) -> None:
    """Refuse a link to nothing. Arrow would pass over it, and so over a partition whose disk is not mounted."""
    for parent, _, names in os.walk(folder.url, followlinks=True):
        for name in names:
            path = os.path.join(parent, name)
            if not name.startswith((".", "_")) and not os.path.exists(path):
                raise _broken_link(path)


def _files_below(folder: Location) -> list[Location]:
    """List files as Arrow's datasets do: through links, and without names that begin with a dot or an underscore."""
    if folder.is_local:
        _require_no_broken_link(folder)
        system = pa.fs.LocalFileSystem()
    else:
        system = pa.fs.PyFileSystem(pa.fs.FSSpecHandler(folder.fs))

    dataset = with_retries(lambda: pa.dataset.dataset(folder.path, pa.schema([]), "parquet", system))
    return [folder / path.removeprefix(folder.path).lstrip("/") for path in dataset.files]


def _is_readme_or_licence(file: _File) -> bool:
    """Tell a note from data whose name only begins like one, such as licenses.csv."""
    name = file.location.name
    return file.format == "CSV" and bool(_NOTE_START.match(name)) and not _DATA_SUFFIX.search(name)


def _parquet_files(folder: Location) -> list[_File]:
    """List the parts of the table in a folder, and refuse a folder with other files that may be data."""
    _require_no_log(folder)
    files = [file for file in _files_below(folder) if not _NOTE_SUFFIX.search(file.name)]
    parts = [_File("Parquet", file) for file in files if file.name.endswith(".parquet")]
    others = in_parallel(_identified, [file for file in files if not file.name.endswith(".parquet")])
    parts += [file for file in others if file.format == "Parquet"]

    foreign = [file.location for file in others if file.format != "Parquet" and not _is_readme_or_licence(file)]
    if not parts:
        raise BigmixError(
            f"{folder} is a folder, but not a finished Zarr store: it has no zarr.json or .zgroup, and no Parquet "
            "file. For other files in it, give a pattern such as '*.csv'."
        )
    if foreign:
        raise BigmixError(
            f"{foreign[0]} is not Parquet, but lies among a table's files. Move it, or give a pattern without it."
        )
    return parts


def _files_at(location: Location) -> list[_File]:
    """List what a plain path names: a file, a Zarr store, the parts of a Parquet table, or nothing."""
    exists = location.exists()
    if exists and not location.is_folder():
        return [_identified(location)]
    if is_zarr(location):  # A web server may have the store's files, and yet no page for its folder.
        return [_File("Zarr", location)]
    if exists:
        return _parquet_files(location)
    return []


def _matches(pattern: Location) -> list[Location]:
    """List the matches with their links unresolved, since the names give the order and a partition's values."""
    if pattern.is_local:  # fsspec would not enter a linked folder.
        return [Location(path) for path in glob.glob(pattern.url, recursive=True)]
    paths = with_retries(lambda: pattern.fs.glob(pattern.path))
    return [Location(pattern.url.replace(pattern.path, path, 1)) for path in paths]


def _files_matching(pattern: Location) -> list[_File]:
    files = []
    for match in _matches(pattern):
        if match.is_local and not os.path.exists(match.url):
            raise _broken_link(match)
        files += _files_at(match)

    for folder in {file.location.parent for file in files if file.format == "Parquet"}:
        _require_no_log(folder)
    return files


def _distinct(files: list[_File], root: Location) -> list[Location]:
    """Give each file once, though links or the pattern may lead to it by several names."""
    by_true_url: dict[str, list[_File]] = {}
    for file in files:
        by_true_url.setdefault(file.true_url, []).append(file)

    locations = []
    for true_url, aliases in by_true_url.items():
        # The file's true name comes first, so that a link called `latest` does not move it in the order.
        aliases.sort(key=lambda file: (file.url != true_url, _natural_order(file.location)))
        locations += _one_for_each_partition(aliases, root) or [aliases[0].location]
    return locations


def _one_for_each_partition(aliases: list[_File], root: Location) -> list[Location]:
    """Choose one name of a Parquet file in each partition that links to it. The list is empty if it lies in none.

    Such a file counts once for each partition, since each gives its rows other values.
    """
    by_partition: dict[frozenset[tuple[str, str | None]], Location] = {}
    for file in aliases:
        values = values_in_folders(file.location, root)
        if values and file.format == "Parquet":
            by_partition.setdefault(frozenset(values.items()), file.location)
    return list(by_partition.values())


def find_input(location: Location) -> InputFiles:
    """Find the files that a path names. It is taken for a pattern only if nothing has that very name."""
    files = _files_at(location)
    root = location
    wildcard = _WILDCARD.search(location.url)
    if wildcard and not files:
        files = _files_matching(location)
        root = Location(location.url[: wildcard.start()]).parent
    if not files:
        raise BigmixError(f"There is no input at {location}.")

    formats = {file.format for file in files}
    if len(formats) > 1:
        raise BigmixError(f"{location} matches files of several formats: {', '.join(sorted(formats))}.")
    return InputFiles(formats.pop(), sorted(_distinct(files, root), key=_natural_order), root)
