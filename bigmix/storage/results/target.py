"""Where a result goes: its format, and whether what is there may be replaced or extended."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from bigmix.errors import BigmixError
from bigmix.storage.location import Location, PathLike
from bigmix.storage.results.csv.format import Csv
from bigmix.storage.results.format import Damage, Format, Root
from bigmix.storage.results.ledger import PRIVATE, is_being_written
from bigmix.storage.results.netcdf.format import NetCdf
from bigmix.storage.results.parquet.format import Parquet
from bigmix.storage.results.zarr.format import Zarr
from bigmix.storage.results.zarr.plan import ROOT
from bigmix.version import VERSION

FORMATS: dict[str, Format] = {".parquet": Parquet(), ".csv": Csv(), ".nc": NetCdf()}
# Whoever gives one of these expects another format. Any other name, such as scores.v2, is a Zarr store's.
_OTHER_SUFFIXES = frozenset(
    """
    .tif .tiff .geotiff .gtiff .cog .vrt .asc .shp .gpkg .geojson .kml .png .jpg .jpeg .gif .svg .pdf .html .htm
    .h5 .hdf .hdf4 .hdf5 .he5 .h5ad .nc3 .nc4 .cdf .netcdf .grib .grib2 .grb .grb2 .fits .mat .npy .npz .pkl .pickle
    .json .jsonl .ndjson .xml .yaml .yml .txt .tsv .tab .dat .xls .xlsx .xlsm .ods .dta .sav .sas7bdat .rds .rdata
    .pq .parq .geoparquet .feather .arrow .ipc .orc .avro .db .sqlite .duckdb .gz .bz2 .xz .zst .lz4 .zip .tar .tgz .7z
    """.split()  # noqa: SIM905
)


def _suffix(path: PathLike | Location) -> str:
    """Of the name as it was given, even if that is a link."""
    name = path.url if isinstance(path, Location) else os.fspath(path).rstrip("/")
    return os.path.splitext(name)[1].lower()


@dataclass(frozen=True)
class Target:
    location: Location
    format: Format
    overwrite: bool

    @classmethod
    def to_read(cls, path: PathLike | Location) -> Self:
        """The suffix chooses the format. But Zarr once went under any name, and such a store stays what it is."""
        location = Location.of(path)
        named = FORMATS.get(_suffix(path))
        return cls(location, named if named and not Zarr().root(location) else Zarr(), False)

    @classmethod
    def of(cls, path: PathLike | Location, overwrite: bool = False) -> Self:
        """To write to."""
        location = Location.of(path)
        location.require_no_file_above()
        suffix = _suffix(path)
        if suffix in _OTHER_SUFFIXES and location.is_vacant():  # What is there already is checked as anywhere.
            raise BigmixError(
                f"Cannot write {location}: bigmix does not write {suffix} files. "
                "End the name in .zarr, .parquet, .csv or .nc."
            )
        kind = FORMATS.get(suffix, Zarr()) if overwrite else cls.to_read(path).format
        return cls(location, kind, overwrite)

    def root(self) -> Root | None:
        root = self.format.root(self.location)
        version = root["attributes"].get("bigmix_format_version", 1) if root else 1
        if version not in range(1, self.format.version + 1):
            raise BigmixError(
                f"{self.location} has result format version {version}, which bigmix {VERSION} cannot change. Upgrade."
            )
        return root

    def _damaged(self, damage: Damage) -> BigmixError:
        remedy = "Move away what does not belong" if damage.has_foreign_files else "Put back what it has lost"
        return BigmixError(
            f"The result {self.location} is damaged: it {damage.cause}. {remedy}, or use overwrite to make it again."
        )

    def require_whole(self, root: Root, *, is_quick: bool = False) -> None:
        if damage := self.format.damage(self.location, root, is_quick=is_quick):
            raise self._damaged(damage)

    def root_to_extend(self) -> Root | None:
        root = self.root()
        if root is not None:
            self.require_whole(root, is_quick=True)
        return root

    def refusal(self, cause: str = "from another model, other options or other input") -> str:
        return f"{self.location} already holds a result {cause}. Use overwrite to replace it."

    def _require_free(self) -> None:
        """Of a place with no root of this format."""
        place = self.location
        if place.is_vacant() or Zarr().root(place):
            return
        if (place / PRIVATE).exists() and not (place / ROOT).exists():
            if self.overwrite or is_being_written(place):
                return
            raise self._damaged(Damage("lacks the file that describes it"))
        raise BigmixError(f"{place} exists and is not a bigmix result, so it is never replaced. Choose another path.")

    def require_replaceable(
        self, fingerprint: str | None, refusal: Callable[[dict[str, Any]], str] | None = None
    ) -> Root | None:
        """Refuse a path that holds anything else. Gives the root of a result that is this one already, and is whole.

        `refusal` makes the message for another result, from that result's attributes.
        """
        root = self.root()
        if root is None:
            self._require_free()
        elif fingerprint is not None and root["attributes"].get("bigmix_fingerprint") == fingerprint:
            damage = self.format.damage(self.location, root)
            if damage is None:
                return root
            if damage.has_foreign_files and not self.overwrite:  # Making it again would delete them.
                raise self._damaged(damage)
        elif not self.overwrite and (self.format.keeps_attributes or fingerprint is None):
            plain = self.refusal() if fingerprint else self.refusal("that may be of other input")
            raise BigmixError(refusal(root["attributes"]) if refusal else plain)
        return None
