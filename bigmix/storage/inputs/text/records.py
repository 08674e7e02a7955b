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
from typing import NamedTuple

from fsspec.utils import infer_compression

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.location import Location

_DAMAGED = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_COUNTED_AT_ONCE = 2**20


class Record(NamedTuple):
    line: int
    """The number of its first line, from 1."""
    cells: list[str]
    """Trimmed, with their quoting undone."""
    text: str
    """As the file has it."""
    n_lines: int

    @property
    def is_blank(self) -> bool:
        """A blank line, as opposed to a row of empty cells. Old programs end a file with Ctrl-Z."""
        return self.cells in ([], [""], ["\x1a"])

    @property
    def is_empty(self) -> bool:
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
    """Whatever goes wrong in a text file is a refusal that names it."""
    try:
        yield
    except (KeyError, IndexError):  # These are defects. An unknown encoding is their base class.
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
    """Compressed files are only unpacked and counted, which is many times quicker than reading them."""
    n_bytes = 0
    for file in files:
        if infer_compression(file.path) is None:
            n_bytes += file.size()
            continue
        with naming_faults(file, CsvOptions()), file.open(compression="infer") as stream:
            while n_bytes <= limits.CSV_BYTES.most and (piece := stream.read(_COUNTED_AT_ONCE)):
                n_bytes += len(piece)
    limits.CSV_BYTES.require(n_bytes)


def blocks_of_lines(file: Location, options: CsvOptions, n_characters: int) -> Generator[list[str], None, None]:
    """Whole lines with their ends, about `n_characters` at a time."""
    with file.open("rt", compression="infer", encoding=options.encoding or "utf-8", newline="") as stream:
        text = stream.read(n_characters).removeprefix("\ufeff")
        while text:
            rest_of_line = stream.readline(limits.CSV_LINE.most + 1)
            limits.CSV_LINE.require(len(rest_of_line))
            yield io.StringIO(text + rest_of_line, newline="").readlines()
            text = stream.read(n_characters)


def parse(lines: list[str], first_line: int, separator: str) -> Parsed:
    """A space as the separator stands for any run of spaces and tabs."""
    if csv.field_size_limit() < limits.CSV_LINE.most:
        csv.field_size_limit(limits.CSV_LINE.most)
    plain = [line.strip().replace("\t", " ") + "\n" for line in lines] if separator == " " else lines
    # A further blank line is a record by itself, unless an open quote swallows it.
    reader = csv.reader([*plain, "\n"], delimiter=separator, skipinitialspace=True)
    records = []
    start = 0
    for cells in reader:
        if reader.line_num > len(lines):
            break
        text = "".join(lines[start : reader.line_num])
        records.append(Record(first_line + start, [cell.strip() for cell in cells], text, reader.line_num - start))
        start = reader.line_num
    return Parsed(records, lines[start:])


class Field(NamedTuple):
    text: str
    """With its spaces, and its quoting undone."""
    is_quoted: bool


def has_padding(records: Sequence[Record], separator: str) -> bool:
    """False only if no cell has a space at either end."""
    if separator == " ":
        return any('"' in record.text for record in records)
    mark = re.escape(separator)
    padding = re.compile(rf'(?:^|["{mark}])[^\S{mark}]|[^\S{mark}](?:["{mark}]|$)')
    return any(padding.search(record.text.rstrip("\r\n")) for record in records)


def fields_of(record: Record, separator: str) -> list[Field]:
    """The csv module does not tell which cells were in quotes."""
    quoted = r'"((?:[^"]|"")*)"'
    mark = re.escape(separator)
    pattern = rf"{quoted}(\S*)|(\S+)" if separator == " " else rf"(?: *{quoted}([^{mark}]*)|([^{mark}]*)){mark}"
    fields = []
    for match in re.finditer(pattern, record.text.rstrip("\r\n") + separator):
        inside, rest, bare = match.groups()
        if inside is None:
            fields.append(Field(bare, is_quoted=False))
        else:
            fields.append(Field(inside.replace('""', '"') + rest.rstrip(), is_quoted=True))
    return fields


def require_paired_quotes(record: Record, separator: str) -> None:
    """A stray quote pairs with the next one, and would make one cell of all the rows between them."""
    lines = io.StringIO(record.text, newline="")
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        raise unclosed_quote(record.line) from None


def unclosed_quote(line: int) -> BigmixError:
    return BigmixError(f"line {line} opens a quote that it does not close. Close it, or remove it")
