"""The groups that each have a model: the cells of some dimensions, or the ids of a table."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bigmix.emissions.side_columns import SideColumn
from bigmix.kernels.memory import Array

GROUP = SideColumn("group", "emission", is_variable=False, picks_model=True)
GROUP_OF_CLASSES = SideColumn("group", "classes", "keep", is_variable=False)
"""Two names for the side column of each row's group, by its number. It is NaN for a group with no model."""

_DIMS = ("component", "state", "next_state", "feature", "other_feature", "category", "covariate")
_FIGURES = ("form", "stop_reason", "log_likelihood", "n_observations", "aic", "bic")
TAKEN = (*_DIMS, *_FIGURES, "weights", "means", "initial", "transition")
"""Names that a model's file uses."""


def dim_of(name: str) -> str:
    """As in results, one that clashes with a name of the model's is renamed."""
    return f"input_{name}" if name in TAKEN else name


@dataclass(frozen=True, eq=False)
class Groups:
    """They are numbered in C order."""

    by: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Dataset
    """On `dims`."""

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(map(dim_of, self.by))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def labelled(self, values: Array, *more: Any) -> xr.DataArray:
        """From (groups, *more)."""
        return xr.DataArray(values.reshape(*self.shape, *values.shape[1:]), self.coords.coords, (*self.dims, *more))

    def place_of(self, number: int) -> str:
        pairs = zip(self.by, self.dims, np.unravel_index(number, self.shape), strict=True)
        return ", ".join(f"{name}={self.coords[dim].values[i] if dim in self.coords else i}" for name, dim, i in pairs)

    def record(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Coordinates that classic netCDF can hold, and JSON. What it would change is text, with its type beside it."""
        coords, types = {}, {}
        for name, variable in self.coords.variables.items():
            values, attrs = np.asarray(variable.values), {k: v for k, v in variable.attrs.items() if isinstance(v, str)}
            types[str(name)] = "O" if values.dtype.kind in "OUTS" else values.dtype.str
            if values.dtype.kind in "iub" and (values.astype(np.int32) == values).all():
                values = values.astype(np.int32)
            elif values.dtype.kind != "f":
                values = (values.astype(np.int64) if values.dtype.kind == "m" else values).astype(str).astype(object)
            coords[str(name)] = variable.dims, values, attrs
        return coords, {"by": list(self.by), "shape": list(self.shape), "types": types}

    @classmethod
    def from_record(cls, stored: xr.Dataset, record: Mapping[str, Any]) -> "Groups":
        coords = {}
        for name, dtype in record["types"].items():
            values = stored[name].values.astype(np.int64) if np.dtype(dtype).kind == "m" else stored[name].values
            coords[name] = stored[name].dims, values.astype(dtype), stored[name].attrs
        return cls(tuple(record["by"]), tuple(record["shape"]), xr.Dataset(coords=coords))
