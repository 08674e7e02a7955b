"""Telling the spaces that lay out a file from those that belong to its cells."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.kernels.memory import Integers
from bigmix.storage.inputs.text.rows import Rows


def _lengths(cells: pa.Array) -> Integers:
    return pc.utf8_length(cells).to_numpy()


class _Padding:
    """Of the unquoted cells of one column: the least and the greatest of each of their measures."""

    def __init__(self) -> None:
        self._extremes: dict[str, set[int]] = defaultdict(set)

    def survey(self, cells: pa.Array, offsets: Integers) -> None:
        """`offsets` are where the cells begin in their lines."""
        if not len(cells):
            return
        width = _lengths(cells)
        before = width - _lengths(pc.utf8_ltrim_whitespace(cells))
        after = width - _lengths(pc.utf8_rtrim_whitespace(cells))
        start = offsets + before
        end = offsets + width - after
        measures = {"width": width, "before": before, "after": after, "start": start, "end": end}
        for name, values in measures.items():
            self._extremes[name] |= {int(values.min()), int(values.max())}

    @property
    def is_layout(self) -> bool:
        """Whether the padding follows from the rest of the line, so that it cannot tell two cells apart."""
        varying = {name for name, extremes in self._extremes.items() if len(extremes) > 1}
        if "after" in varying:
            return not varying & {"before", "width"}
        return not varying >= {"before", "width", "start", "end"}


def columns_with_own_spaces(batches: Iterable[Rows], names: Collection[str]) -> set[str]:
    """Those among `names` whose unquoted cells have spaces that no alignment explains."""
    paddings = {name: _Padding() for name in names}
    for rows in batches:
        offsets = np.zeros(len(rows), np.int64)
        for name, written in rows.written.items():
            if name in paddings:
                is_bare = rows.columns[name].is_valid().to_numpy(zero_copy_only=False) & ~written.is_quoted
                paddings[name].survey(written.cells.filter(is_bare), offsets[is_bare])
            offsets += _lengths(written.cells)
    return {name for name, padding in paddings.items() if not padding.is_layout}


def as_spelled(rows: Rows, name: str, has_own_spaces: bool) -> pa.Array:
    """A column's cells with the spaces that belong to them; null where a cell is empty."""
    trimmed = rows.columns[name]
    written = rows.written[name]
    keeps_spaces = written.is_quoted
    if has_own_spaces:
        keeps_spaces = keeps_spaces | trimmed.is_valid().to_numpy(zero_copy_only=False)
    if not keeps_spaces.any():
        return trimmed
    return pc.if_else(pc.and_(keeps_spaces, pc.not_equal(written.cells, "")), written.cells, trimmed)
