import multiprocessing
import subprocess
import sys

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import draw, random_gaussian, random_mixture, sticky_hmm, two_components, two_states

METHODS = {"predict": "label", "predict_proba": "responsibility", "score_samples": "log_density"}


def no_dask():
    return dask.config.set(scheduler=lambda *_, **__: pytest.fail("Dask's scheduler was used."))


def test_the_peers_agree(rng):
    mixture, hmm = random_mixture(rng, 3, 2), sticky_hmm(random_gaussian(rng, 3, 2))
    x = draw(hmm, 200).values
    with no_dask():
        for method in METHODS:
            assert_allclose(getattr(mixture, method)(x), getattr(bm.to_sklearn(mixture), method)(x), atol=1e-11)
        assert_array_equal(hmm.predict(x), bm.to_hmmlearn(hmm).predict(x))
        assert_allclose(hmm.predict_proba(x), bm.to_hmmlearn(hmm).predict_proba(x), atol=1e-11)
        assert hmm.score_samples(x).sum() == pytest.approx(bm.to_hmmlearn(hmm).score(x))


@pytest.mark.parametrize("model", [two_components(), two_states()])
def test_every_layout_gives_what_score_does(rng, model):
    x = np.where(rng.random((3, 20, 1)) < 0.2, np.nan, rng.normal(1, 2, (3, 20, 1)))
    table = pd.DataFrame({"x": x.ravel(), "id": np.repeat(list("abc"), 20), "t": np.tile(np.arange(20), 3)})
    cube = xr.DataArray(x[..., 0].T, dims=("time", "cell"))
    cases = [
        *(
            (each, {})
            for each in (x, x[0], x[0, :, 0], x[:0], x.astype("f4"), x[:, ::-1], [[1], [2]], cube, cube.chunk())
        ),
        ([x[0], x[1, :5]], {}),
        (table.sample(50, random_state=0), {"sequence": "id", "time": "t", "step": 1}),
    ]
    for data, layout in cases:
        for method, output in METHODS.items():
            expected = bm.score(model, data, **layout)[output].values
            assert_allclose(getattr(model, method)(data, **layout), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize(
    "steps", [[0, 3, 3], [3, 0, 0], [np.nan] * 2, [np.nan, 0, np.nan, 3, np.nan], [0, 3, 0, 3], [0]]
)
def test_a_short_path_with_gaps_or_no_likelihood_is_that_of_score(steps):
    model = bm.HMM([1, 0], [[0.5, 0.5], [0, 1]], bm.Poisson([[0.0], [3.0]]))
    x = np.array(steps, float)[:, None]
    assert_array_equal(model.predict(x), bm.score(model, x, outputs="label").label, strict=True)


@pytest.mark.slow
def test_a_fit_in_memory_imports_neither_zarr_nor_a_cluster():
    program = "import sys, bigmix; bigmix.fit_mixture([0.0, 1, 2, 7, 8, 9], 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"xarray", "zarr", "distributed"}.intersection(modules) == {"xarray"}


def test_categories_and_bad_input():
    model = bm.Mixture([0.5, 0.5], bm.Categorical([[0.9, 0.1], [0.2, 0.8]], [5, 7]))
    assert model.predict(np.array([[7.0], [5.0], [np.nan]])).tolist() == [1, 0, -1]
    with pytest.raises(bm.BigmixError, match="observation=1.*infinite"):
        two_components().predict(np.array([[0.0], [np.inf]]))
    with pytest.raises(bm.BigmixError, match="1 features"):
        two_states().predict(np.zeros((4, 2)))
    with pytest.raises(TypeError, match="colour"):
        two_states().predict(np.zeros((4, 1)), colour=1)


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_small_fit_uses_no_scheduler_and_one_start_if_asked(fit):
    x = draw(two_states(), 300).values
    with no_dask():
        assert fit(x, 2, n_init=1).log_likelihood == pytest.approx(fit(x, 2, n_init=5).log_likelihood, abs=0.01)
    with pytest.raises(bm.BigmixError, match="n_init"):
        fit(x, 2, n_init=0)


def test_more_starts_find_what_one_misses(rng):
    x = np.concatenate([rng.normal([0, y], [30, 0.3], (60, 2)) @ [[1, 1], [1, -1]] for y in range(0, 12, 3)])
    one, many = (
        [bm.fit_mixture(x, 4, covariance_type="tied", n_init=n, seed=s).log_likelihood for s in range(8)]
        for n in (1, 36)
    )
    assert min(one) < min(many) - 1


def work(x):
    with dask.config.set({"bigmix.block-size": len(x) * 4}):
        in_blocks = bm.fit_hmm(x, 2).log_likelihood
    return in_blocks, bm.fit_mixture(x, 2).model.predict(x).sum()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_in_a_forked_pool_after_the_parent_has_fitted():
    x = draw(two_states(), 600).values
    expected = work(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work, (x,)).get(60) == expected


@pytest.mark.parametrize("code", ["import bigmix", "import bigmix.cli.main"])
def test_importing_loads_nothing_heavy(code):
    program = f"{code}; import sys; print(*{{'numpy', 'dask', 'xarray', 'numba', 'zarr'}} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout.strip() == b""


@pytest.mark.slow
def test_subpackages_are_attributes_but_a_star_import_needs_no_optional_package():
    program = (
        "import sys, bigmix; from bigmix import *; assert 'sklearn' not in sys.modules; "
        "bigmix.plot.components, bigmix.sklearn.GaussianMixture, bigmix.emissions.Gaussian, bigmix.models.HMM"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
