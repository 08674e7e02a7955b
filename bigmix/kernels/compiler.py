"""Compiler options, in one place.

There is no fast-math: vector width, fused multiply-add and the order of sums are all written out,
so infinities and NaN keep their meaning and a result does not depend on the optimiser.
"""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function called from Python: compiled at first use, and cached on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No cache folder is writable.
        return numba.njit(**_OPTIONS)(function)


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel, merged into its caller."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
