import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture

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


def test_what_cannot_be_converted_is_refused():
    for call, argument, message in (
        (bm.from_sklearn, GaussianMixture(), "not fitted"),
        (bm.from_sklearn, BayesianGaussianMixture(), "not a BayesianGaussianMixture"),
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
    line = "fit hmm -k 2 -o model.nc --sequence series --family rt=gaussian,corr=categorical"
    assert summary(line, real_data / "speed.csv")["log_likelihood"] > total
