"""CSV files as batches of typed columns, in bounded memory."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from bigmix.errors import BigmixError, import_extra, listing
from bigmix.storage.inputs.csv_columns import Column, CsvOptions, arrow
from bigmix.storage.inputs.csv_layout import CsvLayout, find_layout
from bigmix.storage.location import Location

_LINES_TO_LOOK_AT = 500


@contextmanager
def _naming_faults(file: Location, options: CsvOptions) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, csv.Error) as error:
        if isinstance(error, UnicodeError | LookupError) or "UTF8" in str(error):
            raise BigmixError(
                f"{file} is not Zarr, NetCDF, Parquet or {options.encoding or 'UTF-8'} text. If it is a CSV file, "
                "name its encoding with --encoding, such as cp1252 or utf-16."
            ) from None
        raise BigmixError(f"Cannot read {file} as CSV: {str(error).rstrip('.')}.") from None


class CsvTable:
    """One or more files with the same columns. Making it reads them once, to learn the columns' types."""

    def __init__(self, files: Sequence[Location], options: CsvOptions) -> None:
        self._options = options
        self._layouts = {file: self._layout_of(file) for file in files}
        names = [name for name in self._layouts[files[0]].names if name]
        for file, layout in self._layouts.items():
            if set(layout.names) - {""} != set(names):
                raise BigmixError(
                    f"{file} has the columns {listing(layout.names)}, but {files[0]} has {listing(names)}."
                )
        self.columns = [Column(name, options) for name in names]
        self.n_rows = 0
        for batch in self._cells():
            self.n_rows += len(batch[names[0]])
            for column in self.columns:
                column.survey(batch[column.name])
        if not self.n_rows:
            raise BigmixError(f"{files[0]} has a header, but no rows.")

    def _layout_of(self, file: Location) -> CsvLayout:
        encoding = self._options.encoding or "utf-8"
        with (
            _naming_faults(file, self._options),
            file.fs.open(file.url, "rt", compression="infer", encoding=encoding) as text,
        ):
            lines = [line.removeprefix("\ufeff") for line in islice(text, _LINES_TO_LOOK_AT)]
            return find_layout(lines, self._options.separator, self._options.header_line)

    def _cells(self) -> Iterator[dict[str, Any]]:
        """Batches of trimmed text, without the rows that are empty."""
        (pa, pc), reading = arrow(), import_extra("pyarrow.csv", "tables", "Reading tables")
        for file, layout in self._layouts.items():
            keys = [str(i) for i in range(len(layout.names))]
            with _naming_faults(file, self._options), file.fs.open(file.url, "rb", compression="infer") as stream:
                for batch in reading.open_csv(
                    stream,
                    reading.ReadOptions(
                        use_threads=False,
                        block_size=2**23,
                        skip_rows=layout.lines_before_data,
                        column_names=keys,
                        encoding=self._options.encoding or "utf8",
                    ),
                    reading.ParseOptions(
                        delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=_if_empty
                    ),
                    reading.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
                ):
                    cells = [pc.utf8_trim(pc.utf8_trim_whitespace(column), '"') for column in batch.columns]
                    # In a single column, "" is how a missing value is written.
                    is_kept = pc.equal(batch.columns[0], "") if len(cells) == 1 else pa.scalar(False)
                    for name, column in zip(layout.names, cells, strict=True):
                        is_kept = pc.or_(is_kept, is_filled := pc.not_equal(column, ""))
                        if not name and pc.any(is_filled).as_py():
                            raise BigmixError("a column has values but no name. Give it one")
                    yield {
                        name: column.filter(is_kept) for name, column in zip(layout.names, cells, strict=True) if name
                    }

    def batches(self) -> Iterator[Any]:
        for cells in self._cells():
            yield arrow()[0].record_batch({column.name: column.convert(cells[column.name]) for column in self.columns})


def _if_empty(row: Any) -> str:
    return "error" if row.text.strip(' \t,;|\x1a"') else "skip"
