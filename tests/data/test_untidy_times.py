"""Times as people have them: with jitter, as text, or beside other dates. The truth is the array with NaN at gaps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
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
