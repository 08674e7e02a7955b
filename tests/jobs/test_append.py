import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from zarr.storage import LocalStore

import bigmix as bm
from tests.builders import blocks_of, draw, random_gaussian, sticky_hmm, uniform_mixture

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
APPEND = "score model.nc in.zarr --step row --append-along time -o"


def prepare(rng, kind, n_cells=20, n_times=100):
    model = kind(random_gaussian(rng, 2, 2))
    bm.save(model, "model.nc")
    data = draw(model, {"time": n_times, "cell": n_cells})
    data[:50, 0] = data[30:45, -1] = np.nan
    hours = np.cumsum(np.where(np.arange(n_times) < 41, 24, 1)).astype("m8[h]")  # Hourly after daily.
    names = ["n" * (1 + i // 30) for i in range(n_times)]
    coords = {"time": np.datetime64("2020", "ns") + hours, "cell": np.arange(n_cells), "name": ("time", names)}
    return model, data.assign_coords(coords).to_dataset()


def grow(data, length, chunk=10):
    data.isel(time=slice(length)).chunk(time=chunk).to_zarr("in.zarr", mode="w")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "n_cells"), [(uniform_mixture, 20), (sticky_hmm, 20), (sticky_hmm, 1)])
def test_appending_equals_one_run(rng, summary, folder, kind, n_cells):
    model, data = prepare(rng, kind, n_cells)
    for length in (37, 41, 100):
        grow(data, length)
        with blocks_of(600 * n_cells):
            done = summary(APPEND, f"{folder}/out.zarr")
    stored = xr.open_zarr(f"{folder}/out.zarr").load()
    xr.testing.assert_allclose(stored, bm.score(model, data, step="row", outputs=list(stored.data_vars)), rtol=1e-12)
    assert done["log_likelihood"] == pytest.approx(bm.log_likelihood(model, data, step="row"))
    assert summary(APPEND, f"{folder}/out.zarr")["status"] == "already done"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
def test_appending_only_new_steps_reads_no_old_ones(rng, summary, monkeypatch, kind):
    _, data = prepare(rng, kind, 5, 200)
    grow(data, 198, chunk=2)
    summary(APPEND, "out.zarr")
    grow(data.isel(time=slice(198, None)), 2, chunk=2)
    reads, get = Counter(), LocalStore.get
    monkeypatch.setattr(LocalStore, "get", lambda s, key, *a, **k: reads.update([key]) or get(s, key, *a, **k))
    summary(APPEND, "out.zarr")
    assert {key for key in reads if "/c/" in key and key.startswith(("value", "log_density"))} == {"value/c/0/0/0"}


@pytest.mark.slow
def test_a_plain_result_and_new_sequences_can_be_appended_to(rng, summary):
    model, data = prepare(rng, sticky_hmm)
    grow(data, 40)
    summary("score model.nc in.zarr -o out.zarr --step row --outputs log_density,filtered")
    grow(data.isel(cell=slice(7)), 100)
    summary("score model.nc in.zarr -o cells.zarr --step row --append-along cell")
    grow(data, 100)
    summary(APPEND, "out.zarr")
    summary("score model.nc in.zarr -o cells.zarr --step row --append-along cell")
    xr.testing.assert_allclose(
        xr.open_zarr("out.zarr").filtered, bm.score(model, data, step="row", outputs="filtered").filtered
    )
    xr.testing.assert_allclose(xr.open_zarr("cells.zarr"), bm.score(model, data, step="row"))


@pytest.mark.slow
def test_a_table_goes_on_with_its_last_sequence(rng, summary):
    model, data = prepare(rng, sticky_hmm)
    table = data.isel(cell=3, drop=True).drop_vars("time").rename(time="row")
    for length in (45, 100):
        table.isel(row=slice(length)).to_zarr("in.zarr", mode="w")
        summary("score model.nc in.zarr -o out.zarr --append-along row --sequence name")
    expected = bm.score(model, table, sequence="name", outputs=["filtered", "log_density"])
    xr.testing.assert_allclose(xr.open_zarr("out.zarr"), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "flags", "code", "message"),
    [
        (lambda data: data, "--outputs label", 2, "look ahead"),
        (lambda data: data, "--outputs filtered", 2, "made with the outputs"),
        (lambda data: data, "--append-along cell", 2, "along 'cell', gives .* Check .* --append-along"),
        (lambda data: data, "--step 1h", 2, "step='row', not '"),
        (lambda data: data.assign_coords(time=data.time - np.timedelta64(1, "m")), "", 2, "is not in the store"),
        (lambda data: data.isel(cell=slice(5)), "", 2, "20 along 'cell', and the input has 5"),
        (lambda data: data.assign_coords(cell=data.cell + 1), "", 2, "'cell' have changed"),
        (lambda data: data.isel(time=[*range(40), 3]), "", 2, "does not come after"),
        (lambda data: data + 50, "", 2, "time=2020-01-02.* has changed"),
        (lambda data: data.isel(time=slice(40, None)) + 50, "--min-mean-log-density -10", 3, "mean log-density"),
        (lambda data: data.isel(time=slice(40, None)).where(data.cell > 9), "--max-missing-share 0.3", 3, "is missing"),
    ],
)
def test_a_refused_append_changes_nothing(rng, command, summary, change, flags, code, message):
    _, data = prepare(rng, sticky_hmm)
    grow(data, 40)
    summary(APPEND, "out.zarr")
    before = xr.open_zarr("out.zarr").load()
    grow(change(data), 100)
    outcome = command(APPEND, "out.zarr", *flags.split())
    assert outcome[0] == code
    assert re.search(message, outcome[2])
    xr.testing.assert_identical(xr.open_zarr("out.zarr"), before)


@pytest.mark.slow
def test_overwrite_scores_corrected_old_values_again(rng, summary):
    model, data = prepare(rng, sticky_hmm)
    grow(data, 40)
    summary(APPEND, "out.zarr")
    grow(data + 1, 40)
    for status in ("written", "already done"):
        assert summary(APPEND, "out.zarr", "--overwrite")["status"] == status
    grow(data + 1, 100)
    summary(APPEND, "out.zarr")
    xr.testing.assert_allclose(
        xr.open_zarr("out.zarr").filtered, bm.score(model, data + 1, step="row", outputs="filtered").filtered
    )


@pytest.mark.slow
def test_a_forgotten_flag_is_named(rng, command, summary):
    _, data = prepare(rng, sticky_hmm)
    grow(data, 40)
    summary(APPEND, "out.zarr")
    grow(data, 100)
    code, _, message = command("score model.nc in.zarr -o out.zarr --step row")
    assert code == 2
    assert "extend it with append_along" in message


@pytest.mark.slow
def test_a_job_keeps_the_model_that_its_store_needs(rng, command, summary):
    _, data = prepare(rng, uniform_mixture)
    job = "input: in.zarr\nmodel: model.nc\nscore: {output: out.zarr, append_along: time}\n"
    Path("refit.yaml").write_text(job + "fit: {n_components: 2}")
    Path("daily.yaml").write_text(job)
    grow(data, 40)
    summary("run refit.yaml")
    grow(data, 100)
    for line in ("run refit.yaml --dry-run", "run refit.yaml"):
        code, _, message = command(line)
        assert code == 2
        assert "would replace its model" in message
    assert summary("run daily.yaml --dry-run")["score"]["to_append"] == {"time": 60}
    assert summary("run daily.yaml")["score"]["sizes"]["time"] == 100
