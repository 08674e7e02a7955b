"""Telling damaged data and transient faults from everything else that a library can raise."""

import errno
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_DECODERS = {"gzip", "h5netcdf", "h5py", "netCDF4", "numcodecs", "zarr"}
_NETWORKS = {"aiobotocore", "aiohttp", "botocore"}
_REMOTE_IO = getattr(errno, "EREMOTEIO", errno.EIO)  # s3fs gives it for a server's error.
_PAUSES = (0.2, 1.0, 3.0)


def _package(module: str) -> str:
    return module.partition(".")[0]


def http_status(error: BaseException) -> int | None:
    """Of a server's refusal, as gcsfs, adlfs and aiohttp raise them."""
    name = {"gcsfs": "code", "azure": "status_code", "aiohttp": "status"}.get(_package(type(error).__module__))
    status = getattr(error, name, None) if name else None
    return status if isinstance(status, int) and status >= 400 else None


def is_transient(error: BaseException) -> bool:
    """Whether the same call may well work in a moment."""
    if (status := http_status(error)) is not None:
        return status >= 500 or status in (408, 429)
    return (
        isinstance(error, ConnectionError | TimeoutError)
        or (isinstance(error, OSError) and error.errno in (errno.EIO, errno.EBUSY, errno.ESTALE, _REMOTE_IO))
        or (_package(type(error).__module__) in _NETWORKS and "Credential" not in type(error).__name__)
    )


def is_corruption(error: BaseException) -> bool:
    """Whether a decoder of stored chunks gave up."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_of_the_system = isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno is not None)
    return bool(frames) and not is_of_the_system and _package(frames[-1].f_globals.get("__name__", "")) in _DECODERS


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
