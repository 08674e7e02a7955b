"""The compiled search of groups and its priors, against each group's own fit."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.groups.task import GroupTask

FITS = {"mixture": bm.fit_mixture, "hmm": bm.fit_hmm}


def cube(values):
    return xr.DataArray(values, dims=("g", "time", "feature"))


@pytest.fixture
def only_compiled(monkeypatch):
    def refuse(*_):
        raise AssertionError("A group took the general loop.")

    monkeypatch.setattr(GroupTask, "fit_one", refuse)
    monkeypatch.setattr(GroupTask, "polish_one", refuse)


def shortfalls(fit, values, k, **keywords):
    together = fit(cube(values), k, by="g", **keywords).log_likelihood.values
    return [fit(own, k, **keywords).log_likelihood for own in values] - together


@pytest.mark.slow
def test_small_classes_are_found(rng, only_compiled):
    """The third feature is noise, which standardising makes as wide as the others."""
    centres = 7.0 * np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 1, 0], [2, 1, 0], [0, 2, 0], [1, 1, 0]])
    labels = rng.choice(7, (12, 700), p=[0.22] * 4 + [0.04] * 3)
    values = centres[labels] + rng.normal(size=(12, 700, 3)) * rng.uniform(0.5, 1.2, 7)[labels, None]
    means = bm.fit_mixture(cube(values), 7, by="g").model.parameters.means.values
    distances = np.linalg.norm(means[:, :, None] - centres, axis=3)
    assert distances.min(axis=1).max() < 1.5


def test_a_narrow_cluster_in_a_broad_one_is_found(rng, only_compiled):
    values = rng.normal(size=(6, 800, 2)) * [3, 0.5]
    values[:, :32] = rng.normal([-1.5, 0.2], 0.02, (6, 32, 2))
    values[:, 500:, 0] += 15
    weights = bm.fit_mixture(cube(values), 3, by="g").model.parameters.weights
    assert_allclose(weights[:, 0], 0.04, atol=0.005)


@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_machine_that_is_off_has_its_class(rng, only_compiled, kind, covariance_type):
    is_on = np.arange(200) % 40 >= 10
    values = rng.normal(4, 2, (3, 200, 2)).round(2) * is_on[:, None] * np.array([1, 10, 1e-3])[:, None, None]
    fit = FITS[kind](cube(values), 2, by="g", covariance_type=covariance_type)
    assert fit.converged.all()
    assert (fit.model.predict(cube(values)).reshape(3, -1) == is_on).all()
    assert_allclose(shortfalls(FITS[kind], values, 2, covariance_type=covariance_type), 0, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("prior", ["weak", bm.Prior(5)])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_each_group_has_the_prior_of_its_own_fit(rng, only_compiled, kind, prior, family):
    levels = np.where(np.arange(40) % 20 < 3, 300, 20)[:, None] * [1, 2, 0]
    values = rng.poisson(levels, (3, 40, 3)) + (family == "gaussian") * rng.normal(size=(3, 40, 3))
    weights = xr.DataArray([1e-3, 1.0, 3.5], dims="g")
    fit = FITS[kind](cube(values), 2, by="g", family=family, prior=prior, sample_weight=weights, tol=1e-9)
    for g in range(3):
        own = FITS[kind](cube(values)[[g]], 2, family=family, prior=prior, sample_weight=weights[[g]], tol=1e-9)
        xr.testing.assert_allclose(fit.model.isel(g=g).to_dataset(), own.model.to_dataset(), rtol=2e-3, atol=1e-6)


def hosts(rng, lengths, counts=False):
    """The busy class comes second in the first feature."""
    ids = np.repeat(np.arange(len(lengths)), lengths)
    means = np.where(np.arange(len(ids)) // 7 % 3 == 0, 30, 10)[:, None] * [1, 2] + rng.random(len(lengths))[ids, None]
    values = rng.poisson(means) if counts else rng.normal(means, 2)
    return pd.DataFrame({"host": ids, "a": values[:, 0], "b": values[:, 1]})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:(Component|State) ")
@pytest.mark.parametrize("kind", FITS)
@pytest.mark.parametrize("form", ["full", "tied", "spherical", "poisson"])
def test_a_pooled_model_shrinks_each_group_however_small(rng, tmp_path, only_compiled, kind, form):
    keywords = {"family": form} if form == "poisson" else {"covariance_type": form}
    everyone = hosts(rng, [300], form == "poisson").drop(columns="host")
    pooled = FITS[kind](everyone, 2, family=keywords.get("family", "gaussian")).model.take(np.array([1, 0]))
    prior = bm.Prior(20, pooled)
    rows = hosts(rng, [1, 2, 5, 60], form == "poisson")
    fit = FITS[kind](rows, 2, by="host", prior=prior, **keywords)
    assert fit.converged.all()
    assert (fit.model.parameters.means[:, 0] > fit.model.parameters.means[:, 1]).all()

    bm.save(fit, tmp_path / "all.nc")
    later = hosts(rng, [3, 30, 1, 4, 2], form == "poisson")
    refit = bm.refine(bm.load(tmp_path / "all.nc"), later)
    for host in range(5):
        first, second = (each[each.host == host].drop(columns="host") for each in (rows, later))
        own = FITS[kind](first if len(first) else second, 2, prior=prior, **keywords).model
        if len(first):
            xr.testing.assert_allclose(fit.model.sel(host=host).to_dataset(), own.to_dataset(), rtol=1e-6)
            own = bm.refine(own, second).model
        xr.testing.assert_allclose(refit.model.sel(host=host).to_dataset(), own.to_dataset(), rtol=1e-6)


def test_shrunk_groups_seldom_raise_a_false_alarm(rng):
    """Each group has its own means and widths. With 20 rows, plain fits find hundreds of later rows improbable."""
    n_groups = 300
    labels = rng.random((n_groups, 220, 1)) < 0.3
    means = np.where(labels, 6.0, 0.0) + rng.normal(0, 0.5, (n_groups, 1, 3))
    values = cube(rng.normal(means, rng.lognormal(0, 0.15, (n_groups, 1, 3))))
    first, later = values[:, :20], values[:, 20:]
    pooled = bm.fit_mixture(first, 2).model
    models = bm.fit_mixture(first, 2, by="g", prior=bm.Prior(50, pooled)).model
    assert (bm.score(models, later, outputs="p_value").p_value < 1e-5).mean() < 0.001


def test_twins_in_a_group_are_named(rng):
    counts = np.stack([rng.poisson(np.where(np.arange(200) % 2, 3, 20)), rng.binomial(10, 0.5, 200)])
    with pytest.warns(bm.BigmixWarning, match="same distribution in 1 of the groups, first in g=1"):
        bm.fit_mixture(cube(counts[..., None]), 2, by="g", family="poisson")


def test_a_wild_row_is_set_aside_as_in_the_groups_own_fit(rng):
    values = rng.normal(5 * (np.arange(200) % 2), size=(2, 200))[..., None]
    values[1, 17] = -999
    with pytest.warns(bm.BigmixWarning, match="set aside"):
        fit = bm.fit_mixture(cube(values), 2, by="g")
    assert fit.n_outliers.values.tolist() == [0, 1]
    without = bm.fit_mixture(np.delete(values[1], 17, axis=0), 2)
    assert float(fit.log_likelihood[1]) == pytest.approx(without.log_likelihood, abs=0.01)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_refit_keeps_the_floor_of_a_machine_that_is_off(rng, tmp_path, has_gaps):
    def night():
        values = rng.normal(9, 2, (3, 120, 2)).round(1)
        values[:2, :40] = 0.0
        values[2, :40] += 20
        values[:, 50, 1] = np.nan if has_gaps else 9.0
        return cube(values)

    first = night()
    bm.save(bm.fit_mixture(first, 2, by="g"), tmp_path / "all.nc")
    models = bm.load(tmp_path / "all.nc")
    later = night()
    refit = bm.refine(models, later)
    assert refit.converged.all()
    assert_allclose(refit.model.parameters.covariances[:2, 0], [np.eye(2) * 0.1**2 / 12] * 2, atol=1e-9)
    assert "rounding" not in refit.model.parameters
    for g in range(3):
        assert models.isel(g=g).schema.rounding == pytest.approx(bm.fit_mixture(first[g], 2).model.schema.rounding)
        own = bm.refine(models.isel(g=g), later[g])
        assert float(refit.log_likelihood[g]) == pytest.approx(own.log_likelihood)
    assert bm.log_likelihood(refit.model, later) == pytest.approx(float(refit.log_likelihood.sum()))


def test_whole_weights_round_a_group_as_repeated_rows_do(rng, only_compiled):
    values, counts = np.unique(np.append(np.zeros(50), rng.normal(8, 2, 200).round()), return_counts=True)
    weights = xr.DataArray(counts, dims="time")
    weighted = bm.fit_mixture(cube(values[None, :, None]), 2, by="g", sample_weight=weights)
    repeated = bm.fit_mixture(values.repeat(counts)[:, None], 2)
    assert weighted.log_likelihood.item() == pytest.approx(repeated.log_likelihood, abs=0.01)
