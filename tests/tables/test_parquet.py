"""Finding and reading Parquet, as the programs that write it leave it."""

import datetime
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import bigmix as bm
from bigmix.data.tabular import partitions
from bigmix.storage.location import Location
from tests.builders import THE_FIT, blocks_of, two_components, two_states
from tests.rigs import bytes_sent

pytestmark = pytest.mark.usefixtures("in_empty_folder")


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["in memory", "lazily"])
def either_way(request, monkeypatch):
    if request.param == "lazily":
        monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def column(path, name="x"):
    return bm.open_data(path)[name].values.tolist()


def kept(path, name):
    bm.write(bm.score(two_components(), bm.open_data(path), variables="x", keep=name), "out.parquet", overwrite=True)
    return pq.read_table("out.parquet")[name]


def test_every_file_is_found_under_any_name_and_through_links():
    write("in/a=1/part-2.snappy.parq", x=[1.0])
    write("in/a=1/part-10", x=[2.0])
    write("elsewhere/a=9/data.parquet", x=[3.0])
    write("loose", x=[4.0])
    os.symlink(os.path.abspath("elsewhere/a=9"), "in/a=2")
    os.mkdir("in/a=3")
    os.symlink(os.path.abspath("loose"), "in/a=3/link.parquet")
    for name in ("README.txt", "_SUCCESS", ".part-2.crc", "schema.json"):
        Path("in", name).write_text("no table")
    for path in ("in", "in/a=*/*", "in/a=?"):
        assert column(path) == [1, 2, 3, 4]
        assert column(path, "a") == [1, 1, 2, 3]


def test_a_part_whose_name_begins_like_a_note_is_read():
    for number, name in enumerate(["License_plates", "licenses-2020.parquet", "permits.parquet", "readmes.parq"]):
        write(f"in/{name}", x=[float(number)])
    Path("in/LICENSE").write_text("no table")
    assert column("in") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("in/more.csv").write_text("x\n1\n"), "more.csv is not Parquet"),
        (lambda: Path("in/b.parquet").write_bytes(b""), "b.parquet is damaged"),
        (lambda: Path("in/b").write_bytes(Path("in/a.parquet").read_bytes()[:-9]), "b is damaged"),
        (lambda: os.symlink("unmounted", "in/year=2020"), "year=2020 is a link to nothing"),
    ],
)
def test_a_part_that_cannot_be_read_is_never_passed_over(spoil, message):
    write("in/a.parquet", x=[1.0])
    spoil()
    with pytest.raises(bm.BigmixError, match=message):
        bm.open_data("in")


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x.commit", "Hudi")],
)
def test_a_table_with_a_log_is_refused(folder, log, kind):
    write("rows", x=[1.0])
    Location.of(f"{folder}/t/data/day=1/0.parquet").write(Path("rows").read_bytes())
    Location.of(f"{folder}/t/{log}").write(b"{}")
    for path in ("t", "t/data", "t/data/day=1", "t/data/*/*.parquet"):
        with pytest.raises(bm.BigmixError, match=f"table of {kind}"):
            bm.open_data(f"{folder}/{path}")


def test_only_folders_below_the_input_are_its_partitions():
    for code in ("007", "7", "__HIVE_DEFAULT_PARTITION__"):
        write(f"time=3/in/shop=a%2Fb/code={code}/0.parquet", x=[1.0])
    data = bm.open_data("time=3/in")
    assert set(data.variables) == {"x", "shop", "code"}
    assert data.shop.values.tolist() == ["a/b"] * 3
    assert data.code.values.tolist() == ["007", "7", None]


@pytest.mark.usefixtures("either_way")
def test_files_may_differ_in_what_is_not_used(summary, command):
    write("in/1.parquet", x=pa.array([1], pa.int8()), note=[1], shop=pa.array(["a"]).dictionary_encode())
    write("in/2.parquet", x=[2.5, None], note=["a", "b"], shop=["b", "c"], extra=[1, 2])
    assert summary(f"{THE_FIT} in --variables x")["n_observations"] == 2
    assert kept("in", "shop").to_pylist() == ["a", "b", "c"]
    for line, message in (("", "'note' has different types"), ("--variables x,extra", "1.parquet has the columns")):
        code, _, error = command(f"{THE_FIT} in {line}")
        assert (code, message in error) == (2, True), error
    with pytest.raises(bm.BigmixError, match="'note' has different types"):
        kept("in", "note")


@pytest.mark.usefixtures("either_way")
def test_decimals_that_floats_hold_go_with_the_floats_of_another_file():
    write("in/1.parquet", x=[1.0] * 3, price=[Decimal("1.10"), None, Decimal("100000000000000000000.00")])
    write("in/2.parquet", x=[1.0], price=[0.5])
    assert kept("in", "price").to_pylist() == [1.1, None, 1e20, 0.5]


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", [int, Decimal])
def test_a_long_id_is_not_rounded_to_suit_another_file(kind):
    write("in/1.parquet", x=[1.0], order=[kind(2**60 + 1)])
    write("in/2.parquet", x=[1.0], order=[0.5])
    with pytest.raises(bm.BigmixError, match="'order' has a value that double cannot hold"):
        kept("in", "order")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "times",
    [
        pa.array([datetime.datetime(9999, 12, 31), None, datetime.datetime(1, 1, 1, 0, 0, 0, 1)]),
        pa.array([1_700_000_000_123_456_789, None, -1], pa.timestamp("ns")),
    ],
    ids=["far", "fine"],
)
def test_int96_times_keep_every_digit(times):
    table = pa.table({"x": [1.0, 2, 3], "until": times})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert kept("in.parquet", "until").combine_chunks().equals(times)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_text_in_any_encoding(encoding):
    table = pa.table({"x": [1.0, 2, 3], "shop": ["north", None, "north"]})
    pq.write_table(table, "in.parquet", use_dictionary=False, column_encoding={"shop": encoding})
    assert kept("in.parquet", "shop").equals(table["shop"])


@pytest.mark.usefixtures("either_way")
def test_an_index_that_is_only_in_the_schema_is_kept():
    os.mkdir("in")
    for start in (100, 200):
        frame = pd.DataFrame({"x": [1.0, 2, 3]}, pd.RangeIndex(start, start + 6, 2, name="order"))
        frame.to_parquet(f"in/{start}.parquet", row_group_size=2)
    with blocks_of(100):
        assert column("in", "order") == [100, 102, 104, 200, 202, 204]


@pytest.mark.usefixtures("either_way")
def test_features_of_any_type_of_number_are_the_nearest_floats():
    prices = [Decimal(cents) / 100 for cents in range(1, 200)]
    write("in.parquet", x=pa.array([*prices, None], pa.decimal128(30, 2)))
    expected = two_components().score_samples(np.array([[*map(float, prices), np.nan]]).T)
    data = bm.open_data("in.parquet")
    np.testing.assert_array_equal(two_components().score_samples(data), expected)
    np.testing.assert_array_equal(two_components().score_samples(data.isel(row=slice(None, None, -1))), expected[::-1])


@pytest.mark.usefixtures("either_way")
def test_long_categories_beside_a_gap_stay_apart():
    write("in.parquet", x=[2**60 + 1, 2**60 + 2, None])
    for data in (
        bm.open_data("in.parquet"),
        pq.read_table("in.parquet"),
        pd.read_parquet("in.parquet", dtype_backend="pyarrow"),
    ):
        assert bm.fit_mixture(data, 1, family="categorical").model.emission.vocabularies[0] == (2**60 + 1, 2**60 + 2)


@pytest.mark.usefixtures("either_way")
def test_decimal_times_order_the_rows(rng):
    x = rng.normal(1.5, 2, 20)
    write("in.parquet", x=x[::-1], time=pa.array([Decimal(t) / 2 for t in range(20)][::-1], pa.decimal128(9, 1)))
    bm.save(two_states(), "m.nc")
    for n_rows in (20, 20):
        bm.append(two_states(), bm.open_data("in.parquet").isel(row=slice(n_rows)), "out.parquet", step=0.5)
    written = pq.read_table("out.parquet")
    assert written["time"].equals(pq.read_table("in.parquet")["time"])
    np.testing.assert_allclose(written["log_density"].to_numpy()[::-1], two_states().score_samples(x))


@pytest.mark.usefixtures("either_way")
def test_ingest_keeps_every_digit_and_its_features_stay_numbers(summary):
    long = pa.array([Decimal("1.000000000000000001"), Decimal(3), None], pa.decimal128(38, 18))
    write("in.parquet", id=[2**60 + 2, 2**60 + 1, 2**60 + 1], site=[b"quay", b"dune", None], n=[1, None, 3], x=long)
    summary("ingest in.parquet -o in.zarr --sequence id")
    store = xr.load_dataset("in.zarr", engine="zarr")
    assert store.id.values.tolist() == [2**60 + 1, 2**60 + 1, 2**60 + 2]
    assert store.site.values.tolist() == ["dune", "", "quay"]
    assert store.x.values[2] == "1.000000000000000001"
    summary(f"{THE_FIT} in.zarr --variables x,n")
    assert bm.load("m.nc").emission.means.tolist() == [[2, 2]]


@pytest.mark.usefixtures("either_way")
def test_each_byte_in_use_is_fetched_about_once(rng, s3, summary):
    table = pa.table({name: rng.normal(size=100_000) for name in ("x", "y", "unused", "key")})
    model = bm.Mixture([1.0], bm.Gaussian([[0.0, 0.0]], [1.0], "spherical"))
    pq.write_table(table, "in.parquet", row_group_size=10_000, use_dictionary=False)
    Location.of(f"{s3}/once.parquet").write(Path("in.parquet").read_bytes())
    bm.save(model, "m.nc")
    bytes_sent(f"{s3}/once")
    with blocks_of(1e6):
        summary(f"score m.nc {s3}/once.parquet --variables x,y --keep key -o out.parquet")
    assert 1 < bytes_sent(f"{s3}/once") / table.select(["x", "y", "key"]).nbytes < 1.1
