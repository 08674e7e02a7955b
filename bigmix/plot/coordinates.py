"""Coordinates in plots: as the values along an axis, as text, and as a choice of place."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.plot.canvas import Axis, fit_ticks, literal, with_units


class Scale(NamedTuple):
    """What one axis of a plot shows."""

    values: Array
    title: str

    def label(self, axis: Axis) -> None:
        """Give an axis the title, and ticks that suit the values."""
        axis.set_label_text(self.title)
        fit_ticks(axis, self.values)


def _is_strictly_monotonic(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all())


def scale_of(coordinate: xr.DataArray | None, dim: Hashable, positions: Array) -> Scale:
    """Choose the values to draw along a dimension. Positions stand in for text, or for values out of order."""
    if coordinate is None:
        return Scale(positions, f"{literal(dim)} (index)")
    values = coordinate.values
    if values.dtype.kind in "iufM" and _is_strictly_monotonic(values):
        return Scale(values, with_units(coordinate.name, coordinate.attrs.get("units")))
    return Scale(positions, f"{literal(coordinate.name)} (index)")


def thinned_scale(thin: xr.DataArray, dim: Hashable, length: int, kept: slice) -> Scale:
    """Give the scale of a dimension that had some length before `kept` thinned it."""
    coordinate = thin[dim] if dim in thin.coords else None
    return scale_of(coordinate, dim, np.arange(length)[kept])


def _position_of(array: xr.DataArray, dim: str, value: object) -> int:
    positions = xr.DataArray(np.arange(array.sizes[dim]), {dim: array[dim].variable}, dim)
    method = "nearest" if positions[dim].dtype.kind == "f" else None
    try:
        return int(positions.sel({dim: value}, method=method).values.flat[0])
    except (KeyError, IndexError, TypeError, ValueError):
        raise BigmixError(f"There is no {dim}={value!r}. Give one value of that coordinate.") from None


def positions_of(array: xr.DataArray, at: Mapping[str, object], free: Sequence[Hashable]) -> dict[Hashable, int]:
    """Turn coordinates along some of the `free` dimensions into positions. A float takes the nearest."""
    unknown = [dim for dim in at if dim not in free]
    if unknown:
        raise BigmixError(f"at names {unknown[0]!r}, but the dimensions to choose along are {listing(free)}.")
    return {dim: _position_of(array, dim, value) for dim, value in at.items()}


def coordinate_text(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


def place_text(array: xr.DataArray, positions: Mapping[Hashable, int]) -> list[str]:
    """Describe each position by its coordinate, as in "lat = 30"."""
    return [literal(f"{dim} = {coordinate_text(array[dim][i].values[()])}") for dim, i in positions.items()]
