"""Where time runs in labelled data: the variables and dimensions that hold times and ids."""

from collections.abc import Container, Hashable, Sequence

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from bigmix.blocks.batches import Column
from bigmix.data.containers import lazy_if_stored
from bigmix.data.pandas_types import DEFAULT_TIME, Zone, as_times, zone_of
from bigmix.data.time.calendars import on_the_wall
from bigmix.data.time.step import BY_ROW, Step
from bigmix.errors import BigmixError, listing
from bigmix.schema import KEPT, NUMBERS, Layout


def holds_times(variable: xr.Variable) -> bool:
    """Tell whether a variable holds dates or durations of any kind. Of objects, the first decides."""
    has_plain_dtype = isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O"
    if variable.chunks or has_plain_dtype:
        return variable.dtype.kind in "mM"

    column = variable if variable.ndim == 1 else xr.Variable("row", variable.values.flat[:1])
    if not isinstance(column, xr.IndexVariable) and column.size and isinstance(column.data[0], str):
        return False
    first = column[:1].to_index()
    return len(first) > 0 and (as_times(first) is not None or hasattr(first[0], "calendar"))


def index_of_times(dataset: xr.Dataset, sequence: str | None = None) -> str | None:
    """Find the one coordinate that holds times, as a table's index may. It orders the rows where no `time` does.

    The ids that `sequence` names are no such times, even if they are dates.
    """
    kept = dataset.encoding.get(KEPT, ())
    coords = {name: dataset.variables[name] for name in dataset.coords if name not in (*kept, sequence)}
    names = [name for name, variable in coords.items() if variable.ndim == 1 and holds_times(variable)]
    return str(names[0]) if len(names) == 1 else None


def _require_offered(keyword: str, name: str | None, offered: Sequence[Hashable]) -> None:
    if name is not None and name not in offered:
        raise BigmixError(f"{keyword}={name!r} is not in the data, which has {listing(list(dict.fromkeys(offered)))}.")


def _require_as_fitted(keyword: str, remembered: str | None, chosen: str | None) -> None:
    if chosen is None and remembered not in (None, DEFAULT_TIME):
        raise BigmixError(
            f"The model was fitted with {keyword}={remembered!r}, which the data lacks. "
            f"Add it, or name it with {keyword}."
        )


def _if_offered(name: str | None, offered: Container[Hashable]) -> str | None:
    return name if name in offered else None


def choose_axes(dataset: xr.Dataset, requested: Layout, remembered: Layout, is_chain: bool) -> Layout:
    """Choose the time, the ids, the step and the weights: a call's, or else a model's where the data has them."""
    offered = [*dataset.variables, *dataset.dims]
    _require_offered("time", requested.time, offered)
    _require_offered("sequence", requested.sequence, offered)

    time = _if_offered(remembered.time, offered) if requested.time is None else requested.time
    sequence = requested.sequence or _if_offered(remembered.sequence, offered)
    weight = requested.sample_weight or _if_offered(remembered.sample_weight, offered)
    if not is_chain:
        return Layout(time=time, sequence=sequence, sample_weight=weight)

    if time is None:
        time = _if_offered(DEFAULT_TIME, offered)
    is_table = time not in dataset.dims
    if is_table:
        _require_as_fitted("time", remembered.time, time)
        _require_as_fitted("sequence", remembered.sequence, sequence)
    elif sequence not in (None, time) and time not in dataset[sequence].dims:
        sequence = None  # It labels another dimension, whose entries are separate sequences anyway.

    has_times = index_of_times(dataset, sequence) is not None if time is None else time in dataset.variables
    if requested.step not in (None, BY_ROW) and not has_times:
        raise BigmixError("step needs the time of each step, but the data has none. Name it with time.")
    step = (requested.step or remembered.step) if has_times else None
    return Layout(time=time, sequence=sequence, step=None if step == BY_ROW else step, sample_weight=weight)


def time_last(dims: Sequence[Hashable], layout: Layout, coords: xr.Dataset) -> tuple[Hashable, ...]:
    """Move the chain's dimension to the end: `time`, or the one along which `sequence` lies, or the only one."""
    along = dims
    if layout.time in dims:
        along = (layout.time,)
    elif layout.sequence in coords.variables:
        along = coords.variables[layout.sequence].dims

    if len(along) != 1:
        need = "sequence must lie along one of them" if layout.sequence else "Name the one of time with time"
        raise BigmixError(f"The observations have the dimensions {listing(dims)}. {need}.")
    return (*(dim for dim in dims if dim not in along), *along)


def column_along(coords: xr.Dataset, name: Hashable | None, dim: Hashable, in_memory: bool) -> Column | None:
    """Give the ids or the times of the rows, or None if `name` is no variable. Times are NumPy's where they can be."""
    if name is None or (name == dim and name not in coords.variables):
        return None
    if name not in coords.variables or coords.variables[name].dims != (dim,):
        raise BigmixError(f"{name!r} must have one value for each row, along {dim!r}.")

    variable = coords.variables[name]
    if not is_dask_collection(variable):
        if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "mMUT":
            return variable.values
        times = as_times(variable.to_index()) if holds_times(variable) else None
        if times is not None:
            return times
    values = lazy_if_stored(variable).data
    return values if isinstance(values, da.Array) and not in_memory else np.asarray(values)


def zone_in(coords: xr.Dataset, name: Hashable | None) -> Zone | None:
    """Find the time zone of a variable, in its type or in its attributes."""
    variable = coords.variables.get(name)
    if variable is None:
        return None
    return getattr(variable.dtype, "tz", None) or zone_of(variable)


def zone_to_show(coords: xr.Dataset, layout: Layout) -> Zone | None:
    """Find the zone in which a message shows the `times_along`. Business days are in their zone already."""
    zone = zone_in(coords, layout.time)
    return None if zone is None or counts_business_days(layout) else zone


def counts_business_days(layout: Layout) -> bool:
    return layout.step is not None and Step.of(layout.step).unit == "business day"


def times_along(coords: xr.Dataset, layout: Layout, dim: Hashable, in_memory: bool) -> Column | None:
    """Give the times as numbers, NumPy's times or calendar dates. Business days are those of the times' own zone."""
    times = column_along(coords, layout.time, dim, in_memory)
    if times is None:
        return None
    if times.dtype == object and NUMBERS in coords.variables[layout.time].attrs:
        return times.astype(float)  # Decimals. Two that a float would merge are then refused as duplicates.
    return as_counted(times, coords, layout)


def as_counted(times: Column, coords: xr.Dataset, layout: Layout) -> Column:
    """Turn times in UTC into local ones if the step is of business days."""
    zone = zone_in(coords, layout.time)
    if zone is None or not counts_business_days(layout):
        return times
    if isinstance(times, da.Array):
        return times.map_blocks(on_the_wall, zone, meta=times)
    return on_the_wall(times, zone)
