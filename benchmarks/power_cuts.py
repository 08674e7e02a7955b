"""Power cuts at seeded moments: all that was not synced is emptied or undone, as `tests/power_cut.py` pictures it.

After each cut a plain reader must see nothing, the old result or the new one, and the new one if the command had ended.
The same command must then end with the bits of an undisturbed run. `python -m benchmarks power_cuts` runs these alone.
"""

import io
import os
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

import bigmix as bm
from benchmarks.harness import print_table, sticky_hmm
from bigmix.cli.main import main
from tests.power_cut import Disk, picture_of, put_back

N_CUTS = int(os.environ.get("BIGMIX_CUTS", 100))
SETTINGS = {"bigmix.block-size": "40kB", "scheduler": "synchronous"}


class Task(NamedTuple):
    output: str
    before: str | None
    """The command that makes the old output."""
    command: str


_SCORE_PART = "score {0}/model.nc {0}/part.zarr"
_SCORE_ALL = "score {0}/model.nc {0}/all.zarr"
_NIGHT = "score {0}/model.nc {0}/nightN.parquet --append-along row --variables a,b --sequence id --time time --step 1"
_ALONG = " --append-along time"
TASKS = {
    "fit": Task("model.nc", "fit hmm {0}/part.zarr -k 1", "fit hmm {0}/all.zarr -k 2 --max-iter 3 --tol 0 --n-init 1"),
    "score": Task("out.zarr", None, _SCORE_ALL),
    "overwrite": Task("out.zarr", _SCORE_PART, f"{_SCORE_ALL} --overwrite"),
    "append": Task("out.zarr", _SCORE_PART + _ALONG, _SCORE_ALL + _ALONG),
    "table to Zarr": Task("out.zarr", _NIGHT.replace("N", "0"), _NIGHT.replace("N", "1")),
    "table to Parquet": Task("out.parquet", _NIGHT.replace("N", "0"), _NIGHT.replace("N", "1")),
    "score to Parquet": Task("out.parquet", None, _SCORE_ALL),
    "overwrite Parquet": Task("out.parquet", _SCORE_PART, f"{_SCORE_ALL} --overwrite"),
    "overwrite CSV": Task("out.csv", _SCORE_PART, f"{_SCORE_ALL} --overwrite"),
    "overwrite NetCDF": Task("out.nc", _SCORE_PART, f"{_SCORE_ALL} --overwrite"),
}


def make_inputs(folder: Path) -> None:
    """An append begins in the middle of a chunk."""
    model = sticky_hmm(2, 2)
    bm.save(model, folder / "model.nc")
    data = bm.sample(model, {"time": 600, "cell": 3}).drop_vars("true_label").assign_coords(time=np.arange(600)).load()
    with warnings.catch_warnings(action="ignore"):
        data.chunk(time=100).to_zarr(folder / "all.zarr")
        data.isel(time=slice(230)).chunk(time=100).to_zarr(folder / "part.zarr")
    rows = np.arange(1800)
    table = pd.DataFrame(data["value"].values.reshape(-1, 2), columns=["a", "b"]).assign(id=rows % 60, time=rows // 60)
    for night, part in table.groupby(table.time >= 12):
        part.to_parquet(folder / f"night{night:d}.parquet", index=False)


def _view(output: Path) -> object:
    """All that a reader gets, in a form that compares bit by bit."""
    if not output.exists():
        return None
    if output.name in ("model.nc", "out.csv"):
        return output.read_bytes()
    if output.suffix == ".parquet":
        return {name: column.to_numpy().tobytes() for name, column in pd.read_parquet(output).items()}
    stored = xr.open_zarr(output) if output.suffix == ".zarr" else xr.load_dataset(output)
    return stored.attrs, {name: variable.values.tobytes() for name, variable in stored.variables.items()}


class Trials:
    """Of one task, in an empty folder. An undisturbed run gives the new result, and the number of moments."""

    def __init__(self, task: Task, inputs: Path, folder: Path) -> None:
        self._task = task
        self._inputs = inputs
        self._folder = folder
        self._output = folder / "results" / task.output
        if task.before:
            self._run(task.before)
        self._start = picture_of(folder)
        self._old = _view(self._output)
        with Disk(folder).watching() as disk:
            self._run(task.command)
        self.n_moments = disk.n_moments
        self._new = _view(self._output)

    def _run(self, command: str) -> None:
        arguments = [word.format(self._inputs) for word in command.split()]
        printed = io.StringIO()
        code = None
        with redirect_stdout(printed), redirect_stderr(printed), dask.config.set(SETTINGS):
            try:
                main([*arguments, "-o", str(self._output)])
            except SystemExit as stop:
                code = stop.code
        assert code == 0, f"{command} exited with {code}: {printed.getvalue()}"

    def cut(self, moment: int, rng: np.random.Generator, undone_share: float, *, hears_syncs: bool = True) -> str:
        """Gives what a reader saw. `undone_share` is of the folders' entries that were not synced."""
        put_back(self._start, self._folder)
        with Disk(self._folder, rng, moment, undone_share).watching(hears_syncs) as disk:
            self._run(self._task.command)
        put_back(disk.picture, self._folder)

        view = _view(self._output)
        assert view in (None, self._old, self._new), "a reader saw a wrong result"
        assert view == self._new or moment < disk.n_moments, "the command had ended, and its result is gone"
        if view is None and self._old is not None:
            assert self._output.with_name(f".{self._output.name}.replaced").exists(), "the old result is gone"
        self._run(self._task.command)
        assert _view(self._output) == self._new, "the rerun differs"
        return "new" if view == self._new else "nothing" if view is None else "old"

    def random_cut(self, rng: np.random.Generator) -> str:
        """One in ten comes just after the command has ended."""
        moment = int(rng.integers(self.n_moments * 10 // 9 + 1))
        return self.cut(moment, rng, rng.choice([0.0, 0.5, 1.0]))


def run(folder: Path) -> None:
    (folder / "inputs").mkdir(parents=True)
    make_inputs(folder / "inputs")
    rng = np.random.default_rng(0)
    views = ["nothing", "old", "new"]
    rows = []
    for number, (name, task) in enumerate(TASKS.items()):
        (folder / name).mkdir()
        trials = Trials(task, folder / "inputs", folder / name)
        seen = Counter(trials.random_cut(rng) for _ in range(number, N_CUTS, len(TASKS)))
        rows.append([name, str(seen.total()), *(str(seen[view]) for view in views)])
    title = f"{N_CUTS} power cuts, and what a reader saw. Every rerun was bit-identical"
    print_table(title, ["Task", "cuts", *views], rows)
