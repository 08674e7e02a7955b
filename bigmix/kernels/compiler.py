"""Compiler options, the width of vectors, and the cache of compiled code.

There is no fast-math: vector width, fused multiply-add and the order of sums are all written out,
so infinities and NaN keep their meaning and a result does not depend on the optimiser.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import event

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _target_has_avx512() -> bool:
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if features is None else features)


LANES = {"4": 4, "8": 8}.get(os.environ.get("BIGMIX_LANES", ""), 8 if _target_has_avx512() else 4)
"""The float64 lanes of one register. Either width runs on any processor, so that both can be tested there."""

# Numba notices a change only in a kernel's own file, and not in its helpers or in `LANES`.
_SOURCES = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
_CACHE_KEY = f"{hashlib.sha256(_SOURCES).hexdigest()[:12]}_{LANES}"


class _Notice(event.Listener):
    """Tells a person at a terminal, once, why a first call is slow."""

    is_due = True

    def on_start(self, started: Any) -> None:
        is_ours = started.data["dispatcher"].py_func.__module__.startswith("bigmix.")
        if self.is_due and is_ours and sys.stderr is not None and sys.stderr.isatty():
            self.is_due = False
            print("bigmix is compiling kernels for this machine. They are kept for next time.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Among processes. Where the system has no such lock, or no room for its file, the work goes on without."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            file = stack.enter_context(path.open("a"))
            fcntl.flock(file, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # Closing would leave it to a child forked meanwhile.
        yield


def _compile_in_turn(
    compile_cached: Callable[[object], object], cache: Path, function: Callable[..., object], signature: object
) -> object:
    """Numba takes no lock on its cache, so two first runs could each list the other's code as their own."""
    with _locked(cache / f"{function.__module__}.{function.__name__}.lock"):
        try:
            return compile_cached(signature)
        except (EOFError, pickle.UnpicklingError):  # A power cut has emptied or shortened one of its files.
            for file in cache.glob(f"*.{function.__qualname__}-*"):
                file.unlink(missing_ok=True)
            return compile_cached(signature)


def kernel(function: Any) -> Callable[..., Any]:
    """A function called from Python: compiled at first use, and cached on disk."""
    name, function.__qualname__ = function.__qualname__, f"{function.__qualname__}_{_CACHE_KEY}"  # It names the files.
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(**_OPTIONS)(function)
    else:
        compiled.compile = partial(_compile_in_turn, compiled.compile, Path(compiled.stats.cache_path), function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OSError:  # It was compiled, but there is no room to store it.
            return compiled(*arguments)

    call.__qualname__ = name
    return call


def routine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel that is too large to merge into each caller."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def as_routine(wrapped: Any) -> Callable[..., Any]:
    """A `kernel`, for another to call."""
    return routine(wrapped.__wrapped__)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel, merged into its caller."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
