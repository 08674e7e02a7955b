from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.data.tabular import partitions
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location

CLEAN = "site,day,x,n\nöa,2021-03-04,1.5,1\nöa,2021-03-25,,2\nb,2021-04-05,-2000.25,3\n"
EXPECTED = pd.DataFrame(
    {
        "site": ["öa", "öa", "b"],
        "day": pd.to_datetime(["2021-03-04", "2021-03-25", "2021-04-05"]),
        "x": [1.5, np.nan, -2000.25],
        "n": [1, 2, 3],
    }
)


def dated(pattern):
    text = CLEAN
    for day in EXPECTED.day:
        text = text.replace(f"{day:%Y-%m-%d}", day.strftime(pattern))
    return text


def ingested(command, tmp_path, content, flags=""):
    (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return command(f"ingest in.csv -o out.zarr {flags}")


def assert_clean():
    for name, column in xr.open_zarr("out.zarr").items():
        assert_array_equal(column.values.astype(EXPECTED[name].to_numpy().dtype), EXPECTED[name].to_numpy())
        assert (column.dtype.kind in "OT") == (name == "site")


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Survey of 2021, first part\n\n" + CLEAN,
        "Survey,,,\n,,,\n" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("-2000.25", '"-2,000.25"'),
        CLEAN.replace("\n", "\n\n  \n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        *(CLEAN.replace(",,", f",{blank},") for blank in ("NA", "n/a", "NULL", "-", "#N/A")),
        *map(dated, ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", '"%B %d, %Y"', "%Y-%m-%dT00:00:00Z")),
    ],
)
def test_a_csv_as_people_save_it(command, tmp_path, content):
    assert ingested(command, tmp_path, content)[0] == 0
    assert_clean()


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN.encode("cp1252"), "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (dated("%d.%m.%y"), "--date-format %d.%m.%y"),
        (CLEAN.replace(",,", ",broken,"), "--na-values broken"),
    ],
)
def test_where_a_csv_is_ambiguous_the_message_names_the_option(command, tmp_path, content, flags):
    code, _, err = ingested(command, tmp_path, content)
    assert (code, flags.split()[0] in err) == (2, True), err
    assert ingested(command, tmp_path, content, flags)[0] == 0
    assert_clean()


def test_a_doubtful_column_matters_only_if_it_is_used(command, tmp_path):
    (tmp_path / "in.csv").write_text("day,x\n01/02/2020,1\n01/03/2020,2\n01/04/2020,4\n")
    assert command("fit mixture in.csv -k 1 -o model.nc --variables x")[0] == 0
    assert "--date-order" in command("fit hmm in.csv -k 1 -o model.nc --time day")[2]
    assert command("fit hmm in.csv -k 1 -o model.nc --time day --date-order dmy")[0] == 0
    assert "--header-line" in ingested(command, tmp_path, "1,2\n3,4\n5,6\n")[2]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["csv", "parquet", "zarr"])
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_ingest_sorts_a_table(rng, summary, monkeypatch, form):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)
    ids, times = np.repeat(["a", "b'); --", "c"], 40), np.tile(pd.date_range("2020", periods=40), 3)
    table = pd.DataFrame({'the "id"': ids, "time": times, "x": rng.normal(size=120)})
    shuffled = table.sample(frac=1, random_state=1).reset_index(drop=True)
    if form == "zarr":
        data = shuffled.to_xarray().drop_vars("index")
        data.assign(both=(data.x * xr.DataArray([1, 2], dims="feature")).T).to_zarr("in-0.zarr")
    else:
        for i in range(2):
            getattr(shuffled[i::2], f"to_{form}")(f"in-{i}.{form}", index=False)
    line = f"ingest in-{'0' if form == 'zarr' else '*'}.{form} -o out.zarr --time time --sequence"
    assert [summary(line, 'the "id"')["status"] for _ in range(2)] == ["written", "already done"]
    stored = xr.open_zarr("out.zarr")
    for name in table:
        assert list(stored[name].values) == list(table[name].to_numpy())
    if form == "zarr":
        assert_array_equal(stored.both[:, 1], 2 * table.x)
    fitted = summary("fit hmm out.zarr -k 1 -o model.nc --variables x --sequence", 'the "id"')
    assert summary("score model.nc out.zarr -o scores.zarr")["log_likelihood"] == pytest.approx(
        fitted["log_likelihood"]
    )


def test_a_glob_of_packed_netcdf_files(rng, summary, folder, tmp_path):
    data = xr.DataArray(rng.normal(size=(6, 4)), {"time": pd.date_range("2020", periods=6), "cell": range(4)}, name="t")
    data[:, 0] = np.nan
    for i, scale in enumerate((0.001, 0.0005)):
        packing = {"t": {"dtype": "int16", "scale_factor": scale, "_FillValue": -32768}}
        data[3 * i : 3 * i + 3].to_netcdf(tmp_path / "part", encoding=packing)
        Location.of(f"{folder}/{1 - i}.nc").write((tmp_path / "part").read_bytes())
    summary(f"ingest {folder}/*.nc -o out.zarr")
    assert_allclose(xr.open_zarr("out.zarr").t, data, atol=1e-3)
    assert summary(f"fit mixture {folder}/*.nc -k 1 -o model.nc")["n_missing"] == 6


def test_values_that_netcdf_never_wrote_are_missing(tmp_path, summary):
    xr.Dataset({"t": ("row", np.float32([1, 9.96921e36]))}).to_netcdf(
        tmp_path / "in.nc", encoding={"t": {"_FillValue": None}}
    )
    summary("ingest in.nc -o out.zarr")
    assert_array_equal(open_input("out.zarr").t, [1, np.nan])


def test_quarters_are_times_and_inf_may_be_a_name(summary):
    Path("in.csv").write_text("quarter,rate,inf\n1954Q4,1.5,\n1954Q3,1.0,2\n1955Q1,0.5,3\n")
    summary("ingest in.csv --time quarter -o out.zarr")
    table = xr.open_zarr("out.zarr")
    assert table["quarter"].values.astype("M8[D]").astype(str).tolist() == ["1954-07-01", "1954-10-01", "1955-01-01"]
    np.testing.assert_array_equal(table["inf"], [2, np.nan, 3])


@pytest.mark.parametrize("names", [["wind (m/s)", "a\\b"], ["%/h", "%2F"]])
def test_ingest_keeps_names_with_slashes(summary, names):
    table = pd.DataFrame({names[0]: [1.5, 2.5, 5.0], names[1]: [3.0, 4.0, 8.0]})
    table.to_csv("in.csv", index=False)

    summary("ingest in.csv -o in.zarr")

    stored = bm.open_data("in.zarr")
    assert {name: stored[name].values.tolist() for name in stored.data_vars} == table.to_dict("list")
