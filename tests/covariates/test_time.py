"""Covariates beyond one call's data: appends, filters, forecasts and samples."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bigmix as bm
from tests.builders import blocks_of, normals, random_hmm, sticky_hmm
from tests.covariates.oracle import (
    enumerated,
    locations,
    log_priors,
    regression,
    simulated,
    varying_hmm,
    varying_mixture,
)

OUTPUTS = ["log_density", "filtered", "residual"]
KINDS = [(varying_hmm, 3), (varying_hmm, 0), (random_hmm, 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "lags"), KINDS)
def test_nights_of_a_table_equal_one_run(rng, tmp_path, kind, lags):
    model = kind(rng, regression(rng, 2, 1, "diag", lags))
    table = simulated(rng, model, {"id": 4, "time": 16}, 0.02).isel(feature=0).to_dataframe().reset_index()
    table = table[(rng.random(64) > 0.1) & (table["time"] >= 2 * table["id"])].sort_values(["time", "id"])
    layout = {"variables": "value", "sequence": "id", "time": "time", "step": 1, "outputs": OUTPUTS}
    expected, state, updates = bm.to_table(bm.score(model, table, **layout)), None, []
    for start, stop in itertools.pairwise([0, 1, 2, 6, 7, 9, 16]):
        if len(night := table[table["time"].between(start, stop - 1)]):
            bm.append(model, night, tmp_path / "new.parquet", **layout)
            bm.append(model, table[table["time"] < stop], tmp_path / "whole.zarr", **layout)
            updates.append(bm.to_table((live := bm.Filter(model, state)).update(night, **layout)))
            state = live.state
    stored = pd.read_parquet(tmp_path / "new.parquet"), bm.to_table(xr.open_zarr(tmp_path / "whole.zarr"))
    for found in (pd.concat(updates), *stored):
        assert_allclose(found[names := expected.filter(regex="log_d|filt|resid").columns], expected[names], atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "lags"), KINDS)
def test_days_of_a_grid_equal_one_run(rng, tmp_path, kind, lags):
    model = kind(rng, regression(rng, 2, 2, "full", lags))
    data = simulated(rng, model, {"time": 14, "y": 2, "x": 3}).assign_coords(time=range(14)).drop_sel(time=[6])
    data["v"], layout = data["v"].isel(x=0, y=0), {"variables": "value", "step": 1, "outputs": OUTPUTS}
    expected, live, updates = bm.score(model, data, **layout).compute(), bm.Filter(model), []
    for start, stop in itertools.pairwise([0, 1, 3, 6, 7, 13]):
        with blocks_of(200):
            bm.append(model, data.isel(time=slice(start, stop)).chunk(time=2, x=2), tmp_path / "out.zarr", **layout)
        updates.append(live.update(data.isel(time=slice(start, stop)), **layout))
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr").compute(), expected)
    xr.testing.assert_allclose(xr.concat(updates, "time"), expected)


def test_a_cycle_cannot_go_on_without_times():
    model = sticky_hmm(bm.Regression(normals(0, 1), bm.Effects(np.ones((2, 1, 2)), "cycle(7)")))
    with pytest.raises(bm.BigmixError, match="needs the time"):
        bm.Filter(model).update(np.zeros((3, 1)))


@pytest.mark.parametrize(("kind", "lags"), [*KINDS, (varying_hmm, 2)])
def test_a_forecast_is_the_mean_over_future_paths(rng, kind, lags):
    model = kind(rng, regression(rng, 2, 2, "diag", lags))
    whole = simulated(rng, model, 9)
    past, future = whole.isel(time=slice(6)), whole.drop_vars("value").isel(time=slice(6, None))
    last, moves = enumerated(model, past)[0]["filtered"][-1], np.exp(log_priors(model, whole))
    shares, means = np.zeros((3, 2)), np.zeros((3, 2))
    for path in itertools.product(range(2), repeat=4):
        chance, data = last[path[0]] * moves[[6, 7, 8], path[:-1], path[1:]].prod(), whole.copy(deep=True)
        for t, state in enumerate(path[1:], 6):
            data["value"][t] = locations(model.emission, data)[t, state]
        shares[range(3), path[1:]] += chance
        means += chance * data["value"].values[6:]
    trailing = xr.concat([past, past.isel(time=[0, 1]) * np.nan], "time")
    for data, given in (
        (past, future),
        (trailing.chunk(time=1), future.to_dataframe()),
        (past, {n: future[n].values for n in "uvw"}),
    ):
        with blocks_of(1):
            found = bm.forecast(model, data, 3, variables="value", covariates=given).compute()
        assert_allclose(found["probability"], shares)
        assert_allclose(found["expected_value"], means)
    found = bm.forecast(model, past, 1, variables="value", covariates=future.isel(time=[0]), quantiles=[0.2, 0.9])
    below = stats.norm.cdf(
        found["quantile_value"][0].values[:, None], locations(model.emission, whole)[6], model.emission.covariances**0.5
    )
    assert_allclose(np.einsum("k,qkd->dq", shares[0], below), [[0.2, 0.9]] * 2)
    with pytest.raises(bm.BigmixError, match="needs the future of 'u'"):
        bm.forecast(model, past, 3, variables="value")
    with pytest.raises(bm.BigmixError, match="3 values along 'horizon'"):
        bm.forecast(model, past, 2, variables="value", covariates=future)


def test_each_sequence_of_a_table_has_its_own_future(rng):
    model = varying_hmm(rng, regression(rng, 2, 1, "diag", 1))
    table = simulated(rng, model, {"id": 3, "time": 8}).isel(feature=0).to_dataframe().reset_index()
    past, future = table[table["time"] < 6], table[table["time"] >= 6].sample(frac=1, random_state=1)
    found = bm.forecast(model, past, 2, sequence="id", covariates=future)["expected_value"]
    for name in range(3):
        alone = (each[each["id"] == name].drop(columns="id").sort_values("time") for each in (past, future))
        assert_allclose(
            found.sel(sequence=name), bm.forecast(model, next(alone), 2, covariates=next(alone))["expected_value"]
        )


@pytest.mark.parametrize("frequency", ["D", "MS", "ME", "B", "6h"])
def test_cycles_and_trends_go_on_by_themselves(frequency):
    times = pd.date_range("2001-01-01", periods=30, freq=frequency)
    effects = bm.Effects([[[2, 3, 1e-7]]], ["cycle(1 year)", "time"], [0, 0, 1e9])
    model, seconds = (
        bm.HMM([1], [[1]], bm.Regression(normals(0.0), effects)),
        (times - pd.Timestamp(0)).total_seconds().values,
    )
    angles = seconds / (365.2425 * 86400) * 2 * np.pi
    expected = 2 * np.sin(angles) + 3 * np.cos(angles) + 1e-7 * (seconds - 1e9)
    found = bm.forecast(
        model, xr.DataArray(np.zeros(10), {"time": times[:10]}), 20, step="B" if frequency == "B" else None
    )
    assert_allclose(found["expected"], expected[10:])


@pytest.mark.parametrize(
    ("frequency", "keywords"),
    [
        *((each, {"tz": zone}) for each in ("B", "D", "7D", "MS", "ME", "6h") for zone in ("CET", "America/Santiago")),
        *((each, {"calendar": name}) for each in ("MS", "ME", "QS") for name in ("noleap", "all_leap", "360_day")),
        *(("ME", {"calendar": name}) for name in ("julian", "standard")),
    ],
)
def test_the_future_keeps_the_zone_and_the_calendar(frequency, keywords):
    if "tz" in keywords:
        start = "2021-03-01 01:30" if frequency != "6h" else "2021-03-24"
        times = pd.date_range(start, periods=60, freq=frequency, **keywords)
        seconds, data = (times - pd.Timestamp(0, tz="UTC")).total_seconds(), pd.DataFrame({"y": 0.0}, times[:10])
        data = data.rename_axis("time")
    else:
        times = xr.date_range("1968-01-01", periods=60, freq=frequency, use_cftime=True, **keywords)
        seconds = (times - times[0].replace(year=1970, month=1, day=1)).total_seconds()
        data = xr.Dataset({"y": ("time", np.zeros(10))}, {"time": times[:10]})
    model = bm.HMM([1], [[1]], bm.Regression(normals(0.0), bm.Effects([[[1]]], "time")))
    found = bm.forecast(model, data, 50, step="B" if frequency == "B" else None)
    assert_allclose(found["expected_y"], seconds[10:], rtol=0, atol=1e-3)


def test_the_future_takes_the_times_that_are_given():
    times = pd.date_range("2020-11-01", periods=7, freq="MS") + pd.Timedelta("27D")
    model = bm.HMM([1], [[1]], bm.Regression(normals(0.0), bm.Effects([[[1, 0]]], "cycle(1 year)")))
    found = bm.forecast(model, xr.DataArray(np.zeros(4), {"time": times[:4]}), 3, covariates={"time": times[4:]})
    years = (times[4:] - pd.Timestamp(0)).days / 365.2425
    assert_allclose(found["expected"], np.sin(2 * np.pi * years))


def _seasonal(rng, times):
    values = 6 * np.sin(np.arange(60) * np.pi / 6) + rng.normal(size=60)
    return xr.DataArray(values[:, None], {} if times is None else {"time": times}, ("time", "feature"))


def test_a_cycle_keeps_the_times_of_its_fit(rng):
    months = xr.Variable("time", np.arange(4, 64), {"units": "months since 2000-01-01"})
    data = _seasonal(rng, months)
    model = bm.fit_hmm(data, 1, covariates="cycle(12)").model
    with pytest.raises(bm.BigmixError, match="needs the time of each observation, as in the fit"):
        model.predict(data.values, step="row")
    with pytest.raises(bm.BigmixError, match="'time' has units 'months since 2000-05-01'"):
        model.predict(data.assign_coords(time=("time", np.arange(60), {"units": "months since 2000-05-01"})))
    counted = data.assign_coords(time=np.arange(60))
    for fitted in (counted, data.values):
        model = bm.fit_hmm(fitted, 1, covariates="cycle(12)").model
        assert_allclose(model.score_samples(counted[7:]), model.score_samples(data.values, step="row")[7:])
        with pytest.raises(bm.BigmixError, match="would begin again"):
            model.predict(data.values[7:])


def test_a_cycle_of_durations_is_sampled_in_durations(rng):
    spans = pd.to_timedelta(2 * np.arange(60), "h")
    model = bm.fit_hmm(_seasonal(rng, spans), 1, covariates="cycle(1 day)").model
    assert np.array_equal(bm.sample(model, 60)["time"], spans)
    with pytest.raises(bm.BigmixError, match="'time' holds dates, but the model was fitted on durations"):
        bm.score(model, _seasonal(rng, pd.Timestamp("2020-01-01 05:00") + spans))


@pytest.mark.parametrize(("fitted", "given"), [*itertools.permutations(["numbers", "durations", "dates"], 2)])
def test_a_covariate_keeps_its_kind(rng, fitted, given):
    days, y = rng.integers(0, 300, 50), rng.normal(size=50)
    ages = {"numbers": days, "durations": pd.to_timedelta(days, "D"), "dates": pd.to_datetime(days, unit="D")}
    model = bm.fit_mixture(pd.DataFrame({"y": y, "age": ages[fitted]}), 1, covariates="age").model
    with pytest.raises(bm.BigmixError, match=f"'age' holds {given}, but the model was fitted on {fitted}"):
        model.predict(pd.DataFrame({"y": y, "age": ages[given]}))


def test_a_long_future_with_dates_text_or_horizons():
    effects = bm.Effects([[[1, 10]]], ["x", "plan"], categories={"plan": ["a", "b"]})
    model = bm.HMM([1], [[1]], bm.Regression(normals(0.0), effects))
    rows = pd.MultiIndex.from_product([["p", "q"], pd.date_range("2030", periods=5)], names=["id", "time"])
    table = pd.DataFrame({"y": 0.0, "x": np.arange(10.0), "plan": ["a", "b"] * 5}, rows).reset_index()
    past, future = table[table["time"] < "2030-01-03"], table[table["time"] >= "2030-01-03"].drop(columns="y")
    by_horizon = future.drop(columns="time").assign(horizon=[1, 2, 3] * 2)[::-1].set_index(["id", "horizon"])
    backwards = by_horizon.to_xarray().sel(horizon=[3, 2, 1])
    for given in (future.assign(time=future["time"].dt.date), by_horizon, backwards):
        found = bm.forecast(model, past, 3, sequence="id", covariates=given)["expected_y"]
        assert_allclose(found, [[2, 13, 4], [17, 8, 19]])
    with pytest.raises(bm.BigmixError, match="'time' must hold numbers or dates"):
        bm.forecast(model, past, 3, sequence="id", covariates=future.astype({"time": str}))


@pytest.mark.parametrize("kind", [varying_hmm, varying_mixture])
def test_a_sample_follows_its_model_across_chunks(rng, kind):
    model = kind(rng, regression(rng, 3, 1, "diag", 2 * (kind is varying_hmm)))
    given = xr.Dataset(
        {"u": ("time", rng.normal(size=100)), "v": ("cell", rng.normal(size=200)), "w": ("time", rng.normal(size=100))}
    )
    data = bm.sample(model, {"cell": 200, "time": 100}, chunks={"time": 3}, covariates=given).compute()
    residuals = bm.score(model, data, outputs="residual")["residual"].values.ravel()
    assert stats.kstest(residuals[~np.isnan(residuals)], "norm").pvalue > 0.01
    with pytest.raises(bm.BigmixError, match="needs the covariates 'u'"):
        bm.sample(model, 5)


@pytest.mark.slow
def test_a_seasonal_grid_needs_its_cycle():
    emission = bm.Regression(normals(-1.5, 1.5), bm.Effects(np.full((2, 1, 2), 6.0), "cycle(1 year)"))
    data = bm.sample(sticky_hmm(emission, 0.97), {"time": 730, "y": 3, "x": 4}).compute()
    right = [
        (bm.fit_hmm(data, 2, covariates=terms).model.predict(data) == data["true_label"].values).mean()
        for terms in (["cycle(1 year)"], None)
    ]
    assert right[0] > 0.95
    assert right[1] < 0.75


def test_the_future_goes_by_its_own_times():
    model = bm.HMM([1], [[1]], bm.Regression(normals(0.0), bm.Effects([[[1]]], "x")))
    table = pd.DataFrame({"t": pd.date_range("2020", periods=6), "y": 0.0, "x": np.arange(6.0)})
    for future in (table[3:][::-1], table[3:][::-1].set_index("t")):
        assert_allclose(
            bm.forecast(model, table[:3], 3, covariates=future, time="t", variables="y")["expected_y"], [3, 4, 5]
        )
    late = bm.forecast(model, table[:3].assign(y=[1, 1, np.nan]), 3, covariates=table[3:], time="t", variables="y")
    with pytest.raises(bm.BigmixError, match="not that of the steps after"):
        late.compute()
