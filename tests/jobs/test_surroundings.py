"""Where clusters, stores and the system behave in their less usual ways."""

import errno
import fcntl
import os
import signal
import subprocess

import dask
import numpy as np
import pytest
import s3fs
import xarray as xr
from distributed import Client, LocalCluster, get_worker

import bigmix as bm
from bigmix import faults
from bigmix.errors import BusyError
from bigmix.jobs.outcome import exit_code_and_message
from bigmix.storage import lock
from bigmix.storage.location import Location
from tests.builders import THE_FIT, blocks_of, draw, two_components, two_states
from tests.rigs import start, stop

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "processes": False,
    "protocol": "tcp",
}


@pytest.fixture
def data(tmp_path):
    draw(two_components(), 400).to_dataset().chunk(observation=100).to_zarr(tmp_path / "in.zarr")
    return xr.open_zarr(tmp_path / "in.zarr")


@pytest.mark.slow
def test_a_lease_that_was_taken_over_stays_lost(s3, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 60)
    monkeypatch.setattr(lock, "_is_alive", lambda *_: False)
    target = Location.of(f"{s3}/again.zarr")
    first = lock.locked(target)
    confirm_first = first.__enter__()
    with lock.locked(target):
        pass
    with lock.locked(target) as confirm_third:
        with pytest.raises(BusyError):
            confirm_first()
        first.__exit__(None, None, None)
        confirm_third()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["_pipe_file", "_cat_file", "_cp_file", "_ls", "_rm_file"])
def test_a_passing_fault_of_s3_is_retried_wherever_it_falls(s3, data, summary, monkeypatch, method):
    folder, real, seen = f"{s3}/{method}", getattr(s3fs.S3FileSystem, method), set()
    data.to_zarr(f"{folder}/in.zarr")

    async def fail_once(self, path, *arguments, **options):
        if path not in seen and "/in.zarr/" not in path:
            seen.add(path)
            raise ConnectionResetError
        return await real(self, path, *arguments, **options)

    monkeypatch.setattr(faults, "_PAUSES", (0, 0, 0))
    monkeypatch.setattr(s3fs.S3FileSystem, method, fail_once)
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        for k in (1, 2):
            total = summary(f"fit mixture {folder}/in.zarr -k {k} -o {folder}/m.nc")["log_likelihood"]
            summary(f"score {folder}/m.nc {folder}/in.zarr -o {folder}/s.zarr --overwrite")
    finally:
        monkeypatch.undo()
        s3fs.S3FileSystem.clear_instance_cache()
    assert seen
    assert xr.open_zarr(f"{folder}/s.zarr").log_density.sum() == pytest.approx(total)


@pytest.mark.slow
def test_a_folder_marker_on_s3_is_an_empty_folder(s3, data):
    Location.of(s3).fs.call_s3("put_object", Bucket="bucket", Key="marked.zarr/", Body=b"")
    bm.write(bm.score(two_components(), data), f"{s3}/marked.zarr")
    assert xr.open_zarr(f"{s3}/marked.zarr").label.size == 400


def test_an_adaptive_cluster_with_no_workers_yet(data, summary):
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="50ms", wait_count=1000)
        assert summary(f"{THE_FIT} in.zarr --wait 3 --scheduler {cluster.scheduler_address}")["n_observations"] == 400


def only_where_licensed(values):
    assert not values.size or get_worker().name == "licensed"
    return values


@pytest.mark.slow
@pytest.mark.parametrize("model", [two_components(), two_states()])
def test_annotations_of_the_input_reach_the_tasks_that_read_it(data, tmp_path, model):
    with dask.annotate(workers=["licensed"]):
        values = data["value"].data.map_blocks(only_where_licensed, meta=np.empty((0, 0)))
    expected = bm.log_likelihood(model, data)
    with LocalCluster(n_workers=2, **LOOPBACK) as cluster, Client(cluster) as client, blocks_of(2000):
        cluster.worker_spec["licensed"] = next(iter(cluster.new_worker_spec().values()))
        cluster.scale(3)
        client.wait_for_workers(3)
        assert bm.log_likelihood(model, values) == pytest.approx(expected)
        assert bm.refine(model, values, max_iter=0).log_likelihood == pytest.approx(expected)
        with dask.config.set({"optimization.fuse.active": False}):  # Dask's own fusion drops any array's.
            assert bm.score(model, values).log_density.sum().compute() == pytest.approx(expected)
        bm.write(bm.score(model, values), tmp_path / "out.zarr")
        xr.Dataset({"x": (("row", "feature"), values)}).pipe(bm.write, tmp_path / "copy.zarr")


def test_exit_codes(data, command, monkeypatch):
    code, _, err = command("ingest in.zarr -o out.zarr --scratch nowhere")
    assert (code, "--scratch" in err) == (2, True)

    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    code, _, err = command(f"{THE_FIT} in.zarr")
    assert (code, "flock" in err) == (2, True)
    for status, code in ((503, 75), (429, 75), (403, 2)):  # As gcsfs raises them.
        error = type("HttpError", (Exception,), {"__module__": "gcsfs.retry", "code": status})()
        assert exit_code_and_message(error)[0] == code


@pytest.mark.slow
def test_ctrl_c_with_workers_gives_one_line(data, tmp_path):
    line = "bigmix fit mixture in.zarr -k 3 -o m.nc --workers 2 --tol 0 --max-iter 1000000"
    process = start(*line.split(), cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        assert any("pass" in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGINT)
        rest = [line for line in process.stderr if "pass" not in line]
        assert (process.wait(), len(rest)) == (130, 1), rest
    finally:
        stop(process)
