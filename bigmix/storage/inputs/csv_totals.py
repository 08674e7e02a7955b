"""Telling a last row of totals from an observation."""

from typing import Any

import numpy as np

from bigmix.errors import BigmixError, warn
from bigmix.storage.inputs.csv_columns import Column
from bigmix.storage.inputs.parquet import arrow

_LABEL = r"(?i)^((grand |sub-?)?totals?|sums?|summe|gesamt|mean|average|avg):?$"


def _labels(cells: Any) -> set[str]:
    return set(cells.filter(arrow()[1].match_substring_regex(cells, _LABEL)).unique().to_pylist())


class Totals:
    def __init__(self, columns: list[Column]) -> None:
        self._columns, self._labels = columns, set[str]()
        self._sums, self._largest, self._n_nonzero = np.zeros((3, len(columns)))

    def survey(self, batch: Any) -> int:
        for i, column in enumerate(self._columns):
            column.survey(batch[i])
            x = np.nan_to_num(column.numbers(batch[i])).clip(-1e290, 1e290)
            self._sums[i], self._largest[i] = self._sums[i] + x.sum(), np.abs(x).max(initial=self._largest[i])
            self._n_nonzero[i] += np.count_nonzero(x)
            self._labels |= set() if len(x) else _labels(batch[i])
        return len(batch)

    def are_in(self, row: Any, file: object) -> bool:
        """A label such as "average" may be a category, if rows above have it too."""
        values = np.array([[*column.numbers(row[i]), np.nan][0] for i, column in enumerate(self._columns)])
        is_sum = np.isclose(values, self._sums, rtol=1e-3, atol=0) & (self._n_nonzero > 0)
        is_no_chance = (is_sum & (np.abs(values) > self._largest) & (self._n_nonzero > 5)).any()
        labels = set.union(*map(_labels, row.columns)) - self._labels if self._n_nonzero.any() else ()
        for label in sorted(label for label in self._labels if "total" in label.lower())[:1]:
            warn(f"{file} has rows of {label!r}, which count as observations.")
        if (labels and is_sum.any()) or (is_no_chance and 2 * is_sum.sum() >= np.isfinite(values).sum()):
            warn(f"The last row of {file} holds totals, and is left out.")
            return True
        for label in labels:
            raise BigmixError(
                f"The last row of {file} says {label!r}, but is no total of the rest. Delete or rename it."
            )
        return False
