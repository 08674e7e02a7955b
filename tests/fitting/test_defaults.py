"""What a fit with no options finds, and the options that steer it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bigmix as bm
from tests.builders import (
    blocks_of,
    counted,
    draw,
    normals,
    random_gaussian,
    random_mixture,
    sticky_hmm,
    uniform_mixture,
)
from tests.real_cases import HMM_CASES, MIXTURE_CASES, read


@pytest.mark.parametrize("case", [*MIXTURE_CASES, *HMM_CASES])
def test_the_best_known_value_is_found(real_data, case):
    file, k, options, best = {**MIXTURE_CASES, **HMM_CASES}[case]
    fit = (bm.fit_hmm if case in HMM_CASES else bm.fit_mixture)(read(real_data / file), k, seed=7, **options)
    assert fit.log_likelihood > best - 0.05
    assert fit.converged


def test_bic_picks_the_published_model_of_old_faithful(real_data, summary):
    chosen = summary("select -k 1-6 -o best.nc", real_data / "faithful.csv")
    assert (chosen["n_components"], chosen["covariance_type"], len(chosen["candidates"])) == (3, "tied", 24)
    assert bm.load("best.nc").emission.covariance_type == "tied"


def test_the_geyser_durations_collapse_is_reported(real_data):
    with pytest.warns(bm.BigmixWarning, match="collapsed"):
        bm.fit_mixture(read(real_data / "geyser.csv").duration, 4)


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


@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
def test_a_rare_distant_cluster_in_sorted_data_is_found(rng, kind):
    x = np.concatenate([rng.normal(mean, size=(n, 2)) for mean, n in ((0, 200_000), (30, 20), (3, 200_000))])
    fit = (bm.fit_hmm if kind is sticky_hmm else bm.fit_mixture)(x, 3)
    assert_allclose(fit.model.emission.means[:, 0], [0, 3, 30], atol=0.6)
    assert fit.n_passes <= 8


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


def test_candidates_share_their_reads(rng, tmp_path):
    data, reads = counted(
        draw(random_mixture(rng, 3, 2, "diag", 4), 3000).chunk(observation=1000).to_dataset(), tmp_path / "in"
    )
    with blocks_of(10_000):
        selection = bm.select(data, range(1, 6), covariance_type=["diag", "full"])
    assert max(reads.values()) == selection["n_passes"].max()
    assert selection.best.model is selection["model"].sel(n_components=3, covariance_type="diag").item()


@pytest.mark.parametrize("kind", ["mixture", "hmm"])
def test_held_out_likelihood(kind):
    data, other = (draw(sticky_hmm(normals(0, 5)), {"cell": 20, "time": 30}, seed) for seed in (0, 1))
    options = {"kind": kind, "covariance_type": "diag", "criterion": "held_out"}
    by_share = bm.select(data.chunk(cell=7), [1, 2], **options)
    assert by_share.best.model.n_components == 2
    assert by_share.best.log_likelihood + by_share["held_out"].max() == pytest.approx(
        bm.log_likelihood(by_share.best.model, data)
    )
    given = bm.select(data, [1, 2], held_out=other, **options)
    assert given["held_out"].max() == pytest.approx(bm.log_likelihood(given.best.model, other))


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


def test_pca_by_variable_equals_scikit_learn_before_the_fit(rng, tmp_path):
    values = {
        name: draw(uniform_mixture(random_gaussian(rng, 2, 6)), 500).values * 10**i + 1e4 for i, name in enumerate("ts")
    }
    data = xr.Dataset({name: (("cast", "depth"), x) for name, x in values.items()})
    with blocks_of(20_000):
        fit = bm.fit_mixture(data.chunk(cast=150), 2, feature_dim="depth", standardize=True, pca={"t": 3, "s": 2})
    steps = [make_pipeline(StandardScaler(), PCA(n)).fit(x) for n, x in zip((3, 2), values.values(), strict=True)]
    reduced = np.hstack([step.transform(x) for step, x in zip(steps, values.values(), strict=True)])
    inner = bm.Mixture(fit.model.weights, fit.model.emission.reduced)
    bm.save(fit, tmp_path / "model.nc")
    assert_allclose(bm.score(bm.load(tmp_path / "model.nc"), data).log_density, bm.score(inner, reduced).log_density)
    assert_allclose(fit.model.emission.expected_values[:, :6], steps[0].inverse_transform(inner.emission.means[:, :3]))
    data["t"][:50, 4:] = data["s"][40:60] = np.nan
    assert bm.score(fit.model, data).log_density.notnull().all()


def test_standardising_moves_the_density_by_the_scales(rng):
    table = pd.DataFrame(draw(random_mixture(rng, 2, 2, spread=5), 400).values * [1, 1e3]).mask(
        rng.random((400, 2)) < 0.1
    )
    shift = (np.log(table.std(ddof=0)) * table.count()).sum()
    assert bm.fit_mixture(table, 2, standardize=True).log_likelihood - shift == pytest.approx(
        bm.fit_mixture(table, 2).log_likelihood
    )
