"""What a fit with no options finds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from benchmarks.defaults import problem
from tests.builders import draw, normals, random_mixture, sticky_hmm, uniform_mixture
from tests.real_cases import HMM_CASES, MIXTURE_CASES, read


@pytest.mark.slow
@pytest.mark.parametrize("case", [*MIXTURE_CASES, *HMM_CASES])
def test_the_best_known_value_is_found(real_data, case):
    file, k, options, best = {**MIXTURE_CASES, **HMM_CASES}[case]
    call = bm.fit_hmm if case in HMM_CASES else bm.fit_mixture
    fit = call(read(real_data / file), k, seed=7, prior=None, **options)
    assert fit.log_likelihood > best - 0.05
    assert fit.converged


@pytest.mark.parametrize("case", MIXTURE_CASES)
def test_the_default_prior_costs_a_mixture_little(real_data, case):
    file, k, options, best = MIXTURE_CASES[case]
    fit = bm.fit_mixture(read(real_data / file), k, **options)
    assert fit.log_likelihood > best - 0.1
    assert fit.converged


def test_the_geyser_durations_that_were_coded_as_four_minutes_are_a_class(real_data):
    durations = read(real_data / "geyser.csv").duration
    labels = np.asarray(bm.fit_mixture(durations, 4).model.predict(durations))
    is_coded = np.asarray(durations == 4)
    assert_array_equal(labels == labels[is_coded][0], is_coded)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("options", [{"covariance_type": "diag"}, {"standardize": True, "pca": 4}])
def test_argo_classes_are_the_same_in_any_units(real_data, options):
    profiles = read(real_data / "argo_pyxpcm_100.nc").BRV2.astype(float)
    first, *others = (
        bm.score(bm.fit_mixture(x, 3, feature_dim="DEPTH", **options).model, x).label
        for x in (profiles, profiles * 1e4, profiles / 3e7)
    )
    for labels in others:
        assert_array_equal(labels, first)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
def test_a_rare_distant_cluster_in_sorted_data_is_found(rng, kind):
    x = np.concatenate([rng.normal(mean, size=(n, 2)) for mean, n in ((0, 200_000), (30, 20), (3, 200_000))])
    fit = bm.fit_hmm if kind is sticky_hmm else bm.fit_mixture
    default = fit(x, 3)
    plain = fit(x, 3, prior=None)
    assert_allclose(default.model.emission.means[:, 0], [0, 3, 30], atol=0.6)
    assert_allclose(plain.model.emission.means[:, 0], [0, 3, 30], atol=0.6)
    assert plain.n_passes <= 8
    assert default.n_passes <= plain.n_passes + 1


@pytest.mark.slow
def test_acceleration_never_falls_and_beats_plain_em(rng):
    truth = random_mixture(rng, 4, 2, spread=1.2)
    x = draw(truth, 300_000)
    fit, plain = bm.fit_mixture(x, 4), bm.refine(truth, x, max_iter=30, tol=0)
    assert (fit.history.log_likelihood.diff("iteration") >= 0).all()
    assert fit.log_likelihood > plain.log_likelihood - 1
    assert fit.n_passes <= 12


def test_stop_reasons(rng):
    x = rng.normal(size=200)
    assert bm.refine(uniform_mixture(normals(-1, 2)), x, max_iter=2).stop_reason == "max_iter"

    class Clumsy(bm.Gaussian):
        def updated(self, statistics, rules):
            return self.replace(means=self.means + 5), []

    fit = bm.refine(bm.Mixture([1], Clumsy([[0]], [[[1]]])), x)
    assert (fit.stop_reason, fit.model.emission.means.item()) == ("decreased", 0)


@pytest.mark.slow
def test_the_whole_data_separates_clusters_that_a_sample_cannot():
    means = np.random.default_rng(7).normal(0, 1.5, (6, 4))
    truth = bm.Mixture(np.full(6, 1 / 6), bm.Gaussian(means, np.tile(np.eye(4), (6, 1, 1))))
    x = bm.sample(truth, 2_000_000, seed=7)["value"].values
    fit = bm.fit_mixture(x, 6)
    assert fit.model.weights.min() > 0.1  # The sample's best wastes a component, and ends 377 nats below the truth.
    assert fit.log_likelihood > bm.log_likelihood(truth, x) - 50
    assert (fit.converged, fit.log_likelihood) == (True, pytest.approx(bm.log_likelihood(fit.model, x), abs=1e-4))


@pytest.mark.slow
def test_a_fit_does_not_stop_on_a_ridge():
    means = np.random.default_rng(1).normal(0, 1.5, (6, 4))
    truth = bm.Mixture(np.full(6, 1 / 6), bm.Gaussian(means, np.tile(np.eye(4), (6, 1, 1))))
    x = bm.sample(truth, 2_000_000, seed=1)["value"].values
    assert bm.fit_mixture(x, 6).log_likelihood > bm.log_likelihood(truth, x)


@pytest.mark.slow
def test_two_clusters_that_cross_are_found():
    _, truth, x = problem(3, is_chain=False)  # Straight cuts alone end 3,000 nats short, with half of the seeds.
    assert bm.fit_mixture(x, truth.n_components).log_likelihood > bm.log_likelihood(truth, x)
