"""Missing values of one block, filled from its responsibilities."""

import numpy as np

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.optional import estimates_of
from bigmix.emissions.side_columns import blank_skipped
from bigmix.kernels.memory import Floats
from bigmix.posterior.rows import Rows, tile_rows


def imputed(emission: Emission, rows: Rows, responsibility: Floats) -> Floats:
    """(rows, features). A row with no responsibilities, or without its covariates, keeps its gaps."""
    result, width = np.empty((rows.n_rows, rows.n_features)), tile_rows(rows.n_features + emission.n_components)
    for start in range(0, rows.n_rows, width):
        index = np.arange(start, min(start + width, rows.n_rows))
        values, n = rows.gather(index), len(index)
        weights = np.zeros((emission.n_components, values.shape[1]))
        weights[:, :n] = responsibility[index].T
        is_filled = np.isnan(values) & ~np.isnan(weights[0])
        if is_filled.any():
            tile = Tile(values, index, True, extras=rows.extras_of(index))
            blank_skipped(estimates := np.array(estimates_of(emission, tile, np.nan_to_num(weights))), tile.extras)
            values = np.where(is_filled, estimates, values)
        result[index] = values[:, :n].T
    return result
