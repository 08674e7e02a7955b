"""Rows of totals. One is left out only if its arithmetic proves its label; a doubtful one is refused."""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.storage.inputs.text.cells import Cell, matching
from bigmix.storage.inputs.text.columns import Column
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.rows import TextFile, TextRows

_TOTAL = "(?i:((grand|sub)[- ]?)?totals?|sums?|(zwischen|gesamt)?summe|(ins)?gesamt|totale|totaal|somme|suma):?"
# "North total" is one if it adds up, and "Total nitrogen" is an ordinary value if it does not.
_TOTAL_OF_SOMETHING = f"{_TOTAL}|(?i:(sub-?)?total[ :].*|[a-z].* (sub-?)?total)"
_MEAN = "(?i:mean|average|avg|median|mittelwert|moyenne|promedio):?"
_ANY_LABEL = f"{_TOTAL_OF_SOMETHING}|{_MEAN}"
_LAST_ROWS = 4
"""A row that is labelled as a mean is suspect only among this many at the end."""
_ROUNDING = 1e-3
"""The relative error by which a total may miss the sum."""
_ROWS_BEYOND_CHANCE = 6
"""A sum of this many terms is taken not to agree with a row by chance."""


class TotalLabel(NamedTuple):
    """The cell that calls its row a total or a mean."""

    column: str
    cell: Cell


def labelled(rows: TextRows, pattern: str = _ANY_LABEL) -> Array:
    """Tell for each row whether some cell of it matches a pattern of labels."""
    is_labelled = np.zeros(len(rows), bool)
    for cells in rows.columns.values():
        if (pc.max(cells).as_py() or "") >= "A":  # Numbers sort before letters, and need no search.
            is_labelled |= matching(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)
    return is_labelled


def _label(rows: TextRows, row: int, pattern: str) -> TotalLabel:
    """Find the first cell of a labelled row that matches the pattern."""
    names = [name for name, cells in rows.columns.items() if matching(cells.slice(row, 1), pattern).true_count]
    return TotalLabel(names[0], rows.cell(names[0], row))


def _numbers(rows: TextRows, columns: Sequence[Column]) -> Floats:
    """Give some columns as floats of shape (rows, columns), with NaN for whatever is no number, such as a label."""
    table = []
    for column in columns:
        assert column.style is not None
        # A sum may be the first number that is large enough for a mark between thousands.
        style = column.style.with_groups()
        cells = column.without_gaps(rows.columns[column.name])
        cells = pc.if_else(matching(cells, style.pattern), cells, None)
        table.append(style.plain(cells).cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.column_stack(table).clip(-1e290, 1e290)  # Their sums must not overflow.


class _Evidence(IntEnum):
    """How strongly its numbers show that a labelled row is a total."""

    NONE = 0
    """It does not add up."""
    CHANCE = 1
    """It adds up as an observation might: to zero, or in only some columns of a few rows."""
    COPY = 2
    """It repeats the one row that it would be the total of."""
    PROOF = 3
    """It is the sum of several rows that are not zero."""


class _Sums:
    """The sum of each column over some rows, and the number of its terms that are not zero."""

    def __init__(self, n_columns: int) -> None:
        self._sums = np.zeros(n_columns)
        self._n_terms = np.zeros(n_columns, np.int64)

    def add(self, numbers: Floats) -> None:
        self._sums += np.nansum(numbers, axis=0)
        self._n_terms += np.count_nonzero(np.nan_to_num(numbers), axis=0)

    def evidence_for(self, row: Floats) -> _Evidence:
        """Judge whether a row is the total of these rows."""
        agrees = np.isclose(row, self._sums, rtol=_ROUNDING, atol=1e-9)
        n_agreeing = np.count_nonzero(agrees)
        n_filled = np.count_nonzero(~np.isnan(row))
        n_terms = self._n_terms[agrees & (self._sums != 0)]  # A sum of zero proves nothing.
        sums_several = bool((n_terms > 1).any())

        if n_filled and n_agreeing == n_filled:
            if sums_several:
                return _Evidence.PROOF
            return _Evidence.COPY if len(n_terms) else _Evidence.CHANCE

        # Some columns, such as years and shares, may hold something other than their sum.
        if not len(n_terms) or 2 * n_agreeing < n_filled:
            return _Evidence.NONE
        if sums_several and n_terms.sum() >= _ROWS_BEYOND_CHANCE:
            return _Evidence.PROOF
        return _Evidence.CHANCE


class _Candidate(NamedTuple):
    """A row that is labelled as a total."""

    line: int
    label: TotalLabel
    evidence: _Evidence


class _Checked(NamedTuple):
    """What the arithmetic says of a file's labelled rows."""

    candidates: list[_Candidate]
    """The labelled rows, up to the first that does not add up."""
    has_rows_below: bool
    """Whether any numbers follow the last of them."""

    @property
    def misfit(self) -> TotalLabel | None:
        """The label of the row that does not add up, if there is one."""
        return next((row.label for row in self.candidates if row.evidence is _Evidence.NONE), None)

    @property
    def unproven(self) -> TotalLabel | None:
        """The label of the first row that is not certainly a total, if there is one."""
        if len(self.candidates) == 1 and self.has_rows_below:  # A lone total would end the table.
            return self.candidates[0].label

        # Several proven totals show a table of sections, and one of those may have a single row.
        n_proven = sum(row.evidence is _Evidence.PROOF for row in self.candidates)
        needed = _Evidence.COPY if n_proven > 1 else _Evidence.PROOF
        return next((row.label for row in self.candidates if row.evidence < needed), None)


def _check_sums(file: TextFile, columns: Sequence[Column], pattern: str) -> _Checked:
    """Read a file, and compare each labelled row with the sum of the rows since the last one, and of all so far."""
    candidates = []
    whole = _Sums(len(columns))
    section = _Sums(len(columns))
    has_rows_below = False
    for rows in file.rows():
        numbers = _numbers(rows, columns)
        start = 0
        for stop in [*np.flatnonzero(labelled(rows, pattern)).tolist(), len(rows)]:
            whole.add(numbers[start:stop])
            section.add(numbers[start:stop])
            has_rows_below |= not np.isnan(numbers[start:stop]).all()
            if stop == len(rows):
                break

            evidence = max(section.evidence_for(numbers[stop]), whole.evidence_for(numbers[stop]))
            candidates.append(_Candidate(int(rows.lines[stop]), _label(rows, stop, pattern), evidence))
            if evidence is _Evidence.NONE:
                return _Checked(candidates, has_rows_below)

            section = _Sums(len(columns))
            has_rows_below = False
            start = stop + 1
    return _Checked(candidates, has_rows_below)


class Summaries:
    """The rows of one file that are labelled as totals or means. They have no say in the columns' types at first."""

    def __init__(self, file: TextFile, options: CsvOptions) -> None:
        self._file = file
        self._options = options
        self.n_labelled = 0
        self._has_totals = False
        self._n_means: Counter[str] = Counter()
        """For each column, how many of its cells are a word such as "mean"."""
        self._last_batch: TextRows | None = None

    def set_aside(self, rows: TextRows) -> TextRows:
        """Take note of a batch's labelled rows, and give the other rows."""
        self._last_batch = rows
        is_labelled = labelled(rows)
        if not is_labelled.any():
            return rows

        summaries = rows.where(is_labelled)
        self.n_labelled += len(summaries)
        self._has_totals |= bool(labelled(summaries, _TOTAL_OF_SOMETHING).any())
        for name, cells in summaries.columns.items():
            self._n_means[name] += matching(cells, _MEAN).true_count
        return rows.where(~is_labelled)

    def lines_of_totals(self, columns: Sequence[Column]) -> list[int]:
        """List the lines to leave out, once every row has been seen. Refuse a row that is in doubt."""
        numeric = [column for column in columns if column.style]
        if not numeric or self._last_batch is None:
            return []
        self._refuse_a_last_mean(self._last_batch)
        lines = self._labelled_totals(numeric) if self._has_totals else []
        if not lines:
            _refuse_a_last_sum(self._file, self._last_batch, numeric)
        return lines

    def _labelled_totals(self, numeric: Sequence[Column]) -> list[int]:
        """List the lines of the labelled totals, if all of them are proven."""
        checked = _check_sums(self._file, numeric, _TOTAL_OF_SOMETHING)
        if checked.misfit:  # A label such as "Total nitrogen" may be an ordinary value.
            checked = _check_sums(self._file, numeric, _TOTAL)

        doubtful = checked.misfit or checked.unproven
        if doubtful is None:
            return [row.line for row in checked.candidates]
        if self._options.is_text(doubtful.column):
            return []
        if checked.misfit:
            raise _doubtful(doubtful, "is not the sum of the rows above it")
        raise _doubtful(doubtful, "agrees with the sum of the rows above it, but that may be chance")

    def _refuse_a_last_mean(self, rows: TextRows) -> None:
        """Refuse a mean among the last rows. A word such as "average" is a category, if other rows have it too."""
        is_last = np.arange(len(rows)) >= len(rows) - _LAST_ROWS
        for row in np.flatnonzero(labelled(rows, _MEAN) & is_last).tolist():
            label = _label(rows, row, _MEAN)
            if self._n_means[label.column] == 1 and not self._options.is_text(label.column):
                raise _doubtful(label, "may be a summary of the rows above it")


def _refuse_a_last_sum(file: TextFile, last: TextRows, columns: Sequence[Column]) -> None:
    """Refuse a last row that has no label, but is the sum of the others.

    Without a label it cannot be left out. Yet a row that sums many rows in several columns is hardly an observation.
    """
    numbers = _numbers(last, columns)
    filled = np.flatnonzero(~np.isnan(numbers).all(axis=1))
    if len(filled) <= _ROWS_BEYOND_CHANCE:
        return
    row = int(filled[-1])

    # If it alone has an empty cell in some column, where its label would be, one column of sums is enough.
    has_empty_cell = any(not cells[row].is_valid and cells.null_count == 1 for cells in last.columns.values())
    n_columns_needed = 1 if has_empty_cell else 2

    sizes = np.abs(np.nan_to_num(numbers))
    stands_out = sizes[row] > 1.5 * sizes[:row].max(axis=0)
    stands_out &= np.count_nonzero(sizes[:row], axis=0) >= _ROWS_BEYOND_CHANCE
    if stands_out.sum() < n_columns_needed:  # This spares nearly every file a further reading.
        return

    sums_of_all = sum(np.nansum(_numbers(rows, columns), axis=0) for rows in file.rows())
    is_sum = np.isclose(numbers[row], sums_of_all - numbers[row], rtol=_ROUNDING, atol=0)
    if (is_sum & stands_out).sum() >= n_columns_needed:
        raise BigmixError(
            f"The last row ({last.place(row)}) is the sum of the rows above it. If it is a total, delete it or "
            "label it Total. If it is an observation, move it up."
        )


def _doubtful(label: TotalLabel, doubt: str) -> BigmixError:
    return BigmixError(
        f"The row {label.cell.text!r} ({label.cell.place}) {doubt}. If it is a total or a mean, delete it. "
        f"If it is an observation, rename it, or name {label.column!r} in --text-columns."
    )
