"""Text files as batches of typed columns, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Integers
from bigmix.storage.inputs.names import rejoined
from bigmix.storage.inputs.text.columns import Column, ColumnSurvey
from bigmix.storage.inputs.text.numbers import TableMarks
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.padding import as_spelled, columns_keeping_spaces
from bigmix.storage.inputs.text.rows import TextFile, TextRows
from bigmix.storage.inputs.text.totals import Summaries, labelled
from bigmix.storage.location import Location


class TextBatch(NamedTuple):
    values: pa.RecordBatch
    """The rows as numbers, times or text, as each column's cells allow."""
    cells: pa.RecordBatch
    """The same rows as the file spells them, less the padding of its layout; null where a cell is empty."""


class TextTable:
    """One or more files with the same columns. Making it reads them once, to learn the columns' types."""

    def __init__(self, files: Sequence[Location], options: CsvOptions) -> None:
        self._files = [TextFile(file, options) for file in files]
        self.names = _common_names(self._files)
        self.index = _index_among(self.names)
        """A list of the first column, if that has no name and the second has one. Otherwise it is empty."""
        self._units = _common_units(self._files)
        options = replace(options, text_columns=_named_columns(options.text_columns or [], self.names))

        self._surveys = {name: ColumnSurvey(name, options) for name in self.names}
        self._n_rows = 0
        self._padded: set[str] = set()
        """The columns in which some cell has spaces around it."""
        self._totals = self._survey_all_but_totals(options)
        """For each file, the lines of its totals."""
        if not self._n_rows:
            raise BigmixError(f"{files[0]} has a header, but no rows.")

        self._columns = self._settled()
        self.attributes = {name: self._attributes_of(name) for name in self.names}
        self._keeping_spaces = [self._columns_keeping_spaces(i_file) for i_file in range(len(self._files))]
        """For each file, the columns whose spaces belong to their cells."""

    def _survey_all_but_totals(self, options: CsvOptions) -> list[Integers]:
        """Show every observation to the columns' surveys, and give the lines of each file's totals."""
        # To check a total, the columns of numbers must be known. So the labelled rows wait.
        summaries = [Summaries(file, options) for file in self._files]
        for file, summary in zip(self._files, summaries, strict=True):
            for rows in file.rows():
                self._survey(summary.set_aside(rows))

        columns = list(self._settled().values())
        totals = [np.array(summary.lines_of_totals(columns), np.int64) for summary in summaries]

        for file, summary, lines in zip(self._files, summaries, totals, strict=True):
            if summary.n_labelled > len(lines):  # Some were observations after all.
                for rows in file.rows():
                    self._survey(rows.where(labelled(rows) & ~np.isin(rows.lines, lines)))
        return totals

    def _observations(self, i_file: int) -> Iterator[TextRows]:
        for rows in self._files[i_file].rows():
            yield rows.where(~np.isin(rows.lines, self._totals[i_file]))

    def _columns_keeping_spaces(self, i_file: int) -> set[str]:
        """Find the columns whose spaces belong to their cells in one file, since each file has its layout."""
        # Around a number or a date, spaces without quotes mean nothing.
        names = [name for name in self._padded if self._columns[name].is_text]
        return columns_keeping_spaces(self._observations(i_file), names) if names else set()

    def _survey(self, rows: TextRows) -> None:
        self._padded |= rows.padded
        self._n_rows += len(rows)
        for survey in self._surveys.values():
            survey.survey(rows)

    def _marks(self) -> TableMarks:
        proven = [survey.numbers.proven_mark for survey in self._surveys.values()]
        separators = [file.layout.separator for file in self._files]
        return TableMarks(frozenset(filter(None, proven)), frozenset(separators))

    def _settled(self) -> dict[str, Column]:
        marks = self._marks()
        return {name: survey.settle(marks) for name, survey in self._surveys.items()}

    def _attributes_of(self, name: str) -> dict[str, str | int]:
        column = self._columns[name]
        attributes = dict(column.attributes)
        if name in self._units and column.style is not None:
            attributes["units"] = self._units[name]
        return attributes

    def as_times(self, name: str, cells: pa.Array) -> pa.Array:
        """Read a column's cells as dates if all are digits such as 20240120, and otherwise as its usual values."""
        return self._surveys[name].settle(self._marks(), is_time=True).values(cells)

    def batches(self, names: Sequence[str]) -> Iterator[TextBatch]:
        """Read the files again, and give some columns of their observations."""
        for i_file, keeping_spaces in enumerate(self._keeping_spaces):
            for observations in self._observations(i_file):
                cells = {name: as_spelled(observations, name, name in keeping_spaces) for name in names}
                values = {name: self._columns[name].values(cells[name]) for name in names}
                if len(observations):
                    yield TextBatch(pa.record_batch(values), pa.record_batch(cells))


def _index_among(names: list[str]) -> list[str]:
    is_first_alone_unnamed = len(names) > 1 and names[0] == "column_0" and names[1] != "column_1"
    return names[:1] if is_first_alone_unnamed else []


def _common_names(files: Sequence[TextFile]) -> list[str]:
    """Give the first file's names, which every file must have, in any order."""
    first = files[0]
    for file in files[1:]:
        if set(file.names) != set(first.names):
            raise BigmixError(
                f"{file.location} has columns {listing(file.names)}, but {first.location} has {listing(first.names)}."
            )
    return first.names


def _named_columns(requested: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Find the columns that some names mean. A name matches a column in another letter case, if only one does."""
    by_lower: dict[str, list[str]] = {}
    for column in columns:
        by_lower.setdefault(column.casefold(), []).append(column)

    names = []
    for name in rejoined(requested, columns):
        alike = by_lower.get(name.casefold(), [])
        names.append(alike[0] if len(alike) == 1 else name)
    return names


def _common_units(files: Sequence[TextFile]) -> dict[str, str]:
    units: dict[str, str] = {}
    for file in files:
        for name, unit in file.layout.units.items():
            if units.setdefault(name, unit) != unit:
                raise BigmixError(
                    f"{file.location} has {name!r} in {unit!r}, but an earlier file has it in {units[name]!r}. "
                    "Convert one, or spell the units alike."
                )
    return units
