"""What NetCDF and Zarr have in common: groups, and times by the CF conventions."""

from collections.abc import Callable, Sequence

import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.storage.location import Location


def chosen_group(source: Location, group: str | None, filled: Sequence[str]) -> str | None:
    """Given the paths of the groups that hold variables."""
    paths = [path.strip("/") for path in filled]
    if group is None and ("" in paths or len(paths) < 2):
        return None if "" in paths else next(iter(paths), None)
    if group is None or group.strip("/") not in paths:
        raise BigmixError(f"The variables of {source} are in the groups {listing(filled)}. Choose one with --group.")
    return group.strip("/") or None


def with_any_times(open_with: Callable[..., xr.Dataset]) -> xr.Dataset:
    """Times that no calendar has, such as fractions of months, stay numbers, with their `time_units`."""
    try:
        return open_with()
    except (ValueError, OverflowError):
        dataset = open_with(decode_times=False)
    for name, variable in list(dataset.variables.items()):
        try:
            if (times := xr.coders.CFDatetimeCoder().decode(variable)) is not variable:
                dataset[name] = times
        except (ValueError, OverflowError):
            variable.attrs["time_units"] = variable.attrs.pop("units")
    return dataset
