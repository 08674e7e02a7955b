"""`p_value` is that of the prediction: against enumeration, quadrature and closed forms."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bigmix as bm
from benchmarks.p_values import CASES, model_of, rates
from bigmix.emissions import Emission, Tile
from bigmix.emissions.base import tails
from bigmix.emissions.base.levels import tails_at
from tests.builders import normals


def p_values(model, x, **keywords):
    return bm.score(model, x, outputs="p_value", **keywords).p_value.values


def alone(emission):
    return bm.Mixture([1], emission)


def by_definition(weights, densities, masses, at):
    """Sum the definition over some outcomes. `densities` and `masses` are (components, outcomes)."""
    joint = np.array(weights)[:, None] * densities
    weighted = np.array(weights)[:, None] * masses
    return [weighted[joint <= highest * (1 + 1e-9)].sum() for highest in joint.max(axis=0)[at]]


def on_a_line(low, high, *distributions):
    x = np.linspace(low, high, 400_001)
    densities = np.array([distribution.pdf(x) for distribution in distributions])
    return x[:, None], densities, densities * (x[1] - x[0])


def on_counts(n_features, most, *distributions):
    x = np.array(list(itertools.product(range(most + 1), repeat=n_features)), float)
    masses = np.array([distribution.pmf(x).prod(axis=1) for distribution in distributions])
    return x, masses, masses


class _Parts:
    def __init__(self, weights, means, deviations):
        self.pdf = lambda x: stats.norm.pdf(x[:, None], means, deviations) @ weights


FAMILIES = {
    "gaussian": (
        bm.Gaussian([[0], [2]], [1, 9], "spherical"),
        lambda: on_a_line(-40, 40, stats.norm(0, 1), stats.norm(2, 3)),
    ),
    "student_t": (
        bm.StudentT([[0], [2]], [1, 4], [12, np.inf], "spherical"),
        lambda: on_a_line(-90, 90, stats.t(12), stats.norm(2, 2)),
    ),
    "gamma": (
        bm.Gamma([[2], [9]], [[1], [3]]),
        lambda: on_a_line(0, 90, stats.gamma(4, scale=0.5), stats.gamma(9)),
    ),
    "von_mises": (
        bm.VonMises([[0], [1]], [[20], [0.5]]),
        lambda: on_a_line(-np.pi, np.pi, stats.vonmises(20), stats.vonmises(0.5, 1)),
    ),
    "gaussian_mixture": (
        bm.GaussianMixture([[0.3, 0.7], [0.5, 0.5]], [[[0], [2]], [[5], [5]]], [[1, 2], [0.1, 6]], "spherical"),
        lambda: on_a_line(-30, 40, _Parts([0.3, 0.7], [0, 2], [1, 2**0.5]), _Parts([0.5, 0.5], 5, np.sqrt([0.1, 6]))),
    ),
    "poisson": (bm.Poisson([[1, 3], [9, 4]]), lambda: on_counts(2, 100, stats.poisson([1, 3]), stats.poisson([9, 4]))),
    "bernoulli": (
        bm.Bernoulli([[0.01, 0.1, 1e-30], [0.5, 0.6, 0.4]]),
        lambda: on_counts(3, 1, stats.bernoulli([0.01, 0.1, 1e-30]), stats.bernoulli([0.5, 0.6, 0.4])),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_follows_its_definition(family):
    emission, outcomes = FAMILIES[family]
    x, densities, masses = outcomes()
    # The outcomes reach far enough to hold the whole tail of each one that is tried.
    highest = densities.max(axis=0)
    least = 1e-12 if family == "student_t" else 1e-25
    likely = np.flatnonzero(highest > least)
    at = likely[np.linspace(0.02 * len(likely), 0.9 * len(likely), 15).astype(int)]
    expected = by_definition([0.97, 0.03], densities, masses, at)
    rtol = 0.05 if family == "gaussian_mixture" else 5e-3
    assert_allclose(p_values(bm.Mixture([0.97, 0.03], emission), x[at]), expected, rtol=rtol)


def test_a_surprising_class_is_surprising():
    chain = bm.HMM([1, 0], [[1 - 1e-7, 1e-7], [0.5, 0.5]], normals(0, 50))
    expected = 1e-7 + stats.chi2.sf(2 * np.log(1e7), 1)
    assert_allclose(p_values(chain, np.array([0.0, 50]))[1], expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("n_features", [1, 2, 7, 40, 99])
def test_gaussian_tails_however_the_family_is_written(n_features):
    expected = 10.0 ** -np.array([0.3, 3, 8, 12, 30, 70, 150])
    x = np.sqrt(stats.chi2.isf(expected, n_features) / n_features)[:, None] * np.ones(n_features)
    gaussian = bm.Gaussian(np.zeros((1, n_features)), [1], "spherical")
    twins = bm.GaussianMixture([[0.2, 0.8]], np.zeros((1, 2, n_features)), [[1, 1]], "spherical")
    product = bm.Product({f"x{i}": normals(0) for i in range(n_features)})
    assert_allclose(p_values(alone(gaussian), x), expected, rtol=1e-9)
    assert_allclose(p_values(alone(twins), x), expected, rtol=0.05)
    assert_allclose(p_values(alone(product), pd.DataFrame(x, columns=list(product.parts))), expected, rtol=0.2)


def test_far_tails_of_other_sums():
    expected = 10.0 ** -np.array([2, 12, 40, 100])
    amounts = stats.gamma.isf(expected, 12)[:, None] * np.ones(12) / 12
    assert_allclose(p_values(alone(bm.Gamma(np.ones((1, 12)), np.ones((1, 12)))), amounts), expected, rtol=0.05)

    # Equal probabilities tie, and nearly equal ones are too many to list.
    n_ones = np.array([20, 45, 90])
    x = (np.arange(300) < n_ones[:, None]).astype(float)
    for spread, rtol in ((0, 1e-6), (1e-4, 0.2)):
        flags = bm.Bernoulli(0.05 * (1 + spread * np.linspace(1, -1, 300)[None]))
        assert_allclose(p_values(alone(flags), x), stats.binom.sf(n_ones - 1, 300, 0.05), rtol=rtol)


@pytest.mark.parametrize("n_features", [1, 2])
def test_zeros_do_not_make_it_depend_on_units(n_features):
    x = np.array([[0, 1], [0.1, 0], [3, 9], [0, 0], [150, np.nan]])[:, :n_features]
    means = np.array([[2.0, 1], [9, 5]])[:, :n_features]
    zeros = np.array([[0.7, 0.2], [0.1, 0.01]])[:, :n_features]
    in_units = [
        p_values(bm.Mixture([0.6, 0.4], bm.Gamma(means * unit, 0.7 * means * unit, zeros)), x * unit)
        for unit in (1, 1e-6, 1e6)
    ]
    assert_allclose(in_units[1:], [in_units[0]] * 2, rtol=1e-3)
    assert in_units[0][-1] < 1e-10 < 0.3 < in_units[0][0]


def test_the_values_of_a_flat_density_all_tie():
    assert_allclose(p_values(alone(bm.VonMises([[0, 0]], [[0, 0]])), np.array([[0.0, 1], [2, np.nan]])), 1)


def test_a_rare_zero_is_rare():
    assert 1e-8 <= p_values(alone(bm.Gamma([[5e3]], [[2e3]], [[1e-8]])), np.zeros(1))[0] < 3e-8


def test_each_pattern_of_gaps_is_worked_out_once(rng, monkeypatch):
    numbers = []
    tabulate = tails.tail_table
    monkeypatch.setattr(tails, "tail_table", lambda terms, number: numbers.append(number) or tabulate(terms, number))
    model = bm.Mixture([0.5, 0.5], bm.Bernoulli(rng.uniform(0.3, 0.7, (2, 7))))
    p_values(model, np.where(rng.random((30_000, 7)) < 0.5, np.nan, 1.0))
    assert numbers == [0] * 2 * 127


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_group_has_those_of_its_own_model(rng, family):
    table = pd.DataFrame({"id": np.repeat([0, 1], 100), "x": rng.poisson(rng.choice([5, 30], 200)) + 1.0})
    models = bm.fit_mixture(table, 2, family=family, by="id", n_init=1).model
    expected = [p_values(models.sel(id=group), rows[["x"]]) for group, rows in table.groupby("id")]
    assert_allclose(p_values(models, table), np.concatenate(expected), rtol=1e-6)


def test_principal_components_with_gaps_in_a_product(rng):
    profiles = rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 6)) + 0.01 * rng.normal(size=(3000, 6))
    data = pd.DataFrame({"n": rng.poisson(30, 3000)}).rename_axis("row").to_xarray()
    data["profile"] = ("row", "depth"), profiles
    family = {"n": "poisson", "profile": "gaussian"}
    model = bm.fit_mixture(data, 1, family=family, feature_dim="depth", pca={"profile": 2}).model
    data["profile"][::2, 1:] = np.nan
    assert stats.kstest(p_values(model, data), "uniform").pvalue > 0.001


class Sphere(Emission):
    """Standard normal features about each centre, in a family that only gives its density and draws."""

    argument_names = ("centres",)

    def __init__(self, centres):
        self.centres = np.array(centres, float)

    @property
    def expected_values(self):
        return self.centres

    def log_density(self, tile, out):
        out[...] = stats.norm.logpdf(tile.values, self.centres[..., None]).sum(axis=1)

    def draw(self, labels, rng):
        return rng.normal(self.centres[labels])

    empty_statistics = accumulate = updated = None


class SphereWithTails(Sphere):
    def tail_probabilities(self, tile):
        return stats.chi2.sf(((tile.values - self.centres[..., None]) ** 2).sum(axis=1), self.n_features)


class SphereWithColumn(SphereWithTails):
    side_columns = ("one that is never read",)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "rtol"), [(Sphere, 0.6), (SphereWithTails, 0.4), (SphereWithColumn, 0.4)])
def test_families_that_know_less_of_their_tails(family, rtol):
    emission = family([np.zeros(20), np.full(20, 30)])
    radii = np.sqrt(stats.chi2.isf(np.repeat([0.3, 1e-3, 1e-12, 1e-12], 16), 20))
    tile = Tile(np.eye(20)[:, :1] * radii, np.arange(64))
    own = stats.norm.logpdf(tile.values).sum(axis=0)
    expected = stats.chi2.sf(radii**2 + [[0], [1]], 20)
    assert_allclose(tails_at(emission, tile, own - [[0], [0.5]]), expected, rtol=rtol)


@pytest.mark.parametrize("kind", ["mixture", "hmm"])
@pytest.mark.parametrize("name", ["gaussian, 4 features with gaps", "two regimes of volatility", "product"])
def test_small_p_values_are_as_rare_as_they_say(name, kind):
    case = CASES[name]
    # The error of the rate at 0.01 is 3% of it.
    at_one_in_hundred, _ = rates(case, model_of(case, kind), 100_000)
    assert case.least_rate <= at_one_in_hundred <= 1.1
