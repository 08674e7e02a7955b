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
    assert set(range(0, 20_000, 10)) <= set(ax.lines[0].get_xdata())
    assert len(ax.lines[0].get_xdata()) <= 6200
    assert spans(ax.collections[1]) == [(9995, 19995)]


@pytest.mark.parametrize("layout", ["array", "chunks", "shuffled table"])
def test_a_thinned_sequence_keeps_its_extremes(ax, rng, layout):
    values = rng.normal(size=30_000)
    peaks = np.append(rng.choice(30_000, 40, replace=False), [7, 8, 9])
    values[peaks] = rng.choice([-1, 1], len(peaks)) * rng.uniform(20, 30, len(peaks))
    data = xr.DataArray(values, {"time": np.arange(30_000)}, name="v")
    if layout == "shuffled table":
        table = data.to_dataframe().reset_index().sample(frac=1, random_state=0).reset_index(drop=True)
        plot.sequence(bm.score(CHAIN, table, time="time"), table["v"], ax=ax)
    else:
        data = data.chunk(time=7001) if layout == "chunks" else data
        plot.sequence(bm.score(CHAIN, data), data, ax=ax)
    times, heights = ax.lines[0].get_data()
    assert set(peaks) <= set(times)
    assert len(times) <= 6200
    np.testing.assert_array_equal(heights, values[times])


@pytest.mark.parametrize("n_days", [100, 10_000])
@pytest.mark.parametrize("frequency", ["D", "B"])
def test_a_gap_in_time_is_blank(ax, n_days, frequency):
    days = pd.date_range("1980-01-01", periods=n_days, freq=frequency).delete(slice(n_days // 2, n_days * 3 // 4))
    data = xr.DataArray(np.zeros(len(days)), {"time": days})
    plot.sequence(bm.score(CHAIN, data), data, ax=ax)
    assert np.isnan(ax.lines[0].get_ydata()).sum() == 2
    (_, end), (start, _) = spans(ax.collections[0])
    assert start - end >= 0.95 * n_days / 4


def test_times_that_are_text_give_way_to_positions(ax):
    data = xr.DataArray([0.0, 10, 0], {"time": list("abc")})
    plot.sequence(bm.score(MIXTURE, data), data, ax=ax)
    assert (ax.get_xlabel(), ax.lines[0].get_xdata().tolist()) == ("time (index)", [0, 1, 2])
