"""A column's use decides what it becomes, from a command and from `open_data` alike."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import THE_FIT, two_components, two_states

pytestmark = pytest.mark.filterwarnings("ignore:.*uneven")

LOOK_ALIKE = [
    ["1.1", "1.10"],
    ["007", "7"],
    ["2E3", "2000"],
    ["0x1F", "31"],
    ["+7", "7"],
    ["NA", "na"],
    ["9" * 20, "9" * 19 + "8"],
]


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bm.save(two_states(), "hmm.nc")
    bm.save(two_components(), "mixture.nc")


def write(*lines, name="in.csv"):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def stored(path, name):
    return (
        pq.read_table(path)[name].to_pylist() if path.endswith("parquet") else xr.open_zarr(path)[name].values.tolist()
    )


@pytest.mark.slow
@pytest.mark.parametrize("ids", LOOK_ALIKE, ids=" ".join)
def test_ids_that_look_like_one_number_stay_apart(summary, ids):
    write("site,x", *(f"{site},{x}" for site in ids for x in (0, 3)))
    total = 2 * bm.log_likelihood(two_states(), [0.0, 3])
    assert summary("score hmm.nc in.csv --sequence site -o out.parquet")["log_likelihood"] == pytest.approx(total)
    assert stored("out.parquet", "site") == np.repeat(ids, 2).tolist()
    assert bm.score(two_states(), bm.open_data("in.csv"), sequence="site").sequence.values.tolist() == ids
    summary("ingest in.csv --sequence site -o in.zarr")
    assert sorted(set(stored("in.zarr", "site"))) == sorted(ids)


def test_numbers_that_have_lost_their_spelling_are_refused_as_ids(summary, command):
    write("site,x", "1.1,0", "1.10,3")
    summary("ingest in.csv -o in.zarr")
    assert "--text-columns" in command("score hmm.nc in.zarr --sequence site -o out.zarr")[2]
    with pytest.raises(bm.BigmixError, match="'1.10' may have merged"):
        bm.score(two_states(), bm.open_data("in.csv").isel(row=[1, 0]), sequence="site")


def test_kept_text_is_text_unless_it_is_whole_numbers_and_a_feature_may_be_kept(summary):
    write("n,day,x,code", "1,2030-01-02,1.50,01", ",2030-01-03,2,02")
    summary("score mixture.nc in.csv --variables x --keep n,day,x,code -o out.parquet")
    expected = {"n": [1, None], "day": ["2030-01-02", "2030-01-03"], "x": ["1.50", "2"], "code": ["01", "02"]}
    assert pq.read_table("out.parquet").select(list(expected)).to_pydict() == expected
    assert_allclose(stored("out.parquet", "log_density"), two_components().score_samples([1.5, 2]))
    summary(f"{THE_FIT} in.csv --variables code")
    assert bm.load("m.nc").emission.means.item() == 1.5


def test_a_row_of_empty_cells_is_a_step_unless_ids_or_times_place_the_rows(summary):
    write("time,x", "1,0", ",", "2,3")
    assert summary("score hmm.nc in.csv -o timed.zarr")["sizes"]["row"] == 2
    assert bm.log_likelihood(two_states(), bm.open_data("in.csv")) == bm.log_likelihood(two_states(), [0.0, 3])
    assert summary("ingest in.csv --time time -o in.zarr")["sizes"] == {"row": 2}
    write("t,x", "1,0", ",", "2,3")
    total = summary("score hmm.nc in.csv --variables x -o rows.zarr")["log_likelihood"]
    assert total == pytest.approx(bm.log_likelihood(two_states(), [0, np.nan, 3]))


@pytest.mark.parametrize("tonight", [["None", "None"], ["1", "2"], ["NA", "1"], ["007", "1"]], ids=" ".join)
def test_a_models_categories_settle_those_of_a_later_file(summary, tonight):
    categories = ["None", "1", "2", "NA", "007", "high"]
    model = bm.fit_mixture(pd.DataFrame({"pain": np.repeat(categories, range(1, 7))}), 1, family="categorical").model
    bm.save(model, "m.nc")
    write("pain,note", *(f"{cell},a" for cell in tonight))
    expected = model.score_samples(pd.DataFrame({"pain": tonight}))
    summary("score m.nc in.csv -o out.parquet")
    assert_allclose(stored("out.parquet", "log_density"), expected)
    assert_allclose(model.score_samples(bm.open_data("in.csv")), expected)


def test_na_is_a_gap_in_a_feature_and_a_word_in_a_kept_column(summary):
    write("country,colour", "NA,red", "ZA,NA", "BW,blue")
    summary("ingest in.csv -o in.zarr")
    for path in ("in.csv", "in.zarr"):
        assert summary(f"fit mixture {path} -k 1 --family colour=categorical -o m.nc")["n_missing"] == 1
        summary(f"score m.nc {path} --keep country -o out.parquet --overwrite")
        assert stored("out.parquet", "country") == ["NA", "ZA", "BW"]


@pytest.mark.parametrize("out", ["out.parquet", "out.zarr"])
def test_a_stored_result_settles_the_types_of_a_later_file(summary, out):
    line = f"--variables x --sequence site --keep note -o {out} --append-along row"
    write("site,time,x,note", "A7,1,0,ok", "7,1,0,1.50")
    summary(f"score hmm.nc in.csv {line}")
    write("site,time,x,note", "7,2,3,12")
    summary(f"score hmm.nc in.csv {line}")
    assert stored(out, "site") == ["A7", "7", "7"]
    assert stored(out, "note") == ["ok", "1.50", "12"]
    assert stored(out, "log_density")[-1] == pytest.approx(two_states().score_samples([0.0, 3])[-1])


@pytest.mark.parametrize("out", ["out.parquet", "out.zarr"])
def test_a_padded_id_is_not_taken_for_a_stored_number(summary, command, out):
    line = f"score hmm.nc in.csv --sequence site -o {out} --append-along row"
    write("site,time,x", "7,1,0")
    summary(line)
    write("site,time,x", "007,2,0")
    code, _, error = command(line)
    assert (code, "'007'" in error) == (2, True), error


@pytest.mark.slow
@pytest.mark.parametrize("out", ["out.parquet", "out.zarr"])
@pytest.mark.parametrize(
    "ids", [pa.array([b"quay", b"\xff"]), pa.array([Decimal("1" * 30), Decimal(2)], pa.decimal128(38, 0))], ids=str
)
def test_nights_of_ids_that_a_store_holds_as_text(out, ids):
    table = pa.table({"id": ids.take([0, 1, 1, 0]), "time": [1, 1, 2, 2], "x": [0.0, 3, 3, 0]})
    for start, length in ((0, 2), (2, 1), (1, 3)):
        bm.append(two_states(), table.slice(start, length), out, sequence="id")
    assert_allclose(stored(out, "log_density"), two_states().score_samples(table, sequence="id"))


def test_a_name_matches_the_one_column_in_another_case(summary, command):
    write("DATE,Site,TEMP", "2030-01-01,a,1", "2030-01-02,a,2", "2030-01-03,a,6")
    summary("fit hmm in.csv -k 1 -o m.nc --variables temp --time date --sequence site")
    frame = pd.read_csv("in.csv", parse_dates=["DATE"])
    frame.to_parquet("in.parquet")
    total = summary("score m.nc in.parquet -o out.parquet")["log_likelihood"]
    assert total == pytest.approx(bm.log_likelihood(bm.load("m.nc"), frame.set_index("DATE")))
    write("Temp,TEMP", "1,2", "3,5")
    assert "no variable 'temp'" in command(f"{THE_FIT} in.csv --variables temp")[2]


def test_a_name_may_have_a_comma(summary):
    write('"Temp, C",x,"a,b"', "1,0,p", "3,5,q")
    summary(f"{THE_FIT} in.csv --variables", "Temp, C,x")
    summary("score m.nc in.csv -o out.parquet --keep a,b")
    assert stored("out.parquet", "a,b") == ["p", "q"]


def test_digits_are_dates_if_the_step_is_a_duration(summary):
    write("time,x", "20300131,0", "20300202,3")
    total = summary("score hmm.nc in.csv --step 1D -o out.zarr")["log_likelihood"]
    assert total == pytest.approx(bm.log_likelihood(two_states(), [0, np.nan, 3]))


def test_a_model_remembers_the_options_of_open_data(summary):
    write("wind;gust", "350,5;1", "-999;1", "9,5;2")
    data = bm.open_data("in.csv", na_values=-999, units={"wind": "degrees"})
    assert np.isnan(data.wind[1])
    model = bm.fit_mixture(data["wind"], 1, family="von_mises").model
    assert np.cos(model.emission.means.item()) == pytest.approx(1)
    bm.save(model, "m.nc")
    assert xr.load_dataset("m.nc").attrs["bigmix_format_version"] == 3
    done = summary("score m.nc in.csv -o out.zarr")
    assert (done["n_missing"], done["log_likelihood"]) == (1, pytest.approx(bm.log_likelihood(model, data)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": {"rain": "mm"}}, "units names 'rain'"),
        ({"units": "mm"}, "units must give them by name"),
        ({"group": "a"}, "does not apply to CSV"),
        ({"header_line": -1}, "header_line must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(bm.BigmixError, match=message):
        bm.open_data(write("x,y", "1,2", "3,4"), **options)


@pytest.mark.parametrize(
    "column",
    [
        pd.array([2**60 + 1, None, 3], "Int64"),
        pd.array([True, None, False]),
        pd.array([0.5, None, 1], "Float32"),
        pd.array(["a", None, ""], "string"),
        pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True),
        pd.Categorical([2**60 + 1, None, 2**60 + 2]),
        pd.cut([1, 2, 3], 2),
        pd.period_range("2030-01", periods=3, freq="M"),
        pd.date_range("2030", periods=3, tz="dateutil/Europe/Oslo").tz_convert("Europe/Oslo"),
        np.array([Decimal("1.10"), None, Decimal("1" * 30)]),
        np.array([2**60 + 1, np.nan, 3], object),
    ],
    ids=lambda column: str(column.dtype)[:20],
)
def test_a_dataframes_kept_column_comes_back_as_it_went_in(column):
    frame = pd.DataFrame({"x": [0.0, 1, 2], "kept": column})
    found = bm.to_table(bm.score(two_components(), frame, variables="x", keep="kept"))
    pd.testing.assert_series_equal(found.kept, frame.kept)
