"""The reading options of an opened input, which travel with it so that a model can remember them."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from bigmix.data.tabular.use import in_their_case
from bigmix.data.units import require_units
from bigmix.errors import BigmixError, listing
from bigmix.schema import READING


def with_units(dataset: xr.Dataset, units: Mapping[str, str], *, are_required: bool) -> xr.Dataset:
    """Give units to the variables that have none. If they `are_required`, refuse an unknown name, or other units."""
    if not units:
        return dataset
    offered = [str(name) for name in dataset.variables]
    matches = in_their_case(units, offered)
    unknown = [name for name in units if name not in matches]
    if unknown and are_required:
        raise BigmixError(f"units names {listing(unknown)}, but the data has {listing(offered)}.")

    dataset = dataset.copy()
    for name, column in matches.items():
        attrs = dataset.variables[column].attrs
        if are_required:
            require_units(column, units[name], attrs.get("units"))
        attrs.setdefault("units", units[name])
    return dataset


def with_reading(dataset: xr.Dataset, options: Mapping[str, object]) -> xr.Dataset:
    """Note the options on each variable as text, so that they outlast choosing it, arithmetic and saving."""
    if not options:
        return dataset
    dataset = dataset.copy()
    text = json.dumps(options)
    for name in dataset.data_vars:
        dataset.variables[name].attrs[READING] = text
    return dataset


def reading_of(dataset: xr.Dataset, remembered: dict[str, Any]) -> dict[str, Any]:
    """Give the options that the data was opened with, and a model's `remembered` ones for the rest."""
    for variable in dataset.variables.values():
        if READING in variable.attrs:
            return merged_options(json.loads(variable.attrs[READING]), remembered)
    return remembered


# Giving one of a pair sets aside what a model remembers of both.
_PAIRS = ({"decimal", "thousands"}, {"date_order", "date_format"})


def merged_options(options: Mapping[str, object], remembered: Mapping[str, object]) -> dict[str, object]:
    """Let the `options` of a call override those that a model remembers."""
    outdated = {name for pair in _PAIRS if pair & options.keys() for name in pair}
    return {name: value for name, value in remembered.items() if name not in outdated} | dict(options)
