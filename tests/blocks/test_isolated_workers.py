"""A real scheduler, and workers that see neither each other's temporary folder nor the client's."""

import gc
import os
import subprocess
import tempfile

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.tabular import partitions
from bigmix.groups import trainer
from tests.builders import blocks_of, draw, nightly_table, two_components, two_states
from tests.rigs import DaskProcesses, with_own_disk

pytestmark = pytest.mark.slow

LAYOUT = {"variables": "x", "sequence": "id", "time": "time", "step": "8h"}


@pytest.fixture(scope="module")
def isolated(tmp_path_factory):
    private = tmp_path_factory.mktemp("private")
    if subprocess.run(with_own_disk(private, ["true"]), capture_output=True).returncode:
        pytest.skip("this system lets no process mount a file system of its own")
    processes = DaskProcesses(tmp_path_factory.mktemp("cluster"), private)
    try:
        processes.revive()
        with Client(processes.address, set_as_default=False) as client:
            client.wait_for_workers(2)
            yield client, str(private)
    finally:
        processes.close()


@pytest.fixture
def on_cluster(isolated):
    """Use as `with on_cluster():`. The client's temporary folder has the same path as the workers' own."""
    client, private = isolated
    return lambda: dask.config.set({"scheduler": client, "temporary-directory": private})


def test_no_process_sees_the_temporary_files_of_another(isolated):
    client, private = isolated
    with tempfile.NamedTemporaryFile(prefix="mark-", dir=private):
        made = client.run(lambda: os.path.basename(tempfile.mkstemp(prefix="mark-")[1]))
        seen = client.run(lambda: [name for name in os.listdir(private) if name.startswith("mark-")])
    assert len(seen) == 2
    assert seen == {worker: [name] for worker, name in made.items()}


@pytest.mark.parametrize("route", ["Dask", "Parquet", "stream"])
def test_an_unsorted_table(rng, tmp_path, on_cluster, monkeypatch, route):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)
    table = nightly_table(rng, 20).reset_index(drop=True)
    table.to_parquet(tmp_path / "in.parquet", row_group_size=60)
    routes = {
        "Dask": lambda: dd.from_pandas(table, 4),
        "Parquet": lambda: bm.open_data(tmp_path / "in.parquet"),
        "stream": lambda: pa.table(table).to_reader(50),
    }
    with on_cluster(), blocks_of(12_000):
        scores = bm.score(two_states(), routes[route](), outputs="log_density", **LAYOUT)
        assert len(scores.log_density.chunks[0]) > 1
        bm.write(scores, tmp_path / "out.parquet")
        kept = scores.persist()
        del scores
        gc.collect()
        values = kept.log_density.values
    written = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(written[["id", "time"]], table[["id", "time"]])
    for found in (written.log_density, values):
        assert_allclose(found, two_states().score_samples(table, **LAYOUT))


@pytest.mark.parametrize("layout", ["grid", "table"])
def test_groups_across_chunks(rng, tmp_path, on_cluster, monkeypatch, layout):
    monkeypatch.setattr(trainer, "_LEAST_ROW_CAPACITY", 100)
    x = rng.normal(size=(80, 6)) + 10 * np.arange(6)
    data = xr.Dataset({"x": (("time", "cell"), x)}, {"cell": np.arange(6)})
    if layout == "table":
        data = xr.Dataset({"x": ("row", x.ravel()), "cell": ("row", np.tile(np.arange(6), 80))})
    data.chunk({"time": 10} if layout == "grid" else 70).to_zarr(tmp_path / "in.zarr")
    with on_cluster(), blocks_of(1000 if layout == "grid" else 6000):
        fit = bm.fit_mixture(xr.open_zarr(tmp_path / "in.zarr"), 1, by="cell")
    assert_allclose(fit.model.parameters.means.values.ravel(), x.mean(axis=0))


@pytest.mark.parametrize("steps_per_chunk", [1, 100])
def test_an_hmm_in_chunks_of_time(tmp_path, on_cluster, steps_per_chunk):
    data = draw(two_states(), {"time": 40 if steps_per_chunk == 1 else 400, "cell": 12})
    data.chunk(time=steps_per_chunk).to_dataset().to_zarr(tmp_path / "in.zarr")
    with on_cluster(), blocks_of(6000 if steps_per_chunk == 1 else 60_000):
        scores = bm.score(two_states(), xr.open_zarr(tmp_path / "in.zarr"))
        bm.write(scores, tmp_path / "out.zarr")
        computed = scores.compute()
        fit = bm.refine(two_states(), xr.open_zarr(tmp_path / "in.zarr"), max_iter=1)
    for found in (computed, xr.open_zarr(tmp_path / "out.zarr")):
        xr.testing.assert_allclose(found, bm.score(two_states(), data))
    assert fit.log_likelihood == pytest.approx(bm.refine(two_states(), data, max_iter=1).log_likelihood)


@pytest.mark.parametrize("model", [two_components(), two_states()], ids=["mixture", "hmm"])
def test_a_merged_frame(rng, tmp_path, on_cluster, model):
    table = nightly_table(rng, 20).reset_index(drop=True).assign(serial=lambda frame: frame.index)
    owners = pd.DataFrame({"id": table.id.unique()}).assign(owner=lambda frame: frame.id.str.upper())
    layout = LAYOUT if model.kind == "hmm" else {"variables": "x"}
    # Dask chooses this by itself only for its default client, and would otherwise merge through one shared disk.
    with on_cluster(), blocks_of(12_000), dask.config.set({"dataframe.shuffle.method": "p2p"}):
        merged = dd.from_pandas(table, 4).merge(dd.from_pandas(owners, 3), on="id", broadcast=False)
        bm.write(bm.score(model, merged, keep=["serial", "owner"], **layout), tmp_path / "out.parquet")
    written = pd.read_parquet(tmp_path / "out.parquet").sort_values("serial")
    assert written.owner.tolist() == table.id.str.upper().tolist()
    assert_allclose(written.log_density, model.score_samples(table, **layout))


@pytest.mark.parametrize("model", [two_components(), two_states()], ids=["mixture", "hmm"])
def test_a_rechunked_array(tmp_path, on_cluster, model):
    data = draw(model, {"time": 60, "cell": 12})
    data.chunk(time=10).to_dataset().to_zarr(tmp_path / "in.zarr")
    with on_cluster(), blocks_of(8000), dask.config.set({"array.rechunk.method": "p2p"}):
        rechunked = xr.open_zarr(tmp_path / "in.zarr").chunk(time=30, cell=3) + 0
        assert any("p2p" in name for name in rechunked["value"].data.dask.layers)
        bm.write(bm.score(model, rechunked), tmp_path / "out.zarr")
        fit = bm.refine(model, rechunked, max_iter=1)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr"), bm.score(model, data))
    assert fit.log_likelihood == pytest.approx(bm.refine(model, data, max_iter=1).log_likelihood)


def test_tasks_are_named_for_bigmix_and_their_pass(isolated, on_cluster, rng):
    client, _ = isolated
    with on_cluster(), blocks_of(4000):
        bm.fit_mixture(dask.array.from_array(rng.normal(size=(4000, 2)), (500, 2)), 2, n_init=1)
    prefixes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"bigmix-sample", "bigmix-totals", "bigmix-combine"} <= set(prefixes)
