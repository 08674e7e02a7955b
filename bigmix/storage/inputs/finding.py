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
from bigmix.storage.inputs.zarr_stores import is_zarr, zipped_zarr
from bigmix.storage.location import Location
from bigmix.storage.parallel import in_parallel

# What people keep beside a table's files. Any other file there may be a part of it.
_NOTE_SUFFIX = re.compile(r"(?i)\.(md|rst|html|pdf|json|ya?ml|toml|crc|log)$")
# A part may begin so too, as licenses-2020.parquet does. So this counts only for a file that is not Parquet.
_NOTE = re.compile(r"(?i)readme|licen[cs]e")
_WILDCARD = re.compile(r"[*?[]")
# These tables have a log, by which some of the files in their folders are no longer, or not yet, a part of them.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}


class Found(NamedTuple):
    format: str
    files: list[Location]
    """In the order of their names."""
    root: Location
    """The folders below this one may hold a table's values in their names."""


class _File(NamedTuple):
    format: str
    location: Location


def _natural(file: Location) -> tuple[list[int | str], str]:
    """So that part-10 follows part-9. The name itself decides between 007 and 7."""
    pieces = re.split(r"([0-9]+)", file.url)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], file.url


def _identified(file: Location) -> _File:
    start = file.read(4)
    if start == b"PK\x03\x04" and (store := zipped_zarr(file)):
        return _File("Zarr", store)
    if start in SIGNATURES:
        return _File("NetCDF", file)
    return _File("Parquet" if start == b"PAR1" else "CSV", file)


def _kind_of_logged_table(folder: Location) -> str | None:
    for log, kind in _LOGS.items():
        if (folder / log).exists():
            return kind
    return "Iceberg" if any(name.endswith(".metadata.json") for name in (folder / "metadata").names()) else None


def _table_roots(folder: Location) -> Iterator[Location]:
    """The folder, and those above it of which it may be a partition."""
    yield folder
    while re.search(r"/(data|[^/]*=[^/]*)$", folder.url):
        folder = folder.parent
        yield folder


def _require_no_log(folder: Location) -> None:
    for root in _table_roots(folder):
        if kind := _kind_of_logged_table(root):
            raise BigmixError(
                f"{root} is a table of {kind}, whose folder may also hold rows that were deleted or never committed. "
                "Open it with its own library, and give bigmix that Arrow, Polars or DuckDB table; or export it to "
                "plain Parquet."
            )


def _broken_link(path: str | Location) -> BigmixError:
    return BigmixError(f"{path} is a link to nothing. Mend it, or remove it.")


def _require_no_broken_link(folder: Location) -> None:
    """Arrow would pass over it, and so over a partition on a disk that is not mounted."""
    for parent, _, names in os.walk(folder.url, followlinks=True):
        for name in names:
            path = os.path.join(parent, name)
            if not name.startswith((".", "_")) and not os.path.exists(path):
                raise _broken_link(path)


def _listed(folder: Location) -> list[Location]:
    """As Arrow's datasets find them: through links, and without the names that begin with a dot or an underscore."""
    if folder.is_local:
        _require_no_broken_link(folder)
    system = pa.fs.LocalFileSystem() if folder.is_local else pa.fs.PyFileSystem(pa.fs.FSSpecHandler(folder.fs))
    dataset = with_retries(lambda: pa.dataset.dataset(folder.path, pa.schema([]), "parquet", system))
    return [folder / path.removeprefix(folder.path).lstrip("/") for path in dataset.files]


def _parquet_files(folder: Location) -> list[_File]:
    _require_no_log(folder)
    files = [file for file in _listed(folder) if not _NOTE_SUFFIX.search(file.name)]
    parts = [_File("Parquet", file) for file in files if file.name.endswith(".parquet")]
    others = in_parallel(_identified, [file for file in files if not file.name.endswith(".parquet")])
    parts += [file for file in others if file.format == "Parquet"]
    foreign = [file.location for file in others if file.format != "Parquet" and not _NOTE.match(file.location.name)]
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


def _found_at(location: Location) -> list[_File]:
    if location.exists() and not location.is_folder():
        return [_identified(location)]
    if is_zarr(location):
        return [_File("Zarr", location)]
    return _parquet_files(location) if location.exists() else []


def _matches(pattern: Location) -> list[Location]:
    """With their links as they are, since the names give the order and a partition's values."""
    if pattern.is_local:  # fsspec would not enter a linked folder.
        return [Location(path) for path in glob.glob(pattern.url, recursive=True)]
    paths = with_retries(lambda: pattern.fs.glob(pattern.path))
    return [Location(pattern.url.replace(pattern.path, path, 1)) for path in paths]


def find_input(location: Location) -> Found:
    files = _found_at(location)
    root = location
    if not files and (wildcard := _WILDCARD.search(location.url)):
        root = Location(location.url[: wildcard.start()]).parent
        for match in _matches(location):
            if match.is_local and not os.path.exists(match.url):
                raise _broken_link(match)
            files += _found_at(match)
        for folder in {file.location.parent for file in files if file.format == "Parquet"}:
            _require_no_log(folder)
    if not files:
        raise BigmixError(f"There is no input at {location}.")

    formats = {file.format for file in files}
    if len(formats) > 1:
        raise BigmixError(f"{location} matches files of several formats: {', '.join(sorted(formats))}.")
    return Found(formats.pop(), sorted({file.location for file in files}, key=_natural), root)
