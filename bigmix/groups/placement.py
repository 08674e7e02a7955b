"""Finding each group's model among batches of several forms."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Floats, Integers

NO_MODEL = -1


class Share(NamedTuple):
    """The columns of a tile whose groups have their models in one batch."""

    batch: int
    """The batch's position among the batches."""
    columns: Integers
    positions: Integers
    """For each of those columns, the position of its model in the batch."""


class Placement(NamedTuple):
    """Where each group's model lies among some batches."""

    batch: Integers
    """The position of its batch, or `NO_MODEL`."""
    position: Integers
    n_batches: int

    def shares(self, numbers: Floats) -> Iterator[Share]:
        """Share out the columns of a tile, given each one's group. A column whose group is NaN goes to no batch."""
        has_group = ~np.isnan(numbers)
        whole_numbers = np.nan_to_num(numbers).astype(np.int64)
        batch_of_column = self.batch[whole_numbers]
        for i in range(self.n_batches):
            columns = np.flatnonzero((batch_of_column == i) & has_group)
            if len(columns):
                yield Share(i, columns, self.position[whole_numbers[columns]])


def corner(shape: Sequence[int]) -> tuple[slice, ...]:
    """Index the place of a smaller model's array within one of the largest size."""
    return tuple(slice(size) for size in shape)
