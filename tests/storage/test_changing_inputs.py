"""An input that changes during a run is not published; one that only gains what the run does not read is."""

from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.results.ledger import Ledger
from tests.builders import blocks_of, normals, uniform_mixture

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
MODEL = uniform_mixture(normals(-2, 2))


@pytest.fixture(autouse=True)
def _small_blocks():
    with blocks_of(4000), dask.config.set(scheduler="synchronous"):
        yield


def steps(first, stop, shift=0.0):
    times = np.arange(first, stop)
    return xr.Dataset({"x": ("time", 3 * np.cos(times) + shift)}, {"time": times})


def store(data, path="in.zarr", **options):
    data.to_zarr(path, mode="w", encoding={"x": {"chunks": (100,)}}, **options)


def during(monkeypatch, owner, name, change):
    """Make the change after the first call of a method."""
    original = getattr(owner, name)
    pending = [change]

    def changing(*arguments, **keywords):
        result = original(*arguments, **keywords)
        if pending:
            pending.pop()()
        return result

    monkeypatch.setattr(owner, name, changing)


def grow_and_correct():
    steps(250, 320).to_zarr("in.zarr", append_dim="time")
    steps(240, 241, shift=1).to_zarr("in.zarr", region={"time": slice(240, 241)})


CHANGES = {
    "a value": lambda: steps(5, 6, shift=1).to_zarr("in.zarr", region={"time": slice(5, 6)}),
    "replaced by a longer one": lambda: store(steps(0, 320, shift=1)),
    "a chunk is cut short": lambda: Path("in.zarr/x/c/2").write_bytes(b"abc"),
    "grown, and the edge corrected": grow_and_correct,
}
LINES = {
    "score model.nc in.zarr -o out.zarr": (Ledger, "record"),
    "score model.nc in.zarr -o out.parquet --append-along time": (Ledger, "record"),
    "ingest in.zarr -o out.zarr": (Ledger, "record"),
    "fit mixture in.zarr -k 1 -o out.nc": (Checkpoint, "recall"),
    "select in.zarr -k 1 -o out.nc": (Checkpoint, "recall"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("line", LINES)
def test_a_change_during_a_command_leaves_nothing(command, monkeypatch, line, change):
    store(steps(0, 250))
    bm.save(MODEL, "model.nc")
    during(monkeypatch, *LINES[line], CHANGES[change])
    code, _, err = command(line)
    assert (code, "changed after" in err) == (2, True), err
    assert {entry.name for entry in Path().iterdir()} == {"in.zarr", "model.nc"}


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("length", [200, 250])
def test_a_store_may_grow_during_a_write(tmp_path, monkeypatch, zarr_format, length):
    path = tmp_path / "in.zarr"
    store(steps(0, length), path, zarr_format=zarr_format)
    during(monkeypatch, Ledger, "record", lambda: steps(length, 420).to_zarr(path, append_dim="time"))
    bm.write(bm.score(MODEL, xr.open_zarr(path)), tmp_path / "out.zarr")
    assert_allclose(xr.open_zarr(tmp_path / "out.zarr").log_density, MODEL.score_samples(steps(0, length)))


@pytest.mark.parametrize("further", [lambda scores: scores, lambda scores: scores[["log_density"]] + 1])
def test_a_change_between_score_and_write_is_noticed(folder, further):
    store(steps(0, 250), f"{folder}/in.zarr")
    scores = further(bm.score(MODEL, xr.open_zarr(f"{folder}/in.zarr")))
    store(steps(0, 250, shift=1), f"{folder}/in.zarr")
    with pytest.raises(bm.BigmixError, match="changed after"):
        bm.write(scores, f"{folder}/out.zarr")
    bm.write(bm.score(MODEL, xr.open_zarr(f"{folder}/in.zarr")), f"{folder}/out.zarr")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_a_refused_append_keeps_the_history(command, monkeypatch, suffix):
    bm.save(MODEL, "model.nc")
    line = f"score model.nc in.zarr -o out.{suffix} --append-along time --json"
    store(steps(0, 130))
    command(line)
    steps(130, 250).to_zarr("in.zarr", append_dim="time")
    during(monkeypatch, Ledger, "record", grow_and_correct)
    assert command(line)[0] == 2
    assert '"n_observations": 130' in command(f"info out.{suffix} --json")[1]
    assert command(line)[0] == 0


@pytest.mark.parametrize(("name", "code"), [("a.parquet", 2), ("b.parquet", 0)])
def test_a_folder_may_gain_a_file_during_ingest(command, monkeypatch, name, code):
    Path("in").mkdir()
    pd.DataFrame({"x": [1.5, 2.5]}).to_parquet("in/a.parquet")
    during(monkeypatch, Ledger, "record", lambda: pd.DataFrame({"x": [7.5]}).to_parquet(f"in/{name}"))
    assert command("ingest in -o out.zarr")[0] == code
    assert Path("out.zarr").exists() == (code == 0)
