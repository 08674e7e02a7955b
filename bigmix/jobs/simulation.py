"""What `bigmix simulate` draws from, and leaves blank."""

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.emissions import Gaussian
from bigmix.models import Mixture


def random_mixture(n_components: int, n_features: int, seed: int) -> Mixture:
    rng = np.random.default_rng(seed)
    shapes = np.eye(n_features) + rng.normal(size=(n_components, n_features, n_features)) / (2 * n_features)
    emission = Gaussian(rng.normal(scale=3, size=(n_components, n_features)), shapes @ shapes.swapaxes(1, 2))
    return Mixture(rng.dirichlet(np.full(n_components, 5.0)), emission)


def with_blank_cells(data: xr.Dataset, share: float, seed: int) -> xr.Dataset:
    """Mask the same cells at every time, as land does."""
    cells = (
        data["true_label"].isel(time=0, drop=True, missing_dims="ignore")
        if data["true_label"].ndim > 1
        else data["true_label"]
    )
    is_kept = xr.DataArray(
        da.random.default_rng(seed).random(cells.shape, chunks=cells.chunks) >= share, dims=cells.dims
    )
    labels = data["true_label"].where(is_kept, -1).variable
    return data.drop_vars("true_label").where(is_kept).assign_coords(true_label=labels)
