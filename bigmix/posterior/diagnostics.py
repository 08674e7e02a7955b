"""How well each observation suits the model, on scales that are the same for every model."""

from collections.abc import Sequence

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Tile
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.rows import Rows

_VALUES_AT_ONCE = 2**20


def normal_quantiles(emission: Emission, tile: Tile, some: Integers, weights: Floats) -> Floats:
    """Of some columns, under the classes' `weights` (classes, some). Each comes from its nearer tail."""
    values, extras = tile.values[:, some], {name: each[:, some] for name, each in tile.extras.items()}
    tails = emission.distribution_of(Tile(np.nan_to_num(values), tile.rows[some], extras=extras))
    below, above = (np.einsum("kn,kdn->dn", weights, each) for each in tails)
    sizes = -scipy.special.ndtri(np.minimum(below, above).clip(1e-320, 0.5))
    return np.where(np.isnan(values), np.nan, np.where(below < above, -sizes, sizes))


def diagnostics(
    emission: Emission, rows: Rows, names: Sequence[str], posterior: Floats, prior: Floats
) -> dict[str, Array]:
    """Given each row's classes with and without its own observation, (rows, classes)."""
    shapes = {"p_value": (rows.n_rows,), "residual": (rows.n_rows, rows.n_features)}
    results = {name: np.full(shape, np.nan) for name, shape in shapes.items() if name in names}
    for tile in rows.tiles(emission):
        if "p_value" in results:  # A row of zero likelihood has no posterior, and gets zero. Later steps have no prior.
            tails = emission.tail_probabilities(tile)[:, : len(tile.rows)]
            results["p_value"][tile.rows] = np.minimum(np.nansum(tails * posterior[tile.rows].T, axis=0), 1.0)
        n_parts = tile.values.size * emission.n_components // _VALUES_AT_ONCE + 1
        for some in np.array_split(np.arange(len(tile.rows)), n_parts) if "residual" in results else ():
            results["residual"][tile.rows[some]] = normal_quantiles(emission, tile, some, prior[tile.rows[some]].T).T
    if "p_value" in results:
        results["p_value"][np.isnan(prior[:, 0])] = np.nan
    return results
