"""An HMM's start."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

import bigmix as bm
from tests.builders import normals, sticky_hmm

TRUTH = sticky_hmm(normals(0, 8), 0.95)


def starting_in(state, shape, seed=0):
    size = dict(zip(("sequence", "time"), shape, strict=True))
    return bm.sample(TRUTH.replace(initial=np.eye(2)[state]), size, seed=seed)["value"].values


@pytest.mark.slow
def test_a_start_from_one_sequence_is_pointed_out(command):
    x = starting_in(0, (1, 500))[0]
    assert 'initial="stationary"' in repr(bm.fit_hmm(x, 2, prior=None))
    assert "too few" not in repr(bm.fit_hmm(x, 2))
    tied = bm.fit_hmm(x, 2, initial="stationary")
    assert "too few" not in repr(tied)
    scores = bm.score(tied.model, np.full(20, 8.0))
    assert (scores.label == 1).all()
    assert scores.log_density[0] > -10
    many = np.vstack([starting_in(k, (20, 20), k) for k in (0, 1)])
    assert "too few" not in repr(bm.fit_hmm(many, 2, prior=None))
    pd.DataFrame({"x": x[:, 0]}).to_csv("in.csv", index=False)
    assert 'initial="stationary"' in command("fit hmm in.csv -k 2 -o m.nc --prior none")[1]
    assert command("fit hmm in.csv -k 2 -o m.nc --initial stationary")[0] == 0
    assert_allclose(bm.load("m.nc").initial, tied.model.initial, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_published_stationary_fit_of_earthquakes(real_data, seed):
    counts = pd.read_csv(real_data / "earthquakes.csv").iloc[:, -1].to_numpy()
    fit = bm.fit_hmm(counts, 2, family="poisson", initial="stationary", prior=None, seed=seed)
    assert (fit.log_likelihood, fit.n_parameters) == (pytest.approx(-342.318267, abs=1e-5), 4)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 200), (300, 2), (40, 6)])
@pytest.mark.parametrize("allowed", [np.ones((3, 3)), np.eye(3) + np.roll(np.eye(3), 1, axis=1)])
def test_a_stationary_start_maximises_its_own_likelihood(shape, allowed):
    emission = normals(0, 3, 6)
    truth = bm.HMM([0.8, 0.1, 0.1], [[0.7, 0.3, 0], [0, 0.8, 0.2], [0.4, 0, 0.6]], emission)
    x = bm.sample(truth, {"sequence": shape[0], "time": shape[1]})["value"].values

    def loss(logits):
        transition = softmax(np.where(allowed, logits.reshape(3, 3), -np.inf), axis=1)
        initial = np.linalg.solve((np.eye(3) - transition + 1).T, np.ones(3))
        return -bm.log_likelihood(bm.HMM(initial, transition, emission), x)

    start = truth.replace(transition=allowed / allowed.sum(axis=1, keepdims=True))
    fit = bm.refine(start, x, initial="stationary", fixed=["means", "covariances"], tol=1e-12, max_iter=3000)
    assert (np.diff(fit.history.log_likelihood) > -1e-9).all()
    assert_allclose(fit.model.initial @ fit.model.transition, fit.model.initial, rtol=1e-12)
    assert ((fit.model.transition > 0) == (allowed > 0)).all()
    polished = minimize(loss, np.log(fit.model.transition + 1e-300).ravel(), options={"maxiter": 3})
    assert fit.log_likelihood > -polished.fun - 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("initial", ["stationary", "uniform"])
def test_a_model_keeps_its_tied_start(tmp_path, initial):
    x = starting_in(0, (3, 200))
    fit = bm.fit_hmm(x, 2, initial=initial)
    bm.save(fit, tmp_path / "m.nc")
    for model in (bm.load(tmp_path / "m.nc"), pickle.loads(pickle.dumps(fit.model)), bm.refine(fit.model, x).model):
        assert model.n_parameters == fit.n_parameters == 6
        assert_allclose(model.initial, model.stationary if initial == "stationary" else 0.5)
    assert bm.refine(fit.model, x, initial="free", prior=None).model.initial[0] > 0.99
    assert bm.select(x, [1, 2], kind="hmm", covariance_type="full", initial=initial).best.n_parameters == 6


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: bm.fit_hmm(x, 2, initial="steady"), "stationary"),
        (lambda x: bm.fit_mixture(x, 2, initial="uniform"), "HMM"),
        (lambda x: bm.refine(TRUTH, x, initial="uniform", fixed="initial"), "fixed"),
        (lambda x: bm.refine(TRUTH.replace(transition=np.eye(2)), x, initial="stationary"), "stationary"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(bm.BigmixError, match=words):
        call(starting_in(0, (1, 50)))


def test_a_start_that_was_never_seen_can_come_back():
    model = bm.fit_hmm(starting_in(0, (1, 400)), 2).model
    for seed in range(1, 21):
        model = bm.refine(model, starting_in(0, (1, 400), seed)).model
    assert (model.initial > 0).all()
    both = np.vstack([starting_in(k, (12, 50), k) for k in (0, 1)])
    assert_allclose(bm.refine(model, both, max_iter=200, tol=0).model.initial, 0.5, atol=0.01)


@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_no_other_probability_underflows(rng):
    far = normals(0, 100)
    x = rng.normal(size=40) + 100 * (np.arange(40) > 20)
    assert (bm.refine(sticky_hmm(far), x, max_iter=30, tol=0).model.transition > 0).all()
    assert (bm.refine(bm.Mixture([0.5, 0.5], far), x[:20], max_iter=3, tol=0).model.weights > 0).all()
    parts = {"x": far, "c": bm.Categorical(np.full((2, 3), 1 / 3)), "n": bm.Poisson([[1.0], [1.0]])}
    table = pd.DataFrame({"x": x, "c": (x > 50) * 1, "n": (x > 50) * 2})
    parts = bm.refine(bm.Mixture([0.5, 0.5], bm.Product(parts)), table, max_iter=3, tol=0).model.emission.parts
    assert (parts["n"].rates > 0).all()
    assert (parts["c"].probabilities > 0).tolist() == [[True, True, False]] * 2  # No row has the third.
