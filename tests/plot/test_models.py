import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bigmix as bm
from bigmix import plot
from bigmix.emissions import Projected
from bigmix.plot.thinning import SAMPLE_SIZE
from tests.builders import COVARIANCE_TYPES, counted, draw, normals, random_mixture, uniform_mixture


@pytest.mark.slow
def test_importing_bigmix_leaves_matplotlib_alone():
    code = "import sys, bigmix.plot, bigmix.cli.main; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_colour_depends_on_the_number_alone():
    many = plot.colours(200)
    assert len(np.unique((many * 255).round(), axis=0)) == 200
    np.testing.assert_array_equal(plot.colours(12), many[:12])


def test_convergence_and_selection_draw_their_figures(ax):
    data = draw(uniform_mixture(normals(0, 8)), 200)
    chosen = bm.select(data, [2, 1], covariance_type="diag")
    assert plot.selection(chosen, ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), chosen["bic"].values[::-1, 0])
    assert ax.lines[-1].get_xydata().tolist() == [[2, chosen.best.bic]]
    plot.convergence(chosen.best, ax)
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), chosen.best.history["log_likelihood"])


def test_transitions_run_from_rows_to_columns(ax):
    plot.transitions(bm.HMM([1, 0], [[0.75, 0.25], [0, 1]], normals(0, 1)), ax)
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "0.250"
    with pytest.raises(bm.BigmixError, match="Only an HMM"):
        plot.transitions(uniform_mixture(normals(0, 1)), ax)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_ellipses_hold_95_percent(ax, rng, covariance_type):
    model = random_mixture(rng, 12, 3, covariance_type)
    plot.components(model, features=[2, 0], ax=ax)
    points = model.emission.draw(np.full(20_000, 11), rng)[:, [2, 0]]
    assert ax.patches[11].get_path().contains_points(points).mean() == pytest.approx(0.95, abs=0.006)
    np.testing.assert_allclose(ax.patches[11].get_edgecolor()[:3], plot.colours(12)[11])


def test_the_sample_is_bounded_and_reads_few_chunks(ax, rng, tmp_path):
    values = rng.normal(size=(50_000, 2))
    data, reads = counted(xr.Dataset({"v": (("row", "feature"), values)}).chunk(row=500), tmp_path / "in.zarr")
    plot.components(random_mixture(rng, 2, 2), data, ax=ax)
    points = np.asarray(ax.collections[0].get_offsets())
    assert len(points) == SAMPLE_SIZE
    assert set(map(tuple, points)) <= set(map(tuple, values))
    assert reads.total() == 32


def test_densities_of_a_gaussian_mixture_inside_a_product(ax):
    parts = bm.GaussianMixture([[0.3, 0.7]] * 2, [[[0], [3]], [[5], [9]]], [[1, 4], [1, 1]], "spherical")
    model = bm.Mixture([0.4, 0.6], bm.Product({"n": bm.Poisson([[1], [2]]), r"$\bad$": parts}))
    plot.components(model, pd.DataFrame({"n": [1, 2], r"$\bad$": [0.5, np.nan]}), features=r"$\bad$", ax=ax)
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, 0.4 * (0.3 * stats.norm.pdf(x) + 0.7 * stats.norm.pdf(x, 3, 2)))
    assert ax.get_xlabel() == r"\$\bad\$"


def test_bars_of_counts_and_categories(ax):
    kinds = bm.Categorical([[0.2, 0.8], [1, 0]], ["a", "b"])
    model = bm.Mixture([0.25, 0.75], bm.Product({"n": bm.Poisson([[0], [4]]), "kind": kinds}))
    plot.components(model, features="n", ax=ax)
    for bars, weight, rate in zip(ax.containers, model.weights, (0, 4), strict=True):
        np.testing.assert_allclose(bars.datavalues, weight * stats.poisson.pmf(range(len(bars)), rate), atol=1e-15)
    ax.clear()
    plot.components(model, features="kind", ax=ax)
    assert [bars.datavalues.tolist() for bars in ax.containers] == [[0.2, 0.8], [1, 0]]
    assert [text.get_text() for text in ax.get_xticklabels()] == ["a", "b"]
    for features, message in ((["n", "kind"], "drawn alone"), ("other", "no feature 'other'")):
        with pytest.raises(bm.BigmixError, match=message):
            plot.components(model, features=features, ax=ax)


def test_profiles_are_in_original_units(ax):
    emission = Projected(normals(-1, 1, variance=4), [20, 10, 5], [2, 5, 1], [0.6, 0.8, 0], [1, 0.1], [(3, 1)])
    depth = xr.Variable("depth", [0.0, 50, 200], {"units": "m"})
    data = xr.DataArray(np.ones((2, 3)), {"depth": depth}, ("cast", "depth"), "temp", {"units": "K"})
    plot.components(uniform_mixture(emission), data, feature_dim="depth", ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[21.2, 0], [14, 50], [5, 200]])
    band = ax.collections[1].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 1] == 50, 0]), [6, 22])
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.yaxis_inverted()) == ("temp (K)", "depth (m)", True)


def test_the_outline_of_amounts_holds_95_percent_and_stays_above_zero(ax, rng):
    model = bm.Mixture([1.0], bm.Gamma([[1.0, 5.0]], [[1.2, 4.0]]))
    plot.components(model, ax=ax)
    outline = ax.patches[0].get_path()
    draws = rng.gamma([(1 / 1.2) ** 2, (5 / 4) ** 2], [1.2**2, 16 / 5], (20_000, 2))
    assert outline.vertices.min() >= 0
    assert outline.contains_points(draws).mean() == pytest.approx(0.95, abs=0.015)


def test_the_band_of_amounts_stays_above_zero(ax):
    plot.components(bm.Mixture([1.0], bm.Gamma([[1.0] * 3], [[2.0] * 3])), features=[0, 1, 2], ax=ax)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() == 0
