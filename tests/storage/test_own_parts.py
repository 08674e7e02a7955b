"""A result that has lost or gained files, and a rerun that finds its stage damaged."""

import shutil
from pathlib import Path

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.storage import moves
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import Ledger
from tests.builders import blocks_of, normals, sticky_hmm

MODEL = sticky_hmm(normals(-2, 2))
LAYOUT = {"variables": "x", "sequence": "id", "time": "t"}
RELEASES = Path(__file__).parents[1] / "release"


@pytest.fixture(autouse=True)
def _small_blocks():
    with blocks_of(4000), dask.config.set(scheduler="synchronous"):
        yield


def nights(first, stop):
    times = np.arange(first, stop).repeat(4)
    ids = np.tile(np.arange(4), stop - first)
    return pd.DataFrame({"id": ids, "t": times, "x": 3 * np.cos(times + 2.0 * ids)})


def series():
    return xr.Dataset({"x": ("time", 3 * np.cos(np.arange(400.0)))}).chunk(time=50)


def read(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else xr.open_zarr(path).log_density.to_dataframe()


def data_files(path):
    return sorted([*path.glob("part-*"), *path.glob("log_density/c/*")])


def interrupt_at(monkeypatch, owner, name, count=0):
    original = getattr(owner, name)
    calls = []

    def failing(*arguments, **keywords):
        calls.append(None)
        if len(calls) == count + 1:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, failing)


def flip_footer(file):
    content = bytearray(file.read_bytes())
    content[-30] ^= 1
    file.write_bytes(content)


HARMS = {
    "first lost": lambda path: data_files(path)[0].unlink(),
    "last lost": lambda path: data_files(path)[-1].unlink(),
    "all lost": lambda path: [file.unlink() for file in data_files(path)],
    "emptied": lambda path: data_files(path)[0].write_bytes(b""),
    "shortened": lambda path: data_files(path)[0].write_bytes(data_files(path)[0].read_bytes()[:-9]),
    "same size": lambda path: flip_footer(data_files(path)[0]),
    "foreign": lambda path: shutil.copy(data_files(path)[0], path / "part-000009-000000.parquet"),
    "state lost": lambda path: Location.of(next(path.glob("_bigmix/ends_*"))).remove(),
}
CASES = [("parquet", harm) for harm in HARMS] + [("zarr", harm) for harm in ("last lost", "emptied", "state lost")]


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "harm"), CASES)
def test_damage_stops_appends_and_readers_until_overwrite(command, tmp_path, suffix, harm):
    path = tmp_path / f"out.{suffix}"
    bm.save(MODEL, "model.nc")
    for night in range(2):
        bm.append(MODEL, nights(night, night + 1), path, **LAYOUT)
    HARMS[harm](path)
    for rows in (nights(0, 2), nights(2, 3)):
        with pytest.raises(bm.BigmixError, match=r"damaged.*overwrite"):
            bm.append(MODEL, rows, path, **LAYOUT)
    for line in (f"info {path}", f"report model.nc {path} -o page.html"):
        code, _, err = command(line)
        assert (code, "damaged" in err) == (2, True)
    bm.append(MODEL, nights(0, 3), path, overwrite=True, **LAYOUT)
    assert read(path).log_density.sum() == pytest.approx(bm.log_likelihood(MODEL, nights(0, 3), **LAYOUT))


@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_a_rerun_makes_a_lost_part_again(summary, folder, suffix):
    bm.save(MODEL, "model.nc")
    series().isel(time=slice(100)).to_zarr("in.zarr", consolidated=False)
    line = f"score model.nc in.zarr -o {folder}/out.{suffix} --outputs log_density"
    summary(line)
    assert summary(line)["status"] == "already done"
    result = Location.of(f"{folder}/out.{suffix}")
    lost = result / max(name for name in result.sizes() if name.startswith(("part-", "log_density/c")))
    content = lost.read()
    lost.fs.rm_file(lost.path)
    assert summary(line)["status"] == "written"
    assert lost.read() == content


def test_a_rerun_deletes_no_foreign_file(tmp_path):
    path = tmp_path / "out.parquet"
    bm.write(bm.score(MODEL, series()), path)
    nights(0, 1).to_parquet(path / "mine.parquet")
    with pytest.raises(bm.BigmixError, match=r"mine\.parquet"):
        bm.write(bm.score(MODEL, series()), path)
    assert (path / "mine.parquet").exists()


def test_a_copy_by_xarray_is_not_taken_for_damaged(summary):
    bm.write(bm.score(MODEL, series().where(False), outputs="log_density"), "out.zarr")
    xr.open_zarr("out.zarr").to_zarr("copy.zarr", consolidated=False)
    assert summary("info copy.zarr")["sizes"] == {"time": 400}


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["gone", "empty", "short", "zeros"])
@pytest.mark.parametrize(
    ("suffix", "pattern"),
    [("zarr", "log_density/c/*"), ("zarr", "*.arrays"), ("zarr", "?.json"), ("parquet", "*.rows")],
)
def test_a_rerun_checks_what_it_takes_over(tmp_path, monkeypatch, suffix, pattern, harm):
    scores = bm.score(MODEL, series(), outputs=["log_density", "responsibility"])
    interrupt_at(monkeypatch, Ledger, "record", 2)
    with pytest.raises(KeyboardInterrupt):
        bm.write(scores, tmp_path / f"out.{suffix}")
    files = list(tmp_path.rglob(pattern))
    assert files
    for file in files:
        content = file.read_bytes()
        file.unlink()
        if harm != "gone":
            file.write_bytes({"empty": b"", "short": content[:-3], "zeros": bytes(len(content))}[harm])
    bm.write(scores, tmp_path / f"out.{suffix}")
    assert_allclose(read(tmp_path / f"out.{suffix}").log_density, scores.log_density, rtol=1e-12)
    assert [entry.name for entry in tmp_path.iterdir()] == [f"out.{suffix}"]


def assert_all_read(path, n_rows):
    expected = pd.read_parquet(path).log_density
    assert len(expected) == n_rows
    for table in (pl.read_parquet(path), pl.scan_parquet(path).collect(), duckdb.read_parquet(str(path)).df()):
        assert_allclose(np.sort(table["log_density"]), np.sort(expected), rtol=0)
    assert_allclose(dd.read_parquet(path).compute().log_density, expected, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("n_moves", range(4))
def test_other_programs_read_the_folder_during_an_append(tmp_path, monkeypatch, n_moves):
    path = tmp_path / "out.parquet"
    bm.append(MODEL, nights(0, 2), path, **LAYOUT)
    with monkeypatch.context() as patch:
        interrupt_at(patch, *((moves, "move_file", n_moves - 1) if n_moves else (Ledger, "record")))
        with pytest.raises(KeyboardInterrupt):
            bm.append(MODEL, nights(2, 4), path, **LAYOUT)
    assert_all_read(path, 8)
    copy = shutil.copytree(path, tmp_path / "copy.parquet")
    bm.append(MODEL, nights(2, 3), copy, **LAYOUT)
    assert_all_read(copy, 12)
    assert pd.read_parquet(copy).log_density.sum() == pytest.approx(bm.log_likelihood(MODEL, nights(0, 3), **LAYOUT))


@pytest.mark.slow
@pytest.mark.parametrize("n_moves", [0, 1, 2, 3])
def test_the_first_append_brings_version_1_up_to_date(summary, tmp_path, monkeypatch, n_moves):
    path = shutil.copytree(RELEASES / "v2/by_id_result.parquet", tmp_path / "out.parquet")
    model = bm.load(RELEASES / "v2/by_id.nc")
    table = pd.read_parquet(RELEASES / "v2/table.parquet")
    with monkeypatch.context() as patch:
        interrupt_at(patch, moves, "move_file", n_moves)
        with pytest.raises(KeyboardInterrupt):
            bm.append(model, table[20:25], path)
    assert sum(summary("info", path)["sizes"].values()) >= 20
    bm.append(model, table[20:25], path)
    assert_all_read(path, 25)
    bm.append(model, table[25:], path)
    assert_allclose(pd.read_parquet(path).log_density, model.score_samples(table), rtol=1e-10)


@pytest.mark.parametrize("lost", [0, -1])
def test_version_1_shows_a_lost_part_by_its_rows(command, tmp_path, lost):
    path = shutil.copytree(RELEASES / "v2/by_id_result.parquet", tmp_path / "out.parquet")
    data_files(path)[lost].unlink()
    assert "should have 20" in command("info", path)[2]
