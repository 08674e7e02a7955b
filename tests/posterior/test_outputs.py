"""The register of outputs, what it refuses, and results whose outputs this process does not know."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.posterior.outputs import base
from tests.builders import blocks_of, draw, python_blocks, two_components, two_states

REGISTER = base._REGISTRY._defined


@pytest.fixture(autouse=True)
def _restore_the_register():
    before = dict(REGISTER)
    yield
    REGISTER.clear()
    REGISTER.update(before)


def define(compute, name="mine", needs=("log_density",), **members):
    members |= {"name": name, "needs": needs, "compute": lambda self, posterior: compute(posterior)}
    return type("Mine", (bm.Output,), members | {"__module__": __name__})


def steps(count):
    return draw(two_states(), {"cell": 2, "time": count}).squeeze(drop=True).assign_coords(time=np.arange(count))


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"name": "label"}, "use that name"),
        ({"name": "state"}, "use that name"),
        ({"name": "my output"}, "identifier"),
        ({"needs": ()}, "one or more"),
        ({"needs": "label"}, "one or more"),
        ({"needs": ("entropy",)}, "one or more"),
        ({"per": "sequence"}, "sequence_log_likelihood"),
        ({"per": "row"}, "Choose from"),
    ],
)
def test_a_faulty_declaration_is_refused(members, words):
    with pytest.raises(bm.BigmixError, match=words):
        define(None, **members)


@pytest.mark.parametrize(
    ("compute", "error", "words"),
    [
        (lambda posterior: posterior["label"], bm.BigmixError, "its needs are 'log_density'"),
        (lambda posterior: posterior["log_density"][1:], bm.BigmixError, "gave the shape"),
        (lambda posterior: posterior["log_density"].sort(), ValueError, "read-only"),
    ],
)
def test_a_faulty_computation_is_refused(compute, error, words):
    define(compute)
    with pytest.raises(error, match=words):
        bm.score(two_components(), steps(5), outputs=["label", "mine"]).compute()


@pytest.mark.parametrize("chunk", [1, 7, 40])
def test_the_predicted_states_are_the_last_filtered_ones_moved_on(rng, chunk):
    define(lambda posterior: posterior["predicted"], needs=("predicted",), per="class")
    model = two_states()
    data = steps(40).where(rng.random((2, 40)) > 0.4)
    data[:, :3] = [np.nan, np.nan, 1.0]
    with blocks_of(300):
        scores = bm.score(model, data.chunk(time=chunk), outputs=["mine", "filtered"]).compute()
    assert scores.mine[:, :2].isnull().all()
    assert_allclose(scores.mine[:, 2], [model.initial @ model.transition @ model.transition] * 2)
    assert_allclose(scores.mine[:, 3:], scores.filtered.values[:, 2:-1] @ model.transition)


def test_an_installed_output_is_found_by_its_name(tmp_path, monkeypatch):
    package = tmp_path / "margins-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: margins\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[bigmix.outputs]\nmargin = margins:Margin\nbroken = margins:Nothing\n")
    (source,) = [block for block in python_blocks("extending.md") if "Margin(bm.Output)" in block]
    (tmp_path / "margins.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    REGISTER.pop("margin", None)

    with pytest.raises(bm.BigmixError, match=r"no output 'other'.* margin"):
        bm.score(two_states(), steps(5), outputs="other")
    assert "margins" not in sys.modules
    assert (bm.score(two_states(), steps(5), outputs="margin").margin >= 0).all()
    with pytest.raises(bm.BigmixError, match="installed, but margins:Nothing fails"):
        bm.score(two_states(), steps(5), outputs="broken")
    del sys.modules["margins"]


@pytest.mark.parametrize("name", ["scores.zarr", "scores.parquet"])
def test_a_result_with_an_unknown_output_is_not_extended_without_it(tmp_path, name):
    define(lambda posterior: -posterior["log_density"])
    bm.append(two_states(), steps(5), tmp_path / name, outputs=["log_density", "mine"])
    del REGISTER["mine"]
    with pytest.raises(bm.BigmixError, match=r"made with the outputs .*'mine'"):
        bm.append(two_states(), steps(9)[:, 5:], tmp_path / name, outputs="log_density")


def test_an_unknown_output_of_sequences_goes_into_their_table(tmp_path):
    define(lambda posterior: -posterior["sequence_log_likelihood"], needs=("sequence_log_likelihood",), per="sequence")
    scores = bm.score(two_states(), steps(5), outputs=["log_density", "mine"])
    bm.write(scores, tmp_path / "scores.zarr")
    del REGISTER["mine"]
    stored = xr.open_zarr(tmp_path / "scores.zarr")
    assert list(bm.to_table(stored)) == ["log_density"]
    assert_allclose(bm.to_table(stored, per="sequence").mine, -scores.log_density.sum("time"))


def test_an_edited_output_is_written_again(tmp_path):
    class First(bm.Output):
        name = "mine"
        needs = ("log_density",)

        def compute(self, posterior):
            return posterior["log_density"]

    data = steps(5)
    first = bm.score(two_states(), data, outputs="mine")
    bm.write(first, tmp_path / "scores.parquet")

    class Second(First):
        name = "mine"

        def compute(self, posterior):
            return -posterior["log_density"]

    bm.write(bm.score(two_states(), data, outputs="mine"), tmp_path / "scores.parquet", overwrite=True)
    assert_allclose(pd.read_parquet(tmp_path / "scores.parquet").mine, -first.mine.values.ravel())
