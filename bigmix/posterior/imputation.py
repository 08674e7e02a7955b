"""Missing values of one block, filled from its responsibilities."""

import numpy as np

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.optional import estimates_of
from bigmix.emissions.base.side_columns import blank_skipped
from bigmix.kernels.memory import Floats
from bigmix.posterior.rows import Rows, tile_rows


def imputed(emission: Emission, rows: Rows, responsibility: Floats) -> Floats:
    """The values (rows, features), with posterior means in their gaps.

    A row with no responsibilities, or without its covariates, keeps its gaps.
    """
    result = np.empty((rows.n_rows, rows.n_features))
    width = tile_rows(rows.n_features + emission.n_components)
    for start in range(0, rows.n_rows, width):
        row_numbers = np.arange(start, min(start + width, rows.n_rows))
        values = rows.gather(row_numbers)
        weights = np.zeros((emission.n_components, values.shape[1]))
        weights[:, : len(row_numbers)] = responsibility[row_numbers].T

        is_to_fill = np.isnan(values) & ~np.isnan(weights[0])
        if is_to_fill.any():
            tile = Tile(values, row_numbers, has_gaps=True, extras=rows.extras_of(row_numbers))
            estimates = np.array(estimates_of(emission, tile, np.nan_to_num(weights)))
            blank_skipped(estimates, tile.extras)
            values = np.where(is_to_fill, estimates, values)
        result[row_numbers] = values[:, : len(row_numbers)].T
    return result
