"""Covariates on the command line, on workers, and in plots."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special

import bigmix as bm
from tests.builders import blocks_of, normals
from tests.covariates.oracle import regression, simulated, varying_hmm


@pytest.mark.slow
def test_a_table_from_fit_to_report(rng, summary, command, tmp_path):
    high = np.arange(300) // 20 % 2
    table = pd.DataFrame(
        {"day": pd.date_range("2020", periods=300), "price": rng.normal(9, 2, 300), "shop": rng.choice(["a", "b"], 300)}
    )
    table["sales"] = 8 * high - table["price"] + (table["shop"] == "b") + rng.normal(size=300)
    table.to_csv("all.csv", index=False)
    table[:200].to_parquet("first.parquet")
    terms, keywords = (
        ["price", "shop", "cycle(1 week)"],
        {"time": "day", "lags": 1, "transition_covariates": "price", "n_init": 3},
    )
    flags = "--time day --lags 1 --transition-covariates price --n-init 3 --standard-errors --covariates"
    found = summary(f"fit hmm all.csv -k 2 -o model.nc {flags}", ",".join(terms))
    assert found["log_likelihood"] == pytest.approx(bm.fit_hmm(table, 2, covariates=terms, **keywords).log_likelihood)
    assert np.shape(found["standard_errors"]["slopes"]) == (2, 1, 5)
    for name in ("first.parquet", "all.csv"):
        appended = summary(f"score model.nc {name} -o scores.parquet --append-along day")
    assert appended["log_likelihood"] == pytest.approx(found["log_likelihood"])
    assert "shop=b" in command("info model.nc")[1]
    assert "effects" in summary("report model.nc --input all.csv -o report.html")["plots"]
    assert "log-odds of a move to 1" in (tmp_path / "report.html").read_text()
    summary("simulate model.nc --size day=300 --covariates all.csv -o drawn.parquet")
    assert_allclose(pd.read_parquet("drawn.parquet")["price"], table["price"])


@pytest.mark.slow
def test_workers_agree(rng, cluster):
    model = varying_hmm(rng, regression(rng, 2, 1, "diag", 2))
    data = simulated(rng, model, {"cell": 4, "time": 600})
    expected = bm.refine(model, data, max_iter=2, tol=0).log_likelihood
    with cluster(), blocks_of(3e4):
        assert bm.refine(model, data.chunk(time=150), max_iter=2, tol=0).log_likelihood == pytest.approx(expected)


def test_effects_are_drawn_in_the_covariates_own_units():
    emission = bm.Regression(normals(1, 5), bm.Effects([[[2, 0, 0]], [[-1, 0, 3]]], ["u", "cycle(1 day)"], [10, 0, 0]))
    model = bm.Mixture([0.5, 0.5], emission, effects=bm.Effects([[0], [1.5]], "u", [10], deviations=[3]))

    def line(*arguments):
        return bm.plot.effects(model, *arguments, ax=Figure().subplots()).lines[1].get_data()

    x, y = line()
    assert_allclose(y, 5 - (x - 10))
    x, y = line("cycle(1 day)")
    assert_allclose(y, 5 + 3 * np.cos(2 * np.pi * x / 24))
    x, y = line("u", "weights")
    assert_allclose([x[0], *y], [4, *special.expit(1.5 * (x - 10))])
    with pytest.raises(bm.BigmixError, match="u on weights"):
        line("v")


def test_text_that_looks_like_numbers_tonight(rng, summary):
    table = pd.DataFrame({"y": rng.normal(size=90), "z": ["1", "2", "3+"] * 30})
    table.to_parquet("all.parquet")
    table[table["z"] != "3+"].to_csv("night.csv", index=False)
    summary("fit mixture all.parquet -k 1 --covariates z -o model.nc")
    assert summary("score model.nc night.csv -o out.csv")["n_observations"] == 60


@pytest.mark.slow
def test_a_job_starts_from_a_model_whose_covariate_has_units(rng, summary):
    heat = xr.Variable("row", rng.normal(size=200), {"units": "K"})
    xr.Dataset({"y": ("row", 2 * heat.values + rng.normal(size=200)), "heat": heat}).to_netcdf("in.nc")
    first = summary("fit mixture in.nc -k 1 --covariates heat -o first.nc")
    again = summary("fit mixture in.nc -k 1 --covariates heat --start-from first.nc -o again.nc")
    assert again["log_likelihood"] == pytest.approx(first["log_likelihood"])
