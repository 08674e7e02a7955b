"""Tables that come as a stream of Arrow's batches, and can be read only once."""

import gc
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.tabular import partitions
from tests.builders import blocks_of, nightly_table, two_components, two_states

LAYOUT = {"variables": "x", "sequence": "id", "time": "time", "step": "8h"}
STREAMS = {
    "Arrow": lambda frame: pa.table(frame).to_reader(40),
    "Polars": lambda frame: pl.from_pandas(frame).lazy(),
    "DuckDB": lambda frame: duckdb.connect().from_arrow(pa.table(frame)),
}


@pytest.mark.slow
@pytest.mark.parametrize("most_cells", [0, 10**6])
@pytest.mark.parametrize("library", STREAMS)
def test_every_call_takes_a_stream(rng, tmp_path, monkeypatch, library, most_cells):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", most_cells)
    frame = nightly_table(rng, 8).reset_index(drop=True)
    model = two_states()
    calls = [
        lambda data: model.score_samples(data, **LAYOUT),
        lambda data: bm.refine(model, data, max_iter=1, **LAYOUT).log_likelihood,
        lambda data: bm.impute(model, data, **LAYOUT).x,
        lambda data: bm.forecast(model, data, 2, **LAYOUT).probability,
        lambda data: bm.Filter(model).update(data, **LAYOUT).log_density,
    ]
    with blocks_of(6000):
        for call in calls:
            assert_allclose(call(STREAMS[library](frame)), call(frame))
        for last in (3, 7):
            bm.append(model, STREAMS[library](frame[frame.night <= last]), tmp_path / "out.parquet", **LAYOUT)
    stored = pd.read_parquet(tmp_path / "out.parquet")
    assert_allclose(stored.log_density.sum(), bm.log_likelihood(model, frame, **LAYOUT))


def test_a_stream_that_was_read_already_is_refused():
    stream = pa.table({"x": [1.0, 2]}).to_reader()
    bm.log_likelihood(two_components(), stream)
    with pytest.raises(bm.BigmixError, match="read already"):
        bm.log_likelihood(two_components(), stream)


def test_a_table_with_no_rows_has_no_scores():
    for data in (pa.table({"x": pa.array([], "f8")}), duckdb.sql("select 1.5 as x where false")):
        assert bm.to_table(bm.score(two_components(), data)).shape == (0, 4)


@pytest.mark.slow
def test_a_long_stream_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 100_000)
    gc.collect()
    before = pa.total_allocated_bytes()
    held = []

    def batches():
        for number in range(200):
            held.append(pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[0])
            yield pa.record_batch({"x": np.full(10_000, float(number))})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.float64()}), batches())
    tracemalloc.start()
    try:
        with blocks_of(1e6):
            scores = bm.score(two_components(), stream)
    finally:
        tracemalloc.stop()
    assert scores.sizes["row"] == 2_000_000
    assert max(held) < 4e6  # The stream has 16 MB.


def test_an_index_of_times_that_pandas_left_orders_the_rows(rng):
    frame = pd.DataFrame({"x": rng.normal(1.5, 2, 30)}, pd.date_range("2030", periods=30))
    backwards = pa.Table.from_pandas(frame[::-1])
    assert_allclose(two_states().score_samples(backwards)[::-1], two_states().score_samples(frame))


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(bm.BigmixError, match="two columns named 'x'"):
        bm.score(two_components(), pa.table([[1.0], [2.0]], names=["x", "x"]))


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_a_type_that_arrow_lacks_matters_only_if_it_is_used(kind):
    x = [0.5, 2.0]
    frame = kind({"x": x, "wide": pl.Series([2**100, 1], dtype=pl.Int128)})
    model = two_states()
    expected = model.score_samples(pd.DataFrame({"x": x}), variables="x")
    assert_allclose(model.score_samples(frame, variables="x"), expected)
    with pytest.raises(bm.BigmixError, match="'wide', of type Int128"):
        bm.score(model, frame, variables="x", keep=["wide"])
