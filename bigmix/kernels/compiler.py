"""Compiler options, the width of vectors, and the cache of compiled code.

There is no fast-math: vector width, fused multiply-add and the order of sums are all written out,
so infinities and NaN keep their meaning and a result does not depend on the optimiser.
"""

import hashlib
import inspect
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import event

Compiled = Callable[..., Any]
"""Numba infers a kernel's types from its arguments, and many, such as a vector of lanes, have no Python type."""

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _target_has_avx512() -> bool:
    features = numba.config.CPU_FEATURES
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if features is None else features)


LANES = {"4": 4, "8": 8}.get(os.environ.get("BIGMIX_LANES", ""), 8 if _target_has_avx512() else 4)
"""The float64 lanes of one register. Either width runs on any processor, so that both can be tested there."""

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (bigmix\.kernels[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


@cache
def _imported_files(file: Path) -> frozenset[Path]:
    """The files of kernels that one imports directly."""
    modules = set()
    for package, names in _IMPORT.findall(file.read_text("utf-8")):
        modules.add(package)
        modules.update(f"{package}.{name}" for name in re.findall(r"\w+", names))
    paths = (_ROOT.joinpath(*module.split(".")).with_suffix(".py") for module in modules)
    return frozenset(path for path in paths if path.is_file())


@cache
def _cache_key(file: Path) -> str:
    """Numba notices a change only in a kernel's own file, and not in the files that it imports or in `LANES`."""
    sources = {file}
    waiting = [file]
    while waiting:
        unread = _imported_files(waiting.pop()) - sources
        sources |= unread
        waiting.extend(unread)
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sorted(sources)))
    return f"{digest.hexdigest()[:12]}_{LANES}"


class _Notice(event.Listener):
    """Tells a person at a terminal, once, why a first call is slow."""

    is_due = True

    def on_start(self, started: event.Event) -> None:
        is_ours = started.data["dispatcher"].py_func.__module__.startswith("bigmix.")
        if self.is_due and is_ours and sys.stderr is not None and sys.stderr.isatty():
            self.is_due = False
            print("bigmix is compiling kernels for this machine. They are kept for next time.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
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
    compile_cached: Callable[[object], object], folder: Path, function: Callable[..., object], signature: object
) -> object:
    """Numba takes no lock on its cache, so two first runs could each list the other's code as their own."""
    with _locked(folder / f"{function.__module__}.{function.__name__}.lock"):
        try:
            return compile_cached(signature)
        except (EOFError, pickle.UnpicklingError):  # A power cut has emptied or shortened one of its files.
            for file in folder.glob(f"*.{function.__qualname__}-*"):
                file.unlink(missing_ok=True)
            return compile_cached(signature)


def kernel(function: Callable[..., object]) -> Compiled:
    """A function called from Python: compiled at first use, and cached on disk."""
    name = function.__qualname__
    key = _cache_key(Path(inspect.getfile(function)))
    function.__qualname__ = f"{name}_{key}"  # Numba names the cache's files by it.
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        compiled = numba.njit(**_OPTIONS)(function)
    else:
        compiled.compile = partial(_compile_in_turn, compiled.compile, Path(compiled.stats.cache_path), function)

    @wraps(function)
    def call(*arguments: object) -> object:
        try:
            return compiled(*arguments)
        except OSError:  # It was compiled, but there is no room to store it.
            return compiled(*arguments)

    call.__qualname__ = name
    return call


def routine(function: Callable[..., object]) -> Compiled:
    """A part of a kernel that is too large to merge into each caller."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def as_routine(wrapped: Compiled) -> Compiled:
    """A `kernel`, for another to call."""
    return routine(inspect.unwrap(wrapped))


def step(function: Callable[..., object]) -> Compiled:
    """A part of a kernel, merged into its caller."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
