"""Side columns, in the places that tests/extending leaves out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.blocks.executor import executor_for
from bigmix.blocks.reservoir import draw_reservoir
from bigmix.data.observe import observe
from bigmix.data.side_columns.known_labels import label_columns
from bigmix.emissions import SideColumn
from bigmix.emissions.support.labelled import KNOWN_CLASS
from tests.builders import REPOSITORY, normals, python_blocks, uniform_mixture
from tests.extending.test_side_column import RATES, Incidence


def test_the_manuals_example_prints_what_it_shows(capsys):
    blocks = python_blocks("extending.md")
    (family,) = [block for block in blocks if "SideColumn(" in block]
    exec(family + blocks[blocks.index(family) + 1], {"__name__": __name__})
    assert f"```text\n{capsys.readouterr().out}```" in (REPOSITORY / "docs/extending.md").read_text()


def test_a_column_may_be_computed_from_several_variables():
    class Area(SideColumn):
        variables = ("length", "width")

        def build(self, data):
            return data.numbers("length") * data.numbers("width")

    class ByArea(Incidence):
        side_columns = (Area("exposure"),)

    plots = pd.DataFrame({"count": [3, 40], "length": [2.0, 3.0], "width": [1.0, 4.0]})
    expected = uniform_mixture(Incidence(RATES)).score_samples(plots[["count"]].assign(exposure=[2.0, 12.0]))
    assert_allclose(uniform_mixture(ByArea(RATES)).score_samples(plots), expected)


def test_a_model_remembers_the_units_of_a_side_column():
    data = xr.Dataset({"count": ("row", [1, 2, 30]), "exposure": ("row", [1.0, 2.0, 7.0], {"units": "km"})})
    model = bm.refine(uniform_mixture(Incidence(RATES)), data, max_iter=1).model
    with pytest.raises(bm.BigmixError, match="km"):
        bm.score(model, data.assign(exposure=data.exposure.assign_attrs(units="m")))


def test_a_sample_holds_the_labelled_rows_if_they_are_few(rng):
    model = uniform_mixture(normals(0, 4))
    labels = np.full(200_000, -1)
    labels[::10_000] = np.arange(20) % 2
    source = observe(rng.normal(size=(len(labels), 1)), {}, model, side_columns=label_columns(labels)).source
    blocks = executor_for(source, model, 2, "scaled").blocks
    sample = draw_reservoir(blocks, 2000, 0, [False], False).sample(500)
    assert sample.values.shape[1] == 1
    assert np.isfinite(sample.extras[KNOWN_CLASS]).sum() == 20


def test_a_label_makes_an_observation_even_where_a_covariate_is_missing():
    model = uniform_mixture(bm.Regression(normals(0, 4), bm.Effects(np.ones((2, 1, 1)), "u")))
    table = pd.DataFrame({"y": [0, 5, np.nan, np.nan, 1], "u": [0, 1, 2, np.nan, np.nan], "kind": [-1, -1, 1, 1, 0]})
    fit = bm.refine(model, table, labels="kind", max_iter=0)
    assert fit.n_observations == 5
    assert fit.log_likelihood == pytest.approx(
        model.score_samples(table[:2].drop(columns="kind")).sum() + 3 * np.log(0.5)
    )
