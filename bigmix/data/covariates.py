"""The data's variables as the numbers from which side columns are built."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.alignment import aligned_with, mapped_to_numbers, spread_over, vocabulary_in
from bigmix.data.containers import lazy_if_stored
from bigmix.data.features.bare_arrays import cleaned
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.time.axes import holds_times, index_of_times
from bigmix.data.time.cycles import Clock
from bigmix.data.units import require_units
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.support.covariates import UNSEEN
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.categories import encoded, without_unseen
from bigmix.schema import FAULT, CovariateQuantity, Label

_NUMBERS = "biuf"
_TEXT = "OSTU"


class Times(NamedTuple):
    clock: Clock
    values: xr.Variable
    """The times as numbers on that clock."""


def time_for_cycles(dataset: xr.Dataset, time: str | None) -> str | None:
    """Name the variable of times; or else a dimension, whose positions are then the times."""
    name = time or DEFAULT_TIME
    if name in dataset.variables:
        return name
    return index_of_times(dataset) or (name if name in dataset.dims else None)


def time_of_columns(columns: Sequence[SideColumn], dataset: xr.Dataset, time: str | None) -> str | None:
    """Do as `time_for_cycles`, but give None if none of the columns is built from the time."""
    if not columns:
        return None
    name = time_for_cycles(dataset, time)
    return name if any(column.needs_time or name in column.variables for column in columns) else None


def times_of(dataset: xr.Dataset, time: str | None) -> Times:
    if time is None:
        raise BigmixError("A cycle needs the time of each observation, but the data has none. Name it with time.")
    if time not in dataset.variables:
        return Times(Clock(None), xr.Variable(time, np.arange(dataset.sizes[time], dtype=float)))
    if FAULT in dataset.variables[time].attrs:
        raise BigmixError(dataset.variables[time].attrs[FAULT])
    return Times(*Clock.read(dataset, time))


class DataVariables:
    """The `Variables` of a Dataset. It notes what it reads, for a model to remember.

    Parameters
    ----------
    sizes : the dimensions that a column may have
    time : the variable or the dimension whose times cycles go by
    fitted : what each variable and cycle stood for in the fit. Data of another kind, or in other units, is refused.
    """

    def __init__(
        self,
        dataset: xr.Dataset,
        sizes: Mapping[Hashable, int],
        time: str | None,
        fitted: Mapping[str, CovariateQuantity],
        na_values: Sequence[str] = (),
    ) -> None:
        self._dataset = dataset
        self._sizes = dict(sizes)
        self._time = time
        self._fitted = fitted
        self._na_values = na_values
        self._read: dict[str, xr.Variable] = {}
        self._has_cycle = False
        self.quantities = dict(fitted)
        self.categories: dict[str, Sequence[Label]] = {}

    def build(self, columns: Iterable[SideColumn]) -> dict[SideColumn, xr.Variable]:
        """Make those of the columns that come from variables."""
        built = {column: column.build(self) for column in columns}
        return {column: values for column, values in built.items() if values is not None}

    def numbers(self, name: str) -> xr.Variable:
        return self._read_once(name, partial(self._numbers, name))

    def codes(self, name: str, categories: Sequence[Label] | None) -> xr.Variable:
        if categories:
            return self._read_once(name, lambda: self._codes(name, self._cleaned(name, as_text=True), categories))
        return self._read_once(name, partial(self._numbers, name, may_be_text=True))

    def phase(self, cycle: str) -> xr.Variable:
        return self._read_once(cycle, partial(self._phase, cycle))

    def times(self) -> xr.Variable | None:
        """Give the times as numbers, or None if they are of an unusual type and no column has needed them."""
        variable = self._dataset.variables.get(self._time)
        is_plain = variable is not None and (variable.dtype.kind in "iuf" or holds_times(variable))
        # Times of other kinds may prove unreadable, which should fail no call that can do without them.
        is_in_use = self._has_cycle or self._time in self._read
        return self._times.values if is_plain or is_in_use else None

    def _read_once(self, name: str, read: Callable[[], xr.Variable]) -> xr.Variable:
        """Read a variable at its first use and keep it, since finding its categories takes a pass over the data."""
        if name not in self._read:
            self._read[name] = aligned_with(xr.DataArray(read()), self._sizes, {}, name=f"The covariate {name!r}")
        return self._read[name]

    def _variable(self, name: str) -> xr.Variable:
        variables = self._dataset.variables
        if name not in variables:
            raise BigmixError(f"The covariate {name!r} is not in the data, which has {listing(list(variables))}.")
        return variables[name]

    def _cleaned(self, name: str, *, as_text: bool) -> xr.DataArray:
        self._variable(name)
        return cleaned(self._dataset[name], name, self._na_values, as_text)

    def _numbers(self, name: str, may_be_text: bool = False) -> xr.Variable:
        if holds_times(self._variable(name)):
            clock, times = Clock.read(self._dataset, name)
            self._record_quantity(name, clock.kind)
            return times

        array = self._cleaned(name, as_text=False)
        if array.dtype.kind in _NUMBERS:
            self._record_quantity(name, "numbers")
            return lazy_if_stored(array.variable)
        if FAULT in array.attrs:
            raise BigmixError(array.attrs[FAULT])
        if may_be_text and array.dtype.kind in _TEXT:
            return self._codes(name, array, vocabulary_in(array.data))
        if array.chunks and array.dtype.kind == "O":  # Only reading lazy objects shows whether they are numbers.
            self._record_quantity(name, "numbers")
            return mapped_to_numbers(array, partial(_from_objects, name)).variable
        raise BigmixError(
            f"The covariate {name!r} holds {array.dtype} values, but real numbers are needed. Convert it."
        )

    def _codes(self, name: str, array: xr.DataArray, categories: Sequence[Label]) -> xr.Variable:
        if len(categories) < 2:
            raise BigmixError(f"The covariate {name!r} does not vary, so it can have no slope. Leave it out.")
        self.categories[name] = categories
        return mapped_to_numbers(array, partial(_positions, categories)).variable

    @cached_property
    def _times(self) -> Times:
        return times_of(self._dataset, self._time)

    def _phase(self, cycle: str) -> xr.Variable:
        clock, times = self._times
        angles = clock.phase(cycle, times)
        self._has_cycle = True
        self.quantities[cycle] = self._quantity_of_cycle(self._fitted.get(cycle), clock.kind)
        return angles

    def _quantity(self, name: str | None, kind: str) -> CovariateQuantity:
        if kind != "numbers" or name not in self._dataset.variables:
            return CovariateQuantity(kind)
        attrs = self._dataset.variables[name].attrs
        units = attrs.get("units", attrs.get("time_units"))
        return CovariateQuantity(kind, None if units is None else str(units))

    def _record_quantity(self, name: str, kind: str) -> None:
        self.quantities[name] = _as_fitted(name, self._fitted.get(name), self._quantity(name, kind))

    def _quantity_of_cycle(self, fitted: CovariateQuantity | None, kind: str) -> CovariateQuantity:
        quantity = self._quantity(self._time, kind)
        has_times = self._time in self._dataset.variables
        if fitted is None and kind == "numbers":
            index = self._dataset.indexes.get(self._time)
            is_counted = not has_times or (index is not None and index.equals(pd.RangeIndex(len(index))))
            return quantity._replace(kind="positions") if is_counted else quantity
        if fitted is not None and fitted.kind == "numbers" and not has_times:
            raise BigmixError(
                "A cycle needs the time of each observation, as in the fit, but the data has none. Add it."
            )
        return _as_fitted(str(self._time), fitted, quantity)


def _as_fitted(name: str, fitted: CovariateQuantity | None, present: CovariateQuantity) -> CovariateQuantity:
    """Refuse values of another kind or in other units than the fit's, and give the quantity to remember."""
    if fitted is None:
        return present
    if fitted.kind != present.kind and (fitted.kind, present.kind) != ("positions", "numbers"):
        raise BigmixError(f"{name!r} holds {present.kind}, but the model was fitted on {fitted.kind}. Convert it.")
    require_units(name, fitted.units, present.units)
    return fitted if fitted.units else fitted._replace(units=present.units)


def _positions(categories: Sequence[Label], values: Array) -> Floats:
    """Find each value among the categories. A gap becomes NaN, and any other value `UNSEEN`."""
    if {*categories} == {"False", "True"} and values.dtype.kind in "biufO":  # Dask turns flags with gaps into text.
        flags = pd.Series(values.ravel(), dtype=object).replace({0: "False", 1: "True"})
        values = flags.to_numpy().reshape(values.shape)

    vocabularies = [tuple(categories)]
    (positions,) = encoded([without_unseen(vocabularies, values[..., None])], vocabularies)
    positions = positions.reshape(values.shape)

    is_missing = pd.isna(values)
    if values.dtype.kind in _TEXT:
        is_missing = is_missing | (np.where(is_missing, "", values) == "")
    return np.where(np.isnan(positions) & ~is_missing, UNSEEN, positions)


def _from_objects(name: str, values: Array) -> Floats:
    try:
        flags = pd.Series(values.ravel(), dtype=object).replace({"False": 0, "True": 1})
        return pd.to_numeric(flags).to_numpy(float, na_value=np.nan).reshape(values.shape)
    except (TypeError, ValueError) as error:
        raise BigmixError(f"The covariate {name!r} must hold numbers: {error}. Convert it.") from None


def with_columns(source: Source, columns: Mapping[SideColumn, xr.Variable]) -> Source:
    """Add side columns that lie along some of the source's dimensions."""
    spread = {column: spread_over(values, source.places.dims, source)[..., None] for column, values in columns.items()}
    return replace(source, extras={**source.extras, **spread})


def with_unseen_missing(source: Source) -> Source:
    """Treat a category that the model lacks as a missing value, in the side columns that have categories."""
    changed = {
        column: np.where(values == UNSEEN, np.nan, values)
        for column, values in source.extras.items()
        if column.name in column.known_values
    }
    return replace(source, extras={**source.extras, **changed})
