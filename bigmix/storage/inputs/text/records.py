"""A file as lines of text, and lines as records of cells."""

import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from fsspec.utils import infer_compression

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.location import Location

_DAMAGED = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_COUNTED_AT_ONCE = 2**20

_Cell = TypeVar("_Cell")


class Record(NamedTuple):
    """One row of a file as it is written. It spans several lines if a cell in quotes does."""

    line: int
    """The number of its first line, from 1."""
    cells: list[str]
    """They are trimmed, and their quoting is undone."""
    text: str
    """The record as the file has it, with the end of its line."""
    n_lines: int

    @property
    def is_blank(self) -> bool:
        """Whether it is a blank line, and not a row of empty cells. Old programs end a file with Ctrl-Z."""
        return self.cells in ([], [""], ["\x1a"])

    @property
    def is_empty(self) -> bool:
        """Whether it is a blank line or a row of empty cells."""
        return self.is_blank or not any(self.cells)

    @property
    def is_comment(self) -> bool:
        return self.text.startswith(("# ", "##")) or self.text.rstrip() == "#"


class Parsed(NamedTuple):
    records: list[Record]
    unfinished: list[str]
    """The last lines, if they end within quotes."""


@contextmanager
def naming_faults(file: Location, options: CsvOptions) -> Iterator[None]:
    """Turn whatever is wrong in a text file into a refusal that names the file."""
    try:
        yield
    except (KeyError, IndexError):  # These are defects, though they are LookupErrors as an unknown encoding is.
        raise
    except (UnicodeError, LookupError):
        raise BigmixError(
            f"{file} is not Zarr, NetCDF, Parquet or {options.encoding or 'UTF-8'} text. "
            "If it is a CSV file, name its encoding with --encoding, such as cp1252 or utf-16."
        ) from None
    except (BigmixError, csv.Error) as error:
        raise BigmixError(f"Cannot read {file} as CSV: {str(error).rstrip('.')}.") from None
    except _DAMAGED as error:
        raise BigmixError(f"Cannot decompress {file}: {error}. Fetch or write it again.") from None


def require_fits_in_memory(files: Sequence[Location]) -> None:
    """Refuse too much text. A compressed file is only unpacked and counted, which is much quicker than parsing it."""
    n_bytes = 0
    for file in files:
        if infer_compression(file.path) is None:
            n_bytes += file.size()
        else:
            n_bytes += _unpacked_size(file, most=limits.CSV_BYTES.most - n_bytes)
    limits.CSV_BYTES.require(n_bytes)


def _unpacked_size(file: Location, most: float) -> int:
    """Count the bytes of a compressed file's text, but stop once there are more than `most`."""
    n_bytes = 0
    with naming_faults(file, CsvOptions()), file.open(compression="infer") as stream:
        while n_bytes <= most:
            piece = stream.read(_COUNTED_AT_ONCE)
            if not piece:
                break
            n_bytes += len(piece)
    return n_bytes


def blocks_of_lines(file: Location, options: CsvOptions, n_characters: int) -> Generator[list[str], None, None]:
    """Read whole lines with their ends, about `n_characters` at a time."""
    with file.open("rt", compression="infer", encoding=options.encoding or "utf-8", newline="") as stream:
        text = stream.read(n_characters).removeprefix("\ufeff")
        while text:
            rest_of_line = stream.readline(limits.CSV_LINE.most + 1)
            limits.CSV_LINE.require(len(rest_of_line))
            yield io.StringIO(text + rest_of_line, newline="").readlines()
            text = stream.read(n_characters)


def parse(lines: list[str], first_line: int, separator: str) -> Parsed:
    """Cut lines into records. A space as the separator stands for any run of spaces and tabs."""
    if csv.field_size_limit() < limits.CSV_LINE.most:
        csv.field_size_limit(limits.CSV_LINE.most)

    plain_lines = lines
    if separator == " ":
        plain_lines = [line.strip().replace("\t", " ") + "\n" for line in lines]
    # A further blank line is a record by itself, unless an open quote swallows it.
    reader = csv.reader([*plain_lines, "\n"], delimiter=separator, skipinitialspace=True)

    records = []
    start = 0
    for cells in reader:
        stop = reader.line_num
        if stop > len(lines):
            break
        text = "".join(lines[start:stop])
        records.append(Record(first_line + start, [cell.strip() for cell in cells], text, stop - start))
        start = stop
    return Parsed(records, lines[start:])


def fitted_to(width: int, cells: list[_Cell], empty: _Cell) -> list[_Cell]:
    """Cut a row to some width, or fill it up with empty cells."""
    n_lacking = max(width - len(cells), 0)
    return cells[:width] + [empty] * n_lacking


class Field(NamedTuple):
    """A cell before it is trimmed."""

    text: str
    """It has its spaces, but its quoting is undone."""
    is_quoted: bool


def has_padding(records: Sequence[Record], separator: str) -> bool:
    """Tell whether some cell may have a space at either end. It may say so wrongly, but it never misses one."""
    if separator == " ":
        return any('"' in record.text for record in records)
    mark = re.escape(separator)
    # This is a space that is not the separator, next to a separator, a quote or an end of the line.
    padding = re.compile(rf'(?:^|["{mark}])[^\S{mark}]|[^\S{mark}](?:["{mark}]|$)')
    return any(padding.search(record.text.rstrip("\r\n")) for record in records)


def fields_of(record: Record, separator: str) -> list[Field]:
    """Cut a record again, since the csv module does not tell which cells were in quotes."""
    in_quotes = r'"((?:[^"]|"")*)"'
    if separator == " ":
        pattern = rf"{in_quotes}(\S*)|(\S+)"
    else:
        mark = re.escape(separator)
        pattern = rf"(?: *{in_quotes}([^{mark}]*)|([^{mark}]*)){mark}"

    fields = []
    for match in re.finditer(pattern, record.text.rstrip("\r\n") + separator):
        inside_quotes, after_quotes, unquoted = match.groups()
        if inside_quotes is None:
            fields.append(Field(unquoted, is_quoted=False))
        else:
            fields.append(Field(inside_quotes.replace('""', '"') + after_quotes.rstrip(), is_quoted=True))
    return fields


def require_paired_quotes(record: Record, separator: str) -> None:
    """Refuse a stray quote. It pairs with the next one, and would make one cell of all the rows between them."""
    lines = io.StringIO(record.text, newline="")
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise unclosed_quote(record.line) from None


def unclosed_quote(line: int) -> BigmixError:
    return BigmixError(f"line {line} opens a quote that it does not close. Close it, or remove it")
