"""Which row comes first, which feature is which, and how long a step is."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import draw, two_states

HMM = two_states()
DAYS = pd.date_range("2024-03-20", periods=60)


@pytest.fixture
def x():
    return draw(HMM, 60).values[:, 0]


def shuffled(table):
    return table.sample(frac=1, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.rename("date"),
        DAYS.tz_localize("Europe/Berlin"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.Index(DAYS.date),
        pd.Index(DAYS.date, "date32[pyarrow]"),
        pd.MultiIndex.from_arrays([["a"] * 60, DAYS.tz_localize("UTC")]),
    ],
)
def test_an_index_of_times_orders_the_rows(x, index, summary):
    table = shuffled(pd.DataFrame({"x": x}, index))
    expected = bm.score(HMM, x).log_density.values
    for data in (table, table.x):
        assert_allclose(bm.score(HMM, data).log_density, shuffled(pd.Series(expected)))
    table.to_parquet("in.parquet")
    bm.save(HMM, "m.nc")
    assert summary("score m.nc in.parquet -o s.zarr")["log_likelihood"] == pytest.approx(expected.sum())
    assert [each.dtype.kind in "mM" for each in xr.open_zarr("s.zarr").coords.values()].count(True) == 1
    assert np.isfinite(bm.log_likelihood(bm.fit_hmm(table, 2).model, pd.DataFrame({"x": x})))


def test_such_an_index_with_sequences_steps_and_repeats(x):
    table = pd.DataFrame({"x": x, "id": np.repeat([1, 2], 30)}, np.tile(DAYS[:30], 2))
    assert bm.log_likelihood(HMM, shuffled(table), sequence="id") == pytest.approx(
        bm.log_likelihood(HMM, x.reshape(2, 30, 1))
    )
    with pytest.raises(bm.BigmixError, match="sequence"):
        bm.log_likelihood(HMM, table[["x"]])
    twice_a_day = pd.DataFrame({"x": x}, DAYS[:30].repeat(2))
    with pytest.raises(bm.BigmixError, match='duplicate.*step="row"'):
        bm.log_likelihood(HMM, twice_a_day)
    assert bm.log_likelihood(HMM, twice_a_day, step="row") == bm.log_likelihood(HMM, x)
    gappy = pd.DataFrame({"x": x}, DAYS).drop(DAYS[5])
    assert bm.log_likelihood(HMM, gappy, step="1D") == pytest.approx(
        bm.log_likelihood(HMM, np.where(np.arange(60) == 5, np.nan, x))
    )
    lazy = dd.from_pandas(shuffled(gappy), 2, sort=False)
    assert bm.log_likelihood(HMM, lazy) == pytest.approx(bm.log_likelihood(HMM, gappy))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2024-03-20", periods=20, tz="Europe/Berlin"), "1D"),
        (pd.date_range("2024-10-06", periods=20, freq="W", tz="America/New_York"), "1W"),
        (pd.date_range("2024-01-01", periods=20, freq="MS", tz="Europe/London"), "1 month"),
        (pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin"), "1h"),
        (pd.bdate_range("2024-03-20", periods=30), "B"),
        (pd.bdate_range("2024-03-20", periods=30, tz="Asia/Tokyo"), pd.offsets.BDay()),
        (pd.date_range("2024-03-20 16:00", periods=30, freq="2B"), "2B"),
    ],
)
def test_steps_of_the_calendar(x, times, step, summary):
    x = x[: len(times)]
    table = pd.DataFrame({"time": times, "x": x})
    expected = bm.log_likelihood(HMM, np.where(np.arange(len(x)) == 7, np.nan, x))
    assert bm.log_likelihood(HMM, table.drop(7), step=step) == pytest.approx(expected)
    assert bm.log_likelihood(HMM, table.drop(7).set_index("time"), step=step) == pytest.approx(expected)
    table.drop(7).to_parquet("in.parquet")
    bm.save(bm.refine(HMM, table, step=step, max_iter=0).model, "m.nc")
    assert summary("score m.nc in.parquet -o s.zarr")["log_likelihood"] == pytest.approx(expected)


def test_a_weekend_is_no_business_day(x):
    with pytest.raises(bm.BigmixError, match="business day"):
        bm.log_likelihood(HMM, pd.DataFrame({"time": DAYS, "x": x}), step="B")


def test_a_model_remembers_its_time_step(x, tmp_path):
    def at(frequency):
        return xr.DataArray(x, {"time": pd.date_range("2020", periods=60, freq=frequency)}, name="x")

    bm.save(bm.fit_hmm(at("D"), 2), tmp_path / "m.nc")
    model = bm.load(tmp_path / "m.nc")
    for same in (at("D")[5:], at("D")[:1], x, pd.Series(x, DAYS.tz_localize("Europe/Berlin"))):
        bm.log_likelihood(model, same)
    for other in ("6h", "MS", "W"):
        for data in (at(other), at(other).to_dataframe().reset_index(), at(other).to_series().rename_axis(None)):
            if other == "6h":
                with pytest.raises(bm.BigmixError, match="whole number of steps of 1 day"):
                    bm.score(model, data)
            else:
                daily = at(other).resample(time="D").asfreq().values
                assert bm.log_likelihood(model, data) == pytest.approx(bm.log_likelihood(model, daily))
    bm.log_likelihood(model, at("2D"), step="1D")
    bm.log_likelihood(bm.fit_hmm(at("MS"), 2).model, at("MS")[1:3])


@pytest.mark.parametrize("indexed", [(False, False), (True, False), (False, True)])
def test_features_match_by_any_coordinates(rng, tmp_path, indexed):
    grid = xr.DataArray(rng.normal(size=(50, 3, 2)) + np.arange(3)[:, None], dims=("day", "lat", "lon"))
    grid = grid.assign_coords(lat=[0.1, 0.2, 0.3], lon=[5, 6])
    fit = bm.fit_mixture(grid.stack(feature=["lat", "lon"], create_index=indexed[0]), 1)
    bm.save(fit, tmp_path / "m.nc")

    def total(other, order=("lat", "lon")):
        return bm.log_likelihood(bm.load(tmp_path / "m.nc"), other.stack(feature=order, create_index=indexed[1]))

    assert total(grid[:, ::-1]) == pytest.approx(fit.log_likelihood)
    assert total(grid.assign_coords(lat=grid.lat.astype("f4")), ("lon", "lat")) == pytest.approx(fit.log_likelihood)
    with pytest.raises(bm.BigmixError, match="lat"):
        total(grid.assign_coords(lat=[0.1, 0.2, 0.4]))
    with pytest.raises(bm.BigmixError, match="latitude"):
        total(grid[:, ::-1].rename(lat="latitude"), ("latitude", "lon"))


def test_a_lacking_level_is_named_by_its_dimension(rng):
    data = xr.DataArray(rng.normal(size=(30, 3)), {"row": range(30), "depth": [0.0, 10.0, 20.0]})
    with pytest.raises(bm.BigmixError, match="depth"):
        bm.score(bm.fit_mixture(data, 1, feature_dim="depth").model, data.drop_sel(depth=10.0))


@pytest.mark.parametrize(
    ("fitted", "same", "other"),
    [("degC", "degree_Celsius", "K"), ("deg C", "degC", "degF"), ("m/s", "m s-1", "km/h"), ("hPa", "mbar", "psu")],
)
def test_units_match_by_their_meaning(x, fitted, same, other):
    model = bm.fit_mixture(xr.DataArray(x, attrs={"units": fitted}), 1).model
    assert_array_equal(bm.score(model, xr.DataArray(x, attrs={"units": same})).label, 0)
    with pytest.raises(bm.BigmixError, match=other):
        bm.score(model, xr.DataArray(x, attrs={"units": other}))
