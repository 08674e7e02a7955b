"""Results as a table, with one row for each observation or each sequence."""

import json
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product, takewhile
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.inference.outputs import OUTPUTS
from bigmix.kernels.memory import Array
from bigmix.labelled.containers import SEQUENCE_DIM
from bigmix.labelled.frames import DEFAULT_FEATURE_DIM, zone_of
from bigmix.schema import INDEX, RENAMED

_CLASS_DIMS = ("component", "state")
_ACROSS = {"class": _CLASS_DIMS, "feature": (DEFAULT_FEATURE_DIM,)}


def as_results(results: Any) -> xr.Dataset:
    if isinstance(results, xr.DataArray) and results.name is not None:
        return results.to_dataset()
    if not isinstance(results, xr.Dataset):
        raise BigmixError(f"results must be a Dataset or a named DataArray, not a {type(results).__name__}.")
    return results


def is_per_sequence(name: Hashable) -> bool:
    return name in OUTPUTS and OUTPUTS[str(name)].per == "sequence"


def flat_columns(values: Array, dims: Sequence[Hashable], sizes: Mapping[Hashable, int]) -> Array:
    """(columns, rows), of values on some of the rows' dimensions, and then on others."""
    across = values.shape[sum(dim in sizes for dim in dims) :]
    values = values.reshape(*(size if dim in dims else 1 for dim, size in sizes.items()), math.prod(across))
    rows = np.broadcast_to(values, (*sizes.values(), values.shape[-1]))
    return rows.reshape(math.prod(sizes.values()), values.shape[-1]).T


def _row_dims(results: xr.Dataset, names: Sequence[Hashable]) -> list[Hashable]:
    each = []
    for name in names:
        dims, output = results.variables[name].dims, OUTPUTS.get(str(name))
        across = (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if output is None else _ACROSS.get(output.per, ())
        last = [dim for dim in dims if dim in across][-1:]
        each.append([dim for dim in dims if dim not in last])
    return [dim for dim in max(each, key=len) if all(dim in own for own in each if own)]


def _index_levels(results: xr.Dataset, dims: Sequence[Hashable]) -> dict[Hashable, Hashable | None]:
    """The coordinates that identify a row, with pandas' names for them."""
    given = results.encoding.get(INDEX)
    if given and len(dims) == 1 and all(name in results.coords and results[name].dims == (*dims,) for name in given):
        return dict(given)
    levels = [name for dim in dims for name in (results.indexes[dim].names if dim in results.indexes else [dim])]
    return {name: name for name in levels if name in results.coords or len(dims) > 1}


@dataclass(frozen=True)
class Table:
    sizes: dict[Hashable, int]
    """The dimensions whose entries are rows, in C order."""
    variables: dict[Hashable, xr.Variable]
    """The index, the other coordinates and the results. Any further dimensions come last."""
    columns: dict[Hashable, list[str]]
    """The names that each variable has in the table."""
    index: dict[Hashable, Hashable | None]

    @classmethod
    def of(cls, results: xr.Dataset, per: str = "observation") -> "Table":
        if per not in ("observation", "sequence"):
            raise BigmixError(f'per must be "observation" or "sequence", not {per!r}.')
        if not (names := [name for name in results.data_vars if is_per_sequence(name) == (per == "sequence")]):
            hint = ' bm.to_table(results, per="sequence") gives those of whole sequences.' * (per != "sequence")
            raise BigmixError(f"The results hold nothing for each {per}, but only {listing(list(results))}.{hint}")
        dims, given = _row_dims(results, names), dict(results.encoding.get(RENAMED, {}))
        index = _index_levels(results, dims)
        if per == "sequence" and SEQUENCE_DIM in index:
            own = json.loads(results.attrs.get("bigmix_layout", "{}")).get("sequence") or SEQUENCE_DIM
            index[SEQUENCE_DIM] = given[SEQUENCE_DIM] = own
        carried = [
            name
            for name in results.coords
            if name not in dims and (not results.variables[name].ndim or {*results.variables[name].dims} & {*dims})
        ]
        if per == "sequence":
            carried = [name for name in carried if {*results.variables[name].dims} <= {*dims}]
        variables, columns = {}, {}
        for name in dict.fromkeys([*index, *carried, *names]):
            variable = results[name].variable
            across = [dim for dim in variable.dims if dim not in dims]
            variables[name] = variable.transpose(*(dim for dim in dims if dim in variable.dims), *across)
            labels = [results[dim].values if dim in _CLASS_DIMS else range(results.sizes[dim]) for dim in across]
            title = name if given.get(name) in names else given.get(name, name)
            columns[name] = ["_".join(map(str, (title, *each))) for each in product(*labels)]
        counts = Counter(title for titles in columns.values() for title in titles)
        if twice := [title for title, n in counts.items() if n > 1]:
            raise BigmixError(f"The table would have two columns named {listing(twice)}. Rename or drop one.")
        return cls({dim: results.sizes[dim] for dim in dims}, variables, columns, index)


def stacked_again(table: xr.Dataset) -> xr.Dataset:
    """A stored table of scores, with the columns of each output as one variable, and all others as coordinates."""
    table = table.rename(
        {name: f"input_{name}" for name in (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if name in table.variables}
    )
    for name in (name for name, output in OUTPUTS.items() if output.per in _ACROSS and f"{name}_0" in table):
        titles = list(takewhile(table.__contains__, (f"{name}_{i}" for i in count())))
        values = xr.Variable.concat(
            [table.variables[title] for title in titles], _ACROSS[OUTPUTS[name].per][name == "filtered"]
        )
        table = table.drop_vars(titles).assign({name: values.T})
    others = [name for name in table.data_vars if name not in OUTPUTS]
    return table.set_coords(others) if len(others) < len(table.data_vars) else table


def _in_zone(values: Any, zone: Any) -> Any:
    return values if zone is None else pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)


def _index(results: xr.Dataset, table: Table, columns: Mapping[Hashable, Any]) -> pd.Index:
    if not table.index:
        return pd.RangeIndex(math.prod(table.sizes.values()))
    dim, *others = table.sizes
    if not others and dim in results.indexes and not zone_of(results.variables[dim]):
        return results.indexes[dim].set_names([*table.index.values()])
    index = pd.MultiIndex.from_arrays([columns[name][0] for name in table.index], names=table.index.values())
    return index if index.nlevels > 1 else index.get_level_values(0)


def to_table(results: xr.Dataset | xr.DataArray, *, per: str = "observation") -> pd.DataFrame:
    """Compute `results` as a DataFrame with one row for each observation, and the input's index.

    Ids, times and kept variables come first. A variable with one more dimension becomes several columns, such as
    `responsibility_0` and `responsibility_1`.

    Parameters
    ----------
    per : "sequence" gives the results of whole sequences instead
    """
    results = as_results(results)
    table, columns = Table.of(results, per), {}
    for name, variable in dask.compute(table.variables)[0].items():
        values = variable.values if isinstance(variable.dtype, np.dtype) else np.asarray(variable.data, object)
        flat = flat_columns(values, variable.dims, table.sizes)
        if not isinstance(variable.dtype, np.dtype):
            columns[name] = [pd.array(column, variable.dtype) for column in flat]
        else:
            flat = flat.astype(object) if flat.dtype.kind == "T" else flat
            columns[name] = [_in_zone(column, zone_of(variable)) for column in flat]
    rest = [name for name in columns if name not in table.index]
    cells = {title: column for name in rest for title, column in zip(table.columns[name], columns[name], strict=True)}
    return pd.DataFrame(cells, _index(results, table, columns))
