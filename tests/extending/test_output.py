"""An output that is defined here, with no change to the package."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import REPOSITORY, blocks_of, draw, normals, python_blocks, sticky_hmm, uniform_mixture
from tests.posterior.test_outputs import REGISTER


def gap(probabilities):
    ranked = np.sort(probabilities, axis=-1)
    return ranked[..., -1] - ranked[..., -2]


class Margin(bm.Output):
    name = "margin"
    description = "lead of the likeliest class over the next"
    needs = ("responsibility",)

    def compute(self, posterior):
        return gap(posterior["responsibility"])


class FilteredMargin(bm.Output):
    name = "filtered_margin"
    needs = ("filtered",)

    def compute(self, posterior):
        return gap(posterior["filtered"])


@pytest.fixture(params=[uniform_mixture, sticky_hmm])
def model(request):
    return request.param(normals(0, 3, 6))


@pytest.fixture
def data(model, rng):
    values = draw(model, {"cell": 3, "time": 400})
    return values.where(rng.random(values.shape) > 0.1)


def expected_margin(model, data):
    return gap(bm.score(model, data).responsibility.values)


@pytest.mark.slow
def test_it_works_across_chunks_on_workers_that_never_saw_it(model, data, cluster):
    expected = expected_margin(model, data)
    with blocks_of(4000), cluster():
        margin = bm.score(model, data.chunk(time=70), outputs="margin").margin
        assert len(margin.chunksizes["time"]) > 1
        assert_allclose(margin, expected, atol=1e-9)


def test_it_works_with_by_and_a_saved_model(model, data, tmp_path):
    fit = bm.fit_hmm if isinstance(model, bm.HMM) else bm.fit_mixture
    groups = fit(data, 3, by="cell").model
    bm.save(groups, tmp_path / "model.nc")
    margin = bm.score(bm.load(tmp_path / "model.nc"), data, outputs="margin").margin
    assert_allclose(margin, expected_margin(groups, data), atol=1e-9)


def test_it_is_written(model, data, tmp_path):
    scores = bm.score(model, data, outputs="margin", dtype="float32")
    bm.write(scores, tmp_path / "scores.zarr")
    stored = xr.open_zarr(tmp_path / "scores.zarr").margin
    assert stored.dtype == np.float32
    assert stored.attrs["long_name"] == Margin.description
    assert_allclose(stored, expected_margin(model, data), atol=1e-6)

    bm.write(scores, tmp_path / "scores.parquet")
    assert_allclose(pd.read_parquet(tmp_path / "scores.parquet").margin, stored.values.ravel())


@pytest.mark.slow
def test_its_needs_decide_whether_it_can_be_given_as_steps_arrive(tmp_path):
    model = sticky_hmm(normals(0, 3, 6))
    data = draw(model, {"time": 60}).assign_coords(time=np.arange(60))
    expected = gap(bm.score(model, data, outputs="filtered").filtered.values)
    live = bm.Filter(model)
    for steps in (slice(0, 25), slice(25, 60)):
        assert_allclose(live.update(data[steps], outputs="filtered_margin").filtered_margin, expected[steps])
        bm.append(model, data[steps], tmp_path / "scores.zarr", outputs="filtered_margin")
    assert_allclose(xr.open_zarr(tmp_path / "scores.zarr").filtered_margin, expected)

    with pytest.raises(bm.BigmixError, match=r"'margin'.* look ahead"):
        bm.Filter(model).update(data, outputs="margin")


@pytest.mark.parametrize("outputs", [Margin, [Margin], ["label", Margin()]])
def test_its_class_is_refused_in_favour_of_its_name(model, data, tmp_path, outputs):
    with pytest.raises(bm.BigmixError, match="Give 'margin' in place of Margin"):
        bm.score(model, data, outputs=outputs)
    with pytest.raises(bm.BigmixError, match="Give 'margin' in place of Margin"):
        bm.append(model, data, tmp_path / "scores.zarr", outputs=outputs)


def test_an_error_in_it_names_it(model, data, monkeypatch):
    monkeypatch.setattr(Margin, "compute", lambda self, posterior: 1 / 0)
    with pytest.raises(ZeroDivisionError, match="computing the output 'margin'"):
        bm.score(model, data.chunk(time=70), outputs="margin").compute()


@pytest.mark.slow
def test_the_manuals_examples_print_what_they_show(capsys):
    blocks = python_blocks("extending.md")
    first = next(place for place, block in enumerate(blocks) if "RunnerUp(bm.Output)" in block)
    names = {"__name__": __name__, "bm": bm, "np": np, "model": uniform_mixture(normals(0, 3))}
    page = (REPOSITORY / "docs/extending.md").read_text()
    try:
        for block in blocks[first:]:
            exec(block, names)
            assert f"```text\n{capsys.readouterr().out}```" in page
    finally:
        REGISTER.pop("runner_up", None)
        REGISTER.pop("deviation", None)
