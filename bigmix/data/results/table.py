"""Results as a table, with one row for each observation or each sequence."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product, takewhile
from typing import Self, TypeAlias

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
"""The dimensions that become columns, by what an output has one value for."""

Cells: TypeAlias = Array | ExtensionArray | pd.Index
"""The values of one column."""
IndexLevels = dict[Hashable, Hashable | None]
"""The coordinates that identify a row, with pandas' names for them."""


def as_results(results: object) -> xr.Dataset:
    if isinstance(results, xr.DataArray) and results.name is not None:
        return results.to_dataset()
    if not isinstance(results, xr.Dataset):
        raise BigmixError(f"results must be a Dataset or a named DataArray, not a {type(results).__name__}.")
    return results


def _per(results: xr.Dataset, name: Hashable) -> str | None:
    return per_of_variable(name, results.variables[name].attrs)


def flat_columns(values: Array, dims: Sequence[Hashable], sizes: Mapping[Hashable, int]) -> Array:
    """Reshape values to (columns, rows). They lie on some of the rows' dimensions, `sizes`, and then on others."""
    n_row_dims = sum(dim in sizes for dim in dims)
    n_columns = math.prod(values.shape[n_row_dims:])
    narrow_shape = [size if dim in dims else 1 for dim, size in sizes.items()]
    rows = np.broadcast_to(values.reshape(*narrow_shape, n_columns), (*sizes.values(), n_columns))
    return rows.reshape(math.prod(sizes.values()), n_columns).T


def _names_per(results: xr.Dataset, per: str) -> list[Hashable]:
    """Pick the results of whole sequences, or all the others."""
    if per not in ("observation", "sequence"):
        raise BigmixError(f'per must be "observation" or "sequence", not {per!r}.')
    of_sequences = [name for name in results.data_vars if _per(results, name) == "sequence"]
    names = of_sequences if per == "sequence" else [name for name in results.data_vars if name not in of_sequences]
    if not names:
        hint = "" if per == "sequence" else ' bm.to_table(results, per="sequence") gives those of whole sequences.'
        raise BigmixError(f"The results hold nothing for each {per}, but only {listing(list(results))}.{hint}")
    return names


def _row_dims_of(results: xr.Dataset, name: Hashable) -> list[Hashable]:
    """List a variable's dimensions without the one of classes or features. If several could be that, it is the last."""
    dims = list(results.variables[name].dims)
    per = _per(results, name)
    candidates = (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if per is None else _ACROSS.get(per, ())
    across = [dim for dim in dims if dim in candidates]
    if across:
        dims.remove(across[-1])
    return dims


def _row_dims(results: xr.Dataset, names: Sequence[Hashable]) -> list[Hashable]:
    """Find the dimensions whose entries are rows: those that all variables have, scalars apart."""
    by_variable = [_row_dims_of(results, name) for name in names]
    of_arrays = [dims for dims in by_variable if dims]
    longest = max(by_variable, key=len)
    return [dim for dim in longest if all(dim in dims for dims in of_arrays)]


def _index_levels(results: xr.Dataset, dims: Sequence[Hashable]) -> IndexLevels:
    """Take the index that the input had, if it is still there, or else that of the dimensions."""
    remembered = results.encoding.get(INDEX)
    if remembered and len(dims) == 1:
        is_intact = all(name in results.coords and results[name].dims == tuple(dims) for name in remembered)
        if is_intact:
            return dict(remembered)

    levels: list[Hashable] = []
    for dim in dims:
        levels += results.indexes[dim].names if dim in results.indexes else [dim]
    return {name: name for name in levels if name in results.coords or len(dims) > 1}


def _carried_coords(results: xr.Dataset, dims: Collection[Hashable], per: str) -> list[Hashable]:
    """Pick the coordinates that become columns: scalars, and those along the rows."""
    carried = []
    for name in results.coords:
        its_dims = set(results.variables[name].dims)
        is_along_rows = its_dims.issubset(dims) or (per != "sequence" and not its_dims.isdisjoint(dims))
        if name not in dims and is_along_rows:
            carried.append(name)
    return carried


def _require_distinct(columns: Iterable[Sequence[str]]) -> None:
    counts = Counter(title for titles in columns for title in titles)
    repeated = [title for title, count in counts.items() if count > 1]
    if repeated:
        raise BigmixError(f"The table would have two columns named {listing(repeated)}. Rename or drop one.")


def _feature_suffixes(features: Iterable[object]) -> list[str]:
    """Give what follows `residual_` in a column's name: the feature's name, or its number if it has none."""
    names = [str(feature) for feature in features]
    if all(re.fullmatch(r"feature \d+", name) for name in names):
        return [name.removeprefix("feature ") for name in names]
    if len({name.casefold() for name in names}) < len(names):  # Spark and SQL would take two of them for one.
        return [str(number) for number in range(len(names))]
    return names


def _column_suffixes(results: xr.Dataset, title: Hashable, dim: Hashable, stored: Container[str]) -> list[str]:
    """Give what tells apart the columns that a variable has along `dim`. A stored result keeps its spelling."""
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
class ResultLayout:
    """How the variables of some results become rows and columns."""

    sizes: dict[Hashable, int]
    """The dimensions whose entries are rows, in C order."""
    variables: dict[Hashable, xr.Variable]
    """The index, the other coordinates and the results. Any further dimensions come last."""
    columns: dict[Hashable, list[str]]
    """The names that each variable has in the table."""
    index: IndexLevels

    @classmethod
    def of(cls, results: xr.Dataset, per: str = "observation", stored: Container[str] = ()) -> Self:
        """Lay out some results. `stored` has the columns of a result that this table is to extend."""
        names = _names_per(results, per)
        dims = _row_dims(results, names)
        index = _index_levels(results, dims)

        input_names = dict(results.encoding.get(RENAMED, {}))
        if per == "sequence" and SEQUENCE_DIM in index:
            layout = json.loads(results.attrs.get("bigmix_layout", "{}"))
            id_name = layout.get("sequence") or SEQUENCE_DIM
            index[SEQUENCE_DIM] = id_name
            input_names[SEQUENCE_DIM] = id_name

        variables = {}
        columns = {}
        for name in dict.fromkeys([*index, *_carried_coords(results, dims, per), *names]):
            variable = results[name].variable
            along = [dim for dim in dims if dim in variable.dims]
            across = [dim for dim in variable.dims if dim not in dims]
            variables[name] = variable.transpose(*along, *across)

            # A variable of the input gets its name back, unless a result has that.
            title = input_names.get(name, name)
            if title in names:
                title = name
            suffixes = product(*(_column_suffixes(results, title, dim, stored) for dim in across))
            columns[name] = ["_".join([str(title), *suffix]) for suffix in suffixes]

        _require_distinct(columns.values())
        return cls({dim: results.sizes[dim] for dim in dims}, variables, columns, index)


def _stacked(table: xr.Dataset, name: str, titles: Sequence[str], dim: str) -> xr.Dataset:
    values = xr.Variable.concat([table.variables[title] for title in titles], dim)
    return table.drop_vars(titles).assign({name: values.T})


def _numbered_columns(table: xr.Dataset, name: str) -> list[str]:
    return list(takewhile(table.__contains__, (f"{name}_{number}" for number in count())))


def stacked_again(table: xr.Dataset) -> xr.Dataset:
    """Make one variable of each output's columns of classes in a stored table, and coordinates of all other columns."""
    clashing = [name for name in (*_CLASS_DIMS, DEFAULT_FEATURE_DIM) if name in table.variables]
    table = table.rename({name: f"input_{name}" for name in clashing})
    for name, output in OUTPUTS.items():
        titles = _numbered_columns(table, name)
        if titles and output.per == "class":
            table = _stacked(table, name, titles, "state" if name == "filtered" else "component")
    others = [name for name in table.data_vars if name not in OUTPUTS]
    return table.set_coords(others) if len(others) < len(table.data_vars) else table


def with_stacked_features(table: xr.Dataset, name: str, features: Sequence[object]) -> xr.Dataset:
    """Make one variable of an output such as `residual`. The features tell its columns from a kept `residual_sugar`."""
    named = [f"{name}_{suffix}" for suffix in _feature_suffixes(features)]
    for titles in (named, _numbered_columns(table, name)):
        if len(titles) == len(features) and all(title in table for title in titles):
            return _stacked(table, name, titles, DEFAULT_FEATURE_DIM)
    return table


def _in_input_dtype(values: Array, variable: xr.Variable) -> Cells:
    """Give values the dtype that they had in a DataFrame; or else NumPy's, if that tells as much as Arrow's."""
    came_as = column_type(variable)
    dtype = came_as.pandas if isinstance(variable.dtype, np.dtype) else variable.dtype
    zone = zone_of(variable)
    if zone:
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

    # What remains had one of pandas' Arrow dtypes, or no dtype of pandas at all.
    arrow_type = came_as.arrow
    if arrow_type is None or zone:
        return values if dtype is None else pd.array(values, dtype)
    if isinstance(dtype, pd.ArrowDtype):
        return _in_exact_arrow_type(values, arrow_type)
    if _numpy_type_suffices(arrow_type, values):
        return values
    return pd.arrays.ArrowExtensionArray(to_cells(np.asarray(values), arrow_type))


def _in_exact_arrow_type(values: Array, arrow_type: pa.DataType) -> Cells:
    cells = to_cells(np.asarray(values), arrow_type)
    if pa.types.is_dictionary(arrow_type):
        cells = cells.dictionary_encode()
    return pd.arrays.ArrowExtensionArray(cells.cast(arrow_type))


def _numpy_type_suffices(kind: pa.DataType, values: Array) -> bool:
    """Tell whether NumPy's type of some values tells as much as Arrow's."""
    if values.dtype == object:
        return is_text(decoded_type(kind)) or is_bytes(decoded_type(kind))
    return not pa.types.is_date(kind)


def _index(results: xr.Dataset, table: ResultLayout, columns: Mapping[Hashable, Sequence[Cells]]) -> pd.Index:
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
    table = ResultLayout.of(results, per)
    (computed,) = dask.compute({name: variable.data for name, variable in table.variables.items()})

    columns = {}
    for name, variable in table.variables.items():
        values = np.asarray(computed[name], None if isinstance(variable.dtype, np.dtype) else object)
        columns[name] = [_in_input_dtype(flat, variable) for flat in flat_columns(values, variable.dims, table.sizes)]

    cells: dict[str, Cells] = {}
    for name, titles in table.columns.items():
        if name not in table.index:
            cells.update(zip(titles, columns[name], strict=True))
    return pd.DataFrame(cells, _index(results, table, columns))
