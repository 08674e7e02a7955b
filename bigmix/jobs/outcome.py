"""How a run ended: its exit code, its message and its record."""

import datetime
import importlib.metadata
import json
import platform
import signal
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

from distributed import KilledWorker

from bigmix.errors import BigmixError, BusyError, RejectedError, Terminated
from bigmix.faults import http_status, is_corruption, is_transient
from bigmix.jobs.spec import Job
from bigmix.redaction import redacted, without_secrets
from bigmix.storage.location import Location
from bigmix.storage.results.encoding import json_safe
from bigmix.version import VERSION

RECORD_FORMAT_VERSION = 1

EXIT_DEFECT = 1
EXIT_BAD_INPUT = 2
EXIT_REJECTED = 3
EXIT_BUSY = 4
EXIT_RETRY = 75
EXIT_INTERRUPTED = 130
EXIT_TERMINATED = 143

_REFUSALS: dict[type, int] = {BusyError: EXIT_BUSY, RejectedError: EXIT_REJECTED}
_RESUME = "Run the same command again to resume."
_RECORDED_PACKAGES = ("dask", "distributed", "numba", "numpy", "xarray", "zarr")


class Failure(NamedTuple):
    exit_code: int
    message: str


def _failure_of(error: BaseException) -> Failure:
    if isinstance(error, Terminated | KeyboardInterrupt):
        code = EXIT_TERMINATED if signal.SIGTERM in error.args else EXIT_INTERRUPTED
        return Failure(code, f"Stopped by a signal. {_RESUME}")
    if isinstance(error, BigmixError | PermissionError | NotADirectoryError):
        return Failure(_REFUSALS.get(type(error), EXIT_BAD_INPUT), str(error))
    if isinstance(error, OSError | CancelledError | KilledWorker | MemoryError) or is_transient(error):
        return Failure(EXIT_RETRY, f"{type(error).__name__}: {str(error).rstrip('.')}. {_RESUME}")
    if type(error).__module__.startswith("botocore"):
        return Failure(EXIT_BAD_INPUT, f"Cannot use S3: {error}")
    if http_status(error):
        return Failure(EXIT_BAD_INPUT, f"The server refused: {error}")
    if is_corruption(error):
        return Failure(EXIT_BAD_INPUT, f"A stored chunk is corrupt: {error}")
    return Failure(EXIT_DEFECT, f"{type(error).__name__}: {error}")


def exit_code_and_message(error: BaseException) -> Failure:
    """Give an error's exit code, and its message on one line and without credentials."""
    code, message = _failure_of(error)
    return Failure(code, redacted(" ".join(message.split())))


def records_folder(job: Job) -> Location:
    """Give the folder for a job's records: the one that it names, or `runs` beside its last output."""
    if job.records:
        return Location.of(job.records)
    output = job.score.output if job.score else job.model
    return Location.of(output).parent / "runs"


def _versions() -> dict[str, str]:
    packages = {name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES}
    return {"bigmix": VERSION, "python": platform.python_version(), **packages}


@contextmanager
def recorded(folder: Location, job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Give a record for the run to add to, and write it as a JSON file in `folder`, however the run ends."""
    started = datetime.datetime.now(datetime.UTC)
    clock = time.monotonic()
    record = {
        "bigmix_format": "run",
        "bigmix_format_version": RECORD_FORMAT_VERSION,
        "versions": _versions(),
        "job": job,
        "started": started.isoformat(timespec="seconds"),
        "exit_code": 0,
        "error": None,
    }
    try:
        yield record
    except BaseException as error:
        failure = exit_code_and_message(error)
        record["exit_code"] = failure.exit_code
        record["error"] = failure.message
        raise
    finally:
        record["seconds"] = round(time.monotonic() - clock, 3)
        file = folder / f"{started:%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:8]}.json"
        try:
            file.write(json.dumps(without_secrets(json_safe(record)), indent=2).encode())
            record["record"] = str(file)
        except Exception:
            if not record["exit_code"]:  # Otherwise the first error says more.
                raise
