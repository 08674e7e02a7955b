"""Files of any kind, hidden in a Parquet file that has no rows.

Polars takes every file below a folder for a part of the table, whatever its name, unless it is empty. So what a Parquet
result keeps for itself must look like a part. A parcel has the table's schema, and a zip archive where the row groups
would be, which no reader of Parquet looks at.
"""

import zipfile
from collections.abc import Iterable
from io import BytesIO

import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.storage.location import Location, Sync

SUFFIX = ".parquet"
_MAGIC = b"PAR1"
END_BYTES = 8
"""A Parquet file ends in its footer's length, and the magic."""


def footer_length(end: bytes) -> int:
    return int.from_bytes(end[-END_BYTES : -len(_MAGIC)], "little")


def pack(parcel: Location, schema: pa.Schema, files: Iterable[tuple[str, bytes]]) -> None:
    empty_table = BytesIO()
    pq.ParquetWriter(empty_table, schema).close()
    with parcel.drafting(sync=Sync.CONTENT) as path, path.open("wb") as out:
        out.write(_MAGIC)
        with zipfile.ZipFile(out, "w") as archive:
            for name, content in files:
                archive.writestr(zipfile.ZipInfo(name), content)  # With no date, so that a rerun gives the same bytes.
        out.write(empty_table.getvalue().removeprefix(_MAGIC))


def unpack(parcel: Location) -> dict[str, bytes] | None:
    """None if it is gone, or fails the archive's checksums."""
    try:
        content = parcel.read()
        with zipfile.ZipFile(BytesIO(content[: -END_BYTES - footer_length(content)])) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except (FileNotFoundError, zipfile.BadZipFile):
        return None
