import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bigmix as bm
from bigmix.report.residuals import autocorrelations, some_residuals
from tests.builders import (
    blocks_of,
    draw,
    nightly_table,
    normals,
    random_gaussian,
    sticky_hmm,
    two_states,
    uniform_mixture,
)

BOTH = ["p_value", "residual"]


def scored(model, x, name, **keywords):
    return bm.score(model, x, outputs=name, **keywords)[name].values


@pytest.mark.slow
def test_an_hmms_are_from_the_past_alone(rng):
    model, x = two_states(), rng.normal(size=(4, 300)) * 2 + 1
    x[rng.random(x.shape) < 0.3] = x[1, :130] = x[2] = np.nan
    expected = np.full((2, *x.shape), np.nan)
    for i, row in enumerate(x):
        states = model.initial
        for t, value in enumerate(row):
            if not np.isnan(value):
                expected[1, i, t] = stats.norm.ppf(states @ stats.norm.cdf(value - np.array([0, 3])))
                joint = states * stats.norm.pdf(value - np.array([0, 3]))
                expected[0, i, t] = states @ stats.chi2.sf(2 * np.log(states * stats.norm.pdf(0) / joint.max()), 1)
                states = joint / joint.sum()
            states = states @ model.transition
    for chunks in (-1, 1, 70):
        with blocks_of(3000):
            found = bm.score(model, xr.DataArray(x, dims=["cell", "time"]).chunk(time=chunks), outputs=BOTH).compute()
        assert_allclose([found.p_value, found.residual[..., 0]], expected, atol=1e-7)


@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
def test_data_from_the_model_gives_normal_residuals_and_uniform_p_values(rng, kind):
    parts = {
        "a": random_gaussian(rng, 2, 2, spread=30),
        "b": bm.Gamma([[1], [9]], [[1], [2]]),
        "c": bm.VonMises([[3], [0]], [[2], [5]]),
    }
    model = kind(bm.Product(parts | {"d": bm.StudentT([[0], [5]], [1, 2], [3, 9], "spherical")}))
    data = bm.sample(model, 10_000).compute()
    data["b"][::3] = np.nan
    scores = bm.score(model, data, outputs=BOTH).compute()
    assert stats.kstest(scores.p_value, "uniform").pvalue > 0.01
    assert min(stats.kstest(each[~np.isnan(each)], "norm").pvalue for each in scores.residual.values.T) > 0.002


def test_far_tails_keep_their_digits():
    x = np.array([-30.0, 9, 30])
    assert_allclose(scored(bm.Mixture([1], normals(0)), x, "residual")[:, 0], x)
    assert_allclose(scored(bm.Mixture([1], normals(0)), x, "p_value"), 2 * stats.norm.sf(np.abs(x)))
    assert_allclose(
        scored(bm.Mixture([1], bm.StudentT([[0]], [1], [4], "spherical")), x * 1e3, "p_value"),
        2 * stats.t.sf(np.abs(x) * 1e3, 4),
    )
    assert_allclose(
        scored(bm.Mixture([1], bm.Gamma([[2]], [[2]])), [1e-9, 3, 200], "p_value"),
        stats.expon.sf([1e-9, 3, 200], scale=2),
    )
    masses, counts = stats.poisson.pmf(np.arange(200), 4), [0, 3, 4, 9, 40]
    expected = [masses[masses <= masses[n] * (1 + 1e-12)].sum() for n in counts]
    assert_allclose(scored(bm.Mixture([1], bm.Poisson([[4]])), counts, "p_value"), expected)
    large = 1e9 + np.array([0, 40_000, -150_000])
    assert_allclose(
        scored(bm.Mixture([1], bm.Poisson([[1e9]])), large, "p_value"),
        2 * stats.norm.sf(np.abs(large - 1e9) / 1e9**0.5),
        rtol=5e-3,
    )
    assert scored(bm.Mixture([1], bm.Poisson([[0]])), [0, 2], "p_value").tolist() == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
def test_appends_and_the_filter_give_them(rng, tmp_path, suffix):
    table, path, live = nightly_table(rng, 3).sort_values("night"), tmp_path / f"out.{suffix}", bm.Filter(two_states())
    layout = {"variables": "x", "sequence": "id", "time": "time", "step": "8h", "outputs": BOTH}
    expected, parts = bm.to_table(bm.score(two_states(), table, **layout))[["p_value", "residual_x"]], []
    for night, rows in table.groupby("night"):
        bm.append(two_states(), table[table.night <= night], path, **layout)
        parts.append(bm.to_table(live.update(rows, **layout)))
    for found in (pd.read_parquet(path) if suffix == "parquet" else bm.to_table(xr.open_zarr(path)), pd.concat(parts)):
        assert_allclose(found[list(expected)], expected)


def test_pca_has_p_values_but_no_residuals(rng):
    x = rng.normal(size=(4000, 2)) @ rng.normal(size=(2, 6))
    model = bm.fit_mixture(x, 1, pca=2).model
    x[::2, 1:] = np.nan
    assert stats.kstest(scored(model, x, "p_value"), "uniform").pvalue > 0.01
    with pytest.raises(bm.BigmixError, match="Residuals.* pca"):
        bm.score(model, x, outputs="residual")


@pytest.mark.parametrize("lazy", [False, True])
def test_unseen_categories_may_count_as_missing(lazy):
    model = uniform_mixture(
        bm.Product({"sky": bm.Categorical([[0.9, 0.1], [0.2, 0.8]], ["dry", "wet"]), "x": normals(0, 3)})
    )
    table = pd.DataFrame({"sky": ["dry", "snow", None, "hail"], "x": [0, 1, 2, np.nan]})
    data = table.to_xarray().chunk(2) if lazy else table
    assert_allclose(
        scored(model, data, "log_density", unseen="missing"),
        model.score_samples(table.assign(sky=["dry", None, None, None])),
    )
    with pytest.raises(bm.BigmixError, match='unseen="missing"'):
        scored(model, data, "log_density")


def test_the_report_sees_dependence_that_the_model_lacks(rng):
    x = draw(sticky_hmm(normals(0, 3), 0.98), {"time": 400, "cell": 5})[..., 0].assign_coords(time=np.arange(400))
    table = x.to_dataframe().reset_index().sample(frac=1, random_state=0)
    for stay, low, high in ((0.98, -0.06, 0.06), (0.5, 0.4, 1)):
        model = sticky_hmm(normals(0, 3), stay)
        for scores in (
            bm.score(model, x, outputs="residual"),
            bm.score(model, table, sequence="cell", outputs="residual"),
        ):
            assert low < autocorrelations(some_residuals(model, scores, None).iloc[:, 0])[0] < high


def test_heavy_outcomes_stay_exact_among_too_many_to_list(rng):
    def p_values(emission, x):
        return scored(bm.Mixture([1], emission), np.array(x, float), "p_value")

    assert_allclose(p_values(bm.Bernoulli([[0.01] * 20]), [[0] * 20, [1] + [0] * 19]), [1, 1 - 0.99**20])
    assert_allclose(p_values(bm.Bernoulli([[0.5] * 20]), [[0] * 20]), 1)
    assert_allclose(p_values(bm.Poisson([[0.1] * 8]), [[0] * 8, [1] + [0] * 7]), [1, 1 - np.exp(-0.8)])
    assert_allclose(p_values(bm.NegativeBinomial([[1e4]], [[0.1]]), [[0]]), 1, atol=1e-3)
    assert_allclose(p_values(bm.Gamma([[5, 5]], [[5, 5]], [[0.6, 1]]), [[0, np.nan], [0, 0]]), 1, atol=1e-3)
    sparse = bm.Mixture([1], bm.Bernoulli(rng.uniform(0, 0.2, (1, 30))))
    x = draw(sparse, 100_000).values
    levels = sparse.score_samples(x)
    assert_allclose(
        scored(sparse, x[:200], "p_value"), np.sort(levels).searchsorted(levels[:200] + 1e-9) / len(x), atol=0.006
    )


def test_the_cut_of_the_circle_and_the_steps_after_an_impossible_one():
    angles = xr.DataArray([180, -180, 540, 90], attrs={"units": "degrees from north"})
    expected = stats.norm.ppf(0.5 + stats.vonmises.cdf(-np.pi / 2, 2))
    assert_allclose(
        scored(bm.Mixture([1], bm.VonMises([[np.pi]], [[2]])), angles, "residual")[:, 0], [0, 0, 0, expected], atol=1e-6
    )
    found = scored(sticky_hmm(bm.Gamma([[1], [5]], [[1], [2]])), np.array([1.0, 0, 1, 2]), "p_value")
    assert_allclose(found[1:], [0, np.nan, np.nan])
