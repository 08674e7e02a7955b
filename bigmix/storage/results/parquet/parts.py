"""The parts of a Parquet result, which are its files with rows, and the list of them that its root holds."""

import hashlib
import math
import re
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.errors import listing
from bigmix.storage.location import Location
from bigmix.storage.parallel import in_parallel
from bigmix.storage.results.format import Damage, Root
from bigmix.storage.results.parquet import parcel

_PART_NAME = re.compile(r"part-(\d{6})-\d+\.parquet")
_QUICK_FOOTERS = 8
"""A quick check reads the footers of so many parts: the last ones."""


def part_name(commit: int, number: int = 0) -> str:
    return f"part-{commit:06}-{number:06}.parquet"


def commit_of(part: str) -> int:
    return int(part.split("-")[1])


def parts_in(folder: Location) -> list[str]:
    """List the parts in the order of their rows."""
    parts = [name for name in folder.names() if _PART_NAME.fullmatch(name)]
    return sorted(parts, key=lambda part: [int(number) for number in re.findall(r"\d+", part)])


def schema_of(file: Location) -> pa.Schema:
    with file.open() as stream:
        return pq.read_schema(stream)


class PartStamp(NamedTuple):
    """What a root lists of a part."""

    size: int
    footer_checksum: str
    """The footer has the extremes of each column, so it tells parts of one size apart."""

    @classmethod
    def of(cls, file: Location) -> Self:
        footer_length = parcel.footer_length(file.read_end(parcel.END_BYTES))
        footer = file.read_end(footer_length + parcel.END_BYTES)
        return cls(file.size(), hashlib.sha256(footer).hexdigest()[:16])


def stamp_parts(folder: Location, names: list[str]) -> dict[str, PartStamp]:
    stamps = in_parallel(PartStamp.of, [folder / name for name in names])
    return dict(zip(names, stamps, strict=True))


def find_damage(folder: Location, root: Root, *, is_quick: bool) -> Damage | None:
    """Check the files of a result against the lists in its root."""
    if "parts" not in root:
        return _damage_by_rows(folder, root)
    sizes = folder.sizes()
    listed = {name: PartStamp(*stamp) for name, stamp in root["parts"].items()}

    foreign = [name for name in sizes if name not in listed and not name.startswith(("_", "."))]
    if foreign:
        return Damage(f"holds {listing(sorted(foreign))}, which bigmix did not write there", has_foreign_files=True)

    lost = [name for name in [*listed, *root["parcels"]] if name not in sizes]
    if lost:
        return Damage(f"lacks {listing(lost)}")

    changed = [name for name, stamp in listed.items() if sizes[name] != stamp.size]
    if not changed:
        to_open = list(listed)[-_QUICK_FOOTERS:] if is_quick else list(listed)
        changed = [name for name, stamp in stamp_parts(folder, to_open).items() if stamp != listed[name]]
    if changed:
        return Damage(f"has other content in {listing(changed)} than was written")
    return None


def _damage_by_rows(folder: Location, root: Root) -> Damage | None:
    """Check a result of version 1, which lists no parts, but knows how many rows they hold."""
    n_rows = sum(in_parallel(_n_rows, [folder / name for name in parts_in(folder)]))
    expected = math.prod(root["sizes"].values())
    if n_rows == expected:
        return None
    cause = f"has {n_rows:,} rows in its parts, and should have {expected:,}"
    return Damage(cause, has_foreign_files=n_rows > expected)


def _n_rows(file: Location) -> int:
    try:
        with file.open() as stream:
            return pq.read_metadata(stream).num_rows
    except pa.ArrowInvalid:
        return 0
