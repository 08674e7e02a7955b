"""DataFrames, weights, the order of rows and the spacing of times."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import blocks_of, draw, normals, parameters, random_gaussian, sticky_hmm, two_components

MODEL = sticky_hmm(normals(0, 3))


@pytest.fixture
def frame(rng):
    values = draw(sticky_hmm(random_gaussian(rng, 2, 2, spread=3)), 240).values
    times = np.tile(pd.date_range("2020", periods=80), 3)
    return pd.DataFrame({"a": values[:, 0], "b": values[:, 1], "id": np.repeat(["x", "y", "z"], 80), "time": times})


def test_frames_of_any_kind_give_the_same_scores(frame):
    model = bm.fit_hmm(frame, 2, sequence="id").model
    expected = bm.score(model, frame).responsibility.values
    zoned = frame.assign(time=frame.time.dt.tz_localize("Asia/Tokyo"))
    for other in (
        frame[["time", "b", "id", "a"]].convert_dtypes(),
        frame.astype({"id": "category"}).set_index("time"),
        frame.set_index(["id", "time"]),
        zoned,
        frame.assign(time=frame.time.dt.to_period("D")),
        frame.set_index("time").to_period("D"),
        zoned.set_index("time"),
        dd.from_pandas(frame, npartitions=7),
    ):
        assert_allclose(bm.score(model, other).responsibility, expected, atol=1e-12)


def test_shuffled_rows_come_back_in_their_order(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    fit = bm.fit_hmm(frame, 2, sequence="id")
    assert_allclose(
        parameters(bm.refine(fit.model, shuffled).model), parameters(bm.refine(fit.model, frame).model), atol=1e-9
    )
    scores = bm.score(fit.model, shuffled)
    assert_array_equal(scores.index, shuffled.index)
    xr.testing.assert_allclose(scores.sortby(["index", "sequence"]), bm.score(fit.model, frame))
    lazy = bm.score(fit.model, dd.from_pandas(shuffled, npartitions=3, sort=False))
    assert_allclose(lazy.responsibility, scores.responsibility, atol=1e-12)


def test_a_mixture_fit_ignores_the_order_of_rows_and_columns(frame):
    fit = bm.fit_mixture(frame[["a", "b"]], 3)
    other = bm.fit_mixture(frame[["b", "a"]].sample(frac=1, random_state=0), 3)
    assert_allclose(other.model.emission.means[:, ::-1], fit.model.emission.means, atol=1e-7)


@pytest.mark.parametrize("chunks", [None, 1, 2])
def test_duplicate_and_missing_times_are_refused(chunks):
    for times, message in (([1, 2, 2], "time=2 is a duplicate"), ([1, np.nan, 3], "missing in row 1")):
        table = xr.Dataset({"x": ("row", np.zeros(3)), "time": ("row", times)})
        with pytest.raises(bm.BigmixError, match=message):
            bm.score(MODEL, table.chunk(chunks) if chunks else table)


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, 2, 3])
@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.arange(12) * 0.1, 0.1),
        (pd.date_range("2020", periods=12, freq="6h"), "6h"),
        (pd.date_range("2020", periods=12, freq="ME"), "1 month"),
        (pd.date_range("2019", periods=12, freq="YS"), "YS"),
        (xr.date_range("2020", periods=12, freq="MS", calendar="noleap", use_cftime=True), "MS"),
    ],
)
def test_step_turns_gaps_into_missing_steps(rng, times, step, chunks):
    x, kept = rng.normal(1.5, 2, 12), [0, 1, 4, 5, 6, 8, 11]
    full = xr.DataArray(np.where(np.isin(range(12), kept), x, np.nan), {"time": times})
    expected = bm.score(MODEL, full).isel(time=kept)
    table = xr.Dataset({"x": ("row", np.tile(x[kept], 2)), "id": ("row", np.repeat([7, 3], 7))})
    table["time"] = "row", np.tile(np.asarray(times)[kept], 2)
    grid = full[kept].expand_dims(cell=2).T
    if chunks:
        table, grid = table.chunk(chunks), grid.chunk(time=chunks)
    scores = bm.score(MODEL, table, sequence="id", step=step)
    xr.testing.assert_identical(bm.score(MODEL, table, sequence="id"), scores)
    assert_allclose(scores.responsibility, np.tile(expected.responsibility, (2, 1)))
    assert_allclose(scores.sequence_log_likelihood, expected.sequence_log_likelihood)
    xr.testing.assert_allclose(bm.score(MODEL, grid, step=step).isel(cell=1), expected)


def test_times_off_the_steps_are_refused():
    with pytest.raises(bm.BigmixError, match="not a whole number of steps"):
        bm.score(MODEL, pd.DataFrame({"x": [0, 1, 2], "time": [0, 2, 5]}), step=2)


def test_integer_weights_equal_repeated_rows(rng, frame):
    table = frame[["a", "b"]].assign(w=rng.integers(4, size=240))
    weighted, repeated = (
        bm.fit_mixture(table, 3, sample_weight="w"),
        bm.fit_mixture(table.loc[table.index.repeat(table.w), ["a", "b"]], 3),
    )
    assert_allclose(parameters(weighted.model), parameters(repeated.model), atol=1e-7)
    assert_allclose([weighted.log_likelihood, weighted.bic], [repeated.log_likelihood, repeated.bic])
    for weights in (table.w.to_numpy(), table.w[::-1]):
        assert bm.log_likelihood(repeated.model, table, sample_weight=weights) == pytest.approx(repeated.log_likelihood)


@pytest.mark.parametrize("lazy", [False, True])
def test_an_hmm_takes_a_weight_for_each_sequence(rng, lazy):
    grid, counts = draw(MODEL, {"time": 30, "cell": 3}), xr.DataArray([2, 0, 1], {"id": [0, 1, 2]})
    expected = bm.refine(MODEL, grid.isel(cell=[0, 0, 2]), max_iter=2)
    table = xr.Dataset({"x": ("row", grid.values.T.ravel()), "id": ("row", np.repeat(range(3), 30))})
    table["w"] = "row", np.repeat(counts.values, 30)
    if lazy:
        grid, table = grid.chunk(time=7), table.chunk(20)
    with blocks_of(1500):
        for data, layout in (
            (grid, {"sample_weight": counts.rename(id="cell")}),
            (table, {"sample_weight": "w", "sequence": "id"}),
            (table.drop_vars("w"), {"sample_weight": counts[::-1], "sequence": "id"}),
            (table.drop_vars("w"), {"sample_weight": [2, 0, 1], "sequence": "id"}),
        ):
            fit = bm.refine(MODEL, data, max_iter=2, **layout)
            assert_allclose(parameters(fit.model), parameters(expected.model), atol=1e-11)
            assert fit.bic == pytest.approx(expected.bic)
    with pytest.raises(bm.BigmixError, match="one sample_weight for each sequence"):
        bm.refine(MODEL, table, sequence="id", variables="x", sample_weight="x")


def test_weights_are_broadcast_by_name(rng, summary):
    data = xr.DataArray(rng.normal(size=(6, 5)), {"lon": range(6), "lat": np.linspace(-80, 60, 5)}, name="t")
    weights = np.cos(np.deg2rad(data.lat))
    fit = bm.fit_mixture(data.chunk(2), 1, sample_weight=weights)
    assert fit.model.emission.means.item() == pytest.approx(data.weighted(weights).mean().item())
    data.to_dataset().assign(w=weights).to_zarr("in.zarr")
    summary("fit mixture in.zarr -k 1 -o model.nc --sample-weight w")
    assert summary("score model.nc in.zarr -o out.zarr")["log_likelihood"] == pytest.approx(fit.log_likelihood)
    for bad, message in ((-weights, "not negative"), (weights[1:], "different coordinates"), (np.ones(4), "4 values")):
        with pytest.raises(bm.BigmixError, match=message):
            bm.fit_mixture(data, 1, sample_weight=bad)


@pytest.mark.parametrize(
    ("call", "what"),
    [
        (lambda: bm.fit_mixture(np.zeros((2, 10**6)), 1), "number of features"),
        (lambda: bm.fit_mixture(np.zeros((2, 10**4)), 1), "covariance matrices"),
        (lambda: bm.fit_hmm(np.zeros(9), 10**6), "components or states"),
        (lambda: bm.fit_mixture(np.arange(10**5), 1, family="categorical"), "categories"),
        (lambda: bm.score(MODEL, dask.array.zeros((10**10, 1), chunks=-1)), "source chunk"),
    ],
)
def test_limits_are_named(call, what):
    with pytest.raises(bm.BigmixError, match=f"The limit on .*{what}"):
        call()


@pytest.mark.parametrize("suffix", ["zarr", "parquet"])
@pytest.mark.parametrize("index", [["id"], ["id", "x"], []])
def test_ids_that_differ_only_in_type_are_not_stored_as_one(tmp_path, index, suffix):
    frame = pd.DataFrame({"id": [1, "1", "a"], "x": [0.0, 1.0, 2.0], "y": [1.0, 3.0, 2.0]})
    model = two_components()
    scores = bm.score(model, frame.set_index(index) if index else frame, variables="y", keep=["id"])
    with pytest.raises(bm.BigmixError, match="both 1 and '1'"):
        bm.write(scores, tmp_path / f"out.{suffix}")
