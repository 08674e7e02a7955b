"""Files of any kind, hidden in a Parquet file that has no rows.

Polars takes every file below a folder for a part of the table, whatever its name, unless it is empty. So what a Parquet
result keeps for itself must look like a part. A parcel has the table's schema, and a zip archive where the row groups
would be, which no reader of Parquet looks at.
"""

import zipfile
from collections.abc import Iterable
from io import BytesIO
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.storage.location import Location, Sync

SUFFIX = ".parquet"
END_BYTES = 8
"""A Parquet file ends in the length of its footer, and the magic."""
_MAGIC = b"PAR1"


class PackedFile(NamedTuple):
    path: str
    content: bytes


def footer_length(end: bytes) -> int:
    """Read the length of a Parquet file's footer from the file's last bytes."""
    return int.from_bytes(end[-END_BYTES : -len(_MAGIC)], "little")


def pack(parcel: Location, schema: pa.Schema, files: Iterable[PackedFile]) -> None:
    empty_table = BytesIO()
    pq.ParquetWriter(empty_table, schema).close()
    footer = empty_table.getvalue().removeprefix(_MAGIC)

    with parcel.drafting(sync=Sync.CONTENT) as draft, draft.open("wb") as stream:
        stream.write(_MAGIC)
        with zipfile.ZipFile(stream, "w") as archive:
            for file in files:
                undated = zipfile.ZipInfo(file.path)  # With no date, a rerun gives the same bytes.
                archive.writestr(undated, file.content)
        stream.write(footer)


def unpack(parcel: Location) -> dict[str, bytes] | None:
    """Give the files by their paths, or None if the parcel is gone or fails the archive's checksums."""
    try:
        content = parcel.read()
        before_footer = content[: -END_BYTES - footer_length(content)]
        with zipfile.ZipFile(BytesIO(before_footer)) as archive:
            return {path: archive.read(path) for path in archive.namelist()}
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
