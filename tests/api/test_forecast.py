import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import blocks_of, draw, normals, random_gaussian, random_hmm, sticky_hmm


@pytest.mark.parametrize("block_size", [1e7, 2000])
@pytest.mark.parametrize("n_cells", [3, 20])
def test_a_forecast_is_filtering_over_missing_steps(rng, n_cells, block_size):
    model = random_hmm(rng, random_gaussian(rng, 3, 2), 0.3)
    lengths = np.append([0, 40], rng.integers(1, 40, n_cells - 2))
    data = draw(model, {"time": 40, "cell": n_cells}).assign_coords(cell=np.arange(n_cells))
    data = data.where(xr.DataArray(np.arange(40)[:, None] < lengths, dims=("time", "cell")))
    filtered = bm.score(model, data.pad(time=(0, 4)), outputs="filtered").filtered.values
    expected = np.array([filtered[n : n + 4, cell] for cell, n in enumerate(lengths)])
    table = xr.Dataset(
        {
            "value": (("row", "feature"), np.vstack(data.values.swapaxes(0, 1))),
            "id": ("row", np.repeat(range(n_cells), 40)),
        }
    )
    with blocks_of(block_size):
        for future in (
            bm.forecast(model, data.chunk(time=9), 4),
            bm.forecast(model, table.chunk(row=25), 4, sequence="id"),
        ):
            assert future.probability.chunks is not None
            assert_allclose(future.probability, expected, atol=1e-13)
            assert_allclose(future.expected_value, expected @ model.emission.means, atol=1e-12)


def test_one_sequence_of_words():
    model = sticky_hmm(bm.Categorical([[0.9, 0.1], [0.2, 0.8]], ["dry", "wet"]))
    assert list(bm.forecast(model, np.array(["wet"] * 5), 40).expected.values[[0, -1], 0]) == ["wet", "dry"]


@pytest.mark.parametrize(
    ("transition", "stationary", "dwell_times"),
    [
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25], [10, 10 / 3]),
        ([[0, 1], [1, 0]], [0.5, 0.5], [1, 1]),
        ([[1, 0], [0, 1]], [0.2, 0.8], [np.inf, np.inf]),
        ([[1, 1e-30], [0, 1]], [0, 1], [1e30, np.inf]),
    ],
)
def test_the_long_run(transition, stationary, dwell_times):
    model = bm.HMM([0.2, 0.8], transition, normals(0, 1))
    assert_allclose(model.stationary, stationary, atol=1e-14)
    assert_allclose(model.dwell_times, dwell_times)


def test_a_model_shows_itself(rng):
    data = xr.DataArray(rng.normal(size=(50, 2)), {"depth": [5, 20]}, ("time", "depth"), name="<b>t")
    model = bm.fit_hmm(data, 2, feature_dim="depth").model
    assert "&lt;b&gt;t[20]" in model._repr_html_()
    assert "<b>t[20]" in repr(model)
    parameters = model.to_dataset()
    assert parameters.transition.dims == ("state", "next_state")
    assert_allclose(parameters.means.sel(feature="<b>t[20]"), model.emission.means[:, 1])
