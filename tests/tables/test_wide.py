"""A wide lazy table's columns share a few matrices, which changes no answer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.data.observe import observe
from bigmix.data.tabular import partitions
from tests.builders import blocks_of

REALS = [f"x{i}" for i in range(40)]
COUNTS = [f"n{i}" for i in range(20)]
MIXED = {**dict.fromkeys(REALS, "gaussian"), **dict.fromkeys(COUNTS, "poisson"), "n3": "categorical"}
CHAIN = {"sequence": "id", "time": "time", "variables": REALS}


@pytest.fixture
def table(rng):
    reals = pd.DataFrame(rng.normal(np.arange(40), np.arange(1, 41), (600, 40)), columns=REALS)
    counts = pd.DataFrame(rng.poisson(np.arange(1, 21), (600, 20)), columns=COUNTS)
    order = rng.permutation(600)
    return reals.mask(rng.random(reals.shape) < 0.01).join(counts).assign(id=order // 200, time=order % 200)


@pytest.fixture
def lazy(table, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", 0)
    table.to_parquet(tmp_path / "in.parquet", row_group_size=200)
    with blocks_of(40_000):
        yield bm.open_data(tmp_path / "in.parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fit", "options"),
    [
        (bm.fit_mixture, {"variables": REALS[::-1], "standardize": True}),
        (bm.fit_mixture, {"variables": list(MIXED), "family": MIXED, "standardize": True}),
        (bm.fit_hmm, {**CHAIN, "lags": 1}),
    ],
)
def test_it_gives_what_the_table_in_memory_does(table, lazy, fit, options):
    model = fit(table, 1, covariance_type="diag", **options).model
    expected = model.score_samples(table)
    assert_allclose(bm.score(model, lazy).log_density, expected, rtol=1e-10)
    assert_allclose(fit(lazy, 1, covariance_type="diag", **options).model.score_samples(table), expected, rtol=1e-3)


def test_its_arrays_are_few(table, lazy):
    model = bm.fit_hmm(table, 1, covariance_type="diag", **CHAIN).model
    assert len(observe(lazy, {}, model).source.arrays) == 2
