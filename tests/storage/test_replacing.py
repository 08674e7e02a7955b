"""What may be replaced, and who can read it before, meanwhile and afterwards."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from bigmix.storage.results.ledger import Ledger
from tests.builders import normals, sticky_hmm

MODEL = sticky_hmm(normals(-2, 2))
RELEASES = Path(__file__).parents[1] / "release"


@pytest.fixture(autouse=True)
def _umask():
    before = os.umask(0o027)
    yield
    os.umask(before)


def rows(stop=20):
    return pd.DataFrame({"time": np.arange(stop), "x": 3 * np.cos(np.arange(stop))})


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes(path):
    """Those of the folders, and those of the files."""
    entries = [path, *path.rglob("*")]
    return tuple({mode(entry) for entry in entries if entry.is_dir() == is_folder} for is_folder in (True, False))


def chmod_all(path, of_folders, of_files):
    for entry in [path, *path.rglob("*")]:
        entry.chmod(of_folders if entry.is_dir() else of_files)


FOREIGN = {
    "classic netCDF": lambda path: xr.Dataset({"x": ("row", [1.0])}).to_netcdf(path, engine="scipy"),
    "a result": lambda path: shutil.copy(RELEASES / "v2/result.nc", path),
    "a page": lambda path: path.write_text('<!doctype html>\n<html lang="en"><head><meta charset="utf-8">bigmix'),
    "a pipe": os.mkfifo,
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_another_kind_of_file_is_refused_before_the_work(command, monkeypatch, kind):
    rows().to_parquet("in.parquet")
    bm.save(MODEL, "model.nc")
    FOREIGN[kind](Path("out.html"))
    before = Path("out.html").stat()
    monkeypatch.setattr("bigmix.fitting.trainer.Trainer.run", None)
    for line in ("fit hmm in.parquet -k 1", "select in.parquet -k 1", "report model.nc"):
        code, _, err = command(f"{line} -o out.html")
        assert (code, "never replaced" in err) == (2, True), err
    with pytest.raises(bm.BigmixError, match="not a bigmix model"):
        bm.save(MODEL, "out.html")
    assert Path("out.html").stat().st_ctime_ns == before.st_ctime_ns


@pytest.mark.parametrize("length", [0, 400, None])
def test_a_model_replaces_a_model_even_if_that_is_cut_short(tmp_path, length):
    path = tmp_path / "model.nc"
    path.write_bytes((RELEASES / "v1/hmm_gaussian.nc").read_bytes()[:length])
    path.chmod(0o604)
    bm.save(MODEL, path)
    assert (bm.load(path).n_states, mode(path)) == (2, 0o604)


@pytest.mark.slow
def test_a_report_replaces_a_report(summary):
    bm.save(MODEL, "model.nc")
    summary("report model.nc -o page")
    assert mode(Path("page")) == 0o640
    Path("page").chmod(0o600)
    summary("report model.nc -o page")
    assert mode(Path("page")) == 0o600


@pytest.mark.parametrize("suffix", ["zarr", "parquet", "csv", "nc"])
def test_a_result_gets_the_umask_and_then_keeps_its_permissions(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"out.{suffix}"
    record = Ledger.record
    staged = set()

    def spy(ledger, *arguments):
        record(ledger, *arguments)
        staged.update([mode(ledger_path) for ledger_path in map(Path, [ledger.store.url, ledger.folder.url])])
        staged.update(*modes(Path(ledger.folder.url)))

    monkeypatch.setattr(Ledger, "record", spy)
    bm.write(bm.score(MODEL, rows(), variables="x"), path)
    assert staged == {0o700, 0o600}
    assert modes(path) == ({0o750} if path.is_dir() else set(), {0o640})
    chmod_all(path, 0o2771, 0o660)
    bm.write(bm.score(MODEL, rows(30), variables="x"), path, overwrite=True)
    assert modes(path) == ({0o2771} if path.is_dir() else set(), {0o660})


@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_an_empty_folder_keeps_its_mode_and_appended_files_take_the_others(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    path.mkdir(0o700)
    bm.append(MODEL, rows(), path, variables="x")
    assert mode(path) == 0o700
    chmod_all(path, 0o750, 0o600)
    bm.append(MODEL, rows(30), path, variables="x")
    assert modes(path) == ({0o750}, {0o600})


def test_the_checkpoint_of_another_program_is_left_alone(tmp_path):
    contents = {"checkpoint.json": '{"epoch": 3}', "0.npz": "theirs", "weights.pt": "theirs"}
    for name, content in contents.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(bm.BigmixError, match="not a bigmix checkpoint"):
        bm.fit_mixture(rows(), 2, variables="x", checkpoint=tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == contents


def test_a_file_that_was_put_into_a_checkpoint_outlasts_it(tmp_path):
    def take_notes(_):
        (tmp_path / "notes.txt").write_text("mine")

    bm.fit_mixture(rows(), 2, variables="x", checkpoint=tmp_path, callback=take_notes)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_checkpoint_is_private_and_its_damaged_entries_are_made_again(tmp_path):
    folder = tmp_path / "kept"

    def interrupt(_):
        raise KeyboardInterrupt

    expected = bm.fit_mixture(rows(), 2, variables="x").log_likelihood
    for name, content in [("0.npz", b""), ("0.npz", bytes(99)), ("1.npz", b"PK\x03\x04"), ("checkpoint.json", b"")]:
        with pytest.raises(KeyboardInterrupt):
            bm.fit_mixture(rows(), 2, variables="x", checkpoint=folder, callback=interrupt)
        assert modes(folder) == ({0o700}, {0o600})
        (folder / name).write_bytes(content)
        assert bm.fit_mixture(rows(), 2, variables="x", checkpoint=folder).log_likelihood == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["map.tif", "map.TIFF", "a.json", "a.h5", "a.xlsx", "a.csv.gz"])
def test_the_suffix_of_another_format_is_refused_but_for_a_stored_result(tmp_path, name):
    with pytest.raises(bm.BigmixError, match="does not write"):
        bm.append(MODEL, rows(), tmp_path / name, variables="x")
    assert not list(tmp_path.iterdir())
    bm.append(MODEL, rows(), tmp_path / "scores.v2", variables="x")
    bm.append(MODEL, rows(30), (tmp_path / "scores.v2").rename(tmp_path / name), variables="x")
    assert xr.open_zarr(tmp_path / name).log_density.size == 30
