"""A batch's kept column takes the stored type only if none of its values changes."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import bigmix as bm
from tests.builders import two_components, two_states

NOON = datetime.datetime(2020, 1, 2, 12)


def noon(unit, zone=None):
    return pa.array([NOON], pa.timestamp(unit, zone))


def pairs(value, kind):
    return pa.array([[("a", value)]], pa.map_(pa.string(), kind))


def append(path, night, cells):
    table = pa.table({"time": [night], "x": [0.5], "note": cells})
    bm.append(two_components(), table, path, variables="x", time="time", keep="note")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "later"),
    [
        ([{"a": 1}], [{"a": 1, "b": 2}]),
        ([[{"a": 1}]], [[{"b": 2}]]),
        (pa.array([[0.5]], pa.list_(pa.float32())), [[0.1]]),
        ([{"code": 7}], [{"code": "007"}]),
        (pairs(True, pa.bool_()), pairs(5, pa.int64())),
        ([NOON.time()], noon("us")),
        (noon("us", "Asia/Tokyo"), noon("us")),
        (noon("ns", "Asia/Tokyo"), noon("ns")),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, first, later):
    path = tmp_path / "out.parquet"
    append(path, 0, first)
    with pytest.raises(bm.BigmixError, match="'note' do not fit"):
        append(path, 1, later)
    assert pq.read_table(path).num_rows == 1


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ([{"a": 1, "b": 2}], [{"a": 3}], {"a": 3, "b": None}),
        ([[0.1]], pa.array([[0.5, None]], pa.large_list(pa.float32())), [0.5, None]),
        (pairs(1, pa.int64()), pairs(5, pa.int8()), [("a", 5)]),
        (noon("ns", "Asia/Tokyo"), noon("s", "UTC"), NOON.replace(tzinfo=datetime.UTC)),
        (noon("ns", "Asia/Tokyo"), pa.nulls(1, pa.timestamp("ns")), None),
    ],
)
def test_a_value_that_stays_the_same_is_converted(tmp_path, first, later, expected):
    path = tmp_path / "out.parquet"
    append(path, 0, first)
    append(path, 1, later)
    assert pq.read_table(path)["note"].to_pylist()[1] == expected


@pytest.mark.slow
@pytest.mark.parametrize("model", [two_components(), two_states()], ids=["mixture", "hmm"])
@pytest.mark.parametrize("note", [{"a": 1}, ["a", "b"], [1, 2]], ids=str)
def test_parquet_takes_nested_columns_with_the_history_or_without(tmp_path, model, note):
    table = pa.table({"id": [7] * 3, "time": [0, 1, 2], "x": [0.5] * 3, "note": [note] * 3})
    path = tmp_path / "out.parquet"
    for batch in (table[:1], table[:2], table[2:], table[1:]):
        bm.append(model, batch, path, variables="x", sequence="id", time="time", keep="note")
    assert pq.read_table(path)["note"].to_pylist() == [note] * 3


@pytest.mark.parametrize(
    ("stored", "same", "changed"),
    [
        ([{"a": 1, "b": None}], [{"a": 1.0}], [{"a": 2}]),
        ([{"a": "x", "b": [1, 2]}], [{"b": [1, 2], "a": "x"}], [{"a": "x", "b": [2, 1]}]),
        ([[2**60, None]], [[2**60, None]], [[2**60 + 1, None]]),
        ([["7"]], pa.array([["7"]], pa.large_list(pa.large_string())), [["007"]]),
        (pairs(5, pa.int64()), pairs(5, pa.int8()), pairs(6, pa.int64())),
        (pa.array([[NOON]], pa.list_(pa.timestamp("ns"))), [[NOON]], [[NOON.replace(second=1)]]),
        ([[1]], [[1.0]], pa.array([None], pa.list_(pa.int64()))),
    ],
)
def test_a_nested_value_that_comes_again_is_compared(tmp_path, stored, same, changed):
    path = tmp_path / "out.parquet"
    append(path, 0, stored)
    append(path, 0, same)
    with pytest.raises(bm.BigmixError, match="its 'note' has changed"):
        append(path, 0, changed)
    assert pq.read_table(path).num_rows == 1


@pytest.mark.parametrize(("note", "other"), [({"a": 1}, {"a": 2}), (["a"], ["b"]), ([1, 2], [1, 3])], ids=str)
def test_so_is_one_in_a_data_frame(tmp_path, note, other):
    def append_frame(notes):
        frame = pd.DataFrame({"time": range(len(notes)), "x": 0.5, "note": notes})
        bm.append(two_components(), frame, tmp_path / "out.parquet", variables="x", time="time", keep="note")

    append_frame([note, None])
    append_frame([note, None, other])
    with pytest.raises(bm.BigmixError, match="its 'note' has changed"):
        append_frame([other, None, other])


def test_zarr_still_refuses_structs(tmp_path):
    with pytest.raises(bm.BigmixError, match="Write to Parquet"):
        append(tmp_path / "out.zarr", 0, [{"a": 1}])
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_zarr_takes_no_local_time_for_utc(tmp_path):
    path = tmp_path / "out.zarr"
    append(path, 0, noon("us", "Asia/Tokyo"))
    with pytest.raises(bm.BigmixError, match="'note' do not fit"):
        append(path, 1, noon("us"))
    append(path, 1, noon("us", "UTC"))
    append(path, 2, pa.nulls(1, pa.timestamp("us")))
    assert bm.open_data(path).sizes["row"] == 3


@pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
def test_no_utc_is_put_among_local_times(tmp_path, name):
    append(tmp_path / name, 0, noon("us"))
    with pytest.raises(bm.BigmixError, match="'note' have a zone"):
        append(tmp_path / name, 1, noon("us", "Asia/Tokyo"))
    assert bm.open_data(tmp_path / name).sizes["row"] == 1
