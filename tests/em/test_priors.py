"""The weak prior and `Prior`, against closed forms and direct maximisation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import bigmix as bm
from bigmix.models.prior import prior_of
from tests.builders import COVARIANCE_TYPES
from tests.oracles import full_covariances

CENTRES = np.array([[0.0, 0.0], [40.0, 10.0], [80.0, -30.0]])
USUAL = bm.Mixture([0.5, 0.3, 0.2], bm.Gaussian(CENTRES + 1, [[[2, 0.5], [0.5, 1]], np.eye(2), 3 * np.eye(2)]))


def classes_of(rng, sizes=(40, 25, 12)):
    """Rows whose classes are certain, and those classes."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return CENTRES[labels] + rng.normal(size=(len(labels), 2)) @ [[1, 0.6], [0, 0.8]] * (1 + labels[:, None]), labels


def scatters_of(x, labels):
    return np.array([np.cov(x[labels == k].T, bias=True) * (labels == k).sum() for k in np.unique(labels)])


def test_the_weak_fit_is_the_mode_of_its_posterior(rng):
    x = np.append(rng.normal(0, 1, 25), rng.normal(3, 0.7, 15))

    def minus_log_posterior(point):
        weights = special.softmax([0, point[0]])
        variances = np.exp(point[3:])
        likelihood = np.log(stats.norm.pdf(x[:, None], point[1:3], np.sqrt(variances)) @ weights).sum()
        bhattacharyya = np.log((variances + x.var()) / 2 / np.sqrt(variances * x.var())) / 2
        return -likelihood - np.log(weights).sum() / 2 + bhattacharyya.sum()

    best = optimize.minimize(minus_log_posterior, [0, 0, 3, 0, 0], tol=1e-10).x
    fit = bm.fit_mixture(x, 2, tol=1e-12)
    assert_allclose(fit.model.weights, special.softmax([0, best[0]]), rtol=1e-4)
    assert_allclose(fit.model.emission.means.ravel(), best[1:3], atol=1e-4)
    assert_allclose(fit.model.emission.covariances.ravel(), np.exp(best[3:]), rtol=1e-4)
    assert fit.log_likelihood == pytest.approx(bm.log_likelihood(fit.model, x), rel=1e-12)


def test_one_class_with_enough_rows_is_plain(rng):
    x, _ = classes_of(rng)
    assert_allclose(bm.fit_mixture(x, 1).model.emission.covariances[0], np.cov(x.T, bias=True), rtol=1e-10)


def test_tight_classes_stay_tight(rng):
    x = np.concatenate([rng.normal(0, 1e-3, 30), rng.normal(500, 40, 30), rng.normal(1000, 1e-3, 6)])
    ratios = bm.fit_mixture(x, 3).model.emission.covariances.ravel() / [part.var() for part in np.split(x, [30, 60])]
    assert_allclose(ratios, 1 + 0.5 / np.array([29.5, 29.5, 5.5]), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_the_weak_prior_follows_the_units(rng, covariance_type):
    x, labels = classes_of(rng, (30, 20, 3))
    factors = np.array([1e6, 1e6 if covariance_type == "spherical" else 1e-5])
    plain, scaled = (
        bm.fit_mixture(values, 3, labels=labels, covariance_type=covariance_type, tol=1e-12).model.emission
        for values in (x, (x + 7) * factors)
    )
    assert_allclose(full_covariances(scaled), full_covariances(plain) * np.outer(factors, factors), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("covariance_type", ["full", "diag"])
@pytest.mark.parametrize("n_rows", [1, 4, 9, 13])
def test_a_small_class_borrows_a_covariance(rng, n_rows, covariance_type):
    def draw(labels):
        return 4.0 * labels[:, None] + rng.normal(size=(len(labels), 12))

    labels = np.repeat([0, 1, 2], [200, 200, n_rows])
    fit = bm.fit_mixture(draw(labels), 3, labels=labels, covariance_type=covariance_type)
    assert fit.converged
    assert (fit.model.predict(draw(np.full(200, 2))) == 2).mean() > 0.95


def test_a_small_class_is_found_without_labels(rng):
    labels = np.repeat([0, 1, 2], [100, 100, 4])
    x = 8.0 * labels[:, None] + rng.normal(size=(len(labels), 5))
    assert_array_equal(bm.fit_mixture(x, 3).model.predict(x), labels)


@pytest.mark.parametrize("covariance_type", ["full", "tied"])
def test_fewer_rows_than_features_still_give_a_covariance(rng, covariance_type):
    model = bm.fit_mixture(rng.normal(size=(6, 10)), 1, covariance_type=covariance_type).model
    assert bm.log_likelihood(model, rng.normal(size=(100, 10))) / 100 > -30


@pytest.mark.parametrize("initial", ["free", "uniform"])
def test_a_chain_has_half_a_move_more_from_each_state_and_one_more_sequence(rng, initial):
    states = np.tile(np.repeat([0, 1, 2], [10, 20, 30]), 3)
    model = bm.fit_hmm(30 * states + rng.normal(size=180), 3, initial=initial).model
    moves = pd.crosstab(states[:-1], states[1:]).to_numpy() + 0.5 / 3
    assert_allclose(model.transition, moves / moves.sum(axis=1, keepdims=True), rtol=1e-8)
    shares = (np.bincount(states) + 0.5) / 181.5
    assert_allclose(model.initial, (shares + np.eye(3)[0]) / 2 if initial == "free" else 1 / 3, rtol=1e-8)


def test_what_the_user_made_impossible_stays_so(rng):
    start = bm.HMM([1, 0], [[0.9, 0.1], [0, 1]], bm.Gaussian([[0], [5]], [1, 1], "spherical"))
    x = np.repeat([0, 5], 20) + rng.normal(size=40)
    for prior in ("weak", bm.Prior(3)):
        model = bm.refine(start, x, prior=prior).model
        assert (model.initial[1], model.transition[1, 0]) == (0, 0)


@pytest.mark.slow
def test_slopes_stay_moderate_where_a_covariate_separates_the_classes(rng):
    z = np.append(rng.uniform(-2, -0.5, 20), rng.uniform(0.5, 2, 20))
    table = pd.DataFrame({"x": 20 * (z > 0) + rng.normal(size=40), "z": z})
    fit = bm.fit_mixture(table, 2, weight_covariates="z", tol=1e-12)

    def minus_log_posterior(point):
        real = special.log_expit(np.sign(z) * (point[0] + point[1] * (z - z.mean())))
        imagined = point[0] + point[1] * z.std() * np.array([1, -1])
        return -real.sum() - (special.log_expit(imagined) + special.log_expit(-imagined)).sum() / 4

    best = optimize.minimize(minus_log_posterior, [0, 0], tol=1e-10).x
    assert fit.converged
    assert fit.model.effects.slopes[1, 0] == pytest.approx(best[1], rel=1e-4)


def test_weights_count_as_repeats(rng):
    x, labels = classes_of(rng, (20, 15, 2))
    repeats = rng.integers(1, 4, len(x))
    weighted = bm.fit_mixture(x, 3, labels=labels, sample_weight=repeats, tol=1e-12).model
    repeated = bm.fit_mixture(x.repeat(repeats, axis=0), 3, labels=labels.repeat(repeats), tol=1e-12).model
    assert_allclose(weighted.to_vector()[0], repeated.to_vector()[0], rtol=1e-6)


@pytest.mark.parametrize(("weight", "like"), [(1e-6, 1.0), (1e-40, 1.0), (1e9, 1000.0), (1e40, 1000.0)])
def test_tiny_and_huge_weights_keep_the_prior_in_proportion(rng, weight, like):
    x, _ = classes_of(rng)
    found, expected = (bm.fit_mixture(x, 3, sample_weight=np.full(len(x), w), tol=1e-12).model for w in (weight, like))
    assert_allclose(found.to_vector()[0], expected.to_vector()[0], rtol=1e-6)


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_a_strength_alone_shrinks_towards_the_pooled_covariance(rng, covariance_type):
    x, labels = classes_of(rng)
    counts = np.bincount(labels)
    scatters = scatters_of(x, labels) * (np.eye(2) if covariance_type == "diag" else 1)
    model = bm.fit_mixture(x, 3, covariance_type=covariance_type, prior=bm.Prior(10)).model
    expected = (scatters + 10 * scatters.sum(axis=0) / len(x)) / (counts + 10)[:, None, None]
    assert_allclose(full_covariances(model.emission), expected, rtol=1e-8)
    assert_allclose(model.emission.means, [x[labels == k].mean(axis=0) for k in range(3)], rtol=1e-8)
    assert_allclose(model.weights, (counts + 10) / (len(x) + 30), rtol=1e-8)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_model_gives_what_its_own_rows_would(rng, covariance_type):
    """The earlier rows' plain fit, at their number, is worth exactly those rows."""
    earlier, later = classes_of(rng)[0], classes_of(rng, (5, 30, 2))[0]
    past = bm.fit_mixture(earlier, 3, prior=None).model
    found = bm.fit_mixture(later, 3, covariance_type=covariance_type, prior=bm.Prior(len(earlier), past)).model
    both = bm.fit_mixture(np.vstack([earlier, later]), 3, covariance_type=covariance_type, prior=None).model
    assert_allclose(found.to_vector()[0], both.to_vector()[0], rtol=1e-7)


def test_a_chain_gives_moves_by_its_long_run(rng):
    usual = bm.HMM([0.4, 0.6], [[0.9, 0.1], [0.3, 0.7]], bm.Gaussian([[50], [0]], [[[1]], [[1]]]))
    states = np.repeat([1, 0, 1], [5, 10, 5])
    model = bm.fit_hmm(50.0 * (states == 0) + rng.normal(size=20), 2, prior=bm.Prior(40, usual)).model
    moves = np.array([[9, 1], [1, 8]]) + [[30], [10]] * usual.transition
    assert_allclose(model.transition, moves / moves.sum(axis=1, keepdims=True), rtol=1e-8)
    assert_allclose(model.initial, (np.array([0, 1]) + 2 * usual.initial) / 3, rtol=1e-8)


@pytest.mark.slow
def test_a_huge_strength_gives_the_model_back(rng):
    table = pd.DataFrame(classes_of(rng)[0], columns=["a", "b"]).assign(z=rng.normal(size=77))
    usual = bm.fit_hmm(table, 2, standardize=True, transition_covariates="z").model
    fit = bm.fit_hmm(table[20:60], 2, prior=bm.Prior(1e12, usual))
    assert fit.converged
    assert_allclose(fit.model.to_vector()[0], usual.to_vector()[0], atol=1e-6)


@pytest.mark.parametrize("prior", ["weak", None, bm.Prior(7), bm.Prior(20, USUAL)], ids=str)
def test_a_saved_model_is_refined_with_its_prior(rng, tmp_path, prior):
    x, _ = classes_of(rng, (30, 20, 5))
    bm.save(bm.fit_mixture(x, 3, prior=prior, tol=1e-12), tmp_path / "model.nc")
    model = bm.load(tmp_path / "model.nc").take(np.array([2, 0, 1]))
    refined = bm.refine(model, x).model
    assert_allclose(refined.to_vector()[0], model.to_vector()[0], rtol=1e-5)
    assert str(prior_of(refined)) == str(prior)
    assert_allclose(bm.refine(model, x, prior=None).model.weights, np.array([5, 30, 20]) / 55)


def test_a_hand_built_model_is_refined_with_none(rng):
    x, labels = classes_of(rng)
    model = bm.refine(USUAL, x, max_iter=1).model
    assert_allclose(model.emission.covariances, scatters_of(x, labels) / np.bincount(labels)[:, None, None])
    assert "prior" not in model.schema.record()


@pytest.mark.parametrize("prior", ["weak", bm.Prior(5), bm.Prior(5, USUAL)], ids=str)
@pytest.mark.parametrize("fixed", [None, "means", "covariances"])
def test_no_step_falls_with_gaps_and_overlap(rng, prior, fixed):
    x = rng.normal(size=(40, 2)) * [30, 15] + [35, 0]
    x[rng.random(x.shape) < 0.15] = np.nan
    assert bm.refine(USUAL, x, prior=prior, fixed=fixed, tol=1e-9, max_iter=60).stop_reason != "decreased"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: bm.fit_mixture(x, 3, prior="strong"), "'weak', None or a Prior"),
        (lambda x: bm.fit_mixture(x, 3, prior=5), "'weak', None or a Prior"),
        (lambda x: bm.Prior(-1), "at least 0"),
        (lambda x: bm.Prior(np.inf), "at least 0"),
        (lambda x: bm.Prior(1, bm.fit_mixture(x, 1)), "Pass its .model"),
        (lambda x: bm.fit_mixture(x, 2, prior=bm.Prior(1, USUAL)), "size 3, but the fit is of a mixture of size 2"),
        (lambda x: bm.fit_hmm(x, 3, prior=bm.Prior(1, USUAL)), "is a mixture"),
        (lambda x: bm.fit_mixture(x, 3, family="gamma", prior=bm.Prior(1, USUAL)), "family='gaussian'"),
        (lambda x: bm.fit_mixture(x, 3, pca=1, prior=bm.Prior(1, USUAL)), "pca"),
        (lambda x: bm.select(x, [3], prior=bm.Prior(1, USUAL)), "select cannot be used with a prior"),
        (lambda x: bm.refine(bm.fit_mixture(x, 2).model, x, prior=bm.Prior(1, USUAL)), "number of classes"),
    ],
)
def test_refusals(rng, call, message):
    with pytest.raises(bm.BigmixError, match=message):
        call(classes_of(rng)[0])


@pytest.mark.slow
def test_the_commands_take_a_prior(rng, command):
    pd.DataFrame(classes_of(rng)[0], columns=["a", "b"]).to_csv("x.csv", index=False)
    runs = [
        ("plain.nc", "--prior none", "None"),
        ("weak.nc", "", "weak"),
        ("pooled.nc", "--prior 3", "Prior(3)"),
        ("again.nc", "--start-from pooled.nc", "Prior(3)"),
        ("like.nc", "--prior 9 --prior-model weak.nc", "Prior(9, <Mixture"),
        ("first.nc", "--prior 9 --prior-model first.nc", "weak"),
    ]
    for output, flags, remembered in runs:
        assert command(f"fit mixture x.csv -k 3 -o {output} {flags}")[0] == 0
        assert str(prior_of(bm.load(output))).startswith(remembered)
    assert "prior_model needs" in command("fit mixture x.csv -k 3 -o no.nc --prior-model weak.nc")[2]


def test_a_class_that_the_data_lacks_keeps_the_models_parameters(rng):
    fit = bm.fit_mixture(classes_of(rng, (10, 10))[0], 3, prior=bm.Prior(10, USUAL))
    assert not fit.warnings
    assert_allclose(fit.model.emission.means[2], USUAL.emission.means[2])
    assert_allclose(fit.model.emission.covariances[2], USUAL.emission.covariances[2], atol=1e-12)
