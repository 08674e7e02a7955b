"""A mixture with a last component that is uniform on the box of the data."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bigmix as bm
from tests.builders import blocks_of

CENTRES = np.array([[-5.0, 0.0], [5.0, 3.0]])


def cluttered(n_each, n_noise, seed=0):
    rng = np.random.default_rng(seed)
    return np.vstack([CENTRES.repeat(n_each, 0) + rng.normal(size=(2 * n_each, 2)), rng.uniform(-20, 20, (n_noise, 2))])


@pytest.fixture(scope="module")
def x():
    return cluttered(200, 150)


@pytest.fixture(scope="module")
def fit(x):
    return bm.fit_mixture(x, 2, noise=True, prior=None, tol=1e-10)


def joint_densities(model, points, x):
    """Give the weighted density of each component, by SciPy."""
    found = model.to_dataset()
    clusters = [stats.multivariate_normal(*each) for each in zip(found.means, found.covariances, strict=True)]
    noise = stats.uniform(x.min(axis=0), np.ptp(x, axis=0)).pdf(points).prod(axis=1)
    return model.weights[:, None] * np.array([*(cluster.pdf(points) for cluster in clusters), noise])


def test_it_is_a_fixed_point_of_textbook_em(fit, x):
    joint = joint_densities(fit.model, x, x)
    responsibilities = joint / joint.sum(axis=0)
    means = responsibilities[:2] @ x / responsibilities[:2].sum(axis=1, keepdims=True)
    assert fit.log_likelihood == pytest.approx(np.log(joint.sum(axis=0)).sum())
    assert_allclose(fit.model.weights, responsibilities.mean(axis=1), atol=1e-5)
    assert_allclose(fit.model.to_dataset().means, means, atol=1e-4)
    assert_allclose(means, CENTRES, atol=0.25)
    assert fit.n_parameters == 2 + 2 * 5
    assert bm.refine(fit.model, x).log_likelihood == pytest.approx(fit.log_likelihood)
    assert "noise as component 2" in repr(fit.model)


def test_rows_outside_the_box_and_gaps(fit, x):
    points = np.array([[18.0, -18.0], [25.0, 0.0], [np.nan, 15.0]])
    scores = bm.score(fit.model, points, outputs=["label", "log_density"])
    assert_array_equal(scores.label, [2, 1, 2])
    assert_allclose(scores.log_density[:2], np.log(joint_densities(fit.model, points[:2], x).sum(axis=0)))
    assert scores.log_density[2] == pytest.approx(np.log(fit.model.weights[2] / np.ptp(x[:, 1])))
    assert bm.impute(fit.model, points)[2, 0] == pytest.approx((x[:, 0].min() + x[:, 0].max()) / 2)


def test_draws_and_their_p_values(fit, x):
    drawn = bm.sample(fit.model, 4000, seed=1).compute()
    values = drawn["value"].values
    noise = values[drawn.true_label.values == 2]
    assert stats.kstest(noise[:, 0], stats.uniform(x[:, 0].min(), np.ptp(x[:, 0])).cdf).pvalue > 0.01

    points = np.array([[-5.0, 1.5], [15.0, 15.0], [30.0, 30.0]])
    levels = joint_densities(fit.model, np.vstack([points, values]), x).sum(axis=0)
    expected = (levels[3:] <= 1.001 * levels[:3, None]).mean(axis=1)
    assert_allclose(bm.score(fit.model, points, outputs="p_value").p_value, expected, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"pca": 2},
        {"family": "student_t", "n_init": 1},
        {"family": "gaussian_mixture", "n_init": 1},
    ],
    ids=str,
)
def test_other_forms_and_their_files(x, options, tmp_path):
    model = bm.fit_mixture(x, 2, noise=True, **options).model
    assert (model.predict(x) == np.repeat([0, 1, 2], [200, 200, 150])).mean() > 0.9
    bm.save(model, tmp_path / "model.nc")
    assert_array_equal(bm.load(tmp_path / "model.nc").score_samples(x), model.score_samples(x))


def test_the_noise_of_counts_has_a_mass_on_each(rng):
    counts = np.append(rng.poisson(20, 300), rng.integers(0, 100, 100))
    model = bm.fit_mixture(counts, 1, family="poisson", noise=True).model
    assert np.exp(model.score_samples(np.arange(200))).sum() == pytest.approx(1)
    assert model.weights[1] == pytest.approx(0.25, abs=0.05)


@pytest.mark.slow
def test_mostly_noise_out_of_core():
    many = cluttered(3000, 24_000)
    with blocks_of(500_000):
        found = bm.fit_mixture(da.from_array(many, (7000, 2)), 2, noise=True).model.to_dataset()
    assert_allclose(found.weights, [0.1, 0.1, 0.8], atol=0.01)
    assert_array_equal([found.noise_low, found.noise_high], [many.min(axis=0), many.max(axis=0)])


@pytest.mark.slow
def test_select_labels_and_align_to(fit, x):
    selection = bm.select(x, [1, 2, 3], covariance_type="full", noise=True)
    assert selection.summary()["n_components"] == 2

    labels = np.full(len(x), -1)
    labels[[0, 1, 200, 201]] = [1, 1, 0, 0]
    swapped = bm.fit_mixture(x, 2, noise=True, labels=labels).model
    aligned = bm.fit_mixture(x, 2, noise=True, align_to=swapped).model
    assert_allclose(aligned.to_dataset().means, CENTRES[::-1], atol=0.25)


@pytest.mark.slow
def test_groups(x):
    table = pd.DataFrame(x, columns=["a", "b"]).assign(host=np.arange(len(x)) % 2)
    models = bm.fit_mixture(table, 2, noise=True, by="host").model
    assert_allclose(models.to_dataset().means, [CENTRES, CENTRES], atol=0.35)
    assert (np.asarray(models.predict(table))[400:] == 2).mean() > 0.85


def test_data_without_noise_gives_no_warning():
    assert bm.fit_mixture(cluttered(100, 0), 2, noise=True).model.weights[2] < 0.03


def test_what_has_no_meaning_is_refused(x):
    with pytest.raises(bm.BigmixError, match="noise cannot be used with an HMM"):
        bm.fit_hmm(x, 2, noise=True)
    for family in ("bernoulli", "categorical", "von_mises"):
        with pytest.raises(bm.BigmixError, match=f"noise cannot be used with the family '{family}'"):
            bm.fit_mixture(x > 0, 2, noise=True, family=family)
    with pytest.raises(bm.BigmixError, match="no volume"):
        bm.fit_mixture(x * [1, 0], 2, noise=True)
