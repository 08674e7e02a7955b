"""A column that only counts is no feature by default."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from tests.builders import blocks_of


def panel(rng, n_sites=40, n_years=6):
    sites = np.repeat([f"s{i}" for i in range(n_sites)], n_years)
    years = np.tile(2001.0 + np.arange(n_years), n_sites)
    return pd.DataFrame({"site": sites, "x": rng.normal(size=len(sites)), "year": years})


@pytest.mark.parametrize("keywords", [{}, {"standardize": True}])
@pytest.mark.parametrize("direction", [1, -1])
def test_an_id_is_refused_unless_it_is_named(rng, direction, keywords):
    table = pd.DataFrame({"x": rng.normal(size=60), "id": 500 + direction * np.arange(60)})
    with pytest.raises(bm.BigmixError, match="'id' only counts"):
        bm.fit_mixture(table, 2, **keywords)
    assert bm.fit_mixture(table, 2, variables=["x", "id"]).n_observations == 60
    assert bm.fit_mixture(table, 1).n_observations == 60
    assert bm.fit_mixture(table.to_numpy(), 2).n_observations == 60


def test_a_lazy_table_is_refused_too(rng):
    table = dd.from_pandas(panel(rng, 300).drop(columns="site"), 4)
    with blocks_of(20_000), pytest.raises(bm.BigmixError, match="'year'"):
        bm.select(table, [1, 2])


@pytest.mark.parametrize(("fit", "keyword"), [(bm.fit_hmm, "sequence"), (bm.fit_mixture, "by")])
def test_a_year_that_restarts_is_refused(rng, fit, keyword):
    table = panel(rng).sort_values("year" if keyword == "by" else "site", kind="stable")
    with pytest.raises(bm.BigmixError, match="'year' only counts"):
        fit(table, 2, **{keyword: "site"})


def test_counts_that_often_rise_by_one_are_features(rng):
    dry_days = [0]
    for is_wet in rng.random(299) < 0.4:
        dry_days.append(0 if is_wet else dry_days[-1] + 1)
    walk = np.cumsum(rng.choice([1, -1], 300, p=[0.7, 0.3]))
    table = pd.DataFrame(
        {"dry": dry_days, "walk": walk, "flag": np.arange(300) % 2, "total": rng.poisson(3, 300).cumsum()}
    )
    assert bm.fit_mixture(table, 2, n_init=1).model.emission.n_features == 4
