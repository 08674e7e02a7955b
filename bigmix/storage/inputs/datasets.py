"""What NetCDF and Zarr have in common: groups, and times by the CF conventions."""

from collections.abc import Callable, Sequence

import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.storage.location import Location


def chosen_group(source: Location, group: str | None, groups_with_data: Sequence[str]) -> str | None:
    """Give the path of the group to open, or None for the root.

    `group` is the user's choice. With none, the root is opened, unless the variables are all in one other group.
    """
    paths = [path.strip("/") for path in groups_with_data]
    if group is None:
        is_root_with_data = "" in paths
        if is_root_with_data or not paths:
            return None
        if len(paths) == 1:
            return paths[0]
    elif group.strip("/") in paths:
        return group.strip("/") or None
    raise BigmixError(
        f"The variables of {source} are in the groups {listing(groups_with_data)}. Choose one with --group."
    )


def open_decoding_times(open_with: Callable[..., xr.Dataset]) -> xr.Dataset:
    """Open a Dataset, and decode those of its times that fit a calendar.

    The others, such as fractions of months, stay numbers and get the attribute `time_units`.
    """
    try:
        return open_with()
    except (ValueError, OverflowError):
        dataset = open_with(decode_times=False)

    for name, variable in list(dataset.variables.items()):
        try:
            decoded = xr.coders.CFDatetimeCoder().decode(variable)
            if decoded is not variable:
                dataset[name] = decoded
        except (ValueError, OverflowError):
            variable.attrs["time_units"] = variable.attrs.pop("units")
    return dataset
