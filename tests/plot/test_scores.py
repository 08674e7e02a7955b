import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from bigmix import plot
from tests.builders import counted, normals, series, sticky_hmm, uniform_mixture

MIXTURE, CHAIN = uniform_mixture(normals(0, 10)), sticky_hmm(normals(0, 10))


def spans(shading):
    return [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in shading.get_paths()]


@pytest.mark.parametrize("outputs", [None, "label", "log_responsibility"])
def test_a_map_is_blank_on_land_and_pale_in_doubt(ax, outputs):
    lon = xr.Variable("lon", [10, 20], {"units": "degrees_east"})
    data = xr.DataArray([[0, np.nan], [10, 5.01]], {"lon": lon, "lat": [0, 5]}, ("lon", "lat"))
    plot.label_map(bm.score(MIXTURE, data, outputs=outputs), ax=ax)
    rgba = ax.collections[0].get_array()
    np.testing.assert_allclose(rgba[0], np.column_stack([plot.colours(2), [1, 1]]))
    assert rgba[1, 0, 3] == 0
    assert rgba[1, 1, 3] == pytest.approx(1 if outputs == "label" else 0.384, abs=1e-3)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon (degrees_east)", "lat")


def test_a_big_map_is_thinned_and_reads_one_time(ax, tmp_path):
    values = np.zeros((3, 4, 3000)) + np.array([0, 10, 0])[:, None, None]
    data = xr.DataArray(values, {"time": pd.date_range("2020-01-01", periods=3)}, ("time", "y", "x"))
    scores, reads = counted(bm.score(MIXTURE, data).chunk(time=1), tmp_path / "s.zarr")
    plot.label_map(scores, at={"time": "2020-01-02"}, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), np.tile([*plot.colours(2)[1], 1], (4, 600, 1)))
    assert {key.split("/")[2] for key in reads} == {"1"}
    with pytest.raises(bm.BigmixError, match="no time='1999'"):
        plot.label_map(scores, at={"time": "1999"}, ax=ax)


def test_a_sequence_of_an_array_skips_land(ax):
    data = xr.DataArray([[np.nan] * 4, [0, 0, 10, 0]], {"cell": ["land", "sea"]}, ("cell", "time"), "t", {"units": "K"})
    plot.sequence(bm.score(CHAIN, data), data, ax=ax)
    assert [spans(each) for each in ax.collections] == [[(-0.5, 1.5), (2.5, 3.5)], [(1.5, 2.5)]]
    assert (ax.get_title("left"), ax.get_ylabel()) == ("cell = sea", "t (K)")
    first_state = ax.child_axes[0].collections[0].get_paths()[0]
    assert first_state.contains_points([(0, 0.5), (2, 0.5), (3, 0.5)]).tolist() == [True, False, True]


@pytest.mark.parametrize("ids", ["id", "sequence"])
def test_a_sequence_of_a_shuffled_table(ax, ids):
    table = pd.DataFrame({ids: list("ababb"), "year": [1, 3, 2, 1, 2], "v": [0, 10, 0, 0.5, 9]})
    scores = bm.score(CHAIN, table, time="year", sequence=ids)
    plot.sequence(scores, table["v"], at={ids: "b"}, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[1, 0.5], [2, 9], [3, 10]]
    assert [spans(each) for each in ax.collections] == [[(0.5, 1.5)], [(1.5, 3.5)]]
    with pytest.raises(bm.BigmixError, match="no sequence"):
        plot.sequence(scores, at={ids: "c"}, ax=ax)


def test_a_long_sequence_is_thinned(ax):
    data = series(np.repeat([0.0, 10], 10_000), 5000)
    plot.sequence(bm.score(CHAIN, data, outputs="filtered"), data, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), data[::10])
    assert spans(ax.collections[1]) == [(9995, 19995)]
