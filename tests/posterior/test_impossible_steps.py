"""An append or a `Filter` never keeps a filter that a step of zero likelihood has ended."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.storage.results import writer
from bigmix.streaming import content
from bigmix.streaming.averaged_p_values import AveragedPValue

AMOUNTS = bm.HMM([0.3, 0.7], [[0.8, 0.2], [0.1, 0.9]], bm.Gamma([[1.0], [6.0]], [[0.5], [2.0]]))
# What follows a step at which both states are equally likely.
AFTER_NO_KNOWLEDGE = bm.HMM([0.45, 0.55], AMOUNTS.transition, AMOUNTS.emission)
LAYOUT = {"variables": "x", "sequence": "id", "time": "time"}


def readings(zero_at=None):
    table = pd.DataFrame({"id": list("ab") * 8, "time": np.arange(16) // 2, "x": np.linspace(0.5, 7, 16)})
    table.loc[(table.id == "b") & (table.time == zero_at), "x"] = 0.0
    return table


def grid(zero_at=None):
    return readings(zero_at).set_index(["time", "id"]).to_xarray().x


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file() and "lock" not in file.name}


def stored(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else xr.open_zarr(path).load()


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "zarr"])
@pytest.mark.parametrize("n_stored", [0, 6])
def test_an_append_names_the_step_and_changes_nothing(tmp_path, suffix, n_stored):
    path = tmp_path / f"scores.{suffix}"
    if n_stored:
        bm.append(AMOUNTS, readings()[:n_stored], path, **LAYOUT)
    before = files_in(tmp_path)
    with pytest.raises(bm.BigmixError, match=r"index=11.*id=b is impossible") as refusal:
        bm.append(AMOUNTS, readings(zero_at=5)[::-1], path, **LAYOUT)
    assert refusal.value.reason == "impossible"
    assert files_in(tmp_path) == before
    assert not n_stored or len(stored(path)["log_density"]) == n_stored

    bm.append(AMOUNTS, readings(zero_at=5).replace({"x": {0.0: np.nan}}), path, **LAYOUT)
    assert np.isfinite(stored(path)["log_density"]).sum() == 15


@pytest.mark.slow
def test_a_grid_names_the_cell_and_the_first_step_of_any_chunk(tmp_path):
    bm.append(AMOUNTS, grid()[:2], tmp_path / "scores.zarr", outputs="p_value")
    with pytest.raises(bm.BigmixError, match=r"id=b.*time=3.* is impossible"):
        bm.append(AMOUNTS, grid(zero_at=3).chunk(time=2), tmp_path / "scores.zarr", outputs="p_value")
    assert stored(tmp_path / "scores.zarr").sizes["time"] == 2


def test_a_mixture_has_no_filter_to_end(tmp_path):
    bm.append(bm.Mixture([0.5, 0.5], AMOUNTS.emission), readings(zero_at=5), tmp_path / "s.parquet", variables="x")
    assert np.isneginf(stored(tmp_path / "s.parquet").log_density).sum() == 1


def test_a_filter_refuses_and_goes_on():
    live = bm.Filter(AMOUNTS)
    live.update(readings()[:6], **LAYOUT)
    with pytest.raises(bm.BigmixError, match=r"index=11.*id=b is impossible"):
        live.update(readings(zero_at=5)[6:], outputs="filtered", **LAYOUT)
    expected = bm.score(AMOUNTS, readings(), **LAYOUT).log_density[6:]
    assert_allclose(live.update(readings()[6:], **LAYOUT).log_density, expected)


def later_log_densities():
    """Give those of the times from 4, as (time, id), if the filter of b had ended before."""
    of_a = bm.score(AMOUNTS, grid().sel(id="a")).log_density[4:]
    of_b = bm.score(AFTER_NO_KNOWLEDGE, grid().sel(id="b")[4:]).log_density
    return np.column_stack([of_a, of_b])


@pytest.mark.slow
@pytest.mark.parametrize("first_call", ["score", "append that did not refuse"])
@pytest.mark.parametrize("is_grid", [False, True])
def test_a_stored_filter_that_has_ended_begins_again(tmp_path, monkeypatch, first_call, is_grid):
    path = tmp_path / "scores.zarr"
    data = grid(zero_at=1) if is_grid else readings(zero_at=1)
    keywords = {"outputs": "log_density"} | ({} if is_grid else LAYOUT)
    first = data[: len(data) // 2]
    if first_call == "score":
        bm.write(bm.score(AMOUNTS, first, **keywords), path)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(content, "require_possible_steps", lambda *_: None)
            bm.append(AMOUNTS, first, path, **keywords)

    bm.append(AMOUNTS, data, path, **keywords)
    log_densities = stored(path).log_density.values.reshape(8, 2)
    assert np.isneginf(log_densities[1:4, 1]).all()
    assert_allclose(log_densities[4:], later_log_densities())


def test_a_restored_filter_that_has_ended_begins_again():
    live = bm.Filter(AMOUNTS)
    live.update(grid()[:4])
    state = live.state
    state["filter_state"][1, :3] = [np.nan, np.nan, -np.inf]
    assert_allclose(bm.Filter(AMOUNTS, state).update(grid()[4:]).log_density, later_log_densities())


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "is_standardised"), [("parquet", False), ("zarr", False), ("parquet", True)])
def test_a_result_with_averaged_p_values_takes_appends(tmp_path, monkeypatch, suffix, is_standardised):
    path = tmp_path / f"scores.{suffix}"
    model = bm.HMM([0.9, 0.1], [[0.99, 0.01], [0.1, 0.9]], bm.Gaussian([[1], [3]], [0.1, 2], "spherical"))
    if is_standardised:
        model = bm.fit_hmm(readings(), 2, standardize=True, n_init=1, **LAYOUT).model
    with monkeypatch.context() as patch:
        patch.setattr(writer, "VERSION", "0.2.0")
        patch.setattr("bigmix.posterior.outputs.builtin.PValue.needs", AveragedPValue.needs)
        averaged = AveragedPValue(model)
        patch.setattr("bigmix.posterior.outputs.builtin.PValue.compute", lambda _, rows: averaged.compute(rows))
        bm.write(bm.score(model, readings()[:8], outputs="p_value", **LAYOUT), path)

    for length in (10, 12):
        bm.append(model, readings()[:length], path, outputs="p_value", **LAYOUT)
    assert len(stored(path)["p_value"]) == 12
    with pytest.raises(bm.BigmixError, match="other values|changed"):
        bm.append(model, readings(zero_at=0), path, outputs="p_value", **LAYOUT)
