import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bigmix as bm
from tests.builders import blocks_of, draw, random_gaussian, random_mixture, uniform_mixture


def test_pca_by_variable_equals_scikit_learn_before_the_fit(rng, tmp_path):
    values = {
        name: draw(uniform_mixture(random_gaussian(rng, 2, 6)), 500).values * 10**i + 1e4 for i, name in enumerate("ts")
    }
    data = xr.Dataset({name: (("cast", "depth"), x) for name, x in values.items()})
    with blocks_of(20_000):
        fit = bm.fit_mixture(data.chunk(cast=150), 2, feature_dim="depth", standardize=True, pca={"t": 3, "s": 2})
    steps = [make_pipeline(StandardScaler(), PCA(n)).fit(x) for n, x in zip((3, 2), values.values(), strict=True)]
    reduced = np.hstack([step.transform(x) for step, x in zip(steps, values.values(), strict=True)])
    inner = bm.Mixture(fit.model.weights, fit.model.emission.reduced)
    bm.save(fit, tmp_path / "model.nc")
    assert_allclose(bm.score(bm.load(tmp_path / "model.nc"), data).log_density, bm.score(inner, reduced).log_density)
    assert_allclose(fit.model.emission.expected_values[:, :6], steps[0].inverse_transform(inner.emission.means[:, :3]))
    data["t"][:50, 4:] = data["s"][40:60] = np.nan
    assert bm.score(fit.model, data).log_density.notnull().all()


def test_standardising_moves_the_density_by_the_scales(rng):
    table = pd.DataFrame(draw(random_mixture(rng, 2, 2, spread=5), 400).values * [1, 1e3]).mask(
        rng.random((400, 2)) < 0.1
    )
    shift = (np.log(table.std(ddof=0)) * table.count()).sum()
    assert bm.fit_mixture(table, 2, standardize=True).log_likelihood - shift == pytest.approx(
        bm.fit_mixture(table, 2).log_likelihood
    )
