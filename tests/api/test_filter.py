import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import nightly_table, normals, sticky_hmm, two_components, two_states

pytestmark = pytest.mark.filterwarnings("ignore:.*uneven")
CAUSAL = ["log_density", "filtered"]
LAYOUT = {"variables": "x", "sequence": "id", "time": "time"}


def no_scheduler(*_, **__):
    raise AssertionError("Dask was used")


def through_a_file(live, folder):
    live.state.to_netcdf(folder / "state.nc")
    return bm.Filter(live.model, xr.load_dataset(folder / "state.nc"))


@pytest.mark.parametrize("step", [None, "8h"])
def test_a_tables_updates_equal_one_run(rng, tmp_path, step):
    table, live, parts = nightly_table(rng, 12), through_a_file(bm.Filter(two_states()), tmp_path), []
    for night, rows in table.groupby("night"):
        with dask.config.set(scheduler=no_scheduler):
            parts.append(live.update(rows, step=step, **LAYOUT))
            assert not live.update(rows[:0], **LAYOUT).log_density.size
        live = through_a_file(live, tmp_path) if night % 3 else live
    assert not parts[0].chunks
    expected = bm.to_table(bm.score(two_states(), table, outputs=CAUSAL, step=step, **LAYOUT))
    pd.testing.assert_frame_equal(pd.concat(map(bm.to_table, parts)).sort_index(), expected, rtol=1e-11)
    assert set(live.state.sequence.values) == set(table.id)


def test_a_grid_goes_by_its_coordinates(rng, tmp_path):
    coords = {"time": pd.to_datetime([0, 1, 4, 5, 6], unit="D"), "lat": np.float32([0.1, 0.2, 0.3]), "lon": list("abc")}
    data, live = xr.DataArray(rng.normal(size=(5, 3, 3)) * 2, coords), bm.Filter(two_states())
    data[:2, 0, 1] = np.nan
    expected = bm.score(two_states(), data, outputs=CAUSAL, step="1D").compute()
    for part in (data[0], data[1:3].T.chunk(), data[3, ::-1], data[4].T):
        found, live = live.update(part, step="1D"), through_a_file(live, tmp_path)
        xr.testing.assert_allclose(found, expected.sel(found.coords), rtol=1e-12, check_dim_order=False)
    assert live.state.last_time.dims == ("lat", "lon")
    with pytest.raises(bm.BigmixError, match="differ along 'lat'"):
        live.update(data[4, :2])


def test_sensors_along_one_dimension_may_come_and_go(rng):
    data = xr.DataArray(rng.normal(size=(4, 3)), {"time": range(4), "sensor": list("abc")})
    live = bm.Filter(two_states())
    live.update(data[:2, :2])
    found = live.update(data[2:, :0:-1]).log_density
    np.testing.assert_allclose(found.sel(sensor="b"), two_states().score_samples(data[:, 1].values)[2:])
    np.testing.assert_allclose(found.sel(sensor="c"), two_states().score_samples(data[2:, 2].values))


@pytest.mark.parametrize("shape", [(9, 1), (4, 9, 1)])
def test_bare_arrays(rng, tmp_path, shape):
    x, live = rng.normal(size=shape), bm.Filter(two_states())
    live.update(x[..., :4, :], outputs="log_density")
    found = through_a_file(live, tmp_path).update(x[..., 4:, :])
    np.testing.assert_allclose(found.log_density, two_states().score_samples(x)[..., 4:])


@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda t: t.assign(time=[1, 0]), {}, "time=0 of id=b does not come after"),
        (lambda t: t.assign(time=1, x=[0, np.inf]), {}, "infinite"),
        (lambda t: t.assign(time=1, id=[1, 2]), {}, "held values like"),
        (lambda t: t.drop(columns="time"), {"time": None}, "no time"),
        (lambda t: t[:1].assign(time=1), {"sequence": None}, "go by 'sequence'"),
        (lambda t: t.assign(time=1), {"step": 2}, "not a whole number of steps"),
        (lambda t: t.assign(time=1), {"outputs": "label"}, "look ahead"),
    ],
)
def test_a_refused_update_changes_nothing(change, keywords, message):
    table, live = pd.DataFrame({"id": list("ab"), "time": 0, "x": [0.0, 2]}), bm.Filter(two_states())
    live.update(table, **LAYOUT)
    before = live.state
    with pytest.raises(bm.BigmixError, match=message):
        live.update(change(table), **LAYOUT | keywords)
    xr.testing.assert_identical(live.state, before)
    live.update(table.assign(time=1), **LAYOUT)
    assert (before.last_time == 0).all()


def test_a_state_needs_its_model():
    with pytest.raises(bm.BigmixError, match="another model"):
        bm.Filter(sticky_hmm(normals(0, 3)), bm.Filter(two_states()).state)
    with pytest.raises(bm.BigmixError, match="state must be"):
        bm.Filter(two_states(), "state.nc")
    with pytest.raises(bm.BigmixError, match="Only an HMM"):
        bm.Filter(two_components())


def test_ids_and_times_may_change_their_type(tmp_path):
    for ids in ([b"a\0", b"a"], np.array([2**60, 2**60 + 1]), np.array([0.1, 0.2])):
        live, table = (
            bm.Filter(two_states()),
            pd.DataFrame({"id": ids, "time": np.datetime64("2024", "s"), "x": [0.0, 3]}),
        )
        live.update(table, **LAYOUT)
        later = table.assign(
            time=np.datetime64("2025", "ns"), id=table.id.astype({"i": "u8", "f": "f4", "O": "O"}[table.id.dtype.kind])
        )
        found = through_a_file(live, tmp_path).update(later[::-1], **LAYOUT)
        np.testing.assert_allclose(found.log_density, [two_states().score_samples([x, x])[1] for x in (3.0, 0.0)])
