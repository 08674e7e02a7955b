"""A row's features and its ids come from one evaluation of its partition."""

import gc
import os
import stat

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import blocks_of, two_components, two_states

MODELS = pytest.mark.parametrize("model", [two_components(), two_states()], ids=["mixture", "hmm"])
LAYOUT = {"variables": "x", "sequence": "id", "time": "time"}


@pytest.fixture
def table(rng):
    serial = np.arange(600)
    return pd.DataFrame({"serial": serial, "id": serial % 12, "time": serial // 12, "x": rng.normal(1.5, 2, 600)})


def in_any_order(frame):
    return frame.sample(frac=1)


def merged(table):
    other = pd.DataFrame({"id": range(12), "plan": "basic"})
    return dd.from_pandas(table, 5).merge(dd.from_pandas(other, 4), on="id", broadcast=False)


RESTLESS = {
    "merge": merged,
    "shuffle": lambda table: dd.from_pandas(table, 5).shuffle("id").map_partitions(in_any_order),
    "partitions in any order": lambda table: dd.from_pandas(table, 5).map_partitions(in_any_order),
    "a query with no order": lambda table: dd.from_map(in_any_order, [table[:250], table[250:]]),
}


@pytest.mark.slow
@MODELS
@pytest.mark.parametrize("kind", RESTLESS)
def test_scores_stay_with_their_rows(table, tmp_path, model, kind):
    with blocks_of(8000):
        scores = bm.score(model, RESTLESS[kind](table), keep="serial", outputs="log_density", **LAYOUT)
        bm.write(scores, tmp_path / "out.zarr")
        bm.append(model, RESTLESS[kind](table), tmp_path / "out.parquet", keep="serial", **LAYOUT)
    one_at_a_time = pd.DataFrame({name: scores[name].values for name in ("serial", "log_density")})
    stored = xr.open_zarr(tmp_path / "out.zarr").to_dataframe()
    for found in (one_at_a_time, stored, pd.read_parquet(tmp_path / "out.parquet")):
        assert_allclose(found.sort_values("serial").log_density, model.score_samples(table, **LAYOUT))


def test_an_array_that_is_not_read_from_a_store_is_computed_once(table, tmp_path):
    parts = [dask.delayed(np.random.permutation, pure=False)(rows) for rows in np.split(table.to_numpy(), 4)]
    rows = da.concatenate([da.from_delayed(part, (150, 4), float) for part in parts])
    data = xr.Dataset({"serial": ("row", rows[:, 0]), "x": ("row", rows[:, 3])})
    bm.write(bm.score(two_components(), data, variables="x", keep="serial"), tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet").sort_values("serial")
    assert_allclose(found.log_density, two_components().score_samples(table[["x"]]))


@pytest.mark.slow
def test_a_frame_that_only_reads_is_not_copied_and_any_other_is_private(table, tmp_path):
    table.to_parquet(tmp_path / "in.parquet", row_group_size=200)
    scratch = tmp_path / "not yet made"
    with dask.config.set({"temporary-directory": str(scratch)}):
        plain = dd.read_parquet(tmp_path / "in.parquet", split_row_groups=True).query("time > 3")
        scores = [bm.score(two_components(), plain, variables="x")]
        assert not list(scratch.glob("bigmix-*"))
        scores.append(bm.score(two_components(), RESTLESS["partitions in any order"](table), variables="x"))
    assert {stat.S_IMODE(file.stat().st_mode) for file in scratch.glob("bigmix-*")} == {0o600}
    del scores
    gc.collect()
    assert not list(scratch.glob("bigmix-*"))


@MODELS
def test_a_partition_that_changes_later_is_refused(table, tmp_path, model):
    def read(start, marker):
        rows = table[start : start + 200]
        return rows[::-1] if start and marker.exists() else rows

    frame = dd.from_map(read, [0, 200, 400], marker=tmp_path / "changed", meta=table[:0])
    scores = bm.score(model, frame, keep="serial", **LAYOUT)
    (tmp_path / "changed").touch()
    with pytest.raises(bm.BigmixError, match="has changed since it was first read"):
        bm.write(scores, tmp_path / "out.parquet")
    assert not os.path.exists(tmp_path / "out.parquet")


def test_the_same_frame_is_known_again(table, tmp_path):
    for _ in range(2):
        bm.write(bm.score(two_states(), dd.from_pandas(table, 3), **LAYOUT), tmp_path / "out.parquet")
    with pytest.raises(bm.BigmixError, match="already holds a result"):
        bm.write(bm.score(two_states(), dd.from_pandas(table.assign(x=1.0), 3), **LAYOUT), tmp_path / "out.parquet")


def test_whole_numbers_beside_a_gap_in_some_partitions(tmp_path):
    counts = [None, *range(1, 9)]
    flags = [True] * 8 + [None]
    pq.write_table(
        pa.table({"n": counts, "flag": flags, "x": np.arange(9.0)}), tmp_path / "in.parquet", row_group_size=3
    )
    frame = dd.read_parquet(tmp_path / "in.parquet", split_row_groups=True)
    assert bm.fit_mixture(frame[["n"]], 1).model.emission.means.item() == pytest.approx(4.5)
    bm.write(bm.score(two_components(), frame, variables="x", keep=["n", "flag"]), tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.select(["n", "flag"]).equals(pa.table({"n": counts, "flag": flags}))


def test_ids_that_pandas_has_rounded_are_refused(tmp_path):
    pq.write_table(pa.table({"order": [2**60 + 1, None], "x": [0.0, 1]}), tmp_path / "in.parquet")
    with pytest.raises(bm.BigmixError, match="'order' have lost digits.*pyarrow"):
        bm.score(two_components(), dd.read_parquet(tmp_path / "in.parquet"), variables="x", keep="order")
    frame = dd.read_parquet(tmp_path / "in.parquet", dtype_backend="pyarrow")
    assert bm.to_table(bm.score(two_components(), frame, variables="x", keep="order")).order[0] == 2**60 + 1


def test_weights_from_another_evaluation_of_a_merge_are_refused(table):
    frame = merged(table)
    with pytest.raises(bm.BigmixError, match="sample_weight is a Dask Series.*name"):
        bm.fit_mixture(frame, 1, variables="x", sample_weight=frame.time)
    mean = bm.fit_mixture(frame, 1, variables="x", sample_weight="time").model.emission.means.item()
    assert mean == pytest.approx(np.average(table.x, weights=table.time))
