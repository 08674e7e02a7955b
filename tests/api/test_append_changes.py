"""A stored row that is given again is passed over if its values are the same, and refused if they are not."""

import shutil
import tracemalloc
from decimal import Decimal
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import bigmix as bm
from bigmix.data.checksums import no_checksums
from bigmix.storage.location import Location
from bigmix.storage.results import stored_result
from bigmix.streaming import old_rows
from bigmix.streaming.incoming import Incoming
from tests.api.test_append import CAUSAL, LAYOUT, assert_one_run, both_formats, files, stored
from tests.builders import blocks_of, two_components, two_states

pytestmark = pytest.mark.filterwarnings("ignore:.*uneven")
both_models = pytest.mark.parametrize("model", [two_states(), two_components()], ids=["hmm", "mixture"])
V2 = Path(__file__).parents[1] / "release" / "v2"


def readings(rng, n_times=10, n_ids=4):
    times = np.arange(n_times).repeat(n_ids)
    return pd.DataFrame({"id": np.tile(np.arange(n_ids), n_times), "time": times, "x": rng.normal(size=len(times))})


def changed(table, row, name="x", value=7.5):
    table = table.copy()
    table.loc[row, name] = value
    return table


def assert_refused(model, data, path, message, **options):
    before = files(path)
    with pytest.raises(bm.BigmixError, match=f"{message}.* has changed.* overwrite"):
        bm.append(model, data, path, **options)
    assert files(path) == before


ORDERS = {
    "as stored": lambda table: table,
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "lazy": lambda table: dd.from_pandas(table.reset_index(drop=True), 3),
    "lazy by id": lambda table: dd.from_pandas(table.sort_values(["id", "time"], ignore_index=True), 3),
    "some": lambda table: table[(table.id == 1) | (table.time >= 8)],
}


@pytest.mark.slow
@both_formats
@both_models
@pytest.mark.parametrize("order", ORDERS)
def test_a_row_is_named_by_its_id_and_time(rng, tmp_path, monkeypatch, suffix, model, order):
    monkeypatch.setattr(old_rows, "_ROWS_PER_PASS", 20)
    monkeypatch.setattr(stored_result, "_SHORT_RUN", 10)
    monkeypatch.setattr(stored_result, "_LONGEST_RUN", 12)
    table = readings(rng)
    path = tmp_path / f"out.{suffix}"
    bm.append(model, table[:16], path, **LAYOUT)
    bm.append(model, table[16:32], path, **LAYOUT)
    assert_refused(model, ORDERS[order](changed(table, 5)), path, "time=1 of id=1", **LAYOUT)
    assert_refused(model, ORDERS[order](changed(table, 29, value=np.nan)), path, "time=7 of id=1", **LAYOUT)
    bm.append(model, ORDERS[order](table), path, **LAYOUT)
    assert_one_run(path, model, table, **LAYOUT)


@pytest.mark.slow
def test_a_doubled_row_is_found_across_passes(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(old_rows, "_ROWS_PER_PASS", 20)
    table = readings(rng)
    bm.append(two_states(), table, tmp_path / "out.zarr", **LAYOUT)
    with pytest.raises(bm.BigmixError, match="time=9 of id=3 .* twice"):
        bm.append(two_states(), pd.concat([table[::-1], table[-1:]]), tmp_path / "out.zarr", **LAYOUT)


@pytest.mark.slow
@both_formats
@both_models
@pytest.mark.parametrize("known_by", ["position", "row number", "label"])
def test_the_first_of_many_rows_with_no_time(rng, tmp_path, suffix, model, known_by):
    table = pd.DataFrame({"x": rng.normal(size=1600)})
    forms = {
        "position": (lambda rows: rows.to_numpy(), "position 3 "),
        "row number": (lambda rows: rows, "index=3 "),
        "label": (lambda rows: rows.rename("r{}".format).rename_axis("name"), "name=r3 "),
    }
    form, name = forms[known_by]
    path = tmp_path / f"out.{suffix}"
    bm.append(model, form(table[:1500]), path)
    assert_refused(model, form(changed(table, 3)), path, name)
    if known_by != "position":
        assert_refused(model, form(changed(table, 3)[::-1]), path, name)
    bm.append(model, form(table), path)
    np.testing.assert_allclose(stored(path).log_density, model.score_samples(table))


def test_rows_that_share_a_time_may_change_places_but_not_values(rng, tmp_path):
    table = readings(rng).drop(columns="id")
    path = tmp_path / "out.parquet"
    bm.append(two_components(), table[:32], path)
    turned = table[::-1].sort_values("time", kind="stable")
    assert_refused(two_components(), changed(turned, 5), path, "time=1 ")
    bm.append(two_components(), turned, path)
    assert len(stored(path)) == len(table)


@pytest.mark.slow
@both_formats
@both_models
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_grid_in_any_order_of_dimensions_and_labels(rng, tmp_path, suffix, model, is_lazy):
    coords = {"time": pd.date_range("2024", periods=6), "lat": [1.0, 2, 3], "lon": [4, 5, 6, 7]}
    grid = xr.DataArray(rng.normal(size=(6, 3, 4)), coords, name="x")
    grid[2, 0, 0] = np.nan
    swapped = grid.copy()
    swapped[1, 0, :2] = grid.values[1, 0, 1::-1]
    path = tmp_path / f"out.{suffix}"

    def turned(data):
        data = data.transpose("lon", "time", "lat").isel(lat=[2, 0, 1])
        return data.chunk(lon=3, time=2) if is_lazy else data

    bm.append(model, grid[:4], path)
    assert_refused(model, turned(swapped), path, "time=2024-01-02")
    assert_refused(model, turned(swapped[1:2]), path, "time=2024-01-02")
    with blocks_of(300):
        bm.append(model, turned(grid[1:]).astype("float32"), path)
    bm.append(model, grid, path)
    assert len(stored(path)) == grid.size


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)
    table = readings(rng, 60)
    n_rows = len(table)
    return table.assign(
        visits=rng.poisson(3, n_rows).astype(float),
        colour=rng.choice(["red", "blue"], n_rows),
        price=rng.normal(size=n_rows),
        plan=rng.choice(["a", "b"], n_rows),
        town=rng.choice(["p", "q"], n_rows),
        w=1.0 + table.id,
    )


@pytest.mark.slow
def test_each_value_that_decides_a_score_counts(shop, tmp_path):
    families = {"x": "gaussian", "colour": "categorical"}
    mixed = bm.fit_mixture(shop, 1, variables=list(families), family=families).model
    regression = bm.fit_mixture(shop, 1, variables="x", covariates=["price", "plan"]).model
    grouped = bm.fit_mixture(shop, 1, variables="x", by="town").model
    cases = [
        (mixed, "colour", {"red": "blue", "blue": "red"}[shop.colour[5]], {}),
        (regression, "price", 0.25, {}),
        (regression, "plan", {"a": "b", "b": "a"}[shop.plan[5]], {}),
        (grouped, "town", {"p": "q", "q": "p"}[shop.town[5]], {}),
        (two_components(), "w", 9.0, {"variables": "x", "sample_weight": "w"}),
        (two_states(), "w", 9.0, {"variables": "x", "sample_weight": "w"}),
    ]
    for number, (model, name, value, options) in enumerate(cases):
        path = tmp_path / f"{number}.parquet"
        options = {"sequence": "id", "time": "time", **options}
        bm.append(model, shop[:40], path, **options)
        assert_refused(model, changed(shop, 5, name, value), path, "time=1 of id=1", **options)
        bm.append(model, dd.from_pandas(shop[::-1].reset_index(drop=True), 2), path, **options)
        assert len(stored(path)) == len(shop)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "weights"),
    [
        (two_components(), lambda rows: rows.w.to_numpy()),
        (two_components(), lambda rows: rows.w),
        (two_states(), lambda rows: rows.w.to_numpy()),
        (two_states(), lambda rows: rows.groupby("id").w.max()),
    ],
)
def test_weights_that_are_given_apart_count(shop, tmp_path, model, weights):
    path = tmp_path / "out.zarr"
    bm.append(model, shop[:40], path, sample_weight=weights(shop[:40]), **LAYOUT)
    rows = shop[20:][::-1]
    assert_refused(model, rows, path, "id=3", sample_weight=weights(rows.replace({"w": {4.0: 5.0}})), **LAYOUT)
    bm.append(model, rows, path, sample_weight=weights(rows), **LAYOUT)


@pytest.mark.parametrize("keep", ["", "--keep price,w,visits"])
def test_covariates_and_weights_are_compared_as_numbers_from_any_route(shop, summary, keep):
    table = shop.assign(w=shop.w / 4, visits=changed(shop, 2, "visits", np.nan).visits.astype("Int64"))
    model = bm.fit_mixture(table, 1, covariates=["price", "visits"], sample_weight="w", **LAYOUT).model
    bm.save(model, "model.nc")
    table[:40].to_csv("first.csv", index=False)
    table.to_parquet("all.parquet")
    for name in ("first.csv", "all.parquet"):
        found = summary(f"score model.nc {name} -o out.parquet --append-along row {keep}")
    assert found["log_likelihood"] == pytest.approx(bm.log_likelihood(model, table))


@pytest.mark.slow
@both_formats
def test_another_route_is_no_change(shop, summary, suffix):
    table = changed(shop, 2, value=np.nan)[["id", "time", "x", "visits", "price"]]
    model = bm.fit_mixture(table, 1, variables=["x", "visits", "price"], sequence="id", time="time").model
    bm.save(model, "model.nc")
    path = f"out.{suffix}"
    bm.append(model, table, path)
    before = files(path)
    table.to_csv("in.csv", index=False)
    table.to_csv("short.csv", index=False, float_format="%.15g")
    for route in (
        table.astype({"x": "float32", "price": "float32"}),
        table.astype({"x": "float32"}),
        table.astype({"visits": "int16"}),
        table[table.columns[::-1]],
        pd.read_csv("in.csv"),
        pd.read_csv("short.csv"),
    ):
        bm.append(model, route, path)
    assert summary(f"score model.nc in.csv -o {path} --append-along row")["status"] == "already done"
    assert files(path) == before


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [(1e9 + 1, 1e9 + 2), (52.1234561, 52.1234562), (1e-60, 1e-70), (1e50, 1e60)])
def test_a_change_that_single_precision_hides(rng, tmp_path, old, new):
    table = changed(readings(rng), 5, value=old)
    bm.append(two_components(), table, tmp_path / "out.zarr", **LAYOUT)
    assert_refused(two_components(), changed(table, 5, value=new), tmp_path / "out.zarr", "id=1", **LAYOUT)


@pytest.mark.slow
@both_formats
@both_models
@pytest.mark.parametrize("order", ORDERS)
def test_the_rows_of_a_plain_score_are_scored_again(rng, tmp_path, suffix, model, order):
    table = readings(rng)
    path = tmp_path / f"out.{suffix}"
    outputs = CAUSAL if model.kind == "hmm" else None
    bm.write(bm.score(model, table[:16], outputs=outputs, **LAYOUT), path)
    bm.append(model, table[16:32], path, **LAYOUT)
    assert_refused(model, ORDERS[order](changed(table, 5)), path, "time=1 of id=1", **LAYOUT)
    assert_refused(model, ORDERS[order](changed(table, 29)), path, "time=7 of id=1", **LAYOUT)
    bm.append(model, ORDERS[order](table), path, **LAYOUT)
    assert_one_run(path, model, table, **LAYOUT)


@pytest.mark.slow
@both_models
def test_the_steps_of_a_plainly_scored_grid_are_scored_again(rng, tmp_path, model):
    grid = xr.DataArray(rng.normal(size=(6, 3)), {"time": range(6), "cell": range(3)}, name="x")
    path = tmp_path / "out.zarr"
    bm.write(bm.score(model, grid[:4], outputs=CAUSAL if model.kind == "hmm" else None), path)
    corrected = grid.where((grid.time != 2) | (grid.cell != 1), 7.5)
    assert_refused(model, corrected.T, path, "time=2 ")
    assert_refused(model, corrected[1:], path, "time=2 ")
    bm.append(model, grid[1:].T, path)
    assert len(stored(path)) == grid.size


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("layout", [LAYOUT, {"variables": "x", "time": "time"}, {"variables": "x"}])
def test_a_stretch_of_a_plainly_scored_chain_goes_on_from_the_step_before(rng, tmp_path, suffix, layout):
    table = readings(rng, 12, 4 if "sequence" in layout else 1)
    table = table[table.time != 4].reset_index(drop=True).rename_axis("number")
    options = {**layout, "step": 1} if "time" in layout else layout
    table = table if "time" in layout else table.drop(columns="time")
    path = tmp_path / f"out.{suffix}"
    bm.write(bm.score(two_states(), table, outputs=CAUSAL, **options), path)
    first = len(table) // 11 * 4
    assert_refused(two_states(), changed(table, first)[first:], path, "(time=5|number=4) ", **options)
    before = files(path)
    for again in (table[first:], table[first + 1 : -2], table[::3]):
        bm.append(two_states(), again, path, **options)
    assert files(path) == before


@pytest.mark.slow
@both_models
@pytest.mark.parametrize("cells", [{}, {"lat": ["n", "s"], "lon": [0.1, 0.2, 0.3]}])
def test_a_grids_table_without_checksums_is_scored_again(rng, tmp_path, model, cells):
    coords = {"time": pd.date_range("2024", periods=6), **cells}
    grid = xr.DataArray(rng.normal(size=(6, 2, 3)), coords, ["time", "lat", "lon"], name="x")
    grid[1, 1, 1] = np.nan
    path = tmp_path / "out.parquet"
    with blocks_of(300), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Incoming, "checksums", lambda *_: no_checksums(0))
        bm.append(model, grid[:4].chunk(lon=2, time=3), path)
    swapped = grid.copy()
    swapped[2, 0, :2] = grid.values[2, 0, 1::-1]
    assert_refused(model, swapped.T, path, "time=2024-01-03")
    assert_refused(model, swapped[:3], path, "time=2024-01-03")
    for again in (grid[2:3], grid.T.astype("float32"), grid):
        bm.append(model, again, path)
    assert len(stored(path)) == grid.size


@pytest.mark.slow
@pytest.mark.parametrize("name", ["covariates_result.zarr", "covariates_result.parquet", "by_id_result.parquet"])
def test_an_earlier_releases_result_notices_a_change(tmp_path, name):
    path = shutil.copytree(V2 / name, tmp_path / name)
    model = bm.load(V2 / f"{name.split('_result')[0]}.nc")
    table = pd.read_parquet(V2 / "table.parquet")
    feature = model.scorer.features[0].variable
    assert_refused(model, changed(table, 3, feature, table[feature][3] + 5), path, "position 3 ")
    bm.append(model, table, path)
    assert len(stored(path)) == len(table)


@pytest.mark.slow
@both_formats
def test_small_nights_add_no_files_for_their_checksums(rng, tmp_path, suffix):
    table = readings(rng, 6)
    path = tmp_path / f"out.{suffix}"
    counts = set()
    for _, night in table.groupby("time"):
        bm.append(two_states(), night, path, **LAYOUT)
        counts.add(sum("checksums" in file.url.removeprefix(str(path)) for file in Location.of(path).files()))
    assert counts == {2 if suffix == "zarr" else 1}


def test_an_early_night_again_needs_no_object_for_each_stored_row(rng, tmp_path):
    table = readings(rng, 2000, 100)
    path = tmp_path / "out.zarr"
    bm.append(two_components(), table, path, **LAYOUT)
    tracemalloc.start()
    try:
        bm.append(two_components(), table[:100], path, **LAYOUT)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 80 * len(table)


def test_decimals_and_nullable_integers_are_the_numbers_that_they_hold(shop, tmp_path):
    table = changed(shop.assign(price=shop.price.round(2)), 3, "visits", np.nan)
    model = bm.fit_mixture(table, 1, variables="x", covariates=["price", "visits"]).model
    options = {"sequence": "id", "time": "time", "sample_weight": "w"}
    path = tmp_path / "out.parquet"
    bm.append(model, table, path, **options)
    before = files(path)
    exact = table.astype({"visits": "Int64"}).assign(price=table.price.astype(str).map(Decimal), w=table.w.map(Decimal))
    pq.write_table(pa.Table.from_pandas(exact), tmp_path / "in.parquet")
    for route in (exact, pa.Table.from_pandas(exact), bm.open_data(tmp_path / "in.parquet")):
        bm.append(model, route, path, **options)
    assert files(path) == before


@pytest.mark.parametrize("outputs", [["residual"], ["residual", "log_density"]])
def test_a_plainly_scored_table_of_residuals_is_scored_again(tmp_path, outputs):
    table = pd.DataFrame({"x": np.arange(9.0), "time": np.arange(9)})
    keywords = {"variables": "x", "time": "time", "outputs": outputs}
    path = tmp_path / "scores.parquet"
    bm.write(bm.score(two_components(), table[:5], **keywords), path)
    with pytest.raises(bm.BigmixError, match="has changed"):
        bm.append(two_components(), table.assign(x=table.x + 1), path, **keywords)
    bm.append(two_components(), table, path, **keywords)
    assert len(pd.read_parquet(path)) == 9
