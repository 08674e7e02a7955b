import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import bigmix as bm
from tests.builders import COVARIANCE_TYPES, draw, parameters, random_gaussian, random_mixture, sticky_hmm


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_scikit_learn_both_ways(rng, covariance_type):
    table = pd.DataFrame(draw(random_mixture(rng, 3, 3), 300).values, columns=list("xyz"))
    peer = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(table)
    model = bm.from_sklearn(peer)
    scores = bm.score(model, table[list("zxy")])
    for each in (peer, bm.to_sklearn(model)):
        assert_allclose(scores.log_density, each.score_samples(table), rtol=1e-11)
        assert_allclose(scores.responsibility, each.predict_proba(table), atol=1e-11)
        assert each.bic(table) == pytest.approx(bm.refine(model, table, max_iter=0).bic)


@pytest.mark.parametrize(
    ("kind", "options"),
    [(hmm.PoissonHMM, {}), (hmm.CategoricalHMM, {})]
    + [(hmm.GaussianHMM, {"covariance_type": name}) for name in COVARIANCE_TYPES]
    + [(hmm.GMMHMM, {"covariance_type": name, "n_mix": 3}) for name in COVARIANCE_TYPES],
)
def test_hmmlearn_both_ways(rng, kind, options):
    x = draw(sticky_hmm(random_gaussian(rng, 2, 4)), 300).values
    x = x if options else np.abs(x).astype(int)[:, : 1 if kind is hmm.CategoricalHMM else 4]
    peer = kind(n_components=2, n_iter=3, random_state=0, **options).fit(x)
    model = bm.from_hmmlearn(peer)
    scores = bm.score(model, x)
    for each in (peer, bm.to_hmmlearn(model)):
        assert float(scores.sequence_log_likelihood) == pytest.approx(each.score(x), abs=1e-9)
        assert_allclose(scores.responsibility, each.predict_proba(x), atol=1e-9)
        best, path = each.decode(x)
        assert float(bm.score(model, x, outputs="path_log_probability").path_log_probability) == pytest.approx(
            best, abs=1e-9
        )
        if options:  # Repeated symbols make paths tie exactly, and then rounding chooses.
            assert_array_equal(scores.label, path)
    assert_array_equal(parameters(bm.from_hmmlearn(bm.to_hmmlearn(model))), parameters(model))


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False)],
        ["passthrough", PCA(2)],
        [StandardScaler(with_std=False), PCA()],
        [StandardScaler(with_mean=False), PCA(3)],
    ],
    ids=str,
)
def test_a_pipeline_scores_the_original_features(rng, tmp_path, steps):
    table = pd.DataFrame(draw(random_mixture(rng, 3, 4), 300).values * [1, 20, 0.1, 3] + 7, columns=list("wxyz"))
    peer = make_pipeline(*steps, GaussianMixture(3, random_state=0)).fit(table)
    bm.save(bm.from_sklearn(peer), tmp_path / "model.nc")
    model = bm.load(tmp_path / "model.nc")
    scores = bm.score(model, table[list("zxwy")])
    assert_allclose(scores.log_density, peer.score_samples(table), atol=1e-9)
    assert_allclose(scores.responsibility, peer.predict_proba(table), atol=1e-9)
    assert bm.refine(model, table).log_likelihood >= float(scores.log_density.sum())
    assert "mean w" in str(model)


def assert_same_but_for_a_constant(peer, x):
    model = bm.from_sklearn(peer)
    assert_allclose(model.predict_proba(x), peer.predict_proba(x), atol=1e-9)
    assert np.ptp(model.score_samples(x) - peer.score_samples(x)) < 1e-8


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("scaler", [MaxAbsScaler(), MinMaxScaler((-1, 3)), RobustScaler()])
def test_other_scalers_and_whitening(rng, covariance_type, scaler):
    x = draw(random_mixture(rng, 3, 4), 300).values * [1, 20, 0.1, 3] + 7
    last = GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    assert_same_but_for_a_constant(make_pipeline(scaler, PCA(2, whiten=True), last).fit(x), x)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize("prior", ["dirichlet_process", "dirichlet_distribution"])
def test_a_bayesian_mixture(rng, covariance_type, prior):
    x = draw(random_mixture(rng, 3, 3), 60).values
    options = {"covariance_type": covariance_type, "weight_concentration_prior_type": prior, "max_iter": 2000}
    assert_same_but_for_a_constant(BayesianGaussianMixture(n_components=5, random_state=0, **options).fit(x), 2 * x)


def test_a_bayesian_weight_that_underflows_is_refused(rng):
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "weight_concentration_prior": 1e-4}
    peer = BayesianGaussianMixture(n_components=3, random_state=0, max_iter=999, **options).fit(
        rng.normal(size=(99, 1))
    )
    with pytest.raises(bm.BigmixError, match="too small for a float"):
        bm.from_sklearn(peer)


def test_a_search_gives_its_best_estimator(rng):
    x = draw(random_mixture(rng, 2, 2), 100).values
    search = GridSearchCV(GaussianMixture(random_state=0), {"n_components": [1, 2]}).fit(x)
    assert_allclose(bm.score(bm.from_sklearn(search), x).log_density, search.score_samples(x))


def test_unnamed_features_do_not_silently_take_the_order_of_a_store(rng, command):
    table = pd.DataFrame(draw(random_mixture(rng, 2, 3), 100).values, columns=["temp", "salt", "oxygen"])
    peer = GaussianMixture(2, random_state=0).fit(table.values)
    table.to_xarray().to_zarr("in.zarr")
    model, stored = bm.from_sklearn(peer), xr.open_zarr("in.zarr")
    bm.save(model, "model.nc")
    with pytest.raises(bm.BigmixError, match="does not keep the order"):
        bm.score(model, stored)
    assert command("score model.nc in.zarr -o out.zarr")[0] == 2
    assert_allclose(bm.score(model, stored, variables=list(table)).log_density, peer.score_samples(table.values))


def test_what_cannot_be_converted_is_refused():
    for call, argument, message in (
        (bm.from_sklearn, GaussianMixture(), "not fitted"),
        (bm.from_sklearn, BayesianGaussianMixture(), "BayesianGaussianMixture is not fitted"),
        (bm.from_sklearn, make_pipeline(StandardScaler(), GaussianMixture()), "not fitted"),
        (bm.from_sklearn, make_pipeline(Normalizer(), GaussianMixture().fit(np.eye(2))), "not 'Normalizer"),
        (bm.from_sklearn, make_pipeline(MinMaxScaler(clip=True), GaussianMixture().fit(np.eye(2))), "not clip"),
        (bm.from_sklearn, make_pipeline(PCA(), StandardScaler(), GaussianMixture().fit(np.eye(2))), "and then a PCA"),
        (lambda peer: bm.score(peer, np.eye(2)), GaussianMixture(), "Convert it with from_sklearn"),
        (bm.from_hmmlearn, hmm.GaussianHMM(), "not fitted"),
        (bm.to_sklearn, bm.Mixture([1], bm.Poisson([[1]])), "not a Mixture of Poisson"),
    ):
        with pytest.raises(bm.BigmixError, match=message):
            call(argument)


def test_the_test_value_of_depmixs4(real_data, summary):
    parts = {
        "rt": bm.Gaussian([[5.52], [6.39]], np.square([0.202, 0.24]), "spherical"),
        "corr": bm.Categorical([[0.528, 0.472], [0.902, 0.098]], ["cor", "inc"]),
    }
    model = bm.HMM([0, 1], [[0.899, 0.101], [0.084, 0.916]], bm.Product(parts))
    total = bm.log_likelihood(model, pd.read_csv(real_data / "speed.csv"), sequence="series")
    assert total == pytest.approx(-296.115107102, abs=1e-9)
    line = "fit hmm -k 2 -o model.nc --prior none --sequence series --family rt=gaussian,corr=categorical"
    assert summary(line, real_data / "speed.csv")["log_likelihood"] > total


def test_another_decoding_algorithm_is_pointed_out(rng):
    peer, x = bm.to_hmmlearn(sticky_hmm(random_gaussian(rng, 2, 1, spread=0.5))), rng.normal(size=(200, 1))
    peer.algorithm = "map"
    with pytest.warns(bm.BigmixWarning, match="algorithm.*responsibility.argmax"):
        assert_array_equal(bm.score(bm.from_hmmlearn(peer), x).responsibility.argmax("state"), peer.predict(x))
