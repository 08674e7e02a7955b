"""A prior from outside the package, against the closed form of its most probable parameters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.em import EMRun, EMSettings, passes
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Imagined
from bigmix.models.prior_rules import PriorRule

SHAPE, RATE = 31.0, 4.0
# The classes are so far apart that every row's class is certain.
LOW, HIGH = np.array([0.0, 1, 3, 2, 1, 0]), np.array([400.0, 390, 420])
START = bm.Poisson([[2.0], [400.0]])


class GammaPrior(PriorRule, Imagined):
    """On every rate of a Poisson: as if RATE more rows had held SHAPE - 1 more events."""

    def anchored(self, model, totals):
        return self

    def statistics(self, model):
        rates = model.emission.rates
        return {"emission": {"counts": np.full(len(rates), RATE), "sums": np.full(rates.shape, SHAPE - 1)}}

    def penalty(self, model):
        rates = model.emission.rates
        return ((SHAPE - 1) * np.log(rates) - RATE * rates).sum()


def fitted(model, prior, loop=EMRun, weight=1.0):
    edges = np.array([0, 9]) if model.kind == "hmm" else None
    sample = Sample(np.append(LOW, HIGH)[:, None], np.full(9, weight), [None], True, edges)
    run = loop(model, EMSettings(tol=1e-12, prior=prior))
    for _ in passes([run], sample.executor.totals):
        pass
    return run


@pytest.mark.parametrize("loop", [EMRun, AcceleratedEM])
@pytest.mark.parametrize("model", [bm.Mixture([0.5, 0.5], START), bm.HMM([0.5, 0.5], np.full((2, 2), 0.5), START)])
@pytest.mark.parametrize("weight", [1.0, 3.0, 1e30])
def test_a_fit_reaches_the_mode_of_the_posterior(model, loop, weight):
    run = fitted(model, GammaPrior(), loop, weight)
    modes = [[(weight * x.sum() + SHAPE - 1) / (weight * len(x) + RATE)] for x in (LOW, HIGH)]
    assert run.stop_reason == "converged"
    assert_allclose(run.model.emission.rates, modes, rtol=1e-9)


def test_the_history_is_the_plain_likelihood_which_may_fall():
    run = fitted(bm.Mixture([0.5, 0.5], START), GammaPrior())
    assert run.history[1] < run.history[0]
    assert run.history[-1] == pytest.approx(bm.log_likelihood(run.model, np.append(LOW, HIGH)))


def test_a_penalty_that_is_not_that_of_the_statistics_is_noticed():
    class Mistaken(GammaPrior):
        def penalty(self, model):
            return 0.0

    assert fitted(bm.Mixture([0.5, 0.5], START), Mistaken()).stop_reason == "decreased"
