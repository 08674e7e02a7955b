"""What `bigmix simulate` draws from, and leaves blank."""

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.emissions import Gaussian
from bigmix.models import Mixture


def random_mixture(n_components: int, n_features: int, seed: int) -> Mixture:
    """Make a mixture of tilted Gaussians with about unit variance, whose means lie a few units apart."""
    rng = np.random.default_rng(seed)
    tilts = rng.normal(size=(n_components, n_features, n_features)) / (2 * n_features)
    roots = np.eye(n_features) + tilts
    means = rng.normal(scale=3, size=(n_components, n_features))
    weights = rng.dirichlet(np.full(n_components, 5.0))
    return Mixture(weights, Gaussian(means, roots @ roots.swapaxes(1, 2)))


def with_blank_cells(data: xr.Dataset, share: float, seed: int) -> xr.Dataset:
    """Mask the same cells at every time, as land does."""
    labels = data["true_label"]
    cells = labels
    if labels.ndim > 1:
        cells = labels.isel(time=0, drop=True, missing_dims="ignore")

    uniforms = da.random.default_rng(seed).random(cells.shape, chunks=cells.chunks)
    is_kept = xr.DataArray(uniforms >= share, dims=cells.dims)
    masked_labels = labels.where(is_kept, -1).variable
    return data.drop_vars("true_label").where(is_kept).assign_coords(true_label=masked_labels)
