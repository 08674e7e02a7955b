"""Draw docs/demo.png from what `make demo` leaves in demo/."""

from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

import bigmix as bm
from bigmix import plot

DOCS = Path(__file__).resolve().parent
DEMO = DOCS.parent / "demo"


def main() -> None:
    model, cube, scores = (
        bm.load(DEMO / "model.nc"),
        xr.open_zarr(DEMO / "cube.zarr"),
        xr.open_zarr(DEMO / "scores.zarr"),
    )
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    plot.components(model, cube, features=[0, 1], ax=left).set_title("Components over a sample", loc="left")
    plot.components(model, cube, features=2, ax=middle).set_title("One feature's density", loc="left")
    corner = scores.isel(lat=slice(18), lon=slice(20))
    plot.label_map(corner, ax=right).set_title("Labels; masked cells are blank", loc="left")
    for ax in (left, middle):
        ax.get_legend().remove()
    figure.savefig(DOCS / "demo.png", dpi=120, metadata={"Software": None})


if __name__ == "__main__":
    main()
