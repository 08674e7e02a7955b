"""Consecutive slabs in temporary files, from which blocks that span all their steps are cut."""

import tempfile
import threading
from collections.abc import Sequence

import numpy as np

from bigmix.blocks.blocks import Block
from bigmix.blocks.reading import Region
from bigmix.blocks.scratch import temporary_folder
from bigmix.kernels.memory import Array


class Spool:
    """A temporary file for each column of a region, which several threads may write and read at once.

    The files have no names, so a killed process leaves nothing behind.
    """

    def __init__(self, region: Region, dtypes: Sequence[np.dtype]) -> None:
        self._region = region
        self._dtypes = dtypes
        self._lock = threading.Lock()
        self._files = [tempfile.TemporaryFile(dir=temporary_folder()) for _ in dtypes]  # noqa: SIM115

    def close(self) -> None:
        for file in self._files:
            file.close()

    def add(self, slab: Block) -> None:
        """Write a slab at its place. Time comes first in the files, so that a slab is one run of bytes."""
        columns = (*slab.arrays, *slab.extras.values())
        first_step = slab.corner[-1] - self._region[-1].start
        for file, dtype, column in zip(self._files, self._dtypes, columns, strict=True):
            by_step = np.ascontiguousarray(np.moveaxis(column, -2, 0), dtype)
            with self._lock:
                file.seek(first_step * by_step[0].nbytes)
                file.write(by_step.data)
                file.flush()

        # These are the same for every slab, and `part` needs them.
        self._widths = [column.shape[-1] for column in columns]
        self._side_columns = list(slab.extras)
        self._places = slab.places

    def part(self, region: Region) -> Block:
        """Cut out one block, once the slabs have been added.

        The files are mapped anew for each block, so that its pages stop counting as the process's memory when it goes.
        """
        *other_lengths, n_steps = (span.stop - span.start for span in self._region)
        columns: list[Array] = []
        for file, dtype, width in zip(self._files, self._dtypes, self._widths, strict=True):
            by_step = np.memmap(file, dtype, "r", shape=(n_steps, *other_lengths, width))
            columns.append(np.moveaxis(np.asarray(by_step), 0, -2))
        return Block.of(columns, self._side_columns, self._region, self._places).part(region)
