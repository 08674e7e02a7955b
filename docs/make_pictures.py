"""Draw the pictures again. Run it after `make demo`, with BIGMIX_TEST_DATA naming the folder of public data."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import xarray as xr
from matplotlib.colors import LightSource
from matplotlib.figure import Figure

import bigmix as bm

DOCS = Path(__file__).resolve().parent
DEMO = DOCS.parent / "demo"


def draw_demo() -> None:
    height = xr.open_zarr(DEMO / "terrain.zarr")["elevation"].load()
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    left.pcolormesh(height.lon, height.lat, LightSource().hillshade(height.values, dx=80, dy=80), cmap="gray")
    left.set_title("Terrain in", loc="left")
    bm.plot.label_map(xr.open_zarr(DEMO / "landforms.zarr"), ax=right).set_title("Landforms out", loc="left")
    right.set(xlabel="", ylabel="", xticks=[], yticks=[])
    figure.savefig(DOCS / "demo.jpg", dpi=90)


def draw_examples() -> None:
    """The test that runs each page leaves its picture."""
    with tempfile.TemporaryDirectory() as folder:
        test = ["tests/release/test_manual.py", "-k", "examples/ or plots", "--basetemp", folder]
        subprocess.run([sys.executable, "-m", "pytest", *test], cwd=DOCS.parent, check=True)
        for picture in DOCS.rglob("*.png"):
            drawn = next(Path(folder).glob(f"*/{picture.name}"))
            shutil.copy(drawn, picture)


if __name__ == "__main__":
    draw_demo()
    draw_examples()
