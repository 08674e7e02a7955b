"""Telling damaged data and transient faults from everything else that a library can raise."""

import errno
import ftplib
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_DECODERS = {"gzip", "h5netcdf", "h5py", "netCDF4", "numcodecs", "zarr"}
_NETWORKS = {"aiobotocore", "aiohttp", "botocore"}
_REMOTE_IO = getattr(errno, "EREMOTEIO", errno.EIO)  # s3fs gives it for a server's error.
_TRANSIENT_ERRNOS = (errno.EIO, errno.EBUSY, errno.ESTALE, _REMOTE_IO)
_STATUS_ATTRIBUTES = {"gcsfs": "code", "azure": "status_code", "aiohttp": "status"}
_REQUEST_TIMEOUT = 408
_TOO_MANY_REQUESTS = 429
_FTP_NO_FILE = "550"
_PAUSES = (0.2, 1.0, 3.0)


def _package(module: str) -> str:
    return module.partition(".")[0]


def http_status(error: BaseException) -> int | None:
    """Give the status of a server's refusal that gcsfs, adlfs or aiohttp raised, or None for any other error."""
    attribute = _STATUS_ATTRIBUTES.get(_package(type(error).__module__))
    if attribute is None:
        return None
    status = getattr(error, attribute, None)
    if isinstance(status, int) and status >= 400:
        return status
    return None


def is_transient(error: BaseException) -> bool:
    """Whether the same call may well work in a moment."""
    status = http_status(error)
    if status is not None:
        return status >= 500 or status in (_REQUEST_TIMEOUT, _TOO_MANY_REQUESTS)
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS:
        return True
    is_of_the_network = _package(type(error).__module__) in _NETWORKS
    return is_of_the_network and "Credential" not in type(error).__name__


def _require_absence(error: BaseException, name: str) -> None:
    """Raise the fault behind a file that seems absent. fsspec takes any refusal of an FTP server for an absence."""
    cause = error
    while cause.__cause__ is not None and not isinstance(cause, ftplib.Error):
        cause = cause.__cause__
    if not isinstance(cause, ftplib.Error) or str(cause).startswith(_FTP_NO_FILE):
        return
    kind = OSError if isinstance(cause, ftplib.error_perm) else ConnectionError
    raise kind(f"The FTP server did not send {name}: {cause}") from cause


def read_with_retries(read: Callable[[], T], name: str) -> T:
    """Read a file or a listing as `with_retries` does. It raises FileNotFoundError only for what is truly absent."""

    def checked() -> T:
        try:
            return read()
        except (FileNotFoundError, KeyError) as error:
            _require_absence(error, name)
            raise

    return with_retries(checked)


def is_corruption(error: BaseException) -> bool:
    """Whether a decoder of stored chunks gave up."""
    is_of_the_system = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno is not None)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if is_of_the_system or not frames:
        return False
    raising_module = frames[-1].f_globals.get("__name__", "")
    return _package(raising_module) in _DECODERS


def with_retries(call: Callable[[], T]) -> T:
    """Call again after a transient fault, a few times."""
    for pause in _PAUSES:
        try:
            return call()
        except Exception as error:
            if not is_transient(error):
                raise
            time.sleep(pause)
    return call()
