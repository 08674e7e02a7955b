"""Where a result goes: its format, and whether what is there may be replaced or extended."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from bigmix.errors import BigmixError
from bigmix.storage.location import Document, Location, PathLike
from bigmix.storage.results.csv.format import Csv
from bigmix.storage.results.format import Damage, Format, Root
from bigmix.storage.results.ledger import PRIVATE, is_being_written
from bigmix.storage.results.netcdf.format import NetCdf
from bigmix.storage.results.parquet.format import Parquet
from bigmix.storage.results.zarr.documents import ROOT
from bigmix.storage.results.zarr.format import Zarr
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
    """Give the suffix of the name as the user wrote it, even if that is a link."""
    name = path.url if isinstance(path, Location) else os.fspath(path).rstrip("/")
    _, suffix = os.path.splitext(name)
    return suffix.lower()


@dataclass(frozen=True)
class Target:
    """The place of a result, and its format."""

    location: Location
    format: Format
    overwrite: bool

    @classmethod
    def to_read(cls, path: PathLike | Location) -> Self:
        """Choose the format by the suffix. But a Zarr result may have any name, and stays what it is."""
        location = Location.of(path)
        named_format = FORMATS.get(_suffix(path))
        if named_format is None or Zarr().root(location):
            return cls(location, Zarr(), overwrite=False)
        return cls(location, named_format, overwrite=False)

    @classmethod
    def of(cls, path: PathLike | Location, overwrite: bool = False) -> Self:
        """Check a path that is to be written, and choose its format."""
        location = Location.of(path)
        location.require_no_file_above()
        suffix = _suffix(path)
        if suffix in _OTHER_SUFFIXES and location.is_vacant():  # What is there already is checked as anywhere.
            raise BigmixError(
                f"Cannot write {location}: bigmix does not write {suffix} files. "
                "End the name in .zarr, .parquet, .csv or .nc."
            )
        if overwrite:  # The name alone decides, whatever is there now.
            return cls(location, FORMATS.get(suffix, Zarr()), overwrite)
        return cls(location, cls.to_read(path).format, overwrite)

    def root(self) -> Root | None:
        """Read the root of the result that is there, if any. Refuse one that a later bigmix wrote."""
        root = self.format.root(self.location)
        if not root:
            return root
        version = root["attributes"].get("bigmix_format_version", 1)
        if version not in range(1, self.format.version + 1):
            raise BigmixError(
                f"{self.location} has result format version {version}, which bigmix {VERSION} cannot change. Upgrade."
            )
        return root

    def root_to_extend(self) -> Root | None:
        """Read the root as `root` does, and refuse a result that is damaged."""
        root = self.root()
        if root is not None:
            self.require_whole(root, is_quick=True)
        return root

    def require_whole(self, root: Root, *, is_quick: bool = False) -> None:
        damage = self.format.damage(self.location, root, is_quick=is_quick)
        if damage:
            raise self._damaged(damage)

    def refusal(self, cause: str = "from another model, other options or other input") -> str:
        """Word the refusal to replace the result that is there."""
        return f"{self.location} already holds a result {cause}. Use overwrite to replace it."

    def require_replaceable(
        self, fingerprint: str | None, refusal: Callable[[Document], str] | None = None
    ) -> Root | None:
        """Check that the result with this fingerprint may be written here.

        If it is here already and whole, give its root: nothing need be written. Give None if the write should go ahead.
        Another result is refused unless `overwrite` is set; `refusal` makes that message from its attributes.
        """
        root = self.root()
        if root is None:
            self._require_free()
            return None

        is_same_result = fingerprint is not None and root["attributes"].get("bigmix_fingerprint") == fingerprint
        if is_same_result:
            return self._root_if_whole(root)

        # A file with no room for a fingerprint is compared with the new one, once that is written.
        is_compared_later = fingerprint is not None and not self.format.keeps_attributes
        if self.overwrite or is_compared_later:
            return None
        if refusal:
            raise BigmixError(refusal(root["attributes"]))
        if not fingerprint:
            raise BigmixError(self.refusal("that may be of other input"))
        raise BigmixError(self.refusal())

    def _root_if_whole(self, root: Root) -> Root | None:
        """Give None for a damaged result, so that it is made again."""
        damage = self.format.damage(self.location, root)
        if damage is None:
            return root
        if damage.has_foreign_files and not self.overwrite:  # Making it again would delete them.
            raise self._damaged(damage)
        return None

    def _require_free(self) -> None:
        """Refuse a place with no root of this format, unless it is vacant or holds something of bigmix's."""
        place = self.location
        if place.is_vacant() or Zarr().root(place):
            return
        is_result_without_root = (place / PRIVATE).exists() and not (place / ROOT).exists()
        if not is_result_without_root:
            raise BigmixError(
                f"{place} exists and is not a bigmix result, so it is never replaced. Choose another path."
            )
        if not (self.overwrite or is_being_written(place)):
            raise self._damaged(Damage("lacks the file that describes it"))

    def _damaged(self, damage: Damage) -> BigmixError:
        remedy = "Move away what does not belong" if damage.has_foreign_files else "Put back what it has lost"
        return BigmixError(
            f"The result {self.location} is damaged: it {damage.cause}. {remedy}, or use overwrite to make it again."
        )
