"""Long gaps, and cycles within gaps."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import bigmix as bm
from tests.builders import normals

CHAINS = {
    "sticky": [[0.99, 0.01, 0], [0.002, 0.99, 0.008], [0.02, 0, 0.98]],
    "round in a circle": [[0, 1, 0], [0, 0, 1], [1, 0, 0]],
    "restless": [[0.1, 0.8, 0.1], [0.85, 0.05, 0.1], [0.3, 0.3, 0.4]],
    "left to right": [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]],
}
X = np.random.default_rng(0).normal(1, 1.5, 12)


def _model(chain):
    return bm.HMM([0.5, 0.3, 0.2], CHAINS[chain], normals(0, 1, 2))


def _times(gap):
    return np.arange(12) + gap * (np.arange(12) // 4)


@pytest.mark.parametrize("chain", CHAINS)
def test_a_gap_of_any_length_is_a_power_of_the_matrix(chain):
    model = _model(chain)
    times = _times(10**10 + 1)
    belief = model.initial
    expected = []
    for x, n_steps in zip(X, np.diff(times, prepend=0), strict=True):
        belief = belief @ np.linalg.matrix_power(model.transition, n_steps)
        joint = belief / belief.sum() * stats.norm.pdf(x, [0, 1, 2])
        expected.append(np.log(joint.sum()))
        belief = joint / joint.sum()

    array = xr.DataArray(X, {"time": times})
    tracemalloc.start()
    found = model.score_samples(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, expected)
    assert_allclose(bm.Filter(model).update(array).log_density, expected)
    assert peak < 50e6


@pytest.mark.parametrize("chunks", [None, 4, 5])
@pytest.mark.parametrize("chain", list(CHAINS)[:3])
def test_a_shortened_gap_changes_no_output(chain, chunks):
    times = _times(20_003)
    with_nan = np.full(times[-1] + 1, np.nan)
    with_nan[times] = X
    outputs = ["label", "responsibility", "path_log_probability"]
    expected = bm.score(_model(chain), with_nan, outputs=outputs).isel(time=times).compute()

    table = xr.Dataset(
        {"x": ("row", np.tile(X, 2)), "id": ("row", np.repeat([1, 2], 12)), "t": ("row", np.tile(times, 2))}
    )
    found = bm.score(_model(chain), table.chunk(chunks) if chunks else table, sequence="id", time="t", outputs=outputs)
    found = found.isel(row=slice(12, None), sequence=1).compute()
    for name in outputs:
        assert_allclose(found[name], expected[name], atol=1e-12)


def test_a_gap_that_the_chain_never_forgets_is_refused():
    model = bm.HMM([0.5, 0.5], [[1 - 1e-12, 1e-12], [1e-12, 1 - 1e-12]], normals(0, 1))
    with pytest.raises(bm.BigmixError, match="mistyped"):
        model.predict(xr.DataArray(X, {"time": _times(10**9)}))


def test_a_mistyped_year_does_not_spoil_a_fit(rng):
    x = 4 * (np.cumsum(rng.random(400) < 0.1) % 2) + rng.normal(size=400)
    times = pd.date_range("2020", periods=400, freq="s")
    series = pd.Series(x, times[:-1].append(times[-1:] + pd.DateOffset(years=180)))
    fit = bm.fit_hmm(series, 2, n_init=1)
    assert fit.log_likelihood == pytest.approx(bm.log_likelihood(fit.model, series))
    assert fit.n_missing == np.ptp(series.index).total_seconds() + 1 - 400
    assert_allclose(fit.model.transition, bm.fit_hmm(x[:-1], 2, n_init=1).model.transition, atol=0.01)


def test_a_fit_refuses_a_chain_that_remembers_across_many_shortened_gaps():
    model = bm.HMM([0.5, 0.5], [[0.9999, 0.0001], [0.0001, 0.9999]], normals(0, 1))
    times = np.arange(100) + 10**6 * (np.arange(100) // 2)
    with pytest.raises(bm.BigmixError, match="49 gaps of over"):
        bm.refine(model, xr.DataArray(np.zeros(100), {"time": times}), max_iter=0)


def _cyclic(period):
    slopes = np.zeros((2, 2, 2))
    slopes[0, 1] = 2, 1
    slopes[1, 0] = -1.5, 0.5
    effects = bm.Effects(slopes, f"cycle({period})")
    return bm.HMM([0.5, 0.5], [[0.9, 0.1], [0.15, 0.85]], normals(0, 2), effects=effects)


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (np.arange(40), "7"),
        (pd.date_range("2024-03-10", periods=40, tz="Europe/Berlin"), "5 days"),
        (pd.bdate_range("2024-03-04", periods=40, tz="Asia/Tokyo"), "9 days"),
        (pd.date_range("2001", periods=40, freq="MS") + pd.Timedelta(days=27), "1 year"),
    ],
)
def test_cycles_run_on_through_gaps(rng, times, period):
    model = _cyclic(period)
    table = pd.DataFrame({"time": times, "x": rng.normal(1, 1, 40)})
    table.loc[[*range(9, 13), *range(20, 25), 31], "x"] = np.nan
    gapped = table.dropna()
    assert_allclose(model.predict_proba(gapped), model.predict_proba(table)[gapped.index])

    live = bm.Filter(model)
    updates = [live.update(batch).log_density for batch in (gapped[:9], gapped[9:16], gapped[16:])]
    assert_allclose(np.concatenate(updates), model.score_samples(table)[gapped.index])


@pytest.mark.slow
def test_cycles_run_on_through_a_long_gap_of_a_lazy_grid(tmp_path):
    model = _cyclic(7)
    times = _times(40_001)
    grid = xr.DataArray(np.c_[X, -X], {"time": times, "site": [1, 2]})
    with_nan = grid.reindex(time=np.arange(times[-1] + 1))
    expected = bm.score(model, with_nan, outputs=["responsibility", "log_density"]).sel(time=times).compute()
    assert_allclose(bm.score(model, grid.chunk(time=5)).responsibility, expected.responsibility)

    for batch in (grid[:4], grid[4:]):
        bm.append(model, batch, tmp_path / "out.zarr")
    assert_allclose(xr.open_zarr(tmp_path / "out.zarr").log_density, expected.log_density)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*max_iter")
def test_each_group_runs_through_a_gap_on_its_own_cycle(rng, tmp_path):
    table = pd.DataFrame({"id": np.repeat([1, 2], 60), "time": np.tile(np.arange(60), 2), "x": rng.normal(1, 1.5, 120)})
    models = bm.refine(_cyclic(7), table, by="id", max_iter=2).model
    table.loc[table.time.between(30, 32 + table.id), "x"] = np.nan
    for batch in (table[table.time < 30], table[table.time >= 30].dropna()):
        bm.append(models, batch, tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet").sort_values(["id", "time"]).log_density
    assert_allclose(found, bm.score(models, table).log_density.dropna("index"))
