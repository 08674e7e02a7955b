"""Units are compared between a model and its data, and between files."""

import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from bigmix.data.units import are_one_unit
from bigmix.storage.inputs.opening import open_input
from tests.builders import THE_FIT


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        ("m", "metres", True),
        ("m s-1", "m/s", True),
        ("degrees C", "degC", True),
        ("kg kg-1", "g/g", True),
        ("kg kg**-1", "1", True),
        ("m3 m-3", "L/L", True),
        ("ppmv", "umol mol-1", True),
        ("1e-3 kg/kg", "g kg-1", True),
        ("m", "km", False),
        ("kg kg-1", "mol mol-1", False),
        ("g/kg", "mmol/mol", False),
        ("m3/m3", "kg/kg", False),
        ("ppmv", "mg kg-1", False),
        ("kg kg-1 s-1", "mol mol-1 s-1", False),
        ("apples", "pears", False),
    ],
)
def test_spellings(first, second, are_one):
    assert are_one_unit(first, second) == are_one_unit(second, first) == are_one


def profiles(rng, depth_units, first_day=0, units="K"):
    coords = {"day": first_day + np.arange(20), "depth": ("depth", [1.0, 2.0], {"units": depth_units})}
    return xr.Dataset({"t": (("day", "depth"), rng.normal(size=(20, 2)), {"units": units})}, coords)


@pytest.mark.parametrize("feature_dim", ["depth", ["depth", "side"]])
def test_a_stored_model_knows_the_units_of_its_feature_coordinate(rng, tmp_path, feature_dim):
    def data(units):
        return profiles(rng, units).expand_dims(side=[0])

    bm.save(bm.fit_mixture(data("m"), 1, feature_dim=feature_dim).model, tmp_path / "m.nc")
    model = bm.load(tmp_path / "m.nc")
    assert np.isfinite(bm.log_likelihood(model, data("metres")))
    with pytest.raises(bm.BigmixError, match="'depth' has units 'km'"):
        bm.log_likelihood(model, data("km"))


def test_files_must_agree_in_the_units_of_a_coordinate(rng, command):
    profiles(rng, "m").to_netcdf("1.nc")
    profiles(rng, "metres", 20, "kelvin").to_netcdf("2.nc")
    data = open_input("?.nc")
    assert (data.t.units, data.depth.units) == ("K", "m")
    profiles(rng, "km", 40).to_netcdf("3.nc")
    code, _, err = command(f"{THE_FIT} ?.nc --feature-dim depth")
    assert (code, "'depth' in different units" in err) == (2, True)


def test_files_must_agree_only_in_the_variables_in_use(rng, command):
    for number, units in enumerate(["K", "degC"]):
        data = profiles(rng, "m", 20 * number, units)
        data.assign(other=data.t.drop_attrs(), id=data.day.astype("i4")).to_netcdf(f"{number}.nc")
    assert open_input("[01].nc").id.dtype == "i4"
    assert command(f"{THE_FIT} [01].nc --variables other")[0] == 0
    code, _, err = command(f"{THE_FIT} [01].nc --variables t")
    assert (code, "'t' in different units" in err) == (2, True), err


def test_features_without_names_are_not_matched_to_a_store_by_chance(rng, tmp_path):
    values = rng.normal([0, 50], size=(30, 2))
    model = bm.fit_mixture(values, 1).model
    xr.Dataset({"z": ("row", values[:, 0]), "a": ("row", values[:, 1])}).to_zarr(tmp_path / "in.zarr")
    store = xr.open_zarr(tmp_path / "in.zarr")
    for data in (store, store.compute(), store * 1, bm.open_data(tmp_path / "in.zarr", na_values=-1)):
        with pytest.raises(bm.BigmixError, match="order"):
            bm.log_likelihood(model, data)
    assert bm.log_likelihood(model, store, variables=["z", "a"]) == pytest.approx(bm.log_likelihood(model, values))
