"""A linear map of a tile."""

from bigmix.kernels.compiler import kernel
from bigmix.kernels.loads import load_wide, store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import WIDE, fill_wide, fma


@kernel
def project(tile: Floats, offsets: Floats, matrix: Floats, out: Floats) -> None:
    """out = matrix @ (tile - offsets)."""
    for column in range(0, tile.shape[1], WIDE):
        for i in range(0, len(matrix), 2):
            j, a, b = min(i + 1, len(matrix) - 1), fill_wide(0.0), fill_wide(0.0)
            for feature in range(tile.shape[0]):
                x = load_wide(tile, feature, column) - offsets[feature]
                a, b = fma(x, matrix[i, feature], a), fma(x, matrix[j, feature], b)
            store(out, i, column, a)
            store(out, j, column, b)
