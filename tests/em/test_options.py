"""The options that number components, and those that hold or backward_recursion parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.models.prior_rules import PseudoCounts
from tests.builders import draw, normals, sticky_hmm, uniform_mixture


def test_labels_follow_the_means_or_an_earlier_model(rng, summary):
    earlier = uniform_mixture(normals(6, -6, 0))
    data = draw(earlier, 600).to_dataset() + 0.5
    assert_allclose(bm.fit_mixture(data, 3).model.emission.means[:, 0], [-5.5, 0.5, 6.5], atol=0.3)
    assert_allclose(bm.fit_mixture(data, 3, align_to=earlier).model.emission.means[:, 0], [6.5, -5.5, 0.5], atol=0.3)
    data.to_zarr("in.zarr")
    for flag in ("--align-to", "--start-from"):
        bm.save(earlier, "model.nc")
        line = f"fit mixture in.zarr -k 3 -o model.nc {flag} model.nc"
        assert [summary(line)["status"] for _ in range(2)] == ["written", "already done"]
        assert_allclose(bm.load("model.nc").emission.means[:, 0], [6.5, -5.5, 0.5], atol=0.3)


@pytest.mark.slow
def test_fixed_values_number_the_components_unless_they_are_alike(rng):
    x = np.append(rng.normal(0, 1, 200), rng.normal(8, 1, 800))
    earlier = bm.Mixture([0.5, 0.5], normals(8, 0))
    pinned = bm.fit_mixture(x, 2, fixed={"weights": [0.2, 0.8]}, align_to=earlier).model
    assert_allclose(pinned.weights, [0.2, 0.8])
    assert_allclose(pinned.emission.means[:, 0], [0, 8], atol=0.3)
    for seed in range(4):
        alike = {"fixed": {"covariances": np.ones((2, 1, 1))}, "seed": seed}
        assert_allclose(bm.fit_mixture(x, 2, **alike).model.emission.means[:, 0], [0, 8], atol=0.3)
        assert_allclose(bm.fit_mixture(x, 2, **alike, align_to=earlier).model.emission.means[:, 0], [8, 0], atol=0.3)


def test_fixed_parameters_are_held_and_not_counted(rng):
    x, model = rng.normal(2, size=300), uniform_mixture(normals(0))
    fit = bm.refine(model, x, fixed="means", reg_covar=0)
    assert (fit.model.emission.means.item(), fit.n_parameters) == (0, 1)
    assert fit.model.emission.covariances.item() == pytest.approx(np.mean(x**2))
    chain = sticky_hmm(normals(0, 4))
    fitted = bm.fit_hmm(draw(chain, 500), 2, fixed={"transition": chain.transition, "means": [[4], [0]]}).model
    assert_array_equal(fitted.transition, chain.transition)
    assert_allclose(fitted.emission.covariances.ravel(), 1, atol=0.3)
    with pytest.raises(bm.BigmixError, match="'rates'"):
        bm.refine(model, x, fixed=["rates"])


@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_pseudo_counts_keep_the_unseen_possible_and_zeros_zero():
    model = bm.HMM([1, 0], [[0.5, 0.5], [0, 1]], bm.Categorical([[0.5, 0, 0.5], [0, 0.5, 0.5]]))
    fitted = bm.refine(model, [0, 0, 0, 1], pseudo_count=1, max_iter=1, fixed="initial")
    assert_allclose(fitted.model.transition, [[3 / 5, 2 / 5], [0, 1]])
    assert_allclose(fitted.model.emission.probabilities, [[4 / 5, 0, 1 / 5], [0, 2 / 3, 1 / 3]])


@pytest.mark.parametrize("initial", [[0.5, 0.5], "stationary"])
@pytest.mark.parametrize(
    "emission",
    [
        bm.Bernoulli([[0.1], [0.9]]),
        bm.Categorical([[0.9, 0.1], [0.1, 0.9]]),
        bm.Gamma([[1.0], [2.0]], [[1.0], [1.0]], [[0.9], [0.1]]),
    ],
    ids=lambda emission: emission.family,
)
def test_pseudo_counts_lower_the_likelihood_but_never_with_their_penalty(emission, initial):
    model = bm.HMM(initial, [[0.95, 0.05], [0.05, 0.95]], emission)
    x = bm.sample(model, 200, seed=0)["value"].values
    models = []
    fit = bm.refine(model, x, pseudo_count=20, max_iter=8, callback=lambda fit: models.append(fit.model))
    likelihoods = fit.history["log_likelihood"].values
    imagined = PseudoCounts(20).anchored(model, model.empty_totals(learn=True))
    penalties = [imagined.penalty(each) for each in models]
    assert fit.stop_reason != "decreased"
    assert likelihoods[1] < likelihoods[0]
    assert (np.diff(likelihoods + penalties) > 0).all()
