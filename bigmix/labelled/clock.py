"""The intervals between times of any kind."""

import numpy as np

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats


def intervals(times: Array, name: str | None) -> Floats:
    """From each time to the next: in seconds for dates and durations, and as they are for numbers."""
    if times.dtype.kind in "iuf":
        # Integers are subtracted first, since a float cannot tell large neighbours apart.
        return np.diff(times.astype(np.float64 if times.dtype.kind == "f" else np.int64)).astype(np.float64)
    try:
        return np.diff(times).astype(
            "m8[us]" if times.dtype.kind == "O" else np.diff(times[:0]).dtype
        ) / np.timedelta64(1, "s")
    except (TypeError, ValueError):
        raise BigmixError(
            f"{name!r} must hold numbers or dates to order the rows, not {times[0]!r}. Convert it."
        ) from None
