"""CSV files as batches of typed columns, in bounded memory."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import Any, cast

import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.errors import BigmixError, import_extra, listing
from bigmix.schema import PADDED
from bigmix.storage.inputs.csv_columns import Column, CsvOptions
from bigmix.storage.inputs.csv_layout import CsvLayout, find_layout
from bigmix.storage.inputs.csv_totals import Totals
from bigmix.storage.inputs.tables import arrow, dataset_of
from bigmix.storage.location import Location

_FIRST_BYTES, _MORE_LINES = 2**17, 500  # The table must begin within these.


@contextmanager
def _naming_faults(file: Location, encoding: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, csv.Error) as error:
        if isinstance(error, UnicodeError) or type(error) is LookupError or "UTF8" in str(error):
            remedy = "If it is a CSV file, name its encoding with --encoding, such as cp1252 or utf-16."
            raise BigmixError(f"{file} is not Zarr, NetCDF, Parquet or {encoding} text. {remedy}") from None
        raise BigmixError(f"Cannot read {file} as CSV: {str(error).strip().rstrip('.')}.") from None


class CsvTable:
    """One or more files with the same columns. Making it reads them once, to learn the columns' types."""

    def __init__(self, files: Sequence[Location], options: CsvOptions) -> None:
        self._options, self._encoding = options, options.encoding or "UTF-8"
        self._layouts = {file: self._layout_of(file) for file in files}
        names = [name for name in self._layouts[files[0]].names if name]
        for file, layout in self._layouts.items():
            if set(layout.names) - {""} != set(names):
                raise BigmixError(f"{file} has columns {listing(layout.names)}, but {files[0]} has {listing(names)}.")
        self.columns = [Column(name, options) for name in names]
        self.index = names[:1] * (names[0] == "column_0" and names[1:2] not in ([], ["column_1"]))
        self._n_rows = {file: self._survey(file) for file in files}
        if not any(self._n_rows.values()):
            raise BigmixError(f"{files[0]} has a header, but no rows.")

    def _layout_of(self, file: Location) -> CsvLayout:
        with _naming_faults(file, code := self._encoding), file.open("rt", compression="infer", encoding=code) as text:
            lines = text.readlines(_FIRST_BYTES) + list(islice(text, _MORE_LINES + (self._options.header_line or 0)))
            return find_layout([line.removeprefix("\ufeff") for line in lines], self._options)

    def _raw(self, stream: Any, layout: CsvLayout) -> Iterator[Any]:
        reading, keys = import_extra("pyarrow.csv", "tables", "Reading tables"), [*map(str, range(len(layout.names)))]
        skip, code = layout.lines_before_data, self._encoding
        if layout.separator == " ":  # Arrow has no runs of spaces.
            options: Any = {"header": None, "dtype": str, "na_filter": False, "chunksize": 2**16}
            for part in pd.read_csv(stream, sep=r"\s+", skiprows=skip, encoding=code, **options):
                if part.shape[1] != len(keys) or (part.iloc[:, -1] == "").any():
                    raise BigmixError(f"not every row has {len(keys)} columns. Between spaces, write NA for a gap")
                yield arrow()[0].record_batch([arrow()[0].array(each, "string") for _, each in part.items()], keys)
            return
        yield from reading.open_csv(
            stream,
            reading.ReadOptions(use_threads=False, block_size=2**23, skip_rows=skip, column_names=keys, encoding=code),
            reading.ParseOptions(delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=_if_no_row),
            reading.ConvertOptions(column_types=dict.fromkeys(keys, "string")),
        )

    def _cells(self, file: Location) -> Iterator[Any]:
        """Batches of trimmed text, without the rows that are empty."""
        (pa, pc), layout = arrow(), self._layouts[file]
        with _naming_faults(file, self._encoding), file.open(compression="infer") as stream:
            for batch in self._raw(stream, layout):
                cells = [pc.utf8_trim(pc.utf8_trim_whitespace(column), '"') for column in batch.columns]
                # In a single column, "" is how a missing value is written.
                is_kept = pc.equal(batch.columns[0], "") if len(cells) == 1 else pa.scalar(False)
                for name, column in zip(layout.names, cells, strict=True):
                    is_kept = pc.or_(is_kept, is_filled := pc.not_equal(column, ""))
                    if not name and is_filled.true_count:
                        raise BigmixError("a column has values but no name. Give it one")
                if is_kept.true_count:
                    yield pa.record_batch(cells, layout.names).select([c.name for c in self.columns]).filter(is_kept)

    def _survey(self, file: Location) -> int:
        """The number of rows, without the totals and what follows them."""
        n_rows, totals = 0, Totals(self.columns)
        for batch, following in pairwise(cast(Any, chain(self._cells(file), [None]))):
            n_rows += totals.survey(batch) if following else totals.survey_last(batch, file)
        return n_rows

    def batches(self) -> Iterator[Any]:
        for file, left in self._n_rows.items():
            for batch in self._cells(file):
                batch, left = batch[:left], left - len(batch)
                yield arrow()[0].record_batch({each.name: each.convert(batch[each.name]) for each in self.columns})


def _if_no_row(row: Any) -> str:
    return "error" if row.text.strip(' \t,;|\x1a"') and not row.text.startswith("# ") else "skip"


def read_csv(files: Sequence[Location], options: CsvOptions) -> xr.Dataset:
    limits.CSV_BYTES.require(sum(file.size() for file in files))
    table = CsvTable(files, options)
    dataset = dataset_of(table.batches(), {each.name: each.fault for each in table.columns}).set_coords(table.index)
    dataset.encoding[PADDED] = {each.name: each.padded for each in table.columns if each.padded}
    return dataset
