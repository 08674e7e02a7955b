"""Real processes, killed at the worst moments. The benchmark `faults` kills at a hundred seeded ones."""

import os
import signal
import subprocess

import psutil
import pytest
import xarray as xr
from distributed import Client

import bigmix as bm
from bigmix.jobs import spec
from bigmix.jobs.cluster import scheduling
from bigmix.storage.location import Location
from tests.builders import blocks_of, draw, random_gaussian, sticky_hmm
from tests.rigs import DaskProcesses, start, stop, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def processes(tmp_path_factory, s3):
    cluster = DaskProcesses(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


def has_finished_a_block(target):
    stores = [target, *target.neighbours("partial-")]
    ledgers = [store / "_bigmix/ledger" for store in stores]
    return any(name.endswith(".json") for each in ledgers for work in each.names() for name in (each / work).names())


@pytest.mark.parametrize(
    ("victim", "folder"),
    [("client", "s3"), ("worker", "disk"), ("scheduler", "disk"), ("sigterm", "disk")],
    indirect=["folder"],
)
def test_a_killed_run_is_finished_by_the_next(rng, processes, tmp_path, folder, victim):
    model = sticky_hmm(random_gaussian(rng, 2, 2))
    bm.save(model, f"{folder}/model.nc")
    draw(model, 20_000 if folder.startswith("s3") else 40_000).chunk(time=1000).to_dataset().to_zarr(
        f"{folder}/in.zarr"
    )
    processes.revive()
    target = Location.of(f"{folder}/out.zarr")
    line = (
        "bigmix",
        "score",
        f"{folder}/model.nc",
        f"{folder}/in.zarr",
        "-o",
        target,
        "--scheduler-file",
        processes.file,
    )
    options = {"env": {**os.environ, "DASK_BIGMIX__BLOCK_SIZE": "90kB"}, "stderr": subprocess.PIPE, "text": True}
    with start(*line, **options) as client:
        wait_until(lambda: has_finished_a_block(target) or client.poll() is not None)
        if victim == "sigterm":
            client.send_signal(signal.SIGTERM)
        else:
            stop({"client": client, "worker": processes.workers[0], "scheduler": processes.scheduler}[victim])
        errors = client.communicate(timeout=90)[1]
    assert client.returncode == {"client": -9, "worker": 0, "scheduler": 75, "sigterm": 143}[victim], errors
    assert "Traceback" not in errors
    if victim != "worker":
        with pytest.raises(FileNotFoundError):
            xr.open_zarr(target.url)
        processes.revive()
        with start(*line, **options) as client:
            errors = client.communicate(timeout=90)[1]
        assert client.returncode == 0, errors
        assert "scoring: 0 of" not in errors
    with blocks_of(90_000):
        xr.testing.assert_equal(xr.open_zarr(target.url), bm.score(model, xr.open_zarr(f"{folder}/in.zarr")))


@pytest.mark.parametrize(
    ("stub", "message"), [("raise ImportError", "no bigmix"), ("__version__ = '0.0'", "bigmix 0.0")]
)
def test_a_worker_without_this_version_is_named(processes, tmp_path, stub, message):
    (tmp_path / "bigmix.py").write_text(stub)
    processes.revive()
    processes.start_worker(cwd=tmp_path)
    try:
        with Client(processes.address, set_as_default=False) as client:
            client.wait_for_workers(3)
        with pytest.raises(bm.BigmixError, match=message), scheduling(spec.Cluster(scheduler=processes.address)):
            pass
    finally:
        stop(processes.workers.pop())


def test_a_local_cluster_listens_on_loopback_alone():
    with scheduling(spec.Cluster(workers=1)):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        addresses = {c.laddr.ip for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}
