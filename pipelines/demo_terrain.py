"""Write demo/terrain.zarr: the height and shape of the land at the Jacksboro fault in Tennessee.

The heights are jacksboro_fault_dem.npz, from the sample data of matplotlib.
"""

import numpy as np
import xarray as xr
from matplotlib.cbook import get_sample_data
from scipy.ndimage import gaussian_filter

import bigmix as bm

METRES_PER_DEGREE = 111_200


def terrain() -> xr.Dataset:
    source = get_sample_data("jacksboro_fault_dem.npz")
    height, step = source["elevation"].astype(float), float(source["dx"])
    lat = source["ymin"] - step * np.arange(height.shape[0])  # The file's "ymin" is its northern edge.
    lon = source["xmin"] + step * np.arange(height.shape[1])
    metres = step * METRES_PER_DEGREE
    slope = np.hypot(*np.gradient(gaussian_filter(height, 1), metres, metres * np.cos(np.radians(lat.mean()))))
    variables = {
        "elevation": (height, "m"),
        "slope": (np.degrees(np.arctan(gaussian_filter(slope, 2))), "degrees"),
        "prominence": (height - gaussian_filter(height, 8), "m"),  # Above the land around it.
    }
    return xr.Dataset(
        {name: (("lat", "lon"), values, {"units": units}) for name, (values, units) in variables.items()},
        {"lat": lat, "lon": lon},
    )


if __name__ == "__main__":
    bm.write(terrain().chunk(lat=100), "demo/terrain.zarr", overwrite=True)
