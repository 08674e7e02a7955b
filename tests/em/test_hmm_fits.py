import dask
import numpy as np
import pytest
import xarray as xr
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import COVARIANCE_TYPES, blocks_of, random_gaussian, random_hmm, with_zeros
from tests.oracles import full_covariances
from tests.real_cases import HMM_CASES, hmm_case


def peer_and_emission(rng, family):
    options = {"n_components": 3, "n_iter": 4, "tol": -np.inf, "init_params": ""}
    if family == "poisson":
        emission, peer = bm.Poisson(rng.uniform(1, 9, (3, 2))), hmm.PoissonHMM(**options)
        peer.lambdas_ = emission.rates.copy()
        return peer, emission, {"rates": "lambdas_"}
    if family == "categorical":
        emission, peer = bm.Categorical(with_zeros(rng, (3, 5), 0)), hmm.CategoricalHMM(**options)
        peer.emissionprob_ = emission.probabilities.copy()
        return peer, emission, {"probabilities": "emissionprob_"}
    emission, peer = (
        random_gaussian(rng, 3, 2, family),
        hmm.GaussianHMM(covariance_type=family, covars_prior=0, **options),
    )
    peer.means_, peer.covars_ = emission.means.copy(), emission.covariances.copy()
    return peer, emission, {"means": "means_"}


@pytest.mark.parametrize("method", ["scaled", "log"])
@pytest.mark.parametrize("family", [*COVARIANCE_TYPES, "poisson", "categorical"])
def test_baum_welch_steps_are_those_of_hmmlearn(rng, family, method):
    peer, emission, names = peer_and_emission(rng, family)
    model, lengths = random_hmm(rng, emission), [1, 300, 40, 159]
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition.copy()
    x = bm.sample(model, 500)["value"].values
    x = x if family in COVARIANCE_TYPES else x.astype(int)
    table = xr.Dataset({"x": (("row", "feature"), x), "id": ("row", np.repeat(range(4), lengths))})
    fit = bm.refine(model, table, sequence="id", max_iter=4, tol=0, reg_covar=0, method=method)
    peer.fit(x, lengths)
    assert_allclose(fit.model.initial, peer.startprob_, atol=1e-8)
    assert_allclose(fit.model.transition, peer.transmat_, atol=1e-8)
    for ours, theirs in names.items():
        assert_allclose(getattr(fit.model.emission, ours), getattr(peer, theirs), atol=1e-8)
    if family in COVARIANCE_TYPES:
        assert_allclose(full_covariances(fit.model.emission), peer.covars_[:: len(peer.covars_) // 3], atol=1e-8)
    assert fit.log_likelihood == pytest.approx(peer.score(x, lengths), abs=1e-8)
    assert_array_equal(bm.score(fit.model, table).label, peer.predict(x, lengths))


@pytest.mark.slow
@pytest.mark.parametrize("in_chunks", [False, True])
@pytest.mark.parametrize("case", HMM_CASES)
def test_published_and_best_found_values(real_data, case, in_chunks):
    data, k, options, best = hmm_case(real_data, case)
    fit = bm.fit_hmm(data, k, tol=1e-11, reg_covar=0, prior=None, max_iter=2000, **options)
    if in_chunks:
        dim = "time" if "time" in data.dims else "row"
        data = data.chunk({dim: data.sizes[dim] // 9})
        with blocks_of(data.nbytes), dask.config.set(scheduler="synchronous"):
            fit = bm.fit_hmm(data, k, tol=1e-11, reg_covar=0, prior=None, max_iter=2000, **options)
    assert fit.log_likelihood == pytest.approx(best, abs=1e-3 if case == "sst" else 1e-5)
    if case == "nile":
        assert list(np.flatnonzero(np.diff(bm.score(fit.model, data).label)) + 1872) == [1899]
