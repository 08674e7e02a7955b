"""Real servers on loopback, for tests and for the fault benchmark."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import fsspec

DEVNULL = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(*arguments, **options):
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **{**DEVNULL, **options})


def stop(process):
    process.kill()
    process.wait()


@contextmanager
def s3_server():
    """moto, with the bucket s3://bucket. This process and its children are pointed at it."""
    port, before = free_port(), dict(os.environ)
    server = start("tests.s3_server", port, cwd=Path(__file__).parents[1])
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="dummy-key",
        AWS_SECRET_ACCESS_KEY="dummy-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY="127.0.0.1",
    )
    try:
        wait_until(lambda: _is_listening(port))
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        fsspec.filesystem("s3").mkdir("bucket")
        yield "s3://bucket"
    finally:
        stop(server)
        os.environ.clear()
        os.environ.update(before)


def bytes_sent(prefix):
    """By the S3 server, of the objects whose URL begins so, since this was last asked."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{os.environ['AWS_ENDPOINT_URL']}/_sent/{prefix.removeprefix('s3://')}") as answer:
        return int(answer.read())


def with_own_disk(folder, line):
    """The command, in a process that sees an empty file system at `folder`, and takes it for its temporary one."""
    script = 'mount -t tmpfs tmpfs "$0" && TMPDIR="$0" DASK_TEMPORARY_DIRECTORY="$0" exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(folder), *line]


class DaskProcesses:
    """`dask scheduler` and two `dask worker`s, which `revive` starts again after a kill."""

    def __init__(self, folder, private_folder=None):
        """Each worker has a disk of its own at `private_folder`, and keeps its temporary files there."""
        self.file = folder / "scheduler.json"
        self.scheduler = None
        self.workers = []
        self._private_folder = private_folder

    @property
    def address(self):
        return json.loads(self.file.read_text())["address"]

    def start_worker(self, **options):
        flags = "--nthreads 1 --no-nanny --no-dashboard --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
        line = [sys.executable, "-m", "dask", "worker", self.address, *flags.split()]
        if self._private_folder is not None:
            line = with_own_disk(self._private_folder, line)
        self.workers.append(subprocess.Popen(line, **{**DEVNULL, **options}))

    def revive(self):
        if self.scheduler is None or self.scheduler.poll() is not None:
            self.close()
            self.file.unlink(missing_ok=True)
            flags = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file"
            self.scheduler = start("dask", "scheduler", *flags.split(), self.file)
            wait_until(lambda: self.file.exists() and self.file.read_text().rstrip().endswith("}"))
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < 2:
            self.start_worker()

    def close(self):
        for process in filter(None, [*self.workers, self.scheduler]):
            stop(process)
        self.workers = []
