import gc

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from bigmix.blocks import batches
from bigmix.data.tabular import partitions
from bigmix.storage.inputs.parquet_files import ParquetFile
from tests.builders import blocks_of, nightly_table, two_states

LAYOUT = {"variables": "x", "sequence": "id", "time": "time", "step": "8h"}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "rows_per_batch", lambda _: 70)
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)


@pytest.mark.slow
def test_an_unsorted_lazy_table_comes_back_in_its_order(rng, tmp_path, cluster):
    table = nightly_table(rng, 20).assign(w=lambda t: t.id.str[1:].astype(float))
    with dask.config.set(temporary_directory=str(tmp_path)), blocks_of(3000), cluster():
        scores = bm.score(two_states(), lazy := dd.from_pandas(table, 5), **LAYOUT)
        for per in ("observation", "sequence"):
            expected = bm.to_table(bm.score(two_states(), table, **LAYOUT), per=per)
            pd.testing.assert_frame_equal(bm.to_table(scores, per=per), expected, check_index_type=False)
        totals = [
            bm.refine(two_states(), each, max_iter=2, tol=0, sample_weight="w", **LAYOUT) for each in (lazy, table)
        ]
    assert totals[0].log_likelihood == pytest.approx(totals[1].log_likelihood)
    del scores, totals
    gc.collect()
    assert not list(tmp_path.glob("bigmix-*"))


@pytest.mark.slow
def test_the_command_reads_only_the_columns_in_use(rng, summary, monkeypatch):
    table, read, real = nightly_table(rng, 20), set(), ParquetFile.read
    table.assign(other=[[1.0, 2]] * len(table)).to_parquet("in.parquet", row_group_size=50)
    monkeypatch.setattr(ParquetFile, "read", lambda *given: read.update(given[2]) or real(*given))
    bm.save(two_states(), "model.nc")
    line = "score model.nc in.parquet --variables x --sequence id --time time --step 8h -o"
    assert [summary(line, "out.parquet")["status"] for _ in range(2)] == ["written", "already done"]
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 10**6)
    summary(line, "small.parquet")
    assert read == {"id", "time", "x"}
    for name in ("out", "small"):
        pd.testing.assert_frame_equal(
            pd.read_parquet(f"{name}.parquet"), bm.to_table(bm.score(two_states(), table, **LAYOUT))
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[:1]], ignore_index=True), "of id=.* is a duplicate"),
        (lambda t: t.assign(id=t.id.where(t.index != 150)), "'id' is missing in row 150"),
        (lambda t: t.assign(x=t.x.where(t.index != 150, np.inf)), "in the sequence id=.* infinite"),
    ],
)
def test_faults_are_named(rng, change, message):
    with pytest.raises(bm.BigmixError, match=message):
        bm.log_likelihood(two_states(), dd.from_pandas(change(nightly_table(rng, 20)), 4), **LAYOUT)
