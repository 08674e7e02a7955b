"""Times as people have them: with jitter, as text, or beside other dates. The truth is the array with NaN at gaps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.time import text_dates
from tests.data.test_time_steps import CIRCLE, DAYS, KEPT, N_STEPS, WITH_NAN, X

BACKWARDS = KEPT[::-1]


def jitter(most_seconds):
    return pd.to_timedelta(np.random.default_rng(0).integers(0, most_seconds + 1, N_STEPS), "s")


JITTERED = {
    "days": (DAYS + jitter(900), "86400 s"),
    "local days": (pd.date_range("2024-03-14", periods=N_STEPS, tz="Europe/Paris") + jitter(600), "86400 s"),
    "business days": (pd.bdate_range("2024-03-04", periods=N_STEPS) + jitter(900), "1 business days"),
    "weeks": (pd.date_range("2024", periods=N_STEPS, freq="W") + jitter(3600), "604800 s"),
    "minutes": (pd.date_range("2024", periods=N_STEPS, freq="min") + jitter(2), "60 s"),
    "30 Hz": (np.round(np.arange(N_STEPS) / 30, 3), f"{1 / 30:.15g}"),
    "60 Hz": (np.round(np.arange(N_STEPS) / 60, 3), f"{1 / 60:.15g}"),
}


@pytest.mark.parametrize("grid", JITTERED)
def test_jitter_leaves_the_true_step(grid):
    times, step = JITTERED[grid]
    table = pd.DataFrame({"time": times, "x": X}).iloc[KEPT]
    assert bm.refine(CIRCLE, table, max_iter=0).model.schema.layout.step == step
    assert_allclose(CIRCLE.predict_proba(table), CIRCLE.predict_proba(WITH_NAN)[KEPT])


CONTAINERS = {
    "pandas": lambda table: table,
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "stream": lambda table: pa.Table.from_pandas(table, preserve_index=False).to_reader(max_chunksize=9),
    "dask": lambda table: dd.from_pandas(table, 3, sort=False),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("time", [None, "Date"])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%d %b %Y"])
def test_dates_in_text_give_the_steps(form, time, container, monkeypatch):
    monkeypatch.setattr(text_dates, "ROWS_EXAMINED", 20)
    table = pd.DataFrame({"note": "a", "Date": DAYS.strftime(form), "x": X}).iloc[BACKWARDS]
    probabilities = CIRCLE.predict_proba(CONTAINERS[container](table), variables="x", time=time)
    assert_allclose(probabilities, CIRCLE.predict_proba(WITH_NAN)[BACKWARDS])


def test_a_time_in_text_orders_an_index_and_an_array():
    months = pd.period_range("2020-01", periods=N_STEPS, freq="M").astype(str)
    series = pd.Series(X, months.rename("time"), name="x").iloc[BACKWARDS]
    for data in (series, series.to_xarray()):
        assert_allclose(CIRCLE.predict_proba(data), CIRCLE.predict_proba(WITH_NAN)[BACKWARDS])


def test_a_time_in_text_goes_on_from_night_to_night(tmp_path):
    table = pd.DataFrame({"day": DAYS.astype(str), "x": X}).iloc[KEPT]
    for night in (table[:10], table[10:11], table[5:]):
        bm.append(CIRCLE, night, tmp_path / "out.parquet", time="day")
    expected = bm.score(CIRCLE, WITH_NAN).log_density.values[KEPT]
    assert_allclose(pd.read_parquet(tmp_path / "out.parquet").log_density, expected, rtol=1e-6)


def test_day_or_month_first_is_refused_where_it_matters(tmp_path):
    months = pd.date_range("2020", periods=N_STEPS, freq="MS")
    table = pd.DataFrame({"Date": months.strftime("%m/%d/%Y"), "x": X})
    assert_allclose(CIRCLE.predict_proba(table, variables="x"), CIRCLE.predict_proba(X))
    with pytest.raises(bm.BigmixError, match="day or the month first"):
        CIRCLE.predict(table, time="Date")

    table[::-1].to_csv(tmp_path / "in.csv", index=False)
    for data in (table[::-1], table.iloc[KEPT], bm.open_data(tmp_path / "in.csv")):
        with pytest.raises(bm.BigmixError, match=r"'Date'.*step=\"row\""):
            CIRCLE.predict(data, variables="x")


@pytest.mark.parametrize("container", CONTAINERS)
def test_several_columns_of_dates_are_refused_where_the_choice_matters(container):
    table = pd.DataFrame({"loaded": DAYS[-1], "start": DAYS, "x": X})
    convert = CONTAINERS[container]
    assert_allclose(CIRCLE.predict_proba(convert(table), variables="x"), CIRCLE.predict_proba(X))
    for rows in (table[::-1], table.iloc[KEPT]):
        with pytest.raises(bm.BigmixError, match=r"dates in .*loaded.*start.*Name the time"):
            CIRCLE.predict(convert(rows), variables="x")


@pytest.mark.parametrize("rows", [KEPT, BACKWARDS], ids=["forwards", "backwards"])
def test_empty_rows_of_a_spreadsheet_do_not_hide_its_dates(rows, tmp_path):
    text = pd.DataFrame({"Date": DAYS, "x": X}).iloc[rows].to_csv(index=False)
    (tmp_path / "in.csv").write_text(text + ",\n,\n")
    assert_allclose(CIRCLE.predict_proba(bm.open_data(tmp_path / "in.csv")), CIRCLE.predict_proba(WITH_NAN)[rows])


def test_a_missing_date_does_not_hide_the_gaps():
    table = pd.DataFrame({"Date": DAYS.where(np.arange(N_STEPS) != 20), "x": X})
    assert_allclose(CIRCLE.predict_proba(table, variables="x"), CIRCLE.predict_proba(X))
    with pytest.raises(bm.BigmixError, match=r"'Date' show gaps.*some are missing"):
        CIRCLE.predict(table.iloc[KEPT], variables="x")

    repairs = table.assign(Date=DAYS.where(np.isin(np.arange(N_STEPS), [4, 5, 9, 30])))
    assert_allclose(CIRCLE.predict_proba(repairs, variables="x"), CIRCLE.predict_proba(X))


@pytest.mark.parametrize("direction", [1, -1])
def test_numbered_days_with_gaps_are_no_feature(direction):
    serial_days = 45_000 + np.flatnonzero(np.arange(48) % 6)
    with pytest.raises(bm.BigmixError, match="'date' only counts"):
        bm.fit_hmm(pd.DataFrame({"date": serial_days[::direction], "x": X}), 2)


YEARS = pd.Index(1950 + np.arange(N_STEPS), name="year")
INDEXED = {
    "table": ("year", lambda rows: pd.DataFrame({"x": X}, YEARS).iloc[rows]),
    "series": ("FiscalYear", lambda rows: pd.Series(X, YEARS.rename("FiscalYear")).iloc[rows]),
    "dask": ("year", lambda rows: dd.from_pandas(pd.DataFrame({"x": X}, YEARS).iloc[rows], 2, sort=False)),
    "array": ("year", lambda rows: xr.DataArray(X[:, None], {"year": YEARS}, ["year", "feature"])[rows]),
    "text": ("date", lambda rows: xr.DataArray(X, {"date": DAYS.strftime("%Y-%m-%d")})[rows]),
}


@pytest.mark.parametrize("kind", INDEXED)
def test_an_index_like_a_time_must_agree_with_the_rows(kind):
    name, data_of = INDEXED[kind]
    all_rows = np.arange(N_STEPS)
    assert_allclose(CIRCLE.predict_proba(data_of(all_rows)), CIRCLE.predict_proba(X))
    for rows in (KEPT, all_rows[::-1]):
        with pytest.raises(bm.BigmixError, match=f"time='{name}'"):
            CIRCLE.predict_proba(data_of(rows))
    assert_allclose(CIRCLE.predict_proba(data_of(BACKWARDS), time=name), CIRCLE.predict_proba(WITH_NAN)[BACKWARDS])
    assert_allclose(CIRCLE.predict_proba(data_of(KEPT), step="row"), CIRCLE.predict_proba(X[KEPT]))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.random.default_rng(0).permutation(99)[:N_STEPS]),
        pd.Index(np.random.default_rng(0).permutation(99)[:N_STEPS], name="customer_id"),
        pd.Index(DAYS.strftime("%Y%m%d").astype(int), name="date"),
        pd.MultiIndex.from_product([range(2000, 2010), range(1, 5)], names=["year", "quarter"]),
    ],
)
def test_an_index_that_is_no_time_or_agrees_leaves_the_rows(index):
    assert_allclose(CIRCLE.predict_proba(pd.DataFrame({"x": X}, index)), CIRCLE.predict_proba(X))


def test_an_index_is_checked_within_each_sequence():
    index = pd.MultiIndex.from_product([YEARS[:20], ["a", "b"]], names=["year", "site"]).swaplevel()
    table = pd.DataFrame({"x": X}, index).sort_index()
    CIRCLE.predict_proba(table, sequence="site")
    bm.fit_hmm(table, 1, by="site")
    with pytest.raises(bm.BigmixError, match="time='year'"):
        CIRCLE.predict_proba(table.iloc[KEPT], sequence="site")


@pytest.mark.parametrize("start", ["2024-03-28", "2024-10-24"])
@pytest.mark.parametrize("hours", [3, 6, 12])
@pytest.mark.parametrize("is_local", [True, False])
def test_readings_by_the_local_clock_are_on_a_grid(start, hours, is_local):
    times = pd.date_range(start, periods=N_STEPS, freq=f"{hours}h", tz=None if is_local else "Europe/Paris")
    table = pd.DataFrame({"time": times.tz_localize("Europe/Paris") if is_local else times, "x": X})
    model = bm.refine(CIRCLE, table, max_iter=0).model
    assert model.schema.layout.step == f"{3600 * hours} s"
    for scorer in (CIRCLE, model):
        assert_allclose(scorer.predict_proba(table.iloc[KEPT]), CIRCLE.predict_proba(WITH_NAN)[KEPT])


def test_a_filter_follows_the_local_clock():
    times = pd.date_range("2024-03-31", periods=4, freq="6h").tz_localize("Europe/Paris")
    table = pd.DataFrame({"time": times, "x": X[:4]})
    running = bm.Filter(CIRCLE)
    scores = [running.update(table.iloc[[row]]) for row in range(4)]
    assert_allclose(scores[-1].filtered[0], CIRCLE.predict_proba(X[:4])[-1], rtol=1e-5)


@pytest.mark.parametrize("frequency", ["BME", "BMS", "BQE", "BYE", "ME", "MS", "QE"])
@pytest.mark.parametrize("n_known", [26, 31])
def test_forecasts_keep_to_business_months(frequency, n_known):
    times = pd.date_range("2015", periods=n_known + 14, freq=frequency)
    ahead = bm.forecast(CIRCLE, pd.DataFrame({"time": times[:n_known], "x": X[:n_known]}), 14)
    assert list(pd.DatetimeIndex(ahead.time.values.ravel())) == list(times[n_known:])
