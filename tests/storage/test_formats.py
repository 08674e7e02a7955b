import csv
import io
import os
from pathlib import Path

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.tables import plan as table_plan
from tests.builders import blocks_of, two_components, two_states

SUFFIXES = ["parquet", "csv", "nc"]


def orders(rng, n=300):
    x = np.where(np.arange(n) % 50 == 7, np.nan, rng.normal(size=n) * 2)
    when = pd.date_range("2024", periods=n, freq="h")
    return pd.DataFrame(
        {"shop": [f"s{i // 40}" for i in range(n)], "when": when, "paid": np.arange(n) % 2 == 0, "x": x}
    )


def scores_of(frame, model=None, **keywords):
    keywords = {"variables": "x", "sequence": "shop", "time": "when", "keep": "paid"} | keywords
    with blocks_of(4000):
        return bm.score(model or two_states(), frame, **keywords)


def read(path):
    if path.endswith(".parquet"):
        return pd.read_parquet(path)
    content = io.BytesIO(Location.of(path).read())
    if path.endswith(".csv"):
        return pd.read_csv(content, parse_dates=["when"])
    return bm.to_table(xr.load_dataset(content, engine="h5netcdf"))


def assert_same(found, scores):
    expected = bm.to_table(scores)
    pd.testing.assert_frame_equal(
        found, expected, check_dtype=False, check_like=True, check_names=False, check_index_type=False, check_exact=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_result_is_the_table_and_is_replaced_only_on_request(rng, folder, suffix):
    frame, path = orders(rng), f"{folder}/out.{suffix}"
    first, second = scores_of(frame), scores_of(frame[:100])
    assert len(first.label.chunks[0]) > 2
    for _ in range(2):
        bm.write(first, path)
    with pytest.raises(bm.BigmixError, match="already holds a result"):
        bm.write(second, path)
    assert_same(read(path), first)
    bm.write(second, path, overwrite=True)
    assert_same(read(path), second)
    assert Location.of(folder).names() == [f"out.{suffix}"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_another_programs_file_is_never_replaced(rng, tmp_path, suffix):
    frame, path = orders(rng).assign(label=1), tmp_path / f"mine.{suffix}"
    {"parquet": frame.to_parquet, "csv": frame.to_csv, "nc": frame.to_xarray().to_netcdf}[suffix](path)
    before = path.read_bytes()
    with pytest.raises(bm.BigmixError, match="not a bigmix result"):
        bm.write(scores_of(frame), path, overwrite=True)
    assert path.read_bytes() == before


@pytest.mark.slow
def test_parquet_is_written_by_workers_and_read_by_its_path(rng, tmp_path, cluster):
    scores, path = scores_of(orders(rng)), str(tmp_path / "out.parquet")
    with cluster():
        bm.write(scores, path)
    assert_same(duckdb.read_parquet(path).df(), scores)
    assert_same(dd.read_parquet(path).compute().reset_index(drop=True), scores)
    assert duckdb.sql(f"select count(log_density) from '{path}'").fetchall() == [(294,)]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_write_that_fails_shows_nothing_and_resumes(rng, folder, monkeypatch, suffix):
    frame, path, done, record = orders(rng), f"{folder}/out.{suffix}", [], Ledger.record

    def counted(ledger, unit, summary):
        if len(done) == limit:
            raise KeyboardInterrupt
        record(ledger, unit, summary)
        done.append(unit)

    monkeypatch.setattr(Ledger, "record", counted)
    with dask.config.set(scheduler="synchronous"):
        limit = 2
        with pytest.raises(KeyboardInterrupt):
            bm.write(scores_of(frame), path)
        assert not Location.of(path).exists()
        limit = None
        bm.write(scores_of(frame), path)
    assert len(done) == len(set(done)) > 2
    assert_same(read(path), scores_of(frame))


def test_text_stays_text_in_csv(tmp_path):
    notes = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=x", " =y", 'say "hi", twice\nplease', "plain", None]
    frame = pd.DataFrame({"=name": notes, "x": -np.arange(9.0), "n": -np.arange(9)})
    bm.write(bm.score(two_components(), frame, variables="x", keep=["=name", "n"]), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines(keepends=True))
    assert header[:2] == ["'=name", "n"]
    assert [row[0] for row in rows] == [*(f"'{note}" for note in notes[:6]), *notes[6:8], ""]
    assert [row[1] for row in rows] == [str(-i) for i in range(9)]


@pytest.mark.parametrize(
    ("times", "shown"),
    [
        (pd.date_range("2024", periods=2), "2024-01-02"),
        (pd.date_range("2024", periods=2, freq="90min"), "2024-01-01 01:30:00"),
        (pd.date_range("2024", periods=2, tz="Asia/Tokyo"), "2024-01-02 00:00:00+0900"),
        (pd.to_timedelta([0, 90], "s"), "0 days 00:01:30"),
        (xr.date_range("2024-02-29", periods=2, calendar="360_day", use_cftime=True), "2024-02-30 00:00:00"),
    ],
)
def test_times_in_csv(tmp_path, times, shown):
    frame = pd.DataFrame({"x": [0.0, 1]}, times.rename("when"))
    bm.write(bm.score(two_components(), frame), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").when[1] == shown


def test_a_lone_column_keeps_its_missing_rows(tmp_path):
    bm.write(bm.score(two_components(), [0, np.nan, 1], outputs="log_density"), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").log_density.isna().tolist() == [False, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("most", [2**23, 10])
def test_a_grid_as_parquet_and_netcdf(rng, tmp_path, monkeypatch, most):
    monkeypatch.setattr(table_plan, "_MOST_CELLS", most)
    coords = {"time": pd.date_range("2024", periods=40), "site": list("abcdef"), "run": 2}
    data = xr.DataArray(rng.normal(size=(40, 6, 2)), coords, ("time", "site", "member")).chunk(time=15, site=2)
    with blocks_of(2000):
        scores = bm.score(two_states(), data)
    bm.write(scores, tmp_path / "out.parquet")
    bm.write(scores, tmp_path / "out.nc")
    found = pd.read_parquet(tmp_path / "out.parquet").set_index(["time", "site", "member"])
    assert found.index.is_monotonic_increasing == (most > 10)
    assert_same(found.sort_index(), scores)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "out.nc"), scores.compute())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_rows(rng, tmp_path, suffix):
    bm.write(scores_of(orders(rng)[:0], two_components()), path := f"{tmp_path}/out.{suffix}")
    assert read(path).shape == (0, 7)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_job_writes_it_and_reports_on_it(rng, summary, suffix):
    frame = orders(rng).assign(w=np.arange(300) // 40 + 1.0)
    frame.to_parquet("in.parquet")
    bm.save(two_states(), "model.nc")
    Path("job.yaml").write_text(
        "input: in.parquet\nmodel: model.nc\nvariables: [x]\nsequence: shop\ntime: when\nsample_weight: w\n"
        f"score: {{output: out.{suffix}, keep: [paid], dtype: float32}}\nreport: out.html"
    )
    total = bm.log_likelihood(two_states(), frame, variables="x", sequence="shop", time="when", sample_weight="w")
    for status in ("written", "already done"):
        done = summary("run job.yaml")["score"]
        assert (done["status"], done["log_likelihood"]) == (status, pytest.approx(total, rel=1e-13))
    assert "Least likely" in Path("out.html").read_text()
    found = read(f"out.{suffix}").astype(
        dict.fromkeys(("log_density", "responsibility_0", "responsibility_1"), "float32")
    )
    assert_same(found, scores_of(frame, dtype="float32"))
    assert summary(f"info out.{suffix}")["log_likelihood"] == (None if suffix == "csv" else pytest.approx(total))


@pytest.mark.slow
def test_a_zarr_store_under_a_tables_name_stays_one_until_it_is_replaced(rng, tmp_path):
    scores, path = scores_of(orders(rng)), tmp_path / "out.parquet"
    bm.write(scores, tmp_path / "out.zarr")
    os.rename(tmp_path / "out.zarr", path)
    bm.write(scores, path)
    assert "label" in xr.open_zarr(path)
    bm.write(scores, path, overwrite=True)
    assert_same(pd.read_parquet(path), scores)


def test_a_table_has_no_place_for_whole_sequences(rng, command):
    orders(rng).to_parquet("in.parquet")
    bm.save(two_states(), "model.nc")
    line = "score model.nc in.parquet --variables x --sequence shop -o out.csv"
    assert "no place for" in command(line, "--outputs", "label,sequence_log_likelihood")[2]
    assert "cannot be appended to" in command(line, "--append-along", "row")[2]


@pytest.mark.slow
def test_ids_keep_their_zeros(command):
    Path("in.csv").write_text("id,x\n007,1\n8,2\n")
    bm.save(two_states(), "model.nc")
    line = "score model.nc in.csv --variables x --sequence id -o out.parquet --overwrite"
    assert command(line)[0] == 0
    assert pd.read_parquet("out.parquet").id.tolist() == ["007", "8"]
