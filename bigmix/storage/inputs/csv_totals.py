"""Telling a last row of totals from an observation."""

from collections import Counter
from typing import Any

import numpy as np

from bigmix.errors import BigmixError, warn
from bigmix.storage.inputs.csv_columns import Column
from bigmix.storage.inputs.tables import arrow

_LABEL = r"(?i)^((grand |sub-?)?totals?|sums?|summe|gesamt|mean|average|avg|mittelwert|moyenne|promedio):?$"
_LAST_ROWS = 4


def _labels(cells: Any) -> list[str]:
    return cells.filter(arrow()[1].match_substring_regex(cells, _LABEL)).to_pylist()


class Totals:
    def __init__(self, columns: list[Column]) -> None:
        self._columns, self._labels = columns, Counter[str]()
        self._sums, self._largest, self._n_nonzero = np.zeros((3, len(columns)))

    def survey(self, batch: Any) -> int:
        for i, column in enumerate(self._columns):
            column.survey(batch[i])
            x = np.nan_to_num(column.numbers(batch[i])).clip(-1e290, 1e290)
            self._sums[i], self._largest[i] = self._sums[i] + x.sum(), np.abs(x).max(initial=self._largest[i])
            self._n_nonzero[i] += np.count_nonzero(x)
            self._labels.update(() if len(x) else _labels(batch[i]))
        return len(batch)

    def _numbers(self, row: Any) -> list[float]:
        return [next(iter(column.numbers(row[column.name])), np.nan) for column in self._columns]

    def survey_last(self, batch: Any, file: object) -> int:
        """Notes may follow the totals. A label such as "average" may be a category, if rows above have it too."""
        last = [each for cells in batch[-_LAST_ROWS:].columns for each in _labels(cells)]
        for n in range(self.survey(batch[:-_LAST_ROWS]), len(batch)):
            row, *rest = (self._numbers(batch[i : i + 1]) for i in range(n, len(batch)))
            is_sum = np.isclose(row, self._sums, rtol=1e-3, atol=0) & (self._n_nonzero > 0)
            is_no_chance = (is_sum & (np.abs(row) > self._largest) & (self._n_nonzero > 5)).any()
            is_labelled = any(each not in self._labels for cells in batch[n : n + 1].columns for each in _labels(cells))
            is_total = (is_labelled and is_sum.any()) or (is_no_chance and 2 * is_sum.sum() >= np.isfinite(row).sum())
            if is_total and np.isnan(rest).all():
                warn(f"{file} ends with a row of totals, which is left out.")
                return n
            self.survey(batch[n : n + 1])
        for label, count in self._labels.items() if self._n_nonzero.any() else ():
            if count == 1 and ("total" in label.lower() or label in last):
                raise BigmixError(f"{file} has a row {label!r}, which is not the final totals. Delete or rename it.")
            if "total" in label.lower():
                warn(f"{file} has rows of {label!r}, which count as observations.")
        return len(batch)
