"""Ids of every type stay apart, and go on from one night to the next."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import bigmix as bm
from tests.api.test_append import LAYOUT, both_formats, stored
from tests.builders import two_components, two_states

IDS = {
    "text": ["1.1", "1.10", "007"],
    "bytes": [b"\xff", b"\xff\0", b""],
    "long": [2**62, 2**62 + 1, -1],
    "unsigned": [2**63 + 1, 2**63 + 2, 1],
    "huge": [10**30, 10**30 + 1, 5],
    "decimal": [
        Decimal("12345678901234567890123456789012.5"),
        Decimal("12345678901234567890123456789012.6"),
        Decimal(2),
    ],
    "long decimal": [Decimal(f"{10**30}.{digit}") for digit in (1, 2, 3)],
    "uuid": [UUID(int=1), UUID(int=2), UUID(int=3)],
    "date": [date(2024, 1, 1), date(2024, 1, 2), date(1999, 12, 31)],
}
# Which of three sequences come in each night.
NIGHTS = [[0, 1], [2], [1, 2, 0], [0]]


def nights(ids_of_night):
    steps = [[2, 1, 0] for _ in range(3)]
    return [
        pd.DataFrame(
            {
                "id": pd.Series([ids[i] for i in present], dtype=object),
                "time": [steps[i].pop() for i in present],
                "x": np.sin(present) * 3,
            }
        )
        for ids, present in zip(ids_of_night, NIGHTS, strict=True)
    ]


def one_run(model):
    numbered = pd.concat(nights([["a", "b", "c"]] * 4), ignore_index=True)
    return model.score_samples(numbered, **LAYOUT)


def filtered_with_restarts(tables, folder):
    live = bm.Filter(two_states())
    densities = []
    for table in tables:
        densities.extend(live.update(table, **LAYOUT).log_density.values)
        live.state.to_netcdf(folder / "state.nc")
        live = bm.Filter(two_states(), xr.load_dataset(folder / "state.nc"))
    return densities


@pytest.mark.parametrize("kind", IDS)
def test_a_filter_keeps_them_through_its_file(tmp_path, kind):
    np.testing.assert_allclose(filtered_with_restarts(nights([IDS[kind]] * 4), tmp_path), one_run(two_states()))


@pytest.mark.parametrize(
    "forms",
    [(int, Decimal, int, Decimal), (Decimal, int, lambda i: Decimal(f"{i}.00"), int), (float, float, Decimal, int)],
)
def test_a_whole_number_is_one_id_in_any_type(tmp_path, forms):
    tables = nights([[form(i) for i in (10, 2**53 - 1, 0)] for form in forms])
    np.testing.assert_allclose(filtered_with_restarts(tables, tmp_path), one_run(two_states()))


def test_floats_that_lost_digits_are_not_matched_with_integers():
    live = bm.Filter(two_states())
    live.update(pd.DataFrame({"id": [2.0**60], "time": 0, "x": 0.0}), **LAYOUT)
    with pytest.raises(bm.BigmixError, match="lost the last digits"):
        live.update(pd.DataFrame({"id": [2**60 + 1], "time": 1, "x": 0.0}), **LAYOUT)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("kind", ["text", "bytes", "long", "unsigned", "long decimal", "uuid", "date"])
def test_an_append_keeps_them(tmp_path, suffix, kind):
    tables = nights([IDS[kind]] * 4)
    path = tmp_path / f"out.{suffix}"
    for table in (*tables, pd.concat(tables[::-1], ignore_index=True)):
        bm.append(two_states(), table, path, **LAYOUT)
    np.testing.assert_allclose(stored(path).log_density, one_run(two_states()))


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("model", [two_states(), two_components()])
def test_a_result_of_small_ids_as_floats_goes_on_with_integers(tmp_path, suffix, model):
    tables = nights([[1.0, 2.0, 3.0], *[[1, 2, 3]] * 3])
    path = tmp_path / f"out.{suffix}"
    for table in (*tables, tables[2]):
        bm.append(model, table, path, **LAYOUT)
    np.testing.assert_allclose(stored(path).log_density, one_run(model))


@pytest.mark.slow
def test_an_arrow_tables_time_tells_its_nights_apart(tmp_path):
    table = pd.DataFrame({"time": pd.date_range("2024", periods=8), "x": np.arange(8.0)})
    for night in (table[:4], table[4:], table[2:6]):
        bm.append(two_components(), pa.Table.from_pandas(night, preserve_index=False), tmp_path / "out.parquet")
    assert stored(tmp_path / "out.parquet").time.tolist() == table.time.tolist()


@pytest.mark.slow
def test_threads_share_a_filter_and_its_copies_go_their_own_way():
    live = bm.Filter(two_states())
    rows = [pd.DataFrame({"id": [f"s{i}"], "time": 0, "x": 1.0}) for i in range(60)]

    def update(row):
        live.update(row, **LAYOUT)
        return row.id[0] in live.state.sequence

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(update, rows))
    finally:
        sys.setswitchinterval(interval)
    state = live.state
    assert state.sizes["sequence"] == len(rows)
    for twin in (copy.copy(live), copy.deepcopy(live), pickle.loads(pickle.dumps(live))):
        xr.testing.assert_identical(twin.state, state)
        twin.update(rows[0].assign(time=1), **LAYOUT)
        xr.testing.assert_identical(live.state, state)
