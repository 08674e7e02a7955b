"""The scheduler of one command."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client, LocalCluster

from bigmix.errors import BigmixError


@contextmanager
def scheduling(workers: int | None, scheduler: str | None) -> Iterator[None]:
    """Run on a new local cluster, on an existing one, or with neither on threads."""
    if workers is not None and scheduler is not None:
        raise BigmixError("Give workers to start a local cluster, or scheduler to join one, but not both.")
    if workers is not None:
        with (
            LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster),
        ):
            yield
    elif scheduler is not None:
        with Client(scheduler, timeout=10):
            yield
    else:
        yield
