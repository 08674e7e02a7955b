import os
import shutil

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigmix as bm
from bigmix.storage.location import Location
from tests.builders import blocks_of, nightly_table, normals, two_components, two_states

pytestmark = pytest.mark.filterwarnings("ignore:.*uneven")
CAUSAL = ["log_density", "filtered"]
LAYOUT = {"variables": "x", "sequence": "id", "time": "time"}
INPUTS = {
    "whole": lambda table, night: table[table.night <= night],
    "in order": lambda table, night: table[table.night <= night].sort_values("night", kind="stable"),
    "overlap": lambda table, night: table[table.night.between(night - 2, night)],
    "new": lambda table, night: table[table.night == night].reset_index(drop=True),
}
both_formats = pytest.mark.parametrize("suffix", ["zarr", "parquet"])


def stored(path):
    return pd.read_parquet(path) if str(path).endswith("parquet") else bm.to_table(xr.open_zarr(path)).reset_index()


def assert_one_run(path, model, data, keys=("id", "time"), **layout):
    scores = bm.score(model, data, outputs=CAUSAL if model.kind == "hmm" else None, **layout)
    found, expected = (
        each.set_index(list(keys)).sort_index() for each in (stored(path), bm.to_table(scores).reset_index())
    )
    columns = [name for name in expected if name.startswith(tuple(scores.data_vars))]
    pd.testing.assert_frame_equal(found[columns], expected[columns], rtol=1e-11, atol=1e-13, check_index_type=False)


def files(path):
    return {file.url: file.read() for file in Location.of(path).files()}


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize(
    ("given", "n_nights", "step"), [("whole", 30, None), ("new", 30, "8h"), ("overlap", 5, "8h"), ("in order", 4, None)]
)
def test_nights_equal_one_run(rng, tmp_path, suffix, given, n_nights, step):
    table, path = nightly_table(rng, n_nights), tmp_path / f"out.{suffix}"
    for night in range(n_nights):
        bm.append(two_states(), INPUTS[given](table, night), path, step=step, **LAYOUT)
    before = files(path)
    for night in (n_nights - 1, 1):
        bm.append(two_states(), INPUTS[given](table, night), path, step=step, **LAYOUT)
    assert files(path) == before
    assert_one_run(path, two_states(), table, step=step, **LAYOUT)


@pytest.mark.slow
@both_formats
def test_lazy_tables_in_blocks_and_on_s3(rng, folder, suffix):
    table, path = nightly_table(rng, 3, 60), f"{folder}/out.{suffix}"
    for night, given in enumerate(["new", "whole", "overlap"]):
        with blocks_of(3000):
            bm.append(two_states(), dd.from_pandas(INPUTS[given](table, night), 3), path, step="8h", **LAYOUT)
    assert_one_run(path, two_states(), table, step="8h", **LAYOUT)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("model", [two_states(), two_components()])
@pytest.mark.parametrize("given", INPUTS)
def test_a_late_row_is_refused_by_id_and_time(rng, tmp_path, suffix, model, given):
    table, path = nightly_table(rng, 4), tmp_path / f"out.{suffix}"
    late = table[(table.id == "c0") & (table.time == "2024-01-02")]
    table = table.drop(late.index)
    bm.append(model, INPUTS["in order"](table, 2), path, **LAYOUT)
    before = files(path)
    with pytest.raises(bm.BigmixError, match="time=2024-01-02 of id=c0 does not come after.* overwrite"):
        bm.append(model, pd.concat([INPUTS[given](table, 3), late]), path, **LAYOUT)
    assert files(path) == before
    bm.append(model, INPUTS[given](table, 3).iloc[::-1], path, **LAYOUT)
    assert_one_run(path, model, table, **LAYOUT)


def test_old_rows_with_holes_are_still_old(rng, tmp_path):
    table, path = nightly_table(rng, 6), tmp_path / "out.zarr"
    bm.append(two_states(), table[table.night < 5], path, **LAYOUT)
    bm.append(two_states(), table[table.night % 2 == 1], path, **LAYOUT)
    assert_one_run(path, two_states(), table, **LAYOUT)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("given", ["in order", "new"])
def test_a_result_that_kept_no_filter_goes_on(rng, tmp_path, suffix, given):
    table, path = nightly_table(rng, 5), tmp_path / f"out.{suffix}"
    bm.write(bm.score(two_states(), INPUTS["in order"](table, 2), outputs=CAUSAL, step="8h", **LAYOUT), path)
    for night in (3, 4):
        bm.append(two_states(), INPUTS[given](table, night), path, step="8h", **LAYOUT)
    assert_one_run(path, two_states(), table, step="8h", **LAYOUT)


@pytest.mark.slow
def test_a_state_that_underflows_is_not_lost(tmp_path):
    model = bm.HMM([0.5, 0.5], np.eye(2), normals(0, 100))
    table = pd.DataFrame({"id": 1, "time": range(4), "x": [0.0, 100, 100, 100]})
    for row in range(4):
        bm.append(model, table[row : row + 1], tmp_path / "out.zarr", **LAYOUT)
    assert_one_run(tmp_path / "out.zarr", model, table, **LAYOUT)
    bm.write(bm.score(model, table[:1], outputs=CAUSAL, **LAYOUT), tmp_path / "plain.zarr")
    with pytest.raises(bm.BigmixError, match="whole history once"):
        bm.append(model, table[1:], tmp_path / "plain.zarr", **LAYOUT)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("model", [two_states(), two_components()])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_grid_gets_one_file_a_day(rng, tmp_path, suffix, model, calendar):
    times = xr.date_range("2024-02-27", periods=9, calendar=calendar, use_cftime=calendar != "standard")[
        [0, 1, 2, 5, 6, 8]
    ]
    coords = {"time": times, "lat": [10.0, 20, 30], "lon": [1, 2, 3]}
    data, path = xr.DataArray(rng.normal(size=(6, 3, 3)) * 2, coords, name="x"), tmp_path / f"out.{suffix}"
    data[:, 0, 1] = np.nan
    layout = {"step": "1D"} if model.kind == "hmm" else {}
    for day in (data[0], data[1].T, data[2, ::-1], data[2], data[1:4], data[4].expand_dims("time"), data):
        bm.append(model, day, path, **layout)
    late = data[0].assign_coords(time=times[2] + (times[1] - times[0]))
    with pytest.raises(bm.BigmixError, match="does not come after"):
        bm.append(model, late, path, **layout)
    with pytest.raises(bm.BigmixError, match="'lon' have changed"):
        bm.append(model, data.assign_coords(lon=[1, 2, 4]), path, **layout)
    expected = bm.to_table(bm.score(model, data, outputs="log_density", **layout))
    np.testing.assert_allclose(stored(path).log_density, expected.log_density, rtol=1e-12)


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("model", [two_states(), two_components()])
def test_rows_with_no_time_go_by_position_or_label(rng, tmp_path, suffix, model):
    table, path = pd.DataFrame({"x": rng.normal(size=60)}), tmp_path / f"out.{suffix}"
    for part in (table[:20], table[:30], table[30:40], table[30:40], table[35:50]):
        bm.append(model, part, path)
    for tonight in (table[50:], pd.DataFrame({"x": rng.normal(size=70)})):
        with pytest.raises(bm.BigmixError, match="nothing tells which are new"):
            bm.append(model, tonight.reset_index(drop=True), path)
    bm.append(model, table, path)
    assert_one_run(path, model, table, ["index"])


@pytest.mark.slow
@both_formats
def test_a_mixture_goes_by_a_time_column_that_repeats(rng, tmp_path, suffix):
    table, path = nightly_table(rng, 4).sort_values("time"), tmp_path / f"out.{suffix}"
    for night in (0, 1, 1, 2):
        bm.append(two_components(), INPUTS["new"](table, night), path, variables="x", keep="id")
    others = table[table.night == 2][-1:].assign(id="late", x=9.0)
    with pytest.raises(bm.BigmixError, match="Either it is late.* nothing tells which"):
        bm.append(two_components(), others, path, variables="x", keep="id")
    bm.append(two_components(), INPUTS["overlap"](table, 3), path, variables="x", keep="id")
    assert_one_run(path, two_components(), table, **LAYOUT)


@pytest.mark.slow
@both_formats
def test_python_and_the_command_share_a_result(rng, summary, suffix):
    table, path = nightly_table(rng, 4).assign(w=lambda t: 1.0 + (t.id == "c0")), f"out.{suffix}"
    bm.save(two_states(), "model.nc")
    for night in range(4):
        tonight = INPUTS["new"](table, night)
        tonight.to_csv("in.csv", index=False) if night == 1 else tonight.to_parquet("in.parquet")
        if night % 2:
            flags = "--variables x --sequence id --time time --sample-weight w --keep night --append-along"
            done = summary(
                f"score model.nc in.{'csv' if night == 1 else 'parquet'} -o {path} {flags}", ["time", "row"][night // 2]
            )
        else:
            bm.append(two_states(), tonight, path, sample_weight="w", keep="night", **LAYOUT)
    assert_one_run(path, two_states(), table, ["id", "time", "night"], keep="night", **LAYOUT)
    assert done["log_likelihood"] == pytest.approx(bm.log_likelihood(two_states(), table, sample_weight="w", **LAYOUT))


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize(
    ("change", "keywords", "message"),
    [
        (lambda t: t.assign(id=t.id.str[1:].astype(int)), {}, "'id' held values like 'c"),
        (lambda t: t.assign(time=np.arange(len(t))), {}, "'time' held values like"),
        (lambda t: t.assign(night=0.5), {}, "'night' do not fit"),
        (lambda t: t.assign(night="x"), {}, "'night' do not fit"),
        (lambda t: t, {"keep": None}, "it has 'night'"),
        (lambda t: t, {"keep": ["night", "x"]}, "without keeping 'x'"),
        (lambda t: t, {"dtype": "float64"}, "do not fit"),
        (lambda t: t.assign(time=t.time + pd.Timedelta("1h")), {}, "of id=c.* not a whole number of steps"),
        (lambda t: pd.concat([t, t[:1]]), {}, "duplicate"),
        (lambda t: t.assign(id=t.id.where(t.index > 0)), {}, "'id' is missing"),
    ],
)
def test_a_batch_that_does_not_suit_is_refused(rng, tmp_path, suffix, change, keywords, message):
    table, path = nightly_table(rng, 2), tmp_path / f"out.{suffix}"
    options = {**LAYOUT, "keep": "night", "step": "8h", "dtype": "float32"}
    bm.append(two_states(), INPUTS["new"](table, 0), path, **options)
    before = stored(path)
    with pytest.raises(bm.BigmixError, match=message):
        bm.append(two_states(), change(INPUTS["new"](table, 1)), path, **options | keywords)
    pd.testing.assert_frame_equal(stored(path), before)
    bm.append(two_states(), INPUTS["new"](table, 1), path, **options)
    assert len(stored(path)) == len(table)


@pytest.mark.slow
@both_formats
def test_a_night_without_rows_and_a_small_first_night(rng, tmp_path, suffix):
    table, path = nightly_table(rng, 3, 300).sort_values("time"), tmp_path / f"out.{suffix}"
    for part in (table[:0], table[:1], table[:0], table[1:]):
        bm.append(two_states(), part, path, **LAYOUT)
    assert_one_run(path, two_states(), table, **LAYOUT)
    assert sum(len(names) for _, _, names in os.walk(path)) < 30


@pytest.mark.slow
def test_only_new_rows_read_none_of_the_stored_ones(rng, tmp_path):
    table, path = nightly_table(rng, 2), tmp_path / "out.zarr"
    bm.append(two_states(), INPUTS["new"](table, 0), path, **LAYOUT)
    shutil.copytree(path, tmp_path / "whole.zarr")
    zarr.open_array(path / "time")[:] = 1
    for each in (path, tmp_path / "whole.zarr"):
        bm.append(two_states(), INPUTS["new"](table, 1), each, **LAYOUT)
    np.testing.assert_array_equal(
        *(xr.open_zarr(each, decode_times=False).filtered for each in (path, tmp_path / "whole.zarr"))
    )


def days(*numbers):
    return pd.to_datetime(numbers, unit="D")


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize(
    ("model", "nights", "message"),
    [
        (two_components(), [pd.DataFrame({"x": x}) for x in ([0.0, 0, 0, 1], [0.0, 0, 5, 1])], "nothing tells"),
        (two_states(), [pd.DataFrame({"x": [i, 1.0]}, days(i, i + 1)) for i in (2, 3)], "nothing tells"),
        (
            two_components(),
            [pd.DataFrame({"x": [i, 1.0]}, pd.Index(["a", "b"], name="who")) for i in (2, 3)],
            "nothing tells",
        ),
        (
            two_states(),
            [xr.DataArray([0.0, 1], {"time": [i, i + 1], "site": i}, "time") for i in (0, 1)],
            "'site' have changed",
        ),
        (
            two_states(),
            [pd.DataFrame({"x": 1.0, "time": t}) for t in (days(1, 2).tz_localize("Asia/Tokyo"), days(2, 3))],
            "time zone",
        ),
    ],
)
def test_a_night_that_only_looks_stored_is_refused(tmp_path, suffix, model, nights, message):
    bm.append(model, nights[0], tmp_path / f"out.{suffix}")
    with pytest.raises(bm.BigmixError, match=message):
        bm.append(model, nights[1], tmp_path / f"out.{suffix}")


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("index", [["id"], ["id", "time"]])
def test_a_mixture_takes_its_ids_from_the_index(rng, tmp_path, suffix, index):
    table, path = (
        nightly_table(rng, 3).sort_values("time").assign(due=days(0)[0], state="CA"),
        tmp_path / f"out.{suffix}",
    )
    for rows in (slice(7), slice(7, 12), slice(9, None)):
        bm.append(two_components(), table[rows].set_index(index), path, variables="x", keep=["due", "state"])
    np.testing.assert_allclose(stored(path).log_density, two_components().score_samples(table[["x"]]))


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("ids", [[b"\xff\0", b"\xff"], pd.array([2**60, 2**60 + 1], "Int64")])
def test_ids_that_no_float_or_text_holds(tmp_path, suffix, ids):
    table, path = pd.DataFrame({"id": ids, "x": [0.0, 3], "state": "CA"}), tmp_path / f"out.{suffix}"
    nights = [table.assign(time=time) for time in range(3)]
    second = pd.concat(nights[:2], ignore_index=True)
    for rows in (nights[0], second if isinstance(ids, list) else dd.from_pandas(second, 2), nights[2]):
        bm.append(two_states(), rows, path, keep="state", **LAYOUT)
    np.testing.assert_allclose(
        stored(path).log_density, two_states().score_samples(np.tile([[[0.0]], [[3]]], (3, 1))).T.ravel()
    )


@pytest.mark.slow
@both_formats
def test_a_history_in_another_order_gives_the_filter(rng, tmp_path, suffix):
    table = pd.DataFrame({"id": np.tile([1, 2], 6), "time": np.repeat(range(6), 2), "x": rng.normal(1.5, size=12)})
    path = tmp_path / f"out.{suffix}"
    options = {"outputs": ["log_density"], **LAYOUT}
    bm.write(bm.score(two_states(), table[:8], **options), path)

    one_twice_and_one_absent = table.iloc[[0, 0, *range(2, 12)]].reset_index(drop=True)
    with pytest.raises(bm.BigmixError):
        bm.append(two_states(), one_twice_and_one_absent, path, **options)

    reordered = pd.concat([table[:8][::-1], table[8:]], ignore_index=True)
    bm.append(two_states(), reordered, path, **options)
    stored = pd.read_parquet(path) if suffix == "parquet" else xr.open_zarr(path)
    np.testing.assert_allclose(stored.log_density, bm.score(two_states(), table, **options).log_density)
