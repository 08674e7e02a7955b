from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.models.base import labelled_parameters
from tests.builders import blocks_of, counted, draw, two_components, two_states
from tests.real_cases import FURTHER_CASES, further_fit


def test_one_gaussian_has_the_textbooks(rng):
    x, weights = rng.normal(size=(300, 2)) @ [[1, 0.9], [0, 0.1]] * [1e-6, 1e6] + [1, 1e9], rng.integers(1, 4, 300)
    fit = bm.fit_mixture(x, 1, sample_weight=weights)
    errors, (c,), n = bm.standard_errors(fit, x, sample_weight=weights), fit.model.emission.covariances, weights.sum()
    assert_allclose(errors.means[0], np.sqrt(c.diagonal() / n), rtol=1e-4)
    assert_allclose(errors.expected_value, errors.means)
    assert_allclose(errors.covariances[0], np.sqrt((c**2 + np.outer(c.diagonal(), c.diagonal())) / n), rtol=1e-3)
    assert errors.weights == 0


def test_fixed_parameters_have_none_and_a_free_start_is_on_a_boundary():
    x = draw(two_states(), 500)
    fit = bm.refine(two_states(), x, fixed="covariances")
    with pytest.warns(bm.BigmixWarning, match="Some of 'initial' are on a boundary"):
        errors = bm.standard_errors(fit, x)
    assert errors.initial.isnull().all()
    assert (errors.covariances == 0).all()
    assert_allclose(errors.transition[:, 0], errors.transition[:, 1])
    assert (errors.means > 0.04).all()


def test_what_the_data_cannot_tell_is_nan(rng):
    x = rng.random((200, 1)) < 0.3
    fit = bm.refine(bm.Mixture([0.5, 0.5], bm.Bernoulli([[0.2], [0.6]])), x, tol=1e-12)
    with pytest.warns(bm.BigmixWarning, match="not identified"):
        assert bm.standard_errors(fit, x).probabilities.isnull().all()


def test_a_model_that_is_not_at_its_maximum_gets_a_warning():
    with pytest.warns(bm.BigmixWarning, match="below its maximum"):
        bm.standard_errors(two_components(), draw(two_components(), 2000) + 0.3)


def test_a_class_with_no_values_has_no_errors(rng):
    table = pd.DataFrame({"x": np.where(np.arange(100) % 2, np.nan, rng.normal(size=100)), "known": np.arange(100) % 2})
    with pytest.warns(bm.BigmixWarning, match="not identified"):
        errors = bm.standard_errors(bm.refine(two_components(), table, labels="known"), table)
    assert errors.means[:, 0].isnull().values.tolist() == errors.covariances.isnull().values.tolist() == [False, True]


def test_it_reads_the_data_once_and_follows_a_projection(tmp_path):
    data, reads = counted((draw(two_components(), 3000) * 10).chunk(500).to_dataset(), tmp_path / "in.zarr")
    plain, scaled = (bm.fit_mixture(data, 2, standardize=each, tol=1e-10) for each in (False, True))
    reads.clear()
    with blocks_of(5000):
        errors = bm.standard_errors(scaled, data)
    assert set(reads.values()) == {1}
    assert_allclose(errors.expected_value, bm.standard_errors(plain, data).means, rtol=1e-3)


def test_commands_store_and_show_them(command, summary):
    draw(two_components(), 300).to_netcdf("in.nc")
    error = summary("fit mixture in.nc -k 2 -o m.nc --standard-errors")["standard_errors"]["means"][1][0]
    mean = bm.load("m.nc").to_dataset().means[1, 0]
    line = f"means[1, {mean.feature.item()}] {mean.item():.4g} +/- {error:.2g}"
    for again in "info m.nc", "fit mixture in.nc -k 2 -o m.nc --standard-errors":
        assert line in " ".join(command(again)[1].split())
    summary("report m.nc -o out.html")
    assert "standard errors of means" in Path("out.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", FURTHER_CASES)
def test_published_values(real_data, name):
    fit, data = further_fit(real_data, name)
    assert fit.log_likelihood == pytest.approx(FURTHER_CASES[name][-1], abs=0.01)
    if name == "earthquakes, stationary":
        errors = bm.standard_errors(fit, data)
        assert_allclose(
            [*errors.rates[:, 0], *np.diagonal(errors.transition)], [0.70256, 1.36012, 0.035422, 0.063773], rtol=0.01
        )


def test_published_errors_of_a_mixture(real_data):
    table = pd.read_csv(real_data / "faithful.csv").select_dtypes("number")
    errors = bm.standard_errors(bm.fit_mixture(table, 2, prior=None), table)
    assert_allclose(
        [errors.weights[0], *errors.means.values.flat], [0.029089, 0.027108, 0.59187, 0.031403, 0.45619], rtol=0.01
    )


def test_an_empty_list_frees_what_the_fit_held():
    x = draw(two_components(), 500)
    fit = bm.refine(two_components(), x, fixed="covariances")
    assert (bm.standard_errors(fit, x, fixed=[]).covariances > 0).all()


@pytest.mark.parametrize("how", ["fit", "refine", "select"])
def test_a_fit_remembers_its_array_of_weights(rng, how):
    x = rng.normal(size=(200, 1))
    weights = rng.integers(1, 9, 200)
    if how == "fit":
        fit = bm.fit_mixture(x, 1, sample_weight=weights)
    elif how == "refine":
        fit = bm.refine(bm.fit_mixture(x, 1).model, x, sample_weight=weights)
    else:
        fit = bm.select(x, [1], covariance_type="full", sample_weight=weights).best

    expected = np.sqrt(fit.model.emission.covariances.item() / weights.sum())
    assert_allclose(bm.standard_errors(fit, x).means.item(), expected, rtol=1e-3)
    with pytest.raises(bm.BigmixError, match="sample_weight"):
        bm.standard_errors(fit, x[:150])


def test_it_builds_one_dataset_however_many_parameters_there_are(rng, monkeypatch):
    x = rng.normal(size=(200, 4))
    fit = bm.fit_mixture(x, 1)
    calls = []
    monkeypatch.setattr(
        "bigmix.models.base.labelled_parameters", lambda model: calls.append(model) or labelled_parameters(model)
    )
    bm.standard_errors(fit, x)
    assert len(calls) == 1


@pytest.mark.parametrize("prior", ["weak", bm.Prior(8)])
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_the_latent_process_counts_the_priors_observations(fit, prior):
    """The classes are certain, so each probability has the error of a share of real and imagined counts."""
    classes = np.tile([0, 0, 0, 1], 10)
    x = 50 * classes + np.random.default_rng(0).normal(size=40)
    model = fit(x[:, None], 2, prior=prior).model
    errors = bm.standard_errors(model, x[:, None])
    if fit is bm.fit_mixture:
        share, found, n_rows = model.weights[0], errors.weights[0], 40 + (1 if prior == "weak" else 16)
    else:
        share, found, n_rows = model.transition[0, 0], errors.transition[0, 0], 30 + (0.5 if prior == "weak" else 8)
    assert_allclose(found, np.sqrt(share * (1 - share) / n_rows), rtol=1e-3)
