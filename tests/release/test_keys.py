"""The hashes by which version 1 knows its own files. If one changes, stored work is refused or done again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import blocks_of, normals, sticky_hmm

FIXTURES = Path(__file__).with_name("v1")
KEYS = json.loads((FIXTURES / "keys.json").read_text())


def data():
    """In memory, so that no path or time of a file is part of a hash."""
    stored = xr.open_zarr(FIXTURES / "input.zarr").load()
    return stored.assign(weight=stored.site.copy(data=[1.0, 2.0, 0.5]))


def model(name):
    return bm.load(FIXTURES / f"{name}.nc")


SCORES = {
    "mixture scores": lambda: bm.score(model("mixture_full"), data()),
    "hmm scores": lambda: bm.score(model("hmm_gaussian"), data(), outputs=["label", "filtered"], method="log"),
}
COMMANDS = {
    "fit command": "fit hmm in.csv -k 2 -o out.nc --variables x --sequence id --covariance-type diag",
    "score command": "score model.nc in.csv -o out.zarr --variables x --sequence id",
}


def result_keys(path):
    attributes = xr.open_zarr(path).attrs
    return [attributes[f"bigmix_{key}"] for key in ("fingerprint", "model_hash", "layout")]


def score_key(name, folder):
    bm.write(SCORES[name](), folder / "out.zarr")
    return result_keys(folder / "out.zarr")


def command_key(name, summary):
    Path("in.csv").write_text("id,x\n" + "".join(f"{i // 20},{i * 37 % 11 + 20 * (i // 5 % 2)}\n" for i in range(60)))
    bm.save(sticky_hmm(normals(5, 25)), "model.nc")
    summary(COMMANDS[name])
    if Path("out.zarr").exists():
        return result_keys("out.zarr")
    return json.loads(xr.load_dataset("out.nc").attrs["description"])["fingerprint"]


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
def test_a_result_has_its_keys(name, tmp_path):
    assert score_key(name, tmp_path) == KEYS[name]


@pytest.mark.parametrize("name", COMMANDS)
def test_what_a_command_writes_has_its_keys(name, summary):
    assert command_key(name, summary) == KEYS[name]


def refine_across_blocks(**keywords):
    x = np.arange(6000) * 37 % 11 / 4 + 3 * (np.arange(6000) // 9 % 2)
    with blocks_of(100_000):
        return bm.refine(sticky_hmm(normals(1, 4)), x, max_iter=4, tol=0, **keywords)


def test_passes_across_blocks_of_another_version_are_computed_again(tmp_path):
    """The checkpoint holds the first three passes."""
    folder = shutil.copytree(FIXTURES / "checkpoint_across_blocks", tmp_path / "kept")
    listings = []
    fit = refine_across_blocks(checkpoint=folder, callback=lambda _: listings.append(sorted(folder.glob("*.npz"))))
    assert listings[0] == [folder / "0.npz"]
    xr.testing.assert_allclose(fit.history, refine_across_blocks().history, rtol=1e-12)
