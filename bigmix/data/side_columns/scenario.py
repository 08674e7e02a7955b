"""The keyword `covariates` of `sample` and `forecast`: variables for observations that do not exist yet."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.data.alignment import Indexes, aligned_with, as_labelled
from bigmix.data.containers import as_dataset
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import BigmixError, listing

Scenario: TypeAlias = xr.Dataset | xr.DataArray | pd.DataFrame | pd.Series | Mapping[str, ArrayLike]


def variables_of(columns: Iterable[SideColumn]) -> list[str]:
    """List the variables that some side columns are built from."""
    return list(dict.fromkeys(name for column in columns for name in column.variables))


def scenario_dataset(
    scenario: Scenario | None, columns: Sequence[SideColumn], sizes: Mapping[Hashable, int], indexes: Indexes
) -> xr.Dataset:
    """Put a scenario on the dimensions of a result, the last of which is time, in the order of its `indexes`.

    Where it lacks the variable of a column that has a default, that is filled in.
    """
    dataset = xr.Dataset()
    if scenario is not None:
        if not columns:
            raise BigmixError("The model has no covariates, so it takes none.")
        names = variables_of(columns)
        dataset = _as_dataset(scenario, list(sizes), names)
        dataset = _with_time_renamed(dataset, list(sizes), names)
        dataset = _in_order(dataset, sizes, indexes)

    defaults = {column.name: column.default for column in columns if column.default is not None}
    return dataset.assign({name: value for name, value in defaults.items() if name not in dataset.variables})


def _as_dataset(scenario: Scenario, dims: Sequence[Hashable], names: Sequence[str]) -> xr.Dataset:
    if isinstance(scenario, xr.Dataset | pd.DataFrame):
        return as_dataset(scenario, None, None)[0]
    if isinstance(scenario, Mapping):
        return xr.Dataset({name: _as_array(values, dims, str(name)) for name, values in scenario.items()})
    if isinstance(scenario, xr.DataArray) and scenario.name is not None:
        return scenario.to_dataset()
    if isinstance(scenario, pd.Series) and scenario.name is not None:
        return as_dataset(pd.DataFrame(scenario), None, None)[0]
    raise BigmixError(f"covariates must be a Dataset, a table or a mapping that holds {listing(names)}.")


def _as_array(values: ArrayLike, dims: Sequence[Hashable], name: str) -> xr.DataArray:
    """Label one entry of a mapping. A Series goes by position, since its index is not that of the result."""
    bare = values.to_numpy() if isinstance(values, pd.Series) else values
    return as_labelled(bare, xr.Dataset(), dims, name)


def _with_time_renamed(dataset: xr.Dataset, dims: Sequence[Hashable], names: Sequence[str]) -> xr.Dataset:
    """Rename a dimension that the result lacks, such as a table's rows, to the result's time."""
    if dims[-1] in dataset.dims:
        return dataset
    used = {dim for name in names if name in dataset.variables for dim in dataset.variables[name].dims}
    others = [dim for dim in dataset.dims if dim not in dims and (dim in used or not used)]
    return dataset.swap_dims({others[0]: dims[-1]}) if others else dataset


def _in_order(dataset: xr.Dataset, sizes: Mapping[Hashable, int], indexes: Indexes) -> xr.Dataset:
    for dim in sizes:
        if dim not in dataset.dims:
            continue
        coords = {dim: dataset.indexes[dim]} if dim in dataset.indexes else {}
        positions = xr.DataArray(np.arange(dataset.sizes[dim]), coords, [dim])
        order = aligned_with(positions, sizes, indexes, name="covariates").values
        if not np.array_equal(order, positions):
            dataset = dataset.isel({dim: order})
    return dataset
