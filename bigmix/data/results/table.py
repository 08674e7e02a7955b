"""Results as a table, with one row for each observation or each sequence."""

import json
import math
import re
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product, takewhile
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pandas.api.extensions import ExtensionArray

from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.pandas_types import DEFAULT_FEATURE_DIM, zone_of
from bigmix.data.tabular.forms import decoded_type, is_bytes, is_text, to_cells
from bigmix.data.tabular.table import column_type
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.posterior.outputs import OUTPUTS, per_of_variable
from bigmix.schema import INDEX, RENAMED

_CLASS_DIMS = ("component", "state")
_ACROSS = {"class": _CLASS_DIMS, "feature": (DEFAULT_FEATURE_DIM,)}


def as_results(results: Any) -> xr.Dataset:
    if isinstance(results, xr.DataArray) and results.name is not None:
        return results.to_dataset()
    if not isinstance(results, xr.Dataset):
        raise BigmixError(f"results must be a Dataset or a named DataArray, not a {type(results).__name__}.")
    return results


def _per(results: xr.Dataset, name: Hashable) -> str | None:
    return per_of_variable(name, results.variables[name].attrs)


def flat_columns(values: Array, dims: Sequence[Hashable], sizes: Mapping[Hashable, int]) -> Array:
    """(columns, rows), of values on some of the rows' dimensions, and then on others."""
    across = values.shape[sum(dim in sizes for dim in dims) :]
    values = values.reshape(*(size if dim in dims else 1 for dim, size in sizes.items()), math.prod(across))
    rows = np.broadcast_to(values, (*sizes.values(), values.shape[-1]))
    return rows.reshape(math.prod(sizes.values()), values.shape[-1]).T


def _row_dims(results: xr.Dataset, names: Sequence[Hashable]) -> list[Hashable]:
    each = []
    for name in names:
        dims = results.variables[name].dims
        per = _per(results, name)
        across = (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if per is None else _ACROSS.get(per, ())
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


def _feature_suffixes(features: Iterable[object]) -> list[str]:
    """What follows `residual_` in a column's name: the feature's name, or its number if it has none."""
    names = [str(feature) for feature in features]
    if all(re.fullmatch(r"feature \d+", name) for name in names):
        return [name.removeprefix("feature ") for name in names]
    if len({name.casefold() for name in names}) < len(names):  # Spark and SQL would take two of them for one.
        return [str(number) for number in range(len(names))]
    return names


def _suffixes(results: xr.Dataset, title: Hashable, dim: Hashable, stored: Container[str]) -> list[str]:
    """What tells apart the columns that a variable has along `dim`."""
    if dim in _CLASS_DIMS:
        return [str(label) for label in results[dim].values]
    numbers = [str(number) for number in range(results.sizes[dim])]
    if dim != DEFAULT_FEATURE_DIM or dim not in results.coords:
        return numbers
    names = _feature_suffixes(results[dim].values)
    is_stored_by_number = all(f"{title}_{number}" in stored for number in numbers)
    is_stored_by_name = all(f"{title}_{name}" in stored for name in names)
    return numbers if is_stored_by_number and not is_stored_by_name else names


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
    def of(cls, results: xr.Dataset, per: str = "observation", stored: Container[str] = ()) -> "Table":
        """`stored` has the columns of a result that this table is to extend."""
        if per not in ("observation", "sequence"):
            raise BigmixError(f'per must be "observation" or "sequence", not {per!r}.')
        names = [name for name in results.data_vars if (_per(results, name) == "sequence") == (per == "sequence")]
        if not names:
            hint = ' bm.to_table(results, per="sequence") gives those of whole sequences.' * (per != "sequence")
            raise BigmixError(f"The results hold nothing for each {per}, but only {listing(list(results))}.{hint}")
        dims = _row_dims(results, names)
        given = dict(results.encoding.get(RENAMED, {}))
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
        variables = {}
        columns = {}
        for name in dict.fromkeys([*index, *carried, *names]):
            variable = results[name].variable
            across = [dim for dim in variable.dims if dim not in dims]
            variables[name] = variable.transpose(*(dim for dim in dims if dim in variable.dims), *across)
            title = name if given.get(name) in names else given.get(name, name)
            labels = [_suffixes(results, title, dim, stored) for dim in across]
            columns[name] = ["_".join(map(str, (title, *each))) for each in product(*labels)]
        counts = Counter(title for titles in columns.values() for title in titles)
        if twice := [title for title, n in counts.items() if n > 1]:
            raise BigmixError(f"The table would have two columns named {listing(twice)}. Rename or drop one.")
        return cls({dim: results.sizes[dim] for dim in dims}, variables, columns, index)


def _stacked(table: xr.Dataset, name: str, titles: Sequence[str], dim: str) -> xr.Dataset:
    values = xr.Variable.concat([table.variables[title] for title in titles], dim)
    return table.drop_vars(titles).assign({name: values.T})


def _numbered_columns(table: xr.Dataset, name: str) -> list[str]:
    return list(takewhile(table.__contains__, (f"{name}_{number}" for number in count())))


def stacked_again(table: xr.Dataset) -> xr.Dataset:
    """A stored table of scores, with an output's columns of classes as one variable, and all others as coordinates."""
    table = table.rename(
        {name: f"input_{name}" for name in (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if name in table.variables}
    )
    for name, output in OUTPUTS.items():
        titles = _numbered_columns(table, name)
        if titles and output.per == "class":
            table = _stacked(table, name, titles, "state" if name == "filtered" else "component")
    others = [name for name in table.data_vars if name not in OUTPUTS]
    return table.set_coords(others) if len(others) < len(table.data_vars) else table


def with_stacked_features(table: xr.Dataset, name: str, features: Sequence[object]) -> xr.Dataset:
    """With an output such as `residual` as one variable. The features tell its columns from a kept `residual_sugar`."""
    named = [f"{name}_{suffix}" for suffix in _feature_suffixes(features)]
    for titles in (named, _numbered_columns(table, name)):
        if len(titles) == len(features) and all(title in table for title in titles):
            return _stacked(table, name, titles, DEFAULT_FEATURE_DIM)
    return table


def _as_it_came(values: Array, variable: xr.Variable) -> Array | ExtensionArray | pd.Index:
    """In the dtype that it had in a DataFrame; or else in NumPy's, if that tells as much as Arrow's."""
    came_as = column_type(variable)
    dtype = came_as.pandas if isinstance(variable.dtype, np.dtype) else variable.dtype
    if zone := zone_of(variable):
        values = pd.DatetimeIndex(values, tz="UTC").tz_convert(zone)
    elif values.dtype.kind == "T":
        values = values.astype(object)

    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical(pd.Index(values, dtype=values.dtype), dtype=dtype)
    if isinstance(dtype, pd.PeriodDtype) and values.dtype.kind == "M":
        return pd.DatetimeIndex(values).to_period(dtype.freq)
    if isinstance(dtype, np.dtype):  # Lists.
        return to_cells(values, came_as.arrow).to_numpy(zero_copy_only=False)
    if dtype is not None and not isinstance(dtype, pd.ArrowDtype):
        return pd.array(values, dtype)
    kind = came_as.arrow
    if kind is None or zone or (dtype is None and _is_numpys(kind, values)):
        return values if dtype is None else pd.array(values, dtype)
    cells = to_cells(np.asarray(values), kind)
    if dtype is not None:
        cells = (cells.dictionary_encode() if pa.types.is_dictionary(kind) else cells).cast(kind)
    return pd.arrays.ArrowExtensionArray(cells)


def _is_numpys(kind: pa.DataType, values: Array) -> bool:
    if values.dtype == object:
        return is_text(decoded_type(kind)) or is_bytes(decoded_type(kind))
    return not pa.types.is_date(kind)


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
    `responsibility_0` and `responsibility_1`, or `residual_volts` and `residual_amps`.

    Parameters
    ----------
    per : "sequence" gives the results of whole sequences instead
    """
    results = as_results(results)
    table = Table.of(results, per)
    columns = {}
    (computed,) = dask.compute({name: variable.data for name, variable in table.variables.items()})
    for name, variable in table.variables.items():
        values = np.asarray(computed[name], None if isinstance(variable.dtype, np.dtype) else object)
        columns[name] = [_as_it_came(flat, variable) for flat in flat_columns(values, variable.dims, table.sizes)]
    rest = [name for name in columns if name not in table.index]
    cells = {title: column for name in rest for title, column in zip(table.columns[name], columns[name], strict=True)}
    return pd.DataFrame(cells, _index(results, table, columns))
