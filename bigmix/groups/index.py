"""The groups that each have a model: the cells of some dimensions, or the ids of a table."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array

_MODEL_DIMS = ("component", "state", "next_state", "feature", "other_feature", "category", "covariate")
_FIGURES = ("form", "stop_reason", "log_likelihood", "n_observations", "aic", "bic")
_RESERVED = (*_MODEL_DIMS, *_FIGURES, "weights", "means", "initial", "transition")
"""The names that a file of models uses for itself."""

RENAMED = "input_"
"""What goes before a name of the input that clashes with one of the models', as in results."""


def dim_of(name: str) -> str:
    """Give the name under which a dimension or an id of the input lies beside the models' parameters."""
    return RENAMED + name if name in _RESERVED else name


@dataclass(frozen=True, eq=False)
class GroupIndex:
    """The labels of the groups. A group's number is its position in C order."""

    by: tuple[str, ...]
    """The dimensions, or the one id, as the input names them."""
    shape: tuple[int, ...]
    coords: xr.Dataset
    """The coordinates along `dims`. A dimension need not have one."""

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(dim_of(name) for name in self.by)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def avoiding(self, names: Collection[str]) -> Self:
        """Rename the coordinates that would clash with `names`, or with those of a model file."""
        clashing = ({*names, *_RESERVED} & self.coords.coords.keys()) - {*self.dims}
        if not clashing:
            return self
        return replace(self, coords=self.coords.rename({name: RENAMED + name for name in clashing}))

    def labelled(self, values: Array, *other_dims: str) -> xr.DataArray:
        """Put values of the shape (groups, *other_dims) on the groups' dimensions."""
        on_the_grid = values.reshape(*self.shape, *values.shape[1:])
        return xr.DataArray(on_the_grid, self.coords.coords, (*self.dims, *other_dims))

    def describe(self, number: int) -> str:
        """Name one group for a message, as in "lat=10.0, lon=20.0"."""
        parts = []
        for name, dim, position in zip(self.by, self.dims, np.unravel_index(number, self.shape), strict=True):
            label = self.coords[dim].values[position] if dim in self.coords else position
            parts.append(f"{name}={label}")
        return ", ".join(parts)

    def stored_coords(self) -> dict[str, xr.Variable]:
        """Give the coordinates in types that classic netCDF can hold. `record` remembers the true types."""
        stored = {}
        for name, variable in self.coords.variables.items():
            attrs = {key: value for key, value in variable.attrs.items() if isinstance(value, str)}
            stored[str(name)] = xr.Variable(variable.dims, _storable(np.asarray(variable.values)), attrs, fastpath=True)
        return stored

    def record(self) -> dict[str, Any]:
        """Give all but the coordinates' values, as JSON."""
        types = {}
        for name, variable in self.coords.variables.items():
            dtype = np.asarray(variable.values).dtype
            types[str(name)] = "O" if dtype.kind in "OUTS" else dtype.str
        return {"by": list(self.by), "shape": list(self.shape), "types": types}

    @classmethod
    def from_record(cls, stored: xr.Dataset, record: Mapping[str, Any]) -> Self:
        coords = {}
        for name, dtype in record["types"].items():
            values = stored[name].values
            if np.dtype(dtype).kind == "m":
                values = values.astype(np.int64)
            coords[name] = (stored[name].dims, values.astype(dtype), stored[name].attrs)
        return cls(tuple(record["by"]), tuple(record["shape"]), xr.Dataset(coords=coords))


def _storable(values: Array) -> Array:
    """Keep floats and small integers as numbers. Classic netCDF would change anything else, so it becomes text."""
    kind = values.dtype.kind
    if kind == "f":
        return values
    if kind in "iub" and (values.astype(np.int32) == values).all():
        return values.astype(np.int32)
    if kind == "m":
        values = values.astype(np.int64)
    return values.astype(str).astype(object)
