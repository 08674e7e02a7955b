"""Gaussians whose parameters differ from column to column."""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import at, store
from bigmix.kernels.memory import Floats, Integers, scratch


@kernel
def grouped_exponents(
    tile: Floats, columns: Integers, owners: Integers, means: Floats, roots: Floats, out: Floats
) -> None:
    """Compute minus half the squared distance of some columns, each from the components of its owner's model.

    `roots` is (models, components, D, D), or has only a diagonal's column.
    A missing value is passed over, which is right only for a diagonal.
    """
    solved = scratch(1, len(tile))
    is_full = roots.shape[3] > 1
    for n in range(len(columns)):
        column, owner = columns[n], np.uint64(owners[n])
        for k in range(np.uint64(means.shape[1])):
            distance = 0.0
            for i in range(np.uint64(len(tile))):
                x = at(tile, i, column) - means[owner, k, i]
                for j in range(i if is_full else np.uint64(0)):
                    x -= roots[owner, k, i, j] * at(solved, 0, j)
                x /= roots[owner, k, i, i if is_full else np.uint64(0)]
                store(solved, 0, i, x)
                distance += x * x if at(tile, i, column) == at(tile, i, column) else 0.0
            store(out, k, n, -0.5 * distance if distance == distance else -np.inf)
