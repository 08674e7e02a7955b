import matplotlib.figure
import numpy as np
import pytest
import xarray as xr
from sklearn.decomposition import PCA

import bigmix as bm
from bigmix.blocks import moments
from bigmix.fitting import reduction
from tests.builders import blocks_of

MAP = ["lat", "lon"]


def regimes(rng, n=200, shape=(6, 8)):
    """Two patterns, three more directions of noise, and land in one corner."""
    patterns, which = rng.normal(size=(5, *shape)), np.arange(n) // 10 % 2
    values = 280 + 4 * patterns[which] + np.tensordot(rng.normal(size=(n, 3)) * [2, 1.5, 1], patterns[2:], 1)
    values += rng.normal(size=values.shape) / 10
    values[:, :2, :3] = np.nan
    coords = {"time": np.arange(n), "lat": np.linspace(60, 10, shape[0], dtype="f4"), "lon": np.arange(shape[1]) * 5}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"}), which


def peers_log_density(model, data, n_axes):
    """scikit-learn's PCA of the ocean, and its mixture at our parameters."""
    x = data.values.reshape(len(data), -1).astype(float)
    x = x[:, ~np.isnan(x).all(axis=0)]
    pca = PCA(n_axes, svd_solver="full").fit(x)
    inner = bm.to_sklearn(bm.Mixture(model.weights, model.emission.reduced))
    ours = model.parameters.axes.values.reshape(n_axes, -1)
    signs = np.sign((ours[:, ~np.isnan(ours[0])] * pca.components_).sum(axis=1))
    return inner.score_samples(pca.transform(x) * signs)


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
@pytest.mark.parametrize("options", [{"pca": 4}, {"covariance_type": "diag"}])
def test_means_come_back_as_maps(rng, tmp_path, fit, options):
    data, which = regimes(rng)
    bm.save(fit(data.chunk(time=70, lon=3), 2, feature_dim=MAP, **options), tmp_path / "model.nc")
    model = bm.load(tmp_path / "model.nc")
    label, means = model.predict(data), model.parameters.means
    assert (label == (which ^ label[0])).all()
    expected = data.groupby(data.time.copy(data=label).rename(model.class_dim)).mean()
    xr.testing.assert_allclose(means, expected, atol=0.05, rtol=0)
    assert means.attrs["units"] == "K"
    turned = data.transpose("lon", "time", "lat").isel(lat=slice(None, None, -1)).fillna(0)
    np.testing.assert_allclose(model.score_samples(turned), model.score_samples(data))
    with pytest.raises(bm.BigmixError, match="lon|sst"):
        bm.score(model, data.assign_coords(lon=data.lon + 1))


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("pca", [4, 0.99])
def test_the_likelihood_is_scikit_learns(rng, monkeypatch, is_wide, pca):
    for module in (moments, reduction) if is_wide else ():
        monkeypatch.setattr(module, "WIDE", 20)
    data, _ = regimes(rng)
    with blocks_of(20_000):
        fit = bm.fit_mixture(data.chunk(time=50), 2, feature_dim=MAP, pca=pca)
    expected = peers_log_density(fit.model, data, 4)
    np.testing.assert_allclose(fit.model.score_samples(data), expected, atol=1e-6)
    assert fit.log_likelihood == pytest.approx(expected.sum())


def test_weather_regimes(real_data):
    data = xr.load_dataset(real_data / "sst_ndjfm_anom.nc").sst
    fit = bm.fit_mixture(data, 2, feature_dim=["latitude", "longitude"], pca=4)
    assert fit.log_likelihood == pytest.approx(peers_log_density(fit.model, data, 4).sum(), rel=1e-9)
    assert (fit.model.parameters.means.isnull() == data.isnull().all("time")).all()
    assert fit.model.parameters.means.notnull().sum() == 2 * 450


@pytest.mark.slow
def test_more_cells_than_the_limit_on_features(rng, tmp_path, summary):
    data, which = regimes(rng, 60, (120, 150))
    data[3, 50:60] = np.nan
    data.astype("f4").chunk(time=20).to_dataset().to_zarr("in.zarr")
    with pytest.raises(bm.BigmixError, match="give pca"):
        bm.fit_mixture(data, 2, feature_dim=MAP)
    summary("fit mixture in.zarr -k 2 --feature-dim lat,lon --pca 4 -o model.nc")
    summary("score model.nc in.zarr -o out.zarr")
    label = xr.open_zarr("out.zarr").label.values
    assert (label == (which ^ label[0])).all()
    assert "components" in summary("report model.nc out.zarr --input in.zarr -o out.html")["plots"]
    assert (tmp_path / "out.html").stat().st_size < 2e6


def test_results_on_features_are_maps_too(rng):
    data, _ = regimes(rng)
    model, holed = bm.fit_hmm(data, 2, feature_dim=MAP, pca=4).model, data.copy()
    holed[5, 4, 4] = np.nan
    xr.testing.assert_allclose(bm.impute(model, holed), data, atol=0.5)
    ahead, drawn = bm.forecast(model, data, 2).expected_sst, bm.sample(model, 5).sst
    for each in (ahead, drawn):
        assert each.dims[1:] == ("lat", "lon")
        assert (each.isnull() == data.isnull().all("time")).all()


def test_profiles_keep_their_coordinates_and_units(rng):
    values = rng.normal(size=(2, 100, 3)) * [[[1]], [[0.01]]] + [20, 10, 5]
    data = xr.Dataset(
        {"temp": (("p", "depth"), values[0]), "salt": (("p", "depth"), values[1])}, {"depth": [0.5, 10, 50]}
    )
    found = bm.fit_mixture(data, 1, feature_dim="depth", standardize=True).model.parameters
    for name in data:
        xr.testing.assert_allclose(found[f"means_{name}"].isel(component=0, drop=True), data[name].mean("p"))
    single = bm.fit_mixture(data.temp, 1, feature_dim="depth").model.parameters
    np.testing.assert_allclose(
        single.covariances.transpose(..., "depth", "other_depth")[0], np.cov(values[0].T, bias=True), atol=1e-5
    )


def test_the_plot_draws_a_map_for_each_mean(rng):
    model = bm.fit_mixture(regimes(rng)[0], 3, feature_dim=MAP, pca=4).model
    ax = bm.plot.components(model, ax=matplotlib.figure.Figure().subplots())
    for panel, mean in zip(ax.child_axes[:3], model.parameters.means, strict=True):
        np.testing.assert_array_equal(panel.collections[0].get_array().filled(np.nan), mean)
