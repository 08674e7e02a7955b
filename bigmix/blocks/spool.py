"""Consecutive slabs in one temporary file, from which blocks that span all their steps are cut."""

import tempfile
import threading
from collections.abc import Sequence

import numpy as np

from bigmix.blocks.blocks import Block
from bigmix.blocks.reading import Region
from bigmix.blocks.scratch import temporary_folder
from bigmix.kernels.memory import Array


class Spool:
    """Threads may add and take at once. The files have no name, so even a kill leaves nothing."""

    def __init__(self, region: Region, dtypes: Sequence[np.dtype]) -> None:
        self._region, self._dtypes, self._lock = region, dtypes, threading.Lock()
        self._files = [tempfile.TemporaryFile(dir=temporary_folder()) for _ in dtypes]  # noqa: SIM115

    def close(self) -> None:
        for file in self._files:
            file.close()

    def add(self, slab: Block) -> None:
        columns, first = (*slab.arrays, *slab.extras.values()), slab.origin[-1] - self._region[-1].start
        for file, dtype, column in zip(self._files, self._dtypes, columns, strict=True):
            by_step = np.ascontiguousarray(np.moveaxis(column, -2, 0), dtype)
            with self._lock:
                file.seek(first * by_step[0].nbytes)
                file.write(by_step.data)
                file.flush()
        self._widths, self._names, self._places = [each.shape[-1] for each in columns], list(slab.extras), slab.places

    def part(self, region: Region) -> Block:
        """It has a mapping of its own, so that its pages stop counting as the process's memory when it goes."""
        *others, steps = (span.stop - span.start for span in self._region)
        columns: list[Array] = [
            np.moveaxis(np.asarray(np.memmap(file, dtype, "r", shape=(steps, *others, width))), 0, -2)
            for file, dtype, width in zip(self._files, self._dtypes, self._widths, strict=True)
        ]
        return Block.of(columns, self._names, self._region, self._places).part(region)
