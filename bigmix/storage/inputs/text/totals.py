"""Rows of totals. One is left out only if its label and its arithmetic agree; a doubtful one is refused."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.storage.inputs.text.cells import Cell, matching
from bigmix.storage.inputs.text.columns import Column
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.rows import Rows, TextFile

_TOTAL = "(?i:((grand|sub)[- ]?)?totals?|sums?|(zwischen|gesamt)?summe|(ins)?gesamt|totale|totaal|somme|suma):?"
# "North total" is one if it adds up, and "Total nitrogen" is an ordinary value if it does not.
_TOTAL_OF_SOMETHING = f"{_TOTAL}|(?i:(sub-?)?total[ :].*|[a-z].* (sub-?)?total)"
_MEAN = "(?i:mean|average|avg|median|mittelwert|moyenne|promedio):?"
_ANY_LABEL = f"{_TOTAL_OF_SOMETHING}|{_MEAN}"
_LAST_ROWS = 4
_ROUNDING = 1e-3
_ROWS_BEYOND_CHANCE = 6


class Label(NamedTuple):
    column: str
    cell: Cell


def labelled(rows: Rows, pattern: str = _ANY_LABEL) -> Array:
    """For each row, whether some cell of it is such a label."""
    is_labelled = np.zeros(len(rows), bool)
    for cells in rows.columns.values():
        if (pc.max(cells).as_py() or "") >= "A":  # Numbers sort before letters, and need no search.
            is_labelled |= matching(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)
    return is_labelled


def _label(rows: Rows, row: int, pattern: str) -> Label:
    name = next(name for name, cells in rows.columns.items() if matching(cells[row : row + 1], pattern).true_count)
    return Label(name, rows.cell(name, row))


def _numbers(rows: Rows, columns: Sequence[Column]) -> Floats:
    """NaN for whatever is no number, such as a label."""
    table = []
    for column in columns:
        assert column.style is not None
        # A sum may be the first number that is large enough for a mark between thousands.
        style = column.style.with_groups()
        cells = column.without_gaps(rows.columns[column.name])
        cells = pc.if_else(matching(cells, style.pattern), cells, None)
        table.append(style.plain(cells).cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.column_stack(table).clip(-1e290, 1e290)


def _adds_up(row: Floats, sums: Floats) -> bool:
    """Some columns, such as years and shares, may hold something other than their sum."""
    agrees = np.isclose(row, sums, rtol=_ROUNDING, atol=1e-9)
    n_filled = np.count_nonzero(~np.isnan(row))
    if 0 < n_filled == agrees.sum():
        return True
    return bool((agrees & (sums != 0)).any() and 2 * agrees.sum() >= n_filled)


class _Checked(NamedTuple):
    lines: list[int]
    misfit: Label | None
    """The first labelled row that does not add up."""


def _check_sums(file: TextFile, columns: Sequence[Column], pattern: str) -> _Checked:
    """A total is of the rows since the last one, or of all rows so far."""
    lines = []
    whole = np.zeros(len(columns))
    section = np.zeros(len(columns))
    has_rows = False
    for rows in file.rows():
        numbers = _numbers(rows, columns)
        start = 0
        for stop in [*np.flatnonzero(labelled(rows, pattern)).tolist(), len(rows)]:
            sums = np.nansum(numbers[start:stop], axis=0)
            whole += sums
            section += sums
            has_rows |= stop > start
            if stop == len(rows):
                break
            if not (has_rows and (_adds_up(numbers[stop], section) or _adds_up(numbers[stop], whole))):
                return _Checked([], _label(rows, stop, pattern))
            lines.append(int(rows.lines[stop]))
            section[:] = 0
            start = stop + 1
    return _Checked(lines, None)


class Summaries:
    """The rows of one file that are labelled as totals or means. They have no say in the columns' types at first."""

    def __init__(self, file: TextFile, options: CsvOptions) -> None:
        self._file = file
        self._options = options
        self.n_labelled = 0
        self._has_totals = False
        self._n_means: Counter[str] = Counter()
        self._last: Rows | None = None

    def set_aside(self, rows: Rows) -> Rows:
        """The other rows."""
        self._last = rows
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
        numeric = [column for column in columns if column.style]
        if not numeric or self._last is None:
            return []
        self._refuse_a_last_mean(self._last)
        lines = self._labelled_totals(numeric) if self._has_totals else []
        if not lines:
            _refuse_a_last_sum(self._file, self._last, numeric)
        return lines

    def _labelled_totals(self, numeric: Sequence[Column]) -> list[int]:
        checked = _check_sums(self._file, numeric, _TOTAL_OF_SOMETHING)
        if checked.misfit:
            checked = _check_sums(self._file, numeric, _TOTAL)
        if checked.misfit and not self._options.is_text(checked.misfit.column):
            raise _doubtful(checked.misfit, "is not the sum of the rows above it")
        return checked.lines

    def _refuse_a_last_mean(self, rows: Rows) -> None:
        """A word such as "average" is a category, if other rows have it too."""
        is_last = np.arange(len(rows)) >= len(rows) - _LAST_ROWS
        for row in np.flatnonzero(labelled(rows, _MEAN) & is_last).tolist():
            label = _label(rows, row, _MEAN)
            if self._n_means[label.column] == 1 and not self._options.is_text(label.column):
                raise _doubtful(label, "may be a summary of the rows above it")


def _refuse_a_last_sum(file: TextFile, last: Rows, columns: Sequence[Column]) -> None:
    """With no label it is not certainly a total. But it is no chance, if it sums many rows in several columns."""
    numbers = _numbers(last, columns)
    filled = np.flatnonzero(~np.isnan(numbers).all(axis=1))
    if len(filled) <= _ROWS_BEYOND_CHANCE:
        return
    row = int(filled[-1])
    sizes = np.abs(np.nan_to_num(numbers))
    stands_out = sizes[row] > 1.5 * sizes[:row].max(axis=0)
    stands_out &= np.count_nonzero(sizes[:row], axis=0) >= _ROWS_BEYOND_CHANCE
    has_empty_cell = any(not cells[row].is_valid and cells.null_count == 1 for cells in last.columns.values())
    n_needed = 1 if has_empty_cell else 2
    if stands_out.sum() < n_needed:  # This spares nearly every file a further reading.
        return
    sums = sum(np.nansum(_numbers(rows, columns), axis=0) for rows in file.rows()) - numbers[row]
    is_sum = np.isclose(numbers[row], sums, rtol=_ROUNDING, atol=0)
    if (is_sum & stands_out).sum() >= n_needed:
        raise BigmixError(
            f"The last row ({last.place(row)}) is the sum of the rows above it. If it is a total, delete it or "
            "label it Total. If it is an observation, move it up."
        )


def _doubtful(label: Label, doubt: str) -> BigmixError:
    return BigmixError(
        f"The row {label.cell.text!r} ({label.cell.place}) {doubt}. If it is a total or a mean, delete it. "
        f"If it is an observation, rename it, or name {label.column!r} in --text-columns."
    )
