"""Wild rows are set aside, and nothing else is. The oracle is the fit of the same data with those rows missing."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.em.wild_values import Extremes, Screen, groups_with_wild_values
from bigmix.sklearn import GaussianMixture
from tests.builders import blocks_of, normals, parameters, uniform_mixture

pytestmark = pytest.mark.filterwarnings("ignore:.*set aside as:bigmix.BigmixWarning")
REAL = Screen.of([bm.Gaussian.traits])


@pytest.fixture
def x(rng):
    return rng.normal(size=(400, 3)) + 6 * (np.arange(400) // 20 % 2)[:, None]


def spoiled(x, cells):
    """Give the data with some wild values, and with their rows missing."""
    wild = x.astype(float)
    blank = x.astype(float)
    for (row, feature), value in cells.items():
        wild[row, feature] = value
        blank[row] = np.nan
    return wild, blank


def assert_same_fit(fit, expected):
    assert_allclose(parameters(fit.model), parameters(expected.model), rtol=1e-6, atol=1e-9)
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-9)
    assert fit.n_observations == expected.n_observations
    assert fit.n_missing + fit.n_outliers == expected.n_missing


@pytest.mark.parametrize("fit_model", [bm.fit_mixture, bm.fit_hmm])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"pca": 2}])
def test_wild_rows_are_missing_rows_of_the_fit(x, fit_model, options):
    wild, blank = spoiled(x, {(50, 2): -999, (7, 1): 1e300, (300, 2): 32767, (301, 2): -999, (7, 0): 9999})
    with pytest.warns(bm.BigmixWarning, match=r"4 wild rows.*'feature 0' at \w+=7 is 9999"):
        fit = fit_model(wild, 2, **options)
    assert fit.n_outliers == fit.summary()["n_outliers"] == 4
    assert_same_fit(fit, fit_model(blank, 2, **options))


def test_a_spare_component_does_not_make_a_wild_row_probable(x):
    wild, _ = spoiled(x, {(5, 2): -9999})
    assert bm.fit_mixture(wild, 3).model.score_samples(wild).argmin() == 5


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_counts_and_amounts(rng, family):
    counts = 1 + rng.poisson(np.repeat([3, 40], 150))[:, None]
    wild, blank = spoiled(counts, {(10, 0): 999_999, (200, 0): 65535})
    assert_same_fit(bm.fit_mixture(wild.astype(np.int32), 2, family=family), bm.fit_mixture(blank, 2, family=family))


def test_a_negative_count_is_still_refused(rng):
    with pytest.raises(bm.BigmixError, match="is -999"):
        bm.fit_mixture(np.append(rng.poisson(5, 300), -999), 2, family="poisson")


def test_weights_labels_and_text(x, rng):
    tables = [pd.DataFrame({"a": values[:, 0], "kind": ["p", "q"] * 200}) for values in spoiled(x, {(9, 0): 1e6})]
    tables[1].loc[9, "kind"] = None
    labels = np.arange(400) // 20 % 2
    options = {"family": {"a": "gaussian", "kind": "categorical"}, "sample_weight": rng.uniform(0.5, 2, 400)}
    fit = bm.fit_mixture(tables[0], 2, labels=labels, **options)
    labels[9] = -1
    assert_same_fit(fit, bm.fit_mixture(tables[1], 2, labels=labels, **options))


@pytest.mark.parametrize(("weight", "n_outliers"), [(0, 0), (1, 1), (100, 0)])
def test_a_row_counts_by_its_weight(x, weight, n_outliers):
    wild, _ = spoiled(x, {(0, 0): 1e4})
    fit = bm.fit_mixture(wild, 1, sample_weight=np.append(weight, np.ones(399)))
    assert fit.n_outliers == n_outliers


def test_a_wild_value_is_no_lag(x):
    wild, blank = spoiled(x[:, :1] + 500, {(30, 0): -9999})
    fit = bm.fit_hmm(wild, 2, lags=2, n_init=1)
    assert fit.n_outliers == 1
    assert_same_fit(fit, bm.fit_hmm(blank, 2, lags=2, n_init=1))


@pytest.mark.slow
@pytest.mark.parametrize("fit_model", [bm.fit_mixture, bm.fit_hmm])
def test_out_of_core(rng, fit_model):
    many = rng.normal(size=(150_000, 2)) + 8 * (np.arange(150_000) // 50 % 2)[:, None]
    wild, blank = spoiled(many, {(77_777, 1): 1e15, (149_999, 0): -999})
    expected = fit_model(blank, 2, n_init=1)
    lazy = da.from_array(wild, (7001, 1))
    with blocks_of(500_000):
        fit = fit_model(lazy, 2, n_init=1)
        assert bm.refine(fit.model, lazy, max_iter=1).n_outliers == 2
    assert_same_fit(fit, expected)


def test_the_ends_of_blocks_join_exactly(rng):
    values = np.round(rng.standard_t(3, (2, 3000)) * [[3], [1000]])
    parts = [Extremes.empty(2) for _ in range(3)]
    for part, edges in zip(parts, [(0, 5), (5, 1700), (1700, 3000)], strict=True):
        part.add(values, np.ones(3000), edges)
    joined = Extremes.joined(*parts)
    for feature, end in np.ndindex(2, 2):
        distinct, counts = np.unique((1 - 2 * end) * values[feature], return_counts=True)
        assert_array_equal(joined.tables[feature, end, :2, : len(distinct)], [distinct[:64], counts[:64]])


@pytest.mark.parametrize("n_rows", [300, 5000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.standard_t(3, n),
        lambda rng, n: rng.lognormal(3, 1.5, n),
        lambda rng, n: rng.negative_binomial(0.05, 0.02, n),
        lambda rng, n: rng.poisson(0.01, n),
        lambda rng, n: (rng.random(n) < 0.03) * rng.gamma(0.7, 10, n),
    ],
    ids=["t", "lognormal", "sparse counts", "rare events", "mostly zero"],
)
def test_heavy_tails_lose_no_rows(rng, draw, n_rows):
    values = draw(rng, 50 * n_rows).astype(float)
    assert not groups_with_wild_values(values[None], np.ones(len(values)), np.arange(51) * n_rows, REAL).any()


def test_a_rare_cluster_and_a_class_at_one_value_are_kept(rng):
    field = rng.normal(size=3000)
    fit = bm.fit_mixture(np.concatenate([field, rng.normal(40, 1, 6), [-9999]]), 2)
    assert fit.n_outliers == 1
    assert fit.model.emission.means[1, 0] == pytest.approx(40, abs=1.5)
    assert bm.fit_mixture(np.append(230 + field, np.zeros(100)), 2).n_outliers == 0


def test_keep_and_the_estimator_keep_them(x):
    wild, _ = spoiled(x, {(5, 2): -9999})
    fit = bm.fit_mixture(wild, 1, outliers="keep")
    assert_allclose(fit.model.emission.means[0], wild.mean(axis=0))
    assert bm.refine(fit.model, wild).n_outliers == 0
    assert_allclose(GaussianMixture(1).fit(wild).means_[0], wild.mean(axis=0))
    with pytest.raises(bm.BigmixError, match="outliers must be"):
        bm.fit_mixture(wild, 1, outliers="drop")


def test_refine_goes_on_as_the_model_was_fitted(x, tmp_path):
    wild, blank = spoiled(x[:, :1], {(5, 0): -9999})
    bm.save(bm.fit_mixture(x[:, :1], 2), tmp_path / "model.nc")
    fitted = bm.load(tmp_path / "model.nc")
    assert_same_fit(bm.refine(fitted, wild), bm.refine(fitted, blank))
    xr.testing.assert_allclose(bm.standard_errors(fitted, wild), bm.standard_errors(fitted, blank))

    by_hand = uniform_mixture(normals(0, 6))
    assert bm.refine(by_hand, wild, max_iter=1).n_observations == 400
    assert bm.refine(by_hand, wild, max_iter=1, outliers="set_aside").n_observations == 399


@pytest.mark.parametrize("criterion", ["bic", "held_out"])
def test_select_compares_on_the_same_rows(x, criterion):
    data = spoiled(x, {(row, row % 3): 1e5 * (row + 1) for row in range(9)})
    tables = [bm.select(each, [1, 2, 3], covariance_type="diag", criterion=criterion)[criterion] for each in data]
    assert_allclose(*tables, rtol=1e-7)


def test_a_checkpoint_remembers_them(x, tmp_path):
    wild, blank = spoiled(x, {(5, 2): -9999})

    def interrupt(fit):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bm.fit_mixture(wild, 2, checkpoint=tmp_path / "fit", callback=interrupt)
    fit = bm.fit_mixture(wild, 2, checkpoint=tmp_path / "fit")
    assert fit.n_outliers == 1
    assert_same_fit(fit, bm.fit_mixture(blank, 2))


@pytest.mark.slow
def test_each_group_has_its_own(x):
    scales = np.repeat([1, 1e4], 200)
    wild, blank = (
        pd.DataFrame({"a": values[:, 0] * scales, "host": np.repeat(["p", "q"], 200)})
        for values in spoiled(x, {(5, 0): -9999})
    )
    with pytest.warns(bm.BigmixWarning, match="1 in 1 of the groups"):
        fit = bm.fit_mixture(wild, 2, by="host")
    assert fit.n_outliers.values.tolist() == [1, 0]
    assert fit.n_observations.values.tolist() == [199, 200]
    assert_allclose(fit.log_likelihood, bm.fit_mixture(blank, 2, by="host").log_likelihood, atol=0.01)
    assert bm.refine(fit.model, wild).n_outliers.values.tolist() == [1, 0]


def test_a_broad_field_around_a_narrow_class_hides_no_wild_value(rng):
    values = np.concatenate([rng.normal(size=300), rng.uniform(-20, 20, 60), [-9999]])
    assert bm.fit_mixture(values, 2).n_outliers == 1


@pytest.mark.parametrize(("code", "dtype"), [(-999, float), (-999.9, np.float32), (9999, float), (1e20, np.float32)])
def test_a_fill_code_in_many_rows_is_no_class(x, code, dtype):
    cells = {(row, row % 3): code for row in range(0, 400, 8)}
    wild, blank = (each.astype(dtype) for each in spoiled(x, cells))
    fit = bm.fit_mixture(wild, 2)
    assert fit.n_outliers == 50
    assert_same_fit(fit, bm.fit_mixture(blank, 2))


def test_more_fill_codes_than_memory_is_kept_for_are_refused(x, monkeypatch):
    monkeypatch.setattr("bigmix.blocks.wild_rows._MOST_WILD_VALUES", 10)
    wild, _ = spoiled(x, {(row, 0): (-999, 9999)[row % 2] for row in range(11)})
    with pytest.raises(bm.BigmixError, match="11 values are wild"):
        bm.fit_mixture(wild, 2)


def test_a_rounded_rare_cluster_is_kept(rng):
    fit = bm.fit_mixture(np.append(rng.poisson(9, 2000), [200, 201, 200, 199, 200, 201, -999]), 2)
    assert fit.n_outliers == 1
    assert fit.model.emission.means[1, 0] == pytest.approx(200, abs=0.5)


def test_a_value_just_far_enough_to_merge_two_classes_is_wild(rng):
    values = rng.normal(size=(500, 1)) + 4 * (np.arange(500) % 2)[:, None]
    wild, blank = spoiled(values, {(0, 0): 27})
    assert_same_fit(bm.fit_mixture(wild, 2), bm.fit_mixture(blank, 2))


@pytest.mark.parametrize("fit_model", [bm.fit_mixture, bm.fit_hmm])
def test_a_class_whose_labelled_rows_are_far_out_lies_there(rng, fit_model):
    values = np.append(rng.normal(size=200), [50, 52, 54, 1e7])
    labels = np.append(np.zeros(200, int), [1, 1, -1, 0])
    fit = fit_model(values, 2, labels=labels)
    assert fit.n_outliers == 1
    assert fit.model.emission.means[1, 0] == pytest.approx(52)


def test_a_label_does_not_save_a_fill_code(x):
    wild, _ = spoiled(x, {(20, 0): -999})
    labels = np.full(400, -1)
    labels[[0, 20]] = 0, 1
    assert bm.fit_mixture(wild, 2, labels=labels).n_outliers == 1


@pytest.mark.parametrize("fit_model", [bm.fit_mixture, bm.fit_hmm])
@pytest.mark.parametrize(("n_rows", "deviations"), [(100, 18), (200, 15), (500, 16)])
def test_one_value_beyond_two_close_classes_is_wild(rng, fit_model, n_rows, deviations):
    values = rng.normal(size=(n_rows, 1)) + 4 * (np.arange(n_rows) // 10 % 2)[:, None]
    wild, blank = spoiled(values, {(3, 0): 4 + deviations})
    assert_same_fit(fit_model(wild, 2), fit_model(blank, 2))


def test_such_a_value_is_seldom_missed(rng):
    values = rng.normal(size=(200, 100)) + 4 * rng.integers(2, size=(200, 100))
    edges = np.arange(201) * 100
    assert not groups_with_wild_values(values.reshape(1, -1), np.ones(values.size), edges, REAL).any()
    values[:, 0] = -15
    assert groups_with_wild_values(values.reshape(1, -1), np.ones(values.size), edges, REAL).mean() > 0.95


@pytest.mark.parametrize("fit_model", [bm.fit_mixture, bm.fit_hmm])
@pytest.mark.parametrize("far", [[-999] * 5, [300, -450, 800, 1500, -2000], [200, 350, 500, 700, 900]])
def test_five_wild_values_among_sixty_rows(x, fit_model, far):
    wild, blank = spoiled(x[:60], {(11 * i + 2, 0): value for i, value in enumerate(far)})
    fit = fit_model(wild, 2)
    assert fit.n_outliers == 5
    assert_same_fit(fit, fit_model(blank, 2))


@pytest.mark.parametrize(("n_rows", "far"), [(40, [80, 95, 110, 125]), (60, [100] * 5), (300, [15, 15.5, 16])])
def test_a_few_rows_that_lie_together_are_still_a_class(rng, n_rows, far):
    values = np.append(rng.normal(size=n_rows - len(far)) + 4 * (np.arange(n_rows - len(far)) % 2), far)
    assert not groups_with_wild_values(values[None], np.ones(n_rows), np.array([0, n_rows]), REAL).any()
