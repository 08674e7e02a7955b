"""What a printed model shows, and what its Dataset calls its parts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import bigmix as bm

FAMILIES = {"x": "gaussian", "old": "bernoulli", "kind": "categorical", "rain": "gamma", "height": "gaussian"}


@pytest.fixture
def survey(rng):
    """Two classes far apart in x, of which the upper never gave its age, kind or height."""
    is_upper = np.arange(400) % 3 == 0
    table = pd.DataFrame({"x": rng.normal(20.0 * is_upper), "old": rng.integers(2, size=400).astype(float)})
    table["kind"] = rng.choice(list("abc"), 400)
    table["rain"] = rng.gamma(2, 1 + 4 * is_upper)
    table["height"] = rng.normal(170, 5, 400)
    table.loc[is_upper, ["old", "kind", "height"]] = np.nan
    return table


@pytest.mark.parametrize(
    ("emission", "heading", "expected"),
    [
        (bm.Gaussian([[0], [0]], [1, 9], "spherical"), "sd", [1, 3]),
        (bm.StudentT([[0], [0]], [1, 9], 2, "spherical"), "scale", [1, 3]),
        (bm.Gamma([[1], [1]], [[0.5], [2]]), "sd", [0.5, 2]),
        (bm.NegativeBinomial([[2], [2]], [[2], [4 / 7]]), "sd", [2, 3]),
    ],
)
def test_classes_that_differ_only_in_spread_are_printed_so(emission, heading, expected):
    model = bm.Mixture([0.5, 0.5], emission)
    np.testing.assert_allclose(model.table()[f"{heading} feature 0"], expected)
    assert f"{heading} feature 0" in repr(model)


def test_standardised_spreads_are_in_the_units_of_the_data(rng):
    values = rng.normal(5, [0.01, 300], (200, 2))
    table = bm.fit_mixture(values, 1, standardize=True, prior=None).model.table()
    np.testing.assert_allclose(table[["sd feature 0", "sd feature 1"]].iloc[0], values.std(axis=0))


def test_every_feature_and_class_is_printed():
    model = bm.Mixture(np.full(30, 1 / 30), bm.Gaussian(np.arange(1800.0).reshape(30, 60), np.ones(30), "spherical"))
    for text in (repr(model), model._repr_html_()):
        assert "..." not in text
        assert all(f"sd feature {i}" in text for i in range(60))
        assert all(str(mean) in text for mean in range(1800))
    assert max(map(len, repr(model).splitlines())) <= 125


def test_a_map_says_what_it_leaves_out_and_hides_no_other_variable():
    parts = {"sst": bm.Gaussian(np.zeros((1, 1500)), [1], "spherical"), "storms": bm.Poisson([[3]])}
    model = bm.Mixture([1.0], bm.Product(parts))
    assert "Only the first 6 of the 1,500 features of sst are shown" in repr(model)
    assert "mean storms" in repr(model)
    assert model.table().shape == (1, 3002)


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_class_with_no_value_of_a_feature_shows_none(survey, fit, tmp_path):
    bm.save(fit(survey, 2, family=FAMILIES, n_init=2), tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    for model in (loaded, loaded.take(np.array([1, 0]))):
        table = model.table()
        upper = table["mean x"].idxmax()
        blank = ["mean old", "P(kind=a)", "P(kind=b)", "P(kind=c)", "mean height", "sd height"]
        assert table.columns[table.loc[upper].isna()].tolist() == blank
        assert table.loc[1 - upper].notna().all()
        assert f"{upper} had no recorded value of 'old', 'kind', 'height'" in repr(model)
        assert len(bm.plot.components(model, features=["x", "height"], ax=Figure().subplots()).patches) == 1


def test_a_gamma_shows_its_zeros_only_if_it_has_some(survey):
    assert "P(rain=0)" not in bm.fit_mixture(survey[["rain"]], 2, family="gamma").model.table()
    survey.loc[0, "rain"] = 0
    assert "P(rain=0)" in bm.fit_mixture(survey[["rain"]], 2, family="gamma").model.table()


def test_parts_are_named_by_their_variables_but_numbered_in_the_file(survey, command, tmp_path):
    survey.ffill().dropna().to_csv(tmp_path / "survey.csv", index=False)
    families = ",".join(f"{name}={family}" for name, family in FAMILIES.items())
    code, _, error = command(
        f"fit mixture {tmp_path}/survey.csv -k 2 --family {families} --standard-errors -o {tmp_path}/m.nc"
    )
    assert code == 0, error

    parameters = bm.load(tmp_path / "m.nc").to_dataset()
    assert parameters["kind_probabilities"].sel(kind_category="b").shape == (2,)
    assert {"parts0_means", "standard_error_parts0_means"} <= set(xr.load_dataset(tmp_path / "m.nc", engine="scipy"))
    assert "rain_means[0, rain]" in command(f"info {tmp_path}/m.nc")[1]

    assert command(f"report {tmp_path}/m.nc -o {tmp_path}/report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "parts0_" not in page
    assert "kind: its distribution by component" in page


def test_groups_name_their_parts_too(survey):
    table = survey[["x", "rain"]].assign(site=np.arange(400) % 2)
    models = bm.fit_mixture(table, 1, family={"x": "gaussian", "rain": "gamma"}, by="site").model
    assert models.to_dataset()["rain_means"].dims == ("site", "component", "rain_feature")


def test_parts_whose_names_would_clash_stay_numbered():
    parts = {"rain": bm.Gamma([[1]], [[1]], [[0.5]]), "rain_zero": bm.Bernoulli([[0.5]])}
    assert "parts1_probabilities" in bm.Mixture([1.0], bm.Product(parts)).to_dataset()
