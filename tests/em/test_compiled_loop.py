"""The compiled loop against the general one, which other tests hold to the textbook."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.compiled.e_step import e_step_on
from bigmix.em.compiled.eligibility import Reach, reach_of
from bigmix.em.compiled.runs import CompiledRun
from bigmix.em.em import EMSettings, m_step
from bigmix.em.initialise import Guess, Initialiser
from bigmix.em.restarts import Restarts
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Rules
from bigmix.kernels.em import loop
from bigmix.models.prior_rules import ModelPrior, PooledPrior, WeakPrior
from tests.builders import COVARIANCE_TYPES, draw, random_gaussian, random_hmm, random_mixture, uniform_mixture


def models_and_sample(rng, family, is_chain, k, d, n=300, gaps=0.0):
    def one():
        emission = bm.Poisson(rng.uniform(1, 9, (k, d))) if family == "poisson" else random_gaussian(rng, k, d, family)
        return random_hmm(rng, emission) if is_chain else bm.Mixture(rng.dirichlet(np.full(k, 5)), emission)

    models = [one() for _ in range(3)]
    x = np.vstack([draw(model, n // 3).values for model in models])
    x[rng.random(x.shape) < gaps] = np.nan
    edges = np.array([0, 1, n // 8, 2 * n // 3, n])
    weights = np.repeat([1.0, 2.5, 0.5, 1.0], np.diff(edges))
    return models, Sample(x, weights, [None] * d, True, edges if is_chain else None)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "d", "gaps", "reg_covar"), [(2, 1, 0.1, None), (3, 2, 0.0, 1e-3), (9, 5, 0.2, None)])
@pytest.mark.parametrize("is_chain", [False, True])
@pytest.mark.parametrize("family", [*COVARIANCE_TYPES, "poisson"])
def test_a_step_is_that_of_each_model_alone(rng, family, is_chain, k, d, gaps, reg_covar):
    models, sample = models_and_sample(rng, family, is_chain, k, d, gaps=gaps)
    e_step = e_step_on(sample, models[0], EMSettings(rules=Rules(reg_covar)))
    stack = e_step.stack
    stack.points[:3] = [model.to_vector()[0] for model in models]
    loop.load_points(e_step.layout, stack, 3)
    e_step.expect(3)
    loop.estimate_points(e_step.layout, e_step.rules, stack, 3)
    for s, (model, totals) in enumerate(zip(models, sample.executor.totals(models, True), strict=True)):
        next_point, scales = model.updated(totals, Rules(reg_covar))[0].to_vector()
        assert stack.log_likelihoods[s] == pytest.approx(totals["log_likelihood"], rel=1e-12)
        assert_allclose(stack.counts.reshape(-1, k)[s], totals["occupancy"], rtol=1e-9)
        assert_allclose(stack.next_points[s], next_point, rtol=1e-8, atol=1e-10)
        assert_allclose(stack.scales[s], scales, rtol=1e-8)


@pytest.mark.parametrize("is_chain", [False, True])
def test_a_compiled_run_goes_the_way_of_a_general_one(rng, is_chain):
    models, sample = models_and_sample(rng, "full", is_chain, 2, 2, n=600)
    initialiser = Initialiser(type(models[0]), models[0].emission, {})
    guesses = [
        Guess(sample.responsibilities(model), softness) for model, softness in zip(models, (0, 0.1, 0.2), strict=True)
    ]
    both = []
    for may_compile, kind in (True, CompiledRun), (False, AcceleratedEM):
        restarts = Restarts(initialiser, sample, EMSettings(), may_compile)
        both.append(restarts.advance(restarts.begin(guesses, 1e-6), 200))
        assert [(type(run), run.stop_reason) for run in both[-1]] == [(kind, "converged")] * 3
    for compiled, general in zip(*both, strict=True):
        assert_allclose(compiled.history[:3], general.history[:3], rtol=1e-9)  # The third is a jump.
        assert compiled.history[-1] == pytest.approx(general.history[-1], abs=0.01)
        assert (np.diff(compiled.history) > -1e-9).all()
        total = sample.executor.totals([compiled.model], False)[0]["log_likelihood"]
        assert compiled.history[-1] == pytest.approx(total, rel=1e-12)


def both_runs(models, sample, settings, n_passes):
    """Advance a compiled and a general run from each model."""
    initialiser = Initialiser(type(models[0]), models[0].emission, {})
    both = []
    for may_compile, kind in (True, CompiledRun), (False, AcceleratedEM):
        restarts = Restarts(initialiser, sample, settings, may_compile)
        both.append(restarts.advance(restarts.resume(models, 1e-9), n_passes))
        assert [type(run) for run in both[-1]] == [kind] * len(models)
    return zip(*both, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(("k", "d", "n", "gaps"), [(1, 4, 45, 0.0), (2, 1, 300, 0.1), (4, 9, 45, 0.0), (3, 2, 90, 0.1)])
@pytest.mark.parametrize("is_chain", [False, True])
@pytest.mark.parametrize("family", [*COVARIANCE_TYPES, "poisson"])
def test_priors_give_the_steps_and_objectives_of_the_general_loop(rng, family, is_chain, k, d, n, gaps):
    models, sample = models_and_sample(rng, family, is_chain, k, d, n=n, gaps=gaps)
    for prior in WeakPrior(), PooledPrior(7.0), ModelPrior(models[1], 0.6), ModelPrior(models[2], 30.0):
        settings = EMSettings(prior=prior)
        e_step = e_step_on(sample, models[0], settings)
        e_step.stack.points[0] = models[0].to_vector().point
        loop.load_points(e_step.layout, e_step.stack, 1)
        e_step.expect(1)
        loop.estimate_points(e_step.layout, e_step.rules, e_step.stack, 1)
        (totals,) = sample.executor.totals(models[:1], True)
        expected, _ = m_step(models[0], totals, settings)
        assert_allclose(e_step.stack.next_points[0], expected.to_vector().point, rtol=1e-7, atol=1e-10)

        for compiled, general in both_runs(models[:1], sample, settings, n_passes=3):  # The third is a jump.
            assert_allclose(compiled.history[:2], general.history[:2], rtol=1e-9)
            assert_allclose(compiled.objectives[:2], general.objectives[:2], rtol=1e-9)
            assert compiled.objective == pytest.approx(general.objective, rel=1e-6)


@pytest.mark.parametrize("prior", [None, WeakPrior()])
@pytest.mark.parametrize("covariance_type", ["full", "diag", "spherical"])
def test_a_class_at_one_value_rests_on_the_same_floor(rng, covariance_type, prior):
    x = np.vstack([np.zeros((60, 2)), rng.normal(20, 2, (90, 2)).round(1)])
    sample = Sample(x, np.ones(150), [None] * 2, True)
    covariances = {"full": [np.eye(2)] * 2, "diag": np.ones((2, 2)), "spherical": np.ones(2)}[covariance_type]
    start = uniform_mixture(bm.Gaussian([[1, 1], [18, 18]], covariances, covariance_type))
    settings = EMSettings(rules=Rules(rounding=(0.1, 0.2)), prior=prior)
    for compiled, general in both_runs([start], sample, settings, n_passes=50):
        assert_allclose(compiled.model.emission.covariances, general.model.emission.covariances, rtol=1e-5, atol=1e-9)
        assert compiled.objective == pytest.approx(general.objective, abs=1e-3)
        assert [finding[:4] for finding in compiled.findings] == [("exact", 0, "", (0, 1))]


@pytest.mark.parametrize(
    "fault", [lambda x: x * [1, 0], lambda x: x[:, [0, 0]], lambda x: x + 1e9], ids=["constant", "collinear", "far"]
)
def test_a_step_that_needs_care_ends_the_run(rng, fault):
    model = random_mixture(rng, 2, 2)
    sample = Sample(fault(draw(model, 200).values), np.ones(200), [None] * 2, True)
    restarts = Restarts(Initialiser(bm.Mixture, model.emission, {}), sample, EMSettings(), True)
    (run,) = restarts.resume([model], 1e-6)
    assert (restarts.advance([run], 5), run.stop_reason) == ([], "unusual")


def test_a_subclass_keeps_its_own_density(rng):
    class Wider(bm.Gaussian):
        pass

    sample = Sample(rng.normal(size=(50, 1)), np.ones(50), [None], True)
    model = uniform_mixture(Wider([[0.0]], [1.0], "spherical"))
    assert reach_of(model, EMSettings(), sample) is Reach.NONE
    assert reach_of(model, EMSettings()) is Reach.NONE


@pytest.mark.parametrize(
    ("initial", "rules", "on_a_sample", "for_groups"),
    [
        ([0.5, 0.5], Rules(), Reach.WHOLE, Reach.WHOLE),
        ([0.5, 0.5], Rules(reg_covar=1e-6), Reach.WHOLE, Reach.START),
        ([0.5, 0.5], Rules(pseudo_count=1), Reach.START, Reach.START),
        ([0.5, 0.5], Rules(fixed=frozenset({"means"})), Reach.NONE, Reach.NONE),
        ("stationary", Rules(), Reach.START, Reach.START),
    ],
)
def test_the_reach_of_the_compiled_loop(rng, initial, rules, on_a_sample, for_groups):
    models, sample = models_and_sample(rng, "diag", True, 2, 1)
    model = models[0].replace(initial=initial)
    assert reach_of(model, EMSettings(rules=rules), sample) is on_a_sample
    assert reach_of(model, EMSettings(rules=rules)) is for_groups
