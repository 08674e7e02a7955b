"""Text files as batches of typed columns, in bounded memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bigmix.errors import BigmixError, listing
from bigmix.storage.inputs.names import rejoined
from bigmix.storage.inputs.text.columns import Column, ColumnSurvey
from bigmix.storage.inputs.text.numbers import TableMarks
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.padding import as_spelled, columns_with_own_spaces
from bigmix.storage.inputs.text.rows import Rows, TextFile
from bigmix.storage.inputs.text.totals import Summaries, labelled
from bigmix.storage.location import Location


class TextBatch(NamedTuple):
    values: pa.RecordBatch
    """Numbers, times or text, as each column's cells allow."""
    cells: pa.RecordBatch
    """The same rows as the file spells them, less the padding of its layout; null where a cell is empty."""


class TextTable:
    """One or more files with the same columns. Making it reads them once, to learn the columns' types."""

    def __init__(self, files: Sequence[Location], options: CsvOptions) -> None:
        self._files = [TextFile(file, options) for file in files]
        self.names = _common_names(self._files)
        options = replace(options, text_columns=_named_columns(options.text_columns or [], self.names))
        has_index = len(self.names) > 1 and self.names[0] == "column_0" and self.names[1] != "column_1"
        self.index = self.names[:1] if has_index else []
        """The first column, if it alone has no name."""
        self._units = _common_units(self._files)
        self._surveys = {name: ColumnSurvey(name, options) for name in self.names}
        self._n_rows = 0
        self._padded: set[str] = set()
        summaries = [Summaries(file, options) for file in self._files]
        for file, summary in zip(self._files, summaries, strict=True):
            for rows in file.rows():
                self._survey(summary.set_aside(rows))
        columns = list(self._settled().values())
        self._totals = [np.array(summary.lines_of_totals(columns), np.int64) for summary in summaries]
        for file, summary, totals in zip(self._files, summaries, self._totals, strict=True):
            if summary.n_labelled > len(totals):  # Some were observations after all.
                for rows in file.rows():
                    self._survey(rows.where(labelled(rows) & ~np.isin(rows.lines, totals)))
        if not self._n_rows:
            raise BigmixError(f"{files[0]} has a header, but no rows.")
        self._columns = self._settled()
        self.attributes = {name: self._attributes_of(name) for name in self.names}
        self._own_spaces = [self._with_own_spaces(i) for i in range(len(self._files))]

    def _observations(self, i_file: int) -> Iterator[Rows]:
        for rows in self._files[i_file].rows():
            yield rows.where(~np.isin(rows.lines, self._totals[i_file]))

    def _with_own_spaces(self, i_file: int) -> set[str]:
        """Each file has its own layout. Around a number or a date, bare spaces mean nothing."""
        names = [name for name in self._padded if self._columns[name].is_text]
        return columns_with_own_spaces(self._observations(i_file), names) if names else set()

    def _survey(self, rows: Rows) -> None:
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
        has_units = name in self._units and column.style is not None
        return column.attributes | ({"units": self._units[name]} if has_units else {})

    def as_times(self, name: str, cells: pa.Array) -> pa.Array:
        """A column's cells as dates, if all of its numbers are dates such as 20240120; otherwise as its `values`."""
        return self._surveys[name].settle(self._marks(), is_time=True).values(cells)

    def batches(self, names: Sequence[str]) -> Iterator[TextBatch]:
        for i_file, own_spaces in enumerate(self._own_spaces):
            for observations in self._observations(i_file):
                cells = {name: as_spelled(observations, name, name in own_spaces) for name in names}
                values = {name: self._columns[name].values(cells[name]) for name in names}
                if len(observations):
                    yield TextBatch(pa.record_batch(values), pa.record_batch(cells))


def _common_names(files: Sequence[TextFile]) -> list[str]:
    first = files[0]
    for file in files[1:]:
        if set(file.names) != set(first.names):
            raise BigmixError(
                f"{file.location} has columns {listing(file.names)}, but {first.location} has {listing(first.names)}."
            )
    return first.names


def _named_columns(given: Sequence[str], columns: Sequence[str]) -> list[str]:
    """A name matches a column in another letter case, where only one does."""
    by_lower: dict[str, list[str]] = {}
    for column in columns:
        by_lower.setdefault(column.casefold(), []).append(column)
    names = []
    for name in rejoined(given, columns):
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
