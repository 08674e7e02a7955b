"""The scheduler of one command."""

import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dask.utils import parse_bytes
from distributed import Client, LocalCluster

from bigmix.errors import BigmixError
from bigmix.jobs.spec import Cluster
from bigmix.version import VERSION

_WORKER_WAIT_FACTOR = 6
"""The wait for the first worker is this many times as long as the wait for the scheduler."""


def _version_probe() -> Callable[[], str | None]:
    """Make a nested function, which travels by value and so runs where there is no bigmix."""

    def installed_version() -> str | None:
        try:
            import bigmix
        except ImportError:
            return None
        return getattr(bigmix, "__version__", None)

    return installed_version


def _require_same_version(client: Client) -> None:
    answers = client.run(_version_probe(), on_error="ignore")  # A worker that is lost just now is no fault.
    versions = {f"worker {address}": version for address, version in answers.items()}
    versions["scheduler"] = client.run_on_scheduler(_version_probe())

    differing = [process for process, version in versions.items() if version != VERSION]
    if differing:
        process = differing[0]
        installed = "no bigmix" if versions[process] is None else f"bigmix {versions[process]}"
        raise BigmixError(
            f"The {process} has {installed}, but this is bigmix {VERSION}. Install the same version there."
        )


def _wait_for_file(scheduler_file: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not Path(scheduler_file).exists():
        if time.monotonic() > deadline:
            raise ConnectionError(f"No scheduler wrote {scheduler_file} within {seconds:g} s.")
        time.sleep(0.1)


def _wait_for_a_worker(client: Client, seconds: float) -> None:
    try:
        task = client.submit(int, pure=False)  # An adaptive cluster starts a worker only for a task.
        client.wait_for_workers(1, timeout=seconds)
        task.cancel()
    except TimeoutError:
        raise ConnectionError(f"The scheduler got no worker within {seconds:g} s.") from None


def _connect(options: Cluster) -> Client:
    if options.scheduler_file:
        _wait_for_file(options.scheduler_file, options.wait)
    where = options.scheduler or f"the address in {options.scheduler_file}"
    try:
        return Client(options.scheduler, scheduler_file=options.scheduler_file, timeout=options.wait)
    except OSError as error:
        raise ConnectionError(
            f"Cannot reach the scheduler at {where} within {options.wait:g} s. Check the address."
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise BigmixError(f"Cannot use the scheduler at {where}: {error}") from error


def _local_cluster(options: Cluster) -> LocalCluster:
    try:
        limit = "auto" if options.memory_limit is None else parse_bytes(options.memory_limit)
    except ValueError:
        raise BigmixError(f"memory_limit must be a size such as 2GiB, not {options.memory_limit!r}.") from None

    # Ctrl-C goes to every process of a terminal's job. Workers that start while it is ignored go on ignoring it, and so
    # leave it to the client.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        return LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        )
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def scheduling(options: Cluster) -> Iterator[None]:
    """Run on a new local cluster, or on an existing one. If the options name neither, run on Dask's threads."""
    if options.workers is not None:
        with _local_cluster(options) as cluster, Client(cluster):
            yield
    elif options.scheduler is None and options.scheduler_file is None:
        yield
    else:
        with _connect(options) as client:
            _wait_for_a_worker(client, _WORKER_WAIT_FACTOR * options.wait)
            _require_same_version(client)
            yield
