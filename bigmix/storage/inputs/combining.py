"""Several NetCDF files or Zarr stores as one Dataset: making their units, labels and missing values agree."""

from collections.abc import Container, Hashable, Mapping, Sequence
from itertools import pairwise

import numpy as np
import xarray as xr

from bigmix.data.missing.marks import FILLS, PACKING, RANGES, has_zero_fill
from bigmix.data.missing.masking import auxiliaries, with_doubtful_ranges, with_gaps
from bigmix.data.units import are_one_unit
from bigmix.errors import BigmixError
from bigmix.float_labels import rounded_all
from bigmix.kernels.memory import Array
from bigmix.storage.inputs.joining import FeatureDim, joined


def combined(
    parts: Sequence[xr.Dataset], file_names: Sequence[str], feature_dim: FeatureDim, na_values: Sequence[str]
) -> xr.Dataset:
    """Join the files by their coordinates or, where those are the same, one after another."""
    parts = [part.set_coords(auxiliaries(part)) for part in parts]
    parts = _in_common_units(parts)

    # Masking makes floats of ids, so it waits until a variable is used, unless the files' marks differ.
    encodings = _shared_encodings(parts)
    masked = [_with_gaps(part, encodings, na_values) for part in parts]
    dataset = joined([_with_labels_of(parts[0], part) for part in masked], file_names, feature_dim)

    for name in dataset.data_vars:
        dataset.variables[name].encoding = dict(encodings.get(name, {}))
    return dataset


def _variables_named(name: Hashable, parts: Sequence[xr.Dataset]) -> list[xr.Variable]:
    return [part.variables[name] for part in parts if name in part.variables]


def _in_common_units(parts: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Give each unit one spelling, and refuse what the files give in different units.

    A coordinate is refused now. Any other variable is refused when it is read, and so only if it is in use.
    """
    copies = [part.copy() for part in parts]
    for name in dict.fromkeys(name for part in copies for name in part.variables):
        variables = _variables_named(name, copies)
        is_coordinate = any(name in part.coords for part in copies)
        conflict = _conflict_of_units(name, variables, is_coordinate)
        if conflict and is_coordinate:
            raise BigmixError(conflict)

        if conflict:
            for variable in variables:
                _refuse_when_read(variable, conflict)
        _spell_units_alike(variables)
    return copies


def _refuse_when_read(variable: xr.Variable, refusal: str) -> None:
    """Replace a variable's values, in place, by lazy ones that raise when they are computed."""
    values = variable.chunk().data
    variable.data = values.map_blocks(_refuse, refusal, meta=values)


def _spell_units_alike(variables: Sequence[xr.Variable]) -> None:
    """Give the variables, in place, the first one's spelling of their units."""
    first = variables[0]
    for variable in variables:
        for key in ("units", "time_units"):
            if key in variable.attrs and key in first.attrs:
                variable.attrs[key] = first.attrs[key]


def _units(variable: xr.Variable) -> str | None:
    units = variable.attrs.get("time_units", variable.attrs.get("units"))
    return None if units is None else str(units)


def _conflict_of_units(name: Hashable, variables: Sequence[xr.Variable], is_coordinate: bool) -> str | None:
    """Give the refusal of a variable whose units differ among the files, or None if they agree."""
    spellings = dict.fromkeys(map(_units, variables))
    if is_coordinate:  # One without units is taken to have those of the other files.
        spellings.pop(None, None)

    for first, second in pairwise(spellings):
        if first is None or second is None or not are_one_unit(first, second):
            return (
                f"The files give {name!r} in different units: {first!r} and {second!r}. Convert it, or correct its "
                "units attribute."
            )
    return None


def _refuse(values: Array, refusal: str) -> Array:
    raise BigmixError(refusal)


def _with_labels_of(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """Take the first file's coordinates where this file has the same ones in another precision."""
    for name in first.indexes.keys() & part.indexes.keys():
        first_labels = first[name].values
        labels = part[name].values
        differ_in_precision = {first_labels.dtype.str[1:], labels.dtype.str[1:]} == {"f4", "f8"}
        if differ_in_precision and np.array_equal(rounded_all(first_labels), rounded_all(labels)):
            part = part.assign_coords({name: first.variables[name]})
    return part


def _conventions(variable: xr.Variable) -> str:
    """Describe all that decides which of a variable's values are missing, as text that can be compared."""
    keys = (*RANGES, *FILLS, *PACKING, "_Unsigned", "fill_value", "dtype")
    facts = [(variable.attrs.get(key), variable.encoding.get(key)) for key in keys]
    return repr([facts, has_zero_fill(variable)])


def _shared_encodings(parts: Sequence[xr.Dataset]) -> dict[Hashable, Mapping[Hashable, object]]:
    """Give the encodings of the variables whose missing values are marked alike in every file."""
    encodings: dict[Hashable, Mapping[Hashable, object]] = {}
    for name in dict.fromkeys(name for part in parts for name in part.data_vars):
        variables = _variables_named(name, parts)
        if len(set(map(_conventions, variables))) == 1:
            encodings[name] = variables[0].encoding
    return encodings


def _with_gaps(part: xr.Dataset, unmasked: Container[Hashable], na_values: Sequence[str]) -> xr.Dataset:
    """Put NaN for the missing values of each variable that is not among the `unmasked`."""
    part = with_doubtful_ranges(part)
    masked = {}
    for name in part.data_vars:
        variable = part.variables[name]
        may_be_long_ids = variable.dtype.str[1:] in ("i8", "u8")  # No float holds every 64-bit id.
        if name not in unmasked and not may_be_long_ids:
            masked[name] = with_gaps(variable, str(name), na_values)
    return part.assign(masked)
