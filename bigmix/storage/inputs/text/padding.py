"""Telling the spaces that lay out a file from those that belong to its cells."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.kernels.memory import Integers
from bigmix.storage.inputs.text.rows import TextRows


def _lengths(cells: pa.Array) -> Integers:
    return pc.utf8_length(cells).to_numpy()


class _Padding:
    """The least and the greatest of each measure of one column's unquoted cells.

    The measures are a cell's width, its spaces before and after its text, and where in the line that text starts and
    ends.
    """

    def __init__(self) -> None:
        self._extremes: dict[str, set[int]] = defaultdict(set)

    def survey(self, cells: pa.Array, offsets: Integers) -> None:
        """Measure a batch of cells, which begin at `offsets` in their lines."""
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
        """Whether the spaces only align the column, so that trimming them loses nothing."""
        varying = {name for name, extremes in self._extremes.items() if len(extremes) > 1}
        if "after" in varying:  # The cells must then be aligned left, in a fixed width.
            return "before" not in varying and "width" not in varying
        return any(measure not in varying for measure in ("before", "width", "start", "end"))


def columns_keeping_spaces(batches: Iterable[TextRows], names: Collection[str]) -> set[str]:
    """Find the columns among `names` whose unquoted cells have spaces that no alignment explains."""
    paddings = {name: _Padding() for name in names}
    for rows in batches:
        offsets = np.zeros(len(rows), np.int64)
        for name, written in rows.written.items():
            if name in paddings:
                is_bare = rows.columns[name].is_valid().to_numpy(zero_copy_only=False) & ~written.is_quoted
                paddings[name].survey(written.cells.filter(is_bare), offsets[is_bare])
            offsets += _lengths(written.cells)
    return {name for name, padding in paddings.items() if not padding.is_layout}


def as_spelled(rows: TextRows, name: str, keeps_bare_spaces: bool) -> pa.Array:
    """Give a column's cells with the spaces that belong to them, and null where a cell is empty.

    Spaces within quotes always belong to the cell. Others do if the column `keeps_bare_spaces`.
    """
    trimmed = rows.columns[name]
    written = rows.written[name]
    keeps_spaces = written.is_quoted
    if keeps_bare_spaces:
        keeps_spaces = keeps_spaces | trimmed.is_valid().to_numpy(zero_copy_only=False)
    if not keeps_spaces.any():
        return trimmed
    return pc.if_else(pc.and_(keeps_spaces, pc.not_equal(written.cells, "")), written.cells, trimmed)
