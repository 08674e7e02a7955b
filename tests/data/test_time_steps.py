"""Times give the step. Each gapped series is compared with the bare array that has NaN at its missing steps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import normals

CIRCLE = bm.HMM([0.5, 0.3, 0.2], [[0.8, 0.19, 0.01], [0.01, 0.7, 0.29], [0.3, 0.1, 0.6]], normals(0, 1, 2))
N_STEPS = 40
KEPT = np.setdiff1d(np.arange(N_STEPS), [3, 11, 12, 13, 30])
DAYS = pd.date_range("2024-03-04", periods=N_STEPS)
X = np.random.default_rng(0).normal(1, 1.5, N_STEPS)
WITH_NAN = np.where(np.isin(np.arange(N_STEPS), KEPT), X, np.nan)

GRIDS = {
    "integers": 7 * np.arange(N_STEPS) - 20,
    "years in float32": (1990 + np.arange(N_STEPS) / 12).astype(np.float32),
    "steps of pi": np.pi * np.arange(N_STEPS),
    "durations": pd.to_timedelta(90 * np.arange(N_STEPS), "s"),
    "hours with jitter": pd.date_range("2020", periods=N_STEPS, freq="h")
    + pd.to_timedelta(np.arange(N_STEPS) % 3, "s"),
    "local days": pd.date_range("2024-03-14", periods=N_STEPS, tz="Europe/Berlin"),
    "business days": pd.bdate_range("2024-03-04", periods=N_STEPS),
    "business days east of UTC": pd.bdate_range("2024-03-04", periods=N_STEPS, tz="Asia/Tokyo"),
    "four weeks": pd.date_range("2020-01-20", periods=N_STEPS, freq="28D"),
    "thirty days": pd.date_range("2020-01-15", periods=N_STEPS, freq="30D"),
    "the 28th": pd.date_range("2001", periods=N_STEPS, freq="MS") + pd.Timedelta(days=27),
    "ends of quarters": pd.date_range("2001", periods=N_STEPS, freq="QE"),
    "years": pd.date_range("1950", periods=N_STEPS, freq="YS"),
    "periods": pd.period_range("2001-01", periods=N_STEPS, freq="M"),
    "days of 360": xr.date_range("2001-02-10", periods=N_STEPS, calendar="360_day", use_cftime=True),
}


@pytest.mark.parametrize("grid", GRIDS)
def test_any_grid_gives_its_step(grid):
    table = pd.DataFrame({"time": GRIDS[grid], "x": X}).iloc[KEPT]
    assert_allclose(CIRCLE.predict_proba(table), CIRCLE.predict_proba(WITH_NAN)[KEPT])
    assert_allclose(CIRCLE.predict_proba(table[::-1])[::-1], CIRCLE.predict_proba(WITH_NAN)[KEPT])
    assert_allclose(CIRCLE.predict_proba(table, step="row"), CIRCLE.predict_proba(X[KEPT]))


def test_months_that_are_stored_as_days_are_even():
    days = (pd.date_range("2001", periods=N_STEPS, freq="MS") - pd.Timestamp("2001")).days
    model = bm.refine(CIRCLE, xr.DataArray(X, {"time": days}), max_iter=0).model
    gapped = xr.DataArray(X, {"time": days})[KEPT]
    assert_allclose(model.predict_proba(gapped), CIRCLE.predict_proba(WITH_NAN)[KEPT])


UNEVEN = {
    "events": np.random.default_rng(1).exponential(size=500).cumsum(),
    "events to the second": np.ceil(np.random.default_rng(1).exponential(600, 5000)).cumsum(),
    "one stray row": np.sort(np.append(np.arange(100.0), 50.5)),
    "dates as numbers": pd.date_range("2024-01-01", periods=70).strftime("%Y%m%d").astype(int),
    "months as numbers": np.array([202410, 202411, 202412, 202501, 202502]),
}


@pytest.mark.parametrize("times", UNEVEN)
def test_other_times_are_refused(times):
    table = pd.DataFrame({"time": UNEVEN[times], "x": 0.0})
    for data in (table, table.set_index("time").to_xarray()):
        with pytest.raises(bm.BigmixError, match=r'uneven.*step=.*step="row"'):
            bm.log_likelihood(CIRCLE, data)
    assert bm.log_likelihood(CIRCLE, table, step="row") == pytest.approx(bm.log_likelihood(CIRCLE, table.x.values))


@pytest.mark.parametrize("chunks", [None, {"time": 7, "site": 1}])
@pytest.mark.parametrize("order", [KEPT[::-1], np.random.default_rng(0).permutation(KEPT)], ids=["back", "shuffled"])
def test_an_array_is_put_in_order(order, chunks):
    array = xr.DataArray(np.c_[X, -X], {"time": DAYS, "site": ["a", "b"]}).isel(time=order)
    scores = bm.score(CIRCLE, array.chunk(chunks) if chunks else array)
    assert scores.indexes["time"].equals(DAYS[order])
    assert_allclose(scores.responsibility.sel(site="b"), CIRCLE.predict_proba(-WITH_NAN)[order])


def test_sequences_within_an_array_are_put_in_order():
    halves = ("time", np.arange(N_STEPS) // 20)
    array = xr.DataArray(np.c_[X, -X], {"time": DAYS, "half": halves}, ["time", "site"])[KEPT[::-1]]
    expected = CIRCLE.predict_proba(WITH_NAN.reshape(2, 20, 1)).reshape(N_STEPS, 3)
    assert_allclose(CIRCLE.predict_proba(array, sequence="half")[:, 0], expected[KEPT[::-1]])


@pytest.mark.parametrize("kind", ["pandas", "objects", "text", "index of text", "arrow", "dask", "csv", "parquet"])
def test_a_lone_column_of_dates_is_the_time(kind, tmp_path):
    table = pd.DataFrame({"Date": DAYS, "x": X, "note": "a"}).iloc[KEPT[::-1]]
    table.to_csv(tmp_path / "in.csv", index=False)
    table.to_parquet(tmp_path / "in.parquet", index=False)
    data = {
        "pandas": lambda: table,
        "objects": lambda: table.assign(Date=table.Date.dt.date),
        "text": lambda: pd.read_csv(tmp_path / "in.csv"),
        "index of text": lambda: pd.read_csv(tmp_path / "in.csv", index_col=0),
        "arrow": lambda: pa.Table.from_pandas(table, preserve_index=False),
        "dask": lambda: dd.from_pandas(table, 3, sort=False),
    }.get(kind, lambda: bm.open_data(tmp_path / f"in.{kind}"))()
    assert_allclose(CIRCLE.predict_proba(data, variables="x"), CIRCLE.predict_proba(WITH_NAN)[KEPT[::-1]])
    assert_allclose(CIRCLE.predict_proba(data, variables="x", step="row"), CIRCLE.predict_proba(table.x.values))


def test_dates_that_repeat_are_passed_over_unless_they_go_back():
    table = pd.DataFrame({"Date": DAYS[:10].repeat(4), "x": X})
    assert_allclose(CIRCLE.predict_proba(table, variables="x"), CIRCLE.predict_proba(X))
    with pytest.raises(bm.BigmixError, match="'Date' contradict the order"):
        CIRCLE.predict(table[::-1], variables="x")


def test_a_fit_remembers_how_it_counted(tmp_path):
    def fitted(data, **keywords):
        bm.save(bm.refine(CIRCLE, data, max_iter=0, **keywords), tmp_path / "model.nc")
        return bm.load(tmp_path / "model.nc")

    series = pd.Series(X, DAYS)
    every_other = series[::2]
    in_days = CIRCLE.predict_proba(np.where(np.arange(N_STEPS) % 2, np.nan, X))[::2]
    in_rows = CIRCLE.predict_proba(X[::2])
    assert_allclose(fitted(series).predict_proba(every_other), in_days)
    assert_allclose(fitted(series, step="row").predict_proba(series.iloc[KEPT]), CIRCLE.predict_proba(X[KEPT]))
    assert_allclose(fitted(series).predict_proba(every_other, step="row"), in_rows)

    # With no times in the fit, or times of another kind, the data's own give the step.
    assert_allclose(fitted(X).predict_proba(series.iloc[KEPT]), CIRCLE.predict_proba(WITH_NAN)[KEPT])
    assert_allclose(fitted(series).predict_proba(xr.DataArray(X[::2], {"time": 5 * np.arange(20)})), in_rows)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*max_iter")
def test_groups_share_the_step():
    table = pd.DataFrame({"id": np.repeat([1, 2], N_STEPS), "time": np.tile(DAYS, 2), "x": np.r_[WITH_NAN, X]})
    with_rows, without = (bm.refine(CIRCLE, data, by="id", max_iter=3).model for data in (table, table.dropna()))
    xr.testing.assert_allclose(without.to_dataset(), with_rows.to_dataset())
    assert bm.log_likelihood(without, table.dropna()) == pytest.approx(bm.log_likelihood(with_rows, table))


def _in_batches(data, cuts):
    return [data[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("cuts", [[1, 2, 3, 4, 10], [10, 27]], ids=["unknown at first", "known"])
def test_a_filter_keeps_the_step_of_its_first_times(cuts):
    state = None
    densities = []
    for batch in _in_batches(pd.Series(X, DAYS).iloc[KEPT], cuts):
        live = bm.Filter(CIRCLE, state)
        densities.append(live.update(batch).log_density.values)
        state = live.state
    assert_allclose(np.concatenate(densities), CIRCLE.score_samples(WITH_NAN)[KEPT])
    with pytest.raises(bm.BigmixError, match="whole number of steps of 1 day"):
        live.update(pd.Series([0.0], DAYS[-1:] + pd.Timedelta("1h")))


@pytest.mark.slow
@pytest.mark.parametrize("cuts", [[1, 2, 3], [10]], ids=["unknown at first", "known"])
@pytest.mark.parametrize("name", ["table.parquet", "array.zarr"])
def test_a_result_keeps_the_step_of_its_first_times(name, cuts, tmp_path):
    is_table = name.startswith("table")
    data = (
        pd.DataFrame({"id": 1, "Date": DAYS, "x": X}).iloc[KEPT] if is_table else xr.DataArray(X, {"time": DAYS})[KEPT]
    )
    layout = {"sequence": "id", "variables": "x"} if is_table else {}
    for batch in _in_batches(data, cuts):
        bm.append(CIRCLE, batch[::-1], tmp_path / name, **layout)
    time = "Date" if is_table else "time"
    stored = (
        pd.read_parquet(tmp_path / name).sort_values(time) if is_table else xr.open_zarr(tmp_path / name).sortby(time)
    )
    assert_allclose(stored.log_density, CIRCLE.score_samples(WITH_NAN)[KEPT])
    with pytest.raises(bm.BigmixError, match="another layout"):
        bm.append(CIRCLE, data, tmp_path / name, step="row", **layout)


@pytest.mark.slow
def test_a_result_that_was_begun_by_rows_stays_so(tmp_path):
    array = xr.DataArray(X, {"time": DAYS})[KEPT]
    bm.append(CIRCLE, array[:10], tmp_path / "out.zarr", step="row")
    bm.append(CIRCLE, array, tmp_path / "out.zarr")
    assert_allclose(xr.open_zarr(tmp_path / "out.zarr").log_density, CIRCLE.score_samples(X[KEPT]))


def test_a_list_of_equal_lengths_holds_sequences():
    series = list(X.reshape(4, 10))
    expected = sum(bm.log_likelihood(CIRCLE, each) for each in series)
    assert bm.log_likelihood(CIRCLE, series) == pytest.approx(expected)
    assert bm.log_likelihood(CIRCLE, [each.tolist() for each in series]) == pytest.approx(expected)
    assert bm.fit_hmm(series, 1).model.emission.means.shape == (1, 1)
    assert bm.fit_hmm(X.reshape(20, 2).tolist(), 1).model.emission.means.shape == (1, 2)

    dated = [xr.DataArray(X, {"date": DAYS})[KEPT]] * 2
    assert bm.log_likelihood(CIRCLE, dated) == pytest.approx(2 * bm.log_likelihood(CIRCLE, WITH_NAN))


@pytest.mark.parametrize("grid", [grid for grid in GRIDS if grid not in ("hours with jitter", "periods")])
def test_a_forecast_carries_its_times(grid):
    times = pd.Index(GRIDS[grid])
    # The monthly series end in February and in April, on what may also be a month's last day.
    table = pd.concat([pd.DataFrame({"id": n, "when": times[:n], "x": X[:n]}) for n in (14, 28)])
    found = bm.forecast(CIRCLE, table, 12, sequence="id", time="when")["when"]
    for n in (14, 28):
        expected = times[n : n + 12]
        if getattr(expected, "tz", None):
            assert found.attrs["time_zone"] == str(expected.tz)
            expected = expected.tz_convert(None)
        if expected.dtype.kind in "iuf":
            assert_allclose(found.sel(sequence=n), expected, rtol=1e-6)
        else:
            assert found.sel(sequence=n).values.tolist() == np.asarray(expected.values, found.dtype).tolist()


def test_a_forecast_of_a_series_calls_its_times_time():
    assert pd.DatetimeIndex(bm.forecast(CIRCLE, pd.Series(X[:-2], DAYS[:-2]), 2)["time"].values).equals(DAYS[-2:])


def test_a_forecast_begins_after_the_last_observed_step():
    array = xr.DataArray(np.c_[X, X, X], {"time": DAYS, "site": ["live", "dead", "empty"]}).chunk(time=9)
    array = array.where(xr.DataArray(np.arange(N_STEPS), dims="time") < xr.DataArray([N_STEPS, 10, 0], dims="site"))
    found = bm.forecast(CIRCLE, array, 1)["time"].values[:, 0]
    assert pd.DatetimeIndex(found).equals(pd.DatetimeIndex([DAYS[-1] + pd.Timedelta("1D"), DAYS[10], pd.NaT]))


def test_the_labels_of_a_horizon_are_respected():
    model = bm.HMM([1], [[1]], bm.Regression(normals(0.0), bm.Effects([[[1]]], "z")))
    past = pd.DataFrame({"x": [0.0], "z": [0.0]})

    def scenarios(labels):
        array = xr.DataArray([10.0, 20, 30], {"horizon": labels}, name="z")
        return array, {"z": array}, array.to_series(), array.to_dataframe().reset_index()

    for scenario in scenarios([3, 1, 2]):
        assert_allclose(bm.forecast(model, past, 3, covariates=scenario).expected_x, [20, 30, 10])
    for scenario in (*scenarios([2, 3, 4]), *scenarios([0, 1, 2])):
        with pytest.raises(bm.BigmixError, match="horizons"):
            bm.forecast(model, past, 3, covariates=scenario)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_a_message_names_a_value_after_a_gap_by_its_own_label(order):
    series = pd.Series(X, DAYS.rename("time"), name="x").iloc[KEPT]
    series[DAYS[20]] = np.inf
    with pytest.raises(bm.BigmixError, match=f"time={DAYS[20].date()}"):
        bm.fit_hmm(series[order], 1)
