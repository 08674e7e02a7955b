"""The parts of a Parquet result, and the list of them that its root holds."""

import hashlib
import math
import re
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from bigmix.errors import listing
from bigmix.storage.location import Location, in_parallel
from bigmix.storage.results.format import Damage, Root
from bigmix.storage.results.parquet import parcel

_PART = re.compile(r"part-(\d{6})-\d+\.parquet")
_QUICK_FOOTERS = 8


def part_name(commit: int, number: int = 0) -> str:
    return f"part-{commit:06}-{number:06}.parquet"


def commit_of(part: str) -> int:
    return int(part.split("-")[1])


def parts_in(folder: Location) -> list[str]:
    """In the order of their rows."""
    parts = [name for name in folder.names() if _PART.fullmatch(name)]
    return sorted(parts, key=lambda part: [int(number) for number in re.findall(r"\d+", part)])


def schema_of(file: Location) -> pa.Schema:
    with file.open() as stream:
        return pq.read_schema(stream)


class Listed(NamedTuple):
    size: int
    footer: str
    """A checksum. The footer has the extremes of each column, so it tells parts of one size apart."""

    @classmethod
    def of(cls, file: Location) -> Self:
        length = parcel.footer_length(file.read_end(parcel.END_BYTES))
        return cls(file.size(), hashlib.sha256(file.read_end(length + parcel.END_BYTES)).hexdigest()[:16])


def list_parts(folder: Location, names: list[str]) -> dict[str, Listed]:
    return dict(zip(names, in_parallel(lambda name: Listed.of(folder / name), names), strict=True))


def _n_rows(file: Location) -> int:
    try:
        with file.open() as stream:
            return pq.read_metadata(stream).num_rows
    except pa.ArrowInvalid:
        return 0


def _damage_by_rows(folder: Location, root: Root) -> Damage | None:
    """Version 1 lists no parts, but it knows how many rows they hold."""
    n_rows = sum(in_parallel(lambda name: _n_rows(folder / name), parts_in(folder)))
    expected = math.prod(root["sizes"].values())
    if n_rows == expected:
        return None
    return Damage(f"has {n_rows:,} rows in its parts, and should have {expected:,}", n_rows > expected)


def damage(folder: Location, root: Root, *, is_quick: bool) -> Damage | None:
    if "parts" not in root:
        return _damage_by_rows(folder, root)
    sizes = folder.sizes()
    listed = {name: Listed(*entry) for name, entry in root["parts"].items()}
    foreign = [name for name in sizes if name not in listed and not name.startswith(("_", "."))]
    if foreign:
        return Damage(f"holds {listing(sorted(foreign))}, which bigmix did not write there", has_foreign_files=True)
    lost = [name for name in [*listed, *root["parcels"]] if name not in sizes]
    if lost:
        return Damage(f"lacks {listing(lost)}")
    changed = [name for name, part in listed.items() if sizes[name] != part.size]
    if not changed:
        opened = list(listed)[-_QUICK_FOOTERS:] if is_quick else list(listed)
        changed = [name for name, part in list_parts(folder, opened).items() if part != listed[name]]
    return Damage(f"has other content in {listing(changed)} than was written") if changed else None
