"""Labels that may have been through float32, as the coordinates of many files have.

A label is stored and hashed as `widened` gives it, so that must never change. Two labels are the same if their
`rounded` values are equal.
"""

import numpy as np
from numpy.typing import NDArray


def widened(label: np.floating) -> float:
    """The float64 that is written as this number is, so that float32 0.1 becomes float64 0.1."""
    return float(str(label))


def widened_all(labels: NDArray[np.floating]) -> NDArray[np.float64]:
    """`widened`, for an array."""
    return labels.astype(str).astype(np.float64)


def rounded(label: float) -> float:
    """The label in single precision. A whole number stays as it is, since it may be an id with close neighbours."""
    return label if label.is_integer() else float(np.float32(label))


def rounded_all(labels: NDArray[np.floating]) -> NDArray[np.float64]:
    """`rounded`, for an array."""
    with np.errstate(over="ignore"):
        single = labels.astype(np.float32)
    return np.where(labels == np.floor(labels), labels, single).astype(np.float64)
