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
from typing import Any

from distributed import KilledWorker

from bigmix.errors import BigmixError, BusyError, RejectedError, Terminated
from bigmix.faults import http_status, is_corruption, is_transient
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


def exit_code_and_message(error: BaseException) -> tuple[int, str]:
    resume = "Run the same command again to resume."
    if isinstance(error, Terminated | KeyboardInterrupt):
        code = EXIT_TERMINATED if signal.SIGTERM in error.args else EXIT_INTERRUPTED
        text = f"Stopped by a signal. {resume}"
    elif isinstance(error, BigmixError | PermissionError | NotADirectoryError):
        code = _REFUSALS.get(type(error), EXIT_BAD_INPUT)
        text = str(error)
    elif isinstance(error, OSError | CancelledError | KilledWorker | MemoryError) or is_transient(error):
        code, text = EXIT_RETRY, f"{type(error).__name__}: {str(error).rstrip('.')}. {resume}"
    elif type(error).__module__.startswith("botocore"):
        code, text = EXIT_BAD_INPUT, f"Cannot use S3: {error}"
    elif http_status(error):
        code, text = EXIT_BAD_INPUT, f"The server refused: {error}"
    elif is_corruption(error):
        code, text = EXIT_BAD_INPUT, f"A stored chunk is corrupt: {error}"
    else:
        code, text = EXIT_DEFECT, f"{type(error).__name__}: {error}"
    return code, redacted(" ".join(text.split()))


@contextmanager
def recorded(folder: Location, job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Leave one JSON file in `folder`, however the run ends, with what it adds to the dictionary."""
    started, clock = datetime.datetime.now(datetime.UTC), time.monotonic()
    packages = ("dask", "distributed", "numba", "numpy", "xarray", "zarr")
    record = {
        "bigmix_format": "run",
        "bigmix_format_version": RECORD_FORMAT_VERSION,
        "versions": {"bigmix": VERSION, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in packages},
        "job": job,
        "started": started.isoformat(timespec="seconds"),
        "exit_code": 0,
        "error": None,
    }
    try:
        yield record
    except BaseException as error:
        record["exit_code"], record["error"] = exit_code_and_message(error)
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
