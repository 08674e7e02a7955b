"""A missing covariate is not taken for its mean."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bigmix as bm
from tests.builders import blocks_of, normals


def choices(rng, n=3000, share_missing=0.6):
    """Two classes far apart, of which the second has the log-odds 3 z - 2."""
    z = rng.normal(size=n)
    kind = rng.random(n) < special.expit(3 * z - 2)
    table = pd.DataFrame({"x": 8 * kind + rng.normal(size=n), "z": np.where(rng.random(n) < share_missing, np.nan, z)})
    return table, kind


@pytest.mark.parametrize("prior", ["weak", None])
def test_rows_without_the_covariate_do_not_bias_its_slope(rng, prior):
    table, kind = choices(rng)
    keywords = {"weight_covariates": "z", "n_init": 1, "prior": prior}
    fit = bm.fit_mixture(table, 2, **keywords)
    complete = bm.fit_mixture(table.dropna(), 2, **keywords)
    assert fit.converged
    assert fit.n_parameters == complete.n_parameters + 1
    assert_allclose(fit.model.effects.slopes, complete.model.effects.slopes, rtol=0.01)
    assert fit.model.effects.fallback[1] == pytest.approx(kind[table.z.isna()].mean(), abs=0.003)
    assert fit.log_likelihood == pytest.approx(fit.model.score_samples(table).sum())


@pytest.mark.parametrize("n_missing", [0, 1, 3])
def test_few_such_rows_have_the_frequencies_of_all(rng, n_missing):
    table, kind = choices(rng, 600, 0)
    table.loc[: n_missing - 1, "z"] = np.nan
    fit = bm.fit_mixture(table, 2, weight_covariates="z", n_init=1)
    assert fit.converged
    assert fit.model.effects.fallback[1] == pytest.approx(kind.mean(), abs=0.01 + 0.07 * n_missing)


def test_a_chain_scores_as_its_paths_do(tmp_path):
    transition = np.array([[0.9, 0.1], [0.2, 0.8]])
    fallback = np.array([[0.6, 0.4], [0.3, 0.7]])
    slopes = np.array([[[0, 0], [2, -1]], [[-1, 0.5], [0, 0]]])
    model = bm.HMM([0.5, 0.5], transition, normals(0, 1), effects=bm.Effects(slopes, ["u", "v"], fallback=fallback))
    table = pd.DataFrame({"x": [0.1, 1.2, -0.4, 0.8], "u": [0, 1, np.nan, np.nan], "v": [0, -1, 2, np.nan]})

    odds = [
        (fallback if np.isnan(z).any() else transition) * np.exp(slopes @ np.nan_to_num(z))
        for z in table[["u", "v"]].to_numpy()
    ]
    likelihood = 0.0
    for path in product(range(2), repeat=4):
        moves = [odds[t][path[t - 1], path[t]] / odds[t][path[t - 1]].sum() for t in range(1, 4)]
        likelihood += 0.5 * np.prod(moves) * stats.norm.pdf(table.x, path).prod()

    bm.save(model, tmp_path / "model.nc")
    for same in (model, model.take(np.array([1, 0])), bm.load(tmp_path / "model.nc")):
        assert bm.log_likelihood(same, table) == pytest.approx(np.log(likelihood))


@pytest.mark.parametrize(
    ("fit", "keyword"), [(bm.fit_mixture, "weight_covariates"), (bm.fit_hmm, "transition_covariates")]
)
def test_each_group_has_its_own_fallback(rng, tmp_path, fit, keyword):
    table, _ = choices(rng, 600, 0.3)
    table["site"] = np.arange(600) // 300
    fits = fit(table, 2, by="site", n_init=1, **{keyword: "z"})
    bm.save(fits.model, tmp_path / "models.nc")
    models = bm.load(tmp_path / "models.nc")
    alone = [models.sel(site=site).score_samples(rows) for site, rows in table.groupby("site")]
    assert_allclose(models.score_samples(table), np.concatenate(alone))
    assert_allclose(np.sum(alone, axis=1), fits.log_likelihood)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_label_counts_where_the_covariate_of_a_value_is_missing(rng, family):
    kind = np.arange(120) % 2
    table = pd.DataFrame({"x": rng.poisson(5 + 20 * kind), "z": rng.normal(size=120), "kind": kind})
    is_gap = (kind == 0) & (table.index < 80)
    table.loc[::11, ["kind", "x"]] = [-1, np.nan]
    keywords = {"family": family, "covariates": "z", "labels": "kind", "n_init": 1, "prior": None, "tol": 1e-12}
    without_x, without_z = (
        bm.fit_mixture(table.assign(**{name: table[name].mask(is_gap)}), 2, **keywords) for name in "xz"
    )
    assert without_z.log_likelihood == pytest.approx(without_x.log_likelihood)
    assert_allclose(without_z.model.weights, without_x.model.weights)


def driven(rng, z, distance=2.5):
    """A chain that leaves state 0 with the log-odds 2 z - 2, and state 1 with -2 z - 2."""
    states = np.zeros(len(z), int)
    for t, uniform in enumerate(rng.random(len(z))[1:], start=1):
        states[t] = states[t - 1] ^ (uniform < special.expit((2 - 4 * states[t - 1]) * z[t] - 2))
    return pd.DataFrame({"x": distance * states + rng.normal(size=len(z)), "z": z})


@pytest.mark.parametrize("gaps", ["independent", "outage", "few"])
def test_a_chain_keeps_its_slopes(rng, gaps):
    steps = np.arange(4000)
    table = driven(rng, rng.normal(size=4000) if gaps == "independent" else 1.5 * np.sin(steps / 5))
    is_gap = {"independent": rng.random(4000) < 0.5, "outage": steps > 2000, "few": rng.random(4000) < 0.1}[gaps]
    whole, with_gaps = (
        bm.fit_hmm(data, 2, transition_covariates="z", n_init=1).model.effects.slopes
        for data in (table, table.assign(z=table.z.mask(is_gap)))
    )
    assert with_gaps[0, 1] - with_gaps[1, 0] == pytest.approx(whole[0, 1] - whole[1, 0], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 1e10])
def test_a_patchy_covariate_that_changes_slowly_is_refused(rng, offset):
    table = driven(rng, np.sin(np.arange(1000) / 5))
    table["z"] += offset
    table.loc[rng.random(1000) < 0.5, "z"] = np.nan
    for data in (table, table.to_xarray().chunk(200)):
        with blocks_of(20_000), pytest.raises(bm.BigmixError, match="'z' is missing just before"):
            bm.fit_hmm(data, 2, transition_covariates="z", n_init=1, max_iter=2)


def test_a_rerun_from_a_checkpoint_refuses_it_too(rng, tmp_path):
    table = driven(rng, np.sin(np.arange(1000) / 5), distance=2)
    table.loc[rng.random(1000) < 0.5, "z"] = np.nan
    for _ in range(2):
        with pytest.raises(bm.BigmixError, match="'z' is missing just before"):
            bm.fit_hmm(table, 2, transition_covariates="z", n_init=1, checkpoint=tmp_path / "progress")


def test_states_that_lie_apart_bear_a_patchy_covariate(rng):
    table = driven(rng, 1.5 * np.sin(np.arange(4000) / 5), distance=6)
    whole, with_gaps = (
        bm.fit_hmm(data, 2, transition_covariates="z", n_init=1).model.effects.slopes
        for data in (table, table.assign(z=table.z.mask(rng.random(4000) < 0.5)))
    )
    assert with_gaps[0, 1] - with_gaps[1, 0] == pytest.approx(whole[0, 1] - whole[1, 0], rel=0.1)


def test_frequent_gaps_in_time_are_refused_until_they_have_the_covariate(rng):
    table = driven(rng, 1.5 * np.sin(np.arange(4000) / 5), distance=6).assign(time=np.arange(4000))
    is_kept = rng.random(4000) < 0.6
    with pytest.raises(bm.BigmixError, match=r"'z' is missing just before.*gap in time"):
        bm.fit_hmm(table[is_kept], 2, transition_covariates="z")

    filled = table.assign(x=table.x.where(is_kept), z=table.z.where(is_kept).interpolate())
    slopes = bm.fit_hmm(filled, 2, transition_covariates="z", n_init=1).model.effects.slopes
    assert (slopes[0, 1] - slopes[1, 0]).item() / 2 == pytest.approx(2, rel=0.15)


def test_the_first_steps_of_short_sequences_need_no_covariate(rng):
    table = driven(rng, np.sin(np.arange(900) / 5), distance=2).assign(visit=np.arange(900) // 3)
    table.loc[::3, "z"] = np.nan
    assert bm.fit_hmm(table, 2, transition_covariates="z", sequence="visit", n_init=1).n_observations == 900


@pytest.mark.parametrize("by", [None, "site"])
def test_a_gap_between_batches_is_like_one_within_a_batch(rng, tmp_path, by):
    table = driven(rng, rng.normal(size=300)).assign(time=np.arange(300), site="a")
    layout = {"time": "time", "sequence": "site", "step": 1}
    model = bm.fit_hmm(table, 2, transition_covariates="z", n_init=1, by=by, **layout).model
    rows = table.iloc[[0, 1, 2, 5, 6]]
    for batch in (rows[:3], rows[3:]):
        bm.append(model, batch, tmp_path / "scores.parquet", outputs="log_density", **layout)
    assert_allclose(pd.read_parquet(tmp_path / "scores.parquet").log_density, model.score_samples(rows))
