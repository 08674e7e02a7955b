"""Classes at one exact value, spikes on rounded data, collapses and twins. Any warning fails a test."""

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.em.rounding import rounding_in_groups, rounding_of
from tests.builders import normals, uniform_mixture


def pump(rng, share=0.3, n=500):
    """Give a flow that is exactly zero while the pump is off, and whether it is on."""
    is_on = np.arange(n) % 50 >= 50 * share
    return is_on * rng.normal(4, 1, n), is_on


def steps_of(*features):
    return rounding_of(np.column_stack(features), np.ones(len(features[0])))


def test_the_step_is_that_of_the_rounding_in_any_units(rng):
    amounts = np.maximum(rng.normal(1, 2, 400), 0).round(1)
    with_gaps = np.where(np.arange(400) % 7, amounts, np.nan)
    steps = steps_of(amounts, 1e-9 * amounts, 1.8 * amounts + 32, with_gaps, rng.normal(size=400), np.ones(400))
    assert_allclose(steps, [0.1, 1e-10, 0.18, 0.1, 0, 0])
    assert steps_of(rng.normal(size=400)) == ()


def test_groups_and_counted_rows_have_the_same_steps(rng):
    smooth = rng.normal(0, 2, 900).round()
    groups = [smooth, np.maximum(smooth, 0), pump(rng)[0], rng.normal(size=30), np.zeros(5), smooth[:20], smooth]
    expected = [(steps_of(values) or (0.0,))[0] for values in groups]
    assert expected[:2] == [2, 1]

    owners = np.repeat(np.arange(len(groups)), [len(values) for values in groups])
    assert_allclose(rounding_in_groups(np.concatenate([np.sort(values) for values in groups]), owners), expected)
    for values, step in zip(groups[:3], expected, strict=False):
        distinct, counts = np.unique(values, return_counts=True)
        assert_allclose(rounding_of(distinct[::-1, None], counts[::-1].astype(float)), [step])


@pytest.mark.parametrize("prior", ["weak", None])
@pytest.mark.parametrize("share", [0.04, 0.5, 0.9])
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_pump_that_is_off_has_a_class(rng, fit, share, prior):
    def table():
        flow, is_on = pump(rng, share)
        return np.column_stack([flow, rng.normal(size=len(flow))]), is_on

    result = fit(table()[0], 2, prior=prior)
    assert result.converged
    assert not result.collapsed

    later, is_on = table()
    scores = bm.score(result.model, later, outputs=["label", "p_value"])
    assert_array_equal(scores.label, is_on)
    assert np.median(scores.p_value[~is_on]) > 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"family": "student_t"},
        {"family": "gamma"},
        {"family": "von_mises"},
        {"covariance_type": "spherical"},
        {"standardize": True},
        {"reg_covar": 1e-6},
    ],
    ids=str,
)
def test_each_family_with_a_width_has_exact_classes(rng, options):
    flow, is_on = pump(rng)
    x = 0.5 + flow / 4
    assert_array_equal(bm.fit_mixture(x, 2, n_init=3, **options).model.predict(x), is_on)


def test_a_part_of_a_product_has_the_rounding_of_its_own_feature(rng):
    flow, is_on = pump(rng)
    table = pd.DataFrame({"alarms": rng.poisson(1 + 3 * is_on), "flow": flow.round(2)})
    model = bm.fit_mixture(table, 2, family={"alarms": "poisson", "flow": "gaussian"}, n_init=3).model
    assert model.emission.parts["flow"].covariances.min() == pytest.approx(0.01**2 / 12)


def test_the_likelihood_is_that_of_the_rounded_class(rng):
    flow, is_on = pump(rng)
    flow = flow.round(1)
    running = flow[is_on]
    densities = 0.3 * scipy.stats.norm.pdf(flow, 0, 0.1 / np.sqrt(12))
    densities += 0.7 * scipy.stats.norm.pdf(flow, running.mean(), running.std())
    assert bm.fit_mixture(flow, 2, prior=None).log_likelihood == pytest.approx(np.log(densities).sum(), abs=1e-3)


def test_a_stored_model_keeps_its_floor_and_a_hand_built_one_has_none(rng, tmp_path):
    fitted = bm.fit_mixture(pump(rng)[0].round(1), 2).model
    bm.save(fitted, tmp_path / "model.nc")
    later = pump(rng)[0].round(1)
    refined = bm.refine(bm.refine(bm.load(tmp_path / "model.nc"), later).model, later).model
    assert refined.emission.covariances.min() == pytest.approx(0.1**2 / 12)
    with pytest.warns(bm.BigmixWarning, match="Component 0 has collapsed"):
        bm.refine(uniform_mixture(normals(0, 4)), later)


@pytest.mark.parametrize("prior", ["weak", None])
@pytest.mark.parametrize("deviation", [0.8, 2])
def test_whole_numbers_give_no_spikes(rng, deviation, prior):
    x = (deviation * rng.normal(np.arange(3000) % 2 * 5)).round()
    selection = bm.select(x, range(1, 6), covariance_type="full", prior=prior)
    assert selection.best.model.n_components == 2


def test_a_flag_does_not_take_the_classes(rng):
    classes = np.arange(600) % 2
    x = np.column_stack([rng.normal(5 * classes), rng.random(600) < 0.4])
    assert (bm.fit_mixture(x, 2).model.predict(x) == classes).mean() > 0.95


def test_select_takes_the_best_where_a_sensor_saturates(rng):
    x = np.minimum(rng.normal(np.arange(900) % 2 * 70 + 25, 8).round(), 100)
    selection = bm.select(x, range(1, 6), covariance_type="full")
    assert selection.best.bic == selection["bic"].min()
    assert selection.best.model.emission.means.max() == pytest.approx(100, abs=0.05)


def test_a_collapse_is_reported_once_with_its_feature_and_a_remedy(rng):
    table = pd.DataFrame({"depth": rng.normal(np.arange(300) % 3 * 9), "site": 4.0})
    with pytest.warns(bm.BigmixWarning, match="Components 0, 1, 2 have collapsed: 'site'.*Leave that") as caught:
        assert bm.fit_mixture(table, 3).collapsed
    assert len(caught) == 1


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_twins_are_reported(fit):
    counts = np.random.default_rng(0).integers(20, 22, 100)  # They vary less than those of any one Poisson.
    with pytest.warns(bm.BigmixWarning, match="0 and 1 have the same distribution"):
        fit(counts, 2, family="poisson", n_init=2)


def test_a_table_of_counts_gives_the_classes_of_its_rows(rng):
    x = np.append(np.zeros(40), rng.normal(9, 2, 960).round())
    distinct, counts = np.unique(x, return_counts=True)
    counted = bm.fit_mixture(distinct, 2, sample_weight=counts, prior=None)
    assert counted.log_likelihood == pytest.approx(bm.fit_mixture(x, 2, prior=None).log_likelihood)
    assert counted.model.emission.covariances.min() == pytest.approx(1 / 12)


def test_a_heavy_row_is_no_class(rng):
    x = rng.normal(size=(200, 3))
    model = bm.fit_mixture(x, 3, sample_weight=rng.integers(500, 1500, 200), prior=None).model
    assert model.emission.covariances[:, 0, 0].min() > 1e-3


def idling_then_off(rng):
    """Give the readings of a pump that idles, and later ones at which it is off instead."""
    flow, is_on = pump(rng)
    return np.where(is_on, pump(rng)[0], rng.normal(0.2, 0.3, len(flow))), flow, is_on


@pytest.mark.parametrize("options", [{}, {"prior": None}, {"standardize": True}], ids=str)
@pytest.mark.parametrize("digits", [1, 12])
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_pump_that_is_newly_off_gets_its_class_in_a_refinement(rng, fit, digits, options):
    first, later, is_on = (values.round(digits) if values.dtype == float else values for values in idling_then_off(rng))
    refined = bm.refine(fit(first, 2, **options).model, later)
    assert not refined.collapsed
    assert_array_equal(refined.model.predict(later), is_on)
    assert refined.model.schema.rounding == pytest.approx(fit(later, 2, **options).model.schema.rounding, rel=0.2)


def test_a_group_that_is_newly_off_gets_its_class_in_a_refinement(rng):
    first, later, _ = idling_then_off(rng)
    sites = np.repeat(["a", "b"], len(first))
    models = bm.fit_mixture(pd.DataFrame({"site": sites, "flow": np.tile(first, 2)}), 2, by="site").model
    refined = bm.refine(models, pd.DataFrame({"site": sites, "flow": np.append(first, later.round(1))})).model
    assert refined.sel(site="b").emission.covariances.min() == pytest.approx(0.1**2 / 12)


def test_a_model_of_plain_em_gets_no_new_floor(rng):
    first, later, _ = idling_then_off(rng)
    with pytest.warns(bm.BigmixWarning, match="Component 0 has collapsed"):
        bm.refine(bm.refine(uniform_mixture(normals(0, 4)), first).model, later)
