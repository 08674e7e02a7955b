"""Parts of kernels that allocate nothing, and so need count no references.

Numba counts references to every array of a record at each call, with atomic instructions. It takes the counts out again
only where the flow of control is simple, and in a small group they would cost more than the E-step does.
"""

from collections.abc import Callable

import numba

from bigmix.kernels.compiler import _OPTIONS, Compiled


def bare_step(function: Callable[..., object]) -> Compiled:
    """A `step` that neither makes an array nor returns one."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)


def bare_routine(function: Callable[..., object]) -> Compiled:
    """A `routine` that neither makes an array nor returns one."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_OPTIONS)(function)
