"""Each way to the axes of many features agrees with a singular value decomposition, and sees through gaps."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles

import bigmix as bm
from bigmix.blocks import moments
from bigmix.fitting import reduction


@pytest.fixture(params=["rows", "matrix", "products"])
def way(request, monkeypatch):
    if request.param != "rows":
        monkeypatch.setattr(reduction, "MOST_GATHERED", 0)
    for module in (moments, reduction) if request.param == "products" else ():
        monkeypatch.setattr(module, "WIDE", 20)


def field(rng, n_rows=150, n_cells=600):
    """A strong factor that all cells share, a weak pattern, and noise."""
    loadings = np.array([np.full(n_cells, 4.0), 0.5 * rng.normal(size=n_cells)])
    return rng.normal(size=n_cells) + rng.normal(size=(n_rows, 2)) @ loadings + rng.normal(size=(n_rows, n_cells))


def projection(x, pca=2, **keywords):
    return bm.fit_mixture(x, 1, pca=pca, n_init=1, **keywords).model.emission


@pytest.mark.parametrize("pca", [2, 0.97])
def test_complete_rows_give_the_singular_vectors(rng, way, pca):
    x = field(rng)
    weights = rng.integers(1, 4, len(x))
    repeated = x.repeat(weights, axis=0)
    _, singular, axes = np.linalg.svd(repeated - repeated.mean(axis=0), full_matrices=False)
    variances = singular**2 / len(repeated)
    n_axes = pca if pca > 1 else np.searchsorted(variances.cumsum(), pca * variances.sum()) + 1

    fitted = projection(x, pca, sample_weight=weights)
    assert_allclose(fitted.variances, [*variances[:n_axes], variances[n_axes:].sum() / (600 - n_axes)], rtol=1e-6)
    assert_allclose(np.abs(np.vecdot(fitted.principal_axes[0][:2], axes[:2])), 1)


@pytest.mark.parametrize("gaps", ["block", "swaths", "clouds"])
def test_gaps_make_no_axis_of_their_own(rng, way, gaps):
    x = field(rng)
    rows, cells = np.indices(x.shape)
    is_gap = {
        "block": (rows % 4 > 0) & (cells > 250),
        "swaths": (cells + 37 * rows) % 600 > 250,
        "clouds": (x.mean(axis=1, keepdims=True) > 0) & (cells < 300),
    }[gaps]
    with_gaps = np.where(is_gap, np.nan, x)
    with_gaps[7] = np.nan

    whole = projection(x)
    fitted = projection(with_gaps)
    assert subspace_angles(whole.principal_axes[0].T, fitted.principal_axes[0].T).max() < 0.4
    assert_allclose(fitted.variances, whole.variances, rtol=0.2)
    assert np.abs(fitted.offsets - whole.offsets).mean() < 0.2


def test_chunks_change_no_axis(rng):
    x = field(rng)
    x[::3, :200] = np.nan
    assert_allclose(projection(da.from_array(x, chunks=(40, 600))).axes, projection(x).axes, atol=1e-9)
