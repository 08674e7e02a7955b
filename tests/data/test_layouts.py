import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import draw, random_mixture


@pytest.fixture
def profiles(rng):
    values = draw(random_mixture(rng, 2, 3), {"time": 20, "lat": 15}).values
    coords = {
        "time": xr.date_range("2020", periods=20),
        "depth": np.float32([0.1, 5, 10]),
        "zone": ("lat", list("abc") * 5),
    }
    return xr.DataArray(values, coords, ("time", "lat", "depth"), "temp", {"units": "K"})


@pytest.fixture
def model(profiles):
    return bm.fit_mixture(profiles, 2, feature_dim="depth").model


def test_results_keep_coordinates_and_have_their_own_attributes(model, profiles):
    scores = bm.score(model, profiles)
    assert list(scores.data_vars) == ["log_density", "responsibility", "label"]
    assert set(scores.coords) == {"time", "zone", "component"}
    assert scores.responsibility.dims == ("time", "lat", "component")
    assert "units" not in scores.log_density.attrs


@pytest.mark.parametrize(
    "variant",
    [
        lambda a: a.isel(depth=[2, 0, 1]).chunk(depth=1),
        lambda a: a.assign_coords(depth=[0.1, 5, 10]),
        lambda a: a.assign_coords(depth=a.depth.astype(float)),
        lambda a: a.rename(None),
        lambda a: a.drop_vars("depth"),
        lambda a: a.to_dataset().assign(other=a * 2, crs=0),
        lambda a: a.values,
    ],
)
def test_features_match_by_name_and_coordinate(model, profiles, variant):
    np.testing.assert_array_equal(bm.score(model, variant(profiles)).log_density, bm.score(model, profiles).log_density)


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        (lambda a: a.rename("salt"), r"lacks the model's features 'temp\[0.1\]'"),
        (lambda a: a.isel(depth=[0, 1]), r"lacks the model's features 'temp\[10.0\]';"),
        (lambda a: a.assign_coords(depth=[0.1, 5, 11]), r"lacks the model's features 'temp\[10.0\]';"),
        (lambda a: a.assign_coords(depth=[1, 1, 2]), "repeats '1'"),
        (lambda a: a.assign_attrs(units="degC"), "units 'degC', but the model was fitted in 'K'"),
        (lambda a: a.values[..., :2], "model has 3 features, but the data has 2"),
        (lambda a: a.astype(complex), "complex128 values"),
        (lambda a: "ocean.zarr", "Open a path with bm.open_data"),
    ],
)
def test_other_features_are_refused(model, profiles, variant, message):
    with pytest.raises(bm.BigmixError, match=message):
        bm.score(model, variant(profiles))


def test_variables_and_labels_along_a_dimension_are_the_same_features(rng):
    data = xr.Dataset({name: ("row", rng.normal(size=50) * scale) for name, scale in (("a", 1), ("b", 9))})
    stacked = data[["b", "a"]].to_dataarray("feature")
    for fitted_on in (data, stacked):
        fit = bm.fit_mixture(fitted_on, 1)
        for scored in (data, data[["b", "a"]], stacked):
            assert bm.log_likelihood(fit.model, scored) == pytest.approx(fit.log_likelihood, rel=1e-14)


def test_without_a_feature_dimension_every_value_is_an_observation(profiles):
    assert bm.fit_mixture(profiles, 1).n_observations == profiles.size


def test_layout_faults_are_named(model, profiles):
    with pytest.raises(bm.BigmixError, match="feature_dim='z' is not a dimension"):
        bm.fit_mixture(profiles, 1, feature_dim="z")
    with pytest.raises(bm.BigmixError, match="must share their dimensions"):
        bm.fit_mixture(profiles.to_dataset().assign(crs=0), 1)
    with pytest.raises(bm.BigmixError, match="no variable 'salt'"):
        bm.fit_mixture(profiles.to_dataset(), 1, variables=["salt"])
    with pytest.raises(bm.BigmixError, match="no output 'labels'"):
        bm.score(model, profiles, outputs=["labels"])


def test_a_coordinate_with_the_name_of_a_result_is_kept(model, profiles):
    scores = bm.score(model, profiles.rename(zone="label", lat="component"))
    assert scores.input_label.dims == ("input_component",)
    assert scores.responsibility.dims == ("time", "input_component", "component")


def test_samples_have_the_layout_of_the_fit(model):
    data = bm.sample(model, 500)
    assert data.temp.dims == ("observation", "depth")
    assert data.temp.attrs == {"units": "K"}
    scores = bm.score(model, data)
    assert (scores.label == scores.true_label).mean() > 0.9
