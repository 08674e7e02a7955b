import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bigmix as bm
from tests.builders import blocks_of, normals, two_states
from tests.oracles import component_log_densities

NAMES = np.array(["pine", "ash", "elm"])


def trees(rng, n, n_known):
    which = rng.integers(3, size=n)
    table = pd.DataFrame(rng.normal(size=(n, 2)) + np.array([[0, 0], [5, 1], [9, -3]])[which], columns=["a", "b"])
    return table.assign(kind=np.where(np.arange(n) % (n // n_known) == 0, NAMES[which], "")), which


def test_every_label_known_gives_each_class_its_own_moments(rng, tmp_path):
    table, _ = trees(rng, 200, 200)
    fit = bm.fit_mixture(table, 3, labels="kind", prior=None)
    assert_allclose(fit.model.emission.means, table.groupby("kind").mean())
    assert_allclose(fit.model.weights, table.groupby("kind").size() / 200)
    errors = bm.standard_errors(fit, table)
    assert_allclose(
        errors.means, (table.groupby("kind").var(ddof=0).T / table.groupby("kind").size()).T ** 0.5, rtol=1e-6
    )
    bm.save(fit, tmp_path / "model.nc")
    model = bm.load(tmp_path / "model.nc")
    assert (
        model.table().name.tolist() == bm.score(model, table).component_name.values.tolist() == ["ash", "elm", "pine"]
    )
    with pytest.raises(bm.BigmixError, match="'oak', but the model's names"):
        bm.refine(model, table.assign(kind="oak"), labels="kind")
    assert bm.refine(model, table[table.kind != "ash"], labels="kind", max_iter=0).log_likelihood > -700


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"family": "student_t"}])
@pytest.mark.parametrize("form", ["name", "numbers", "lazy"])
def test_the_likelihood_is_that_of_data_and_labels(rng, options, form):
    table, _ = trees(rng, 600, 30)
    codes = table.kind.map({"ash": 0, "elm": 1, "pine": 2, "": -1}).to_numpy()
    data = table.to_xarray().chunk(index=250) if form == "lazy" else table
    fit = bm.fit_mixture(data, 3, variables=["a", "b"], labels=codes if form == "numbers" else "kind", **options)
    assert_allclose(fit.model.emission.expected_values, [[5, 1], [9, -3], [0, 0]], atol=0.3)
    scores = bm.score(fit.model, table, outputs=["log_density", "log_responsibility"]).compute()
    known = np.flatnonzero(codes >= 0)
    assert fit.log_likelihood == pytest.approx(
        scores.log_density.values.sum() + scores.log_responsibility.values[known, codes[known]].sum()
    )


def test_a_known_state_counts_even_where_its_step_is_missing():
    model, x, labels = two_states(), np.array([0.5, np.nan, 2, 1, np.nan]), np.array([-1, 1, np.nan, -1, 0])
    logs = np.where(
        (labels[:, None] >= 0) & (labels[:, None] != [0, 1]),
        -np.inf,
        component_log_densities(model.emission, x[:, None]),
    )
    paths = np.indices((2,) * 5).reshape(5, -1)
    joint = np.log(model.initial[paths[0]] * model.transition[paths[:-1], paths[1:]].prod(axis=0)) + logs[
        np.arange(5)[:, None], paths
    ].sum(axis=0)
    table = pd.DataFrame({"time": range(5), "x": x, "state": labels}).iloc[[3, 0, 4, 2, 1]]
    assert bm.refine(model, table, labels="state", max_iter=0).log_likelihood == pytest.approx(logsumexp(joint))


def test_an_hmm_with_a_few_labels(rng):
    truth = bm.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], normals(4, 0))
    data = bm.sample(truth, {"cell": 3, "time": 700}).compute()
    labels = data.true_label.where(rng.random((3, 700)) < 0.01).T
    with blocks_of(20_000):
        fit = bm.fit_hmm(data.chunk(time=300), 2, labels=labels)
    assert_allclose(fit.model.emission.means, [[4], [0]], atol=0.2)
    assert_allclose(fit.model.transition, truth.transition, atol=0.05)


@pytest.mark.slow
def test_labels_that_no_sample_holds_still_number_the_components(rng, monkeypatch):
    monkeypatch.setattr("bigmix.blocks.reservoir._MOST_EXTREMES", 1)
    table, _ = trees(rng, 400_000, 9)
    for seed in range(2):
        fit = bm.fit_mixture(table, 3, labels="kind", seed=seed, n_init=1)
        assert_allclose(fit.model.emission.means, [[5, 1], [9, -3], [0, 0]], atol=0.05)


@pytest.mark.slow
def test_commands_and_select_take_labels(rng, summary):
    table, _ = trees(rng, 300, 30)
    table.to_csv("in.csv", index=False)
    done = summary("fit mixture in.csv -k 3 --labels kind --standard-errors -o m.nc")
    with pytest.warns(bm.BigmixWarning, match="2 components.*The labels need 3"):
        fit = bm.select(table, [2, 3, 4], labels="kind", covariance_type="full").best
    assert done["log_likelihood"] == pytest.approx(fit.log_likelihood, abs=1e-2)
    assert_allclose(summary("info m.nc")["standard_errors"]["means"], bm.standard_errors(fit, table).means, rtol=0.02)
    assert np.isfinite(bm.select(table, [3], labels="kind", criterion="held_out").table.held_out).all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 2, 1], "need 3 components"),
        ([0, 0.5, 1], "holds 0.5"),
        ([0, -2, 1], "holds -2"),
        ([0, 1], "labels has 2 values"),
        ("y", "labels='y' is not in"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(bm.BigmixError, match=message):
        bm.fit_mixture(xr.Dataset({"x": ("row", [0.0, 1, 2])}), 2, labels=labels)
